//! Functions of one value.

use std::hint::select_unpredictable;

use crate::numeric::{Interval, rounding::UNIT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// ReLU, ReLU6 and their like. An end may be infinite.
    Clip {
        low: f64,
        high: f64,
    },
    /// The slope below zero.
    LeakyRelu(f64),
    Sigmoid,
    Tanh,
}

impl Activation {
    pub const RELU: Self = Self::Clip { low: 0.0, high: f64::INFINITY };
    pub const RELU6: Self = Self::Clip { low: 0.0, high: 6.0 };

    /// A NaN stays a NaN.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Clip { low, high } => select_unpredictable(x < low, low, select_unpredictable(x > high, high, x)),
            Self::LeakyRelu(slope) => select_unpredictable(x < 0.0, slope * x, x),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
        }
    }

    /// The error of [`Self::apply`], as a share of its result. It allows the platform's `exp` and
    /// `tanh` several times the two units in the last place that they keep to.
    pub fn relative_error(self) -> f64 {
        match self {
            Self::Clip { .. } => 0.0,
            Self::LeakyRelu(_) => 2.0 * UNIT,
            Self::Sigmoid | Self::Tanh => 16.0 * UNIT,
        }
    }

    pub fn steepest_slope(self) -> f64 {
        match self {
            Self::Clip { .. } | Self::Tanh => 1.0,
            Self::LeakyRelu(slope) => slope.abs().max(1.0),
            Self::Sigmoid => 0.25,
        }
    }

    /// Holds the function's values over `x`.
    pub fn range(self, x: Interval) -> Interval {
        let at = |x: f64| Interval::point(self.apply(x));
        let range = at(x.low).hull(at(x.high)).hull(at(x.nearest(0.0)));
        match self {
            Self::Clip { .. } => range,
            _ => range.widen(self.relative_error() * range.magnitude() + f64::MIN_POSITIVE),
        }
    }
}
