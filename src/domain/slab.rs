//! Cuts across a box, along the few directions in which most neurons move.
//!
//! Neighbouring inputs act on a network mostly together, so halving their weighted sum narrows the
//! neurons far more than halving any one of them.

use std::sync::Arc;

use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use super::Skeleton;
use crate::numeric::{Interval, Lanes, Wide};

/// The inputs whose distances from the image, weighted by `direction`, sum to within `range`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slab {
    pub direction: Arc<[f64]>,
    pub range: Interval,
}

impl Slab {
    /// The range of the weighted sum over a box of the inputs' symbols.
    pub fn across(direction: &[f64], symbols: &[Interval]) -> Interval {
        direction.iter().zip(symbols).fold(Interval::point(0.0), |sum, (&weight, range)| sum + range.times(weight))
    }

    pub fn holds(&self, centre: &[f64], point: &[f32]) -> bool {
        let terms = self.direction.iter().zip(point).zip(centre);
        self.range.contains(terms.map(|((weight, &value), centre)| weight * (f64::from(value) - centre)).sum())
    }

    /// The largest value of `multiplier` times the weighted sum.
    #[inline(always)]
    pub(super) fn top(&self, multiplier: Wide) -> Wide {
        (multiplier * self.range.low).max(multiplier * self.range.high)
    }

    /// Takes `multiplier` times the direction from the inputs' weights.
    #[inline(always)]
    pub(super) fn take(&self, multiplier: Wide, weights: &mut [Lanes]) {
        for (weight, &along) in weights.iter_mut().zip(&*self.direction) {
            *weight = (Wide(*weight) - multiplier * along).0;
        }
    }

    /// The change to this slab's multiplier that lowers the bound most. The bound is piecewise
    /// linear in it, with a corner wherever the multiplier or an input's weight becomes zero.
    #[inline(always)]
    pub(super) fn best_change(&self, multiplier: Wide, weights: &[Lanes], boxes: &[[Wide; 2]]) -> Wide {
        let largest = self.direction.iter().fold(0.0f64, |largest, along| along.abs().max(largest));
        let (mut best, mut lowest) = (Wide::default(), Wide::from(f64::INFINITY));
        for corner in 0..weights.len() + 2 {
            let change = match self.direction.get(corner) {
                Some(along) if along.abs() < 0.2 * largest => continue,
                Some(&along) => Wide(weights[corner]) * along.recip(),
                None if corner == weights.len() => -multiplier,
                None => Wide::default(),
            };
            let mut bound = self.top(multiplier + change);
            for ((&weight, &along), &[low, high]) in weights.iter().zip(&*self.direction).zip(boxes) {
                let rest = Wide(weight) - change * along;
                bound += (rest * low).max(rest * high);
            }
            (best, lowest) = (bound.if_below(lowest, change, best), bound.min(lowest));
        }
        best
    }

    /// Moves points toward the face that the multiplier presses on, or into the slab.
    #[inline(always)]
    pub(super) fn attract(&self, multiplier: Wide, points: &mut [Lanes], boxes: &[[Wide; 2]]) {
        let (mut sum, mut squares) = (Wide::default(), 0.0);
        for (&point, &along) in points.iter().zip(&*self.direction) {
            (sum, squares) = (sum + Wide(point) * along, squares + along * along);
        }
        let inside = sum.max(self.range.low).min(self.range.high);
        let shift = (multiplier.if_below(0.0, self.range.low, (-multiplier).if_below(0.0, self.range.high, inside))
            - sum)
            / squares;
        for ((point, &along), &[low, high]) in points.iter_mut().zip(&*self.direction).zip(boxes) {
            *point = (Wide(*point) + shift * along).max(low).min(high).0;
        }
    }
}

impl Skeleton {
    /// How a unit's argument moves with each input that it names.
    pub fn input_slopes(&self, unit: usize) -> impl Iterator<Item = (usize, f64)> {
        let (symbols, weights) = self.argument(unit);
        let terms = symbols.iter().zip(weights).skip(1).map(|(&symbol, &weight)| (symbol as usize - 1, weight));
        terms.take_while(|&(input, _)| input < self.inputs())
    }

    /// Slabs around the whole box, along the principal directions of the units' slopes.
    pub fn principal_slabs(&self, count: usize) -> Vec<Slab> {
        let widths = Array1::from_iter(self.region.iter().map(|range| range.width()));
        let mut slopes = Array2::zeros((self.units.len(), self.inputs()));
        for (unit, mut row) in slopes.rows_mut().into_iter().enumerate() {
            self.input_slopes(unit).for_each(|(input, slope)| row[input] = slope * widths[input]);
            row /= row.dot(&row).sqrt() + 1e-300;
        }
        let mut moments = slopes.t().dot(&slopes);
        let slab = |_| {
            let mut vector = Array1::from_shape_fn(self.inputs(), |input| 1.0 + (input as f64).sin());
            for _ in 0..30 {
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
            (strength > 1.0).then(|| Slab { range: Slab::across(&direction, &self.ranges[1..]), direction })
        };
        (0..count).map_while(slab).collect()
    }
}
