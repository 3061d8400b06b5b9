//! The limits that long computations watch.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::heuristics;

/// The numbers that take longer to handle than waking another thread does.
const WORTH_THREADS: usize = 1 << 17;

/// Why a computation gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Time,
    Memory,
    /// More neurons are unstable than the tightening allows.
    Crowded,
    /// A number left the range of `f64`.
    Overflow,
    /// The domain has no rule for one of the integer kernels.
    Unsupported,
}

#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub is_over: &'a (dyn Fn() -> bool + Sync),
    /// In bytes.
    pub memory: usize,
    /// When a job began and how long it may take, if finishing in time matters more than tight bounds.
    pub deadline: Option<(Instant, Duration)>,
}

impl Budget<'_> {
    pub const UNLIMITED: Budget<'static> = Budget { is_over: &|| false, memory: usize::MAX, deadline: None };

    pub fn check_time(&self) -> Result<(), Halt> {
        if (self.is_over)() { Err(Halt::Time) } else { Ok(()) }
    }

    /// The steps of slope optimisation that there is time for.
    pub fn most_steps(&self) -> usize {
        let [few, none] = heuristics::forward::HURRY_FROM;
        match self.deadline.map(|(started, time)| started.elapsed().as_secs_f64() / time.as_secs_f64()) {
            Some(spent) if spent >= none => 0,
            Some(spent) if spent >= few => heuristics::forward::RETIGHTENING_STEPS,
            _ => usize::MAX,
        }
    }

    /// Checks that this many `f64` fit.
    pub fn check_numbers(&self, count: usize) -> Result<(), Halt> {
        if count.saturating_mul(size_of::<f64>()) > self.memory { Err(Halt::Memory) } else { Ok(()) }
    }

    /// Works on each item while there is time, and keeps their order. `steps` is about how many
    /// numbers that handles in all, and only many are shared among threads.
    pub fn map<T: Send, U: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        steps: usize,
        work: impl Fn(T) -> U + Sync,
    ) -> Result<Vec<U>, Halt> {
        if steps < WORTH_THREADS {
            return self.check_time().map(|()| items.into_iter().map(work).collect());
        }
        Vec::from_iter(items).into_par_iter().map(|item| self.check_time().map(|()| work(item))).collect()
    }

    /// What is left beside this many bytes.
    pub fn less(self, bytes: usize) -> Self {
        Self { memory: self.memory.saturating_sub(bytes), ..self }
    }
}
