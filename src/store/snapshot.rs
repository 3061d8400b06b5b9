//! All of a campaign's records at one moment, and what had to be left out of them.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use sqlx::SqliteConnection;

use super::{
    listing::Listing,
    record::Record,
    results::{self, Damaged},
    row::Row,
};
use crate::{analysis::Verdict, text};

/// The most damaged results that a notice names.
const DAMAGED_NAMED: usize = 5;

/// A campaign's jobs, and what is known about them.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub listing: Arc<Listing>,
    /// One for each job of the listing, absent until the job has a result.
    pub records: Vec<Option<Record>>,
    /// How many results of the last run no longer apply, because a file or the campaign has
    /// changed since. They are not among `records`.
    stale: usize,
    /// How many results of the last run date from format 1.
    outdated: usize,
    pub(super) damaged: Vec<Damaged>,
}

impl Snapshot {
    /// With no results.
    pub fn blank(listing: Arc<Listing>) -> Self {
        Self { records: vec![None; listing.jobs.len()], listing, ..Self::default() }
    }

    pub fn verdict(&self, job: usize) -> Option<Verdict> {
        self.records[job].as_ref().map(|record| record.verdict(self.listing.requirement(job)))
    }

    /// Sentences on the stored results that do not count. They hold users' names as they are.
    pub fn notices(&self) -> Vec<String> {
        let [stale, outdated] = [self.stale, self.outdated].map(text::count);
        let stale = (self.stale > 0).then(|| {
            format!("The campaign or its files changed since the last run. Results that no longer apply: {stale}.")
        });
        let outdated = (self.outdated > 0).then(|| {
            format!(
                "Results of an earlier auditor: {outdated}. They have no allowance and may be of a misread model, so \
                 they are kept but decide nothing. `auditor run` audits those jobs anew."
            )
        });
        let damaged = describe_damage(&self.listing, &self.damaged);
        let damaged = damaged.map(|damage| format!("{damage} `auditor run` audits those jobs anew."));
        [stale, outdated, damaged].into_iter().flatten().collect()
    }

    /// `visit` sees each sound row with its revision, and with its jobs if it has any.
    pub(super) async fn read(
        connection: &mut SqliteConnection,
        listing: &Arc<Listing>,
        mut visit: impl FnMut(i64, &Row, &[usize]),
    ) -> Result<Self> {
        let (mut snapshot, jobs_by_key, mut unlisted) =
            (Self::blank(listing.clone()), listing.jobs_by_key(), HashMap::new());
        let take = |revision, row: Row| {
            let Some(jobs) = jobs_by_key.get(&row.key()?) else {
                unlisted.insert(row.key()?, row.is_outdated());
                visit(revision, &row, &[]);
                return Ok(());
            };
            let synopsis = row.synopsis()?;
            jobs.iter().for_each(|&job| snapshot.records[job] = Some(synopsis.record(listing.requirement(job))));
            snapshot.outdated += if row.is_outdated() { jobs.len() } else { 0 };
            visit(revision, &row, jobs);
            Ok(())
        };
        snapshot.damaged = results::scan(connection, i64::MIN, take).await?;
        if !unlisted.is_empty() && Listing::stored_fingerprint(connection).await? != Some(listing.fingerprint()) {
            for &is_outdated in Listing::read(connection).await?.jobs.iter().filter_map(|job| unlisted.get(&job.key)) {
                *if is_outdated { &mut snapshot.outdated } else { &mut snapshot.stale } += 1;
            }
        }
        Ok(snapshot)
    }
}

/// A sentence that names the first of some damaged results, if there are any.
pub(super) fn describe_damage(listing: &Listing, damaged: &[Damaged]) -> Option<String> {
    let name = |row: &Damaged| match listing.jobs.iter().position(|job| Some(job.key) == row.key) {
        Some(job) => listing.title(job),
        None => "one whose key fits no job".into(),
    };
    let more = (damaged.len() > DAMAGED_NAMED).then(|| "…".into());
    let names: Vec<_> = damaged.iter().take(DAMAGED_NAMED).map(name).chain(more).collect();
    let count = text::count(damaged.len());
    (!damaged.is_empty()).then(|| format!("Damaged results, which are left out: {count} ({}).", names.join("; ")))
}
