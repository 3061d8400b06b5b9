//! How each variant stands, and which jobs are the worst.

use crate::{analysis::Verdict, runner::Tally, store::Snapshot};

#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub tally: Tally,
    /// The jobs that have ranges. The rest of the fields cover only those.
    pub measured: usize,
    pub worst_witnessed: f64,
    pub worst_proved: f64,
    /// Jobs with an input on which the models give different classes.
    pub class_changes: usize,
    /// Jobs with neither such an input nor a proof that there is none.
    pub class_unknown: usize,
}

impl Standing {
    /// One for each variant of the listing.
    pub fn of_variants(snapshot: &Snapshot) -> Vec<Self> {
        let tallies = Tally::of_variants(snapshot).into_iter();
        let mut standings: Vec<_> = tallies.map(|tally| Self { tally, ..Self::default() }).collect();
        for (job, record) in snapshot.listing.jobs.iter().zip(&snapshot.records) {
            let Some(summary) = record.as_ref().and_then(|record| record.summary.as_ref()) else { continue };
            let standing = &mut standings[job.variant];
            standing.measured += 1;
            standing.worst_witnessed = standing.worst_witnessed.max(summary.witnessed);
            standing.worst_proved = standing.worst_proved.max(summary.proved);
            standing.class_changes += usize::from(summary.same_class == Some(false));
            standing.class_unknown += usize::from(summary.same_class.is_none());
        }
        standings
    }
}

/// Up to `count` of these jobs: failures, errors, undecided jobs, passes and last those not run,
/// and of each kind the largest witnessed discrepancy first.
pub fn worst_jobs(snapshot: &Snapshot, jobs: impl IntoIterator<Item = usize>, count: usize) -> Vec<usize> {
    let place = |job: usize| {
        let kind = match snapshot.verdict(job) {
            Some(Verdict::Fail) => 0u8,
            Some(Verdict::Error) => 1,
            Some(Verdict::Undecided) => 2,
            Some(Verdict::Pass) => 3,
            None => 4,
        };
        let summary = snapshot.records[job].as_ref().and_then(|record| record.summary.as_ref());
        // The bits of a float that is not negative are in its own order.
        (kind, !summary.map_or(0, |summary| summary.witnessed.abs().to_bits()), job)
    };
    let mut places: Vec<_> = jobs.into_iter().map(place).collect();
    if count < places.len() {
        places.select_nth_unstable(count);
        places.truncate(count);
    }
    places.sort_unstable();
    places.into_iter().map(|(_, _, job)| job).collect()
}
