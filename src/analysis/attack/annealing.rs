//! Looks for witnesses among more cells than can be run, by annealing on their lattice.
//!
//! Each move runs the integer models, which a neighbouring cell makes cheap. A real-valued model
//! is nearly linear next to their steps, so its tangent plane stands in until a point looks good.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    analysis::{
        cells::Grid,
        job::{End, Job, ModelRunner, SIGNS},
        question::{Outputs, Point, Space, corner},
    },
    domain::{Budget, Halt},
    eval::softmax,
    heuristics::{
        self,
        attack::{CHAINS, MOVES_A_ROUND},
    },
    numeric::Interval,
};

/// The real-valued models' part of one class's difference, and the integer models' trend.
struct Tangent {
    at_centre: f64,
    slopes: Vec<f64>,
    integer_slopes: Vec<f64>,
}

struct Lattice<'l> {
    grid: &'l Grid,
    space: &'l Space,
    tangents: Vec<Tangent>,
    /// The axes with more than one piece.
    free: Vec<usize>,
}

/// One walk over the cells, in pursuit of one end.
struct Chain<'a> {
    models: Vec<(f64, ModelRunner<'a>)>,
    random: ChaCha8Rng,
    end: End,
    digits: Vec<usize>,
    /// For each end, the tangent plane's best value in the current cell.
    planes: Vec<f64>,
    score: f64,
    /// The usual size of a move's effect, to which the temperature is set.
    usual_change: f64,
    moves: usize,
    length: usize,
}

impl Lattice<'_> {
    /// What one axis's piece adds to an end's plane, at its better edge.
    fn rise(&self, end: End, axis: usize, digit: usize) -> f64 {
        let (slope, range) = (end.sign() * self.tangents[end.class()].slopes[axis], self.grid.axes[axis][digit].range);
        slope * (if slope > 0.0 { range.high } else { range.low } - self.space.centre[axis])
    }

    fn best_corner(&self, end: End, digits: &[usize]) -> Point {
        let part: Vec<Interval> =
            self.grid.axes.iter().zip(digits).map(|(pieces, &digit)| pieces[digit].range).collect();
        let slopes: Vec<_> = self.tangents[end.class()].slopes.iter().map(|slope| end.sign() * slope).collect();
        self.space.snap(&part, corner(&part, &slopes))
    }

    /// The piece of an axis that both trends together favour.
    fn favourite(&self, end: End, axis: usize) -> usize {
        let Tangent { slopes, integer_slopes, .. } = &self.tangents[end.class()];
        self.grid.summit(axis, [slopes[axis], integer_slopes[axis]].map(|slope| end.sign() * slope)).0
    }
}

impl Chain<'_> {
    fn restart(&mut self, lattice: &Lattice, end: End, digits: Vec<usize>, length: usize) {
        let plane = |end: End| {
            end.sign() * lattice.tangents[end.class()].at_centre
                + digits.iter().enumerate().map(|(axis, &digit)| lattice.rise(end, axis, digit)).sum::<f64>()
        };
        self.planes = End::all(lattice.tangents.len()).map(plane).collect();
        (self.end, self.digits, self.score, self.moves, self.length) = (end, digits, f64::NEG_INFINITY, 0, length);
    }

    fn set(&mut self, lattice: &Lattice, axis: usize, digit: usize) -> usize {
        let old = std::mem::replace(&mut self.digits[axis], digit);
        for (end, plane) in self.planes.iter_mut().enumerate() {
            *plane += lattice.rise(End(end), axis, digit) - lattice.rise(End(end), axis, old);
        }
        old
    }

    /// Makes some moves, and returns for each end the best cell that looks better than `records`.
    fn walk(&mut self, lattice: &Lattice, records: &[f64], budget: Budget) -> Vec<Option<(f64, Vec<usize>)>> {
        let mut best: Vec<Option<(f64, Vec<usize>)>> = vec![None; records.len()];
        for _ in (0..MOVES_A_ROUND).take_while(|_| budget.check_time().is_ok()) {
            let axis = lattice.free[self.random.random_range(0..lattice.free.len())];
            let (count, digit) = (lattice.grid.axes[axis].len(), self.digits[axis]);
            let jump = if self.random.random_bool(0.5) {
                self.random.random_range(1..count)
            } else if digit == 0 || digit + 1 < count && self.random.random() {
                1
            } else {
                count - 1
            };
            let old = self.set(lattice, axis, if self.moves == 0 { digit } else { (digit + jump) % count });
            let point: Vec<_> =
                lattice.grid.axes.iter().zip(&self.digits).map(|(pieces, &digit)| pieces[digit].inside).collect();
            let (mut values, mut score) = (self.planes.clone(), self.planes[self.end.0]);
            for (sign, model) in &mut self.models {
                model.set(&lattice.space.indices, &point);
                let (outputs, mut smooth) = (model.glance().outputs, model.trace.unrounded_output());
                if model.compared == Outputs::Probabilities {
                    softmax(&mut smooth);
                }
                End::all(outputs.len()).for_each(|end| values[end.0] += *sign * end.sign() * outputs[end.class()]);
                // Between the output's steps only the unrounded value shows progress.
                score += *sign
                    * self.end.sign()
                    * f64::midpoint(
                        smooth[self.end.class()],
                        f64::midpoint(smooth[self.end.class()], outputs[self.end.class()]),
                    );
            }
            for ((best, value), &record) in best.iter_mut().zip(values).zip(records) {
                if value > best.as_ref().map_or(record, |best| best.0) {
                    *best = Some((value, self.digits.clone()));
                }
            }
            let change = score - self.score;
            if change.is_finite() {
                self.usual_change += (change.abs() - self.usual_change) / self.moves.min(100) as f64;
            }
            let temperature = heuristics::attack::TEMPERATURE
                * self.usual_change
                * (1.0 - self.moves as f64 / self.length as f64).max(0.0);
            if change >= temperature * self.random.random::<f64>().ln() {
                self.score = score;
            } else {
                self.set(lattice, axis, old);
            }
            self.moves += 1;
        }
        best
    }
}

fn tangents(job: &mut Job) -> Result<Vec<Tangent>, Halt> {
    let (space, budget) = (job.task.space, job.task.budget);
    job.models.iter_mut().for_each(|model| model.go_to_image());
    let models = &job.models;
    let tangent = |class: usize| {
        let mut tangent = Tangent {
            at_centre: 0.0,
            slopes: vec![0.0; space.axes.len()],
            integer_slopes: vec![0.0; space.axes.len()],
        };
        for (model, sign) in models.iter().zip(SIGNS) {
            budget.check_time()?;
            let sums = if model.is_piecewise_constant() { &mut tangent.integer_slopes } else { &mut tangent.slopes };
            sums.iter_mut()
                .zip(model.slopes(class, space, &space.centre))
                .for_each(|(sum, slope)| *sum += sign * slope);
            tangent.at_centre += if model.is_piecewise_constant() { 0.0 } else { sign * model.glance().outputs[class] };
        }
        Ok(tangent)
    };
    (0..job.classes()).into_par_iter().map(tangent).collect()
}

/// Runs until `tick`, which it calls between rounds, halts it, or the job has failed and may stop.
pub fn run(job: &mut Job, grid: &Grid, mut tick: impl FnMut(&mut Job) -> Result<(), Halt>) -> Result<(), Halt> {
    let (space, budget) = (job.task.space, job.task.budget);
    budget.check_numbers(job.classes() * grid.axes.len() * (2 + 2 * CHAINS))?;
    let free = (0..grid.axes.len()).filter(|&axis| grid.axes[axis].len() > 1).collect();
    let lattice = Lattice { grid, space, tangents: tangents(job)?, free };
    let integer_models: Vec<_> = SIGNS
        .into_iter()
        .zip(&job.models)
        .filter(|(_, model)| model.is_piecewise_constant())
        .map(|(sign, model)| (sign, model.clone()))
        .collect();
    let chain = |index: usize| {
        // A resumed job takes other paths.
        let random = ChaCha8Rng::seed_from_u64(job.sets.sets() + index as u64);
        Chain {
            models: integer_models.clone(),
            random,
            end: End(0),
            digits: Vec::new(),
            planes: Vec::new(),
            score: 0.0,
            usual_change: 0.0,
            moves: 0,
            length: 0,
        }
    };
    let mut chains: Vec<_> = (0..CHAINS).map(chain).collect();
    let (mut records, mut starts) = (vec![f64::NEG_INFINITY; 2 * job.classes()], 0);
    while !job.has_failed_early() {
        tick(job)?;
        for chain in chains.iter_mut().filter(|chain| chain.moves >= chain.length) {
            // First a short walk for each end, then longer ones, most for the largest ends.
            let (ranking, is_first) = (job.best_points.ranking(), starts < records.len());
            let rank = if starts % 4 == 3 {
                starts / 4
            } else {
                chain.random.random_range(0..3usize).min(chain.random.random_range(0..6))
            };
            let end = if is_first { End(starts) } else { ranking[rank % ranking.len()] };
            let best = job.best_points.point(end);
            let digit =
                |axis: usize| grid.axes[axis].iter().position(|piece| piece.range.contains(best[axis])).unwrap_or(0);
            let is_fresh = is_first
                || lattice.free.len() < heuristics::attack::FRESH_STARTS_BELOW && chain.random.random_bool(0.5);
            let digits = (0..grid.axes.len())
                .map(|axis| if is_fresh { lattice.favourite(end, axis) } else { digit(axis) })
                .collect();
            chain.restart(&lattice, end, digits, if is_first { MOVES_A_ROUND } else { 10 * MOVES_A_ROUND });
            starts += 1;
        }
        let found: Vec<_> = chains.par_iter_mut().map(|chain| chain.walk(&lattice, &records, budget)).collect();
        for (end, best) in found.into_iter().flat_map(|best| best.into_iter().enumerate()) {
            if let Some((value, digits)) = best.filter(|best| best.0 > records[end] && budget.check_time().is_ok()) {
                records[end] = value;
                job.replay(&lattice.best_corner(End(end), &digits));
            }
        }
        job.sets.count_dropped((CHAINS * MOVES_A_ROUND) as u64);
    }
    Ok(())
}
