//! The skeleton itself.
//!
//! Its symbols are the constant 1, each free input's distance from the image, and one for each unit.

use std::{ops::Range, sync::Arc};

use super::{
    block::Block,
    form::Form,
    slab::Slab,
    unit::{Pair, Phase, Unit},
};
use crate::{
    heuristics::Shortcuts,
    numeric::{
        Interval,
        rounding::{gamma, inflate},
    },
};

/// For each pixel of a max pool that has forms, and each channel: the cell of its window that it starts from.
pub type PoolLeaders = Arc<[Vec<u32>]>;

#[derive(Clone, Debug)]
pub struct Skeleton {
    /// The image's value of each free input.
    pub centre: Vec<f64>,
    /// The box over which all of this holds.
    pub region: Vec<Interval>,
    /// All of this holds only inside these.
    pub slabs: Vec<Slab>,
    /// The range of each symbol.
    pub ranges: Vec<Interval>,
    pub units: Vec<Unit>,
    pub layers: Vec<Arc<str>>,
    pub outputs: Vec<Form>,
    pub blocks: Vec<Arc<Block>>,
    /// Runs of blocks that depend only on earlier runs.
    pub stages: Vec<Range<usize>>,
    /// If known, a row for each unit: how its argument moves with each input, as fitted to true runs.
    pub fitted_slopes: Vec<f64>,
    pub shortcuts: Arc<Shortcuts>,
    /// If they are being kept: the ReLUs that only tightening showed stable. A near copy's are then as stable.
    pub stable_relus: Option<Vec<(Arc<Form>, Phase)>>,
    /// Until the variant's pass: the leaders of each of the original's max pools.
    pub pool_leaders: Vec<PoolLeaders>,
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
            fitted_slopes: Vec::new(),
            shortcuts: Arc::default(),
            stable_relus: None,
            pool_leaders: Vec::new(),
        }
    }

    pub fn inputs(&self) -> usize {
        self.centre.len()
    }

    pub fn symbol_of(&self, unit: usize) -> usize {
        1 + self.inputs() + unit
    }

    /// Adds a unit and its symbol. Its `size` need only be that of its form's terms.
    pub fn push(&mut self, unit: Unit) {
        // A sweep may move the unit's weight to its partner, which rounds by a share of this.
        let shared = unit.pair.map_or(0.0, |Pair { unit, scale, lines: [below, above], .. }| {
            scale.abs() * self.ranges[self.symbol_of(unit)].magnitude() + below.1.abs().max(above.1.abs())
        });
        self.ranges.push(unit.curve.residual(unit.slope, unit.bounds));
        self.units.push(Unit { size: inflate(unit.size.max(unit.bounds.magnitude()) + shared), ..unit });
    }

    fn block_of(&self, unit: usize) -> &Block {
        &self.blocks[self.blocks.partition_point(|block| block.unit_range().end <= unit)]
    }

    /// The symbols and coefficients of a unit's argument.
    pub fn argument(&self, unit: usize) -> (&[u32], &[f64]) {
        let block = self.block_of(unit);
        (&block.symbols, block.row(unit))
    }

    /// Bounds the relative error of a sum with a term for each symbol, and `steps` more roundings.
    pub fn sum_error(&self, steps: usize) -> f64 {
        gamma(self.ranges.len() + steps)
    }

    /// The multiply-adds of one sweep, for each lane.
    pub fn work(&self) -> usize {
        self.blocks.iter().map(|block| block.coefficients.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        let hulls: usize = self.blocks.iter().map(|block| block.hull_size(self.inputs())).sum();
        let stable: usize = self.stable_relus.iter().flatten().map(|(form, _)| form.coefficients.len()).sum();
        let by_symbol = self.ranges.len() * (4 + 2 * self.outputs.len());
        8 * (self.work() + hulls + stable + by_symbol + self.fitted_slopes.len()) + size_of_val(&self.units[..])
    }

    /// A copy as it was when it had this many units and layers.
    pub fn prefix(&self, units: usize, layers: usize) -> Self {
        let blocks: Vec<_> = self.blocks.iter().take_while(|block| block.unit_range().end <= units).cloned().collect();
        Self {
            ranges: self.ranges[..self.symbol_of(units)].into(),
            units: self.units[..units].into(),
            layers: self.layers[..layers].into(),
            stages: self.stages.iter().filter(|stage| stage.end <= blocks.len()).cloned().collect(),
            blocks,
            ..self.empty_over(&self.region, &self.slabs)
        }
    }

    /// One with no units, over a part of this one's box.
    pub fn empty_over(&self, part: &[Interval], slabs: &[Slab]) -> Self {
        Self { slabs: slabs.into(), shortcuts: self.shortcuts.clone(), ..Self::new(self.centre.clone(), part.into()) }
    }
}
