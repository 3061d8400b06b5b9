//! Reading a database, also while a run writes to it.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::{ConnectOptions, Connection, Row, SqliteConnection};

use super::{
    DATABASE, Key, Listing, Live, Record,
    connection::{self, Format, MIGRATOR},
    databases_in,
    row::{self, select_record},
    writer,
};
use crate::{
    analysis::{Outcome, Verdict},
    campaign::Plan,
    text,
};

/// A campaign's jobs, and what is known about them.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub listing: Arc<Listing>,
    /// One for each job of the listing, absent until the job has a result.
    pub records: Vec<Option<Record>>,
    /// How many results of the last run no longer apply, because a file or the campaign has
    /// changed since. They are not among `records`.
    pub stale: usize,
}

impl Snapshot {
    pub fn verdict(&self, job: usize) -> Option<Verdict> {
        self.records[job].as_ref().map(|record| record.verdict(self.listing.requirement(job)))
    }

    /// What to tell the user about `stale` results, if there are any.
    pub fn stale_notice(&self) -> Option<String> {
        (self.stale > 0).then(|| {
            format!(
                "The campaign or its files changed since the last run. Results that no longer apply: {}.",
                text::count(self.stale)
            )
        })
    }
}

/// Shows a database's results as those of one listing's jobs.
pub struct Reader {
    connection: SqliteConnection,
    path: PathBuf,
    listing: Arc<Listing>,
    jobs_by_key: HashMap<Key, Vec<usize>>,
    /// The newest revision that has been read.
    revision: i64,
}

impl Reader {
    /// Opens an output folder, or a database file.
    ///
    /// Given the listing of a loaded campaign, it serves only results for the files as they are
    /// now. With none, it shows the campaign as it was last run.
    pub async fn open(output: &Path, listing: Option<Arc<Listing>>) -> Result<Self> {
        let path = locate(output)?;
        Self::connect(path.clone(), listing).await.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Opens a loaded campaign's output folder.
    pub async fn of(plan: &Plan) -> Result<Self> {
        Self::open(&plan.campaign.output, Some(Arc::new(Listing::of(plan)))).await
    }

    async fn connect(path: PathBuf, listing: Option<Arc<Listing>>) -> Result<Self> {
        // Not opened read-only, because SQLite may have to recover from a killed run first. It
        // falls back to reading by itself where the file is write-protected.
        let mut connection = connection::options(&path)?.connect().await?;
        match connection::format(&mut connection).await? {
            Format::Blank => bail!("it holds no results yet: start the audit with `auditor run`"),
            Format::Older => MIGRATOR.run_direct(None, &mut connection, false).await?,
            Format::Current => {}
        }
        sqlx::raw_sql("PRAGMA query_only = ON").execute(&mut connection).await?;
        let listing = match listing {
            Some(listing) => listing,
            None => Arc::new(Listing::read(&mut connection).await?),
        };
        Ok(Self { connection, path, jobs_by_key: listing.jobs_by_key(), listing, revision: 0 })
    }

    pub fn listing(&self) -> &Arc<Listing> {
        &self.listing
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        let (snapshot, revision) = snapshot(&mut self.connection, &self.listing).await?;
        self.revision = revision;
        Ok(snapshot)
    }

    /// The jobs whose records have changed since the last snapshot or call.
    pub async fn changes(&mut self) -> Result<Vec<(usize, Record)>> {
        let mut changes = Vec::new();
        self.revision = records_since(&mut self.connection, self.revision, |key, record| {
            changes.extend(self.jobs_by_key.get(&key).into_iter().flatten().map(|&job| (job, record.clone())));
        })
        .await?;
        Ok(changes)
    }

    /// One job's whole outcome.
    pub async fn outcome(&mut self, job: usize) -> Result<Option<Outcome>> {
        let entry = writer::stored_entry(&mut self.connection, &self.listing.jobs[job].key).await?;
        Ok(entry.and_then(|entry| entry.outcome))
    }

    /// Visits each job that has a result, in the order of storing, without holding them all.
    pub async fn for_each(
        &mut self,
        mut visit: impl FnMut(usize, &Record, Option<&Outcome>) -> Result<()>,
    ) -> Result<()> {
        let mut rows = sqlx::query(select_record!("ranges, details FROM results")).fetch(&mut self.connection);
        while let Some(row) = rows.try_next().await? {
            if let Some(jobs) = self.jobs_by_key.get(&row::key(&row, 0)?) {
                let entry = row::entry(&row)?;
                let record = entry.record();
                jobs.iter().try_for_each(|&job| visit(job, &record, entry.outcome.as_ref()))?;
            }
        }
        Ok(())
    }

    /// The state of the run that is writing to the database, if one is.
    pub fn live(&self) -> Option<Live> {
        let mut live = Live::read(&self.path)?;
        for worker in &mut live.workers {
            // The run may have read another version of the campaign.
            *worker = worker.take().and_then(|mut activity| {
                let jobs = self.jobs_by_key.get(&Key(activity.key))?;
                activity.job = if jobs.contains(&activity.job) { activity.job } else { jobs[0] };
                Some(activity)
            });
        }
        Some(live)
    }

    /// Closing lets SQLite remove its side files.
    pub async fn close(self) -> Result<()> {
        Ok(self.connection.close().await?)
    }
}

/// The folder's own database, or else that of the only shard in it.
fn locate(output: &Path) -> Result<PathBuf> {
    let (own, folder) = (output.join(DATABASE), output.display());
    let found = match output {
        _ if own.exists() => vec![own],
        _ if output.is_file() => vec![output.to_owned()],
        _ => databases_in(output).unwrap_or_default(),
    };
    ensure!(!found.is_empty(), "{folder} holds no results yet: start the audit with `auditor run`");
    ensure!(found.len() == 1, "{folder} holds only shards: join them with `auditor merge {folder} --output {folder}`");
    if !found[0].ends_with(DATABASE) {
        writer::hold_idle(&found[0])?;
    }
    Ok(found[0].clone())
}

/// Also gives the newest revision in the snapshot.
pub(super) async fn snapshot(connection: &mut SqliteConnection, listing: &Arc<Listing>) -> Result<(Snapshot, i64)> {
    let jobs_by_key = listing.jobs_by_key();
    let (mut records, mut unlisted) = (vec![None; listing.jobs.len()], HashSet::new());
    let revision = records_since(connection, 0, |key, record| match jobs_by_key.get(&key) {
        Some(jobs) => jobs.iter().for_each(|&job| records[job] = Some(record.clone())),
        None => _ = unlisted.insert(key),
    })
    .await?;
    let mut stale = 0;
    if !unlisted.is_empty() && Listing::stored_fingerprint(connection).await? != Some(listing.fingerprint()) {
        stale = Listing::read(connection).await?.jobs.iter().filter(|job| unlisted.contains(&job.key)).count();
    }
    Ok((Snapshot { listing: listing.clone(), records, stale }, revision))
}

async fn records_since(
    connection: &mut SqliteConnection,
    mut revision: i64,
    mut visit: impl FnMut(Key, Record),
) -> Result<i64> {
    let query = sqlx::query(select_record!("revision FROM results WHERE revision > ? ORDER BY revision"));
    let mut rows = query.bind(revision).fetch(connection);
    while let Some(row) = rows.try_next().await? {
        visit(row::key(&row, 0)?, row::record(&row)?);
        revision = row.try_get(row::REST)?;
    }
    Ok(revision)
}
