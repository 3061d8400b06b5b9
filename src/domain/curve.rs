//! The nonlinear functions of one value that every operator is built from.

use crate::{
    graph::{Activation, Quantizer},
    numeric::{Interval, rounding::gamma},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    Relu,
    Sigmoid,
    Tanh,
    /// `ln(1 + eᶻ)`.
    Softplus,
    /// `eᶻ` up to zero and its tangent beyond, so that it cannot overflow.
    CappedExp,
    /// The code of some value within `doubt` of the argument.
    Round {
        quantizer: Quantizer,
        doubt: f64,
    },
}

impl Curve {
    pub fn value(self, z: f64) -> f64 {
        match self {
            Self::Relu => z.max(0.0),
            Self::Sigmoid => Activation::Sigmoid.apply(z),
            Self::Tanh => Activation::Tanh.apply(z),
            Self::Softplus => z.max(0.0) + (-z.abs()).exp().ln_1p(),
            Self::CappedExp if z > 0.0 => 1.0 + z,
            Self::CappedExp => z.exp(),
            Self::Round { quantizer, .. } => quantizer.code(z as f32).into(),
        }
    }

    pub fn derivative(self, z: f64) -> f64 {
        match self {
            Self::Relu => f64::from(z > 0.0),
            Self::Sigmoid => self.value(z) * (1.0 - self.value(z)),
            Self::Tanh => 1.0 - self.value(z).powi(2),
            Self::Softplus => Self::Sigmoid.value(z),
            Self::CappedExp => z.min(0.0).exp(),
            Self::Round { quantizer, .. } => f64::from(quantizer.scale).recip(),
        }
    }

    /// Whether a small enough box can make it a line.
    pub fn is_piecewise(self) -> bool {
        matches!(self, Self::Relu | Self::Round { .. })
    }

    /// The slope and intercept, if the curve is exactly a line over `z`.
    #[inline]
    pub fn as_line(self, z: Interval) -> Option<(f64, f64)> {
        match self {
            Self::Relu => ((z.high <= 0.0) | (z.low >= 0.0)).then_some((f64::from(z.high > 0.0), 0.0)),
            Self::Round { doubt, .. } => {
                let z = z.widen(doubt);
                (self.value(z.low) == self.value(z.high)).then(|| (0.0, self.value(z.low)))
            }
            _ => None,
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
            _ if z.width() < 1e-6 => self.derivative(z.middle()),
            _ => chord.clamp(0.0, 1.0),
        }
    }

    /// Holds `f(z) - slope · z` over `z`.
    pub fn residual(self, slope: f64, z: Interval) -> Interval {
        let at = |point: f64| Interval::point(self.value(point) - slope * point);
        // The extremes lie at the ends, or where the curve has this slope.
        let turns = match self {
            Self::Relu => return Interval::new(0.0, at(z.low).hull(at(z.high)).high + gamma(4) * z.magnitude()),
            Self::Round { quantizer, doubt } => {
                return rounding_residual(quantizer, slope, z.widen(doubt)).widen(2.0 * slope * doubt);
            }
            Self::Sigmoid => [-2.0, 2.0].map(|sign| sign * (0.5 / slope.sqrt()).max(1.0).acosh()),
            Self::Tanh => [-1.0, 1.0].map(|sign| sign * slope.sqrt().recip().max(1.0).acosh()),
            Self::Softplus => [(slope / (1.0 - slope)).ln(); 2],
            Self::CappedExp => [slope.ln(); 2],
        };
        let range = turns.into_iter().fold(at(z.low).hull(at(z.high)), |range, turn| range.hull(at(z.nearest(turn))));
        range.widen(gamma(64) * (1.0 + range.magnitude() + slope * z.magnitude()))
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
        let round = Curve::Round { quantizer, doubt: 0.0 };
        for curve in [Curve::Relu, Curve::Sigmoid, Curve::Tanh, Curve::Softplus, Curve::CappedExp, round] {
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
