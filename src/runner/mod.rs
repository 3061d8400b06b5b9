//! Runs a campaign's jobs on worker threads, and commits each result before it announces it.

mod control;
mod event;
mod tally;

pub use control::Control;
pub use event::{Ending, Event, Events, follow};
pub use tally::{Counts, Tally};
