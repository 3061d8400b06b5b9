//! The arguments of units, stored as matrices.

use std::{ops::Range, sync::OnceLock};

use crate::{
    heuristics,
    numeric::{LANES, Lanes, Product, Rows, padded},
};

/// The forms of consecutive units that do not depend on one another, as one matrix.
#[derive(Debug)]
pub struct Block {
    pub units: Vec<u32>,
    pub symbols: Vec<u32>,
    /// A row for each unit.
    pub coefficients: Vec<f64>,
    /// Made by the first backward sweep that needs it.
    pub hull: OnceLock<Hull>,
}

/// What the hull planes of a block's units are made of.
#[derive(Debug)]
pub struct Hull {
    /// How many of the block's symbols are inputs.
    pub inputs: usize,
    /// For each unit, a row of the magnitudes of its weights on those.
    pub magnitudes: Vec<f64>,
    pub extents: Vec<Extent>,
}

/// A unit's argument runs from `-below` to `above` by interval arithmetic. Its chord rests on tighter bounds.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub below: f64,
    pub above: f64,
    /// Whether a hull plane is likely to gain more than those looser ends lose.
    pub is_promising: bool,
}

impl Block {
    pub fn unit_range(&self) -> Range<usize> {
        self.units[0] as usize..self.units[0] as usize + self.units.len()
    }

    /// How many of its symbols are among a skeleton's `inputs`.
    pub fn input_count(&self, inputs: usize) -> usize {
        self.symbols.partition_point(|&symbol| symbol as usize <= inputs) - 1
    }

    /// The numbers that its hull may come to hold.
    pub fn hull_size(&self, inputs: usize) -> usize {
        if inputs < heuristics::inputs::FEWEST_FOR_HULL_PLANES {
            0
        } else {
            self.units.len() * (self.input_count(inputs) + 3)
        }
    }

    pub fn row(&self, unit: usize) -> &[f64] {
        &self.coefficients[(unit - self.units[0] as usize) * self.symbols.len()..][..self.symbols.len()]
    }

    /// Sets each unit's argument from the values of the symbols, in at least this many lanes.
    pub fn forward(&self, values: &[Lanes], arguments: &mut [Lanes], lanes: usize) {
        arguments[self.unit_range()].fill([0.0; LANES]);
        let right = Rows { data: values.as_flattened(), stride: LANES, chosen: &self.symbols };
        Product {
            left: &self.coefficients,
            left_steps: (self.symbols.len(), 1),
            right,
            targets: &self.units,
            width: padded(lanes),
        }
        .add_to(arguments.as_flattened_mut(), LANES);
    }

    /// Adds each unit's form, times its multiplier, to the weights of the symbols, in at least this many lanes.
    pub fn backward(&self, multipliers: &[Lanes], weights: &mut [Lanes], lanes: usize) {
        let right = Rows { data: multipliers.as_flattened(), stride: LANES, chosen: &self.units };
        Product {
            left: &self.coefficients,
            left_steps: (1, self.symbols.len()),
            right,
            targets: &self.symbols,
            width: padded(lanes),
        }
        .add_to(weights.as_flattened_mut(), LANES);
    }
}
