//! The Lagrange multiplier of a slab.

use crate::{
    domain::skeleton::Slab,
    numeric::{Lanes, Wide},
};

/// Only an input with this share of the largest weight in a direction is worth cancelling.
const LEAST_CANCELLED_SHARE: f64 = 0.2;

impl Slab {
    /// The largest value of `multiplier` times the weighted sum.
    #[inline(always)]
    pub fn top(&self, multiplier: Wide) -> Wide {
        (multiplier * self.range.low).max(multiplier * self.range.high)
    }

    /// Takes `multiplier` times the direction from the inputs' weights.
    #[inline(always)]
    pub fn take(&self, multiplier: Wide, weights: &mut [Lanes]) {
        for (weight, &along) in weights.iter_mut().zip(&*self.direction) {
            *weight = (Wide(*weight) - multiplier * along).0;
        }
    }

    /// The change to this slab's multiplier that lowers the bound most. The bound is piecewise
    /// linear in it, with a corner wherever the multiplier or an input's weight becomes zero.
    #[inline(always)]
    pub fn best_change(&self, multiplier: Wide, weights: &[Lanes], boxes: &[[Wide; 2]]) -> Wide {
        let largest = self.direction.iter().fold(0.0f64, |largest, along| along.abs().max(largest));
        let (mut best, mut lowest) = (Wide::default(), Wide::from(f64::INFINITY));
        for corner in 0..weights.len() + 2 {
            let change = match self.direction.get(corner) {
                Some(along) if along.abs() < LEAST_CANCELLED_SHARE * largest => continue,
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
    pub fn attract(&self, multiplier: Wide, points: &mut [Lanes], boxes: &[[Wide; 2]]) {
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
