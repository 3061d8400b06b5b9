//! What the dashboard knows, folded from the runner's events.

use super::detail::{JobDetail, Tables};
use crate::{
    analysis::{Outcome, Verdict},
    campaign::Plan,
    present::{CompressedSizes, Standing, worst_jobs},
    runner::{Counts, Event},
    store::{Activity, Live, Snapshot},
};

const WORST_KEPT: usize = 50;
/// Past this many points, a history drops every other one.
const POINTS_KEPT: usize = 512;

/// How one worker's job has narrowed: the seconds, the witnessed and the proved discrepancy.
#[derive(Clone, Default)]
pub struct History {
    job: Option<usize>,
    pub points: Vec<[f64; 3]>,
}

#[derive(Default)]
pub struct Board {
    pub snapshot: Snapshot,
    /// None while no run is at work.
    pub live: Option<Live>,
    /// One for each worker.
    pub histories: Vec<History>,
    pub notices: Vec<String>,
    /// The job that was last recorded, or else the one with most sets.
    pub latest: Option<usize>,
    /// The one outcome that is held in full, with its job.
    pub outcome: Option<(usize, Option<Outcome>)>,
    /// Of the job whose page is open, or was last.
    pub detail: Option<JobDetail>,
    /// Absent until the summary is opened, and again after each recount.
    pub tables: Option<Tables>,
    /// Measured when the summary is first opened, unless a model's file has gone.
    pub compressed: Option<CompressedSizes>,
    /// These three lag behind the snapshot until [`Self::recount`].
    pub standings: Vec<Standing>,
    pub worst: Vec<usize>,
    /// For each variant, its jobs' verdicts in the campaign's order.
    pub verdicts: Vec<Vec<Option<Verdict>>>,
    needs_count: bool,
}

impl Board {
    /// Returns whether the event should be shown at once, and not merely with the next frame.
    pub fn absorb(&mut self, event: Event) -> bool {
        match event {
            Event::Started(snapshot) => {
                let sets = |job: usize| Some((snapshot.records[job].as_ref()?.summary?.sets, job));
                self.latest = (0..snapshot.records.len()).filter_map(sets).max().map(|(_, job)| job);
                (self.snapshot, self.needs_count) = (snapshot, true);
                return true;
            }
            Event::Recorded(records) => {
                for (job, record) in records {
                    self.outcome.take_if(|(held, _)| *held == job);
                    self.detail.take_if(|detail| detail.job == job);
                    (self.snapshot.records[job], self.latest) = (Some(record), Some(job));
                }
                self.needs_count = true;
            }
            Event::Live(live) => {
                let workers = live.as_ref().map_or(&[][..], |live| &live.workers);
                self.histories.resize_with(workers.len(), History::default);
                self.histories.iter_mut().zip(workers).for_each(|(history, worker)| history.follow(worker.as_ref()));
                let phase = |live: &Option<Live>| live.as_ref().map(|live| live.phase);
                return phase(&std::mem::replace(&mut self.live, live)) != phase(&self.live);
            }
            Event::Notice(notice) => self.notices.push(notice),
            Event::Ended(_) => {}
        }
        false
    }

    /// Goes over all jobs, and returns true, if any has changed since the last call.
    pub fn recount(&mut self) -> bool {
        if !std::mem::take(&mut self.needs_count) {
            return false;
        }
        self.tables = None;
        let snapshot = &self.snapshot;
        self.standings = Standing::of_variants(snapshot);
        self.verdicts = vec![Vec::new(); self.standings.len()];
        for (number, job) in snapshot.listing.jobs.iter().enumerate() {
            self.verdicts[job.variant].push(snapshot.verdict(number));
        }
        let recorded = (0..snapshot.records.len()).filter(|&job| snapshot.records[job].is_some());
        self.worst = worst_jobs(snapshot, recorded, WORST_KEPT);
        true
    }

    /// Brings [`Self::detail`] up to date for a job's page.
    pub fn study(&mut self, plan: &Plan, job: usize) {
        let outcome = self.outcome_of(job);
        if self.detail.as_ref().is_none_or(|detail| (detail.job, detail.has_outcome) != (job, outcome.is_some())) {
            self.detail = Some(JobDetail::new(plan, &self.snapshot, job, outcome));
        }
    }

    /// Brings [`Self::tables`] up to date for the summary.
    pub fn summarise(&mut self, plan: &Plan) {
        if self.tables.is_none() && !self.standings.is_empty() {
            self.tables = Some(Tables::new(plan, &self.snapshot));
            self.compressed = self.compressed.take().or_else(|| CompressedSizes::of(plan).ok());
        }
    }

    pub fn counts(&self) -> Counts {
        self.standings.iter().fold(Counts::default(), |sum, standing| sum + standing.tally.jobs)
    }

    pub fn workers(&self) -> &[Option<Activity>] {
        self.live.as_ref().map_or(&[], |live| &live.workers)
    }

    /// The state of a job that is running now.
    pub fn activity(&self, job: usize) -> Option<&Activity> {
        self.workers().iter().flatten().find(|activity| activity.job == job)
    }

    pub fn outcome_of(&self, job: usize) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|(held, _)| *held == job)?.1.as_ref()
    }

    pub fn lacks_outcome(&self, job: usize) -> bool {
        self.snapshot.records[job].is_some() && self.outcome.as_ref().is_none_or(|(held, _)| *held != job)
    }
}

impl History {
    fn follow(&mut self, activity: Option<&Activity>) {
        let seconds = activity.map_or(0.0, |activity| activity.progress.seconds);
        let (job, last) = (activity.map(|activity| activity.job), self.points.last().map(|point| point[0]));
        if self.job != job || last > Some(seconds) {
            *self = Self { job, points: Vec::new() };
        }
        let Some(Activity { progress, .. }) = activity.filter(|_| self.points.is_empty() || last != Some(seconds))
        else {
            return;
        };
        if self.points.len() >= POINTS_KEPT {
            self.points = self.points.iter().step_by(2).copied().collect();
        }
        if progress.proved.is_finite() || progress.witnessed > 0.0 {
            self.points.push([seconds, progress.witnessed, progress.proved]);
        }
    }
}
