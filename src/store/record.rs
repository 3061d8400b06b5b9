//! What the database knows about one job.

use std::cmp::Ordering;

use crate::{
    analysis::{Checkpoint, Evidence, FactorCurve, Obstacle, Outcome, Requirement, Sampled, Stop, Stopped, Verdict},
    eval::top_class,
    numeric::{
        Interval,
        rounding::{add_down, add_up},
    },
};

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
    /// Whether it dates from format 1. It then has no allowance and may be of a misread model, so
    /// it decides nothing.
    pub outdated: bool,
    /// For a region of one factor, the range on which the job's requirement is proved.
    pub holds: Option<Interval>,
    /// Samples of the region, if they were judged by the job's requirement.
    pub sampled: Option<Draws>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Draws {
    pub all: u32,
    /// How many of them break the requirement.
    pub broken: u32,
}

/// What a result gives the record of any job with its key, whatever that job requires.
#[derive(Clone, Debug, PartialEq)]
pub struct Synopsis {
    /// Without `holds` and `sampled`.
    pub(super) record: Record,
    pub(super) curve: Option<FactorCurve>,
    pub(super) sampled: Option<Sampled>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The discrepancy at the witness.
    pub witnessed: f64,
    /// See [`Outcome::witness_error`].
    pub witness_error: f64,
    /// The bound on the discrepancy, infinite if there is none.
    pub proved: f64,
    /// See [`Outcome::allowance`].
    pub allowance: f64,
    /// The discrepancy on the image alone.
    pub on_image: f64,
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
    /// See [`Record::outdated`].
    pub outdated: bool,
    pub checkpoint: Option<Checkpoint>,
}

impl Record {
    pub fn verdict(&self, require: &Requirement) -> Verdict {
        match (&self.error, &self.summary) {
            (None, Some(_)) if self.outdated => Verdict::Undecided,
            (None, Some(summary)) => summary.verdict(require),
            _ => Verdict::Error,
        }
    }
}

impl Draws {
    /// None unless the samples were judged by this requirement.
    pub fn under(sampled: Option<Sampled>, require: &Requirement) -> Option<Self> {
        let sampled = sampled.filter(|sampled| sampled.require == *require && sampled.draws > 0)?;
        Some(Self { all: sampled.draws, broken: sampled.broken })
    }
}

impl Synopsis {
    pub fn record(&self, require: &Requirement) -> Record {
        let known = self.curve.as_ref().zip(self.record.summary);
        let holds = known.and_then(|(curve, summary)| curve.holds(require, summary.allowance));
        Record { holds, sampled: Draws::under(self.sampled, require), ..self.record.clone() }
    }
}

impl Summary {
    pub fn of(outcome: &Outcome) -> Self {
        Self {
            witnessed: outcome.witnessed_discrepancy,
            witness_error: outcome.witness_error,
            proved: outcome.proved_discrepancy(),
            allowance: outcome.allowance,
            on_image: outcome.image_discrepancy(),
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

    /// The job fails any threshold below this.
    pub fn witnessed_less_error(&self) -> f64 {
        add_down(self.witnessed, -self.witness_error)
    }

    /// The lowest threshold that the job meets.
    pub fn proved_with_allowance(&self) -> f64 {
        add_up(self.proved, self.allowance)
    }

    pub fn verdict(&self, require: &Requirement) -> Verdict {
        let Self { witnessed, witness_error, proved, allowance, same_class, .. } = *self;
        Evidence {
            witnessed,
            witness_error,
            proved,
            allowance,
            same_class,
            is_closed: self.stopped == Stopped::Tolerance,
        }
        .verdict(require)
    }
}

impl Entry {
    pub fn unfinished(outcome: Outcome, effort: Effort) -> Self {
        Self { outcome: Some(outcome), error: None, finished: false, effort, outdated: false, checkpoint: None }
    }

    pub fn failed(error: String, effort: Effort) -> Self {
        Self { outcome: None, error: Some(error), finished: true, effort, outdated: false, checkpoint: None }
    }

    pub fn synopsis(&self) -> Synopsis {
        let (Self { finished, effort, outdated, .. }, outcome) = (self, self.outcome.as_ref());
        let record = Record {
            summary: outcome.map(Summary::of),
            error: self.error.clone(),
            finished: *finished,
            effort: *effort,
            outdated: *outdated,
            holds: None,
            sampled: None,
        };
        let curve = outcome.and_then(|outcome| outcome.curve.clone());
        Synopsis { record, curve, sampled: outcome.and_then(|outcome| outcome.sampled) }
    }

    /// Takes over whatever another entry of the same key knows better, so no range ever loosens.
    pub(super) fn absorb(&mut self, other: &Self) {
        match (&mut self.outcome, &other.outcome) {
            _ if other.outdated && !self.outdated => {}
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

#[cfg(test)]
impl Record {
    /// A job that ran for a minute, under a threshold of 1 and the default settings.
    pub fn example(witnessed: f64, proved: f64, stopped: Stopped) -> Self {
        let summary = Summary {
            witnessed,
            witness_error: 0.0,
            proved,
            allowance: 0.0,
            on_image: witnessed,
            gap: proved - witnessed,
            same_class: None,
            original_class: 0,
            variant_class: 0,
            stopped,
            obstacle: None,
            sets: 1,
            seconds: 60.0,
        };
        let (max_discrepancy, stop) = (Some(1.0), Stop::Tolerance);
        let effort = Effort { seconds: 60.0, tolerance: 1e-3, memory: 1, stop, max_discrepancy, same_class: false };
        Self {
            summary: Some(summary),
            error: None,
            finished: true,
            effort,
            outdated: false,
            holds: None,
            sampled: None,
        }
    }
}
