//! Adds a layer's neurons to a skeleton: tightens their bounds, and keeps those still nonlinear.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::{
    Budget, Curve, Form, Halt, Query, Skeleton, Tuning, Unit,
    form::{places, union},
    skeleton::{Block, Twin},
};
use crate::numeric::{Interval, LANES, rounding::inflate};

/// How hard to work on each neuron's bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    /// Steps of slope optimisation, or none for plain affine arithmetic.
    pub steps: Option<usize>,
    /// The most multiply-adds to spend on one layer. Large layers get fewer steps.
    pub work: f64,
    /// Counts only the units that a smaller box could do without.
    pub most_units: usize,
}

impl Effort {
    pub const AFFINE: Self = Self { steps: None, work: 0.0, most_units: usize::MAX };
}

/// A neuron that may be nonlinear over the box.
pub(super) struct Candidate {
    pub form: Form,
    pub curve: Curve,
    /// What is already known of its argument.
    pub bounds: Interval,
    /// An earlier unit whose argument, times this scale, may be nearly the same.
    pub partner: Option<(usize, f64)>,
}

/// A neuron's output: `slope · z + constant`, plus its symbol if it has one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fate {
    pub slope: f64,
    pub constant: f64,
    pub symbol: Option<u32>,
}

impl Fate {
    pub fn line((slope, constant): (f64, f64)) -> Self {
        Self { slope, constant, symbol: None }
    }
}

impl Skeleton {
    /// Adds neurons that do not depend on one another.
    pub(super) fn add_stage(
        &mut self,
        mut candidates: Vec<Candidate>,
        layer: usize,
        effort: Effort,
        budget: Budget,
    ) -> Result<Vec<Fate>, Halt> {
        for candidates in candidates.chunks_mut(256) {
            budget.check_time()?;
            candidates
                .iter_mut()
                .for_each(|candidate| candidate.bounds = candidate.bounds.meet(candidate.form.range(&self.ranges)));
        }
        let sweeps = effort.work / (4 * candidates.len() * (self.work() + 8 * self.ranges.len()) + 1) as f64;
        if let Some(steps) = effort.steps.map(|steps| steps.min(sweeps as usize)).filter(|&steps| steps > 0) {
            self.tighten(&mut candidates, steps, budget)?;
        }
        let twins = self.confirm_twins(&mut candidates, effort, budget)?;
        let (mut fates, mut kept) = (Vec::with_capacity(candidates.len()), Vec::new());
        for (candidate, twin) in candidates.into_iter().zip(twins) {
            let Candidate { form, curve, bounds, .. } = candidate;
            if !bounds.is_finite() {
                return Err(Halt::Overflow);
            }
            if let Some(line) = curve.as_line(bounds) {
                fates.push(Fate::line(line));
                continue;
            }
            let slope = twin.map_or_else(|| curve.slope(bounds), |twin| self.twin_slope(twin));
            let shared = twin.map_or(0.0, |Twin { unit, scale, error }| {
                scale.abs() * self.ranges[self.symbol_of(unit)].magnitude() + error
            });
            let size = inflate(form.size(&self.ranges).max(bounds.magnitude()) + shared);
            fates.push(Fate { slope, constant: 0.0, symbol: Some(self.ranges.len() as u32) });
            self.units.push(Unit { curve, slope, bounds, slop: form.slop, size, layer, twin });
            self.ranges.push(curve.residual(slope, bounds));
            kept.push(form);
        }
        if self.units.iter().filter(|unit| unit.curve.is_piecewise()).nth(effort.most_units).is_some() {
            return Err(Halt::Crowded);
        }
        self.store(&kept, budget)?;
        Ok(fates)
    }

    /// Bounds the nearer end first, since that may show the neuron stable and spare the other.
    fn tighten(&self, candidates: &mut [Candidate], steps: usize, budget: Budget) -> Result<(), Halt> {
        // Without slabs, only the width that earlier units add can be won back.
        let is_loose = |candidate: &Candidate| {
            let terms = candidate.form.terms().filter(|&(symbol, _)| symbol > self.inputs());
            terms.map(|(symbol, coefficient)| coefficient.abs() * self.ranges[symbol].width()).sum::<f64>()
                > 0.03 * candidate.bounds.width()
        };
        let mut open: Vec<(usize, usize)> = (candidates.iter().enumerate())
            .filter(|(_, candidate)| candidate.bounds.is_finite() && (!self.slabs.is_empty() || is_loose(candidate)))
            .map(|(index, candidate)| (index, usize::from(candidate.bounds.middle() > 0.0)))
            .collect();
        for _ in 0..2 {
            open.retain(|&(index, _)| candidates[index].curve.as_line(candidates[index].bounds).is_none());
            let queries: Vec<_> =
                open.iter().map(|&(index, side)| Query::new(&candidates[index].form, [1.0, -1.0][side])).collect();
            let tops = self.tops(&queries, steps, budget)?;
            for ((index, side), top) in open.iter_mut().zip(tops) {
                let bounds = &mut candidates[*index].bounds;
                *bounds = bounds.meet(Interval::new(f64::NEG_INFINITY, top).times([1.0, -1.0][*side]));
                *side = 1 - *side;
            }
        }
        Ok(())
    }

    /// A bound on each query, found on all threads.
    pub fn tops(&self, queries: &[Query], steps: usize, budget: Budget) -> Result<Vec<f64>, Halt> {
        let numbers = 12 * LANES * self.ranges.len();
        budget.check_numbers(if queries.is_empty() { 0 } else { numbers })?;
        // Neither more batches at once than fit the memory, nor threads for very little work.
        let at_once = (budget.memory / (8 * numbers)).max(1);
        let shortest = (queries.len().div_ceil(LANES) / at_once).max(100_000 / (self.work() + 1000));
        let batches = queries.par_chunks(LANES).with_min_len(shortest).map(|queries| {
            budget.check_time()?;
            Ok(self.maximise(queries, Tuning::quick(steps.min(budget.most_steps()))))
        });
        Ok(batches.collect::<Result<Vec<_>, Halt>>()?.into_iter().flatten().map(|answer| answer.plane.top).collect())
    }

    /// Packs the newest units' forms into blocks, joining neighbours while that adds few zeros.
    fn store(&mut self, forms: &[Form], budget: Budget) -> Result<(), Halt> {
        let (first_block, mut first_unit) = (self.blocks.len(), self.units.len() - forms.len());
        let mut rest = forms;
        while let [first, ..] = rest {
            budget.check_time()?;
            let (mut symbols, mut count, mut filled) = (first.symbols.to_vec(), 0, 0);
            for run in rest.chunk_by(|a, b| Arc::ptr_eq(&a.symbols, &b.symbols)) {
                let joined = union([&symbols[..], &run[0].symbols]);
                let entries = filled + run.len() * run[0].symbols.len();
                // A block costs about as much to start as one more row.
                if count > 0 && (count + run.len()) * joined.len() > entries + entries / 8 + run[0].symbols.len() {
                    break;
                }
                (symbols, count, filled) = (joined, count + run.len(), entries);
            }
            let mut coefficients = vec![0.0; count * symbols.len()];
            for (form, row) in rest.iter().zip(coefficients.chunks_mut(symbols.len())) {
                places(&form.symbols, &symbols)
                    .zip(&form.coefficients)
                    .for_each(|(place, &coefficient)| row[place as usize] = coefficient);
            }

            let units = (first_unit as u32..(first_unit + count) as u32).collect();
            self.blocks.push(Arc::new(Block { units, symbols, coefficients, hull: OnceLock::new() }));
            (rest, first_unit) = (&rest[count..], first_unit + count);
        }
        if self.blocks.len() > first_block {
            self.stages.push(first_block..self.blocks.len());
        }
        Ok(())
    }
}
