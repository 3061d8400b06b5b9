//! Alternates backward sweeps, which prove, with gradient steps, which tune.

use std::borrow::Cow;

use rayon::prelude::*;

use super::{
    batch::Batch,
    optimise::{Step, keep_parameters, sweep_forward},
    query::{Answer, Query, Tuning},
    substitute::{Bound, sweep_back},
};
use crate::{
    domain::{
        Budget, Halt,
        skeleton::{Form, Plane, Skeleton},
    },
    numeric::{
        LANES, Wide,
        rounding::{add_up, inflate},
    },
};

/// The arrays of a batch hold about this many lanes of numbers for each symbol.
const ARRAYS: usize = 12;
/// The multiply-adds, for each lane, that are worth sending to another thread.
const WORTH_A_THREAD: usize = 100_000;

impl Skeleton {
    /// Answers up to [`LANES`] queries at once.
    pub fn maximise(&self, queries: &[Query], tuning: Tuning) -> Vec<Answer> {
        let mut batch = Batch::new(self, queries, tuning);
        let detail = if tuning.is_detailed { self.inputs() } else { 0 };
        let blank = Answer { plane: Plane { top: f64::INFINITY, slopes: vec![0.0; detail] }, ..Answer::default() };
        let (mut answers, mut mean_point) = (vec![blank; queries.len()], vec![Wide::default(); detail]);
        let mut enough = Wide::from(f64::NEG_INFINITY);
        queries.iter().zip(&mut enough.0).for_each(|(query, enough)| *enough = query.enough);
        let mut best = Wide::from(f64::INFINITY);
        for step in 0..=tuning.steps {
            let total = prove(&mut batch, &mut answers);
            // Later parameters are the better start for a child, unless they have run away.
            keep_parameters(&mut batch, total, best + (best - enough).abs() * 0.5);
            best = total.min(best);
            if step == tuning.steps
                || answers.iter().zip(queries).all(|(answer, query)| answer.plane.top <= query.enough)
            {
                break;
            }
            let step = Step::new(step, tuning, (best - enough).abs());
            sweep_forward(&mut batch, &step);
            mean_point
                .iter_mut()
                .zip(&batch.values[1..])
                .for_each(|(mean, &value)| mean.approach(Wide(value), step.blend));
        }
        if !tuning.is_detailed && tuning.steps > 2 {
            // Under large weights, steps never land exactly on the slopes that intervals use.
            batch.flatten();
            prove(&mut batch, &mut answers);
        }
        for (lane, answer) in answers.iter_mut().enumerate().filter(|_| tuning.is_detailed) {
            if answer.plane.top > queries[lane].enough {
                answer.point =
                    mean_point.iter().zip(&self.centre).map(|(mean, centre)| centre + mean.0[lane]).collect();
                answer.parameters = batch.kept_parameters(lane);
                answer.scores = batch.branching_scores(lane);
            }
        }
        answers
    }

    /// A bound on each query, found on all threads.
    pub fn upper_bounds(&self, queries: &[Query], steps: usize, budget: Budget) -> Result<Vec<f64>, Halt> {
        let numbers = ARRAYS * LANES * self.ranges.len();
        budget.check_numbers(if queries.is_empty() { 0 } else { numbers })?;
        // Neither more batches at once than fit the memory, nor threads for very little work.
        let at_once = (budget.memory / (size_of::<f64>() * numbers)).max(1);
        let shortest = (queries.len().div_ceil(LANES) / at_once).max(WORTH_A_THREAD / (self.work() + 1000));
        let batches = queries.par_chunks(LANES).with_min_len(shortest).map(|queries| {
            budget.check_time()?;
            Ok(self.maximise(queries, Tuning::quick(steps.min(budget.most_steps()))))
        });
        Ok(batches.collect::<Result<Vec<_>, Halt>>()?.into_iter().flatten().map(|answer| answer.plane.top).collect())
    }

    /// The plane above each form times its sign, over the whole box.
    pub fn planes(&self, objectives: &[(Cow<Form>, f64)], steps: usize, budget: Budget) -> Vec<Plane> {
        let batches = objectives.par_chunks(LANES).with_min_len(WORTH_A_THREAD / (steps * self.work() + 1));
        let planes = batches.flat_map_iter(|objectives| {
            // Once the time is up, one sweep still gives a true plane.
            let steps = if budget.check_time().is_ok() { steps } else { 0 };
            let queries: Vec<_> = objectives.iter().map(|(form, sign)| Query::new(form, *sign)).collect();
            self.maximise(&queries, Tuning::thorough(steps)).into_iter().map(|answer| answer.plane)
        });
        planes.collect()
    }
}

/// Sweeps back, and keeps each plane that is lower than the one before. Returns the bounds without their errors.
fn prove(batch: &mut Batch, answers: &mut [Answer]) -> Wide {
    let Bound { total, error } = sweep_back(batch);
    for (lane, Answer { plane, .. }) in answers.iter_mut().enumerate() {
        let top = add_up(total.0[lane], inflate(error.0[lane] + batch.objective_errors[lane]));
        if top < plane.top {
            plane.top = top;
            plane.slopes.iter_mut().zip(&batch.weights[1..]).for_each(|(slope, weights)| *slope = weights[lane]);
        }
    }
    total
}
