//! Pairs a variant's units with the original's, so that their errors cancel in the difference.
//!
//! Units are matched by their arguments at a few points, so order, scale and duplication in the
//! variant do not matter. A match counts only once the difference of the two arguments is bounded.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Budget, Curve, Effort, Form, Halt, Query, Skeleton,
    grow::Candidate,
    skeleton::{Evaluation, Twin},
};
use crate::numeric::{Interval, LANES, Lanes, rounding::inflate};

/// Past this many in one layer, matching would cost more than pairs could save.
const MOST_COMPARISONS: usize = 50_000_000;

/// Proposes a partner for each candidate, among the units that a skeleton had at the start.
pub(super) struct Matcher {
    probes: Evaluation,
    /// The length of each of those units' arguments over the probes.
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
        let probes = skeleton.evaluate(&skeleton.region.iter().map(&mut lanes).collect::<Vec<_>>());
        Self { lengths: probes.arguments.iter().map(|z| dot(z, z).sqrt()).collect(), probes }
    }

    pub fn propose(&mut self, skeleton: &Skeleton, candidates: &mut [Candidate], budget: Budget) -> Result<(), Halt> {
        if candidates.is_empty() || candidates.len() * self.lengths.len() > MOST_COMPARISONS {
            return Ok(());
        }
        // With few inputs, unrelated neurons look alike by chance.
        let angle: f64 = if skeleton.inputs() < 8 { 1e-3 } else { 0.15 };
        skeleton.extend(&mut self.probes);
        let steps = candidates.len() * self.lengths.len() * LANES / 4;
        let candidates = candidates.iter_mut().filter(|candidate| !matches!(candidate.curve, Curve::Round { .. }));
        budget.map(candidates, steps, |candidate| {
            let own = self.probes.of(&candidate.form);
            let mut best = (1.0 - angle * angle).sqrt() * dot(&own, &own).sqrt();
            for (unit, (other, &length)) in self.probes.arguments.iter().zip(&self.lengths).enumerate() {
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
    /// The slope under which a twin's symbol follows its partner's.
    pub(super) fn twin_slope(&self, twin: Twin) -> f64 {
        let slope = self.units[twin.unit].slope;
        if twin.scale > 0.0 { slope } else { 1.0 - slope }
    }

    /// Bounds each candidate's distance from its partner, which may tighten its own bounds, and
    /// keeps the pairs that are close enough to help.
    pub(super) fn confirm_twins(
        &self,
        candidates: &mut [Candidate],
        effort: Effort,
        budget: Budget,
    ) -> Result<Vec<Option<Twin>>, Halt> {
        let mut twins = vec![None; candidates.len()];
        let pairs: Vec<_> = (candidates.iter().enumerate())
            .filter(|(_, candidate)| candidate.curve.as_line(candidate.bounds).is_none())
            .filter_map(|(index, candidate)| {
                let (unit, scale) = candidate.partner?;
                let (symbols, coefficients) = self.argument(unit);
                let partner =
                    Form { symbols: symbols.into(), coefficients: coefficients.into(), slop: self.units[unit].slop };
                Some((index, unit, scale, Form::combine(&[(1.0, &candidate.form), (-scale, &partner)], &self.ranges)))
            })
            .collect();
        let queries: Vec<_> =
            pairs.iter().flat_map(|(.., distance)| [1.0, -1.0].map(|sign| Query::new(distance, sign))).collect();
        let tops = self.tops(&queries, effort.steps.unwrap_or(0), budget)?;
        for (&(index, unit, scale, _), ends) in pairs.iter().zip(tops.chunks(2)) {
            let (candidate, distance) = (&mut candidates[index], Interval::new(-ends[1], ends[0]));
            candidate.bounds = candidate.bounds.meet(self.units[unit].bounds.times(scale) + distance);
            // Every curve's slope lies between 0 and 1, and so does the slope taken from it.
            let slope = self.units[unit].slope;
            let error = inflate(slope.max(1.0 - slope) * distance.magnitude());
            let own = candidate.curve.residual(candidate.curve.slope(candidate.bounds), candidate.bounds);
            twins[index] = (error < 0.5 * own.width()).then_some(Twin { unit, scale, error });
        }
        Ok(twins)
    }
}
