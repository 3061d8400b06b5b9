//! One sweep back through a skeleton in the making, which bounds both ends of eight arguments.
//!
//! A ReLU's symbol is `relu(z) - λz`. Under a weight `w` and for any `t` from 0 to 1, that is
//! `w(t - λ)z + w(relu(z) - tz)`. The last term is at most zero if `w` is negative. Otherwise `t` is the
//! chord's slope, and `relu(z) - tz = max((1 - t)z, -tz)` is below the mean of its *ceilings*: the same
//! maximum on the envelopes of `z` and of `-z`, at each corner.

use super::{
    arguments::Argument,
    cuboid::Cuboid,
    guide::{Guide, Moments},
};
use crate::{
    domain::{
        Halt,
        skeleton::{Curve, Skeleton},
    },
    numeric::{
        Interval, LANES, Lanes, Product, Rows, Wide, padded,
        rounding::{gamma, inflate},
        vectorised,
    },
};

/// An argument takes a lane for each end.
pub const AT_ONCE: usize = LANES / 2;

/// Beyond a sum over all symbols, a term meets a change of slope, a product, a pair and a scale, and then
/// the additions of the total and of the error. A ceiling is itself a rounded product. The rest is spare.
const EXTRA_ROUNDINGS: usize = 16;

/// What a sweep needs of a unit.
#[derive(Clone, Copy)]
struct Step {
    rule: Rule,
    /// All the error that a weight of 1 on its symbol brings.
    error: f64,
}

#[derive(Clone, Copy)]
enum Rule {
    Lone { slope: f64, chord: f64, height: f64 },
    Paired { partner: usize, scale: f64, lines: [(f64, f64); 2] },
}

/// How a sweep bounds a lone ReLU.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relaxation {
    /// Between its ceilings and the guide's line.
    AtCorners,
    /// Between two lines parallel to its chord, which is enough under the tiny weights of a distance.
    Parallel,
}

pub struct Sweeper {
    corners: usize,
    /// Bounds the relative error of any sum in a sweep.
    sum_error: f64,
    /// The error that a weight of 1 brings on the constant, and on each input.
    input_errors: Vec<f64>,
    steps: Vec<Step>,
    /// For each symbol, a number at each corner: 1, an input, or a unit's ceiling.
    ceilings: Vec<f64>,
    /// Counts up, as far as there are symbols or corners.
    indices: Vec<u32>,
    weights: Vec<Lanes>,
    /// For each unit, the weight on its argument. Both arrays hold zeros between sweeps.
    multipliers: Vec<Lanes>,
    lower_slopes: Vec<Lanes>,
    /// The last sweep's bounds at each corner.
    tops: Vec<Lanes>,
}

impl Sweeper {
    /// For a skeleton over this cuboid, which will have no more than `most_symbols`.
    pub fn new(cuboid: &Cuboid, most_symbols: usize) -> Self {
        let (corners, sum_error) = (cuboid.corners.len(), gamma(most_symbols + EXTRA_ROUNDINGS));
        let (mut ceilings, mut input_errors) = (Vec::with_capacity(most_symbols * corners), vec![sum_error]);
        ceilings.resize(corners, 1.0);
        for input in 0..cuboid.inputs() {
            let coordinates = cuboid.corners.iter().map(|corner| corner[input]);
            ceilings.extend(coordinates.clone());
            input_errors.push(cuboid.margins[input] + sum_error * coordinates.map(f64::abs).fold(0.0, f64::max));
        }
        Self {
            corners,
            sum_error,
            input_errors,
            steps: Vec::with_capacity(most_symbols),
            ceilings,
            indices: (0..most_symbols.max(corners) as u32).collect(),
            weights: vec![[0.0; LANES]; most_symbols],
            multipliers: vec![[0.0; LANES]; most_symbols],
            lower_slopes: Vec::new(),
            tops: vec![[0.0; LANES]; corners],
        }
    }

    pub fn guide(&self) -> Guide {
        Guide::new(&self.ceilings, self.corners, self.weights.len())
    }

    /// Takes in the skeleton's newest unit. One with no partner has an envelope of `z` and of `-z` at each corner.
    pub fn add_unit(&mut self, skeleton: &Skeleton, envelopes: &[[f64; 2]]) {
        let (unit, start) = (&skeleton.units[self.steps.len()], self.ceilings.len());
        let own_error = unit.form_error + self.sum_error * unit.size;
        self.steps.push(match unit.pair {
            None => {
                let chord = Curve::Relu.slope(unit.bounds);
                let height = Curve::Relu.residual(chord, unit.bounds).high;
                self.ceilings.extend(envelopes.iter().map(|[up, down]| (up * (1.0 - chord)).max(down * chord)));
                let size = height + self.ceilings[start..].iter().map(|ceiling| ceiling.abs()).sum::<f64>();
                Step { rule: Rule::Lone { slope: unit.slope, chord, height }, error: own_error + self.sum_error * size }
            }
            Some(pair) => {
                self.ceilings.resize(start + self.corners, 0.0);
                // The weight moves to the partner, and puts a multiplier no larger than itself on each argument.
                // Those are first summed over all the units with this partner, and then as any multiplier is.
                let partner = &skeleton.units[pair.unit];
                let error = own_error
                    + 2.0 * self.sum_error * unit.size
                    + pair.scale.abs() * (partner.form_error + 2.0 * self.sum_error * partner.size);
                Step { rule: Rule::Paired { partner: pair.unit, scale: pair.scale, lines: pair.lines }, error }
            }
        });
    }

    /// Holds each argument. It also appends, for each argument and each corner, the envelopes of the
    /// argument and of its negative. `aims` has one for each of those ends.
    pub fn envelopes(
        &mut self,
        skeleton: &Skeleton,
        arguments: &[Argument],
        (guide, aims): (&Guide, &[Moments]),
        out: &mut Vec<[f64; 2]>,
    ) -> Result<[Interval; AT_ONCE], Halt> {
        let mut error = Wide::default();
        arguments.iter().enumerate().for_each(|(place, argument)| self.seed(place, 1.0, argument, &mut error));
        guide.choose_slopes(aims, skeleton.inputs(), &self.indices[..self.steps.len()], &mut self.lower_slopes);
        let ranges = sweep_back(self, skeleton, Relaxation::AtCorners, 2 * arguments.len(), error)?;
        for place in 0..arguments.len().min(AT_ONCE) {
            out.extend(self.tops.iter().map(|tops| [tops[2 * place], tops[2 * place + 1]]));
        }
        Ok(ranges)
    }

    /// Holds each first argument less its scale times the second.
    pub fn distances(
        &mut self,
        skeleton: &Skeleton,
        pairs: &[(Argument, f64, Argument)],
    ) -> Result<[Interval; AT_ONCE], Halt> {
        let mut error = Wide::default();
        for (place, (own, scale, partner)) in pairs.iter().enumerate() {
            self.seed(place, 1.0, own, &mut error);
            self.seed(place, -scale, partner, &mut error);
        }
        sweep_back(self, skeleton, Relaxation::Parallel, 2 * pairs.len(), error)
    }

    /// Adds a multiple of an argument to one lane, and its negative to the next.
    #[inline]
    fn seed(&mut self, place: usize, factor: f64, argument: &Argument, errors: &mut Wide) {
        let (lane, weights) = (2 * (place % AT_ONCE), &mut self.weights[..]);
        for (&symbol, coefficient) in argument.symbols.iter().zip(argument.coefficients) {
            // The two lanes hold opposite numbers until the sweep begins.
            let weights = &mut weights[symbol as usize];
            let weight = weights[lane] + coefficient * factor;
            (weights[lane], weights[lane + 1]) = (weight, -weight);
        }
        let error = factor.abs() * (argument.error + self.sum_error * argument.size);
        errors.0[lane..][..2].iter_mut().for_each(|sum| *sum += error);
    }
}

vectorised!(
    /// Bounds the seeds in this many lanes, whose `error` is given, and leaves the bounds at each corner in `tops`.
    fn sweep_back(
        sweeper: &mut Sweeper,
        skeleton: &Skeleton,
        relaxation: Relaxation,
        lanes: usize,
        error: Wide,
    ) -> Result<[Interval; AT_ONCE], Halt> {
        let (total, mut error) = substitute_units(sweeper, skeleton, relaxation, lanes, error);
        let Sweeper { weights, ceilings, indices, tops, corners, sum_error, input_errors, .. } = sweeper;
        for (&weights, &input_error) in weights.iter().zip(&*input_errors) {
            error += Wide(weights).abs() * input_error;
        }
        // The error is at least `sum_error` of the sizes of all terms, so no sum overflows. A NaN reaches it too.
        if !error.0.iter().all(|&error| error < *sum_error * (0.5 * f64::MAX)) {
            return Err(Halt::Overflow);
        }
        tops.fill((total + Wide(error.0.map(inflate))).0);
        let symbols = if relaxation == Relaxation::AtCorners { skeleton.ranges.len() } else { input_errors.len() };
        let right = Rows { data: weights.as_flattened(), stride: LANES, chosen: &indices[..symbols] };
        Product {
            left: ceilings,
            left_steps: (1, *corners),
            right,
            targets: &indices[..*corners],
            width: padded(lanes),
        }
        .add_to(tops.as_flattened_mut(), LANES);
        weights[..symbols].fill([0.0; LANES]);
        let mut top = Wide(tops[0]);
        for &corner in &tops[1..] {
            top = top.max(Wide(corner));
        }
        Ok(std::array::from_fn(|place| Interval::new(-top.0[2 * place + 1], top.0[2 * place])))
    }
);

/// Leaves weights on the inputs, and `AtCorners` on the ceilings. Returns the rest of each bound, and the error so far.
#[inline(always)]
fn substitute_units(
    sweeper: &mut Sweeper,
    skeleton: &Skeleton,
    relaxation: Relaxation,
    lanes: usize,
    mut error: Wide,
) -> (Wide, Wide) {
    let (mut total, first_symbol) = (Wide::default(), skeleton.symbol_of(0));
    let Sweeper { steps, weights, multipliers, lower_slopes, .. } = sweeper;
    for block in skeleton.blocks.iter().rev() {
        let units = block.unit_range();
        if is_zero(&weights[first_symbol..][units.clone()]) && is_zero(&multipliers[units.clone()]) {
            continue;
        }
        for unit in units.clone() {
            let (step, own) = (&steps[unit], Wide(std::mem::take(&mut weights[first_symbol + unit])));
            error += own.abs() * step.error;
            let multiplier = match step.rule {
                Rule::Lone { slope, chord, height } if relaxation == Relaxation::Parallel => {
                    total += own.max(0.0) * height;
                    own * (chord - slope)
                }
                Rule::Lone { slope, chord, .. } => {
                    weights[first_symbol + unit] = own.max(0.0).0;
                    own * (own.if_below(0.0, Wide(lower_slopes[unit]).max(0.0).min(1.0), chord) - slope)
                }
                Rule::Paired { partner, scale, lines: [below, above] } => {
                    let multiplier = own * own.if_below(0.0, below.0, above.0);
                    total += own * own.if_below(0.0, below.1, above.1);
                    weights[first_symbol + partner] = (Wide(weights[first_symbol + partner]) + own * scale.abs()).0;
                    multipliers[partner] = (Wide(multipliers[partner]) - multiplier * scale).0;
                    multiplier
                }
            };
            multipliers[unit] = (Wide(multipliers[unit]) + multiplier).0;
        }
        block.backward(multipliers, weights, lanes);
        multipliers[units].fill([0.0; LANES]);
    }
    (total, error)
}

#[inline(always)]
fn is_zero(rows: &[Lanes]) -> bool {
    rows.iter().all(|lanes| lanes.iter().fold(0, |bits, value| bits | value.to_bits()) << 1 == 0)
}
