//! The ReLU of a spline. A neuron keeps its terms where it is on, and gains a knot where it switches.

use std::{collections::BTreeMap, sync::Arc};

use super::spline::{Basis, Knot, Spline, Term};
use crate::{
    graph::NodeId,
    numeric::{
        Big,
        multiword::{Multiword, Precision},
        rounding::{gamma, inflate},
    },
};

/// Newton's method doubles the digits with each step. Whatever it leaves is counted as error.
const MOST_NEWTON_STEPS: usize = 12;

/// A plain or a double zero takes a few hundred. Past this, what a curve may bulge is counted as error.
const MOST_BISECTIONS: usize = 10_000;

impl Spline {
    /// Keeps each channel where it has this sign, and makes it zero elsewhere.
    pub fn rectified(mut self, sign: f64, node: NodeId, precision: Precision) -> Self {
        let rounded: Vec<_> = self.terms.iter().map(|term| term.coefficients.rounded()).collect();
        let mut reaches = vec![0.0; self.channels()];
        for (term, values) in self.terms.iter().zip(&rounded).skip(1) {
            let height = term.basis.at(1.0) + gamma(2);
            reaches.iter_mut().zip(values).for_each(|(reach, value)| *reach += height * value.abs());
        }
        let is_on: Vec<_> = rounded[0].iter().map(|&start| f64::from(sign * start > 0.0)).collect();
        let (mut gains, mut worst) = (BTreeMap::<Basis, Vec<(usize, Big)>>::new(), 0.0f64);
        let mut switches = Vec::new();
        for channel in 0..self.channels() {
            if inflate(reaches[channel]) > rounded[0][channel].abs() + precision.negligible() {
                let side = if is_on[channel] == 1.0 { sign } else { -sign };
                let mut scan = Scan::new(&self, channel, side, node, precision);
                scan.run(&rounded);
                worst = worst.max(scan.wrong_side + scan.steps);
                for Switch { knot, side, quotient, terms_before } in scan.switches {
                    switches.push((terms_before, channel));
                    for (power, coefficient) in quotient.into_iter().enumerate() {
                        let gain = if side == sign { coefficient } else { -coefficient };
                        gains.entry(Basis { knot: Some(knot.clone()), power }).or_default().push((channel, gain));
                    }
                }
            }
        }
        let misread: f64 = self.terms.iter().map(|term| term.coefficients.rounding_error()).sum();
        *self.error() += worst + misread + precision.negligible();
        self.keep_terms(is_on, switches);
        for (basis, entries) in gains {
            let gain =
                |(channel, gain): &(usize, Big)| Multiword::from_big(self.channels(), [(*channel, gain)], precision);
            let gain = entries.iter().map(gain).reduce(|a, b| a.plus(&b, precision)).expect("a gain has an entry");
            match self.terms.binary_search_by(|term| term.basis.cmp(&basis)) {
                Ok(place) => self.terms[place].coefficients = self.terms[place].coefficients.plus(&gain, precision),
                Err(place) => self.terms.insert(place, Term { basis, coefficients: gain }),
            }
        }
        Self::new(self.terms, precision)
    }

    /// Clears each channel's terms while it is off. A switch is a count of terms, and a channel.
    fn keep_terms(&mut self, mut is_on: Vec<f64>, mut switches: Vec<(usize, usize)>) {
        switches.sort_unstable();
        let mut switches = switches.into_iter().peekable();
        for (index, term) in self.terms.iter_mut().enumerate() {
            while let Some((_, channel)) = switches.next_if(|switch| switch.0 <= index) {
                is_on[channel] = 1.0 - is_on[channel];
            }
            term.coefficients.switch(&is_on);
        }
    }
}

/// A neuron passing to this side of zero.
struct Switch {
    knot: Arc<Knot>,
    side: f64,
    /// Its polynomial there, over `t - knot`.
    quotient: Vec<Big>,
    terms_before: usize,
}

/// Follows one channel from knot to knot: in `f64` while its sign is plain, and otherwise exactly.
struct Scan<'a> {
    spline: &'a Spline,
    channel: usize,
    node: NodeId,
    negligible: f64,
    /// The sign that it is taken to have.
    side: f64,
    /// The sum of the first `summed` terms.
    polynomial: Vec<Big>,
    summed: usize,
    switches: Vec<Switch>,
    /// Bounds how far it is on the other side.
    wrong_side: f64,
    /// Its magnitudes at the switches, added up. The result leaves those steps out.
    steps: f64,
    bisections: usize,
}

impl<'a> Scan<'a> {
    fn new(spline: &'a Spline, channel: usize, side: f64, node: NodeId, precision: Precision) -> Self {
        let (polynomial, switches, negligible) = (Vec::new(), Vec::new(), precision.negligible());
        Self {
            spline,
            channel,
            node,
            negligible,
            side,
            polynomial,
            summed: 0,
            switches,
            wrong_side: 0.0,
            steps: 0.0,
            bisections: 0,
        }
    }

    /// `rounded` has each term's coefficients.
    fn run(&mut self, rounded: &[Vec<f64>]) {
        let terms = &self.spline.terms;
        let degree = terms.iter().map(|term| term.basis.degree()).max().unwrap_or(0);
        // A term gives two coefficients. Each meets three roundings of its own, two with its knot, one for each
        // other term, and two for each degree. A rounded end moves the value by one more for each degree.
        let share = 2.0 * gamma(2 * terms.len() + 3 * degree + 6);
        let margin = inflate(share * rounded.iter().map(|values| values[self.channel].abs()).sum::<f64>());
        let (mut rough, mut count) = (vec![0.0; degree + 1], 0);
        for section in self.spline.sections() {
            for (Term { basis, .. }, values) in section.iter().zip(&rounded[count..]) {
                rough[basis.degree()] += values[self.channel];
                basis.knot.iter().for_each(|knot| rough[basis.power] -= knot.rounded * values[self.channel]);
            }
            count += section.len();
            let ends = [section[0].basis.knot.as_ref(), terms.get(count).and_then(|next| next.basis.knot.as_ref())];
            let [from, to] = [0, 1].map(|end| ends[end].map_or(end as f64, |knot| knot.rounded));
            let at = |t: f64| self.side * rough.iter().rfold(0.0, |sum, coefficient| sum * t + coefficient);
            if at(from).min(at(to)) - bulge(rough.iter().copied(), to - from) - margin < -self.negligible {
                self.sum_terms(count, degree);
                let [from, to] = [0, 1].map(|end| ends[end].cloned().unwrap_or_else(|| self.knot((end as f64).into())));
                self.settle(&from, &to);
            }
        }
    }

    fn knot(&self, position: Big) -> Arc<Knot> {
        Knot::new(position, self.node)
    }

    fn sum_terms(&mut self, count: usize, degree: usize) {
        self.polynomial.resize(degree + 1, 0.0.into());
        for Term { basis, coefficients } in &self.spline.terms[std::mem::replace(&mut self.summed, count)..count] {
            let coefficient = coefficients.entry(self.channel);
            self.polynomial[basis.degree()] = &self.polynomial[basis.degree()] + &coefficient;
            if let Some(knot) = &basis.knot {
                self.polynomial[basis.power] = &self.polynomial[basis.power] - &(coefficient * &knot.position);
            }
        }
    }

    /// Finds the switches between two points of the present piece.
    fn settle(&mut self, from: &Arc<Knot>, to: &Arc<Knot>) {
        let [start, end] = [from, to].map(|knot| self.side * divide(&self.polynomial, &knot.position).1.rounded());
        let length = &to.position - &from.position;
        let bulge = bulge(self.polynomial.iter().map(Big::rounded), length.rounded());
        // Its slope strays from the mean by less than the mean is, so it has its extremes at the ends.
        let is_monotone = (end - start).abs() > 8.0 * bulge + gamma(4) * (start.abs() + end.abs());
        let bulge = if is_monotone { 0.0 } else { bulge };
        if bulge > self.negligible && start.min(end) < bulge && self.bisections < MOST_BISECTIONS {
            self.bisections += 1;
            let middle = self.knot(&from.position + &(length * &Big::from(0.5)));
            self.settle(from, &middle);
            return self.settle(&middle, to);
        }
        // Within a negligible distance of zero the side is left as it is, so that rounding makes no knots.
        if end >= -self.negligible {
            self.wrong_side = self.wrong_side.max(bulge - start.min(end));
            return;
        }
        let knot = if start <= self.negligible { from.clone() } else { self.root(from, to, start / (start - end)) };
        let (quotient, step) = divide(&self.polynomial, &knot.position);
        self.wrong_side = self.wrong_side.max(step.rounded().abs() + 2.0 * bulge);
        (self.side, self.steps) = (-self.side, self.steps + step.rounded().abs());
        self.switches.push(Switch { knot, side: self.side, quotient, terms_before: self.summed });
    }

    /// Starts this share of the way between two points.
    fn root(&self, from: &Knot, to: &Knot, share: f64) -> Arc<Knot> {
        let mut root = (&to.position - &from.position) * &Big::from(share) + &from.position;
        for _ in 0..MOST_NEWTON_STEPS {
            root = root.clamp(from.position.clone(), to.position.clone());
            let (quotient, value) = divide(&self.polynomial, &root);
            let slope = divide(&quotient, &root).1;
            // A later layer finds the same root again only if this one is well within what it neglects.
            if value.rounded().abs() <= f64::EPSILON.sqrt() * self.negligible || slope.rounded() == 0.0 {
                break;
            }
            root = root - &(value / &slope);
        }
        self.knot(root.clamp(from.position.clone(), to.position.clone()))
    }
}

/// Bounds how far a polynomial is from its chord over a range of this length within 0 to 1.
fn bulge(coefficients: impl Iterator<Item = f64>, length: f64) -> f64 {
    let terms = coefficients.enumerate().skip(2).map(|(power, value)| (power * (power - 1)) as f64 * value.abs());
    inflate(terms.sum::<f64>() * length * length / 8.0)
}

/// The quotient by `t - root`, and the remainder, which is the value at `root`.
fn divide(polynomial: &[Big], root: &Big) -> (Vec<Big>, Big) {
    let mut sums = polynomial.to_vec();
    (1..sums.len()).rev().for_each(|power| sums[power - 1] = &sums[power] * root + &sums[power - 1]);
    let remainder = if sums.is_empty() { 0.0.into() } else { sums.remove(0) };
    (sums, remainder)
}
