//! What is left of one or two networks over a region, once every stable neuron is folded away.
//!
//! This is an ImageStar whose predicate is kept exact. Its symbols are the constant 1, each free
//! input's distance from the image, and one for each unit. A unit is a neuron that stays nonlinear:
//! its argument `z` is a linear form in earlier symbols, and its symbol is `curve(z) - slope · z`.
//! Letting each symbol move freely in its range gives affine arithmetic.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::{Curve, Form, Slab, facets::Hull};
use crate::numeric::{Interval, LANES, Lanes, Product, Rows};

#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub curve: Curve,
    pub slope: f64,
    /// Holds `z`.
    pub bounds: Interval,
    /// How far `z` can be from its form.
    pub slop: f64,
    /// Bounds the sum of the magnitudes of the form's terms.
    pub size: f64,
    /// An index into [`Skeleton::layers`].
    pub layer: usize,
    pub twin: Option<Twin>,
}

/// Says that a unit's symbol is within `error` of `|scale|` times an earlier unit's.
#[derive(Clone, Copy, Debug)]
pub struct Twin {
    pub unit: usize,
    pub scale: f64,
    pub error: f64,
}

/// The forms of consecutive units that do not depend on one another, as one matrix.
#[derive(Debug)]
pub(super) struct Block {
    pub units: Vec<u32>,
    pub symbols: Vec<u32>,
    /// A row for each unit.
    pub coefficients: Vec<f64>,
    /// Made by the first sweep that needs it.
    pub hull: OnceLock<Hull>,
}

#[derive(Clone, Debug)]
pub struct Skeleton {
    /// The image's value of each free input.
    pub centre: Vec<f64>,
    /// The box over which all of this holds.
    pub region: Vec<Interval>,
    /// Cuts across the box. All of this holds only inside them.
    pub slabs: Vec<Slab>,
    /// The range of each symbol.
    pub ranges: Vec<Interval>,
    pub units: Vec<Unit>,
    pub layers: Vec<Arc<str>>,
    pub outputs: Vec<Form>,
    pub(super) blocks: Vec<Arc<Block>>,
    /// Runs of blocks that depend only on earlier runs.
    pub(super) stages: Vec<Range<usize>>,
}

impl Block {
    pub fn unit_range(&self) -> Range<usize> {
        self.units[0] as usize..self.units[0] as usize + self.units.len()
    }

    pub fn row(&self, unit: usize) -> &[f64] {
        &self.coefficients[(unit - self.units[0] as usize) * self.symbols.len()..][..self.symbols.len()]
    }

    /// Sets each unit's argument from the values of the symbols.
    pub fn forward(&self, values: &[Lanes], arguments: &mut [Lanes]) {
        arguments[self.unit_range()].fill([0.0; LANES]);
        let right = Rows { data: values.as_flattened(), stride: LANES, chosen: &self.symbols };
        Product {
            left: &self.coefficients,
            left_steps: (self.symbols.len(), 1),
            right,
            targets: &self.units,
            width: LANES,
        }
        .add_to(arguments.as_flattened_mut(), LANES);
    }

    /// Adds each unit's form, times its multiplier, to the weights of the symbols.
    pub fn backward(&self, multipliers: &[Lanes], weights: &mut [Lanes]) {
        let right = Rows { data: multipliers.as_flattened(), stride: LANES, chosen: &self.units };
        Product {
            left: &self.coefficients,
            left_steps: (1, self.symbols.len()),
            right,
            targets: &self.symbols,
            width: LANES,
        }
        .add_to(weights.as_flattened_mut(), LANES);
    }
}

/// Every symbol and every unit's argument at some points.
#[derive(Default)]
pub struct Evaluation {
    pub(super) values: Vec<Lanes>,
    pub(super) arguments: Vec<Lanes>,
}

impl Evaluation {
    pub fn of(&self, form: &Form) -> Lanes {
        let mut sums = [0.0; LANES];
        let right = Rows { data: self.values.as_flattened(), stride: LANES, chosen: &form.symbols };
        Product { left: &form.coefficients, left_steps: (0, 1), right, targets: &[0], width: LANES }
            .add_to(&mut sums, 0);
        sums
    }
}

impl Skeleton {
    pub fn new(centre: Vec<f64>, region: Vec<Interval>) -> Self {
        let offsets = region.iter().zip(&centre).map(|(&range, &centre)| range - Interval::point(centre));
        let ranges = [Interval::point(1.0)].into_iter().chain(offsets).collect();
        Self {
            centre,
            region,
            ranges,
            slabs: Vec::new(),
            units: Vec::new(),
            layers: Vec::new(),
            outputs: Vec::new(),
            blocks: Vec::new(),
            stages: Vec::new(),
        }
    }

    pub fn inputs(&self) -> usize {
        self.centre.len()
    }

    pub fn symbol_of(&self, unit: usize) -> usize {
        1 + self.inputs() + unit
    }

    fn block_of(&self, unit: usize) -> &Block {
        &self.blocks[self.blocks.partition_point(|block| block.unit_range().end <= unit)]
    }

    /// The symbols and coefficients of a unit's argument.
    pub fn argument(&self, unit: usize) -> (&[u32], &[f64]) {
        let block = self.block_of(unit);
        (&block.symbols, block.row(unit))
    }

    /// The multiply-adds of one sweep, for each lane.
    pub fn work(&self) -> usize {
        self.blocks.iter().map(|block| block.coefficients.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        let hulls: usize = self.blocks.iter().map(|block| block.hull_size(self)).sum();
        8 * (self.work() + hulls + self.units.len() * 20 + self.ranges.len() * (4 + 2 * self.outputs.len()))
    }

    /// Runs the skeleton on points, given as a row of lanes for each input.
    pub fn evaluate(&self, points: &[Lanes]) -> Evaluation {
        let offsets = points.iter().zip(&self.centre).map(|(lanes, centre)| lanes.map(|value| value - centre));
        let mut evaluation =
            Evaluation { values: [[1.0; LANES]].into_iter().chain(offsets).collect(), arguments: Vec::new() };
        self.extend(&mut evaluation);
        evaluation
    }

    /// Takes in the units added since the evaluation was made.
    pub(super) fn extend(&self, Evaluation { values, arguments }: &mut Evaluation) {
        let known = arguments.len();
        arguments.resize(self.units.len(), [0.0; LANES]);
        for block in self.blocks.iter().filter(|block| block.unit_range().start >= known) {
            block.forward(values, arguments);
            values.extend(block.unit_range().map(|unit| match self.units[unit] {
                Unit { curve: Curve::Relu, slope, .. } => arguments[unit].map(|z| z.max(0.0) - slope * z),
                Unit { curve, slope, .. } => arguments[unit].map(|z| curve.value(z) - slope * z),
            }));
        }
    }

    /// The gradient of each lane's form at that lane's point, as a row of lanes for each input.
    pub fn gradient(&self, at: &Evaluation, forms: &[&Form]) -> Vec<Lanes> {
        let mut weights = vec![[0.0; LANES]; self.ranges.len()];
        for (lane, form) in forms.iter().enumerate() {
            form.terms().for_each(|(symbol, coefficient)| weights[symbol][lane] = coefficient);
        }
        let mut multipliers = vec![[0.0; LANES]; self.units.len()];
        for block in self.blocks.iter().rev() {
            for unit in block.unit_range() {
                let (Unit { curve, slope, .. }, weight) = (self.units[unit], weights[self.symbol_of(unit)]);
                multipliers[unit] =
                    std::array::from_fn(|lane| weight[lane] * (curve.derivative(at.arguments[unit][lane]) - slope));
            }
            block.backward(&multipliers, &mut weights);
        }
        weights[1..=self.inputs()].to_vec()
    }
}
