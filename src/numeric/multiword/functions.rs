//! Smooth functions of each entry, built from sums and products so that those track the error.

use std::{
    borrow::Cow,
    sync::{LazyLock, OnceLock},
};

use super::{number::Multiword, precision::Precision, sum::Sum};
use crate::numeric::{Big, rounding::inflate};

/// An exponent is halved until it is under this. More halvings cost as much as they save in the series.
const SERIES_REACH: f64 = 1.0 / 128.0;

/// Each doubles the 53 bits of a first guess, so these reach the finest precision.
const NEWTON_STEPS: usize = 4;

/// With the reach above, the last of these is under the finest precision.
static INVERSE_FACTORIALS: LazyLock<Vec<Multiword>> = LazyLock::new(|| {
    let terms = (0..48).scan(Big::from(1.0), |term, count| {
        *term = &*term / &Big::from(f64::from(count.max(1)));
        Some(Multiword::constant(term))
    });
    terms.collect()
});

/// `1/√(2π)`.
static NORMAL_PEAK: LazyLock<Multiword> = LazyLock::new(|| Multiword::constant(&(Big::from(0.5) / &Big::pi()).sqrt()));

static ONE: LazyLock<Multiword> = LazyLock::new(|| Multiword::scalar(1.0));

/// `1/count`.
pub fn reciprocal(count: usize) -> Cow<'static, Multiword> {
    static KEPT: [OnceLock<Multiword>; 256] = [const { OnceLock::new() }; 256];
    let compute = || Multiword::constant(&(Big::from(1.0) / &Big::from(count as f64)));
    KEPT.get(count).map_or_else(|| Cow::Owned(compute()), |kept| Cow::Borrowed(kept.get_or_init(compute)))
}

impl Multiword {
    /// This value everywhere, in the finest precision.
    pub fn constant(value: &Big) -> Self {
        Self::from_big(1, [(0, value)], Precision::finest())
    }

    /// `exp(-x)`, for entries that are not below zero. It is the series of a small part, squared.
    fn decay(&self, precision: Precision) -> Self {
        let halvings = (self.reach() / SERIES_REACH).log2().ceil().clamp(0.0, 256.0) as i32;
        // Squaring a number of about 1 multiplies the bound on its error by up to four.
        let precision = precision.finer(4f64.powi(halvings));
        let part = self.times(&Self::scalar(-(0.5f64.powi(halvings))), precision);
        // The terms from one on add up to less than twice it, where the exponent is under a half.
        let rest = |count: usize| 2.0 * part.reach().powi(count as i32) * INVERSE_FACTORIALS[count].reach();
        let last = INVERSE_FACTORIALS.len() - 1;
        let count = (1..last).find(|&count| rest(count) <= precision.negligible()).unwrap_or(last);
        let mut power = Self::zeros(self.len());
        for (count, factor) in INVERSE_FACTORIALS[..count].iter().enumerate().rev() {
            // An error here is yet to be multiplied by the exponent this many times.
            let precision = Precision::new(precision.tail / part.reach().powi(count as i32));
            power = Sum::new(self.len(), precision).add_product(&power, &part).add(factor).finish();
        }
        power.radius = if part.reach() < 0.5 { inflate(power.radius + rest(count)) } else { f64::INFINITY };
        (0..halvings).fold(power, |power, _| power.times(&power, precision))
    }

    /// `1/x` by Newton's method, for values of at least 1.
    fn inverse(&self, precision: Precision) -> Self {
        let guesses = self.rounded().into_iter().map(|value| value.max(1.0).recip());
        let mut guess = Self::new(guesses.collect(), precision);
        for steps_left in (0..NEWTON_STEPS).rev() {
            guess.switch(&vec![-1.0; self.len()]);
            let miss = Sum::new(self.len(), precision).add(&ONE).add_product(&guess, self).finish();
            guess.switch(&vec![-1.0; self.len()]);
            let mut better = Sum::new(self.len(), precision).add(&guess).add_product(&miss, &guess).finish();
            // `1/x = guess + guess·miss + miss²/x`.
            let rest = miss.reach().powi(2);
            if rest <= precision.negligible().max(miss.radius) || steps_left == 0 {
                better.radius = inflate(better.radius + rest);
                return better;
            }
            better.radius = 0.0;
            guess = better;
        }
        unreachable!("the last step returns")
    }

    /// `1/(1 + exp(-x))`.
    pub fn sigmoid(&self, precision: Precision) -> Self {
        let signs: Vec<_> = self.rounded().into_iter().map(|value| 1f64.copysign(value)).collect();
        let mut magnitudes = self.clone();
        magnitudes.switch(&signs);
        // The sigmoid moves by less than its argument does, so that radius joins at the end.
        magnitudes.radius = 0.0;
        let mut upper = magnitudes.decay(precision).plus(&ONE, precision).inverse(precision);
        upper.switch(&signs);
        upper.radius += self.radius;
        upper.plus(&Self::new(signs.iter().map(|&sign| f64::from(sign < 0.0)).collect(), precision), precision)
    }

    /// The density of the standard normal distribution.
    pub fn normal_density(&self, precision: Precision) -> Self {
        let exponent = self.times(self, precision).times(&Self::scalar(0.5), precision);
        exponent.decay(precision).times(&NORMAL_PEAK, precision)
    }

    /// `Φ(x) = 1/2 + φ(x) · (x + x³/3 + x⁵/(3·5) + …)`.
    pub fn normal_distribution(&self, precision: Precision) -> Self {
        // Beyond this, `Φ` is negligibly far from 0 or 1. One is spare for the rounding of `x`.
        let settled = (-2.0 * precision.negligible().ln()).max(0.0).sqrt() + 1.0;
        let (rounded, mut x) = (self.rounded(), self.clone());
        x.switch(&rounded.iter().map(|value| f64::from(value.abs() < settled)).collect::<Vec<_>>());
        x.radius = 0.0;
        let widest = rounded.iter().fold(0.0, |widest, value| value.abs().max(widest)).min(settled) + 1.0;
        // The terms, and their errors, first grow by up to `1/φ`.
        let fine = precision.finer((0.5 * widest * widest).exp());
        let x = x.with_precision(fine);
        let (square, mut term) = (x.times(&x, fine), x.normal_density(fine).times(&x, fine));
        let starts = rounded.iter().map(|&value| if value.abs() < settled { 0.5 } else { f64::from(value > 0.0) });
        let mut sum = Sum::new(self.len(), precision);
        sum.add(&Self::new(starts.collect(), precision));
        for odd in (3..).step_by(2) {
            // Once each term is under half the last, the rest add up to less than twice this one.
            if 2.0 * square.reach() <= odd as f64 && term.size() <= precision.negligible().max(term.radius) {
                break;
            }
            sum.add(&term);
            term = term.times(&square, fine).times(&reciprocal(odd), fine);
        }
        let mut total = sum.finish();
        total.radius =
            inflate(total.radius + 2.0 * term.reach() + precision.negligible() + self.radius + self.rounding_error());
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The plain series, summed until its terms no longer count.
    fn series(first: Big, ratio: impl Fn(f64) -> Big) -> Big {
        let terms = (1..1500).scan(first.clone(), |term, count| {
            *term = &*term * &ratio(f64::from(count));
            Some(term.clone())
        });
        terms.fold(first, |sum, term| sum + &term)
    }

    #[test]
    fn smooth_functions_are_within_their_radius() {
        let points = [0.0, 1e-9, -0.3, 2.5, -7.25, 11.0];
        let exp = |x: Big| series(1.0.into(), |count| &x / &Big::from(count));
        let sigmoids = points.map(|x| Big::from(1.0) / &(exp((-x).into()) + &Big::from(1.0)));
        let normals = points.map(Big::from).map(|x| {
            let density = (Big::from(0.5) / &Big::pi()).sqrt() / &exp(&x * &x * &Big::from(0.5));
            series(&x * &density, |count| &x * &x / &Big::from(2.0 * count + 1.0)) + &Big::from(0.5)
        });
        assert!((normals[2].rounded() - 0.382_088_577_811_047_4).abs() < 1e-15);
        for tail in [1e3, 1e-4, 1e-21, 1e-50] {
            let (precision, x) = (Precision::new(tail), Multiword::new(points.into(), Precision::new(tail)));
            for (found, exact) in [(x.sigmoid(precision), &sigmoids), (x.normal_distribution(precision), &normals)] {
                assert!(found.radius < 1e-10 * tail, "{} at {tail}", found.radius);
                for (index, exact) in exact.iter().enumerate() {
                    assert!((found.entry(index) - exact).rounded().abs() <= found.radius, "{index} at {tail}");
                }
            }
        }
    }
}
