//! Bounds on `f64` rounding error, and addition that rounds in a chosen direction.

use std::hint::select_unpredictable;

use super::kernel::vectorised;

/// The largest relative error of one rounded operation.
pub const UNIT: f64 = f64::EPSILON / 2.0;

/// Added to a divisor that may be zero, where no proof rests on the quotient.
pub const TINY: f64 = 1e-300;

/// Covers what underflow can lose, also in a sum of squares.
const UNDERFLOW: f64 = 1e-140;

/// Bounds the error of a result that each term reaches through `steps` roundings, as a share of
/// the sum of the terms' magnitudes. This is `n·u / (1 - n·u)` for any `n` under 9·10⁹.
#[inline]
pub fn gamma(steps: usize) -> f64 {
    steps as f64 * (UNIT * (1.0 + 1e-6))
}

/// Turns an error bound that was itself computed in `f64` into a true one. NaN becomes infinite.
///
/// Such a bound sums terms of one sign, and a millionth covers 9·10⁹ roundings of them.
#[inline]
pub fn inflate(error: f64) -> f64 {
    if error == 0.0 {
        0.0
    } else if error.is_nan() {
        f64::INFINITY
    } else {
        error * (1.0 + 1e-6) + UNDERFLOW
    }
}

/// The rounded sum, and exactly what the rounding lost.
#[inline]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// The sum, rounded up. NaN becomes infinite.
#[inline]
pub fn add_up(a: f64, b: f64) -> f64 {
    let (sum, lost) = two_sum(a, b);
    // An inexact sum is not zero, so the next number up is one step in its bits. Whether a sum is
    // exact is a coin toss, which no branch should depend on.
    let next = f64::from_bits(sum.to_bits().wrapping_add_signed(sum.to_bits().cast_signed() >> 63 | 1));
    select_unpredictable(lost <= 0.0, sum, select_unpredictable(sum < f64::INFINITY, next, f64::INFINITY))
}

/// The sum, rounded down. NaN becomes infinite.
#[inline]
pub fn add_down(a: f64, b: f64) -> f64 {
    -add_up(-a, -b)
}

/// A sum of products that keeps what each step rounds away, so that large terms can cancel.
#[derive(Clone, Copy, Default)]
pub struct Accumulator {
    sum: f64,
    lost: f64,
    lost_size: f64,
    terms: usize,
}

impl Accumulator {
    #[inline]
    pub fn add(&mut self, a: f64, b: f64) {
        let (sum, sum_error) = two_sum(self.sum, a * b);
        let lost = sum_error + a.mul_add(b, -(a * b));
        *self = Self { sum, lost: self.lost + lost, lost_size: self.lost_size + lost.abs(), terms: self.terms + 1 };
    }

    pub fn value(&self) -> f64 {
        self.sum + self.lost
    }

    /// Bounds the error of [`Self::value`].
    pub fn error(&self) -> f64 {
        inflate(UNIT * self.value().abs() + gamma(self.terms + 1) * self.lost_size) + UNDERFLOW
    }
}

/// Sums `term(value)` in independent lanes, which lets the compiler vectorise it.
#[inline(always)]
pub fn sum_by<T: Copy>(values: &[T], term: impl Fn(T) -> f64) -> f64 {
    let (chunks, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane += term(value);
        }
    }
    lanes.iter().sum::<f64>() + rest.iter().map(|&value| term(value)).sum::<f64>()
}

vectorised!(
    /// Adds `Σ |entry| · weight` over each of `rows` to its place in `sizes`.
    pub fn weighted_sizes(rows: &[f64], weights: &[f64], sizes: &mut [f64]) {
        let (weight_chunks, last_weights) = weights.as_chunks::<8>();
        for (row, size) in rows.chunks_exact(weights.len()).zip(sizes) {
            let ((chunks, last), mut lanes) = (row.as_chunks::<8>(), [0.0; 8]);
            for (entries, weights) in chunks.iter().zip(weight_chunks) {
                (0..8).for_each(|lane| lanes[lane] += entries[lane].abs() * weights[lane]);
            }
            let rest: f64 = last.iter().zip(last_weights).map(|(entry, weight)| entry.abs() * weight).sum();
            *size += lanes.iter().sum::<f64>() + rest;
        }
    }
);

/// An upper bound on the Euclidean length.
pub fn length(values: &[f64]) -> f64 {
    inflate(sum_by(values, |value| value * value).sqrt() + UNDERFLOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directed_sums_move_only_when_inexact() {
        assert_eq!((add_down(1.0, 0.5), add_up(1.0, 0.5)), (1.5, 1.5));
        assert_eq!(add_up(1.0, 1e-30), 1.0f64.next_up());
        assert_eq!(add_down(1.0, 1e-30), 1.0);
        assert_eq!(add_down(1.0, -1e-30), 1.0f64.next_down());
    }

    #[test]
    fn nan_and_overflow_give_safe_bounds() {
        assert_eq!(add_up(f64::INFINITY, f64::NEG_INFINITY), f64::INFINITY);
        assert_eq!(add_down(f64::NAN, 1.0), f64::NEG_INFINITY);
        assert_eq!(add_down(f64::MAX, f64::MAX), f64::MAX);
        assert_eq!(inflate(f64::NAN), f64::INFINITY);
    }
}
