//! Closed intervals whose operations round outward.

use std::ops::{Add, Mul, Neg, Sub};

use serde::{Deserialize, Serialize};

use super::rounding::{add_down, add_up};

/// The reals from `low` to `high`. An end with no bound is infinite, never NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub const ALL: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };
    /// Holds nothing, so that a hull can start from it.
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };

    /// A NaN end is read as no bound.
    #[inline]
    pub fn new(low: f64, high: f64) -> Self {
        Self { low: low.max(f64::NEG_INFINITY), high: high.min(f64::INFINITY) }
    }

    pub fn at_least(low: f64) -> Self {
        Self::new(low, f64::INFINITY)
    }

    pub fn at_most(high: f64) -> Self {
        Self::new(f64::NEG_INFINITY, high)
    }

    #[inline]
    pub fn point(value: f64) -> Self {
        Self::new(value, value)
    }

    #[inline]
    pub fn widen(self, radius: f64) -> Self {
        Self { low: add_down(self.low, -radius), high: add_up(self.high, radius) }
    }

    #[inline]
    pub fn width(self) -> f64 {
        self.high - self.low
    }

    #[inline]
    pub fn middle(self) -> f64 {
        0.5 * self.low + 0.5 * self.high
    }

    /// A radius about [`Self::middle`] that covers the interval.
    #[inline]
    pub fn radius(self) -> f64 {
        let middle = self.middle();
        add_up(self.high, -middle).max(add_up(middle, -self.low))
    }

    /// The largest absolute value.
    #[inline]
    pub fn magnitude(self) -> f64 {
        self.high.max(-self.low)
    }

    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    #[inline]
    pub fn meet(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    pub fn contains(self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }

    /// The member nearest to `value`.
    #[inline]
    pub fn nearest(self, value: f64) -> f64 {
        value.max(self.low).min(self.high)
    }

    #[inline]
    pub fn times(self, factor: f64) -> Self {
        if factor == 0.0 {
            return Self::point(0.0);
        }
        let (a, b) = (self.low * factor, self.high * factor);
        let (low, high) = if factor > 0.0 { (a, b) } else { (b, a) };
        if factor.abs() == 1.0 { Self::new(low, high) } else { Self::new(low.next_down(), high.next_up()) }
    }
}

impl Add for Interval {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { low: add_down(self.low, other.low), high: add_up(self.high, other.high) }
    }
}

impl Mul for Interval {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        self.times(other.low).hull(self.times(other.high))
    }
}

impl Neg for Interval {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }
}

impl Sub for Interval {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}
