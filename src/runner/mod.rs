//! Runs a campaign's jobs on worker threads, and commits each result before it announces it.
//!
//! A run is a few passes over the jobs that need work. In each, every worker loops over one
//! queue, while the supervisor, a tokio task, alone talks to the database and the reporters.

mod control;
mod event;
mod memory;
mod panics;
mod queue;
mod reopen;
mod schedule;
mod shard;
mod signals;
mod supervisor;
mod tally;
mod worker;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use anyhow::Result;
pub use control::Control;
pub use event::{Ending, Event, Events, follow};
pub use memory::{check_memory, resident_bytes, threads_within_memory};
pub use panics::{is_worker, thread_pool};
use rayon::ThreadPool;
pub use shard::Shard;
pub use signals::stop_on_signals;
pub use tally::{Counts, Tally, graver};

use crate::{
    campaign::Plan,
    store::{self, Listing, Sharing, Writer},
};

pub struct Options {
    /// From [`thread_pool`].
    pub pool: Arc<ThreadPool>,
    pub shard: Option<Shard>,
    pub deadline: Option<SystemTime>,
    pub control: Control,
}

/// Opens the campaign's database and starts on the jobs that need work. It must be called within
/// a multi-threaded tokio runtime, which has to live until the events end.
pub async fn start(plan: Arc<Plan>, options: Options) -> Result<Events> {
    let whole = Arc::new(options.pool.install(|| Listing::of(&plan)));
    let (listing, file, sharing) = match options.shard.filter(|shard| shard.count > 1) {
        Some(shard) => {
            (Arc::new(shard.select(&whole)), store::shard_database(shard.index, shard.count), Sharing::Private)
        }
        None => (whole.clone(), store::DATABASE.into(), Sharing::WithReaders),
    };
    let budget = memory::Budget::measure(&plan, listing.jobs.len())?;
    let mut writer = Writer::open(&plan.campaign.output.join(file), sharing).await?;
    let snapshot = writer.snapshot(&listing).await?;
    let (supervisor, events) = supervisor::Supervisor::new(plan, options, budget, writer, snapshot);
    tokio::spawn(supervisor.run(whole));
    Ok(events)
}

/// A job's panic is caught, so a lock that it poisoned is still in use. None guards a state that
/// takes more than one step to change.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
