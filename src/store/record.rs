//! What the database knows about one job.

use std::cmp::Ordering;

use crate::analysis::{Checkpoint, Evidence, Obstacle, Outcome, Requirement, Stop, Stopped, Verdict};
use crate::eval::top_class;

/// A job's result without its vectors: small enough to hold for every job of a campaign.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Absent only beside an `error`. An error keeps the ranges of earlier attempts.
    pub summary: Option<Summary>,
    /// Why the last attempt could not run.
    pub error: Option<String>,
    /// False if the job was cut off before its own limits: it is still running, or met a signal,
    /// a skip or the run's deadline. Its ranges are true, and the next `run` takes it up again.
    pub finished: bool,
    pub effort: Effort,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The discrepancy at the witness.
    pub witnessed: f64,
    /// The bound on the discrepancy, infinite if there is none.
    pub proved: f64,
    /// See [`Outcome::allowance`].
    pub allowance: f64,
    /// See [`Outcome::gap`].
    pub gap: f64,
    /// Whether the models give the same class on the whole region, if that is known.
    pub same_class: Option<bool>,
    /// The class that the original gives the image itself.
    pub original_class: usize,
    pub variant_class: usize,
    pub stopped: Stopped,
    pub obstacle: Option<Obstacle>,
    pub sets: u64,
    pub seconds: f64,
}

/// The campaign's settings at a job's last attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    pub seconds: f64,
    pub tolerance: f64,
    /// The limit of the whole process, in bytes.
    pub memory: u64,
    pub stop: Stop,
    pub max_discrepancy: Option<f64>,
    pub same_class: bool,
}

/// All that is stored under one key. It has an outcome, an error, or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
    pub finished: bool,
    pub effort: Effort,
    pub checkpoint: Option<Checkpoint>,
}

impl Record {
    pub fn verdict(&self, require: &Requirement) -> Verdict {
        match (&self.error, &self.summary) {
            (None, Some(summary)) => summary.verdict(require),
            _ => Verdict::Error,
        }
    }
}

impl Summary {
    pub fn of(outcome: &Outcome) -> Self {
        Self {
            witnessed: outcome.witnessed_discrepancy,
            proved: outcome.proved_discrepancy(),
            allowance: outcome.allowance,
            gap: outcome.gap(),
            same_class: outcome.agreement.known(),
            original_class: top_class(outcome.original.iter().copied()),
            variant_class: top_class(outcome.variant.iter().copied()),
            stopped: outcome.stopped,
            obstacle: outcome.obstacle,
            sets: outcome.sets,
            seconds: outcome.seconds,
        }
    }

    pub fn verdict(&self, require: &Requirement) -> Verdict {
        let Self { witnessed, proved, allowance, same_class, .. } = *self;
        Evidence { witnessed, proved, allowance, same_class, is_closed: self.stopped == Stopped::Tolerance }
            .verdict(require)
    }
}

impl Entry {
    pub fn unfinished(outcome: Outcome, effort: Effort) -> Self {
        Self { outcome: Some(outcome), error: None, finished: false, effort, checkpoint: None }
    }

    pub fn failed(error: String, effort: Effort) -> Self {
        Self { outcome: None, error: Some(error), finished: true, effort, checkpoint: None }
    }

    pub fn record(&self) -> Record {
        Record {
            summary: self.outcome.as_ref().map(Summary::of),
            error: self.error.clone(),
            finished: self.finished,
            effort: self.effort,
        }
    }

    /// Takes over whatever another entry of the same key knows better, so no range ever loosens.
    pub(super) fn absorb(&mut self, other: &Self) {
        match (&mut self.outcome, &other.outcome) {
            (Some(ours), Some(theirs)) => ours.absorb(theirs),
            (None, theirs) => self.outcome.clone_from(theirs),
            (Some(_), None) => {}
        }
    }

    /// Whether this entry's job got further than the other's.
    pub(super) fn surpasses(&self, other: &Self) -> bool {
        let rank = |entry: &Self| {
            let gap = entry.outcome.as_ref().map_or(f64::INFINITY, Outcome::gap);
            (entry.error.is_none(), entry.finished, -gap, entry.effort.same_class, entry.effort.seconds)
        };
        rank(self).partial_cmp(&rank(other)) == Some(Ordering::Greater)
    }
}
