//! The channels of one pixel, as piecewise polynomials of a parameter `t` from 0 to 1.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use crate::{
    graph::NodeId,
    numeric::{
        Big,
        multiword::{Multiword, Precision, Sum},
        rounding::inflate,
    },
};

/// A value of `t` at which some neuron switches.
#[derive(Debug)]
pub struct Knot {
    pub position: Big,
    pub rounded: f64,
    /// Where the neuron is.
    pub node: NodeId,
    factor: OnceLock<Multiword>,
}

impl Knot {
    pub fn new(position: Big, node: NodeId) -> Arc<Self> {
        Arc::new(Self { rounded: position.rounded(), position, node, factor: OnceLock::new() })
    }

    pub fn factor(&self) -> &Multiword {
        self.factor.get_or_init(|| Multiword::constant(&self.position))
    }
}

impl Ord for Knot {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_position =
            || if std::ptr::eq(self, other) { Ordering::Equal } else { self.position.cmp(&other.position) };
        self.rounded.total_cmp(&other.rounded).then_with(by_position)
    }
}

impl PartialOrd for Knot {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Knot {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Knot {}

/// `t` to a power, and if there is a knot, times `relu(t - knot)`. Each lies between 0 and 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Basis {
    pub knot: Option<Arc<Knot>>,
    pub power: usize,
}

impl Basis {
    pub const CONSTANT: Self = Self::monomial(0);

    pub const fn monomial(power: usize) -> Self {
        Self { knot: None, power }
    }

    pub fn degree(&self) -> usize {
        self.power + usize::from(self.knot.is_some())
    }

    /// Its value, to within a rounding for each degree and two more.
    pub fn at(&self, t: f64) -> f64 {
        self.knot.as_ref().map_or(1.0, |knot| (t - knot.rounded).max(0.0)) * t.powi(self.power as i32)
    }
}

#[derive(Clone, Debug)]
pub struct Term {
    pub basis: Basis,
    pub coefficients: Multiword,
}

/// For each `t`, some choice of coefficients within their radii gives the true values. Only the constant
/// has a radius.
#[derive(Clone, Debug)]
pub struct Spline {
    /// In rising order, so the constant is first. It is always there.
    pub terms: Vec<Term>,
}

impl Spline {
    pub fn constant(coefficients: Multiword) -> Self {
        Self { terms: vec![Term { basis: Basis::CONSTANT, coefficients }] }
    }

    /// Takes terms in rising order. The negligible ones, and all radii, join the constant's radius.
    pub fn new(mut terms: Vec<Term>, precision: Precision) -> Self {
        let mut error = 0.0;
        terms.retain_mut(|Term { basis, coefficients }| {
            let is_kept = *basis == Basis::CONSTANT || coefficients.size() > precision.negligible();
            error += std::mem::take(&mut coefficients.radius) + if is_kept { 0.0 } else { coefficients.size() };
            is_kept
        });
        terms[0].coefficients.radius = inflate(error);
        Self { terms }
    }

    pub fn channels(&self) -> usize {
        self.terms[0].coefficients.len()
    }

    /// How many `f64` would fill its memory.
    pub fn numbers(&self) -> usize {
        self.terms.iter().map(|term| term.coefficients.numbers() + size_of::<Term>().div_ceil(8) + 4).sum()
    }

    /// Bounds the error of each channel.
    pub fn error(&mut self) -> &mut f64 {
        &mut self.terms[0].coefficients.radius
    }

    /// For each channel, a bound on its stored magnitude.
    pub fn magnitudes(&self) -> Vec<f64> {
        let mut sums = vec![0.0; self.channels()];
        for Term { coefficients, .. } in &self.terms {
            let error = coefficients.rounding_error();
            sums.iter_mut().zip(coefficients.rounded()).for_each(|(sum, value)| *sum += value.abs() + error);
        }
        sums.into_iter().map(inflate).collect()
    }

    /// The terms with no knot, then those of each knot.
    pub fn sections(&self) -> impl Iterator<Item = &[Term]> {
        self.terms.chunk_by(|a, b| a.basis.knot == b.basis.knot)
    }

    /// The polynomial that it is up to its first knot.
    pub fn first_piece(&self) -> Self {
        Self { terms: self.sections().next().unwrap_or_default().into() }
    }

    /// Takes a polynomial past a knot that has these terms.
    pub fn past(&self, section: &[Term], precision: Precision) -> Self {
        let mut sum = SplineSum::new(self.channels(), precision);
        sum.add(self);
        for Term { basis, coefficients } in section {
            let knot = basis.knot.as_ref().expect("a later section has a knot");
            sum.at(Basis::monomial(basis.power + 1)).add(coefficients);
            sum.at(Basis::monomial(basis.power)).subtract(&coefficients.times(knot.factor(), precision));
        }
        sum.finish()
    }

    pub fn plus(&self, other: &Self, precision: Precision) -> Self {
        SplineSum::new(self.channels(), precision).add(self).add(other).finish()
    }

    pub fn minus(&self, other: &Self, precision: Precision) -> Self {
        SplineSum::new(self.channels(), precision).add(self).subtract(other).finish()
    }

    pub fn shifted(mut self, shifts: &Multiword, precision: Precision) -> Self {
        self.terms[0].coefficients = self.terms[0].coefficients.plus(shifts, precision);
        self
    }

    pub fn scaled(&self, factors: &Multiword, precision: Precision) -> Self {
        let scaled =
            |term: &Term| Term { basis: term.basis.clone(), coefficients: term.coefficients.times(factors, precision) };
        Self::new(self.terms.iter().map(scaled).collect(), precision)
    }

    /// At a knot where `a` and `b` gain `p` and `q`, their product gains `p·b + (a + p)·q`.
    pub fn times(&self, other: &Self, precision: Precision) -> Self {
        let (mut product, mut pieces) =
            (SplineSum::new(self.channels(), precision), [self, other].map(Self::first_piece));
        product.add_products(&pieces[0].terms, &pieces[1].terms);
        let sections = |side: usize| [self, other][side].sections().skip(1).map(move |section| (side, section));
        let mut sections: Vec<_> = sections(0).chain(sections(1)).collect();
        sections.sort_by(|a, b| a.1[0].basis.knot.cmp(&b.1[0].basis.knot));
        let lasts = [0, 1].map(|side| sections.iter().rposition(|section| section.0 == side));
        for (index, (side, section)) in sections.into_iter().enumerate() {
            product.add_products(section, &pieces[1 - side].terms);
            if lasts[1 - side] > Some(index) {
                pieces[side] = pieces[side].past(section, precision);
            }
        }
        product.finish()
    }
}

/// A spline that is being added up.
pub struct SplineSum {
    sums: BTreeMap<Basis, Sum>,
    channels: usize,
    precision: Precision,
}

impl SplineSum {
    pub fn new(channels: usize, precision: Precision) -> Self {
        Self { sums: [(Basis::CONSTANT, Sum::new(channels, precision))].into(), channels, precision }
    }

    pub fn at(&mut self, basis: Basis) -> &mut Sum {
        self.sums.entry(basis).or_insert_with(|| Sum::new(self.channels, self.precision))
    }

    pub fn add(&mut self, spline: &Spline) -> &mut Self {
        spline.terms.iter().for_each(|term| _ = self.at(term.basis.clone()).add(&term.coefficients));
        self
    }

    pub fn subtract(&mut self, spline: &Spline) -> &mut Self {
        spline.terms.iter().for_each(|term| _ = self.at(term.basis.clone()).subtract(&term.coefficients));
        self
    }

    /// Adds a section times a polynomial.
    fn add_products(&mut self, section: &[Term], polynomial: &[Term]) {
        for (a, b) in section.iter().flat_map(|a| polynomial.iter().map(move |b| (a, b))) {
            let reach = a.coefficients.reach() * b.coefficients.reach();
            if reach <= self.precision.negligible() {
                self.at(Basis::CONSTANT).widen(reach);
            } else {
                let basis = Basis { knot: a.basis.knot.clone(), power: a.basis.power + b.basis.power };
                self.at(basis).add_product(&a.coefficients, &b.coefficients);
            }
        }
    }

    /// Leaves the sum empty.
    pub fn finish(&mut self) -> Spline {
        let terms = std::mem::take(&mut self.sums).into_iter();
        Spline::new(terms.map(|(basis, mut sum)| Term { basis, coefficients: sum.finish() }).collect(), self.precision)
    }
}
