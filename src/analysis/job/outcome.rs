//! What a job found.

use serde::{Deserialize, Serialize};

use super::{
    factor_curve::FactorCurve,
    set_counts::LayerSets,
    verdict::{Evidence, Verdict},
};
use crate::{
    analysis::question::{Requirement, Witness},
    numeric::Interval,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stopped {
    Tolerance,
    Verdict,
    Time,
    Memory,
    /// More work cannot narrow the gap.
    Stalled,
}

/// Why a gap stayed open, beyond the limit that ended the job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// The input quantizer cuts the region into too many cells to run them all.
    Cells { log10_count: f64 },
    /// The bound on the analysis's own rounding error is too wide.
    Rounding,
    /// The method makes one pass, and does not refine it.
    OnePass,
    /// The proof meets the requirement, but leaves no room for the allowance.
    Allowance,
}

/// Whether the models give the same class on the whole region.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    #[default]
    Unknown,
    Proved,
    /// A replayed input on which they give these classes.
    Refuted {
        witness: Witness,
        original: usize,
        variant: usize,
    },
}

impl Agreement {
    pub fn known(&self) -> Option<bool> {
        match self {
            Self::Unknown => None,
            Self::Proved => Some(true),
            Self::Refuted { .. } => Some(false),
        }
    }
}

/// Uniform draws from the region of a job that its search left undecided. They prove nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampled {
    /// What the draws were judged by.
    pub require: Requirement,
    pub draws: u32,
    /// How many of them break the requirement.
    pub broken: u32,
}

/// Each vector has an entry for each class. A difference is the original's output less the variant's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The original's outputs on the image itself.
    pub original: Vec<f64>,
    /// The variant's outputs on the image itself.
    pub variant: Vec<f64>,
    /// Holds the variant's outputs over the region.
    pub variant_range: Vec<Interval>,
    /// Holds the differences over the region.
    pub proved: Vec<Interval>,
    /// Differences that real inputs attain. It lies inside `proved`.
    pub witnessed: Vec<Interval>,
    pub witness: Witness,
    /// The discrepancy at the witness, less the error of evaluating it where that is small.
    pub witnessed_discrepancy: f64,
    /// The bound on that error where it is too large to take off, and otherwise 0. The witness
    /// fails a job only if it passes the threshold by more.
    pub witness_error: f64,
    /// How far the runtimes' own rounding of float layers may move a difference. It is measured, not
    /// proved: 0 where every layer is bit-true, and infinite where a layer may overflow.
    pub allowance: f64,
    /// Searched for only under `same_class`, but recorded whenever the job comes upon it.
    pub agreement: Agreement,
    /// The MILP solver's bound on the discrepancy, which is no proof.
    pub unchecked_bound: Option<f64>,
    /// For a region of one factor.
    pub curve: Option<FactorCurve>,
    pub sampled: Option<Sampled>,
    pub stopped: Stopped,
    pub obstacle: Option<Obstacle>,
    pub sets: u64,
    pub layers: Vec<LayerSets>,
    pub seconds: f64,
}

impl Outcome {
    /// Infinite if some end has no bound.
    pub fn proved_discrepancy(&self) -> f64 {
        self.proved.iter().fold(0.0, |largest, range| range.magnitude().max(largest))
    }

    /// The widest distance from a witnessed end to its proved end.
    pub fn gap(&self) -> f64 {
        let gaps = self.proved.iter().zip(&self.witnessed).map(|(&proved, &witnessed)| {
            let beyond = Interval::new(proved.low - witnessed.low, proved.high - witnessed.high);
            beyond.magnitude()
        });
        gaps.fold(0.0, f64::max)
    }

    /// The discrepancy on the image alone.
    pub fn image_discrepancy(&self) -> f64 {
        self.original.iter().zip(&self.variant).fold(0.0, |largest, (a, b)| (a - b).abs().max(largest))
    }

    pub fn evidence(&self) -> Evidence {
        Evidence {
            witnessed: self.witnessed_discrepancy,
            witness_error: self.witness_error,
            proved: self.proved_discrepancy(),
            allowance: self.allowance,
            same_class: self.agreement.known(),
            is_closed: self.stopped == Stopped::Tolerance,
        }
    }

    pub fn verdict(&self, require: &Requirement) -> Verdict {
        self.evidence().verdict(require)
    }

    /// Takes over whatever another outcome of the same question knows better. How this one
    /// stopped, and what it spent, stay as they are.
    pub fn absorb(&mut self, other: &Self) {
        for class in 0..self.proved.len() {
            self.variant_range[class] = self.variant_range[class].meet(other.variant_range[class]);
            let proved = self.proved[class].meet(other.proved[class]);
            let witnessed = self.witnessed[class].hull(other.witnessed[class]);
            self.proved[class] = proved;
            self.witnessed[class] = Interval::new(proved.nearest(witnessed.low), proved.nearest(witnessed.high));
        }
        let strength = |outcome: &Self| {
            ((outcome.witnessed_discrepancy - outcome.witness_error).max(0.0), outcome.witnessed_discrepancy)
        };
        if strength(other) > strength(self) {
            self.witness = other.witness.clone();
            (self.witnessed_discrepancy, self.witness_error) = (other.witnessed_discrepancy, other.witness_error);
        }
        if self.agreement == Agreement::Unknown {
            self.agreement = other.agreement.clone();
        }
        self.allowance = self.allowance.max(other.allowance);
        self.unchecked_bound = self.unchecked_bound.or(other.unchecked_bound);
        self.sampled = self.sampled.or(other.sampled);
        if other
            .curve
            .as_ref()
            .is_some_and(|theirs| self.curve.as_ref().is_none_or(|ours| theirs.unseen() < ours.unseen()))
        {
            self.curve.clone_from(&other.curve);
        }
    }
}
