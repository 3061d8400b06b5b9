//! Runs a skeleton on points, to look for witnesses. Nothing here is proved.

use super::{curve::Curve, form::Form, image_star::Skeleton, unit::Unit};
use crate::numeric::{LANES, Lanes, Product, Rows};

/// Every symbol and every unit's argument at some points.
#[derive(Default)]
pub struct Evaluation {
    pub values: Vec<Lanes>,
    pub arguments: Vec<Lanes>,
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
    /// Runs the skeleton on points, given as a row of lanes for each input. Only the first `count` matter.
    pub fn evaluate(&self, points: &[Lanes], count: usize) -> Evaluation {
        let offsets = points.iter().zip(&self.centre).map(|(lanes, centre)| lanes.map(|value| value - centre));
        let mut values: Vec<_> = [[1.0; LANES]].into_iter().chain(offsets).collect();
        let mut arguments = vec![[0.0; LANES]; self.units.len()];
        for block in &self.blocks {
            block.forward(&values, &mut arguments, count);
            values.extend(block.unit_range().map(|unit| match self.units[unit] {
                Unit { curve: Curve::Relu, slope, .. } => arguments[unit].map(|z| z.max(0.0) - slope * z),
                Unit { curve, slope, .. } => arguments[unit].map(|z| curve.value(z) - slope * z),
            }));
        }
        Evaluation { values, arguments }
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
            block.backward(&multipliers, &mut weights, forms.len());
        }
        weights[1..=self.inputs()].to_vec()
    }
}
