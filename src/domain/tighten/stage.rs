//! Adds a layer's neurons to a skeleton: tightens their bounds, and keeps those still nonlinear.

use std::sync::{Arc, OnceLock};

use super::candidate::{Candidate, Relaxation, Tightening};
use crate::{
    domain::{
        Budget, Halt,
        backward::Query,
        skeleton::{Block, Curve, Form, Pair, Phase, Skeleton, Unit, places, union},
    },
    heuristics,
    numeric::Interval,
};

impl Skeleton {
    /// Adds neurons that do not depend on one another.
    pub fn add_stage(
        &mut self,
        mut candidates: Vec<Candidate>,
        layer: usize,
        tightening: Tightening,
        budget: Budget,
    ) -> Result<Vec<Relaxation>, Halt> {
        for candidates in candidates.chunks_mut(256) {
            budget.check_time()?;
            candidates
                .iter_mut()
                .for_each(|candidate| candidate.bounds = candidate.bounds.meet(candidate.form.range(&self.ranges)));
        }
        // Each candidate has two ends, and a step sweeps there and back. A unit costs about 8 multiply-adds itself.
        let sweeps = tightening.work / (4 * candidates.len() * (self.work() + 8 * self.ranges.len()) + 1) as f64;
        let steps = tightening.steps.map_or(0, |steps| steps.min(sweeps as usize));
        let pairs = self.pair_up(&mut candidates, budget)?;
        if steps > 0 {
            self.tighten(&mut candidates, &pairs, steps, budget)?;
        }
        let (mut relaxations, mut kept) = (Vec::with_capacity(candidates.len()), Vec::new());
        for (candidate, pair) in candidates.into_iter().zip(pairs) {
            let Candidate { form, curve, bounds, .. } = candidate;
            if !bounds.is_finite() {
                return Err(Halt::Overflow);
            }
            if let Some(line) = curve.as_line(bounds) {
                relaxations.push(Relaxation::line(line));
                if let (Some(stable), Curve::Relu) = (&mut self.stable_relus, curve) {
                    stable.push((form.into(), if line.0 > 0.0 { Phase::On } else { Phase::Off }));
                }
                continue;
            }
            let slope = pair.map_or_else(|| curve.slope(bounds), |pair| self.pair_slope(pair.unit, pair.scale));
            relaxations.push(Relaxation { slope, constant: 0.0, symbol: Some(self.ranges.len() as u32) });
            let size = form.size(&self.ranges);
            self.push(Unit { curve, slope, bounds, form_error: form.error, size, layer, pair });
            kept.push(form);
        }
        if self.units.iter().filter(|unit| unit.curve.is_piecewise()).nth(tightening.most_units).is_some() {
            return Err(Halt::Crowded);
        }
        self.store(&kept, budget)?;
        Ok(relaxations)
    }

    /// Bounds the nearer end first, since that may show the neuron stable and spare the other.
    fn tighten(
        &self,
        candidates: &mut [Candidate],
        pairs: &[Option<Pair>],
        steps: usize,
        budget: Budget,
    ) -> Result<(), Halt> {
        // Without slabs, only the width that earlier units add can be won back.
        let is_loose = |candidate: &Candidate| {
            let terms = candidate.form.terms().filter(|&(symbol, _)| symbol > self.inputs());
            terms.map(|(symbol, coefficient)| coefficient.abs() * self.ranges[symbol].width()).sum::<f64>()
                > heuristics::forward::LEAST_TIGHTENED_SHARE * candidate.bounds.width()
        };
        let mut open: Vec<(usize, usize)> = (candidates.iter().enumerate())
            .filter(|(_, candidate)| candidate.bounds.is_finite() && (!self.slabs.is_empty() || is_loose(candidate)))
            // A partner has given its bounds already.
            .filter(|&(index, _)| pairs[index].is_none())
            .map(|(index, candidate)| (index, usize::from(candidate.bounds.middle() > 0.0)))
            .collect();
        for _ in 0..2 {
            open.retain(|&(index, _)| candidates[index].curve.as_line(candidates[index].bounds).is_none());
            let queries: Vec<_> =
                open.iter().map(|&(index, side)| Query::new(&candidates[index].form, [1.0, -1.0][side])).collect();
            let tops = self.upper_bounds(&queries, steps, budget)?;
            for ((index, side), top) in open.iter_mut().zip(tops) {
                let bounds = &mut candidates[*index].bounds;
                *bounds = bounds.meet(Interval::at_most(top).times([1.0, -1.0][*side]));
                *side = 1 - *side;
            }
        }
        Ok(())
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
