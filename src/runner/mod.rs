//! Runs a campaign's jobs on worker threads, and commits each result before it announces it.
//!
//! A run is a few passes over the jobs that need work. In each, every worker loops over one
//! queue, while the supervisor, a tokio task, alone talks to the database and the reporters.

mod control;
mod event;
mod memory;
mod options;
mod panics;
mod queue;
mod reopen;
mod schedule;
mod shard;
mod signals;
mod supervisor;
mod tally;
mod worker;

use std::sync::Arc;

use anyhow::Result;
pub use control::Control;
pub use event::{Ending, Event, Events, follow};
pub use memory::{check_memory, release_freed, resident_bytes, threads_within_memory};
pub use options::Options;
pub use panics::{is_worker, thread_pool};
pub use shard::Shard;
pub use signals::stop_on_signals;
pub use tally::{Counts, Tally, graver};

use crate::{
    campaign::Plan,
    store::{self, Listing, Sharing, Writer},
};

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
