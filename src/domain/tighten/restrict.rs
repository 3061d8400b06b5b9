//! Rebuilds a skeleton over part of its box, where fewer units are nonlinear.

use std::{collections::HashMap, sync::Arc};

use super::candidate::{Candidate, Partner, Relaxation, Tightening};
use crate::{
    domain::{
        Budget, Halt,
        skeleton::{Curve, Phase, Skeleton, Slab, Substitution},
    },
    numeric::Interval,
};

/// What became of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restricted {
    Unit(usize),
    Stable(Phase),
}

impl Restricted {
    pub fn unit(self) -> Option<usize> {
        if let Self::Unit(unit) = self { Some(unit) } else { None }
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
        tightening: Tightening,
        budget: Budget,
    ) -> Result<(Self, Vec<Restricted>), Halt> {
        budget.check_numbers(2 * self.restriction_size())?;
        let mut child = Self { layers: self.layers.clone(), ..self.empty_over(part, slabs) };
        let mut substitution = Substitution::in_symbols(self, &child.ranges);
        let mut restricted: Vec<Restricted> = Vec::with_capacity(self.units.len());
        // The arguments of the ReLUs that have turned stable, if they may be partners.
        let (mut stable, has_pairs) = (HashMap::new(), self.units.iter().any(|unit| unit.pair.is_some()));
        for stage in &self.stages {
            budget.check_time()?;
            let units = &self.units[restricted.len()..];
            let forms: Vec<_> = (self.blocks[stage.clone()].iter())
                .flat_map(|block| {
                    let errors = block.unit_range().map(|unit| self.units[unit].form_error).collect();
                    substitution.apply(&block.symbols, &block.coefficients, errors, child.ranges.len())
                })
                .collect();
            let candidates = forms.iter().zip(units).map(|(form, unit)| {
                let partner = unit.pair.and_then(|pair| match restricted[pair.unit] {
                    Restricted::Unit(unit) => Some((Partner::Unit(unit), pair.scale)),
                    Restricted::Stable(phase) => {
                        Some((Partner::Stable(stable.get(&pair.unit).cloned()?, phase), pair.scale))
                    }
                });
                Candidate { form: form.clone(), curve: unit.curve, bounds: unit.bounds, partner }
            });
            let relaxations = child.add_stage(candidates.collect(), units[0].layer, tightening, budget)?;
            for ((unit, form), Relaxation { slope, constant, symbol }) in units.iter().zip(forms).zip(relaxations) {
                substitution.push(slope - unit.slope, &form, (constant, symbol), 0.0, &child.ranges);
                if has_pairs && symbol.is_none() && unit.curve == Curve::Relu {
                    stable.insert(restricted.len(), Arc::new(form));
                }
                restricted.push(match symbol {
                    Some(symbol) => Restricted::Unit(symbol as usize - child.symbol_of(0)),
                    None => Restricted::Stable(if slope > 0.0 { Phase::On } else { Phase::Off }),
                });
            }
        }
        child.outputs = substitution.rewrite_all(&self.outputs, child.ranges.len());
        Ok((child, restricted))
    }
}
