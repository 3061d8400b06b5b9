//! Audits a variant or a copy of it, and says which of two did better.

use std::{path::Path, sync::Arc};

use anyhow::{Result, bail};

use super::{
    remedy::{Evidence, Remedy},
    witnesses::{self, Witness, worst_of_each_image},
    workshop::{Cut, Machine},
};
use crate::{
    analysis::Verdict,
    campaign::Plan,
    runner::{self, Control, Counts, Ending, Event, Options, Tally},
    store::{Listing, Reader, Snapshot},
};

/// Heuristic: a round that passes no more images, and leaves this share of the mean discrepancy, is the last.
const NO_LONGER_GAINING: f64 = 0.98;

/// The results of one model, under each of its engines.
pub struct Audit {
    pub plan: Arc<Plan>,
    pub snapshot: Snapshot,
    /// The folder of the database that holds them.
    folder: Box<Path>,
}

/// Lower is better, field by field.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Score {
    images_not_passed: usize,
    images_failed: usize,
    /// Over the jobs. The worst one alone would leave the choice to chance.
    mean_witnessed: f64,
}

impl Score {
    pub fn is_well_ahead_of(self, other: Self) -> bool {
        self < Self { mean_witnessed: NO_LONGER_GAINING * other.mean_witnessed, ..other }
    }
}

impl Audit {
    /// The results in a folder, if it has a finished one for every job.
    pub(super) fn stored(plan: &Arc<Plan>, folder: &Path, machine: &Machine) -> Option<Self> {
        let snapshot = read(plan, folder, machine, async |_, snapshot| Ok(snapshot.clone())).ok()?;
        let is_done = snapshot.records.iter().all(|record| record.as_ref().is_some_and(|record| record.finished));
        is_done.then(|| Self { plan: plan.clone(), snapshot, folder: folder.into() })
    }

    /// Runs the jobs that the plan's database lacks. `progress` hears how many have ended, and of how many.
    pub(super) fn run(plan: Arc<Plan>, machine: &Machine, progress: &mut dyn FnMut(usize, usize)) -> Result<Self> {
        machine.workshop().go_on()?;
        machine.device.iter().for_each(|device| plan.place_on(device));
        // A run uses up its control.
        let control = Control::default();
        let options =
            Options { pool: machine.pool.clone(), shard: None, deadline: machine.deadline, control: control.clone() };
        let mut events = machine.runtime.block_on(runner::start(plan.clone(), options))?;
        let (mut snapshot, mut ending) = (Snapshot::default(), None);
        while let Some(event) = events.blocking_recv() {
            (control.stops()..machine.control.stops()).for_each(|_| control.stop());
            match event {
                Event::Started(stored) => snapshot = stored,
                Event::Recorded(records) => {
                    records.into_iter().for_each(|(job, record)| snapshot.records[job] = Some(record))
                }
                Event::Live(Some(live)) => progress(live.done, live.done + live.remaining),
                Event::Ended(how) => ending = Some(how),
                Event::Live(None) | Event::Notice(_) => {}
            }
        }
        match ending {
            Some(Ending::Complete | Ending::Deadline) => {
                Ok(Self { folder: plan.campaign.output.clone().into(), plan, snapshot })
            }
            Some(Ending::Interrupted) => Err(Cut::Interrupted.into()),
            Some(Ending::Failed(message)) => bail!(message),
            None => bail!("the runner ended unexpectedly"),
        }
    }

    pub fn verdict(&self) -> Verdict {
        Tally::overall(&Tally::of_variants(&self.snapshot))
    }

    /// A job with no result counts as the worst that it could be.
    pub(super) fn score(&self) -> Score {
        let tallies = Tally::of_variants(&self.snapshot);
        let images = tallies.iter().fold(Counts::default(), |sum, tally| sum + tally.images);
        let summaries = self.snapshot.records.iter().map(|record| record.as_ref()?.summary.as_ref());
        let witnessed: f64 = summaries.map(|summary| summary.map_or(f64::INFINITY, |summary| summary.witnessed)).sum();
        Score {
            images_not_passed: images.total() - images.pass,
            images_failed: images.fail + images.error + images.pending,
            mean_witnessed: witnessed / self.snapshot.records.len() as f64,
        }
    }

    /// Those of the worst images that have not passed.
    pub(super) fn witnesses(&self, count: usize, machine: &Machine) -> Result<Vec<Witness>> {
        read(&self.plan, &self.folder, machine, async |reader, snapshot| {
            let open = (0..snapshot.records.len()).filter(|&job| snapshot.verdict(job) != Some(Verdict::Pass));
            let jobs = worst_of_each_image(snapshot, open);
            witnesses::read(&self.plan, snapshot, reader, &jobs[..count.min(jobs.len())]).await
        })
    }

    /// For the first engine under which the model fails.
    pub(super) fn remedy(&self, machine: &Machine) -> Result<Option<Remedy>> {
        let tallies = Tally::of_variants(&self.snapshot);
        let Some(variant) = tallies.iter().position(|tally| tally.verdict() == Verdict::Fail) else { return Ok(None) };
        let gather = async |reader: &mut Reader, snapshot: &Snapshot| {
            Evidence::read(&self.plan, snapshot, reader, variant).await
        };
        let evidence = read(&self.plan, &self.folder, machine, gather)?;
        machine.pool.install(|| evidence.remedy())
    }
}

fn read<T>(
    plan: &Plan,
    folder: &Path,
    machine: &Machine,
    work: impl AsyncFnOnce(&mut Reader, &Snapshot) -> Result<T>,
) -> Result<T> {
    machine.runtime.block_on(async {
        let mut reader = Reader::open(folder, Some(Arc::new(Listing::of(plan)))).await?;
        let snapshot = reader.snapshot().await?;
        let result = work(&mut reader, &snapshot).await?;
        reader.close().await.map(|()| result)
    })
}
