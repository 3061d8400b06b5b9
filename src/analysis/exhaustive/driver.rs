//! Surveys a region's parts on all threads, and takes the results in, in a fixed order.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::survey::{ClassStatus, Proofs, Survey};
use crate::{
    analysis::{
        job::{Agreement, Checkpoint, FactorCurve, Job, Obstacle, Outcome, Segment},
        question::{Point, Space},
    },
    domain::{Budget, Halt, forward::FreeInputs},
    heuristics,
    numeric::Interval,
};

/// A region, cut into parts.
pub trait Parts: Sync {
    /// Tells its checkpoints from those of other methods.
    const NAME: &'static str;

    fn count(&self) -> usize;

    fn survey(&self, part: usize, budget: Budget) -> Result<Survey, Halt>;

    /// The point that a survey names so.
    fn point(&self, name: f64) -> Point;

    /// `segments` are those of the first `done` parts.
    fn curve(&self, done: usize, segments: &[Segment]) -> Option<FactorCurve>;
}

/// The original's outputs on each part of the last region, for the next variant.
pub struct SharedRuns<T> {
    region: Option<(FreeInputs, Vec<Interval>)>,
    parts: Vec<OnceLock<Arc<T>>>,
}

impl<T> Default for SharedRuns<T> {
    fn default() -> Self {
        Self { region: None, parts: Vec::new() }
    }
}

impl<T> SharedRuns<T> {
    /// Forgets what it holds, unless that is of this region.
    pub fn turn_to(&mut self, space: &Space, parts: usize) {
        let region = Some((space.inputs.clone(), space.whole.clone()));
        if self.region != region {
            *self = Self { region, parts: (0..parts).map(|_| OnceLock::new()).collect() };
        }
    }

    /// Only the original's runs are kept, and only while all of them would fit a quarter of `memory`.
    pub fn get(
        &self,
        side: usize,
        part: usize,
        memory: usize,
        numbers: impl Fn(&T) -> usize,
        run: impl FnOnce() -> Result<T, Halt>,
    ) -> Result<Arc<T>, Halt> {
        if let Some(known) = self.parts[part].get().filter(|_| side == 0) {
            return Ok(known.clone());
        }
        let result = Arc::new(run()?);
        let fits = size_of::<f64>() * numbers(&result) * self.parts.len() < memory / 4;
        Ok(if side == 0 && fits { self.parts[part].get_or_init(|| result).clone() } else { result })
    }
}

#[derive(Serialize, Deserialize)]
struct Standing {
    done: usize,
    proofs: Proofs,
}

pub fn survey_all<P: Parts>(job: &mut Job, parts: &P, resume: Option<&Checkpoint>) -> Outcome {
    let mut standing = job.resume(P::NAME, resume).unwrap_or(Standing { done: 0, proofs: Proofs::none(job.classes()) });
    job.announce();
    match advance(job, parts, &mut standing).err() {
        Some(Halt::Time) => save(job, parts, &standing),
        halt => outcome(job, parts, &standing, halt),
    }
}

fn advance<P: Parts>(job: &mut Job, parts: &P, standing: &mut Standing) -> Result<(), Halt> {
    // A part holds a few runs of each model, and as much again in deviations.
    let values: usize = job.models.iter().map(|model| model.graph().values()).sum();
    let room = job.task.budget.memory / 4 * 3;
    let at_once =
        rayon::current_num_threads().min(room / (heuristics::exact::RUNS_A_PART * size_of::<f64>() * values)).max(1);
    let budget =
        Budget { memory: if at_once == 1 { job.task.budget.memory } else { room / at_once }, ..job.task.budget };
    while standing.done < parts.count() && !job.has_failed_early() {
        let batch = standing.done..parts.count().min(standing.done + at_once);
        let surveys: Vec<_> = batch.into_par_iter().with_max_len(1).map(|part| parts.survey(part, budget)).collect();
        for survey in surveys {
            if !job.has_failed_early() {
                take_in(job, parts, survey?, standing);
            }
        }
        job.report(|job| vec![f64::INFINITY; 2 * job.classes()]);
        if job.is_save_due() {
            save(job, parts, standing);
        }
    }
    Ok(())
}

fn take_in(job: &mut Job, parts: &impl Parts, survey: Survey, standing: &mut Standing) {
    let mut gains: Vec<_> =
        job.ends().zip(survey.best).filter(|&(end, (value, _))| value > job.best_points.values[end.0]).collect();
    gains.sort_by(|a, b| a.1.1.total_cmp(&b.1.1));
    for together in gains.chunk_by(|a, b| a.1.1 == b.1.1) {
        job.best_points
            .offer_ends(&parts.point(together[0].1.1), together.iter().map(|&(end, (value, _))| (end, value)));
    }
    job.confirm_failure();
    for &breach in &survey.breaches {
        if job.agreement == Agreement::Unknown {
            job.replay(&parts.point(breach));
        }
    }
    let made: u64 = survey.splits.iter().map(|split| split.1).sum();
    job.sets.count_visited(survey.sets.saturating_sub(made), survey.splits);
    standing.proofs.absorb(survey.proofs);
    standing.done += 1;
}

fn save<P: Parts>(job: &mut Job, parts: &P, standing: &Standing) -> Outcome {
    job.save(P::NAME, standing, |job| outcome(job, parts, standing, Some(Halt::Time)))
}

fn outcome(job: &mut Job, parts: &impl Parts, Standing { done, proofs }: &Standing, halt: Option<Halt>) -> Outcome {
    job.curve = parts.curve(*done, &proofs.segments);
    if proofs.error > heuristics::rounds::ROUNDING_OBSTACLE_SHARE * job.task.settings.tolerance {
        job.obstacle = Some(Obstacle::Rounding);
    }
    if *done < parts.count() {
        return job.outcome(&job.coarse_ends(|_| true), halt);
    }
    job.lacks_room |= proofs.class == ClassStatus::LacksRoom;
    if proofs.class == ClassStatus::Proved {
        job.prove_agreement();
    }
    job.variant_range = Some(proofs.variant_range.clone());
    job.outcome(&proofs.ends, halt)
}
