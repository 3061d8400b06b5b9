//! Upper bounds on a form by backward substitution, with optimised slopes.

use serde::{Deserialize, Serialize};

use super::{
    Form, Plane, Skeleton,
    batch::Batch,
    sweep::{keep_parameters, sweep_back, sweep_forward},
};
use crate::numeric::{
    Interval, Wide,
    rounding::{add_up, gamma, inflate},
};

/// Keeps a ReLU to one side of zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub unit: u32,
    pub is_on: bool,
    /// The size of multiplier to expect for this constraint.
    pub scale: f32,
}

/// Asks for the largest value of `sign · form`.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub form: &'a Form,
    pub sign: f64,
    /// A part of the skeleton's box.
    pub part: Option<&'a [Interval]>,
    pub splits: &'a [Split],
    /// The parameters of an earlier answer on this skeleton, or none.
    pub warm: &'a [f32],
    /// A bound this low needs no more work.
    pub enough: f64,
}

impl<'a> Query<'a> {
    pub fn new(form: &'a Form, sign: f64) -> Self {
        Self { form, sign, part: None, splits: &[], warm: &[], enough: f64::NEG_INFINITY }
    }
}

/// How the slopes are optimised.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub steps: usize,
    pub first_rate: f64,
    pub last_rate: f64,
    /// Whether to fill in all of an [`Answer`], and not only its plane.
    pub is_detailed: bool,
}

impl Tuning {
    /// For a goal that starts from its parent's parameters.
    pub const WARM: Self = Self { steps: 8, first_rate: 0.3, last_rate: 0.05, is_detailed: true };

    /// For the bounds of neurons, of which there are thousands.
    pub fn quick(steps: usize) -> Self {
        Self { steps, first_rate: 0.4, last_rate: 0.15, is_detailed: false }
    }

    /// For a goal that starts cold.
    pub fn thorough(steps: usize) -> Self {
        Self { steps, first_rate: 0.5, last_rate: 0.02, is_detailed: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// Its top is the bound.
    pub plane: Plane,
    /// For each unit, its lower slope or its split's multiplier.
    pub parameters: Vec<f32>,
    /// Near where the relaxed problem has its optimum.
    pub point: Vec<f64>,
    pub blame: Vec<Blame>,
}

/// One unit's part in the looseness of a bound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blame {
    pub weight: f32,
    pub is_unstable: bool,
    /// The most that the unit's relaxation can add, capped near the largest `actual`.
    pub potential: f32,
    /// What it adds at the relaxed optimum.
    pub actual: f32,
}

impl Skeleton {
    /// Answers up to [`LANES`](crate::numeric::LANES) queries at once.
    pub fn maximise(&self, queries: &[Query], tuning: Tuning) -> Vec<Answer> {
        let mut batch = Batch::new(self, queries, tuning);
        let detail = if tuning.is_detailed { self.inputs() } else { 0 };
        let blank = Answer { plane: Plane { top: f64::INFINITY, slopes: vec![0.0; detail] }, ..Answer::default() };
        let (mut answers, mut mean_point) = (vec![blank; queries.len()], vec![Wide::default(); detail]);
        let share = gamma(self.ranges.len() + 16);
        let floors: Vec<_> =
            queries.iter().map(|query| query.form.slop + share * query.form.size(&self.ranges)).collect();
        let mut enough = Wide::from(f64::NEG_INFINITY);
        queries.iter().zip(&mut enough.0).for_each(|(query, enough)| *enough = query.enough);
        let prove = |batch: &mut Batch, answers: &mut [Answer]| {
            let (total, error) = sweep_back(batch, share);
            for (lane, Answer { plane, .. }) in answers.iter_mut().enumerate() {
                let top = add_up(total.0[lane], inflate(error.0[lane] + floors[lane]));
                if top < plane.top {
                    plane.top = top;
                    plane
                        .slopes
                        .iter_mut()
                        .zip(&batch.weights[1..])
                        .for_each(|(slope, weights)| *slope = weights[lane]);
                }
            }
            total
        };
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
            let progress = step as f64 / (tuning.steps.max(2) - 1) as f64;
            // Later steps count for more in the means, being nearer the optimum.
            let blend = 2.0 / (step + 2) as f64;
            sweep_forward(
                &mut batch,
                step,
                tuning.first_rate * (tuning.last_rate / tuning.first_rate).powf(progress),
                blend,
                (best - enough).abs(),
            );
            mean_point.iter_mut().zip(&batch.values[1..]).for_each(|(mean, &value)| mean.approach(Wide(value), blend));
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
                answer.blame = (0..self.units.len()).map(|unit| batch.blame(unit, lane)).collect();
                // A steep unit that the relaxation already gets right is best left alone: splitting
                // it would only make the slopes before it harder to tune.
                let cap = 3.0 * answer.blame.iter().fold(0.0, |most, blame| blame.actual.max(most));
                answer
                    .blame
                    .iter_mut()
                    .for_each(|blame| blame.potential = blame.potential.min(cap + 1e-6 * blame.potential));
            }
        }
        answers
    }
}
