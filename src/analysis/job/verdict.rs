//! How a job is judged.

use serde::{Deserialize, Serialize};

use crate::{
    analysis::question::Requirement,
    numeric::rounding::{add_down, add_up},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Undecided,
    /// The job could not run, so it has no outcome.
    Error,
}

/// All that a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    /// The discrepancy at the witness.
    pub witnessed: f64,
    /// See [`Outcome::witness_error`](super::Outcome::witness_error).
    pub witness_error: f64,
    /// The bound on the discrepancy.
    pub proved: f64,
    /// See [`Outcome::allowance`](super::Outcome::allowance).
    pub allowance: f64,
    /// Whether the models give the same class on the whole region, if that is known.
    pub same_class: Option<bool>,
    /// Whether every end is proved to within the tolerance of a witnessed value.
    pub is_closed: bool,
}

impl Evidence {
    pub fn verdict(&self, require: &Requirement) -> Verdict {
        let classes_agree = if require.same_class { self.same_class } else { Some(true) };
        let with_allowance = add_up(self.proved, self.allowance);
        let is_bounded = match require.max_discrepancy {
            Some(limit) => with_allowance <= limit,
            // With nothing required, the answer is the range itself, so it must be a tight one.
            None => with_allowance.is_finite() && (require.same_class || self.is_closed),
        };
        if require.max_discrepancy.is_some_and(|limit| add_down(self.witnessed, -self.witness_error) > limit)
            || classes_agree == Some(false)
        {
            Verdict::Fail
        } else if is_bounded && classes_agree == Some(true) {
            Verdict::Pass
        } else {
            Verdict::Undecided
        }
    }
}
