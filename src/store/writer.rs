//! The one connection that writes to a database.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use sqlx::{ConnectOptions, Connection, SqliteConnection, sqlite::SqliteLockingMode};

use super::{
    Entry, Key, Listing, Live, Record, Snapshot,
    connection::{self, MIGRATOR},
    reader,
    row::{self, select_record},
};
use crate::analysis::{Checkpoint, Outcome, Stopped};

/// Who else may open a database while it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// Readers on this machine.
    WithReaders,
    /// Nobody. SQLite then shares no memory and depends on no lock, so any file system will do.
    Private,
}

pub struct Writer {
    pub(super) connection: SqliteConnection,
    path: PathBuf,
    _lock: File,
}

impl Writer {
    /// Creates the database and its folder if need be. Refuses one that another process writes to.
    pub async fn open(path: &Path, sharing: Sharing) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).with_context(|| format!("cannot create the output folder {}", folder.display()))?;
        let lock = File::create(lock_file(path))
            .with_context(|| format!("cannot write to the output folder {}", folder.display()))?;
        let has_locks = claim(&lock, path)?;
        let connection = connect(path, sharing, has_locks).await;
        let connection = connection.with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { connection, path: path.to_owned(), _lock: lock })
    }

    pub async fn snapshot(&mut self, listing: &Arc<Listing>) -> Result<Snapshot> {
        let snapshot = reader::snapshot(&mut self.connection, listing).await;
        Ok(snapshot.with_context(|| format!("cannot read {}", self.path.display()))?.0)
    }

    /// Makes `listing` the campaign that the SQL views show. No result is deleted.
    pub async fn list(&mut self, listing: &Listing) -> Result<()> {
        let written = async {
            let mut transaction = self.connection.begin_with(BEGIN).await?;
            listing.write(&mut transaction).await?;
            Ok(transaction.commit().await?)
        };
        written.await.map_err(|error| self.explain(error))
    }

    /// Stores the entries in one transaction, which is on the disk when this returns. Each record
    /// that it gives back includes what was known before.
    pub async fn commit(&mut self, entries: Vec<(Key, Entry)>) -> Result<Vec<(Key, Record)>> {
        let written = async {
            let mut transaction = self.connection.begin_with(BEGIN).await?;
            let mut records = Vec::with_capacity(entries.len());
            for (key, mut entry) in entries {
                let earlier = stored_entry(&mut transaction, &key).await?;
                earlier.iter().for_each(|earlier| entry.absorb(earlier));
                records.push((key, entry.record()));
                put(&mut transaction, &key, entry, earlier.is_some()).await?;
            }
            transaction.commit().await?;
            Ok(records)
        };
        written.await.map_err(|error| self.explain(error))
    }

    pub async fn checkpoint(&mut self, key: &Key) -> Result<Option<Checkpoint>> {
        stored_checkpoint(&mut self.connection, key).await
    }

    pub async fn outcome(&mut self, key: &Key) -> Result<Option<Outcome>> {
        Ok(stored_entry(&mut self.connection, key).await?.and_then(|entry| entry.outcome))
    }

    /// Tells `watch` what the run is doing. An audit need not end because that fails.
    pub fn publish(&self, live: &Live) {
        let _ = live.publish(&self.path);
    }

    /// Leaves the database as a single file, which opens even in a read-only folder.
    pub async fn close(mut self) -> Result<()> {
        let _ = fs::remove_file(Live::file(&self.path));
        // This fails beside a reader and on a full disk. The log then stays, with nothing lost.
        let fold_log = sqlx::raw_sql("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE");
        let _ = fold_log.execute(&mut self.connection).await;
        Ok(self.connection.close().await?)
    }

    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let (path, cause) = (self.path.display(), error.root_cause());
        anyhow!(
            "cannot write to {path}: {cause}\nThe results stored so far are intact. If the disk or a quota \
             is full, make room and run again."
        )
    }
}

/// Takes the write lock at once, so that a user's own SQL makes a commit wait, not fail.
const BEGIN: &str = "BEGIN IMMEDIATE";

fn lock_file(database: &Path) -> PathBuf {
    database.with_extension("lock")
}

/// Holds the lock until its file is closed, which the system does for a killed process too. Gives
/// `false` on a file system without locks, as some clusters have.
fn claim(lock: &File, database: &Path) -> Result<bool> {
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another auditor is already running on {}", database.display()),
        claimed => Ok(claimed.is_ok()),
    }
}

/// Refuses a database that is being written, and keeps writers out while the result is held.
pub(super) fn hold_idle(database: &Path) -> Result<Option<File>> {
    let lock = File::open(lock_file(database)).ok();
    if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock_shared) {
        bail!("an auditor is still running on {}: wait until it ends", database.display());
    }
    Ok(lock)
}

async fn connect(path: &Path, sharing: Sharing, has_locks: bool) -> Result<SqliteConnection> {
    let mut options = connection::options(path)?.create_if_missing(true);
    if sharing == Sharing::Private {
        options = options.locking_mode(SqliteLockingMode::Exclusive);
        if !has_locks {
            options = options.vfs("unix-none");
        }
    }
    let mut connection = options.connect().await?;
    connection::format(&mut connection).await?;
    // FULL syncs the log at each commit, so that a result once announced survives a power cut.
    let pragmas = "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                   PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216";
    sqlx::raw_sql(pragmas).execute(&mut connection).await?;
    MIGRATOR.run_direct(None, &mut connection, false).await?;
    Ok(connection)
}

/// The entry comes without its checkpoint.
pub(super) async fn stored_entry(connection: &mut SqliteConnection, key: &Key) -> Result<Option<Entry>> {
    let query = sqlx::query(select_record!("ranges, details FROM results WHERE key = ?")).bind(&key.0[..]);
    query.fetch_optional(connection).await?.as_ref().map(row::entry).transpose()
}

pub(super) async fn stored_checkpoint(connection: &mut SqliteConnection, key: &Key) -> Result<Option<Checkpoint>> {
    let query = sqlx::query_scalar("SELECT open_sets FROM checkpoints WHERE key = ?").bind(&key.0[..]);
    Ok(query.fetch_optional(connection).await?.map(Checkpoint))
}

pub(super) async fn put(connection: &mut SqliteConnection, key: &Key, entry: Entry, replaces: bool) -> Result<()> {
    row::replace(key, &entry)?.execute(&mut *connection).await?;
    // Open sets that were saved earlier stay true, and are worth keeping until the search ends.
    let was_cut = |outcome: &Outcome| matches!(outcome.stopped, Stopped::Time | Stopped::Memory);
    let may_resume = entry.error.is_none() && entry.outcome.as_ref().is_some_and(was_cut);
    let query = match entry.checkpoint {
        Some(Checkpoint(sets)) => sqlx::query("REPLACE INTO checkpoints VALUES (?, ?)").bind(&key.0[..]).bind(sets),
        None if replaces && !may_resume => sqlx::query("DELETE FROM checkpoints WHERE key = ?").bind(&key.0[..]),
        None => return Ok(()),
    };
    query.execute(connection).await?;
    Ok(())
}
