//! Functions of one value. All that any proof assumes of one is stated here, with no default.

use std::hint::select_unpredictable;

use crate::numeric::{Interval, rounding::UNIT};

/// The platform's `exp` and `tanh` keep to two units in the last place, which is four roundings.
/// A sigmoid adds two more. This allows for a library that is three times worse.
const LIBRARY_ERROR: f64 = 16.0 * UNIT;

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

/// A piecewise linear function as `constant + slope · x + Σ weight · relu(x - knee)`.
#[derive(Clone, Debug)]
pub struct Hinges {
    pub constant: f64,
    pub slope: f64,
    /// Each knee with its weight, in rising order.
    pub knees: Vec<(f64, f64)>,
    /// Whether the weights are the function's own. Otherwise each was rounded once.
    pub is_exact: bool,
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

    /// The error of [`Self::apply`], as a share of its result.
    pub fn relative_error(self) -> f64 {
        match self {
            Self::Clip { .. } => 0.0,
            // One rounding, as a share of the rounded result.
            Self::LeakyRelu(_) => 2.0 * UNIT,
            Self::Sigmoid | Self::Tanh => LIBRARY_ERROR,
        }
    }

    /// At a kink, either side's. No proof rests on it.
    #[inline]
    pub fn derivative(self, x: f64) -> f64 {
        match self {
            Self::Clip { low, high } => f64::from(low < x && x < high),
            Self::LeakyRelu(slope) => select_unpredictable(x < 0.0, slope, 1.0),
            Self::Sigmoid => self.apply(x) * (1.0 - self.apply(x)),
            Self::Tanh => 1.0 - self.apply(x).powi(2),
        }
    }

    /// Holds the slope of every chord.
    pub fn slopes(self) -> Interval {
        match self {
            Self::Clip { .. } | Self::Tanh => Interval::new(0.0, 1.0),
            Self::LeakyRelu(slope) => Interval::point(slope).hull(Interval::point(1.0)),
            Self::Sigmoid => Interval::new(0.0, 0.25),
        }
    }

    /// The points where `f(x) - slope · x` may turn from rising to falling or back. Over any
    /// interval it has its extremes among these and the ends. A NaN stands for no point.
    pub fn turning_points(self, slope: f64) -> [f64; 2] {
        match self {
            Self::Clip { low, high } => [low, high],
            Self::LeakyRelu(_) => [0.0; 2],
            Self::Sigmoid => [-2.0, 2.0].map(|sign| sign * (0.5 / slope.sqrt()).max(1.0).acosh()),
            Self::Tanh => [-1.0, 1.0].map(|sign| sign * slope.sqrt().recip().max(1.0).acosh()),
        }
    }

    /// Gives nothing unless the function is piecewise linear.
    pub fn hinges(self) -> Option<Hinges> {
        match self {
            Self::Clip { low, high } => Some(Hinges {
                constant: if low.is_finite() { low } else { 0.0 },
                slope: f64::from(low.is_infinite()),
                knees: [(low, 1.0), (high, -1.0)].into_iter().filter(|(knee, _)| knee.is_finite()).collect(),
                is_exact: true,
            }),
            Self::LeakyRelu(slope) => {
                Some(Hinges { constant: 0.0, slope, knees: vec![(0.0, 1.0 - slope)], is_exact: false })
            }
            Self::Sigmoid | Self::Tanh => None,
        }
    }

    /// The point below which the function is constant, if there is one.
    pub fn flat_below(self) -> Option<f64> {
        match self {
            Self::Clip { low, .. } => Some(low),
            Self::LeakyRelu(_) | Self::Sigmoid | Self::Tanh => None,
        }
    }

    /// Holds the function's values over `x`.
    pub fn range(self, x: Interval) -> Interval {
        let at = |x: f64| Interval::point(self.apply(x));
        let turns = self.turning_points(0.0).into_iter().filter(|&turn| x.low < turn && turn < x.high);
        let range = turns.fold(at(x.low).hull(at(x.high)), |range, turn| range.hull(at(turn)));
        let error = self.relative_error();
        if error == 0.0 { range } else { range.widen(error * range.magnitude() + f64::MIN_POSITIVE) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EACH: [Activation; 7] = [
        Activation::RELU,
        Activation::RELU6,
        Activation::Clip { low: f64::NEG_INFINITY, high: 0.5 },
        Activation::LeakyRelu(0.1),
        Activation::LeakyRelu(-1.5),
        Activation::Sigmoid,
        Activation::Tanh,
    ];

    #[test]
    fn each_stated_fact_holds_on_a_grid() {
        let grid: Vec<f64> = (-400..=400).map(|step| f64::from(step) / 50.0 + 0.003).collect();
        for activation in EACH {
            let f = |x: f64| activation.apply(x);
            for pair in grid.windows(2) {
                let chord = (f(pair[1]) - f(pair[0])) / (pair[1] - pair[0]);
                assert!(activation.slopes().widen(1e-12).contains(chord), "{activation:?} {pair:?}");
                assert!(activation.flat_below().is_none_or(|floor| pair[1] > floor || chord == 0.0), "{activation:?}");
            }
            for part in grid.chunks(170) {
                let range = activation.range(Interval::new(part[0], part[part.len() - 1]));
                assert!(part.iter().all(|&x| range.contains(f(x))), "{activation:?} {range:?}");
            }
            for &x in &grid {
                assert!(
                    ((f(x + 1e-6) - f(x - 1e-6)) / 2e-6 - activation.derivative(x)).abs() < 1e-6,
                    "{activation:?} {x}"
                );
                if let Some(Hinges { constant, slope, knees, .. }) = activation.hinges() {
                    let bends: f64 = knees.iter().map(|(knee, weight)| weight * (x - knee).max(0.0)).sum();
                    assert!((constant + slope * x + bends - f(x)).abs() < 1e-12, "{activation:?} {x}");
                }
            }
        }
    }
}
