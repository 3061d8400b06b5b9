//! Queries on the tables of results and checkpoints. None gives out a row that fails its checksum.

use std::collections::HashMap;

use anyhow::Result;
use flate2::Crc;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row as _, Sqlite, SqliteConnection, query::Query, sqlite::SqliteArguments};

use super::{
    checksum::Checksummed,
    record::Entry,
    row::{self, Row},
};
use crate::{
    analysis::{Checkpoint, Outcome, Stopped},
    campaign::Key,
};

/// A row that fails its checksum.
#[derive(Clone, Debug)]
pub(super) struct Damaged {
    revision: i64,
    /// The damage may be to the key itself.
    pub key: Option<Key>,
}

fn select(condition: &str) -> Query<'static, Sqlite, SqliteArguments> {
    sqlx::query(AssertSqlSafe(format!("SELECT {}, revision FROM results WHERE {condition}", Row::COLUMNS)))
}

/// Visits the sound rows after a revision, each with its own, and returns the others.
pub(super) async fn scan(
    connection: &mut SqliteConnection,
    after: i64,
    mut visit: impl FnMut(i64, Row) -> Result<()>,
) -> Result<Vec<Damaged>> {
    let (mut rows, mut damaged) = (select("revision > ? ORDER BY revision").bind(after).fetch(connection), Vec::new());
    while let Some(stored) = rows.try_next().await? {
        let revision = stored.try_get(stored.len() - 1)?;
        match Row::checked(&stored) {
            Some(row) => visit(revision, row)?,
            None => damaged.push(Damaged { revision, key: stored.try_get(0).ok().and_then(|key| row::key(key).ok()) }),
        }
    }
    Ok(damaged)
}

/// The rows of those revisions that have not been replaced since.
pub(super) async fn at_revisions(connection: &mut SqliteConnection, revisions: &[i64]) -> Result<HashMap<i64, Row>> {
    let query = select("revision IN (SELECT value FROM json_each(?))").bind(serde_json::to_string(revisions)?);
    let (mut rows, mut found) = (query.fetch(connection), HashMap::new());
    while let Some(stored) = rows.try_next().await? {
        let revision: i64 = stored.try_get(stored.len() - 1)?;
        found.extend(Row::checked(&stored).map(|row| (revision, row)));
    }
    Ok(found)
}

pub(super) async fn row(connection: &mut SqliteConnection, key: &Key) -> Result<Option<Row>> {
    Ok(select("key = ?").bind(key.0.to_vec()).fetch_optional(connection).await?.as_ref().and_then(Row::checked))
}

/// The entry comes without its checkpoint.
pub(super) async fn entry(connection: &mut SqliteConnection, key: &Key) -> Result<Option<Entry>> {
    row(connection, key).await?.as_ref().map(Row::entry).transpose()
}

/// Deletes damaged rows, so that neither the SQL views nor a merge can take them for results.
pub(super) async fn discard(connection: &mut SqliteConnection, damaged: &[Damaged]) -> Result<()> {
    if damaged.is_empty() {
        return Ok(());
    }
    // SQLite refuses to delete a row whose key is not the one in its index.
    sqlx::query("REINDEX results").execute(&mut *connection).await?;
    let revisions: Vec<_> = damaged.iter().map(|row| row.revision).collect();
    let delete = sqlx::query("DELETE FROM results WHERE revision IN (SELECT value FROM json_each(?))");
    delete.bind(serde_json::to_string(&revisions)?).execute(connection).await?;
    Ok(())
}

fn checkpoint_checksum(key: &Key, sets: &[u8]) -> u32 {
    let mut checksum = Crc::new();
    [&key.0[..], sets].iter().for_each(|bytes| bytes.add_to(&mut checksum));
    checksum.sum()
}

/// A damaged checkpoint could leave part of a region out of a proof, so its job starts over.
pub(super) async fn checkpoint(connection: &mut SqliteConnection, key: &Key) -> Result<Option<Checkpoint>> {
    let query = sqlx::query("SELECT open_sets, checksum FROM checkpoints WHERE key = ?").bind(&key.0[..]);
    let Some(stored) = query.fetch_optional(connection).await? else { return Ok(None) };
    let (Ok(sets), Ok(checksum)) = (stored.try_get::<&[u8], _>(0), stored.try_get::<Option<u32>, _>(1)) else {
        return Ok(None);
    };
    // Those of format 1 have no checksum.
    Ok(checksum.is_none_or(|checksum| checksum == checkpoint_checksum(key, sets)).then(|| Checkpoint(sets.into())))
}

/// Stores an entry in place of the `earlier` one, if there is one.
pub(super) async fn put(
    connection: &mut SqliteConnection,
    key: &Key,
    entry: Entry,
    earlier: Option<&Entry>,
) -> Result<()> {
    Row::new(key, &entry)?.replace().execute(&mut *connection).await?;
    // Open sets that were saved earlier stay true, and are worth keeping until the search ends.
    let was_cut = |outcome: &Outcome| matches!(outcome.stopped, Stopped::Time | Stopped::Memory);
    let may_resume = entry.error.is_none() && entry.outcome.as_ref().is_some_and(was_cut);
    let query = match entry.checkpoint {
        Some(Checkpoint(sets)) => {
            let checksum = checkpoint_checksum(key, &sets);
            sqlx::query("REPLACE INTO checkpoints VALUES (?, ?, ?)").bind(&key.0[..]).bind(sets).bind(checksum)
        }
        None if earlier.is_some() && !may_resume => {
            sqlx::query("DELETE FROM checkpoints WHERE key = ?").bind(&key.0[..])
        }
        None => return Ok(()),
    };
    query.execute(connection).await?;
    Ok(())
}
