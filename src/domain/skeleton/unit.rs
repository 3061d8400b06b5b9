//! The neurons that stay nonlinear over a region.

use serde::{Deserialize, Serialize};

use super::curve::Curve;
use crate::{
    heuristics,
    numeric::{Interval, rounding::TINY},
};

/// An unstable neuron. Its argument `z` is a form in earlier symbols, and its own symbol is
/// `curve(z) - slope · z`.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub curve: Curve,
    pub slope: f64,
    /// Holds `z`.
    pub bounds: Interval,
    /// How far `z` can be from its form.
    pub form_error: f64,
    /// Bounds the sum of the magnitudes of the form's terms.
    pub size: f64,
    /// An index into the skeleton's layers.
    pub layer: usize,
    pub pair: Option<Pair>,
}

impl Unit {
    /// A ReLU's chord: its slope, and how far it is above the ReLU at zero. Neither is rounded outward.
    #[inline(always)]
    pub fn chord(&self) -> (f64, f64) {
        let slope = self.bounds.high / self.bounds.width();
        (slope, -slope * self.bounds.low)
    }
}

/// Ties a unit to an earlier one. Their *distance* is its argument less `scale` times the other's, and
/// their *gap* is its symbol less `|scale|` times the other's.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub unit: usize,
    pub scale: f64,
    pub distance: Interval,
    pub gap: Interval,
    /// The slope and the intercept of a line in the distance that is below the gap, and of one above it.
    pub lines: [(f64, f64); 2],
}

impl Pair {
    /// With a unit of the very same curve and argument.
    pub fn equal_to(unit: usize) -> Self {
        let zero = Interval::point(0.0);
        Self { unit, scale: 1.0, distance: zero, gap: zero, lines: [(0.0, 0.0); 2] }
    }

    /// The gap is the distance times the slope of one of the curve's chords, less the unit's own `slope`.
    /// These lines are the convex hull of that, as in NeuroDiff (Paulsen et al., 2020).
    pub fn new(unit: usize, scale: f64, curve: Curve, slope: f64, distance: Interval) -> Self {
        let (slopes, reach) = (curve.slopes() - Interval::point(slope), distance.hull(Interval::point(0.0)));
        let [below, above] =
            [-reach.low, reach.high].map(|part| slopes.low + slopes.width() * part / (reach.width() + TINY));
        let rest = |line: f64| (slopes - Interval::point(line)) * distance;
        let lines = [(below, rest(below).low), (above, rest(above).high)];
        Self { unit, scale, distance, gap: rest(0.0), lines }
    }

    /// Whether a neuron with these bounds does better in this pair than on its own.
    pub fn helps(&self, curve: Curve, bounds: Interval) -> bool {
        self.gap.width() < heuristics::pairing::MOST_GAP_HEIGHTS * curve.residual(curve.slope(bounds), bounds).width()
    }
}

/// The side of zero on which a ReLU's argument lies. Zero belongs to both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Off,
    On,
}

impl Phase {
    /// The ReLU's slope.
    pub fn slope(self) -> f64 {
        f64::from(self == Self::On)
    }

    /// The argument's sign.
    pub fn sign(self) -> f64 {
        if self == Self::On { 1.0 } else { -1.0 }
    }

    pub fn opposite(self) -> Self {
        if self == Self::On { Self::Off } else { Self::On }
    }
}
