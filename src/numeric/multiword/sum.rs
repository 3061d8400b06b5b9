//! Sums of vectors and of their products.

use std::ops::Range;

use super::{
    number::{Digits, Multiword},
    planes::add_products,
    precision::Precision,
};
use crate::numeric::rounding::{gamma, inflate};

/// A sum under way. Its digits are exact for up to 2³³ vectors, or 2⁹ products of 2⁵ digits each.
pub struct Sum {
    digits: Digits,
    tail: Vec<f64>,
    /// Bounds the magnitudes of all that went into the tail, added up.
    load: f64,
    /// Bounds the roundings that any of it meets.
    roundings: usize,
    radius: f64,
    precision: Precision,
}

impl Sum {
    pub fn new(len: usize, precision: Precision) -> Self {
        Self { digits: Digits::default(), tail: vec![0.0; len], load: 0.0, roundings: 0, radius: 0.0, precision }
    }

    pub fn add(&mut self, term: &Multiword) -> &mut Self {
        self.add_runs(term, 1.0, &[(0..term.len(), 0..self.tail.len())])
    }

    pub fn subtract(&mut self, term: &Multiword) -> &mut Self {
        self.add_runs(term, -1.0, &[(0..term.len(), 0..self.tail.len())])
    }

    /// Adds runs of a vector's entries, each to its own place. The sign is 1 or -1.
    pub fn add_runs(&mut self, term: &Multiword, sign: f64, runs: &[(Range<usize>, Range<usize>)]) -> &mut Self {
        let add = |sums: &mut [f64], plane: &[f64]| {
            runs.iter().for_each(|(from, to)| add_products(&mut sums[to.clone()], &[sign], &plane[from.clone()]));
        };
        let (levels, len) = (term.levels(), self.tail.len());
        let exact = levels.start..levels.end.min(self.precision.depth() + 1).max(levels.start);
        self.digits.cover(exact.clone(), len);
        exact.clone().for_each(|level| add(self.digits.plane_mut(level, len), term.digits(level)));
        if term.tail_size > 0.0 || exact.end < levels.end {
            add(&mut self.tail, term.suffix(exact.end));
            self.load += term.size_from(exact.end) + term.tail_size;
            self.roundings += 1 + (exact.end..levels.end).len();
        }
        self.radius += term.radius;
        self
    }

    /// The second factor keeps sums of its digits, so it should be the one that is used again.
    pub fn add_product(&mut self, first: &Multiword, second: &Multiword) -> &mut Self {
        self.radius += times(first.radius, second.reach()) + times(second.radius, first.size());
        if first.size() * second.size() <= self.precision.negligible() {
            return self.widen(first.size() * second.size());
        }
        let (len, others, largest_tail) = (self.tail.len(), second.levels(), self.precision.tail);
        // The digits of the second factor whose product with this one is too large for the tail.
        let exact = |level: i32| {
            let is_small = |&other: &i32| first.size_from(level) * second.size_from(other) <= largest_tail;
            others.start..others.clone().find(is_small).unwrap_or(others.end)
        };
        let ends = first.levels().filter_map(|level| Some(level + exact(level).last()? + 1));
        self.digits.cover(ends.max().map_or(0..0, |end| first.levels().start + others.start..end), len);
        for level in first.levels() {
            for other in exact(level) {
                add_products(self.digits.plane_mut(level + other, len), first.digits(level), second.digits(other));
            }
            self.add_to_tail(first.digits(level), first.size_from(level), second, exact(level).end);
        }
        self.add_to_tail(&first.tail, first.tail_size, second, others.start);
        self.roundings += others.len();
        self
    }

    /// Adds a plane of at most `size`, times the factor's digits from a level on and its tail.
    fn add_to_tail(&mut self, plane: &[f64], size: f64, factor: &Multiword, level: i32) {
        let load = size * (factor.size_from(level) + factor.tail_size);
        if load > 0.0 {
            add_products(&mut self.tail, plane, factor.suffix(level));
            (self.load, self.roundings) = (self.load + load, self.roundings + 1);
        }
    }

    /// Takes in a term that is known only to be no larger than this.
    pub fn widen(&mut self, size: f64) -> &mut Self {
        self.radius += size;
        self
    }

    /// Leaves the sum empty.
    pub fn finish(&mut self) -> Multiword {
        let radius = inflate(self.radius + gamma(self.roundings) * self.load);
        Multiword::settled(std::mem::take(&mut self.digits), std::mem::take(&mut self.tail), radius, self.precision)
    }
}

/// A product of bounds. Zero times no bound is zero.
fn times(radius: f64, size: f64) -> f64 {
    if radius == 0.0 { 0.0 } else { inflate(radius * size) }
}

impl Multiword {
    pub fn times(&self, factor: &Self, precision: Precision) -> Self {
        Sum::new(self.len().max(factor.len()), precision).add_product(self, factor).finish()
    }

    pub fn plus(&self, term: &Self, precision: Precision) -> Self {
        Sum::new(self.len().max(term.len()), precision).add(self).add(term).finish()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::numeric::Big;

    #[test]
    fn sums_of_products_are_within_their_radius() {
        let mut random = ChaCha8Rng::seed_from_u64(3);
        for round in 0..300 {
            let tail = 10f64.powi(random.random_range(-90..6));
            let (precision, len) = (Precision::new(tail), 1 + round % 11);
            let [a, b, c] = [len, if round % 3 == 0 { 1 } else { len }, len].map(|len| {
                let size = Big::from(10f64.powi(random.random_range(-30..3)));
                let entry = |_| Big::from(random.random_range(-3.0..3.0)) / &Big::from(0.7) * &size;
                let entries: Vec<_> = (0..len).map(entry).collect();
                let mut number = Multiword::from_big(len, entries.iter().enumerate(), precision);
                let miss = |index: usize| (number.entry(index) - &entries[index]).rounded().abs();
                assert!((0..len).all(|index| miss(index) <= number.radius), "{round}");
                // Without its radius, no slack hides an error of the sum's own.
                number.radius = 0.0;
                number
            });
            let sum =
                Sum::new(len, precision.finer(random.random_range(0.0..1e3))).add_product(&a, &b).subtract(&c).finish();
            for (index, rounded) in sum.rounded().into_iter().enumerate() {
                let exact = a.entry(index) * &b.entry(index % b.len()) - &c.entry(index);
                assert!((sum.entry(index) - &exact).rounded().abs() <= sum.radius, "{round}");
                assert!(rounded.abs() <= sum.size(), "{round}");
                let miss = (sum.entry(index) - &Big::from(rounded)).rounded().abs();
                assert!(miss <= gamma(3) * rounded.abs() + sum.rounding_error(), "{round}");
            }
            assert!(sum.radius < 1e-9 * tail, "{round}: {} at {tail}", sum.radius);
        }
    }

    #[test]
    fn an_overflow_leaves_no_bound() {
        let large = Multiword::scalar(1e50);
        assert_eq!(large.times(&large, Precision::new(1.0)).radius, f64::INFINITY);
        assert_eq!(Multiword::scalar(f64::NAN).radius, f64::INFINITY);
    }
}
