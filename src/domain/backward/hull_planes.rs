//! Hull planes: planes above a ReLU that lie below its chord near the corners of the input box.
//!
//! Write the argument as `z = Σ wᵢξᵢ + q`, where each input's `ξᵢ` is within `rᵢ` of its middle. For
//! any `yᵢ` from -1 to 1, and `0 ≤ κ ≤ min(λ, 1 - λ)`, trying each side of the ReLU shows that
//!
//! `relu(z) ≤ λz - κ Σ |wᵢ|yᵢξᵢ + max(λ·below - κm, (1 - λ)·above + κm)`.
//!
//! Here `m = Σ wᵢyᵢrᵢ`, and `z` runs from `-below` to `above` by interval arithmetic. One `y` serves
//! all units, so together their planes take weight off each input, at the cost of a product with `|w|`.

use super::query::Query;
use crate::{
    domain::skeleton::{Block, Extent, Hull, Skeleton},
    heuristics::{self, Shortcut},
    numeric::{
        Interval, LANES, Lanes, Product, Rows, Wide,
        rounding::{TINY, gamma, inflate},
    },
};

/// A unit's share moves by this many steps for a gain as large as its argument's range,
const SHARE_SENSITIVITY: f64 = 100.0;
/// but by no more than this many.
const LONGEST_SHARE_STEP: f64 = 2.0;

impl Extent {
    /// `λ`, `κ` and the constant, with the two sides in balance at this `m`.
    #[inline(always)]
    fn plane(self, moved: Wide) -> (Wide, Wide, Wide) {
        let (Self { below, above, .. }, one) = (self, Wide::from(1.0));
        let bias = moved * 2.0 + (above - below);
        let tilt = bias.if_below(0.0, above, below) / (bias.if_below(0.0, -moved, moved) * 2.0 + (below + above));
        let tilt = tilt.max(0.0).min(0.5);
        let slope = bias.if_below(0.0, tilt, one - tilt);
        (slope, tilt, (slope * below - tilt * moved).max((one - slope) * above + tilt * moved))
    }
}

impl Block {
    fn make_hull(&self, skeleton: &Skeleton) -> Hull {
        let inputs = self.input_count(skeleton.inputs());
        let extent = |index: usize| {
            let (unit, row) = (&skeleton.units[index], self.row(index));
            let (mut middle, mut radius, mut input_radius) = (0.0, 0.0, 0.0);
            for (place, (&symbol, weight)) in self.symbols.iter().zip(row).enumerate() {
                let range = skeleton.ranges[symbol as usize];
                (middle, radius) = (middle + weight * range.middle(), radius + weight.abs() * 0.5 * range.width());
                input_radius = if place <= inputs { radius } else { input_radius };
            }
            // The middle and the radius are each a sum over the row, of terms that round a few times.
            let error = inflate(unit.form_error + 2.0 * gamma(row.len() + 8) * unit.size);
            let loose = Interval::point(middle).widen(radius).widen(error).hull(unit.bounds);
            let height = |z: Interval| -z.low * z.high / z.width();
            let gain = input_radius * loose.high.min(-loose.low) / loose.width();
            Extent { below: -loose.low, above: loose.high, is_promising: gain > height(loose) - height(unit.bounds) }
        };
        let mut magnitudes = Vec::with_capacity(inputs * self.units.len());
        self.unit_range()
            .for_each(|unit| magnitudes.extend(self.row(unit)[1..=inputs].iter().map(|weight| weight.abs())));
        Hull { inputs, magnitudes, extents: self.unit_range().map(extent).collect() }
    }

    #[inline(always)]
    fn hull(&self) -> &Hull {
        self.hull.get().expect("a batch makes the hulls of its blocks")
    }

    #[inline(always)]
    fn extent(&self, unit: usize) -> Extent {
        self.hull().extents[unit - self.unit_range().start]
    }
}

/// The planes that one batch of queries uses. Each ReLU shares its weight between a plane and its chord.
pub struct HullPlanes {
    /// By symbol, up to the last input: `y`, the corner of the box at which the planes are exact.
    aims: Vec<Wide>,
    /// The same way: `yr`,
    scaled_aims: Vec<Lanes>,
    /// `yξ` at the relaxed optimum,
    agreements: Vec<Lanes>,
    /// and the tilt, which is the sum of `κ|w|` under the units' weights.
    tilts: Vec<Lanes>,
    /// For each unit: `m`. A proof needs it to be that of the present `y`.
    moves: Vec<Lanes>,
    /// For each unit: the share of its weight that its plane bears.
    shares: Vec<Wide>,
    /// For each unit: its weight times `κ` on the way back, and `Σ |w|yξ` on the way forward.
    scratch: Vec<Lanes>,
    mean_gains: Vec<Wide>,
}

impl HullPlanes {
    /// Gives nothing where the planes would not pay.
    pub fn new(skeleton: &Skeleton, blocks: &[&Block], units: usize, queries: &[Query]) -> Option<Self> {
        let fewest = match queries.iter().all(|query| query.splits.is_empty()) {
            true => heuristics::inputs::FEWEST_FOR_HULL_PLANES,
            false => heuristics::inputs::FEWEST_FOR_HULL_PLANES_UNDER_SPLITS,
        };
        if skeleton.inputs() < fewest || !skeleton.shortcuts.allows(Shortcut::HullPlanes) {
            return None;
        }
        skeleton.shortcuts.note(Shortcut::HullPlanes);
        let (zeros, symbols) = (|count| vec![[0.0; LANES]; count], 1 + skeleton.inputs());
        let mut shares = vec![Wide::default(); units];
        for block in blocks {
            let extents = &block.hull.get_or_init(|| block.make_hull(skeleton)).extents;
            for (share, extent) in shares[block.unit_range()].iter_mut().zip(extents) {
                *share = f64::from(extent.is_promising).into();
            }
        }
        Some(Self {
            aims: vec![Wide::default(); symbols],
            scaled_aims: zeros(symbols),
            agreements: zeros(symbols),
            tilts: zeros(symbols),
            moves: zeros(units),
            shares,
            scratch: zeros(units),
            mean_gains: vec![Wide::default(); units],
        })
    }

    /// How far below its chord a unit was held, over the forward sweeps.
    pub fn mean_gain(&self, unit: usize, lane: usize) -> f64 {
        self.mean_gains[unit].0[lane]
    }

    /// Starts a sweep back.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.tilts.fill([0.0; LANES]);
        self.scratch.fill([0.0; LANES]);
    }

    /// Takes a share of a ReLU's weights, which are not negative. Returns that share, the weight
    /// that it puts on the argument, and what it adds to the bound.
    #[inline(always)]
    pub fn take(&mut self, block: &Block, unit: usize, weights: Wide) -> (Wide, Wide, Wide) {
        let (slope, tilt, constant) = block.extent(unit).plane(Wide(self.moves[unit]));
        let taken = weights * self.shares[unit];
        self.scratch[unit] = (taken * tilt).0;
        (taken, taken * slope, taken * constant)
    }

    #[inline(always)]
    pub fn backward(&mut self, block: &Block) {
        let Hull { inputs, magnitudes, .. } = block.hull();
        let right = Rows { data: self.scratch.as_flattened(), stride: LANES, chosen: &block.units };
        Product {
            left: magnitudes,
            left_steps: (1, *inputs),
            right,
            targets: &block.symbols[1..=*inputs],
            width: LANES,
        }
        .add_to(self.tilts.as_flattened_mut(), LANES);
    }

    /// Ends a sweep back: takes the tilts off these inputs' weights, and returns what that adds to the bound.
    #[inline(always)]
    pub fn tilt(&self, skeleton: &Skeleton, inputs: &[usize], weights: &mut [Lanes]) -> Wide {
        let mut total = Wide::default();
        for symbol in inputs.iter().map(|input| 1 + input) {
            let change = self.aims[symbol] * Wide(self.tilts[symbol]);
            weights[symbol] = (Wide(weights[symbol]) - change).0;
            total += change * skeleton.ranges[symbol].middle();
        }
        total
    }

    /// Sets an input's `y` so that the tilt cancels as much of its weight as it can. Returns the
    /// gradient along that input of the relaxed problem, whose optimum is now at `position`.
    #[inline(always)]
    pub fn aim(&mut self, input: usize, weights: Wide, position: Wide) -> Wide {
        let (aim, tilt) = (&mut self.aims[1 + input], Wide(self.tilts[1 + input]));
        let untilted = weights + *aim * tilt;
        *aim = (untilted / (tilt + TINY)).max(-1.0).min(1.0);
        untilted - position * tilt
    }

    /// Takes in the new `y`, and the inputs of the relaxed optimum.
    #[inline(always)]
    pub fn visit(&mut self, skeleton: &Skeleton, inputs: &[usize], values: &[Lanes]) {
        for symbol in inputs.iter().map(|input| 1 + input) {
            let (aim, range) = (self.aims[symbol], skeleton.ranges[symbol]);
            self.scaled_aims[symbol] = (aim * (0.5 * range.width())).0;
            self.agreements[symbol] = (aim * (Wide(values[symbol]) - range.middle())).0;
        }
    }

    #[inline(always)]
    pub fn forward(&mut self, block: &Block) {
        let Hull { inputs, magnitudes, .. } = block.hull();
        for (left, step, from, to) in [
            (&block.coefficients[1..], block.symbols.len(), &self.scaled_aims, &mut self.moves),
            (&magnitudes[..], *inputs, &self.agreements, &mut self.scratch),
        ] {
            to[block.unit_range()].fill([0.0; LANES]);
            let right = Rows { data: from.as_flattened(), stride: LANES, chosen: &block.symbols[1..=*inputs] };
            Product { left, left_steps: (step, 1), right, targets: &block.units, width: LANES }
                .add_to(to.as_flattened_mut(), LANES);
        }
    }

    /// How far a unit is held below its `chord` at the argument `z`. Its share moves toward the lower of the two.
    #[inline(always)]
    pub fn gain_on_chord(&mut self, block: &Block, unit: usize, z: Wide, chord: Wide, rate: f64, blend: f64) -> Wide {
        let extent = block.extent(unit);
        let (slope, tilt, constant) = extent.plane(Wide(self.moves[unit]));
        let gain = chord - (slope * z - tilt * Wide(self.scratch[unit]) + constant);
        let stride = (gain * (SHARE_SENSITIVITY / (extent.below + extent.above)))
            .max(-LONGEST_SHARE_STEP)
            .min(LONGEST_SHARE_STEP)
            * rate;
        self.shares[unit] = (self.shares[unit] + stride).max(0.0).min(1.0);
        let gain = gain * self.shares[unit];
        self.mean_gains[unit].approach(gain, blend);
        gain
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Both sides are convex or linear, so the corners decide.
    #[test]
    fn a_plane_is_above_its_relu_at_every_corner_and_touches_it_at_the_one_aimed_at() {
        let mut random = ChaCha8Rng::seed_from_u64(5);
        for round in 0..200 {
            let weights: [f64; 6] = std::array::from_fn(|_| random.random_range(-1.0..1.0));
            let reach: f64 = weights.iter().map(|weight| weight.abs()).sum();
            let (constant, is_at_corner) = (random.random_range(-reach..reach), round % 2 == 0);
            let aims =
                [(); 6].map(|()| random.random_range(-1.0..1.0f64)).map(|y| if is_at_corner { y.signum() } else { y });
            let dot = |point: [f64; 6]| weights.iter().zip(point).map(|(weight, x)| weight * x).sum::<f64>();
            let extent = Extent { below: reach - constant, above: reach + constant, is_promising: true };
            let (slope, tilt, offset) = extent.plane(dot(aims).into());
            let clearance = |point: [f64; 6]| {
                let agreement: f64 = (0..6).map(|i| weights[i].abs() * aims[i] * point[i]).sum();
                let z = constant + dot(point);
                slope.0[0] * z - tilt.0[0] * agreement + offset.0[0] - z.max(0.0)
            };
            let corner = |bits: usize| std::array::from_fn(|i| [-1.0, 1.0][bits >> i & 1]);
            assert!((0..64).all(|bits| clearance(corner(bits)) > -1e-12), "{round}");
            assert!(!is_at_corner || clearance(aims) < 1e-12, "{round}");
        }
    }
}
