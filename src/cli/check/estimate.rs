//! Estimates how long a campaign takes, from trial jobs whose results are thrown away.

use std::{
    fmt, thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    analysis::{Outcome, Settings, Stopped, Subject, Unwatched},
    campaign::{Patch, Plan},
    dataset::seeded_sample,
    runner, text,
};

/// More images than this add little to an estimate.
const MOST_IMAGES: usize = 8;

pub(super) struct Estimate {
    /// The least and the most seconds, for all jobs.
    seconds: [f64; 2],
    threads: usize,
    trials: usize,
    /// The trials that were cut off with no sign of how far they had come.
    open: usize,
}

impl Estimate {
    /// Tries one position of each region on one image after another. Each trial has one thread, as
    /// a job has while others wait.
    pub fn measure(plan: &Plan, budget: Duration) -> Result<Self> {
        let (started, threads) = (Instant::now(), runner::threads_within_memory(plan));
        let groups: Vec<&[Patch]> = plan.regions.chunk_by(|a, b| a.spec == b.spec).collect();
        let images = seeded_sample(plan.images.iter().copied(), MOST_IMAGES, 0);
        let turns = groups.len().div_ceil(threads) * plan.variants.len();
        let limits = Limits {
            time: budget.div_f64(turns as f64).min(plan.campaign.search.time),
            memory: plan.campaign.search.memory.saturating_sub(runner::resident_bytes()) / (threads + 1),
        };
        let waiting: Vec<_> =
            images.iter().flat_map(|&image| (0..groups.len()).map(move |group| (image, group))).collect();
        let mut tried = vec![Vec::new(); groups.len()];
        for (round, batch) in waiting.chunks(threads).enumerate() {
            if round * threads >= groups.len() && started.elapsed() > budget / 2 {
                break;
            }
            let results: Vec<_> = thread::scope(|scope| {
                let start = |&(image, group): &(usize, usize)| {
                    let region =
                        groups[..group].iter().map(|patches| patches.len()).sum::<usize>() + groups[group].len() / 2;
                    scope.spawn(move || runner::thread_pool(1)?.install(|| try_variants(plan, image, region, limits)))
                };
                batch.iter().map(start).collect::<Vec<_>>().into_iter().map(|trial| trial.join()).collect()
            });
            for (&(_, group), result) in batch.iter().zip(results) {
                tried[group].extend(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            // The next round's threads are new, and would not reuse what these have freed.
            runner::release_freed();
        }
        let total = |end: usize| {
            let of_group = |(trials, patches): (&Vec<[f64; 2]>, &&[Patch])| {
                patches.len() as f64 * trials.iter().map(|trial| trial[end]).sum::<f64>() / trials.len() as f64
            };
            let jobs = (plan.images.len() * plan.variants.len()) as f64;
            jobs * tried.iter().zip(&groups).map(of_group).sum::<f64>() / threads.min(plan.job_count()) as f64
        };
        let open = tried.iter().flatten().filter(|[least, most]| least < most).count();
        Ok(Self {
            seconds: [0, 1].map(total),
            threads: threads.min(plan.job_count()),
            trials: tried.iter().map(Vec::len).sum(),
            open,
        })
    }
}

#[derive(Clone, Copy)]
struct Limits {
    time: Duration,
    memory: usize,
}

/// The least and the most seconds that each variant's whole job would take.
fn try_variants(plan: &Plan, image: usize, region: usize, Limits { time, memory }: Limits) -> Result<Vec<[f64; 2]>> {
    let image = plan.image(image)?;
    let (region, mut subject) = (image.region(region), Subject::new(&plan.original.graph, &image.input));
    let mut times = Vec::new();
    for (index, variant) in plan.variants.iter().enumerate() {
        let settings = Settings { time, memory, ..plan.settings(index) };
        let outcome = subject.audit(&variant.model.graph, &region, &settings, None, &Unwatched)?;
        times.push(whole_time(&outcome, plan.campaign.search.time.as_secs_f64()));
    }
    Ok(times)
}

/// A job on one factor that was cut off shows how much of its range it had covered.
fn whole_time(outcome: &Outcome, limit: f64) -> [f64; 2] {
    if outcome.stopped != Stopped::Time || outcome.seconds >= limit {
        return [outcome.seconds; 2];
    }
    let segments = || outcome.curve.iter().flat_map(|curve| &curve.segments);
    let whole: f64 = segments().map(|segment| segment.factors.width()).sum();
    let covered: f64 =
        segments().filter(|segment| segment.proved.is_finite()).map(|segment| segment.factors.width()).sum();
    if 0.0 < covered && covered < whole {
        [limit.min(outcome.seconds * whole / covered); 2]
    } else {
        [outcome.seconds, limit]
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ([least, most], threads) = (self.seconds.map(text::duration), text::counted(self.threads, "thread"));
        let trials = text::counted(self.trials, "trial job");
        match self.open {
            0 => write!(f, "Estimated time: about {least} on {threads}, from {trials}."),
            open => write!(
                f,
                "Estimated time: between {least} and {most} on {threads}. Of {trials}, {open} did not end; \
                 a longer --trial narrows this."
            ),
        }
    }
}
