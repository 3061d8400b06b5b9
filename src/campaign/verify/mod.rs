//! The tests that a loaded campaign must pass before its first job.

mod chance;
mod recorded;

use anyhow::Result;

pub use recorded::Matched;

use super::{ModelEntry, Plan, plan::try_each};
use crate::import::Model;

impl Plan {
    /// Tests that the models were read as their owner meant: each agrees with its recorded outputs,
    /// and scores above chance on the labelled images.
    pub fn verify(&self) -> Result<()> {
        self.match_runtimes().map(drop)
    }

    /// Like [`Self::verify`]. Returns how the original and then each variant matched its recorded outputs, if it has any.
    pub fn match_runtimes(&self) -> Result<Vec<Option<Matched>>> {
        let verify = |(name, entry, model): (String, &ModelEntry, &Model)| {
            model.graph.prepare();
            let matched = self.check_recorded(&name, entry, model)?;
            self.check_accuracy(&name, entry, model).map(|()| matched)
        };
        self.within_memory(|| try_each(self.models(), verify))
    }
}
