//! Each activation, and the max pool, made of ReLUs, gates and products.

use std::sync::LazyLock;

use super::{smooth::Gate, spline::Spline};
use crate::{
    domain::Halt,
    graph::{Activation, NodeId},
    numeric::{
        Big, Interval,
        multiword::{Multiword, Precision, reciprocal},
    },
};

/// The factors of `x` and of `x³` in the logit of a GELU by tanh: `√(8/π)`, and 0.044715 of that.
static GELU_FACTORS: LazyLock<[Multiword; 2]> = LazyLock::new(|| {
    let linear = (Big::from(8.0) / &Big::pi()).sqrt();
    [&linear, &(&linear * &Big::from(44_715.0) / &Big::from(1e6))].map(Multiword::constant)
});

impl Spline {
    pub fn activated(self, activation: Activation, node: NodeId, precision: Precision) -> Result<Self, Halt> {
        let scalar = Multiword::scalar;
        // A gate's error is multiplied by the argument.
        let fine = precision.finer(self.terms[0].coefficients.size());
        let hard_sigmoid = |z: Self| {
            let clipped = z.clipped(&[Interval::new(-3.0, 3.0)], node, fine);
            clipped.shifted(&scalar(3.0), fine).scaled(&reciprocal(6), fine)
        };
        Ok(match activation {
            Activation::Clip { low, high } => self.clipped(&[Interval::new(low, high)], node, precision),
            Activation::LeakyRelu(slope) => {
                let [above, below] = [1.0, -1.0].map(|sign| self.clone().rectified(sign, node, precision));
                above.plus(&below.scaled(&scalar(slope), precision), precision)
            }
            Activation::Sigmoid => self.gated(Gate::Sigmoid, precision)?,
            Activation::Tanh => {
                let gate = self.scaled(&scalar(2.0), precision).gated(Gate::Sigmoid, precision)?;
                gate.scaled(&scalar(2.0), precision).shifted(&scalar(-1.0), precision)
            }
            Activation::HardSigmoid => hard_sigmoid(self),
            Activation::HardSwish => self.times(&hard_sigmoid(self.clone()), precision),
            Activation::Silu => self.times(&self.gated(Gate::Sigmoid, fine)?, precision),
            Activation::Gelu => self.times(&self.gated(Gate::NormalDistribution, fine)?, precision),
            Activation::GeluTanh => {
                let factor = self.times(&self, fine).scaled(&GELU_FACTORS[1], fine).shifted(&GELU_FACTORS[0], fine);
                self.times(&self.times(&factor, fine).gated(Gate::Sigmoid, fine)?, precision)
            }
        })
    }

    /// Takes one range for each channel, or one for all. An end is infinite for all of them or for none.
    pub fn clipped(mut self, ranges: &[Interval], node: NodeId, precision: Precision) -> Self {
        for sign in [1.0, -1.0] {
            let edges = |factor: f64| ranges.iter().map(move |range| factor * sign * range.times(sign).low);
            let shifts = |factor: f64| Multiword::new(edges(factor).collect(), precision);
            let reach: f64 = self.terms.iter().map(|term| term.coefficients.reach()).sum();
            self = match edges(sign).fold(f64::NEG_INFINITY, f64::max) {
                nearest if 0.5 * nearest < -reach => self,
                _ if edges(1.0).all(|edge| edge == 0.0) => self.rectified(sign, node, precision),
                _ => self
                    .shifted(&shifts(-1.0), precision)
                    .rectified(sign, node, precision)
                    .shifted(&shifts(1.0), precision),
            };
        }
        self
    }

    /// By `max(a, b) = a + relu(b - a)`. The error of `a` would count twice in that, and need not.
    pub fn max(mut self, other: &Self, node: NodeId, precision: Precision) -> Self {
        let error = std::mem::take(self.error());
        let mut larger = self.plus(&other.minus(&self, precision).rectified(1.0, node, precision), precision);
        *larger.error() += error;
        larger
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::{
        super::spline::{Basis, Term},
        *,
    };

    const CHANNELS: usize = 3;

    fn value(spline: &Spline, channel: usize, t: &Big) -> Big {
        spline.terms.iter().fold(0.0.into(), |sum: Big, Term { basis, coefficients }| {
            let hinge = basis.knot.as_ref().map_or(1.0.into(), |knot| Ord::max(t - &knot.position, 0.0.into()));
            sum + &(0..basis.power).fold(coefficients.entry(channel) * &hinge, |product, _| product * t)
        })
    }

    /// A line of activations, each checked against its value at single points in a far finer precision.
    #[test]
    fn splines_keep_to_their_error_far_beyond_f64() {
        let (mut random, precision) = (ChaCha8Rng::seed_from_u64(5), Precision::new(1e-20));
        let kinds =
            [Activation::RELU6, Activation::LeakyRelu(0.25), Activation::HardSwish, Activation::Silu, Activation::Gelu];
        for round in 0..15 {
            let mut numbers = |size: f64| {
                Multiword::new((0..CHANNELS).map(|_| random.random_range(-size..size)).collect(), precision)
            };
            let mut spline = Spline::constant(numbers(0.002));
            spline.terms.push(Term { basis: Basis::monomial(1), coefficients: numbers(0.01) });
            let line = spline.clone();
            for activation in [Activation::RELU, kinds[round % 5], Activation::RELU, kinds[round / 3]] {
                let mut input =
                    spline.plus(&line.scaled(&numbers(1.0), precision), precision).shifted(&numbers(0.002), precision);
                *input.error() = 0.0;
                spline = input.clone().activated(activation, 0, precision).unwrap();
                let knots = spline.terms.iter().filter_map(|term| Some(term.basis.knot.as_ref()?.position.clone()));
                let (points, error) =
                    (Vec::from_iter(knots.step_by(4).chain([0.0, 0.3, 1.0].map(Big::from))), *spline.error());
                assert!(error < 1e-30, "{round} {activation:?}: {error}");
                for (t, channel) in points.iter().flat_map(|t| (0..CHANNELS).map(move |channel| (t, channel))) {
                    let argument = Spline::constant(Multiword::constant(&value(&input, channel, t)));
                    let exact = argument.activated(activation, 0, Precision::new(1e-50)).unwrap();
                    let miss = (value(&spline, channel, t) - &value(&exact, 0, t)).rounded();
                    assert!(miss.abs() <= error + 1e-60, "{round} {activation:?}: {miss} against {error}");
                }
            }
        }
    }
}
