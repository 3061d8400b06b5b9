//! Chooses the lower line of each ReLU for each query, from true runs at the corners. Any choice is sound.
//!
//! A bound is tightest if each ReLU takes the side that it has where the query is largest. Runs at the
//! corners tell that about as well as gradient steps do, and spare all sweeps but one.

use super::arguments::Arguments;
use crate::{
    domain::skeleton::{Pair, Unit},
    heuristics,
    numeric::{Interval, LANES, Lanes, Product, Rows, padded, rounding::TINY, vectorised},
};

/// A function's means over the corners: its own, and that of its product with each axis's side, -1 or 1.
/// They are the linear function nearest to it. The rest is padding.
pub type Moments = [f64; MOMENTS];
const MOMENTS: usize = 8;
const _: () = assert!(heuristics::inputs::MOST_FOR_CORNERS < MOMENTS);

pub struct Guide {
    corners: Vec<u32>,
    /// For each corner: what a value there adds to the moments.
    sides: Vec<Moments>,
    /// For each symbol, its value at each corner.
    values: Vec<f64>,
    /// For each unit: its lower slope, as a linear function of a query's aim.
    rules: Vec<Moments>,
}

/// Some arguments at the corners.
#[derive(Default)]
pub struct Runs {
    /// A row for each argument.
    values: Vec<f64>,
    /// For each: its fit, and the *aims* of its two ends, which are the points of the cuboid near which they lie.
    pub moments: Vec<[Moments; 3]>,
    shares: Vec<f64>,
}

fn reset<T: Clone>(room: &mut Vec<T>, count: usize, zero: T) {
    room.clear();
    room.resize(count, zero);
}

impl Guide {
    /// `coordinates` has a row of corners for the constant and for each input.
    pub fn new(coordinates: &[f64], corners: usize, most_symbols: usize) -> Self {
        let side = |corner: usize, place: usize| if place == 0 || corner >> (place - 1) & 1 == 1 { 1.0 } else { -1.0 };
        let sides = (0..corners).map(|corner| std::array::from_fn(|place| side(corner, place))).collect();
        let (mut values, rules) = (Vec::with_capacity(most_symbols * corners), Vec::with_capacity(most_symbols));
        values.extend(coordinates);
        Self { corners: (0..corners as u32).collect(), sides, values, rules }
    }

    /// Runs these rows of a stage.
    pub fn run(&self, arguments: &Arguments, rows: &[usize], Runs { values, moments, shares }: &mut Runs) {
        let (count, corners) = (rows.len(), self.corners.len());
        let targets: Vec<_> = (0..3 * count as u32).collect();
        reset(values, count * corners, 0.0);
        let right = Rows { data: &self.values, stride: corners, chosen: &arguments.symbols };
        let mut places = &targets[..];
        for run in rows.chunk_by(|a, b| a + 1 == *b) {
            let (depth, targets) = (arguments.symbols.len(), places.split_off(..run.len()).unwrap_or_default());
            let left = &arguments.coefficients[run[0] * depth..];
            Product { left, left_steps: (depth, 1), right, targets, width: corners }.add_to(values, corners);
        }

        shares.resize(3 * values.len(), 0.0);
        weigh_corners(values, corners, shares);
        reset(moments, count, [[0.0; MOMENTS]; 3]);
        let right = Rows { data: self.sides.as_flattened(), stride: MOMENTS, chosen: &self.corners };
        Product { left: shares, left_steps: (corners, 1), right, targets: &targets, width: MOMENTS }
            .add_to(moments.as_flattened_mut().as_flattened_mut(), MOMENTS);
        for aim in moments.iter_mut().flat_map(|[_, ends @ ..]| ends) {
            let scale = (aim[0] + TINY).recip();
            *aim = aim.map(|moment| moment * scale);
        }
    }

    /// Takes in a new unit with no partner, whose argument is this row of the runs.
    pub fn add_lone(&mut self, unit: &Unit, runs: &Runs, row: usize) {
        let arguments = &runs.values[row * self.corners.len()..][..self.corners.len()];
        self.values.extend(arguments.iter().map(|z| z.max(0.0) - unit.slope * z));
        let steepness = heuristics::corners::SLOPE_STEEPNESS / unit.bounds.width();
        let mut rule = runs.moments[row][0].map(|moment| moment * steepness);
        rule[0] += 0.5;
        self.rules.push(rule);
    }

    pub fn add_paired(&mut self, pair: Pair, partner_symbol: usize) {
        let (corners, start) = (self.corners.len(), self.values.len());
        self.values.extend_from_within(partner_symbol * corners..(partner_symbol + 1) * corners);
        self.values[start..].iter_mut().for_each(|value| *value *= pair.scale.abs());
        self.rules.push([0.0; MOMENTS]);
    }

    /// Sets each unit's lower slope for the aim in each lane. It may lie outside 0 to 1.
    pub fn choose_slopes(&self, aims: &[Moments], inputs: usize, units: &[u32], slopes: &mut Vec<Lanes>) {
        let width = padded(aims.len());
        let aims: [Lanes; MOMENTS] =
            std::array::from_fn(|place| std::array::from_fn(|lane| aims.get(lane).map_or(0.0, |aim| aim[place])));
        reset(slopes, units.len(), [0.0; LANES]);
        let right = Rows { data: aims.as_flattened(), stride: LANES, chosen: &self.corners[..=inputs] };
        Product { left: self.rules.as_flattened(), left_steps: (MOMENTS, 1), right, targets: units, width }
            .add_to(slopes.as_flattened_mut(), LANES);
    }
}

vectorised!(
    /// For each row of `values`, three of `shares`: the values over their count, and the weight of each
    /// corner in the aim of the upper and of the lower end.
    fn weigh_corners(values: &[f64], corners: usize, shares: &mut [f64]) {
        for (values, shares) in values.chunks_exact(corners).zip(shares.chunks_exact_mut(3 * corners)) {
            let Interval { low, high } = extremes(values);
            let (scale, share) = ((high - low + TINY).recip(), (corners as f64).recip());
            let (means, ends) = shares.split_at_mut(corners);
            let (uppers, lowers) = ends.split_at_mut(corners);
            for (((value, mean), upper), lower) in values.iter().zip(means).zip(uppers).zip(lowers) {
                let height = (value - low) * scale;
                let [up, down] = [height, 1.0 - height].map(|height| height.powi(heuristics::corners::AIM_POWER));
                (*mean, *upper, *lower) = (value * share, up, down);
            }
        }
    }
);

#[inline(always)]
fn extremes(values: &[f64]) -> Interval {
    let widen = |range: Interval, &value: &f64| Interval {
        low: if value < range.low { value } else { range.low },
        high: if value > range.high { value } else { range.high },
    };
    values.iter().fold(Interval::EMPTY, widen)
}
