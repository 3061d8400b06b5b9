//! The one connection that writes to a database.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use sqlx::{ConnectOptions, Connection, SqliteConnection, sqlite::SqliteLockingMode};

use super::{
    connection::{self, MIGRATOR},
    files,
    listing::Listing,
    live::Live,
    record::{Entry, Synopsis},
    results,
    snapshot::Snapshot,
};
use crate::{
    analysis::{Checkpoint, Outcome},
    campaign::Key,
};

/// Takes the write lock at once, so that a user's own SQL makes a commit wait, not fail.
const BEGIN: &str = "BEGIN IMMEDIATE";

/// Who else may open a database while it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// Readers on this machine.
    WithReaders,
    /// Nobody. SQLite then shares no memory, so a network file system will do.
    Private,
}

pub struct Writer {
    pub(super) connection: SqliteConnection,
    path: PathBuf,
    /// Of the file that the connection writes to.
    identity: Option<u64>,
    _lock: File,
}

impl Writer {
    /// Creates the database and its folder if need be. Refuses one that another process writes to.
    pub async fn open(path: &Path, sharing: Sharing) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).with_context(|| format!("cannot create the output folder {}", folder.display()))?;
        let lock = files::claim(path)?;
        let connection = connect(path, sharing).await.map_err(|error| connection::unusable(path, error))?;
        Ok(Self { connection, path: path.to_owned(), identity: files::identity(path), _lock: lock })
    }

    /// Deletes the damaged results, which the snapshot names.
    pub async fn snapshot(&mut self, listing: &Arc<Listing>) -> Result<Snapshot> {
        let read = async {
            let snapshot = Snapshot::read(&mut self.connection, listing, |_, _, _| {}).await?;
            results::discard(&mut self.connection, &snapshot.damaged).await?;
            Ok(snapshot)
        };
        read.await.map_err(|error| connection::unusable(&self.path, error))
    }

    /// Makes `listing` the campaign that the SQL views show. No result is deleted.
    pub async fn list(&mut self, listing: &Listing) -> Result<()> {
        let written = async {
            let mut transaction = self.connection.begin_with(BEGIN).await?;
            listing.write(&mut transaction).await?;
            Ok(transaction.commit().await?)
        };
        let written = written.await;
        self.confirm(written)
    }

    /// Stores the entries in one transaction, which is on the disk when this returns. Each synopsis
    /// that it gives back includes what was known before.
    pub async fn commit(&mut self, entries: Vec<(Key, Entry)>) -> Result<Vec<(Key, Synopsis)>> {
        let written = async {
            let mut transaction = self.connection.begin_with(BEGIN).await?;
            let mut synopses = Vec::with_capacity(entries.len());
            for (key, mut entry) in entries {
                let earlier = results::entry(&mut transaction, &key).await?;
                earlier.iter().for_each(|earlier| entry.absorb(earlier));
                synopses.push((key, entry.synopsis()));
                results::put(&mut transaction, &key, entry, earlier.as_ref()).await?;
            }
            transaction.commit().await?;
            Ok(synopses)
        };
        let written = written.await;
        self.confirm(written)
    }

    pub async fn checkpoint(&mut self, key: &Key) -> Result<Option<Checkpoint>> {
        results::checkpoint(&mut self.connection, key).await
    }

    pub async fn outcome(&mut self, key: &Key) -> Result<Option<Outcome>> {
        Ok(results::entry(&mut self.connection, key).await?.and_then(|entry| entry.outcome))
    }

    /// Tells `watch` what the run is doing. An audit need not end because that fails.
    pub fn publish(&self, live: &Live) {
        let _ = live.publish(&self.path);
    }

    /// Leaves the database as a single file, which opens even in a read-only folder.
    pub async fn close(mut self) -> Result<()> {
        // Folding the log would delete that of whichever database has the path now.
        self.check_in_place()?;
        let _ = fs::remove_file(Live::file(&self.path));
        // This fails beside a reader and on a full disk. The log then stays, with nothing lost.
        let fold_log = sqlx::raw_sql("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE");
        let _ = fold_log.execute(&mut self.connection).await;
        Ok(self.connection.close().await?)
    }

    /// Writes to a deleted file succeed, so only the path tells whether anyone can find them.
    fn check_in_place(&self) -> Result<()> {
        ensure!(
            files::identity(&self.path) == self.identity,
            "{} was removed or moved while it was being written, so the results are not there: run again",
            self.path.display()
        );
        Ok(())
    }

    /// The result of a write, with what to do about it if it failed.
    pub(super) fn confirm<T>(&self, written: Result<T>) -> Result<T> {
        self.check_in_place()?;
        written.map_err(|error| {
            connection::broken_structure(&self.path, &error).unwrap_or_else(|| {
                let (path, cause) = (self.path.display(), error.root_cause());
                anyhow!(
                    "cannot write to {path}: {cause}\nThe results stored so far are intact. If the disk or a quota \
                     is full, make room and run again."
                )
            })
        })
    }
}

async fn connect(path: &Path, sharing: Sharing) -> Result<SqliteConnection> {
    let mut options = connection::options(path)?.create_if_missing(true);
    if sharing == Sharing::Private {
        options = options.locking_mode(SqliteLockingMode::Exclusive);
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
