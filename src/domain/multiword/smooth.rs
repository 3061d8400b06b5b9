//! A smooth function of a spline: on each piece, its Taylor series in `t`.

use super::spline::{Basis, Spline, SplineSum, Term};
use crate::{
    domain::Halt,
    heuristics,
    numeric::{
        multiword::{Multiword, Precision, Sum, reciprocal},
        rounding::inflate,
    },
};

/// A series is bounded on a complex disc over which its argument moves by no more than this. The
/// sigmoid's nearest poles are at `±πi`.
const STRIP: f64 = 2.0;

/// The functions from which all smooth activations are made.
#[derive(Clone, Copy)]
pub enum Gate {
    Sigmoid,
    NormalDistribution,
}

impl Gate {
    /// Bounds its magnitude within [`STRIP`] of the real line.
    fn largest(self) -> f64 {
        match self {
            // `|1 + exp(-z)|` is at least `sin 2`.
            Self::Sigmoid => 1.1,
            // At most 1, and 2 times a density of at most `e²/√(2π)`.
            Self::NormalDistribution => 6.9,
        }
    }

    /// The first terms of its series on a polynomial, from `f' = slope · z'`.
    fn series(self, polynomial: &Spline, precision: Precision) -> Result<Spline, Halt> {
        let (z, channels) = (&polynomial.terms, polynomial.channels());
        let (degree, rest) = self.degree(&z[1..], precision)?;
        let mut values = vec![match self {
            Self::Sigmoid => z[0].coefficients.sigmoid(precision),
            Self::NormalDistribution => z[0].coefficients.normal_distribution(precision),
        }];
        let rate = |term: &Term| {
            let coefficients = term.coefficients.times(&Multiword::scalar(term.basis.power as f64), precision);
            Term { basis: Basis::monomial(term.basis.power - 1), coefficients }
        };
        let z_rates: Vec<_> = z[1..].iter().filter(|term| term.basis.power <= degree).map(rate).collect();
        // The coefficient of one power in a polynomial times a series.
        let product = |polynomial: &[Term], series: &[Multiword], power: usize| {
            let mut sum = Sum::new(channels, precision);
            for term in polynomial.iter().filter(|term| term.basis.power <= power) {
                sum.add_product(&series[power - term.basis.power], &term.coefficients);
            }
            sum.finish()
        };
        let (mut slopes, mut rates) = (Vec::new(), Vec::new());
        for power in 0..degree {
            slopes.push(match self {
                // `σ' = σ - σ²`, and the square has each product of two terms twice.
                Self::Sigmoid => {
                    let mut square = Sum::new(channels, precision);
                    (0..power.div_ceil(2)).for_each(|low| _ = square.add_product(&values[power - low], &values[low]));
                    let (half, mut slope) = (square.finish(), Sum::new(channels, precision));
                    if power.is_multiple_of(2) {
                        slope.subtract(&values[power / 2].times(&values[power / 2], precision));
                    }
                    slope.add(&values[power]).subtract(&half).subtract(&half).finish()
                }
                Self::NormalDistribution if power == 0 => z[0].coefficients.normal_density(precision),
                // `φ(z)' = -z · Φ(z)'`.
                Self::NormalDistribution => {
                    let pull = product(z, &rates, power - 1).times(&reciprocal(power), precision);
                    Sum::new(channels, precision).subtract(&pull).finish()
                }
            });
            rates.push(product(&z_rates, &slopes, power));
            values.push(rates[power].times(&reciprocal(power + 1), precision));
        }
        values[0].radius += rest;
        let term = |(power, coefficients)| Term { basis: Basis::monomial(power), coefficients };
        Ok(Spline::new(values.into_iter().enumerate().map(term).collect(), precision))
    }

    /// The degree after which the series is negligible, and a bound on that rest. By Cauchy's estimate,
    /// a coefficient is at most the function's magnitude on a disc over that power of its radius.
    fn degree(self, moves: &[Term], precision: Precision) -> Result<(usize, f64), Halt> {
        if moves.is_empty() {
            return Ok((0, 0.0));
        }
        let alone = |term: &Term| (STRIP / term.coefficients.reach()).powf((term.basis.power as f64).recip());
        let moved = |radius: f64| {
            moves.iter().map(move |term| term.coefficients.reach() * radius.powi(term.basis.power as i32))
        };
        let widest = moves.iter().map(alone).fold(f64::MAX, f64::min);
        let radius = std::iter::successors(Some(widest), |radius| Some(0.9 * radius))
            .take_while(|&radius| radius >= 2.0)
            .find(|&radius| inflate(moved(radius).sum()) <= STRIP)
            .ok_or(Halt::Crowded)?;
        let rest = |degree: usize| inflate(self.largest() * radius.powi(-(degree as i32)) / (radius - 1.0));
        let degree = (0..=heuristics::multiword::HIGHEST_DEGREE).find(|&degree| rest(degree) <= precision.negligible());
        degree.map(|degree| (degree, rest(degree))).ok_or(Halt::Crowded)
    }
}

impl Spline {
    /// Halts as crowded if the argument moves too far for a short series.
    pub fn gated(&self, gate: Gate, precision: Precision) -> Result<Self, Halt> {
        let (mut piece, mut sum) = (self.first_piece(), SplineSum::new(self.channels(), precision));
        let mut series = gate.series(&piece, precision)?;
        if piece.terms.len() == self.terms.len() {
            return Ok(series);
        }
        sum.add(&series);
        for section in self.sections().skip(1) {
            piece = piece.past(section, precision);
            let next = gate.series(&piece, precision)?;
            let (gain, knot) = (next.minus(&series, precision), &section[0].basis.knot);
            // Both series have one value at the knot, so their difference divides by `t - knot`.
            let (mut quotient, mut terms) = (Multiword::zeros(self.channels()), gain.terms.iter().rev().peekable());
            for power in (0..=terms.peek().map_or(0, |term| term.basis.power)).rev() {
                let mut lower = Sum::new(self.channels(), precision);
                sum.at(Basis { knot: knot.clone(), power }).add(&quotient);
                knot.iter().for_each(|knot| _ = lower.add_product(&quotient, knot.factor()));
                terms
                    .next_if(|term| term.basis.power == power)
                    .iter()
                    .for_each(|term| _ = lower.add(&term.coefficients));
                quotient = lower.finish();
            }
            sum.at(Basis::CONSTANT).widen(quotient.reach());
            series = next;
        }
        Ok(sum.finish())
    }
}
