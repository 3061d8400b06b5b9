//! Proposes a partner for each of a variant's neurons. No proof rests on it.
//!
//! Neurons are matched by their arguments at a few random values of the symbols, so order, scale and
//! duplication in the variant do not matter.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::candidate::{Candidate, Partner};
use crate::{
    domain::{
        Budget, Halt,
        skeleton::{Curve, Evaluation, PoolLeaders, Skeleton},
    },
    heuristics,
    numeric::{Interval, LANES, Lanes, rounding::TINY},
};

/// Knows the neurons that a skeleton had at the start.
pub struct Matcher {
    random: ChaCha8Rng,
    /// Some values of each symbol. True runs would leave most ReLUs on one side, and so make different
    /// arguments look alike.
    samples: Evaluation,
    /// The direction along which the neurons are sorted.
    axis: Lanes,
    neurons: Vec<Neuron>,
    largest_miss: f64,
    pool_leaders: std::vec::IntoIter<PoolLeaders>,
}

struct Neuron {
    partner: Partner,
    curve: Curve,
    argument: Sampled,
}

/// An argument's values at the samples.
struct Sampled {
    mean: f64,
    /// How each differs from that.
    moves: Lanes,
    squared_length: f64,
    /// The magnitude of the cosine between the moves and the axis.
    key: f64,
}

impl Sampled {
    fn new(values: Lanes, axis: &Lanes) -> Self {
        let mean = values.iter().sum::<f64>() / LANES as f64;
        let moves = values.map(|value| value - mean);
        let squared_length = dot(&moves, &moves) + TINY;
        Self { mean, moves, squared_length, key: dot(&moves, axis).abs() / (squared_length * dot(axis, axis)).sqrt() }
    }
}

fn dot(a: &Lanes, b: &Lanes) -> f64 {
    let products: [f64; LANES / 4] = std::array::from_fn(|i| (0..4).map(|j| a[4 * j + i] * b[4 * j + i]).sum());
    products.iter().sum()
}

fn draw(random: &mut ChaCha8Rng, range: Interval) -> Lanes {
    std::array::from_fn(|_| range.low + random.random::<f64>() * range.width())
}

impl Matcher {
    /// Takes the skeleton's stable ReLUs and pool leaders.
    pub fn new(skeleton: &mut Skeleton, largest_miss: f64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let axis = draw(&mut random, Interval::new(-1.0, 1.0));
        let values = skeleton.ranges.iter().map(|&range| draw(&mut random, range)).collect();
        let (samples, mut arguments) =
            (Evaluation { values, arguments: Vec::new() }, vec![[0.0; LANES]; skeleton.units.len()]);
        skeleton.blocks.iter().for_each(|block| block.forward(&samples.values, &mut arguments, LANES));
        let neuron = |partner, curve, arguments| Neuron { partner, curve, argument: Sampled::new(arguments, &axis) };
        let units = skeleton.units.iter().zip(arguments).enumerate();
        let mut neurons: Vec<_> = units.map(|(index, (unit, z))| neuron(Partner::Unit(index), unit.curve, z)).collect();
        let stable = skeleton.stable_relus.take().into_iter().flatten();
        neurons.extend(
            stable.map(|(form, phase)| neuron(Partner::Stable(form.clone(), phase), Curve::Relu, samples.of(&form))),
        );
        neurons.sort_by(|a, b| a.argument.key.total_cmp(&b.argument.key));
        Self {
            random,
            samples,
            axis,
            neurons,
            largest_miss,
            pool_leaders: std::mem::take(&mut skeleton.pool_leaders).into_iter(),
        }
    }

    /// Those of the original's next max pool.
    pub fn next_pool_leaders(&mut self) -> Option<PoolLeaders> {
        self.pool_leaders.next()
    }

    pub fn propose(&mut self, skeleton: &Skeleton, candidates: &mut [Candidate], budget: Budget) -> Result<(), Halt> {
        if candidates.is_empty() {
            return Ok(());
        }
        for symbol in self.samples.values.len()..skeleton.ranges.len() {
            self.samples.values.push(match skeleton.units[symbol - skeleton.symbol_of(0)].pair {
                Some(pair) => self.samples.values[skeleton.symbol_of(pair.unit)].map(|value| pair.scale.abs() * value),
                None => draw(&mut self.random, skeleton.ranges[symbol]),
            });
        }
        let looks = self.neurons.len().min(heuristics::pairing::MOST_COMPARISONS / (2 * candidates.len()));
        let steps = candidates.len() * looks * LANES / 4;
        let can_pair = |curve: Curve| curve.slopes().is_finite() || curve.rounds_exact_argument();
        let candidates = candidates.iter_mut().filter(|candidate| can_pair(candidate.curve));
        budget.map(candidates, steps, |candidate| candidate.partner = self.nearest(skeleton, candidate, looks))?;
        Ok(())
    }

    /// Looks both ways from the candidate's place in the order. Two keys differ by no more than the angle
    /// between their moves, so a good match ends the look soon.
    fn nearest(&self, skeleton: &Skeleton, candidate: &Candidate, looks: usize) -> Option<(Partner, f64)> {
        let own = Sampled::new(self.samples.of(&candidate.form), &self.axis);
        // Over many inputs samples stay near the middle, so a shift is measured against the whole range.
        let reach = candidate.form.range(&skeleton.ranges).radius();
        let (mut best, mut least_miss) = (None, self.largest_miss);
        let (below, above) = self.neurons.split_at(self.neurons.partition_point(|other| other.argument.key < own.key));
        for step in 0..looks {
            let sides = [below.iter().nth_back(step), above.get(step)];
            let near = sides.map(|other| other.filter(|other| (other.argument.key - own.key).abs() <= least_miss));
            if near.iter().all(Option::is_none) {
                break;
            }
            for Neuron { partner, argument, .. } in
                near.into_iter().flatten().filter(|other| other.curve == candidate.curve)
            {
                let product = dot(&own.moves, &argument.moves);
                // Only a ReLU commutes with a scale.
                let scale = if candidate.curve == Curve::Relu { product / argument.squared_length } else { 1.0 };
                let squared_angle =
                    1.0 + scale * (scale * argument.squared_length - 2.0 * product) / own.squared_length;
                let miss = (squared_angle.abs() + ((own.mean - scale * argument.mean) / reach).powi(2)).sqrt();
                if miss < least_miss {
                    (least_miss, best) = (miss, Some((partner, scale)));
                }
            }
        }
        best.map(|(partner, scale)| (partner.clone(), scale))
    }
}
