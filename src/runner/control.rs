//! The user's hold on a run.

use std::{
    collections::HashSet,
    mem,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::panics::locked;
use crate::analysis::Outcome;

type Question = (usize, oneshot::Sender<Outcome>);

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
    paused_at: Option<Instant>,
    earlier_pauses: Duration,
    questions: Vec<Question>,
    ended: bool,
    stops: usize,
    skipped: HashSet<usize>,
}

impl Control {
    /// A paused run uses no processor time, and its jobs' clocks stand still.
    pub fn set_paused(&self, paused: bool) {
        let mut state = self.state();
        state.earlier_pauses = state.time_paused();
        state.paused_at = paused.then(Instant::now);
        self.0.changed.notify_all();
    }

    pub fn is_paused(&self) -> bool {
        self.state().paused_at.is_some()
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

    /// Asks for a job's stored outcome. The channel closes if it has none, or if the run has ended.
    pub fn outcome(&self, job: usize) -> oneshot::Receiver<Outcome> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state();
        if !state.ended {
            state.questions.push((job, sender));
        }
        receiver
    }

    pub(super) fn take_questions(&self) -> Vec<Question> {
        mem::take(&mut self.state().questions)
    }

    pub fn stops(&self) -> usize {
        self.state().stops
    }

    pub(super) fn is_skipped(&self, job: usize) -> bool {
        self.state().skipped.contains(&job)
    }

    pub(super) fn time_paused(&self) -> Duration {
        self.state().time_paused()
    }

    /// Waits while the run is paused, and then tells whether the workers should stop.
    pub(super) fn wait_for_go_or_stop(&self) -> bool {
        let is_stopped = |state: &State| state.stops > 0 || state.ended;
        let state = self.0.changed.wait_while(self.state(), |state| state.paused_at.is_some() && !is_stopped(state));
        state.map_or(true, |state| is_stopped(&state))
    }

    /// Releases every worker and asker.
    pub(super) fn end(&self) {
        let mut state = self.state();
        state.ended = true;
        state.questions.clear();
        self.0.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.0.state)
    }
}

impl State {
    fn time_paused(&self) -> Duration {
        self.earlier_pauses + self.paused_at.map_or(Duration::ZERO, |start| start.elapsed())
    }
}

/// Measures time less the run's pauses.
#[derive(Clone)]
pub(super) struct Stopwatch {
    control: Control,
    began: Instant,
    earlier_pauses: Duration,
}

impl Stopwatch {
    pub fn start(control: &Control) -> Self {
        Self { control: control.clone(), began: Instant::now(), earlier_pauses: control.time_paused() }
    }

    pub fn paused(&self) -> Duration {
        self.control.time_paused().saturating_sub(self.earlier_pauses)
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed().saturating_sub(self.paused())
    }
}
