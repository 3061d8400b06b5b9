//! A private copy of a database, in the present format.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sqlx::{ConnectOptions, SqliteConnection};
use tempfile::TempDir;

use super::{
    connection::{self, Format, MIGRATOR},
    files,
};

/// The database itself is never opened by SQLite, so it needs no locks, and stays as it is even
/// where a kill has left it to be recovered. The copy goes when this is dropped.
pub(super) struct Replica(TempDir);

impl Replica {
    pub async fn open(database: &Path) -> Result<(Self, SqliteConnection)> {
        let _idle = files::hold_idle(database)?;
        let replica = Self(tempfile::tempdir().context("cannot create a temporary folder")?);
        for suffix in ["", "-wal", "-journal"] {
            let beside = |database: &Path| OsString::from_iter([database.as_os_str(), suffix.as_ref()]);
            match File::open(beside(database)) {
                Err(error) if error.kind() == ErrorKind::NotFound && !suffix.is_empty() => {}
                source => _ = io::copy(&mut source?, &mut File::create(beside(&replica.path()))?)?,
            }
        }
        let mut connection = connection::options(&replica.path())?.pragma("synchronous", "OFF").connect().await?;
        ensure!(connection::format(&mut connection).await? != Format::Blank, "it holds no results");
        MIGRATOR.run_direct(None, &mut connection, false).await?;
        Ok((replica, connection))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join(files::DATABASE)
    }
}
