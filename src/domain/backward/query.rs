//! What is asked of a backward sweep, and what it answers.

use serde::{Deserialize, Serialize};

use crate::{
    domain::skeleton::{Form, Phase, Plane},
    numeric::Interval,
};

/// Keeps a ReLU to one side of zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReluSplit {
    pub unit: u32,
    pub phase: Phase,
    /// The size of multiplier to expect for this constraint.
    pub scale: f32,
}

/// Asks for the largest value of `sign · form`.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub form: &'a Form,
    pub sign: f64,
    /// A part of the skeleton's box.
    pub part: Option<&'a [Interval]>,
    pub splits: &'a [ReluSplit],
    /// The parameters of an earlier answer on this skeleton, or none.
    pub warm: &'a [f32],
    /// A bound this low needs no more work.
    pub enough: f64,
}

impl<'a> Query<'a> {
    pub fn new(form: &'a Form, sign: f64) -> Self {
        Self { form, sign, part: None, splits: &[], warm: &[], enough: f64::NEG_INFINITY }
    }
}

/// How the slopes are optimised: by gradient steps whose length falls from the first rate to the last.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub steps: usize,
    pub first_rate: f64,
    pub last_rate: f64,
    /// Whether to fill in all of an [`Answer`], and not only the top of its plane.
    pub is_detailed: bool,
}

impl Tuning {
    /// For a goal that starts from its parent's parameters.
    pub const WARM: Self = Self { steps: 8, first_rate: 0.3, last_rate: 0.05, is_detailed: true };

    /// For the bounds of neurons, of which there are thousands.
    pub fn quick(steps: usize) -> Self {
        Self { steps, first_rate: 0.4, last_rate: 0.15, is_detailed: false }
    }

    /// For a goal that starts cold.
    pub fn thorough(steps: usize) -> Self {
        Self { steps, first_rate: 0.5, last_rate: 0.02, is_detailed: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// Its top is the bound.
    pub plane: Plane,
    /// For each unit, its lower slope or its split's multiplier.
    pub parameters: Vec<f32>,
    /// Near where the relaxed problem has its optimum.
    pub point: Vec<f64>,
    pub scores: Vec<BranchingScore>,
}

/// One unit's part in the looseness of a bound, by which splits are chosen.
#[derive(Clone, Copy, Debug, Default)]
pub struct BranchingScore {
    /// The weight that the last sweep put on the unit's symbol.
    pub weight: f32,
    pub is_unstable: bool,
    /// The most that the unit's relaxation can add, capped near the largest `actual`.
    pub potential: f32,
    /// What it adds at the relaxed optimum.
    pub actual: f32,
}
