//! The neurons that stay nonlinear over a region.

use serde::{Deserialize, Serialize};

use super::curve::Curve;
use crate::numeric::Interval;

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

/// Says that a unit's symbol is within `error` of `|scale|` times an earlier unit's.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub unit: usize,
    pub scale: f64,
    pub error: f64,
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
