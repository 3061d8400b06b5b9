//! Constraints on a weighted sum of the inputs, which direction splits add.
//!
//! Neighbouring inputs act on a network mostly together, so halving their weighted sum narrows the
//! neurons far more than halving any one of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::numeric::Interval;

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

    pub fn holds(&self, centre: &[f64], point: &[f64]) -> bool {
        let terms = self.direction.iter().zip(point).zip(centre);
        self.range.contains(terms.map(|((weight, &value), centre)| weight * (value - centre)).sum())
    }
}
