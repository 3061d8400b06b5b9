//! What the commands that run jobs set up first.

use std::{num::NonZeroU16, sync::Arc, thread};

use anyhow::Result;
use rayon::ThreadPool;
use tokio::runtime::{Builder, Runtime};

use crate::runner::{self, Control};

/// A runtime for the database and the terminal, and a control that signals stop.
pub fn stoppable_runtime() -> Result<(Runtime, Control)> {
    let (runtime, control) = (Builder::new_multi_thread().worker_threads(1).enable_all().build()?, Control::default());
    runtime.block_on(async { runner::stop_on_signals(&control) })?;
    Ok((runtime, control))
}

/// With no count, there is a thread for each core.
pub fn pool(threads: Option<NonZeroU16>) -> Result<Arc<ThreadPool>> {
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    Ok(Arc::new(runner::thread_pool(threads.map_or_else(cores, |threads| threads.get().into()))?))
}
