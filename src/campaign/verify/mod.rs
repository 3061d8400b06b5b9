//! The tests that a loaded campaign must pass before its first job.

mod chance;
mod recorded;

use anyhow::Result;

use super::{ModelEntry, Plan, plan::try_each};
use crate::import::Model;

impl Plan {
    /// Tests that the models were read as their owner meant: each agrees with its recorded outputs,
    /// and scores above chance on the labelled images.
    pub fn verify(&self) -> Result<()> {
        let verify = |(name, entry, model): (String, &ModelEntry, &Model)| {
            model.graph.prepare();
            self.check_recorded(&name, entry, model)?;
            self.check_accuracy(&name, entry, model)
        };
        try_each(self.models(), verify).map(drop)
    }
}
