//! A neuron on its way into a skeleton, and what becomes of it.

use crate::{
    domain::skeleton::{Curve, Form},
    numeric::Interval,
};

/// How hard to work on each neuron's bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tightening {
    /// Steps of slope optimisation, or none for plain affine arithmetic.
    pub steps: Option<usize>,
    /// The most multiply-adds to spend on one layer. Large layers get fewer steps.
    pub work: f64,
    /// Counts only the units that a smaller box could do without.
    pub most_units: usize,
}

impl Tightening {
    pub const AFFINE: Self = Self { steps: None, work: 0.0, most_units: usize::MAX };
}

/// A neuron that may be nonlinear over the box.
pub struct Candidate {
    pub form: Form,
    pub curve: Curve,
    /// What is already known of its argument.
    pub bounds: Interval,
    /// An earlier unit whose argument, times this scale, may be nearly the same.
    pub partner: Option<(usize, f64)>,
}

/// A neuron's linear relaxation: its output is `slope · z + constant`, plus its symbol if it has one.
#[derive(Clone, Copy, Debug)]
pub struct Relaxation {
    pub slope: f64,
    pub constant: f64,
    pub symbol: Option<u32>,
}

impl Relaxation {
    pub fn line((slope, constant): (f64, f64)) -> Self {
        Self { slope, constant, symbol: None }
    }
}
