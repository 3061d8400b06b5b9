//! Random points of a region.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    analysis::job::{Job, Sampled, Task, discrepancy},
    domain::Halt,
    heuristics,
};

/// Runs the models on points drawn evenly from the region, and counts those that break the
/// requirement. Gives nothing if there is no time for any.
pub fn sample(job: &mut Job) -> Option<Sampled> {
    use heuristics::sampling::{DRAWS, OVERTIME, WORK_A_SECOND};
    let Task { settings, space, .. } = job.task;
    let work: usize = job.models.iter().map(|model| model.graph().multiply_adds()).sum();
    // A count, unlike a clock, gives the same figures on each run.
    let draws = ((WORK_A_SECOND * settings.time.as_secs_f64() / work as f64) as u32).clamp(DRAWS[0], DRAWS[1]);
    let (require, mut random) = (settings.require, ChaCha8Rng::seed_from_u64(0));
    let mut sampled = Sampled { require, draws: 0, broken: 0 };
    while sampled.draws < draws && !job.task.is_past(OVERTIME) {
        let readings = job.replay(&space.draw(&mut random));
        let is_broken = require.max_discrepancy.is_some_and(|limit| discrepancy(&readings) > limit)
            || require.same_class && job.rule.seems_broken([0, 1].map(|side| &readings[side].logits));
        (sampled.draws, sampled.broken) = (sampled.draws + 1, sampled.broken + u32::from(is_broken));
    }
    (sampled.draws > 0).then_some(sampled)
}

/// A random search for witnesses, in which half the points are drawn near the best so far. It runs
/// until `tick` halts it, or the job has failed and may stop.
pub fn search(job: &mut Job, mut tick: impl FnMut(&mut Job) -> Result<(), Halt>) -> Result<(), Halt> {
    // A resumed job takes other points.
    let (space, mut random) = (job.task.space, ChaCha8Rng::seed_from_u64(job.sets.sets()));
    while !job.has_failed_early() {
        tick(job)?;
        let (far, ranking) = (space.draw(&mut random), job.best_points.ranking());
        let best = job
            .best_points
            .point(ranking[random.random_range(0..ranking.len()).min(random.random_range(0..ranking.len()))]);
        let share = if random.random() { 1.0 } else { heuristics::sampling::NEAREST_SHARE.powf(random.random()) };
        job.replay(&space.snap(&space.whole, best.iter().zip(&*far).map(|(best, far)| best + share * (far - best))));
        job.sets.count_dropped(1);
    }
    Ok(())
}
