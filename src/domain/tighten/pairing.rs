//! Pairs a variant's units with the original's, so that their errors cancel in the difference.
//!
//! Units are matched by their arguments at a few points, so order, scale and duplication in the
//! variant do not matter. A match counts only once the difference of the two arguments is bounded.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::candidate::{Candidate, Tightening};
use crate::{
    domain::{
        Budget, Halt,
        backward::Query,
        skeleton::{Curve, Evaluation, Form, Pair, Skeleton},
    },
    heuristics::{self, Shortcut},
    numeric::{Interval, LANES, Lanes, rounding::inflate},
};

/// Proposes a partner for each candidate, among the units that a skeleton had at the start.
pub struct Matcher {
    samples: Evaluation,
    /// The length of each of those units' arguments over the sampled points.
    lengths: Vec<f64>,
}

fn dot(a: &Lanes, b: &Lanes) -> f64 {
    let products: [f64; LANES / 4] = std::array::from_fn(|i| (0..4).map(|j| a[4 * j + i] * b[4 * j + i]).sum());
    products.iter().sum()
}

impl Matcher {
    pub fn new(skeleton: &Skeleton) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut lanes = |range: &Interval| std::array::from_fn(|_| range.low + random.random::<f64>() * range.width());
        let samples = skeleton.evaluate(&skeleton.region.iter().map(&mut lanes).collect::<Vec<_>>());
        Self { lengths: samples.arguments.iter().map(|z| dot(z, z).sqrt()).collect(), samples }
    }

    pub fn propose(&mut self, skeleton: &Skeleton, candidates: &mut [Candidate], budget: Budget) -> Result<(), Halt> {
        if candidates.is_empty() || candidates.len() * self.lengths.len() > heuristics::pairing::MOST_COMPARISONS {
            return Ok(());
        }
        let angle = match skeleton.inputs() < heuristics::inputs::FEWEST_FOR_LOOSE_PAIRS {
            true => heuristics::pairing::STRICT_ANGLE,
            false => heuristics::pairing::LOOSE_ANGLE,
        };
        skeleton.extend(&mut self.samples);
        let steps = candidates.len() * self.lengths.len() * LANES / 4;
        let candidates = candidates.iter_mut().filter(|candidate| candidate.curve.slopes().is_finite());
        budget.map(candidates, steps, |candidate| {
            let own = self.samples.of(&candidate.form);
            let mut best = (1.0 - angle * angle).sqrt() * dot(&own, &own).sqrt();
            for (unit, (other, &length)) in self.samples.arguments.iter().zip(&self.lengths).enumerate() {
                let product = dot(&own, other);
                if product.abs() > best * length && skeleton.units[unit].curve == candidate.curve {
                    // Only a ReLU commutes with a scale.
                    let scale = if candidate.curve == Curve::Relu { product / (length * length) } else { 1.0 };
                    let miss: Lanes = std::array::from_fn(|lane| own[lane] - scale * other[lane]);
                    if dot(&miss, &miss) <= angle * angle * dot(&own, &own) {
                        (best, candidate.partner) = (product.abs() / length, Some((unit, scale)));
                    }
                }
            }
        })?;
        Ok(())
    }
}

impl Skeleton {
    /// The slope under which a paired unit's symbol follows its partner's. A negative scale mirrors a ReLU.
    pub fn pair_slope(&self, pair: Pair) -> f64 {
        let slope = self.units[pair.unit].slope;
        if pair.scale > 0.0 { slope } else { 1.0 - slope }
    }

    /// Bounds each candidate's distance from its partner, which may tighten its own bounds, and
    /// keeps the pairs that are close enough to help.
    pub fn confirm_pairs(
        &self,
        candidates: &mut [Candidate],
        tightening: Tightening,
        budget: Budget,
    ) -> Result<Vec<Option<Pair>>, Halt> {
        let mut pairs = vec![None; candidates.len()];
        let proposed: Vec<_> = (candidates.iter().enumerate())
            .filter(|(_, candidate)| candidate.curve.as_line(candidate.bounds).is_none())
            .filter_map(|(index, candidate)| {
                let (unit, scale) = candidate.partner?;
                let (symbols, coefficients) = self.argument(unit);
                let partner = Form {
                    symbols: symbols.into(),
                    coefficients: coefficients.into(),
                    error: self.units[unit].form_error,
                };
                Some((index, unit, scale, Form::combine(&[(1.0, &candidate.form), (-scale, &partner)], &self.ranges)))
            })
            .collect();
        let queries: Vec<_> =
            proposed.iter().flat_map(|(.., distance)| [1.0, -1.0].map(|sign| Query::new(distance, sign))).collect();
        let tops = self.upper_bounds(&queries, tightening.steps.unwrap_or(0), budget)?;
        for (&(index, unit, scale, _), ends) in proposed.iter().zip(tops.chunks(2)) {
            let (candidate, distance) = (&mut candidates[index], Interval::new(-ends[1], ends[0]));
            candidate.bounds = candidate.bounds.meet(self.units[unit].bounds.times(scale) + distance);
            // A symbol is `curve(z) - slope · z`, whose chords have the curve's slopes less that one.
            let (slope, slopes) = (self.units[unit].slope, candidate.curve.slopes());
            let error = inflate((slope - slopes.low).max(slopes.high - slope) * distance.magnitude());
            let own = candidate.curve.residual(candidate.curve.slope(candidate.bounds), candidate.bounds);
            pairs[index] =
                (error < heuristics::pairing::MOST_ERROR_SHARE * own.width()).then_some(Pair { unit, scale, error });
        }
        if pairs.iter().any(Option::is_some) {
            self.shortcuts.note(Shortcut::Pairing);
        }
        Ok(pairs)
    }
}
