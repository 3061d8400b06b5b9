//! The state of up to sixteen queries, as sweeps go back and forth through a skeleton.

use super::{
    hull_planes::HullPlanes,
    query::{BranchingScore, Query, ReluSplit, Tuning},
};
use crate::{
    domain::skeleton::{Block, Curve, Phase, Skeleton, Unit},
    heuristics,
    numeric::{Interval, LANES, Lanes, Wide, rounding::TINY},
};

/// Beyond a sum over all symbols and all slabs, a weight meets a product, a pair and a tilt, and the total
/// as many again. The rest is spare.
const EXTRA_ROUNDINGS: usize = 16;

/// A ReLU's argument range in each lane.
#[derive(Clone, Copy)]
pub struct Sides {
    pub low: Wide,
    pub high: Wide,
    /// The slope of the upper line.
    pub chord: Wide,
    /// A split's signed scale, or zero in the lanes where the ReLU is relaxed.
    pub split: Wide,
}

impl Sides {
    /// Every ReLU unit is unstable over its skeleton's box.
    #[inline(always)]
    fn of(unit: &Unit) -> Self {
        let Interval { low, high } = unit.bounds;
        Self { low: low.into(), high: high.into(), chord: unit.chord().0.into(), split: 0.0.into() }
    }

    #[inline(always)]
    pub fn if_split(&self, yes: impl Into<Wide>, no: impl Into<Wide>) -> Wide {
        Wide::from(0.0).if_below(self.split.abs(), yes, no)
    }

    /// The slope of the line that stands in for the ReLU under these weights.
    #[inline(always)]
    pub fn line(&self, weights: Wide, parameter: Wide) -> Wide {
        self.if_split(self.chord, weights.if_below(0.0, parameter, self.chord))
    }
}

/// A number that gradient steps move, by about the same amount whatever the gradient's scale.
#[derive(Clone, Copy, Default)]
pub struct Tuned {
    pub value: Wide,
    usual_size: Wide,
}

impl Tuned {
    #[inline(always)]
    pub fn normalise(&mut self, gradient: Wide, forgetting: f64) -> Wide {
        self.usual_size.approach(gradient.abs(), forgetting);
        gradient / (self.usual_size + TINY)
    }
}

/// Up to [`LANES`] queries on one skeleton.
pub struct Batch<'a> {
    pub skeleton: &'a Skeleton,
    /// The blocks that the queries reach, in order.
    pub blocks: Vec<&'a Block>,
    pub inputs: Vec<usize>,
    pub objective: Vec<(usize, Lanes)>,
    /// The error of each lane's objective, and of adding to its weights.
    pub objective_errors: Vec<f64>,
    /// Bounds the relative error of any sum in a sweep.
    pub sum_error: f64,
    /// The lower and upper end of each input's symbol.
    pub boxes: Vec<[Wide; 2]>,
    /// Where each input stands in its range, from -1 to 1.
    pub positions: Vec<Tuned>,
    pub slab_multipliers: Vec<Wide>,
    pub hull_planes: Option<HullPlanes>,
    /// For each unit that some lane splits.
    pub sides: Vec<Option<Box<Sides>>>,
    /// For each unit: its lower slope, or its split's multiplier.
    pub parameters: Vec<Tuned>,
    /// If kept: the parameters of each lane's last good sweep.
    pub kept_parameters: Vec<Wide>,
    /// If kept: each unit's mean argument over the forward sweeps.
    pub mean_arguments: Vec<Wide>,
    pub weights: Vec<Lanes>,
    /// For each unit: multipliers on the way back, and arguments on the way forward.
    pub scratch: Vec<Lanes>,
    pub values: Vec<Lanes>,
}

impl<'a> Batch<'a> {
    pub fn new(skeleton: &'a Skeleton, queries: &[Query], Tuning { steps, is_detailed, .. }: Tuning) -> Self {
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
                let pairs = skeleton.units[block.unit_range()].iter().filter_map(|unit| unit.pair);
                pairs.for_each(|pair| is_reached[skeleton.symbol_of(pair.unit)] = true);
                block.symbols.iter().for_each(|&symbol| is_reached[symbol as usize] = true);
            }
            is_needed
        });
        blocks.reverse();
        let sum_error = skeleton.sum_error(EXTRA_ROUNDINGS + 2 * skeleton.slabs.len());
        let slope = |unit: &Unit| Tuned { value: unit.chord().0.into(), usual_size: Wide::default() };
        let mut batch = Self {
            hull_planes: (steps >= 2).then(|| HullPlanes::new(skeleton, &blocks, units, queries)).flatten(),
            skeleton,
            blocks,
            inputs: (0..skeleton.inputs())
                .filter(|input| is_reached[1 + input] || !skeleton.slabs.is_empty())
                .collect(),
            objective,
            objective_errors: queries
                .iter()
                .map(|query| query.form.error + sum_error * query.form.size(&skeleton.ranges))
                .collect(),
            sum_error,
            boxes: skeleton.ranges[1..=skeleton.inputs()]
                .iter()
                .map(|range| [range.low.into(), range.high.into()])
                .collect(),
            positions: vec![Tuned::default(); skeleton.inputs()],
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
        for &ReluSplit { unit, phase, scale } in query.splits {
            let (unit, scale) = (unit as usize, if scale.is_normal() { scale.abs().into() } else { 1.0 });
            let sides = self.sides[unit].get_or_insert_with(|| Box::new(Sides::of(&self.skeleton.units[unit])));
            *if phase == Phase::On { &mut sides.low.0[lane] } else { &mut sides.high.0[lane] } = 0.0;
            (sides.chord.0[lane], sides.split.0[lane]) = (phase.slope(), phase.sign() * scale);
            self.parameters[unit].value.0[lane] = 0.0;
        }
        self.parameters.iter_mut().zip(query.warm).for_each(|(parameter, &warm)| parameter.value.0[lane] = warm.into());
    }

    #[inline(always)]
    pub fn sides(&self, unit: usize) -> Sides {
        match &self.sides[unit] {
            Some(sides) => **sides,
            None => Sides::of(&self.skeleton.units[unit]),
        }
    }

    /// Bounds every ReLU below by zero, as interval arithmetic does.
    pub fn flatten(&mut self) {
        self.parameters.iter_mut().for_each(|parameter| parameter.value = Wide::default());
        self.hull_planes = None;
    }

    pub fn kept_parameters(&self, lane: usize) -> Vec<f32> {
        self.kept_parameters.iter().map(|parameter| parameter.0[lane] as f32).collect()
    }

    pub fn branching_scores(&self, lane: usize) -> Vec<BranchingScore> {
        let mut scores: Vec<_> = (0..self.skeleton.units.len()).map(|unit| self.branching_score(unit, lane)).collect();
        let cap = heuristics::branching::POTENTIAL_CAP * scores.iter().fold(0.0, |most, score| score.actual.max(most));
        // A trace of each potential stays, to rank the units where nothing is actual.
        scores.iter_mut().for_each(|score| score.potential = score.potential.min(cap + 1e-6 * score.potential));
        scores
    }

    fn branching_score(&self, index: usize, lane: usize) -> BranchingScore {
        let (unit, symbol) = (&self.skeleton.units[index], self.skeleton.symbol_of(index));
        let (weight, height) = (self.weights[symbol][lane], self.skeleton.ranges[symbol].width());
        let is_unstable = self.sides[index].as_ref().is_none_or(|sides| sides.split.0[lane] == 0.0);
        let (potential, actual) = match unit {
            _ if !is_unstable => (0.0, 0.0),
            Unit { pair: Some(pair), .. } => (weight.abs() * pair.gap.radius(), weight.abs() * pair.gap.radius()),
            Unit { curve: Curve::Relu, bounds, .. } => {
                let (z, (_, height)) = (self.mean_arguments[index].0[lane], unit.chord());
                let under_chord = height * (1.0 - (z / bounds.high).max(z / bounds.low));
                let gain = self.hull_planes.as_ref().map_or(0.0, |planes| planes.mean_gain(index, lane));
                (weight.abs() * height, weight.max(0.0) * (under_chord - gain).max(0.0))
            }
            _ => (weight.abs() * height, 0.5 * weight.abs() * height),
        };
        BranchingScore { weight: weight as f32, is_unstable, potential: potential as f32, actual: actual as f32 }
    }
}
