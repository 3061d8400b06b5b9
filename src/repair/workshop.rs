//! What a repair works with, and when it must stop.

use std::{fmt, sync::Arc, time::SystemTime};

use anyhow::Result;
use rayon::ThreadPool;
use tokio::runtime::Handle;

use crate::{numeric::device::Device, runner::Control};

pub struct Machine {
    /// From [`crate::runner::thread_pool`].
    pub pool: Arc<ThreadPool>,
    /// Of a multi-threaded runtime.
    pub runtime: Handle,
    pub device: Option<Arc<Device>>,
    pub deadline: Option<SystemTime>,
    /// Stopping it interrupts the repair.
    pub control: Control,
}

/// The part of a [`Machine`] that a fit needs.
#[derive(Clone, Default)]
pub struct Workshop {
    pub device: Option<Arc<Device>>,
    pub deadline: Option<SystemTime>,
    pub control: Control,
}

/// The error with which work ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Interrupted,
    Deadline,
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Deadline { "the time is up" } else { "it was interrupted" })
    }
}

impl std::error::Error for Cut {}

impl Machine {
    pub(super) fn workshop(&self) -> Workshop {
        Workshop { device: self.device.clone(), deadline: self.deadline, control: self.control.clone() }
    }
}

impl Workshop {
    /// Fails with a [`Cut`] if the work should end.
    pub fn go_on(&self) -> Result<()> {
        match self.deadline {
            _ if self.control.stops() > 0 => Err(Cut::Interrupted.into()),
            Some(deadline) if SystemTime::now() >= deadline => Err(Cut::Deadline.into()),
            _ => Ok(()),
        }
    }

    /// Runs products of `work` multiply-adds on `numbers` numbers where they are fastest.
    pub fn multiply<T>(
        &self,
        [work, numbers]: [usize; 2],
        task: impl Fn(&candle_core::Device) -> candle_core::Result<T>,
    ) -> Result<T> {
        let device = self.device.as_ref().filter(|device| device.takes(work, numbers));
        match device.and_then(|device| device.attempt(&task)) {
            Some(result) => Ok(result),
            None => Ok(task(&candle_core::Device::Cpu)?),
        }
    }
}
