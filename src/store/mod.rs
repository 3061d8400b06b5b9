//! The SQLite database of an audit. No other module holds SQL.
//!
//! A result is stored under its job's key, a hash of all that determines it, and carries no name
//! and no verdict. A [`Listing`] gives the keys their names and requirements. Each row has a
//! checksum, and one that fails it is never served.

mod checksum;
mod connection;
mod files;
mod listing;
mod live;
mod merge;
mod reader;
mod record;
mod replica;
mod results;
mod row;
mod snapshot;
mod writer;

pub use files::{DATABASE, databases_in, shard_counts_in, shard_database};
pub use listing::{ImageEntry, JobEntry, Listing, VariantEntry};
pub use live::{Activity, Live, Phase};
pub use merge::{Merged, merge};
pub use reader::Reader;
pub use record::{Draws, Effort, Entry, Record, Summary, Synopsis};
pub use snapshot::Snapshot;
pub use writer::{Sharing, Writer};
