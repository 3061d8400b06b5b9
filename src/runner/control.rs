//! The user's hold on a run.

use std::{
    collections::HashSet,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

/// Pauses, skips and stops. Clones steer the same run.
#[derive(Clone, Default)]
pub struct Control(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    paused: bool,
    stops: usize,
    skipped: HashSet<usize>,
}

impl Control {
    /// A paused run uses no processor time, and its jobs' clocks stand still.
    pub fn set_paused(&self, paused: bool) {
        self.state().paused = paused;
        self.0.changed.notify_all();
    }

    pub fn is_paused(&self) -> bool {
        self.state().paused
    }

    /// Ends a running job with the ranges that it has, or passes over a waiting one. The next
    /// `run` takes it up again.
    pub fn skip(&self, job: usize) {
        self.state().skipped.insert(job);
    }

    /// The first call saves the running jobs and ends the run. A second does not wait for them.
    pub fn stop(&self) {
        self.state().stops += 1;
        self.0.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
