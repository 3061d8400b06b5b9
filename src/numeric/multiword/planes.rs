//! The loops over one digit, or the tail, of every entry.

use super::precision::round_to;
use crate::numeric::vectorised;

vectorised!(
    /// A NaN counts as largest, since its bits do.
    pub(super) fn largest(plane: &[f64]) -> f64 {
        f64::from_bits(plane.iter().fold(0, |most, value| most.max(value.abs().to_bits())))
    }
);

vectorised!(
    /// `sums += factors · terms`. Either may be one number, which then meets every entry.
    pub(super) fn add_products(sums: &mut [f64], factors: &[f64], terms: &[f64]) {
        match (factors, terms) {
            (&[factor], &[term]) => sums.iter_mut().for_each(|sum| *sum = factor.mul_add(term, *sum)),
            (&[factor], terms) | (terms, &[factor]) => {
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = factor.mul_add(*term, *sum));
            }
            _ => sums.iter_mut().zip(factors).zip(terms).for_each(|((sum, a), b)| *sum = a.mul_add(*b, *sum)),
        }
    }
);

vectorised!(
    /// Moves the nearest multiple of `quantum` from each entry of `lower` to that of `upper`.
    pub(super) fn carry(lower: &mut [f64], upper: &mut [f64], quantum: f64) {
        for (lower, upper) in lower.iter_mut().zip(upper) {
            let carried = round_to(*lower, quantum);
            (*lower, *upper) = (*lower - carried, *upper + carried);
        }
    }
);

vectorised!(
    /// Multiplies each of several planes by the factors.
    pub(super) fn multiply(planes: &mut [f64], factors: &[f64]) {
        for plane in planes.chunks_exact_mut(factors.len()) {
            plane.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
    }
);
