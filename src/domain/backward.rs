//! Upper bounds on a form by backward substitution, with optimised slopes.
//!
//! For a ReLU whose symbol has weight `a`, any number `t` gives
//! `a·relu(z) ≤ t·z + max(a·relu(z) - t·z)`, and the maximum lies at an end of `z` or at zero.
//! So each sweep is a proof, however `t` was chosen. Gradient steps only choose it better.
//! Rounding errors are each made once and not amplified, so their sum stays tiny.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use super::{Curve, Form, LANES, Lanes, Plane, Skeleton, Unit, skeleton::Block};
use crate::numeric::{
    Interval,
    rounding::{UNIT, add_up, gamma, inflate},
    vectorised,
};

/// Keeps a ReLU to one side of zero.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
    /// For the bounds of neurons, of which there are thousands.
    pub fn quick(steps: usize) -> Self {
        Self { steps, first_rate: super::tune("Q0", 0.6), last_rate: super::tune("Q1", 0.15), is_detailed: false }
    }

    /// For a goal that starts cold.
    pub fn thorough(steps: usize) -> Self {
        Self { steps, first_rate: 0.5, last_rate: 0.02, is_detailed: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// Its top is the bound: minus infinity if the set is empty.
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
    /// The most that the unit's relaxation can add.
    pub potential: f32,
    /// What it adds at the relaxed optimum.
    pub actual: f32,
}

/// One unit's state in each lane.
#[derive(Clone, Copy, Default)]
struct State {
    low: Lanes,
    high: Lanes,
    /// The slope of the upper line.
    chord: Lanes,
    /// A split's signed scale, or zero.
    split: Lanes,
    parameter: Lanes,
    momentum: Lanes,
    variance: Lanes,
    mean_argument: Lanes,
}

struct Batch<'a> {
    skeleton: &'a Skeleton,
    /// The blocks that the queries reach, in order.
    blocks: Vec<&'a Block>,
    inputs: Vec<usize>,
    objective: Vec<Lanes>,
    /// The lower and upper end of each input's symbol.
    boxes: Vec<[Lanes; 2]>,
    states: Vec<State>,
    weights: Vec<Lanes>,
    /// For each unit: multipliers on the way back, and arguments on the way forward.
    scratch: Vec<Lanes>,
    values: Vec<Lanes>,
}

impl Skeleton {
    /// Answers up to [`LANES`] queries at once.
    pub fn maximise(&self, queries: &[Query], tuning: Tuning) -> Vec<Answer> {
        let mut batch = Batch::new(self, queries);
        let empty = batch.start(queries);
        let keeps_slopes = tuning.is_detailed || self.keeps_planes();
        let blank = Answer {
            plane: Plane { top: f64::INFINITY, slopes: vec![0.0; if keeps_slopes { self.inputs() } else { 0 }] },
            ..Answer::default()
        };
        let mut answers = vec![blank; queries.len()];
        let share = gamma(self.ranges.len() + 16);
        let floors: Vec<_> =
            queries.iter().map(|query| query.form.slop + share * query.form.size(&self.ranges)).collect();
        let mut mean_point = vec![[0.0; LANES]; if tuning.is_detailed { self.inputs() } else { 0 }];
        for step in 0..=tuning.steps {
            let (totals, errors) = sweep_back(&mut batch, share);
            for (lane, answer) in answers.iter_mut().enumerate() {
                let top = if empty[lane] {
                    f64::NEG_INFINITY
                } else {
                    add_up(totals[lane], inflate(errors[lane] + floors[lane]))
                };
                if top < answer.plane.top {
                    answer.plane.top = top;
                    if keeps_slopes {
                        batch
                            .inputs
                            .iter()
                            .for_each(|&input| answer.plane.slopes[input] = batch.weights[1 + input][lane]);
                    }
                }
            }
            let is_last = step == tuning.steps
                || answers.iter().zip(queries).all(|(answer, query)| answer.plane.top <= query.enough);
            if is_last && !(tuning.is_detailed && step == 0) {
                break;
            }
            let progress = step as f64 / (tuning.steps.max(2) - 1) as f64;
            let rate =
                if is_last { 0.0 } else { tuning.first_rate * (tuning.last_rate / tuning.first_rate).powf(progress) };
            // Later steps count for more in the means, being nearer the optimum.
            let blend = 2.0 / (step + 2) as f64;
            sweep_forward(&mut batch, step, rate, blend);
            for (mean, value) in mean_point.iter_mut().zip(&batch.values[1..]) {
                *mean = from_fn(|lane| mean[lane] + blend * (value[lane] - mean[lane]));
            }
            if is_last {
                break;
            }
        }
        for (lane, answer) in answers.iter_mut().enumerate().filter(|_| tuning.is_detailed) {
            answer.point = mean_point.iter().zip(&self.centre).map(|(mean, centre)| centre + mean[lane]).collect();
            if answer.plane.top > queries[lane].enough {
                answer.parameters = batch.states.iter().map(|state| state.parameter[lane] as f32).collect();
                answer.blame = (0..self.units.len()).map(|unit| batch.blame(unit, lane)).collect();
            }
        }
        answers
    }
}

impl<'a> Batch<'a> {
    fn new(skeleton: &'a Skeleton, queries: &[Query]) -> Self {
        let mut objective = vec![[0.0; LANES]; skeleton.ranges.len()];
        let mut is_reached = vec![false; objective.len()];
        for (lane, query) in queries.iter().enumerate() {
            for (symbol, coefficient) in query.form.terms().filter(|&(_, coefficient)| coefficient != 0.0) {
                (objective[symbol][lane], is_reached[symbol]) = (query.sign * coefficient, true);
            }
            query.splits.iter().for_each(|split| is_reached[skeleton.symbol_of(split.unit as usize)] = true);
        }
        let mut blocks = Vec::new();
        for block in skeleton.blocks.iter().rev() {
            if block.unit_range().any(|unit| is_reached[skeleton.symbol_of(unit)]) {
                let twins = block
                    .unit_range()
                    .filter_map(|unit| skeleton.units[unit].twin)
                    .map(|twin| skeleton.symbol_of(twin.unit));
                block
                    .symbols
                    .iter()
                    .map(|&symbol| symbol as usize)
                    .chain(twins)
                    .for_each(|symbol| is_reached[symbol] = true);
                blocks.push(&**block);
            }
        }
        blocks.reverse();
        let blank = || vec![[0.0; LANES]; objective.len()];
        Self {
            skeleton,
            blocks,
            inputs: (0..skeleton.inputs()).filter(|input| is_reached[1 + input]).collect(),
            boxes: skeleton.ranges[1..=skeleton.inputs()]
                .iter()
                .map(|range| [[range.low; LANES], [range.high; LANES]])
                .collect(),
            states: vec![State::default(); skeleton.units.len()],
            weights: blank(),
            scratch: vec![[0.0; LANES]; skeleton.units.len()],
            values: blank(),
            objective,
        }
    }

    /// Sets each lane's box, bounds and first parameters, and says which lanes are empty.
    fn start(&mut self, queries: &[Query]) -> [bool; LANES] {
        let skeleton = self.skeleton;
        let has_parts = queries.iter().any(|query| query.part.is_some());
        let mut cuts = vec![[[0.0; LANES]; 2]; if has_parts { skeleton.inputs() } else { 0 }];
        for (lane, query) in queries.iter().enumerate() {
            for (input, (part, whole)) in query.part.unwrap_or_default().iter().zip(&skeleton.region).enumerate() {
                let range = *part - Interval::point(skeleton.centre[input]);
                (self.boxes[input][0][lane], self.boxes[input][1][lane]) = (range.low, range.high);
                (cuts[input][0][lane], cuts[input][1][lane]) = (part.low - whole.low, whole.high - part.high);
            }
        }
        for block in &self.blocks {
            for (row, unit) in block.unit_range().enumerate() {
                let (bounds, state) = (skeleton.units[unit].bounds, &mut self.states[unit]);
                (state.low, state.high) = ([bounds.low; LANES], [bounds.high; LANES]);
                if let Some([above, below]) = block.planes.get(row).filter(|_| has_parts) {
                    state.high = tops_on_parts(above, &cuts).map(|top| top.min(bounds.high));
                    state.low = tops_on_parts(below, &cuts).map(|top| (-top).max(bounds.low));
                }
            }
        }
        for (lane, query) in queries.iter().enumerate() {
            for &Split { unit, is_on, scale } in query.splits {
                let state = &mut self.states[unit as usize];
                let scale = f64::from(scale).clamp(1e-30, 1e30);
                if is_on {
                    (state.low[lane], state.split[lane]) = (state.low[lane].max(0.0), scale);
                } else {
                    (state.high[lane], state.split[lane]) = (state.high[lane].min(0.0), -scale);
                }
            }
        }
        let mut is_empty = [false; LANES];
        for unit in self.blocks.iter().flat_map(|block| block.unit_range()) {
            let state = &mut self.states[unit];
            for (lane, is_empty) in is_empty.iter_mut().enumerate() {
                let (low, high) = (state.low[lane], state.high[lane]);
                *is_empty |= low > high;
                state.chord[lane] = if high <= 0.0 { 0.0 } else { high / (high - low.min(0.0)) };
                let fresh = if state.split[lane] == 0.0 { state.chord[lane] } else { 0.0 };
                state.parameter[lane] =
                    queries.get(lane).and_then(|query| query.warm.get(unit)).map_or(fresh, |&warm| warm.into());
            }
        }
        is_empty
    }

    fn blame(&self, unit: usize, lane: usize) -> Blame {
        let (state, symbol) = (&self.states[unit], self.skeleton.symbol_of(unit));
        let (weight, low, high) = (self.weights[symbol][lane], state.low[lane], state.high[lane]);
        let (potential, actual) = match self.skeleton.units[unit] {
            Unit { curve: Curve::Relu, .. } if !state.is_unstable(lane) => {
                return Blame { weight: weight as f32, ..Blame::default() };
            }
            Unit { twin: Some(twin), .. } => (weight.abs() * twin.error, weight.abs() * twin.error),
            Unit { curve: Curve::Relu, .. } => {
                let (z, chord) = (state.mean_argument[lane].clamp(low, high), state.chord[lane]);
                (weight.abs() * chord * -low, weight.max(0.0) * (chord * (z - low) - z.max(0.0)))
            }
            _ => (
                weight.abs() * self.skeleton.ranges[symbol].width(),
                0.5 * weight.abs() * self.skeleton.ranges[symbol].width(),
            ),
        };
        Blame { weight: weight as f32, is_unstable: true, potential: potential as f32, actual: actual as f32 }
    }
}

vectorised! {
    /// [`Plane::top_on`] in each lane, given how much each lane cuts from below and above.
    fn tops_on_parts(plane: &Plane, cuts: &[[Lanes; 2]]) -> Lanes {
        let mut fall = [0.0; LANES];
        for (&slope, cut) in plane.slopes.iter().zip(cuts) {
            let cut = &cut[usize::from(slope > 0.0)];
            (0..LANES).for_each(|lane| fall[lane] += slope.abs() * cut[lane]);
        }
        let (top, kept) = (plane.top + 4.0 * UNIT * plane.top.abs(), 1.0 - gamma(cuts.len() + 8));
        fall.map(|fall| top - kept * fall)
    }
}

impl State {
    /// Whether the lane relaxes this ReLU. A twin only stands in where it does.
    #[inline(always)]
    fn is_unstable(&self, lane: usize) -> bool {
        (self.low[lane] < 0.0) & (self.high[lane] > 0.0)
    }

    /// The slope of the line that stands in for the ReLU under this weight.
    #[inline(always)]
    fn line(&self, lane: usize, weight: f64) -> f64 {
        if self.is_unstable(lane) & (weight < 0.0) { self.parameter[lane] } else { self.chord[lane] }
    }
}

#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
fn smaller(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

vectorised! {
    /// Returns each lane's bound, and a bound on that bound's error. A NaN anywhere reaches the error.
    fn sweep_back(batch: &mut Batch, share: f64) -> (Lanes, Lanes) {
        let skeleton = batch.skeleton;
        batch.weights.copy_from_slice(&batch.objective);
        let (mut totals, mut errors) = ([0.0; LANES], [0.0; LANES]);
        for block in batch.blocks.iter().rev() {
            for index in block.unit_range() {
                let (unit, state, symbol) = (&skeleton.units[index], &batch.states[index], skeleton.symbol_of(index));
                let (mut weights, range) = (batch.weights[symbol], skeleton.ranges[symbol]);
                let doubt = share * (unit.size + range.magnitude());
                (0..LANES).for_each(|lane| errors[lane] += 4.0 * doubt * weights[lane].abs());
                if let Some(twin) = unit.twin {
                    let partner = &mut batch.weights[skeleton.symbol_of(twin.unit)];
                    for lane in 0..LANES {
                        let moved = if unit.curve != Curve::Relu || state.is_unstable(lane) { weights[lane] } else { 0.0 };
                        partner[lane] += moved * twin.scale.abs();
                        totals[lane] += moved.abs() * twin.error;
                        weights[lane] -= moved;
                    }
                }
                let mut multipliers = [0.0; LANES];
                if matches!(unit.curve, Curve::Relu) {
                    for lane in 0..LANES {
                        let (weight, low, high) = (weights[lane], state.low[lane], state.high[lane]);
                        let t = weight * state.line(lane, weight) + state.split[lane] * state.parameter[lane];
                        let (at_low, at_high) = (weight * larger(low, 0.0) - t * low, weight * larger(high, 0.0) - t * high);
                        let at_ends = larger(at_low, at_high);
                        totals[lane] += if state.is_unstable(lane) { larger(at_ends, 0.0) } else { at_ends };
                        multipliers[lane] = t - weight * unit.slope;
                        errors[lane] += multipliers[lane].abs() * (unit.slop + 4.0 * doubt);
                    }
                } else {
                    (0..LANES).for_each(|lane| totals[lane] += larger(weights[lane] * range.low, weights[lane] * range.high));
                }
                batch.scratch[index] = multipliers;
            }
            block.backward(&batch.scratch, &mut batch.weights);
        }
        for &input in &batch.inputs {
            let (weights, [low, high]) = (&batch.weights[1 + input], &batch.boxes[input]);
            let doubt = share * skeleton.ranges[1 + input].magnitude();
            for lane in 0..LANES {
                totals[lane] += larger(weights[lane] * low[lane], weights[lane] * high[lane]);
                errors[lane] += doubt * weights[lane].abs();
            }
        }
        (from_fn(|lane| totals[lane] + batch.weights[0][lane]), from_fn(|lane| errors[lane] + share * batch.weights[0][lane].abs()))
    }
}

vectorised! {
    /// Follows the relaxed optimum forward, which gives the gradient, and takes one Adam step.
    fn sweep_forward(batch: &mut Batch, step: usize, rate: f64, blend: f64) {
        let skeleton = batch.skeleton;
        let (momentum_blend, variance_blend) = (larger(0.5, 1.0 / (step + 1) as f64), larger(0.1, 1.0 / (step + 1) as f64));
        batch.values[0] = [1.0; LANES];
        for &input in &batch.inputs {
            let (weights, [low, high]) = (&batch.weights[1 + input], &batch.boxes[input]);
            batch.values[1 + input] = from_fn(|lane| if weights[lane] > 0.0 { high[lane] } else { low[lane] });
        }
        for block in &batch.blocks {
            block.forward(&batch.values, &mut batch.scratch);
            for index in block.unit_range() {
                let (unit, state, symbol) = (&skeleton.units[index], &mut batch.states[index], skeleton.symbol_of(index));
                let (weights, arguments, range) = (batch.weights[symbol], batch.scratch[index], skeleton.ranges[symbol]);
                let mut values = [0.0; LANES];
                if matches!(unit.curve, Curve::Relu) {
                    for lane in 0..LANES {
                        let (z, weight, is_unstable) = (arguments[lane], weights[lane], state.is_unstable(lane));
                        let start = if is_unstable & (weight >= 0.0) { state.low[lane] } else { 0.0 };
                        values[lane] = state.line(lane, weight) * (z - start) - unit.slope * z;
                        let split = state.split[lane];
                        let pull = if split > 0.0 { -z } else if (split < 0.0) | (weight < 0.0) { z } else { 0.0 };
                        state.momentum[lane] += momentum_blend * (pull - state.momentum[lane]);
                        state.variance[lane] += variance_blend * (pull * pull - state.variance[lane]);
                        let stride = state.momentum[lane] as f32 / (state.variance[lane] as f32 + 1e-36).sqrt();
                        let moved = larger(state.parameter[lane] + rate * f64::from(stride), 0.0);
                        state.parameter[lane] = smaller(moved, if split == 0.0 { 1.0 } else { 1e6 });
                        state.mean_argument[lane] += blend * (z - state.mean_argument[lane]);
                    }
                } else {
                    values = from_fn(|lane| if weights[lane] > 0.0 { range.high } else { range.low });
                }
                if let Some(twin) = unit.twin {
                    let partner = &batch.values[skeleton.symbol_of(twin.unit)];
                    for lane in (0..LANES).filter(|&lane| unit.curve != Curve::Relu || state.is_unstable(lane)) {
                        values[lane] = twin.scale.abs() * partner[lane] + twin.error.copysign(weights[lane]);
                    }
                }
                batch.values[symbol] = values;
            }
        }
    }
}
