//! The SQLite database of an audit. No other module holds SQL.
//!
//! A result is stored under its job's key, a hash of all that determines it, and carries no name
//! and no verdict. A [`Listing`] gives the keys their names and requirements.

mod connection;
mod listing;
mod live;
mod merge;
mod reader;
mod record;
mod row;
mod writer;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use listing::{ImageEntry, JobEntry, Listing, VariantEntry};
pub use live::{Activity, Live, Phase};
pub use merge::{Merged, merge};
pub use reader::{Reader, Snapshot};
pub use record::{Effort, Entry, Record, Summary};
pub use writer::{Sharing, Writer};

use crate::campaign::Key;

/// The database's name in an output folder.
pub const DATABASE: &str = "audit.sqlite";

/// The database's name for one shard of a campaign.
pub fn shard_database(index: usize, count: usize) -> String {
    format!("shard-{index}-of-{count}.sqlite")
}

/// The databases in an output folder, in order of name.
pub fn databases_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "sqlite"));
    paths.sort();
    Ok(paths)
}
