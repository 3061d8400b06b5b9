//! Rebuilds a skeleton over part of its box, where fewer units are nonlinear.

use std::sync::Arc;

use super::{Budget, Effort, Form, Halt, Skeleton, Slab, grow::Candidate};
use crate::numeric::{
    Interval, Product, Rows,
    rounding::{gamma, inflate},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    Unit(usize),
    Stable { is_on: bool },
}

impl Moved {
    pub fn unit(self) -> Option<usize> {
        if let Self::Unit(unit) = self { Some(unit) } else { None }
    }
}

/// Each of the old symbols as a form in the new ones.
struct Substitution {
    rows: Vec<f64>,
    stride: usize,
    /// The error that a unit weight on each old symbol brings, its share of rounding included.
    doubts: Vec<f64>,
    /// The first new unit's symbol that each row holds. Rows of the variant skip the original's.
    firsts: Vec<usize>,
    inputs: usize,
}

impl Substitution {
    /// Rewrites forms that share their old symbols, given as rows of coefficients.
    fn apply(
        &self,
        symbols: &[u32],
        coefficients: &[f64],
        slops: impl Iterator<Item = f64>,
        known: usize,
    ) -> Vec<Form> {
        let first = symbols.iter().map(|&symbol| self.firsts[symbol as usize]).min().unwrap_or(known).min(known);
        let new_symbols: Arc<[u32]> = (0..=self.inputs).chain(first..known).map(|symbol| symbol as u32).collect();
        let targets: Vec<u32> = (0..(coefficients.len() / symbols.len()) as u32).collect();
        let mut out = vec![0.0; targets.len() * new_symbols.len()];
        for (from, to, width) in [(0, 0, 1 + self.inputs), (first, 1 + self.inputs, known - first)] {
            let right = Rows { data: &self.rows[from..], stride: self.stride, chosen: symbols };
            Product { left: coefficients, left_steps: (symbols.len(), 1), right, targets: &targets, width }
                .add_to(&mut out[to..], new_symbols.len());
        }
        let rows = out.chunks(new_symbols.len()).zip(coefficients.chunks(symbols.len())).zip(slops);
        rows.map(|((new, old), slop)| {
            let doubt: f64 =
                old.iter().zip(symbols).map(|(weight, &symbol)| weight.abs() * self.doubts[symbol as usize]).sum();
            Form { symbols: new_symbols.clone(), coefficients: new.into(), slop: inflate(slop + doubt) }
        })
        .collect()
    }
}

impl Skeleton {
    /// Bounds the numbers that [`Self::restrict`] holds. It leaves room for a second one beside it.
    pub fn restriction_size(&self) -> usize {
        self.ranges.len().pow(2) + self.work()
    }

    /// The slabs lie within any that this skeleton has. Also says what became of each unit.
    pub fn restrict(
        &self,
        part: &[Interval],
        slabs: &[Slab],
        effort: Effort,
        budget: Budget,
    ) -> Result<(Self, Vec<Moved>), Halt> {
        let (stride, share) = (self.ranges.len(), gamma(self.ranges.len() + 8));
        budget.check_numbers(2 * self.restriction_size())?;
        let mut child =
            Self { layers: self.layers.clone(), slabs: slabs.into(), ..Self::new(self.centre.clone(), part.into()) };
        let mut substitution = Substitution {
            rows: vec![0.0; self.ranges.len() * stride],
            stride,
            doubts: child.ranges.iter().map(|range| share * range.magnitude()).collect(),
            firsts: vec![usize::MAX; child.ranges.len()],
            inputs: self.inputs(),
        };
        (0..=self.inputs()).for_each(|symbol| substitution.rows[symbol * stride + symbol] = 1.0);
        let mut moved: Vec<Moved> = Vec::with_capacity(self.units.len());
        for stage in &self.stages {
            budget.check_time()?;
            let first = moved.len();
            let forms: Vec<_> = (self.blocks[stage.clone()].iter())
                .flat_map(|block| {
                    let slops = block.unit_range().map(|unit| self.units[unit].slop);
                    substitution.apply(&block.symbols, &block.coefficients, slops, child.ranges.len())
                })
                .collect();
            let candidates = forms.iter().zip(&self.units[first..]).map(|(form, unit)| {
                let partner = unit.twin.and_then(|twin| Some((moved[twin.unit].unit()?, twin.scale)));
                Candidate { form: form.clone(), curve: unit.curve, bounds: unit.bounds, partner }
            });
            let fates = child.add_stage(candidates.collect(), self.units[first].layer, effort, budget)?;
            for (unit, (form, fate)) in (first..).zip(forms.iter().zip(fates)) {
                let change = fate.slope - self.units[unit].slope;
                let row = &mut substitution.rows[self.symbol_of(unit) * stride..][..stride];
                form.terms().for_each(|(symbol, coefficient)| row[symbol] = change * coefficient);
                row[0] += fate.constant;
                let symbol = fate.symbol.map(|symbol| symbol as usize);
                symbol.into_iter().for_each(|symbol| row[symbol] = 1.0);
                let own_size = fate.constant.abs() + symbol.map_or(0.0, |symbol| child.ranges[symbol].magnitude());
                substitution
                    .doubts
                    .push(change.abs() * (form.slop + share * form.size(&child.ranges)) + share * own_size);
                let inherited = form.symbols.get(1 + self.inputs()).map(|&symbol| symbol as usize);
                substitution.firsts.push(inherited.or(symbol).unwrap_or(usize::MAX));
                moved.push(symbol.map_or(Moved::Stable { is_on: fate.slope > 0.0 }, |symbol| {
                    Moved::Unit(symbol - child.symbol_of(0))
                }));
            }
        }
        let rewrite = |form: &Form| {
            substitution.apply(&form.symbols, &form.coefficients, [form.slop].into_iter(), child.ranges.len())
        };
        child.outputs = self.outputs.iter().flat_map(rewrite).collect();
        Ok((child, moved))
    }
}
