//! The part of a checkpoint that every method shares.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{best_points::BestPoints, outcome::Agreement, set_counts::SetCounts, state::Job};
use crate::analysis::question::{ClassRule, Requirement, Settings, Stop};

/// The least time between two checkpoints.
const SAVE_INTERVAL: Duration = Duration::from_secs(3);
/// Saving takes at most one part in this many of a job's time.
const WORK_A_SAVE: u32 = 30;

/// The time to the next checkpoint, after one that took this long.
pub fn save_interval(last_took: Duration) -> Duration {
    SAVE_INTERVAL.max(WORK_A_SAVE * last_took)
}

#[derive(Serialize, Deserialize)]
pub struct SavedJob {
    tolerance: f64,
    stop: Stop,
    require: Requirement,
    best_points: BestPoints,
    agreement: Agreement,
    rule: ClassRule,
    lacks_room: bool,
    sets: SetCounts,
}

/// What a job could take from a checkpoint.
#[derive(PartialEq, Eq)]
pub enum Restored {
    /// At most its witnesses: the checkpoint dropped sets that the job's settings would keep.
    Witnesses,
    /// Its proofs serve too.
    All,
}

impl Job<'_, '_> {
    pub fn saved(&self) -> SavedJob {
        let Settings { tolerance, stop, require, .. } = *self.task.settings;
        let (best_points, agreement, sets) = (self.best_points.clone(), self.agreement.clone(), self.sets.clone());
        SavedJob {
            tolerance,
            stop,
            require,
            best_points,
            agreement,
            rule: self.rule,
            lacks_room: self.lacks_room,
            sets,
        }
    }

    pub fn restore(&mut self, saved: SavedJob) -> Restored {
        let Settings { tolerance, stop, require, .. } = *self.task.settings;
        if !saved.best_points.fits(&self.best_points) {
            return Restored::Witnesses;
        }
        self.best_points = saved.best_points;
        self.confirm_failure();
        if self.agreement == Agreement::Unknown && saved.require.margin == require.margin {
            self.agreement = saved.agreement;
        }
        let asks_as_much = match saved.stop {
            Stop::Tolerance => saved.tolerance <= tolerance,
            Stop::Verdict => saved.require.max_discrepancy == require.max_discrepancy,
        };
        if !asks_as_much
            || saved.stop != stop
            || (saved.require.same_class, saved.require.margin) != (require.same_class, require.margin)
        {
            return Restored::Witnesses;
        }
        (self.rule, self.lacks_room, self.sets) = (saved.rule, saved.lacks_room, saved.sets);
        Restored::All
    }
}
