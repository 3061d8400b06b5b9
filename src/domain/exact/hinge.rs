//! A ReLU of piecewise linear functions of one parameter `s`, from 0 to 1.
//!
//! Such a function is its chord plus `Σ jump · (relu(s - p) - s·(1 - p))`, over kinks at positions `p`
//! where its slope jumps. Each term is 0 at both ends, and at most `p·(1 - p)` in size.

use std::collections::HashMap;

use super::deviations::Deviations;
use crate::{
    domain::skeleton::places,
    numeric::{
        rounding::{gamma, inflate},
        vectorised,
    },
};

/// The kinks of one span. Neurons that bend at the very same place share one.
pub struct Kinks {
    /// By cause, of which there is no 0.
    pub positions: Vec<f64>,
    causes: HashMap<u64, u32>,
}

/// A new kink of one channel.
struct Crossing {
    cause: u32,
    channel: u32,
    jump: f64,
}

/// Bounds the error of each slope and value in a scan over `kinks` kinks, as a share of the sum of the
/// sizes of the ends and the jumps. The first slope takes `kinks + 3` roundings, later ones `kinks`
/// more, and the running value `kinks + 2` of twice that sum.
pub fn scan_error(kinks: usize) -> f64 {
    gamma(4 * kinks + 8)
}

/// What a scan's error does to a ReLU, once for the span and once for each change of phase: the wrong
/// phase within twice that error of zero and a step of as much at the end; then a step of three times
/// it at each change, and a quarter of it through the jump.
const SCAN_ERRORS_A_PHASE: f64 = 4.0;

impl Kinks {
    pub fn new() -> Self {
        Self { positions: vec![0.0], causes: HashMap::new() }
    }

    pub fn count(&self) -> usize {
        self.causes.len()
    }

    /// The largest size of a kink's term, for a jump of 1.
    pub fn height(&self, cause: u32) -> f64 {
        self.positions[cause as usize] * (1.0 - self.positions[cause as usize])
    }

    /// For each column, a bound on its distance from its chord.
    pub fn column_reaches(&self, deviations: &Deviations) -> Vec<f64> {
        let mut reaches = vec![0.0; deviations.channels.len()];
        add_heights(self, deviations, &mut reaches);
        reaches.into_iter().map(inflate).collect()
    }

    /// The same for each of `channels`.
    pub fn reaches(&self, deviations: &Deviations, channels: usize) -> Vec<f64> {
        let mut reaches = vec![0.0; channels];
        deviations
            .channels
            .iter()
            .zip(self.column_reaches(deviations))
            .for_each(|(&channel, reach)| reaches[channel as usize] = reach);
        reaches
    }

    /// The rows in the order of their kinks, each with its position.
    pub fn in_order(&self, deviations: &Deviations) -> Vec<(f64, usize)> {
        let mut order: Vec<_> =
            deviations.causes.iter().map(|&cause| self.positions[cause as usize]).zip(0..).collect();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        order
    }

    /// The deviations of `relu(z)` from its chord, and the square of their error. `z` has these ends.
    pub fn hinge(&mut self, ends: [&[f64]; 2], mut z: Deviations) -> (Deviations, f64) {
        let reaches = self.reaches(&z, ends[0].len());
        let (mut order, mut crossings, mut squares, mut is_kept) = (None, Vec::new(), 0.0, vec![false; reaches.len()]);
        for (channel, &reach) in reaches.iter().enumerate() {
            let [start, end] = ends.map(|values| values[channel]);
            is_kept[channel] = start.max(end) > -reach;
            if is_kept[channel] && start.min(end) < reach {
                let order = order.get_or_insert_with(|| self.in_order(&z));
                squares += self.scan([start, end], &mut z, channel, order, &mut crossings).powi(2);
            }
        }
        if crossings.is_empty() && z.channels.iter().all(|&channel| is_kept[channel as usize]) {
            return (z.pruned(), squares);
        }
        (with_crossings(&z, &is_kept, crossings).pruned(), squares)
    }

    /// Follows one channel from kink to kink. It clears the jumps where the ReLU is off, notes where it
    /// switches, and returns the error.
    fn scan(
        &mut self,
        [start, end]: [f64; 2],
        z: &mut Deviations,
        channel: usize,
        order: &[(f64, usize)],
        crossings: &mut Vec<Crossing>,
    ) -> f64 {
        let (width, column) = (z.channels.len(), z.column_of(channel));
        let (order, column) = column.map_or((&[][..], 0), |column| (order, column));
        let (mut slope, mut size) = (end - start, start.abs() + end.abs());
        for &(position, row) in order {
            let jump = z.values[row * width + column];
            (slope, size) = (slope - jump * (1.0 - position), size + jump.abs());
        }
        let error = scan_error(order.len()) * size;
        let (mut at, mut value, mut is_on, mut phases) = (0.0, start, start > 0.0, 1.0);
        for (position, row) in order.iter().map(|&(position, row)| (position, Some(row))).chain([(1.0, None)]) {
            let next = value + slope * (position - at);
            // Within its error of zero, the phase is left as it is, so that rounding makes no kinks.
            if is_on && next < -error || !is_on && next > error {
                let crossing = (at - value / slope).max(at).min(position);
                crossings.push(Crossing {
                    cause: self.cause_at(crossing),
                    channel: channel as u32,
                    jump: if is_on { -slope } else { slope },
                });
                (is_on, phases) = (!is_on, phases + 1.0);
            }
            if let Some(jump) = row.map(|row| &mut z.values[row * width + column]) {
                slope += *jump;
                *jump = if is_on { *jump } else { 0.0 };
            }
            (at, value) = (position, next);
        }
        SCAN_ERRORS_A_PHASE * phases * error
    }

    fn cause_at(&mut self, position: f64) -> u32 {
        *self.causes.entry(position.to_bits()).or_insert_with(|| {
            self.positions.push(position);
            self.positions.len() as u32 - 1
        })
    }
}

/// The kept channels of `z`, and the new kinks.
fn with_crossings(z: &Deviations, is_kept: &[bool], crossings: Vec<Crossing>) -> Deviations {
    let kept = z.channels.iter().copied().filter(|&channel| is_kept[channel as usize]);
    let [mut channels, mut causes]: [Vec<u32>; 2] = [
        kept.chain(crossings.iter().map(|crossing| crossing.channel)).collect(),
        crossings.iter().map(|crossing| crossing.cause).collect(),
    ];
    for list in [&mut channels, &mut causes] {
        list.sort_unstable();
        list.dedup();
    }
    let mut out = Deviations::zeros([&z.causes[..], &causes], channels);
    if out.is_empty() {
        return out;
    }
    let width = out.channels.len();
    let columns: Vec<_> = out
        .channels
        .iter()
        .enumerate()
        .filter_map(|(to, &channel)| Some((z.column_of(channel as usize)?, to)))
        .collect();
    for (row, place) in z.rows().zip(places(&z.causes, &out.causes)) {
        let values = &mut out.values[place as usize * width..][..width];
        columns.iter().for_each(|&(from, to)| values[to] = row[from]);
    }
    for Crossing { cause, channel, jump } in crossings {
        let (row, column) = (out.causes.partition_point(|&other| other < cause), out.column_of(channel as usize));
        out.values[row * width + column.expect("each crossing has a column")] += jump;
    }
    out
}

vectorised!(
    fn add_heights(kinks: &Kinks, deviations: &Deviations, sums: &mut [f64]) {
        for (&cause, row) in deviations.causes.iter().zip(deviations.rows()) {
            let height = kinks.height(cause);
            sums.iter_mut().zip(row).for_each(|(sum, jump)| *sum += jump.abs() * height);
        }
    }
);

#[cfg(test)]
mod tests {
    use num_rational::BigRational;
    use num_traits::{Signed, Zero};
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn exactly(value: f64) -> BigRational {
        BigRational::from_float(value).unwrap()
    }

    fn value(kinks: &Kinks, [start, end]: [f64; 2], deviations: &Deviations, at: f64) -> BigRational {
        let term = |(&cause, row): (&u32, &[f64])| {
            let position = exactly(kinks.positions[cause as usize]);
            exactly(row[0])
                * ((exactly(at) - &position).max(BigRational::zero()) - exactly(at) * (exactly(1.0) - position))
        };
        let terms: BigRational = deviations.causes.iter().zip(deviations.rows()).map(term).sum();
        exactly(start) + exactly(at) * (exactly(end) - exactly(start)) + terms
    }

    #[test]
    fn a_hinge_is_within_its_error_of_rational_arithmetic() {
        let mut random = ChaCha8Rng::seed_from_u64(9);
        for round in 0..60 {
            let mut kinks = Kinks::new();
            let causes: Vec<_> = (0..round % 7).map(|_| kinks.cause_at(random.random())).collect();
            let mut z = Deviations::zeros([&causes[..]], vec![0]);
            z.values.fill_with(|| random.random_range(-9.0..9.0));
            let ends = [(); 2].map(|()| random.random_range(-1.0..1.0f64));
            let (result, square) = kinks.hinge([&ends[..1], &ends[1..]], z.clone());
            for &at in &kinks.positions {
                let gap = value(&kinks, ends.map(|end| end.max(0.0)), &result, at)
                    - value(&kinks, ends, &z, at).max(BigRational::zero());
                assert!(gap.abs() <= exactly(square.sqrt()) && square < 1e-22, "{round}");
            }
        }
    }
}
