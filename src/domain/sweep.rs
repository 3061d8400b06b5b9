//! One sweep back through a skeleton, which proves a bound, and one forward, which improves it.
//!
//! For a ReLU whose symbol has weight `a`, any number `t` gives
//! `a·relu(z) ≤ t·z + max(a·relu(z) - t·z)`, and the maximum lies at an end of `z` or at zero.
//! So each sweep back is a proof, however `t` was chosen. Gradient steps only choose it better.
//! Rounding errors are each made once and not amplified, so their sum stays tiny.

use super::{Blame, Curve, Query, Skeleton, Split, Unit, skeleton::Block};
use crate::numeric::{Interval, LANES, Lanes, Wide, rounding::gamma, vectorised};

/// How far one step moves an input across half its range.
const LEAN: f64 = 0.3;

/// A ReLU's argument range in each lane.
#[derive(Clone, Copy)]
struct Sides {
    low: Wide,
    high: Wide,
    /// The slope of the upper line.
    chord: Wide,
    /// A split's signed scale, or zero in the lanes where the ReLU is relaxed.
    split: Wide,
}

impl Sides {
    /// Every ReLU unit is unstable over its skeleton's box.
    #[inline(always)]
    fn of(unit: &Unit) -> Self {
        let Interval { low, high } = unit.bounds;
        Self { low: low.into(), high: high.into(), chord: (high / (high - low)).into(), split: 0.0.into() }
    }

    #[inline(always)]
    fn if_split(&self, yes: impl Into<Wide>, no: impl Into<Wide>) -> Wide {
        Wide::from(0.0).if_below(self.split.abs(), yes, no)
    }

    /// The slope of the line that stands in for the ReLU under these weights.
    #[inline(always)]
    fn line(&self, weights: Wide, parameter: Wide) -> Wide {
        self.if_split(self.chord, weights.if_below(0.0, parameter, self.chord))
    }
}

/// A number that gradient steps move, by about the same amount whatever the gradient's scale.
#[derive(Clone, Copy, Default)]
struct Tuned {
    value: Wide,
    usual_pull: Wide,
}

impl Tuned {
    #[inline(always)]
    fn normalise(&mut self, pull: Wide, memory: f64) -> Wide {
        self.usual_pull.approach(pull.abs(), memory);
        pull / (self.usual_pull + 1e-300)
    }
}

/// Up to [`LANES`] queries on one skeleton.
pub(super) struct Batch<'a> {
    skeleton: &'a Skeleton,
    /// The blocks that the queries reach, in order.
    blocks: Vec<&'a Block>,
    inputs: Vec<usize>,
    objective: Vec<(usize, Lanes)>,
    /// The lower and upper end of each input's symbol.
    boxes: Vec<[Wide; 2]>,
    /// Where each input stands in its range, from -1 to 1.
    leanings: Vec<Tuned>,
    slab_multipliers: Vec<Wide>,
    /// For each unit that some lane splits.
    sides: Vec<Option<Box<Sides>>>,
    /// For each unit: its lower slope, or its split's multiplier.
    parameters: Vec<Tuned>,
    /// If kept: the parameters of each lane's last good sweep.
    kept_parameters: Vec<Wide>,
    /// If kept: each unit's mean argument over the forward sweeps.
    mean_arguments: Vec<Wide>,
    pub weights: Vec<Lanes>,
    /// For each unit: multipliers on the way back, and arguments on the way forward.
    scratch: Vec<Lanes>,
    pub values: Vec<Lanes>,
}

impl<'a> Batch<'a> {
    pub fn new(skeleton: &'a Skeleton, queries: &[Query], is_detailed: bool) -> Self {
        let last = |query: &Query| {
            let split = query.splits.iter().map(|split| skeleton.symbol_of(split.unit as usize));
            split.chain(query.form.symbols.last().map(|&symbol| symbol as usize)).max()
        };
        // A block is swept whole, so the arrays reach to the end of the last one.
        let reach = queries.iter().filter_map(last).max().unwrap_or(0);
        let blocks = skeleton
            .blocks
            .iter()
            .take_while(|block| is_detailed || skeleton.symbol_of(block.unit_range().start) <= reach);
        let units = blocks.clone().last().map_or(0, |block| block.unit_range().end);
        let mut weights = vec![[0.0; LANES]; skeleton.symbol_of(units)];
        let mut is_reached = vec![false; weights.len()];
        for (lane, query) in queries.iter().enumerate() {
            for (symbol, coefficient) in query.form.terms() {
                weights[symbol][lane] = query.sign * coefficient;
                is_reached[symbol] |= coefficient != 0.0;
            }
        }
        let objective =
            (0..weights.len()).filter(|&symbol| is_reached[symbol]).map(|symbol| (symbol, weights[symbol])).collect();
        queries
            .iter()
            .flat_map(|query| query.splits)
            .for_each(|split| is_reached[skeleton.symbol_of(split.unit as usize)] = true);
        let mut blocks: Vec<_> = blocks.map(|block| &**block).collect();
        blocks.reverse();
        blocks.retain(|block| {
            let is_needed = block.unit_range().any(|unit| is_reached[skeleton.symbol_of(unit)]);
            if is_needed {
                let twins = skeleton.units[block.unit_range()].iter().filter_map(|unit| unit.twin);
                twins.for_each(|twin| is_reached[skeleton.symbol_of(twin.unit)] = true);
                block.symbols.iter().for_each(|&symbol| is_reached[symbol as usize] = true);
            }
            is_needed
        });
        blocks.reverse();
        let slope = |unit: &Unit| Tuned { value: unit.slope.into(), usual_pull: Wide::default() };
        let mut batch = Self {
            skeleton,
            blocks,
            inputs: (0..skeleton.inputs())
                .filter(|input| is_reached[1 + input] || !skeleton.slabs.is_empty())
                .collect(),
            objective,
            boxes: skeleton.ranges[1..=skeleton.inputs()]
                .iter()
                .map(|range| [range.low.into(), range.high.into()])
                .collect(),
            leanings: vec![Tuned::default(); skeleton.inputs()],
            slab_multipliers: vec![Wide::default(); skeleton.slabs.len()],
            sides: vec![None; units],
            parameters: skeleton.units[..units].iter().map(slope).collect(),
            mean_arguments: vec![Wide::default(); if is_detailed { units } else { 0 }],
            kept_parameters: vec![Wide::default(); if is_detailed { units } else { 0 }],
            scratch: vec![[0.0; LANES]; units],
            values: vec![[0.0; LANES]; weights.len()],
            weights,
        };
        queries.iter().enumerate().for_each(|(lane, query)| batch.start(lane, query));
        batch
    }

    fn start(&mut self, lane: usize, query: &Query) {
        for ((ends, &part), &centre) in
            self.boxes.iter_mut().zip(query.part.unwrap_or_default()).zip(&self.skeleton.centre)
        {
            let range = part - Interval::point(centre);
            (ends[0].0[lane], ends[1].0[lane]) = (range.low, range.high);
        }
        for &Split { unit, is_on, scale } in query.splits {
            let (unit, scale) = (unit as usize, if scale.is_normal() { scale.abs().into() } else { 1.0 });
            let sides = self.sides[unit].get_or_insert_with(|| Box::new(Sides::of(&self.skeleton.units[unit])));
            *if is_on { &mut sides.low.0[lane] } else { &mut sides.high.0[lane] } = 0.0;
            (sides.chord.0[lane], sides.split.0[lane]) = (is_on.into(), if is_on { scale } else { -scale });
            self.parameters[unit].value.0[lane] = 0.0;
        }
        self.parameters.iter_mut().zip(query.warm).for_each(|(parameter, &warm)| parameter.value.0[lane] = warm.into());
    }

    #[inline(always)]
    fn sides(&self, unit: usize) -> Sides {
        match &self.sides[unit] {
            Some(sides) => **sides,
            None => Sides::of(&self.skeleton.units[unit]),
        }
    }

    /// Bounds every ReLU below by zero, as interval arithmetic does.
    pub fn flatten(&mut self) {
        self.parameters.iter_mut().for_each(|parameter| parameter.value = Wide::default());
    }

    pub fn kept_parameters(&self, lane: usize) -> Vec<f32> {
        self.kept_parameters.iter().map(|parameter| parameter.0[lane] as f32).collect()
    }

    pub fn blame(&self, index: usize, lane: usize) -> Blame {
        let (unit, symbol) = (&self.skeleton.units[index], self.skeleton.symbol_of(index));
        let (weight, height) = (self.weights[symbol][lane], self.skeleton.ranges[symbol].width());
        let is_unstable = self.sides[index].as_ref().is_none_or(|sides| sides.split.0[lane] == 0.0);
        let (potential, actual) = match unit {
            _ if !is_unstable => (0.0, 0.0),
            Unit { twin: Some(twin), .. } => (weight.abs() * twin.error, weight.abs() * twin.error),
            Unit { curve: Curve::Relu, bounds, .. } => {
                let z = self.mean_arguments[index].0[lane];
                (
                    weight.abs() * height,
                    weight.max(0.0) * height * (1.0 - (z / bounds.high).max(z / bounds.low)).max(0.0),
                )
            }
            _ => (weight.abs() * height, 0.5 * weight.abs() * height),
        };
        Blame { weight: weight as f32, is_unstable, potential: potential as f32, actual: actual as f32 }
    }
}

vectorised!(
    /// Returns each lane's bound, and a bound on that bound's error. A NaN anywhere reaches the
    /// error. `share` bounds the relative error of a sum over all symbols.
    pub(super) fn sweep_back(batch: &mut Batch, share: f64) -> (Wide, Wide) {
        let skeleton = batch.skeleton;
        batch.weights.fill([0.0; LANES]);
        batch.objective.iter().for_each(|&(symbol, weights)| batch.weights[symbol] = weights);
        let (mut total, mut error) = (Wide::default(), Wide::default());
        for block in batch.blocks.iter().rev() {
            for index in block.unit_range() {
                let (unit, symbol, sides) = (&skeleton.units[index], skeleton.symbol_of(index), batch.sides(index));
                let (mut weights, range) = (Wide(batch.weights[symbol]), skeleton.ranges[symbol]);

                if let Some(twin) = unit.twin {
                    let (moved, partner) =
                        (sides.if_split(0.0, weights), &mut batch.weights[skeleton.symbol_of(twin.unit)]);
                    *partner = (Wide(*partner) + moved * twin.scale.abs()).0;
                    total += moved.abs() * twin.error;
                    error += moved.abs() * (share * unit.size);
                    weights = weights - moved;
                }
                let mut multipliers = Wide::default();
                let offset = if matches!(unit.curve, Curve::Relu) {
                    let parameter = batch.parameters[index].value;
                    let t = weights * sides.line(weights, parameter) + sides.split * parameter;

                    multipliers = t - weights * unit.slope;
                    error += multipliers.abs() * (unit.slop + share * unit.size)
                        + (weights.abs() + t.abs()) * (gamma(6) * unit.bounds.magnitude());
                    (-t * sides.low).max((weights - t) * sides.high).max(0.0)
                } else {
                    // The product with zero carries a NaN to the error.
                    error += weights * 0.0;
                    (weights * range.low).max(weights * range.high)
                };
                (total, error) = (total + offset, error + offset.abs() * share);
                batch.scratch[index] = multipliers.0;
            }
            block.backward(&batch.scratch, &mut batch.weights);
        }
        if !skeleton.slabs.is_empty() {
            let weights = &mut batch.weights[1..=skeleton.inputs()];
            let mut trial = weights.to_vec();
            for (slab, &multiplier) in skeleton.slabs.iter().zip(&batch.slab_multipliers) {
                slab.take(multiplier, &mut trial);
            }
            for (slab, multiplier) in skeleton.slabs.iter().zip(&mut batch.slab_multipliers) {
                let change = slab.best_change(*multiplier, &trial, &batch.boxes);
                slab.take(change, &mut trial);
                *multiplier += change;
                slab.take(*multiplier, weights);
                total += slab.top(*multiplier);
                let size: f64 = slab
                    .direction
                    .iter()
                    .zip(&skeleton.ranges[1..])
                    .map(|(along, range)| along.abs() * range.magnitude())
                    .sum();
                error += multiplier.abs() * (4.0 * share * (size + slab.range.magnitude()));
            }
        }
        for &input in &batch.inputs {
            let (weights, [low, high]) = (Wide(batch.weights[1 + input]), batch.boxes[input]);
            total += (weights * low).max(weights * high);
            error += weights.abs() * (share * skeleton.ranges[1 + input].magnitude());
        }
        let constant = Wide(batch.weights[0]);
        (total + constant, error + constant.abs() * share)
    }
);

vectorised!(
    /// Follows the relaxed optimum forward, which gives the gradient, and takes one step at this
    /// `rate`. The means move by `blend`. `excess` is how far each lane's bound has to fall.
    pub(super) fn sweep_forward(batch: &mut Batch, step: usize, rate: f64, blend: f64, excess: Wide) {
        let (skeleton, memory) = (batch.skeleton, (1.0 / (step + 1) as f64).max(0.1));

        batch.values[0] = [1.0; LANES];
        for &input in &batch.inputs {
            // Jumping from corner to corner would make the gradient noisy, so the point only leans.
            let (leaning, [low, high]) = (&mut batch.leanings[input], batch.boxes[input]);
            let pull = leaning.normalise(Wide(batch.weights[1 + input]), memory);
            leaning.value = (leaning.value + pull * LEAN).max(-1.0).min(1.0);
            batch.values[1 + input] =
                ((low + high + (high - low) * (leaning.value + pull * LEAN).max(-1.0).min(1.0)) * 0.5).0;
        }
        for (slab, &multiplier) in skeleton.slabs.iter().zip(&batch.slab_multipliers) {
            slab.attract(multiplier, &mut batch.values[1..=skeleton.inputs()], &batch.boxes);
        }
        for block in &batch.blocks {
            block.forward(&batch.values, &mut batch.scratch);
            for index in block.unit_range() {
                let (unit, symbol, sides) = (&skeleton.units[index], skeleton.symbol_of(index), batch.sides(index));
                let (weights, z, range) =
                    (Wide(batch.weights[symbol]), Wide(batch.scratch[index]), skeleton.ranges[symbol]);
                let mut values = weights.if_below(0.0, range.low, range.high);
                if matches!(unit.curve, Curve::Relu) {
                    let parameter = &mut batch.parameters[index];
                    values = sides.line(weights, parameter.value)
                        * (z - sides.if_split(0.0, weights.if_below(0.0, 0.0, sides.low)))
                        - z * unit.slope;
                    let pull = sides.if_split(sides.split.if_below(0.0, z, -z), weights.if_below(0.0, z, 0.0));
                    // Under a huge weight a full step would swamp all that is left to gain.
                    let sensitivity = sides.if_split(sides.split, weights).abs() * (sides.high - sides.low);
                    let stride = parameter.normalise(pull, memory).max(-3.0).min(3.0)
                        * (excess * 0.5 / sensitivity).min(1.0)
                        * rate;
                    parameter.value = (parameter.value + stride).max(0.0).min(sides.if_split(1e6, 1.0));
                    if let Some(mean) = batch.mean_arguments.get_mut(index) {
                        mean.approach(z, blend);
                    }
                }
                if let Some(twin) = unit.twin {
                    let shared = Wide(batch.values[skeleton.symbol_of(twin.unit)]) * twin.scale.abs();
                    values = sides.if_split(values, shared + weights.if_below(0.0, -twin.error, twin.error));
                }
                batch.values[symbol] = values.0;
            }
        }
    }
);

vectorised!(
    /// Keeps the parameters of the lanes whose `bound` is below `limit`.
    pub(super) fn keep_parameters(batch: &mut Batch, bound: Wide, limit: Wide) {
        for (kept, parameter) in batch.kept_parameters.iter_mut().zip(&batch.parameters) {
            *kept = bound.if_below(limit, parameter.value, *kept);
        }
    }
);
