//! How a running job reports, and learns that it should stop.

use super::{outcome::Outcome, set_counts::LayerSets};

/// A running job's state.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub seconds: f64,
    pub witnessed: f64,
    /// Infinite until there is a bound.
    pub proved: f64,
    pub sets: u64,
    pub layers: Vec<LayerSets>,
}

/// A search's open sets. It only fits a job with the same models, input, region, outputs and
/// method. Other settings may change; one that no longer fits them is ignored.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint(pub Vec<u8>);

/// A job calls these from any thread that works on it.
pub trait Monitor: Sync {
    /// Asked every few milliseconds. On `true` the job ends as if its time had run out.
    fn should_stop(&self) -> bool {
        false
    }

    /// Called about ten times a second, starting with the job's first bounds.
    fn progress(&self, _progress: Progress) {}

    /// Called every few seconds of a long job, and when its time runs out. The outcome is true as
    /// it stands.
    fn save(&self, _outcome: &Outcome, _checkpoint: Checkpoint) {}
}

/// The monitor of a job that nobody follows.
pub struct Unwatched;

impl Monitor for Unwatched {}
