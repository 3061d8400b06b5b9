//! Joining the databases of shards.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use sqlx::{ConnectOptions, Connection, SqliteConnection};

use super::{
    DATABASE, Key, Listing, Sharing, Snapshot, Writer,
    connection::{self, Format, MIGRATOR},
    row::{self, select_record},
    writer,
};

pub struct Merged {
    /// Results that the output lacked.
    pub added: u64,
    /// Results that a shard knew better.
    pub improved: u64,
    pub snapshot: Snapshot,
}

/// A private copy of a shard. The shard itself is never opened by SQLite, so it needs no locks,
/// and stays as it is even where a kill has left it to be recovered.
struct Replica {
    path: PathBuf,
    connection: SqliteConnection,
    fingerprint: Vec<u8>,
}

/// Brings the shards' results into the output folder's database. Nothing is written unless all
/// belong to one campaign, which must also be the output's own unless `replace` is set.
pub async fn merge(shards: &[PathBuf], output: &Path, replace: bool) -> Result<Merged> {
    let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
    let mut copies: Vec<Replica> = Vec::new();
    for (index, shard) in shards.iter().enumerate() {
        let copy = Replica::of(shard, scratch.path().join(index.to_string())).await;
        let copy = copy.with_context(|| format!("cannot merge {}", shard.display()))?;
        ensure!(
            copies.first().is_none_or(|first| first.fingerprint == copy.fingerprint),
            "{} belongs to another campaign than {}: their models, images, regions or methods differ",
            shard.display(),
            shards[0].display()
        );
        copies.push(copy);
    }
    let listing = Listing::read(&mut copies.first_mut().context("there is no database to merge")?.connection).await?;
    let target = output.join(DATABASE);
    let mut writer = Writer::open(&target, Sharing::Private).await?;
    let merged = async {
        let own = Listing::stored_fingerprint(&mut writer.connection).await?;
        ensure!(
            replace || own.is_none_or(|own| own == copies[0].fingerprint),
            "{} belongs to another campaign than {}: choose another --output, or give --replace if the campaign \
             has been edited since",
            shards[0].display(),
            target.display()
        );
        writer.list(&listing).await?;
        let (mut added, mut improved) = (0, 0);
        for copy in &mut copies {
            let counts = copy.pour_into(&mut writer.connection).await.map_err(|error| writer.explain(error))?;
            (added, improved) = (added + counts.0, improved + counts.1);
        }
        Ok(Merged { added, improved, snapshot: writer.snapshot(&Arc::new(listing)).await? })
    }
    .await;
    writer.close().await?;
    merged
}

impl Replica {
    async fn of(shard: &Path, path: PathBuf) -> Result<Self> {
        let _idle = writer::hold_idle(shard)?;
        for suffix in ["", "-wal", "-journal"] {
            let beside = |database: &Path| OsString::from_iter([database.as_os_str(), suffix.as_ref()]);
            match File::open(beside(shard)) {
                Err(error) if error.kind() == ErrorKind::NotFound && !suffix.is_empty() => {}
                source => _ = io::copy(&mut source?, &mut File::create(beside(&path))?)?,
            }
        }
        let mut connection = connection::options(&path)?.pragma("synchronous", "OFF").connect().await?;
        ensure!(connection::format(&mut connection).await? != Format::Blank, "it holds no results");
        MIGRATOR.run_direct(None, &mut connection, false).await?;
        let health: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
        ensure!(health == "ok", "it is damaged: {health}");
        let fingerprint = Listing::stored_fingerprint(&mut connection).await?.context("it holds no results")?;
        Ok(Self { path, connection, fingerprint })
    }

    /// Gives the numbers of results added and improved.
    async fn pour_into(&mut self, target: &mut SqliteConnection) -> Result<(u64, u64)> {
        sqlx::raw_sql("PRAGMA journal_mode = DELETE").execute(&mut self.connection).await?;
        sqlx::query("ATTACH ? AS shard").bind(self.path.to_string_lossy()).execute(&mut *target).await?;
        let mut transaction = target.begin().await?;
        let mut improved = 0;
        for row in sqlx::query(DISPUTED_KEYS).fetch_all(&mut *transaction).await? {
            improved += u64::from(self.reconcile(&row::key(&row, 0)?, &mut transaction).await?);
        }
        sqlx::query(ADD_CHECKPOINTS).execute(&mut *transaction).await?;
        let added = sqlx::query(ADD_RESULTS).execute(&mut *transaction).await?.rows_affected();
        transaction.commit().await?;
        sqlx::query("DETACH shard").execute(target).await?;
        Ok((added, improved))
    }

    /// Tells whether the target's entry changed.
    async fn reconcile(&mut self, key: &Key, target: &mut SqliteConnection) -> Result<bool> {
        let ours = writer::stored_entry(target, key).await?.context("a result has gone")?;
        let theirs = writer::stored_entry(&mut self.connection, key).await?.context("a result has gone")?;
        let takes_theirs = theirs.surpasses(&ours);
        let (mut best, other) = if takes_theirs { (theirs, &ours) } else { (ours.clone(), &theirs) };
        best.absorb(other);
        if best == ours {
            return Ok(false);
        }
        if takes_theirs {
            best.checkpoint = writer::stored_checkpoint(&mut self.connection, key).await?;
        }
        writer::put(target, key, best, true).await?;
        Ok(true)
    }
}

const DISPUTED_KEYS: &str = "SELECT key FROM shard.results theirs JOIN main.results ours USING (key) \
     WHERE (theirs.ranges, theirs.details, theirs.witnessed, theirs.error, theirs.finished, theirs.tried_seconds) \
     IS NOT (ours.ranges, ours.details, ours.witnessed, ours.error, ours.finished, ours.tried_seconds)";

const ADD_CHECKPOINTS: &str = "INSERT OR REPLACE INTO main.checkpoints \
     SELECT * FROM shard.checkpoints WHERE key NOT IN (SELECT key FROM main.results)";

const ADD_RESULTS: &str = concat!(
    "INSERT INTO main.results SELECT NULL, * FROM (",
    select_record!("ranges, details FROM shard.results"),
    ") WHERE true ON CONFLICT (key) DO NOTHING"
);
