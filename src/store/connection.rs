//! Opening a database, and refusing one that this version cannot read.

use std::{path::Path, time::Duration};

use anyhow::{Context, Error, Result, anyhow, ensure};
use sqlx::{
    ConnectOptions, SqliteConnection,
    migrate::Migrator,
    sqlite::{SqliteConnectOptions, SqliteLockingMode},
};

use super::files;

pub(super) static MIGRATOR: Migrator = sqlx::migrate!();

/// `Audt`, which the first migration writes into the file's header.
const APPLICATION_ID: i64 = 0x4175_6474;

/// How many rows SQLite reads ahead. A row with a whole photo as its witness takes megabytes.
const ROWS_AHEAD: usize = 16;

/// Without locks SQLite cannot share its log, so the connection then assumes that it is the only one.
pub(super) fn options(path: &Path) -> Result<SqliteConnectOptions> {
    // A relative path that starts with `file:` would be read as a URI.
    let mut options = SqliteConnectOptions::new().filename(std::path::absolute(path)?);
    if !files::has_locks(path) {
        options = options.locking_mode(SqliteLockingMode::Exclusive).vfs("unix-none");
    }
    Ok(options.busy_timeout(Duration::from_secs(20)).row_buffer_size(ROWS_AHEAD).disable_statement_logging())
}

/// What to do, if the error is that of a file whose own structure is broken.
pub(super) fn broken_structure(path: &Path, error: &Error) -> Option<Error> {
    const SQLITE_CORRUPT: u32 = 11;
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<sqlx::Error>()?.as_database_error())?;
    // The low byte of an extended code is its kind.
    (cause.code()?.parse::<u32>().ok()? & 0xff == SQLITE_CORRUPT).then(|| {
        anyhow!(
            "{} is damaged beyond single results: restore it from a copy, or move it away and run again",
            path.display()
        )
    })
}

pub(super) fn unusable(path: &Path, error: Error) -> Error {
    broken_structure(path, &error).unwrap_or_else(|| error.context(format!("cannot use {}", path.display())))
}

/// How a database's format compares with this version's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Blank,
    Older,
    Current,
}

/// Only reads, so a database that is refused stays untouched.
pub(super) async fn format(connection: &mut SqliteConnection) -> Result<Format> {
    let header = "SELECT application_id, user_version, \
                  (SELECT count(*) FROM sqlite_schema WHERE tbl_name != '_sqlx_migrations') \
                  FROM pragma_application_id, pragma_user_version";
    let (application, stated, tables): (i64, i64, i64) = sqlx::query_as(header).fetch_one(&mut *connection).await?;
    if (application, stated, tables) == (0, 0, 0) {
        return Ok(Format::Blank);
    }
    ensure!(application == APPLICATION_ID, "it is the database of another program");
    let applied = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations").fetch_one(connection);
    let format = stated.max(applied.await?);
    let known = MIGRATOR.iter().last().context("the program was built without its migrations")?.version;
    ensure!(
        format <= known,
        "a newer version of auditor wrote it (format {format}; this version reads up to {known}). \
         It was left untouched: upgrade auditor, or choose another --output"
    );
    Ok(if format == known { Format::Current } else { Format::Older })
}
