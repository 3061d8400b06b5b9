//! Drives a run's passes: commits what the workers send, and tells the reporters.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::{
    Notify,
    mpsc::{self, error::TryRecvError},
};

use super::{
    control::Stopwatch,
    event::{Ending, Event, Events, TICK},
    memory::{Budget, resident_bytes},
    options::Options,
    queue::Queue,
    reopen, schedule,
    worker::{Desk, Message, Pass, Post, time_until},
};
use crate::{
    campaign::{Key, Plan},
    store::{Entry, Listing, Live, Phase, Snapshot, Writer},
    text,
};

/// How often the supervisor looks at the controls and the memory.
const POLL: Duration = Duration::from_millis(40);

/// Results wait this long for each other, so that they share one sync of the disk.
const COMMIT_EVERY: Duration = Duration::from_millis(200);

/// Workers wait when this many results do.
const BACKLOG: usize = 2048;

/// How long running jobs get to hand in their state once the run is to stop.
const GRACE: Duration = Duration::from_millis(700);

pub(super) struct Supervisor {
    plan: Arc<Plan>,
    options: Options,
    budget: Budget,
    writer: Writer,
    snapshot: Snapshot,
    jobs_by_key: HashMap<Key, Vec<usize>>,
    events: mpsc::UnboundedSender<Event>,
    /// The whole campaign's listing, until it is stored.
    unstored: Option<Arc<Listing>>,
    uncommitted: Vec<(Key, Entry)>,
    /// The keys that this run has finished with.
    settled: HashSet<Key>,
    began: Instant,
    next_commit: Instant,
}

impl Supervisor {
    pub fn new(
        plan: Arc<Plan>,
        options: Options,
        budget: Budget,
        writer: Writer,
        snapshot: Snapshot,
    ) -> (Self, Events) {
        let (events, receiver) = mpsc::unbounded_channel();
        let (jobs_by_key, now) = (snapshot.listing.jobs_by_key(), Instant::now());
        let supervisor = Self {
            plan,
            options,
            budget,
            writer,
            snapshot,
            jobs_by_key,
            events,
            unstored: None,
            uncommitted: Vec::new(),
            settled: HashSet::new(),
            began: now,
            next_commit: now,
        };
        (supervisor, receiver)
    }

    pub async fn run(mut self, whole: Arc<Listing>) {
        self.unstored = Some(whole);
        let ending = self.run_passes().await;
        self.options.control.end();
        let closed = self.writer.close().await;
        let ending = ending.and_then(|ending| closed.map(|()| ending));
        let _ = self.events.send(Event::Ended(ending.unwrap_or_else(|error| Ending::Failed(format!("{error:#}")))));
    }

    async fn run_passes(&mut self) -> Result<Ending> {
        let mut open = self.jobs_to_run();
        self.announce_start(open.len());
        for (phase, picks) in schedule::passes(self.options.deadline.is_some()) {
            let jobs: Vec<usize> = open.iter().copied().filter(|&job| picks(&self.snapshot, job)).collect();
            if !jobs.is_empty() && !self.is_to_stop() {
                self.run_pass(phase, &jobs).await?;
                let (listing, control) = (&self.snapshot.listing, &self.options.control);
                open.retain(|&job| !self.settled.contains(&listing.jobs[job].key) && !control.is_skipped(job));
            }
        }
        self.commit().await?;
        Ok(match self.options.deadline {
            _ if self.options.control.stops() > 0 => Ending::Interrupted,
            Some(_) if !open.is_empty() => Ending::Deadline,
            _ => Ending::Complete,
        })
    }

    /// Of jobs that ask just the same, only the first.
    fn jobs_to_run(&self) -> Vec<usize> {
        let Snapshot { listing, records, .. } = &self.snapshot;
        let is_first = |job: usize| {
            let mut twins = self.jobs_by_key[&listing.jobs[job].key].iter();
            twins.find(|&&twin| listing.requirement(twin) == listing.requirement(job)) == Some(&job)
        };
        let needs_work =
            |job: usize| reopen::needs_work(records[job].as_ref(), &self.plan.settings(listing.jobs[job].variant));
        (0..records.len()).filter(|&job| needs_work(job) && is_first(job)).collect()
    }

    fn announce_start(&self, open: usize) {
        self.announce(Event::Started(self.snapshot.clone()));
        let (threads, most) = (self.options.pool.current_num_threads(), self.budget.most_workers());
        let fewer = (most < threads.min(open)).then(|| {
            format!(
                "`memory` has room for {} at a time, though there are {threads} threads.",
                text::counted(most, "job")
            )
        });
        let idle = self.snapshot.records.is_empty().then(|| {
            "This shard has no jobs, since there are more shards than images. It proves nothing, so it is no pass."
                .into()
        });
        let notices = self.snapshot.notices().into_iter().chain(fewer).chain(idle);
        notices.for_each(|notice| self.announce(Event::Notice(notice)));
    }

    /// A run goes on though nobody listens.
    fn announce(&self, event: Event) {
        let _ = self.events.send(event);
    }

    fn is_to_stop(&self) -> bool {
        self.options.control.stops() > 0 || self.options.deadline.is_some_and(|deadline| time_until(deadline).is_zero())
    }

    fn pass(&self, phase: Phase, jobs: &[usize]) -> Pass {
        let Snapshot { listing, records, .. } = &self.snapshot;
        let threads = if phase == Phase::Alone { 1 } else { self.options.pool.current_num_threads() };
        let workers = threads.min(self.budget.most_workers()).min(jobs.len());
        let images: Vec<usize> = jobs.iter().map(|&job| listing.jobs[job].image).collect();
        Pass {
            plan: self.plan.clone(),
            listing: listing.clone(),
            control: self.options.control.clone(),
            deadline: self.options.deadline,
            phase,
            jobs: jobs.iter().map(|&job| (job, records[job].clone().map(Box::new))).collect(),
            queue: Mutex::new(Queue::new(&images, workers)),
            desks: (0..workers).map(|_| Desk::default()).collect(),
            memory_share: self.budget.share(workers),
        }
    }

    async fn run_pass(&mut self, phase: Phase, jobs: &[usize]) -> Result<()> {
        let pass = Arc::new(self.pass(phase, jobs));
        let ((sender, mut inbox), bell) = (mpsc::channel(BACKLOG), Arc::new(Notify::new()));
        pass.clone().launch(&self.options.pool, Post { sender, bell: bell.clone() });
        let (clock, mut done) = (Stopwatch::start(&self.options.control), 0);
        let (mut next_tick, mut stopping_since) = (Instant::now(), None);
        loop {
            let has_ended = self.collect(&mut inbox, &mut done).await?;
            if self.is_to_stop() && stopping_since.is_none() {
                self.options.control.set_paused(false);
                stopping_since = Some(Instant::now());
            }
            let gives_up = stopping_since.is_some_and(|since| since.elapsed() > GRACE);
            if has_ended || gives_up || self.options.control.stops() > 1 {
                return self.commit().await;
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.publish(&pass, done, clock.elapsed());
            }
            if !self.uncommitted.is_empty() && (Instant::now() >= self.next_commit || self.uncommitted.len() >= BACKLOG)
            {
                self.commit().await?;
            }
            self.guard_memory(&pass);
            self.answer_questions().await?;
            let _ = tokio::time::timeout(POLL, bell.notified()).await;
        }
    }

    /// Takes the workers' messages, and tells whether they have all ended.
    async fn collect(&mut self, inbox: &mut mpsc::Receiver<Message>, done: &mut usize) -> Result<bool> {
        for _ in 0..BACKLOG {
            match inbox.try_recv() {
                Ok(Message::Saved(key, entry)) => {
                    // A checkpoint is large, and its memory is wanted back.
                    self.next_commit = Instant::now();
                    self.uncommitted.push((key, entry));
                }
                Ok(Message::Ended(key, entry)) => {
                    *done += 1;
                    self.settled.extend(entry.finished.then_some(key));
                    self.uncommitted.push((key, entry));
                }
                Ok(Message::WantsCheckpoint(key, reply)) => {
                    if self.uncommitted.iter().any(|(waiting, _)| *waiting == key) {
                        self.commit().await?;
                    }
                    let _ = reply.send(self.writer.checkpoint(&key).await?);
                }
                Err(error) => return Ok(error == TryRecvError::Disconnected),
            }
        }
        Ok(false)
    }

    async fn commit(&mut self) -> Result<()> {
        if let Some(listing) = self.unstored.take() {
            self.writer.list(&listing).await?;
        }
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let mut recorded = Vec::new();
        for (key, synopsis) in self.writer.commit(mem::take(&mut self.uncommitted)).await? {
            for &job in &self.jobs_by_key[&key] {
                let record = synopsis.record(self.snapshot.listing.requirement(job));
                self.snapshot.records[job] = Some(record.clone());
                recorded.push((job, record));
            }
        }
        self.next_commit = Instant::now() + COMMIT_EVERY;
        self.announce(Event::Recorded(recorded));
        Ok(())
    }

    /// Jobs keep to their shares by their own estimates. If those fall short, the oldest gives way.
    fn guard_memory(&self, pass: &Pass) {
        if self.budget.is_nearly_spent() {
            let running = pass.desks.iter().filter(|desk| !desk.evicted.load(Relaxed));
            let ages = running.filter_map(|desk| Some((desk, desk.activity()?.progress.seconds)));
            ages.max_by(|a, b| a.1.total_cmp(&b.1)).into_iter().for_each(|(desk, _)| desk.evicted.store(true, Relaxed));
        }
    }

    async fn answer_questions(&mut self) -> Result<()> {
        for (job, reply) in self.options.control.take_questions() {
            if let Some(outcome) = self.writer.outcome(&self.snapshot.listing.jobs[job].key).await? {
                let _ = reply.send(outcome);
            }
        }
        Ok(())
    }

    fn publish(&self, pass: &Pass, done: usize, worked: Duration) {
        let remaining = pass.jobs.len() - done;
        let jobs_per_second = if done == 0 { 0.0 } else { done as f64 / worked.as_secs_f64() };
        let at_worst = self.plan.campaign.search.time.as_secs_f64() * remaining.div_ceil(pass.desks.len()) as f64;
        let estimate = Duration::try_from_secs_f64(at_worst.min(remaining as f64 / jobs_per_second));
        let estimate = estimate.ok().filter(|_| done > 0);
        let live = Live {
            phase: if self.is_to_stop() { Phase::Stopping } else { pass.phase },
            paused: self.options.control.is_paused(),
            elapsed: self.began.elapsed(),
            done,
            remaining,
            jobs_per_second,
            time_left: estimate.into_iter().chain(pass.time_left()).min(),
            memory: resident_bytes() as u64,
            memory_limit: self.budget.limit as u64,
            workers: pass.desks.iter().map(Desk::activity).collect(),
        };
        self.writer.publish(&live);
        self.announce(Event::Live(Some(live)));
    }
}
