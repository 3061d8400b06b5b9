//! The SQLite database of an audit. No other module holds SQL.
//!
//! A result is stored under its job's key, a hash of all that determines it, and carries no name
//! and no verdict. A [`Listing`] gives the keys their names and requirements.

mod connection;
mod listing;
mod live;
mod reader;
mod record;
mod row;
mod writer;

pub use listing::{ImageEntry, JobEntry, Listing, VariantEntry};
pub use live::{Activity, Live, Phase};
pub use reader::{Reader, Snapshot};
pub use record::{Effort, Entry, Record, Summary};
pub use writer::{Sharing, Writer};

pub type Key = [u8; 32];

/// The database's name in an output folder.
pub const DATABASE: &str = "audit.sqlite";

/// The database's name for one shard of a campaign.
pub fn shard_database(index: usize, count: usize) -> String {
    format!("shard-{index}-of-{count}.sqlite")
}

/// The databases in an output folder, in order of name.
pub fn databases_in(folder: &std::path::Path) -> std::io::Result<Vec<std::path::PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "sqlite"));
    paths.sort();
    Ok(paths)
}
