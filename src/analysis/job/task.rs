//! What a job is given.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::monitor::Monitor;
use crate::{
    analysis::question::{Settings, Space},
    domain::{Budget, skeleton::Skeleton},
    heuristics::Shortcuts,
    numeric::Interval,
};

#[derive(Clone, Copy)]
pub struct Task<'j> {
    pub settings: &'j Settings,
    pub monitor: &'j dyn Monitor,
    pub budget: Budget<'j>,
    pub started: Instant,
    pub space: &'j Space,
    pub shortcuts: &'j Arc<Shortcuts>,
}

impl Task<'_> {
    pub fn time_left(&self) -> Duration {
        self.settings.time.saturating_sub(self.started.elapsed())
    }

    /// Whether work that may outlast the job's time by this share must end.
    pub fn is_past(&self, overtime: f64) -> bool {
        let limit = (1.0 + overtime) * self.settings.time.as_secs_f64();
        self.monitor.should_stop() || self.started.elapsed().as_secs_f64() > limit
    }

    /// One with no units, over a part of the region.
    pub fn skeleton(&self, part: &[Interval]) -> Skeleton {
        Skeleton { shortcuts: self.shortcuts.clone(), ..Skeleton::new(self.space.centre.clone(), part.into()) }
    }
}
