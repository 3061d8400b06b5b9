//! The state of up to sixteen queries, as sweeps go back and forth through a skeleton.

use super::{Blame, Curve, Query, Skeleton, Split, Tuning, Unit, facets::Facets, skeleton::Block};
use crate::numeric::{Interval, LANES, Lanes, Wide};

/// A ReLU's argument range in each lane.
#[derive(Clone, Copy)]
pub(super) struct Sides {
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
        Self { low: low.into(), high: high.into(), chord: (high / (high - low)).into(), split: 0.0.into() }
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
pub(super) struct Tuned {
    pub value: Wide,
    usual_pull: Wide,
}

impl Tuned {
    #[inline(always)]
    pub fn normalise(&mut self, pull: Wide, memory: f64) -> Wide {
        self.usual_pull.approach(pull.abs(), memory);
        pull / (self.usual_pull + 1e-300)
    }
}

/// Up to [`LANES`] queries on one skeleton.
pub(super) struct Batch<'a> {
    pub skeleton: &'a Skeleton,
    /// The blocks that the queries reach, in order.
    pub blocks: Vec<&'a Block>,
    pub inputs: Vec<usize>,
    pub objective: Vec<(usize, Lanes)>,
    /// The lower and upper end of each input's symbol.
    pub boxes: Vec<[Wide; 2]>,
    /// Where each input stands in its range, from -1 to 1.
    pub leanings: Vec<Tuned>,
    pub slab_multipliers: Vec<Wide>,
    pub facets: Option<Facets>,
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
                let twins = skeleton.units[block.unit_range()].iter().filter_map(|unit| unit.twin);
                twins.for_each(|twin| is_reached[skeleton.symbol_of(twin.unit)] = true);
                block.symbols.iter().for_each(|&symbol| is_reached[symbol as usize] = true);
            }
            is_needed
        });
        blocks.reverse();
        let has_splits = queries.iter().any(|query| !query.splits.is_empty());
        let slope = |unit: &Unit| Tuned { value: unit.slope.into(), usual_pull: Wide::default() };
        let mut batch = Self {
            facets: (steps >= 2).then(|| Facets::new(skeleton, &blocks, units, has_splits)).flatten(),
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
    pub fn sides(&self, unit: usize) -> Sides {
        match &self.sides[unit] {
            Some(sides) => **sides,
            None => Sides::of(&self.skeleton.units[unit]),
        }
    }

    /// Bounds every ReLU below by zero, as interval arithmetic does.
    pub fn flatten(&mut self) {
        self.parameters.iter_mut().for_each(|parameter| parameter.value = Wide::default());
        self.facets = None;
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
                let under_chord = height * (1.0 - (z / bounds.high).max(z / bounds.low));
                let relief = self.facets.as_ref().map_or(0.0, |facets| facets.mean_relief(index, lane));
                (weight.abs() * height, weight.max(0.0) * (under_chord - relief).max(0.0))
            }
            _ => (weight.abs() * height, 0.5 * weight.abs() * height),
        };
        Blame { weight: weight as f32, is_unstable, potential: potential as f32, actual: actual as f32 }
    }
}
