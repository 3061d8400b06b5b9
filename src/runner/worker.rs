//! The workers of one pass.

use std::{
    mem,
    sync::{
        Arc, Barrier, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use rayon::ThreadPool;
use tokio::sync::{Notify, mpsc, oneshot};

use super::{
    control::{Control, Stopwatch},
    panics::{catching_panics, locked, silence_panics_of_workers},
    queue::Queue,
    reopen, schedule,
};
use crate::{
    analysis::{Checkpoint, Monitor, Obstacle, Outcome, Progress, Region, Settings, Stopped, Subject},
    campaign::{Job, Key, Plan},
    store::{Activity, Effort, Entry, Listing, Phase, Record},
};

/// SQLite holds no value of a gigabyte. A job with more open sets keeps its last smaller save.
const LARGEST_CHECKPOINT: usize = 512 << 20;

/// A job that is interrupted this early starts over. That costs little and gives exactly the result
/// of an unbroken run, which going on from a checkpoint does not.
const YOUTH: Duration = Duration::from_secs(2);

/// From a worker to the supervisor.
pub(super) enum Message {
    /// A job's state so far.
    Saved(Key, Entry),
    Ended(Key, Entry),
    WantsCheckpoint(Key, oneshot::Sender<Option<Checkpoint>>),
}

/// The supervisor empties the channel at its own pace, and at once when the bell rings.
#[derive(Clone)]
pub(super) struct Post {
    pub sender: mpsc::Sender<Message>,
    pub bell: Arc<Notify>,
}

impl Post {
    /// If the supervisor has gone, the run is over and the message is of no use.
    fn send(&self, message: Message) {
        let is_awaited = matches!(message, Message::WantsCheckpoint(..));
        let _ = self.sender.blocking_send(message);
        if is_awaited || self.sender.capacity() < self.sender.max_capacity() / 2 {
            self.bell.notify_one();
        }
    }
}

/// What a worker is doing.
#[derive(Default)]
pub(super) struct Desk {
    job: Mutex<Option<(Activity, Stopwatch)>>,
    /// Set to end the job because the process is close to its memory limit.
    pub evicted: AtomicBool,
}

impl Desk {
    /// Its seconds are current, however long ago the job last reported.
    pub fn activity(&self) -> Option<Activity> {
        let (mut activity, clock) = locked(&self.job).clone()?;
        activity.progress.seconds += clock.elapsed().as_secs_f64();
        Some(activity)
    }
}

pub(super) struct Pass {
    pub plan: Arc<Plan>,
    pub listing: Arc<Listing>,
    pub control: Control,
    pub deadline: Option<SystemTime>,
    pub phase: Phase,
    /// Positions in the listing, each with its record from before the pass.
    pub jobs: Vec<(usize, Option<Box<Record>>)>,
    pub queue: Mutex<Queue>,
    /// One for each worker.
    pub desks: Vec<Desk>,
    pub memory_share: usize,
}

impl Pass {
    /// Starts one loop on each of the first threads. The others, and each whose loop has ended, are
    /// free to help with the running jobs. The channel closes when the last loop ends.
    pub fn launch(self: Arc<Self>, pool: &ThreadPool, post: Post) {
        silence_panics_of_workers();
        // Otherwise a thread could start its loop while it waits inside another's job.
        let all_begun = Barrier::new(self.desks.len());
        let posts = Mutex::new(vec![post; self.desks.len()]);
        pool.spawn_broadcast(move |context| {
            let Some(desk) = self.desks.get(context.index()) else { return };
            let post = locked(&posts).pop().expect("there is one for each desk");
            all_begun.wait();
            let worker = Worker { pass: &self, index: context.index(), desk, post };
            worker.work();
            let Post { sender, bell } = worker.post;
            drop(sender);
            bell.notify_one();
        });
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(time_until)
    }

    /// Waits out a pause first.
    fn should_stop(&self) -> bool {
        self.control.wait_for_go_or_stop() || self.time_left() == Some(Duration::ZERO)
    }
}

pub(super) fn time_until(deadline: SystemTime) -> Duration {
    deadline.duration_since(SystemTime::now()).unwrap_or_default()
}

/// A job as a worker takes it from the queue.
struct Task<'a> {
    number: usize,
    job: Job,
    key: Key,
    earlier: Option<&'a Record>,
    /// Its share of the time to the deadline.
    turn: Duration,
}

struct Worker<'a> {
    pass: &'a Pass,
    index: usize,
    desk: &'a Desk,
    post: Post,
}

impl<'a> Worker<'a> {
    fn work(&self) {
        let plan = &*self.pass.plan;
        let mut next = self.take();
        while let Some(image) = next.as_ref().map(|task| task.job.image) {
            let pixels = plan.image(image);
            let mut subject = None;
            while let Some(task) = next.take_if(|task| task.job.image == image) {
                let effort = reopen::effort(&plan.settings(task.job.variant));
                let result = catching_panics(|| {
                    let pixels = pixels.as_ref().map_err(|error| anyhow!("{error:#}"))?;
                    // Only a job that ends well puts the shared work back.
                    let mut shared =
                        subject.take().unwrap_or_else(|| Subject::new(&plan.original.graph, &pixels.input));
                    let ended = self.run(&task, &pixels.region(task.job.region), effort, &mut shared)?;
                    subject = Some(shared);
                    Ok(ended)
                });
                *locked(&self.desk.job) = None;
                if let Some(entry) = result.unwrap_or_else(|error| Some(Entry::failed(format!("{error:#}"), effort))) {
                    self.post.send(Message::Ended(task.key, entry));
                }
                next = self.take();
            }
        }
    }

    fn take(&self) -> Option<Task<'a>> {
        let pass = self.pass;
        while !pass.should_stop() {
            let (position, waiting) = locked(&pass.queue).take(self.index)?;
            let (number, earlier) = (pass.jobs[position].0, pass.jobs[position].1.as_deref());
            if !pass.control.is_skipped(number) {
                let turn = |left| schedule::turn(pass.phase, left, waiting, pass.desks.len());
                let (job, key) = (pass.listing.job(number), pass.listing.jobs[number].key);
                return Some(Task { number, job, key, earlier, turn: pass.time_left().map_or(Duration::MAX, turn) });
            }
        }
        None
    }

    /// Gives nothing for a job that had better start over.
    fn run<'s>(&self, task: &Task, region: &Region, effort: Effort, subject: &mut Subject<'s>) -> Result<Option<Entry>>
    where
        'a: 's,
    {
        let (pass, variant) = (self.pass, task.job.variant);
        let asked = pass.plan.settings(variant);
        let mut resume = task.earlier.and_then(|_| self.checkpoint(task.key));
        let spent = reopen::seconds_spent(task.earlier, &asked, resume.is_some());
        let remaining = asked.time.saturating_sub(Duration::from_secs_f64(spent));
        let time = remaining.min(task.turn);
        let clock = Stopwatch::start(&pass.control);
        let watch = Watch { worker: self, task, effort, spent, clock, cut: false.into(), held: None.into() };
        self.desk.evicted.store(false, Relaxed);
        let progress = Progress { seconds: spent, proved: f64::INFINITY, ..Progress::default() };
        *locked(&self.desk.job) = Some((Activity { job: task.number, key: task.key.0, progress }, watch.clock.clone()));
        let mut paused = Duration::ZERO;
        let mut settings = Settings { time, memory: pass.memory_share, ..asked };
        let mut outcome = loop {
            let graph = &pass.plan.variants[variant].model.graph;
            let outcome = subject.audit(graph, region, &settings, resume.as_ref(), &watch)?;
            check(&outcome)?;
            // The analysis's own clock runs on through a pause, so the job is owed that time.
            let was_paused = mem::replace(&mut paused, watch.clock.paused()) < paused;
            settings.time = time.saturating_sub(watch.clock.elapsed());
            if outcome.stopped != Stopped::Time || !was_paused || settings.time.is_zero() || watch.should_stop() {
                break outcome;
            }
            self.post.send(Message::Saved(task.key, watch.entry(outcome, watch.take_held())));
            resume = self.checkpoint(task.key);
        };
        outcome.seconds = watch.seconds();
        if outcome.stopped == Stopped::Time && self.desk.evicted.load(Relaxed) {
            outcome.stopped = Stopped::Memory;
        }
        let had_its_time = time == remaining && !watch.cut.load(Relaxed);
        let finished = match outcome.stopped {
            Stopped::Tolerance | Stopped::Verdict => true,
            Stopped::Time => had_its_time,
            Stopped::Memory => pass.desks.len() == 1,
            Stopped::Stalled => had_its_time || !matches!(outcome.obstacle, Some(Obstacle::Cells { .. })),
        };
        if !finished && watch.is_young() && pass.control.stops() > 0 {
            return Ok(None);
        }
        let checkpoint = watch.take_held().filter(|_| matches!(outcome.stopped, Stopped::Time | Stopped::Memory));
        Ok(Some(Entry { finished, checkpoint, ..Entry::unfinished(outcome, effort) }))
    }

    fn checkpoint(&self, key: Key) -> Option<Checkpoint> {
        let (sender, receiver) = oneshot::channel();
        self.post.send(Message::WantsCheckpoint(key, sender));
        receiver.blocking_recv().ok().flatten()
    }
}

/// The monitor of one job.
struct Watch<'a> {
    worker: &'a Worker<'a>,
    task: &'a Task<'a>,
    effort: Effort,
    /// The seconds of earlier runs.
    spent: f64,
    clock: Stopwatch,
    /// Whether the job has been told to stop.
    cut: AtomicBool,
    /// A checkpoint from while the job was young.
    held: Mutex<Option<Checkpoint>>,
}

impl Watch<'_> {
    fn seconds(&self) -> f64 {
        self.spent + self.clock.elapsed().as_secs_f64()
    }

    fn is_young(&self) -> bool {
        self.task.earlier.is_none() && self.clock.elapsed() < YOUTH
    }

    fn take_held(&self) -> Option<Checkpoint> {
        locked(&self.held).take()
    }

    fn entry(&self, outcome: Outcome, checkpoint: Option<Checkpoint>) -> Entry {
        let outcome = Outcome { stopped: Stopped::Time, seconds: self.seconds(), ..outcome };
        Entry { checkpoint, ..Entry::unfinished(outcome, self.effort) }
    }
}

impl Monitor for Watch<'_> {
    fn should_stop(&self) -> bool {
        let Worker { pass, desk, .. } = self.worker;
        let stops = pass.should_stop() || pass.control.is_skipped(self.task.number) || desk.evicted.load(Relaxed);
        self.cut.fetch_or(stops, Relaxed) || stops
    }

    fn progress(&self, progress: Progress) {
        let progress = Progress { seconds: self.spent, ..progress };
        if let Some((activity, _)) = &mut *locked(&self.worker.desk.job) {
            activity.progress = progress;
        }
    }

    fn save(&self, outcome: &Outcome, checkpoint: Checkpoint) {
        let checkpoint = (checkpoint.0.len() <= LARGEST_CHECKPOINT).then_some(checkpoint);
        if self.is_young() {
            *locked(&self.held) = checkpoint;
        } else if check(outcome).is_ok() {
            self.take_held();
            self.worker.post.send(Message::Saved(self.task.key, self.entry(outcome.clone(), checkpoint)));
        }
    }
}

/// A NaN would be stored as no number at all, so it fails the job instead.
fn check(outcome: &Outcome) -> Result<()> {
    let is_sound =
        ![outcome.witnessed_discrepancy, outcome.witness_error, outcome.allowance].iter().any(|value| value.is_nan())
            && outcome.proved.iter().all(|range| range.low <= range.high)
            && outcome.witnessed.iter().all(|range| range.is_finite());
    ensure!(is_sound, "the models' outputs overflow, or are not numbers");
    Ok(())
}
