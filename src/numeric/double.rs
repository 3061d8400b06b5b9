//! Numbers in twice the precision of `f64`, as the sum of two.

use std::ops::{Add, Mul};

use super::rounding::two_sum;

/// A bound on the error of some sums and products in `f64`, times this, bounds it for [`Double`].
/// Each of its operations errs by under `16·UNIT²` of its operands' size, and this is `128·UNIT`.
pub const FINER: f64 = 64.0 * f64::EPSILON;

/// A double-double: `lo` is what rounding to `hi` lost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Double {
    pub hi: f64,
    pub lo: f64,
}

impl From<f64> for Double {
    #[inline(always)]
    fn from(hi: f64) -> Self {
        Self { hi, lo: 0.0 }
    }
}

impl Double {
    /// The exact sum.
    #[inline(always)]
    pub fn new(a: f64, b: f64) -> Self {
        let (hi, lo) = two_sum(a, b);
        Self { hi, lo }
    }

    /// One Newton step from the `f64` answer.
    pub fn recip(self) -> Self {
        let guess = self.hi.recip();
        Self::new(guess, guess * (self * (-guess).into() + 1.0.into()).hi)
    }

    pub fn sqrt(self) -> Self {
        let guess = self.hi.sqrt();
        Self::new(guess, (self + Self::from(guess) * (-guess).into()).hi / (2.0 * guess))
    }
}

impl Add for Double {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (sum, lost) = two_sum(self.hi, other.hi);
        Self::new(sum, lost + (self.lo + other.lo))
    }
}

impl Mul for Double {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let product = self.hi * other.hi;
        Self::new(product, self.hi.mul_add(other.hi, -product) + (self.hi * other.lo + self.lo * other.hi))
    }
}

#[cfg(test)]
mod tests {
    use num_rational::BigRational;
    use num_traits::Signed;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::{super::rounding::UNIT, *};

    #[test]
    fn each_operation_keeps_to_its_bound() {
        let rational = |value: f64| BigRational::from_float(value).unwrap();
        let exactly = |number: Double| rational(number.hi) + rational(number.lo);
        let is_near = |a: BigRational, b: BigRational, size: f64| (a - b).abs() < rational(16.0 * UNIT * UNIT * size);
        let mut random = ChaCha8Rng::seed_from_u64(6);
        for _ in 0..300 {
            let [a, b] = [0.1..9.0, -9.0..9.0]
                .map(|range| Double::new(random.random_range(range), random.random_range(-1e-14..1e-14)));
            assert!(is_near(exactly(a + b), exactly(a) + exactly(b), a.hi + b.hi.abs()));
            assert!(is_near(exactly(a * b), exactly(a) * exactly(b), a.hi * b.hi.abs()));
            assert!(is_near(exactly(a.recip()), exactly(a).recip(), a.hi.recip()));
            assert!(is_near(exactly(a.sqrt()).pow(2), exactly(a), 2.0 * a.hi));
        }
    }
}
