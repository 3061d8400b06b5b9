//! Functions of one value. All that any proof assumes of one is stated here, with no default.

use std::{
    f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2},
    hint::select_unpredictable,
};

use libm::erfc;

use crate::numeric::{
    Interval,
    rounding::{TINY, UNIT},
};

/// The libraries' `exp`, `tanh` and `erfc` keep to two units in the last place, which is four roundings.
/// An activation adds up to three more. This allows for a library that is three times worse.
const LIBRARY_ERROR: f64 = 16.0 * UNIT;

/// A GELU is `x · g(y)`, where `y` is off by up to 12 roundings. That moves it by as many times
/// `|x · y · g'(y)|`, which stays under 0.5.
const GELU_ARGUMENT_ERROR: f64 = 8.0 * UNIT;

/// `√(2/π)`.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

/// Beyond this, the slope of a SiLU or a GELU is within 10⁻³⁰⁰ of 0 or 1.
const SETTLED: f64 = 700.0;

/// No activation bends by more than 1. So within this of a turning point, it is within `UNIT` of its value there.
const TURN_WIDTH: f64 = 1e-8;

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
    /// `x/6 + 1/2`, clipped to 0..1.
    HardSigmoid,
    /// `x` times its hard sigmoid.
    HardSwish,
    /// `x` times its sigmoid.
    Silu,
    /// `x · Φ(x)`, where `Φ` is the normal distribution function.
    Gelu,
    /// `x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))`.
    GeluTanh,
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

    pub fn name(self) -> &'static str {
        match self {
            Self::RELU => "relu",
            Self::Clip { .. } => "clip",
            Self::LeakyRelu(_) => "leaky relu",
            Self::Sigmoid => "sigmoid",
            Self::Tanh => "tanh",
            Self::HardSigmoid => "hardsigmoid",
            Self::HardSwish => "hardswish",
            Self::Silu => "silu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu by tanh",
        }
    }

    /// A NaN stays a NaN.
    #[inline(always)]
    pub fn apply(self, x: f64) -> f64 {
        let clip = |x: f64, low, high| select_unpredictable(x < low, low, select_unpredictable(x > high, high, x));
        match self {
            Self::Clip { low, high } => clip(x, low, high),
            Self::LeakyRelu(slope) => select_unpredictable(x < 0.0, slope * x, x),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::HardSigmoid => clip(x + 3.0, 0.0, 6.0) / 6.0,
            Self::HardSwish => x * (clip(x + 3.0, 0.0, 6.0) / 6.0),
            Self::Silu => x / (1.0 + (-x).exp()),
            Self::Gelu => 0.5 * x * erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => x / (1.0 + (-gelu_logit(x)).exp()),
        }
    }

    /// [`Self::apply`] errs by this share of its result, plus [`Self::absolute_error`].
    pub fn relative_error(self) -> f64 {
        match self {
            Self::Clip { .. } => 0.0,
            // One rounding, as a share of the rounded result.
            Self::LeakyRelu(_) => 2.0 * UNIT,
            // A sum, a quotient and a product, likewise.
            Self::HardSigmoid | Self::HardSwish => 4.0 * UNIT,
            Self::Sigmoid | Self::Tanh | Self::Silu | Self::Gelu | Self::GeluTanh => LIBRARY_ERROR,
        }
    }

    pub fn absolute_error(self) -> f64 {
        match self {
            Self::Clip { .. } => 0.0,
            // What underflow can lose.
            Self::LeakyRelu(_) | Self::Sigmoid | Self::Tanh | Self::HardSigmoid | Self::HardSwish | Self::Silu => TINY,
            Self::Gelu | Self::GeluTanh => GELU_ARGUMENT_ERROR,
        }
    }

    /// At a kink, either side's. Proofs use it only to find turning points.
    #[inline]
    pub fn derivative(self, x: f64) -> f64 {
        match self {
            Self::Clip { low, high } => f64::from(low < x && x < high),
            Self::LeakyRelu(slope) => select_unpredictable(x < 0.0, slope, 1.0),
            Self::Sigmoid => self.apply(x) * (1.0 - self.apply(x)),
            Self::Tanh => 1.0 - self.apply(x).powi(2),
            Self::HardSigmoid => f64::from(x.abs() < 3.0) / 6.0,
            Self::HardSwish => select_unpredictable(x.abs() < 3.0, x / 3.0 + 0.5, f64::from(x > 0.0)),
            Self::Silu => gated_slope(x, x),
            Self::Gelu => 0.5 * (erfc(-x * FRAC_1_SQRT_2) + x * GELU_SCALE * (-0.5 * x * x).exp()),
            Self::GeluTanh => gated_slope(gelu_logit(x), 2.0 * GELU_SCALE * x * (1.0 + 3.0 * GELU_CUBIC * x * x)),
        }
    }

    /// Holds the slope of every chord.
    pub fn slopes(self) -> Interval {
        match self {
            Self::Clip { .. } | Self::Tanh => Interval::new(0.0, 1.0),
            Self::LeakyRelu(slope) => Interval::point(slope).hull(Interval::point(1.0)),
            Self::Sigmoid => Interval::new(0.0, 0.25),
            Self::HardSigmoid => Interval::new(0.0, (1.0f64 / 6.0).next_up()),
            Self::HardSwish => Interval::new(-0.5, 1.5),
            // Their slopes at the two inflections, rounded outward.
            Self::Silu => Interval::new(-0.1, 1.1),
            Self::Gelu | Self::GeluTanh => Interval::new(-0.129, 1.129),
        }
    }

    /// The points where `f(x) - slope · x` may turn from rising to falling or back. Over `within` it
    /// has its extremes among the ends and those of these that lie there. A NaN stands for no point.
    pub fn turning_points(self, slope: f64, within: Interval) -> [f64; 3] {
        let mirrored = |point: f64| [-point, point, f64::NAN];
        // The slope falls up to the first inflection, rises to the second, and falls again.
        let around = |inflection: f64| {
            [(-SETTLED, -inflection), (-inflection, inflection), (inflection, SETTLED)]
                .map(|(low, high)| self.where_slope_is(slope, within.meet(Interval::new(low, high))))
        };
        match self {
            Self::Clip { low, high } => [low, high, f64::NAN],
            Self::LeakyRelu(_) => mirrored(0.0),
            Self::Sigmoid => mirrored(2.0 * (0.5 / slope.sqrt()).max(1.0).acosh()),
            Self::Tanh => mirrored(slope.sqrt().recip().max(1.0).acosh()),
            Self::HardSigmoid => mirrored(3.0),
            Self::HardSwish => [-3.0, 3.0 * slope - 1.5, 3.0],
            Self::Silu => around(2.399357280515468),
            Self::Gelu => around(SQRT_2),
            Self::GeluTanh => around(1.4185040087908284),
        }
    }

    /// Bisects a range on which the derivative is monotone. If it never has this slope there, gives
    /// the end where it comes nearest.
    fn where_slope_is(self, slope: f64, Interval { mut low, mut high }: Interval) -> f64 {
        if low > high {
            return f64::NAN;
        }
        let [first, last] = [low, high].map(|end| self.derivative(end) - slope);
        if (first < 0.0) == (last < 0.0) {
            return if first.abs() < last.abs() { low } else { high };
        }
        while high - low > TURN_WIDTH {
            let middle = low.midpoint(high);
            if (self.derivative(middle) < slope) == (first < 0.0) { low = middle } else { high = middle }
        }
        low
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
            Self::HardSigmoid => {
                let knees = vec![(-3.0, 1.0 / 6.0), (3.0, -1.0 / 6.0)];
                Some(Hinges { constant: 0.0, slope: 0.0, knees, is_exact: false })
            }
            Self::Sigmoid | Self::Tanh | Self::HardSwish | Self::Silu | Self::Gelu | Self::GeluTanh => None,
        }
    }

    /// The point below which the function is constant, if there is one.
    pub fn flat_below(self) -> Option<f64> {
        match self {
            Self::Clip { low, .. } => Some(low),
            Self::HardSigmoid | Self::HardSwish => Some(-3.0),
            Self::LeakyRelu(_) | Self::Sigmoid | Self::Tanh | Self::Silu | Self::Gelu | Self::GeluTanh => None,
        }
    }

    /// The point above which the function is its argument, if there is one.
    pub fn identity_above(self) -> Option<f64> {
        match self {
            Self::Clip { low, high } => high.is_infinite().then_some(low),
            Self::LeakyRelu(_) => Some(0.0),
            Self::HardSwish => Some(3.0),
            Self::Sigmoid | Self::Tanh | Self::HardSigmoid | Self::Silu | Self::Gelu | Self::GeluTanh => None,
        }
    }

    /// Holds the function's values over `x`.
    pub fn range(self, x: Interval) -> Interval {
        let at = |x: f64| Interval::point(self.apply(x));
        let turns = self.turning_points(0.0, x).into_iter().filter(|&turn| x.low < turn && turn < x.high);
        let range = turns.fold(at(x.low).hull(at(x.high)), |range, turn| range.hull(at(turn)));
        // Doubling also covers the distance from a computed turning point to the true one.
        let error = 2.0 * self.relative_error();
        if error == 0.0 { range } else { range.widen(error * range.magnitude() + self.absolute_error()) }
    }
}

/// A GELU by tanh is `x` times the sigmoid of this.
#[inline]
fn gelu_logit(x: f64) -> f64 {
    2.0 * GELU_SCALE * x * (1.0 + GELU_CUBIC * x * x)
}

/// The derivative of `x · sigmoid(logit)`, where `pull` is `x` times that of the logit.
#[inline]
fn gated_slope(logit: f64, pull: f64) -> f64 {
    Activation::Sigmoid.apply(logit) * (1.0 + pull * Activation::Sigmoid.apply(-logit))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EACH: [Activation; 12] = [
        Activation::RELU,
        Activation::RELU6,
        Activation::Clip { low: f64::NEG_INFINITY, high: 0.5 },
        Activation::LeakyRelu(0.1),
        Activation::LeakyRelu(-1.5),
        Activation::Sigmoid,
        Activation::Tanh,
        Activation::HardSigmoid,
        Activation::HardSwish,
        Activation::Silu,
        Activation::Gelu,
        Activation::GeluTanh,
    ];

    /// The values come from 30-digit arithmetic.
    #[test]
    fn gated_functions_match_known_values() {
        for (activation, x, value) in [
            (Activation::Silu, -2.5, -0.18964545005310887),
            (Activation::Silu, 0.75, 0.5093840243815447),
            (Activation::GeluTanh, -2.5, -0.015084266089998582),
            (Activation::GeluTanh, 0.75, 0.5799605551656203),
            (Activation::Gelu, -2.5, -0.015524163314440337),
            (Activation::Gelu, 0.75, 0.5800294857173488),
        ] {
            assert!((activation.apply(x) - value).abs() < 1e-15, "{activation:?} {x}");
        }
    }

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
                assert!(activation.identity_above().is_none_or(|knee| x < knee || f(x) == x), "{activation:?} {x}");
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
