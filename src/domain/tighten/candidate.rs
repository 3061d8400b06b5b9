//! A neuron on its way into a skeleton, and what becomes of it.

use std::{collections::HashMap, sync::Arc};

use crate::{
    domain::skeleton::{Curve, Form, Phase},
    heuristics,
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
    /// How much two arguments may differ, as a share of how they move, for a pair to be tried.
    pub largest_miss: f64,
}

impl Tightening {
    pub const AFFINE: Self = Self { steps: None, work: 0.0, most_units: usize::MAX, largest_miss: 0.0 };

    /// Whether it is for a near copy on a wide region, whose bound needs every pair.
    pub fn rests_on_pairs(self) -> bool {
        self.largest_miss > heuristics::pairing::LARGEST_MISS
    }
}

/// A neuron that may be nonlinear over the box.
pub struct Candidate {
    pub form: Form,
    pub curve: Curve,
    /// What is already known of its argument.
    pub bounds: Interval,
    /// An earlier neuron whose argument, times this scale, may be nearly the same.
    pub partner: Option<(Partner, f64)>,
}

#[derive(Clone)]
pub enum Partner {
    Unit(usize),
    /// A ReLU that is no unit, with its argument.
    Stable(Arc<Form>, Phase),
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

/// Keeps one of each set of candidates with the same curve and the same exact argument, and returns
/// where each went.
pub fn merge_equal(candidates: &mut Vec<Candidate>) -> Vec<usize> {
    let (mut places, mut distinct) = (HashMap::new(), Vec::<Candidate>::new());
    let mut place_of = |candidate: Candidate| {
        let terms =
            candidate.form.terms().filter(|term| term.1 != 0.0).map(|(symbol, weight)| (symbol, weight.to_bits()));
        let place = *places.entry(Vec::from_iter(terms)).or_insert(distinct.len());
        if distinct
            .get(place)
            .is_some_and(|first| first.curve == candidate.curve && first.form.error + candidate.form.error == 0.0)
        {
            return place;
        }
        distinct.push(candidate);
        distinct.len() - 1
    };
    let places = std::mem::take(candidates).into_iter().map(&mut place_of).collect();
    *candidates = distinct;
    places
}
