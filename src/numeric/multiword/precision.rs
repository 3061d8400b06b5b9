//! The grid of the digits, and how far down it a computation goes.

use crate::numeric::rounding::UNIT;

/// A product of two digits takes 38 bits and a sign, which leaves 15 for sums of them.
const DIGIT_BITS: i32 = 20;

/// A settled digit is at most this many of its quantum.
pub(super) const DIGIT_QUANTA: f64 = (1 << (DIGIT_BITS - 1)) as f64;

/// Digits times whole numbers are summed exactly while those add up to no more than this. A quarter of
/// the 53 bits' range is left for the carries.
pub const MOST_QUANTA: f64 = 0.75 * (1u64 << 53) as f64 / DIGIT_QUANTA;

/// The finest level. Bounds on errors stop at 10⁻¹⁴⁰, and a tail at this level rounds by 10⁻¹³⁶.
const LAST_LEVEL: i32 = 20;

/// A number beyond this counts as an overflow, so that no product of two can be one.
pub(super) const LARGEST: f64 = 1e60;

/// What is this many roundings of a tail in size is not worth keeping.
const NEGLIGIBLE_ROUNDINGS: f64 = 256.0;

/// Each digit of this level is a multiple of this.
#[inline]
pub fn quantum(level: i32) -> f64 {
    f64::from_bits(((1023 - DIGIT_BITS * level) as u64) << 52)
}

/// The first level whose quantum is at most `size`, which is a positive normal number.
#[inline]
pub fn level_within(size: f64) -> i32 {
    -((size.to_bits() >> 52) as i32 - 1023).div_euclid(DIGIT_BITS)
}

/// The nearest multiple of a power of two, for a value under 2⁵¹ times that.
#[inline(always)]
pub fn round_to(value: f64, quantum: f64) -> f64 {
    let shift = 1.5 * (1u64 << 52) as f64 * quantum;
    (value + shift) - shift
}

/// How large a tail may be. A result then errs by a few roundings of that.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    pub(super) tail: f64,
}

impl Precision {
    pub fn new(largest_tail: f64) -> Self {
        Self { tail: largest_tail.max(quantum(LAST_LEVEL)).min(LARGEST) }
    }

    pub fn finest() -> Self {
        Self::new(0.0)
    }

    /// For numbers whose errors are later multiplied by this.
    pub fn finer(self, factor: f64) -> Self {
        Self::new(self.tail / factor.max(1.0))
    }

    /// The level of the last digit.
    pub(super) fn depth(self) -> i32 {
        level_within(self.tail)
    }

    /// A term this small may be counted as error.
    pub fn negligible(self) -> f64 {
        NEGLIGIBLE_ROUNDINGS * UNIT * self.tail
    }
}
