//! Sixteen numbers that are computed on together, written so that the compiler vectorises them.

use std::{
    array::from_fn,
    ops::{Add, AddAssign, Div, Mul, Neg, Sub},
};

pub const LANES: usize = 16;

/// How many lanes a product takes to cover this many, in whole vectors of any processor.
pub fn padded(lanes: usize) -> usize {
    lanes.next_multiple_of(LANES / 2)
}

/// How lanes are stored.
pub type Lanes = [f64; LANES];

/// How lanes are computed on. A plain number stands for itself in every lane.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wide(pub Lanes);

impl From<f64> for Wide {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self([value; LANES])
    }
}

impl Wide {
    /// `yes` in the lanes that are below `limit`, and `no` in the others and where either is NaN.
    #[inline(always)]
    pub fn if_below(self, limit: impl Into<Self>, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
        let (limit, yes, mut no) = (limit.into(), yes.into(), no.into());
        for lane in 0..LANES {
            no.0[lane] = std::hint::select_unpredictable(self.0[lane] < limit.0[lane], yes.0[lane], no.0[lane]);
        }
        no
    }

    /// A NaN in `self` gives `other`.
    #[inline(always)]
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        other.if_below(self, self, other)
    }

    /// A NaN in `self` gives `other`.
    #[inline(always)]
    pub fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.if_below(other, self, other)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(from_fn(|lane| self.0[lane].abs()))
    }

    /// Moves this share of the way to `target`.
    #[inline(always)]
    pub fn approach(&mut self, target: Self, share: f64) {
        *self += (target - *self) * share;
    }
}

macro_rules! lanewise {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Into<Wide>> $operator<T> for Wide {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: T) -> Self {
                let other = other.into();
                for lane in 0..LANES {
                    self.0[lane] = self.0[lane].$method(other.0[lane]);
                }
                self
            }
        }
    )*};
}
lanewise!(Add add, Sub sub, Mul mul, Div div);

impl AddAssign for Wide {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Wide {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self * -1.0
    }
}
