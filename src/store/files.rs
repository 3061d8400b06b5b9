//! The databases in an output folder: their names and their locks.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

/// The database's name in an output folder.
pub const DATABASE: &str = "audit.sqlite";

/// The database's name for one shard of a campaign.
pub fn shard_database(index: usize, count: usize) -> String {
    format!("shard-{index}-of-{count}.sqlite")
}

/// For each shard's database in a folder, the number of shards that it is one of.
pub fn shard_counts_in(folder: &Path) -> Vec<usize> {
    let count = |path: &PathBuf| path.file_stem()?.to_str()?.strip_prefix("shard-")?.split_once("-of-")?.1.parse().ok();
    databases_in(folder).unwrap_or_default().iter().filter_map(count).collect()
}

/// The databases in an output folder, in order of name.
pub fn databases_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "sqlite"));
    paths.sort();
    Ok(paths)
}

fn lock_file(database: &Path) -> PathBuf {
    database.with_extension("lock")
}

/// Whether a database's file system has locks, which those of some clusters lack. It tries a file
/// of its own, since closing any handle on the database would drop the locks that SQLite holds.
pub(super) fn has_locks(database: &Path) -> bool {
    let folder = std::path::absolute(database).ok().and_then(|path| Some(path.parent()?.to_owned()));
    let probe = folder.and_then(|folder| tempfile::tempfile_in(folder).ok());
    let probe = probe.or_else(|| File::open(lock_file(database)).ok());
    probe.is_none_or(|file| !matches!(file.try_lock_shared(), Err(TryLockError::Error(_))))
}

/// Keeps other writers out until the result is closed, which the system does for a killed process too.
pub(super) fn claim(database: &Path) -> Result<File> {
    let folder = database.parent().unwrap_or(database).display();
    let lock = File::create(lock_file(database));
    let lock = lock.with_context(|| format!("cannot write to the output folder {folder}"))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another auditor is already running on {}", database.display());
    }
    Ok(lock)
}

/// Refuses a database that is being written, and keeps writers out while the result is held.
pub(super) fn hold_idle(database: &Path) -> Result<Option<File>> {
    let lock = File::open(lock_file(database)).ok();
    if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock_shared) {
        bail!("an auditor is still running on {}: wait until it ends", database.display());
    }
    Ok(lock)
}

/// Tells a file from another that has taken its path. Absent if the path leads to no file.
pub(super) fn identity(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return path.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino);
    // Elsewhere an open database cannot be replaced.
    #[cfg(not(unix))]
    path.exists().then_some(0)
}
