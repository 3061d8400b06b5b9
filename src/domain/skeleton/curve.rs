//! The nonlinear functions of one value that every operator is built from.

use crate::{
    graph::{Activation, Quantizer},
    numeric::{Interval, rounding::gamma},
};

/// A ReLU's residual at an end takes a product and a subtraction, each of at most `|z|`. Adding this
/// bound rounds once more.
const RELU_RESIDUAL_ROUNDINGS: usize = 4;

/// The roundings in a smooth residual, each of at most `1 + |residual| + |z| + |slope · z|`. A value takes
/// 25, counting the library's error, and the line 2. The slope at a computed turning point is off by
/// 48 at most, over a distance of up to `2|z|`, which makes 96.
const SMOOTH_RESIDUAL_ROUNDINGS: usize = 128;

/// On a narrower range, the slope of a chord is mostly rounding error.
const NARROWEST_CHORD: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    Relu,
    /// An activation that is not a sum of ReLUs.
    Smooth(Activation),
    /// `ln(1 + eᶻ)`.
    Softplus,
    /// `eᶻ` up to zero and its tangent beyond, so that it cannot overflow.
    CappedExp,
    /// `z²`. A product is a difference of two squares.
    Square,
    /// The code of some value within `argument_error` of the argument.
    Round {
        quantizer: Quantizer,
        argument_error: f64,
    },
}

impl Curve {
    pub fn value(self, z: f64) -> f64 {
        match self {
            Self::Relu => z.max(0.0),
            Self::Smooth(activation) => activation.apply(z),
            Self::Softplus => z.max(0.0) + (-z.abs()).exp().ln_1p(),
            Self::CappedExp if z > 0.0 => 1.0 + z,
            Self::CappedExp => z.exp(),
            Self::Square => z * z,
            Self::Round { quantizer, .. } => quantizer.code(z as f32).into(),
        }
    }

    pub fn derivative(self, z: f64) -> f64 {
        match self {
            Self::Relu => f64::from(z > 0.0),
            Self::Smooth(activation) => activation.derivative(z),
            Self::Softplus => Activation::Sigmoid.apply(z),
            Self::CappedExp => z.min(0.0).exp(),
            Self::Square => 2.0 * z,
            Self::Round { quantizer, .. } => f64::from(quantizer.scale).recip(),
        }
    }

    /// Holds the slope of every chord.
    pub fn slopes(self) -> Interval {
        match self {
            Self::Relu | Self::Softplus | Self::CappedExp => Interval::new(0.0, 1.0),
            Self::Smooth(activation) => activation.slopes(),
            Self::Square => Interval::ALL,
            Self::Round { .. } => Interval::at_least(0.0),
        }
    }

    /// Whether it is a rounding whose code follows from its argument alone.
    pub fn rounds_exact_argument(self) -> bool {
        matches!(self, Self::Round { argument_error: 0.0, .. })
    }

    /// Whether a small enough box can make it a line.
    pub fn is_piecewise(self) -> bool {
        match self {
            Self::Relu | Self::Round { .. } => true,
            Self::Smooth(_) | Self::Softplus | Self::CappedExp | Self::Square => false,
        }
    }

    /// The slope and intercept, if the curve is exactly a line over `z`.
    #[inline(always)]
    pub fn as_line(self, z: Interval) -> Option<(f64, f64)> {
        match self {
            Self::Relu => ((z.high <= 0.0) | (z.low >= 0.0)).then_some((f64::from(z.high > 0.0), 0.0)),
            Self::Round { argument_error, .. } => {
                let z = z.widen(argument_error);
                (self.value(z.low) == self.value(z.high)).then(|| (0.0, self.value(z.low)))
            }
            Self::Smooth(activation) => match (activation.flat_below(), activation.identity_above()) {
                (Some(floor), _) if z.high <= floor => Some((0.0, activation.apply(floor))),
                (_, knee) => knee.is_some_and(|knee| z.low >= knee).then_some((1.0, 0.0)),
            },
            Self::Square => (z == Interval::point(0.0)).then_some((0.0, 0.0)),
            Self::Softplus | Self::CappedExp => None,
        }
    }

    /// A slope that leaves a narrow [`Self::residual`].
    pub fn slope(self, z: Interval) -> f64 {
        let chord = (self.value(z.high) - self.value(z.low)) / z.width();
        match self {
            Self::Round { .. } => {
                let steep = self.derivative(0.0);
                if self.residual(steep, z).width() < self.residual(0.0, z).width() { steep } else { 0.0 }
            }
            // Going through `1 - x` makes `1 - slope` exact, as the linear programs assume.
            Self::Relu => 1.0 - (1.0 - chord.clamp(0.0, 1.0)),
            Self::Smooth(_) | Self::Softplus | Self::CappedExp | Self::Square => {
                if z.width() < NARROWEST_CHORD {
                    self.derivative(z.middle())
                } else {
                    self.slopes().nearest(chord)
                }
            }
        }
    }

    /// Holds `f(z) - slope · z` over `z`.
    pub fn residual(self, slope: f64, z: Interval) -> Interval {
        let at = |point: f64| Interval::point(self.value(point) - slope * point);
        // The extremes lie at the ends, or where the curve has this slope.
        let turns = match self {
            Self::Relu => {
                return Interval::new(
                    0.0,
                    at(z.low).hull(at(z.high)).high + gamma(RELU_RESIDUAL_ROUNDINGS) * z.magnitude(),
                );
            }
            Self::Round { quantizer, argument_error } => {
                return rounding_residual(quantizer, slope, z.widen(argument_error))
                    .widen(2.0 * slope * argument_error);
            }
            Self::Smooth(activation) => activation.turning_points(slope, z),
            Self::Softplus => [(slope / (1.0 - slope)).ln(); 3],
            Self::CappedExp => [slope.ln(); 3],
            Self::Square => [0.5 * slope; 3],
        };
        let range = turns.into_iter().fold(at(z.low).hull(at(z.high)), |range, turn| range.hull(at(z.nearest(turn))));
        range.widen(gamma(SMOOTH_RESIDUAL_ROUNDINGS) * (1.0 + range.magnitude() + (1.0 + slope.abs()) * z.magnitude()))
    }
}

/// `slope` is zero, or one code for each step of the scale.
fn rounding_residual(quantizer: Quantizer, slope: f64, z: Interval) -> Interval {
    let at = |point: f64| Interval::point(f64::from(quantizer.code(point as f32)) - slope * point);
    let ends = at(z.low).hull(at(z.high));
    if slope == 0.0 {
        return ends;
    }
    // Half a step, and four roundings to `f32`. Beyond a clamp the residual moves on to an end.
    let steps = slope * z.magnitude();
    Interval::point(quantizer.zero.into()).widen(0.5).hull(ends).widen(2.0 * f64::from(f32::EPSILON) * (steps + 1.0))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::graph::Rounding;

    #[test]
    fn residuals_hold_sampled_points() {
        let mut random = ChaCha8Rng::seed_from_u64(4);
        let quantizer = Quantizer { scale: 0.3, zero: 3, low: 0, high: 15, rounding: Rounding::Reciprocal };
        let round = Curve::Round { quantizer, argument_error: 0.0 };
        for curve in [
            Curve::Relu,
            Curve::Smooth(Activation::Sigmoid),
            Curve::Smooth(Activation::Tanh),
            Curve::Smooth(Activation::HardSwish),
            Curve::Smooth(Activation::Silu),
            Curve::Smooth(Activation::Gelu),
            Curve::Smooth(Activation::GeluTanh),
            Curve::Square,
            Curve::Softplus,
            Curve::CappedExp,
            round,
        ] {
            for _ in 0..500 {
                let reach = 10f64.powf(random.random_range(-8.0..3.0));
                let z = Interval::point(random.random_range(-4.0..4.0)).widen(reach);
                if curve.as_line(z).is_none() {
                    let slope = curve.slope(z);
                    let residual = curve.residual(slope, z);
                    for point in (0..=40).map(|step| z.nearest(z.low + z.width() * f64::from(step) / 40.0)) {
                        assert!(residual.contains(curve.value(point) - slope * point), "{curve:?} {z:?} {point}");
                    }
                }
            }
        }
    }
}
