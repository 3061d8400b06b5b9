//! Reading a database, also while a run writes to it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use sqlx::{ConnectOptions, Connection, SqliteConnection};

use super::{
    connection::{self, Format, MIGRATOR},
    files::{self, DATABASE},
    listing::Listing,
    live::Live,
    record::{Entry, Record},
    replica::Replica,
    results,
    row::Row,
    snapshot::Snapshot,
};
use crate::{
    analysis::Outcome,
    campaign::{Key, Plan},
};

/// The stored bytes in one batch of entries: enough to share among threads, and small beside any
/// `memory`, though they take several times as much once decoded.
const BATCH_BYTES: usize = 1 << 20;

/// Where a job's row was when it was last seen.
#[derive(Clone, Copy, Default)]
struct Place {
    revision: i64,
    bytes: usize,
}

/// Shows a database's results as those of one listing's jobs.
pub struct Reader {
    connection: SqliteConnection,
    /// What the connection reads, where it cannot read the database itself.
    replica: Option<Replica>,
    path: PathBuf,
    listing: Arc<Listing>,
    jobs_by_key: HashMap<Key, Vec<usize>>,
    /// One for each job.
    places: Vec<Place>,
    /// The newest revision that has been read.
    revision: i64,
}

impl Reader {
    /// Opens an output folder, or a database file.
    ///
    /// Given the listing of a loaded campaign, it serves only results for the files as they are
    /// now. With none, it shows the campaign as it was last run.
    pub async fn open(output: &Path, listing: Option<Arc<Listing>>) -> Result<Self> {
        let path = locate(output)?;
        Self::connect(path.clone(), listing).await.map_err(|error| connection::unusable(&path, error))
    }

    /// Opens a loaded campaign's output folder.
    pub async fn of(plan: &Plan) -> Result<Self> {
        Self::open(&plan.campaign.output, Some(Arc::new(Listing::of(plan)))).await
    }

    async fn connect(path: PathBuf, listing: Option<Arc<Listing>>) -> Result<Self> {
        let (replica, mut connection) = match connect_in_place(&path).await? {
            Some(connection) => (None, connection),
            None => Replica::open(&path).await.map(|(replica, connection)| (Some(replica), connection))?,
        };
        sqlx::raw_sql("PRAGMA query_only = ON").execute(&mut connection).await?;
        let listing = match listing {
            Some(listing) => listing,
            None => Arc::new(Listing::read(&mut connection).await?),
        };
        let (jobs_by_key, places) = (listing.jobs_by_key(), vec![Place::default(); listing.jobs.len()]);
        Ok(Self { connection, replica, path, listing, jobs_by_key, places, revision: 0 })
    }

    pub fn listing(&self) -> &Arc<Listing> {
        &self.listing
    }

    /// Whether it sees what a run stores from now on, which it does not through a copy.
    pub fn follows_runs(&self) -> bool {
        self.replica.is_none()
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        let note = |revision, row: &Row, jobs: &[usize]| {
            self.revision = revision;
            jobs.iter().for_each(|&job| self.places[job] = Place { revision, bytes: row.size() });
        };
        let snapshot = Snapshot::read(&mut self.connection, &self.listing, note).await;
        snapshot.map_err(|error| connection::unusable(&self.path, error))
    }

    /// The jobs whose records have changed since the last snapshot or call.
    pub async fn changes(&mut self) -> Result<Vec<(usize, Record)>> {
        let (mut changes, seen) = (Vec::new(), self.revision);
        let note = |revision, row: Row| {
            self.revision = revision;
            if let Some(jobs) = self.jobs_by_key.get(&row.key()?) {
                let synopsis = row.synopsis()?;
                changes.extend(jobs.iter().map(|&job| (job, synopsis.record(self.listing.requirement(job)))));
            }
            Ok(())
        };
        results::scan(&mut self.connection, seen, note).await?;
        Ok(changes)
    }

    /// One job's whole outcome.
    pub async fn outcome(&mut self, job: usize) -> Result<Option<Outcome>> {
        Ok(self.entries(&[job]).await?.pop().and_then(|(_, entry)| entry.outcome))
    }

    /// Cuts a list of the last snapshot's jobs into parts whose entries are small enough to hold.
    pub fn batches<'a>(&self, jobs: &'a [usize]) -> Vec<&'a [usize]> {
        let mut bytes = 0;
        let has_room = |&last: &usize, _: &usize| {
            bytes += self.places[last].bytes + size_of::<Entry>();
            let has_room = bytes < BATCH_BYTES;
            bytes = if has_room { bytes } else { 0 };
            has_room
        };
        jobs.chunk_by(has_room).collect()
    }

    /// Those of the jobs that have a result, in order, each with its entry.
    pub async fn entries(&mut self, jobs: &[usize]) -> Result<Vec<(usize, Entry)>> {
        let mut revisions: Vec<_> = jobs.iter().map(|&job| self.places[job].revision).collect();
        let mut rows = results::at_revisions(&mut self.connection, &revisions).await?;
        // A run may have replaced a row since it was seen. No stored revision is negative.
        for ((&job, revision), stand_in) in jobs.iter().zip(&mut revisions).zip((i64::MIN..0).rev()) {
            if !rows.contains_key(revision) {
                *revision = stand_in;
                let row = results::row(&mut self.connection, &self.listing.jobs[job].key).await?;
                rows.extend(row.map(|row| (stand_in, row)));
            }
        }
        let entry = |(&job, revision)| Some(rows.get(revision)?.entry().map(|entry| (job, entry)));
        jobs.par_iter().zip(&revisions).filter_map(entry).collect()
    }

    /// The state of the run that is writing to the database, if one is.
    pub fn live(&self) -> Option<Live> {
        let mut live = Live::read(&self.path)?;
        for worker in &mut live.workers {
            // The run may have read another version of the campaign.
            *worker = worker.take().and_then(|mut activity| {
                let jobs = self.jobs_by_key.get(&Key(activity.key))?;
                activity.job = if jobs.contains(&activity.job) { activity.job } else { jobs[0] };
                Some(activity)
            });
        }
        Some(live)
    }

    /// Closing lets SQLite remove its side files.
    pub async fn close(self) -> Result<()> {
        Ok(self.connection.close().await?)
    }
}

/// Gives nothing where only a copy can be read: without locks, which alone keep a reader from
/// harming a run's log, or where an older format cannot be migrated, as in a write-protected file.
async fn connect_in_place(path: &Path) -> Result<Option<SqliteConnection>> {
    if !files::has_locks(path) {
        return Ok(None);
    }
    // Not opened read-only, because SQLite may have to recover from a killed run first. It falls
    // back to reading by itself where the file is write-protected.
    let mut connection = connection::options(path)?.connect().await?;
    match connection::format(&mut connection).await? {
        Format::Blank => bail!("it holds no results yet: start the audit with `auditor run`"),
        Format::Current => Ok(Some(connection)),
        Format::Older => {
            // An earlier auditor that is still running could not write the new format.
            let _idle = files::hold_idle(path)?;
            if MIGRATOR.run_direct(None, &mut connection, false).await.is_ok() {
                return Ok(Some(connection));
            }
            Ok(connection.close().await.map(|()| None)?)
        }
    }
}

/// The folder's own database, or else that of the only shard in it.
fn locate(output: &Path) -> Result<PathBuf> {
    let (own, folder) = (output.join(DATABASE), output.display());
    let found = match output {
        _ if own.exists() => vec![own],
        _ if output.is_file() => vec![output.to_owned()],
        _ => files::databases_in(output).unwrap_or_default(),
    };
    ensure!(!found.is_empty(), "{folder} holds no results yet: start the audit with `auditor run`");
    ensure!(found.len() == 1, "{folder} holds only shards: join them with `auditor merge {folder} --output {folder}`");
    if !found[0].ends_with(DATABASE) {
        files::hold_idle(&found[0])?;
    }
    Ok(found[0].clone())
}
