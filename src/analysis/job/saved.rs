//! Checkpoints: what every method saves, and then that method's own state.

use std::time::Instant;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    best_points::BestPoints,
    monitor::Checkpoint,
    outcome::{Agreement, Outcome},
    set_counts::SetCounts,
    state::{Job, SAVE_INTERVAL},
};
use crate::analysis::question::{ClassRule, Requirement, Settings, Stop};

/// Saving takes at most one part in this many of a job's time.
const WORK_A_SAVE: u32 = 30;

#[derive(Serialize, Deserialize)]
struct SavedJob {
    /// Names the method whose state follows.
    method: String,
    tolerance: f64,
    stop: Stop,
    require: Requirement,
    best_points: BestPoints,
    agreement: Agreement,
    rule: ClassRule,
    lacks_room: bool,
    sets: SetCounts,
}

impl Job<'_, '_> {
    pub fn is_save_due(&self) -> bool {
        Instant::now() >= self.next_save
    }

    /// Gives the monitor a checkpoint, and returns the outcome that goes with it.
    pub fn save(
        &mut self,
        method: &str,
        state: &impl Serialize,
        outcome: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let (began, outcome) = (Instant::now(), outcome(self));
        let Settings { tolerance, stop, require, .. } = *self.task.settings;
        let (best_points, agreement, sets) = (self.best_points.clone(), self.agreement.clone(), self.sets.clone());
        let (rule, lacks_room) = (self.rule, self.lacks_room);
        let job = SavedJob {
            method: method.into(),
            tolerance,
            stop,
            require,
            best_points,
            agreement,
            rule,
            lacks_room,
            sets,
        };
        if let Ok(bytes) = postcard::to_stdvec(&(job, state)) {
            self.task.monitor.save(&outcome, Checkpoint(bytes));
        }
        self.next_save = Instant::now() + SAVE_INTERVAL.max(WORK_A_SAVE * began.elapsed());
        outcome
    }

    /// Takes up a checkpoint's witnesses. Also gives the method's state, unless that dropped sets
    /// which the job's settings would keep.
    pub fn resume<T: DeserializeOwned>(&mut self, method: &str, checkpoint: Option<&Checkpoint>) -> Option<T> {
        let (saved, rest) = postcard::take_from_bytes::<SavedJob>(&checkpoint?.0)
            .ok()
            .filter(|(saved, _)| saved.best_points.fits(&self.best_points))?;
        let Settings { tolerance, stop, require, .. } = *self.task.settings;
        self.best_points = saved.best_points;
        self.confirm_failure();
        if self.agreement == Agreement::Unknown && saved.require.margin == require.margin {
            self.agreement = saved.agreement;
        }
        let asks_as_much = saved.tolerance <= tolerance
            && (stop == Stop::Tolerance || saved.require.max_discrepancy == require.max_discrepancy);
        let is_alike = (&saved.method[..], saved.stop, saved.require.same_class, saved.require.margin)
            == (method, stop, require.same_class, require.margin);
        let state = postcard::from_bytes(rest).ok().filter(|_| asks_as_much && is_alike)?;
        (self.rule, self.lacks_room, self.sets) = (saved.rule, saved.lacks_room, saved.sets);
        Some(state)
    }
}
