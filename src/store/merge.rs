//! Joining the databases of shards.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use sqlx::{AssertSqlSafe, Connection, Row as _, SqliteConnection};

use super::{
    files::DATABASE,
    listing::Listing,
    replica::Replica,
    results::{self, Damaged},
    row::{self, Row},
    snapshot::{Snapshot, describe_damage},
    writer::{Sharing, Writer},
};
use crate::campaign::Key;

pub struct Merged {
    /// Results that the output lacked.
    pub added: u64,
    /// Results that a shard knew better.
    pub improved: u64,
    /// A sentence for each database that holds damaged results.
    pub damage: Vec<String>,
    pub snapshot: Snapshot,
}

/// A copy of a shard, less its damaged results.
struct Source {
    connection: SqliteConnection,
    replica: Replica,
    fingerprint: Vec<u8>,
    damaged: Vec<Damaged>,
}

/// Brings the shards' results into the output folder's database. Nothing is written unless all
/// belong to one campaign, which must also be the output's own unless `replace` is set.
pub async fn merge(shards: &[PathBuf], output: &Path, replace: bool) -> Result<Merged> {
    let mut sources: Vec<Source> = Vec::new();
    for shard in shards {
        let source = Source::open(shard).await.with_context(|| format!("cannot merge {}", shard.display()))?;
        ensure!(
            sources.first().is_none_or(|first| first.fingerprint == source.fingerprint),
            "{} belongs to another campaign than {}: their models, images, regions, methods or versions of auditor \
             differ",
            shard.display(),
            shards[0].display()
        );
        sources.push(source);
    }
    let listing = Listing::read(&mut sources.first_mut().context("there is no database to merge")?.connection).await?;
    ensure!(
        listing.fingerprint() == sources[0].fingerprint,
        "cannot merge {}: its list of jobs is damaged. Name another shard first",
        shards[0].display()
    );
    let target = output.join(DATABASE);
    let mut writer = Writer::open(&target, Sharing::Private).await?;
    let merged = async {
        let own = Listing::stored_fingerprint(&mut writer.connection).await?;
        ensure!(
            replace || own.is_none_or(|own| own == sources[0].fingerprint),
            "{} belongs to another campaign than {}: choose another --output, or give --replace if the campaign \
             has been edited or auditor upgraded since",
            shards[0].display(),
            target.display()
        );
        writer.list(&listing).await?;
        let damaged = discard_damaged(&mut writer.connection).await;
        let damaged = writer.confirm(damaged)?;
        let damage = sources.iter().map(|source| &source.damaged).zip(shards).chain([(&damaged, &target)]);
        let damage = damage
            .filter_map(|(damaged, path)| Some(format!("{}: {}", path.display(), describe_damage(&listing, damaged)?)));
        let (damage, mut added, mut improved) = (damage.collect(), 0, 0);
        for source in &mut sources {
            let counts = source.pour_into(&mut writer.connection).await;
            let counts = writer.confirm(counts)?;
            (added, improved) = (added + counts.0, improved + counts.1);
        }
        Ok(Merged { added, improved, damage, snapshot: writer.snapshot(&Arc::new(listing)).await? })
    }
    .await;
    writer.close().await?;
    merged
}

async fn discard_damaged(connection: &mut SqliteConnection) -> Result<Vec<Damaged>> {
    let damaged = results::scan(connection, i64::MIN, |_, _| Ok(())).await?;
    results::discard(connection, &damaged).await?;
    Ok(damaged)
}

impl Source {
    async fn open(shard: &Path) -> Result<Self> {
        let (replica, mut connection) = Replica::open(shard).await?;
        let damaged = discard_damaged(&mut connection).await?;
        // Unlike `quick_check`, it compares the index with the table, and results are copied by key.
        let health: String = sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&mut connection).await?;
        ensure!(health == "ok", "it is damaged: {health}");
        let fingerprint = Listing::stored_fingerprint(&mut connection).await?.context("it holds no results")?;
        Ok(Self { connection, replica, fingerprint, damaged })
    }

    /// Gives the numbers of results added and improved.
    async fn pour_into(&mut self, target: &mut SqliteConnection) -> Result<(u64, u64)> {
        sqlx::raw_sql("PRAGMA journal_mode = DELETE").execute(&mut self.connection).await?;
        sqlx::query("ATTACH ? AS shard").bind(self.replica.path().to_string_lossy()).execute(&mut *target).await?;
        let mut transaction = target.begin().await?;
        let mut improved = 0;
        for row in sqlx::query(DISPUTED_KEYS).fetch_all(&mut *transaction).await? {
            improved += u64::from(self.reconcile(&row::key(row.try_get(0)?)?, &mut transaction).await?);
        }
        sqlx::query(ADD_CHECKPOINTS).execute(&mut *transaction).await?;
        let add_results = format!(
            "INSERT INTO main.results ({0}) SELECT {0} FROM shard.results WHERE true ON CONFLICT (key) DO NOTHING",
            Row::COLUMNS
        );
        let added = sqlx::query(AssertSqlSafe(add_results)).execute(&mut *transaction).await?.rows_affected();
        transaction.commit().await?;
        sqlx::query("DETACH shard").execute(target).await?;
        Ok((added, improved))
    }

    /// Tells whether the target's entry changed.
    async fn reconcile(&mut self, key: &Key, target: &mut SqliteConnection) -> Result<bool> {
        let ours = results::entry(target, key).await?.context("a result has gone")?;
        let theirs = results::entry(&mut self.connection, key).await?.context("a result has gone")?;
        let takes_theirs = theirs.surpasses(&ours);
        let (mut best, other) = if takes_theirs { (theirs, &ours) } else { (ours.clone(), &theirs) };
        best.absorb(other);
        if best == ours {
            return Ok(false);
        }
        if takes_theirs {
            best.checkpoint = results::checkpoint(&mut self.connection, key).await?;
        }
        results::put(target, key, best, Some(&ours)).await?;
        Ok(true)
    }
}

const DISPUTED_KEYS: &str = "SELECT key FROM shard.results t JOIN main.results o USING (key) \
     WHERE (t.ranges, t.details, t.extras, t.witnessed, t.allowance, t.error, t.finished, t.tried_seconds) \
     IS NOT (o.ranges, o.details, o.extras, o.witnessed, o.allowance, o.error, o.finished, o.tried_seconds)";

const ADD_CHECKPOINTS: &str = "INSERT OR REPLACE INTO main.checkpoints \
     SELECT * FROM shard.checkpoints WHERE key NOT IN (SELECT key FROM main.results)";
