//! Single numbers of very high precision.

use std::ops::{Add, Div, Mul, Neg, Sub};

use dashu_float::{ConstCache, FBig, round::mode::HalfEven};

/// Each operation errs by 2⁻⁷⁰⁰ of its result. For up to 2³⁰ operations on numbers under 2²⁰⁰, that is less
/// than [`inflate`](super::rounding::inflate) adds to any bound.
const BITS: usize = 700;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Big(FBig<HalfEven>);

impl From<f64> for Big {
    /// # Panics
    /// On a NaN. Adding zero takes the sign off a zero.
    fn from(value: f64) -> Self {
        Self(FBig::try_from(value + 0.0).expect("a NaN is no number").with_precision(BITS).value())
    }
}

impl Big {
    pub fn pi() -> Self {
        Self(ConstCache::new().pi(BITS).value())
    }

    pub fn sqrt(&self) -> Self {
        Self(self.0.sqrt())
    }

    /// The nearest `f64`.
    pub fn rounded(&self) -> f64 {
        self.0.to_f64().value()
    }
}

macro_rules! forward {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator<&Big> for &Big {
            type Output = Big;

            fn $method(self, other: &Big) -> Big {
                Big((&self.0).$method(&other.0))
            }
        }

        impl $operator<&Big> for Big {
            type Output = Big;

            fn $method(self, other: &Big) -> Big {
                Big(self.0.$method(&other.0))
            }
        }
    )*};
}
forward!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Big {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}
