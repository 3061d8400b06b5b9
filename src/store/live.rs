//! A run's state at one moment, which it publishes for `watch` in a file beside the database.
//!
//! The file is not worth a commit: it changes several times a second, and dies with the run.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::analysis::{LayerSets, Progress};

/// A run that has published nothing for this long is taken to be dead.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Live {
    pub phase: Phase,
    pub paused: bool,
    /// Since the run began.
    pub elapsed: Duration,
    /// Jobs that this run has ended in this phase.
    pub done: usize,
    /// Jobs that it has yet to end in this phase, the running ones among them.
    pub remaining: usize,
    pub jobs_per_second: f64,
    /// An estimate, never past the deadline.
    pub time_left: Option<Duration>,
    /// The process's resident bytes.
    pub memory: u64,
    pub memory_limit: u64,
    /// What each worker is doing.
    pub workers: Vec<Option<Activity>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Each job gets its whole time limit.
    #[default]
    Full,
    /// Under a deadline, each job first gets a short turn.
    Quick,
    /// The time that the quick pass left goes to the jobs that it did not finish.
    Refining,
    /// Jobs that outgrew their share of the memory get all of it, one at a time.
    Alone,
    /// The workers are saving their jobs, and take no more.
    Stopping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    /// The job's position in the listing.
    pub job: usize,
    pub key: [u8; 32],
    /// Until the job has bounds, `proved` is infinite and there are no layers.
    #[serde(with = "StoredProgress")]
    pub progress: Progress,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Progress")]
struct StoredProgress {
    seconds: f64,
    witnessed: f64,
    proved: f64,
    sets: u64,
    layers: Vec<LayerSets>,
}

impl Live {
    pub(super) fn file(database: &Path) -> PathBuf {
        database.with_extension("live")
    }

    pub(super) fn publish(&self, database: &Path) -> io::Result<()> {
        let draft = database.with_extension("live-draft");
        fs::write(&draft, postcard::to_stdvec(&(SystemTime::now(), self)).map_err(io::Error::other)?)?;
        fs::rename(draft, Self::file(database))
    }

    pub(super) fn read(database: &Path) -> Option<Self> {
        let (written, live): (SystemTime, Self) = postcard::from_bytes(&fs::read(Self::file(database)).ok()?).ok()?;
        (written.elapsed().unwrap_or_default() < SILENCE).then_some(live)
    }
}
