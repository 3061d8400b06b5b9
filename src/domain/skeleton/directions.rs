//! The directions in which most neurons move, by principal components. They only suggest splits.

use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::{image_star::Skeleton, slab::Slab};
use crate::numeric::rounding::TINY;

/// Enough steps of power iteration to part the leading directions.
const POWER_STEPS: usize = 30;

impl Skeleton {
    /// How a unit's argument moves with each input that it names.
    pub fn input_slopes(&self, unit: usize) -> impl Iterator<Item = (usize, f64)> {
        let (symbols, weights) = self.argument(unit);
        let terms = symbols.iter().zip(weights).skip(1).map(|(&symbol, &weight)| (symbol as usize - 1, weight));
        let fitted = self.fitted_slopes.get(unit * self.inputs()..(unit + 1) * self.inputs());
        let terms = terms.take_while(|&(input, _)| input < self.inputs());
        terms.map(move |(input, weight)| (input, fitted.map_or(weight, |fitted| fitted[input])))
    }

    /// Slabs around the whole box, along the principal directions of the units' slopes.
    pub fn principal_slabs(&self, count: usize) -> Vec<Slab> {
        let widths = Array1::from_iter(self.region.iter().map(|range| range.width()));
        let mut slopes = Array2::zeros((self.units.len(), self.inputs()));
        for (unit, mut row) in slopes.rows_mut().into_iter().enumerate() {
            self.input_slopes(unit).for_each(|(input, slope)| row[input] = slope * widths[input]);
            row /= row.dot(&row).sqrt() + TINY;
        }
        let mut moments = slopes.t().dot(&slopes);
        let slab = |_| {
            let mut vector = Array1::from_shape_fn(self.inputs(), |input| 1.0 + (input as f64).sin());
            for _ in 0..POWER_STEPS {
                vector = moments.dot(&vector);
                vector /= vector.dot(&vector).sqrt();
            }
            let strength = vector.dot(&moments.dot(&vector));
            moments -= &Array2::from_shape_fn(moments.dim(), |(i, j)| strength * vector[i] * vector[j]);
            let direction: Arc<[f64]> = vector
                .iter()
                .zip(&widths)
                .map(|(along, &width)| if width > 0.0 { along / width } else { 0.0 })
                .collect();
            // Each unit has length 1, so a weaker direction does not even serve one.
            (strength > 1.0).then(|| Slab { range: Slab::across(&direction, &self.ranges[1..]), direction })
        };
        (0..count).map_while(slab).collect()
    }
}
