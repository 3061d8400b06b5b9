//! One sweep back through a skeleton, which proves a bound.
//!
//! For a ReLU whose symbol has weight `a`, any number `t` gives
//! `a·relu(z) ≤ t·z + max(a·relu(z) - t·z)`, and the maximum lies at an end of `z` or at zero.
//! So each sweep is a proof, however `t` was chosen. Each rounding error is counted where it is
//! made: later steps take the rounded weights as exact, so none is amplified.

use super::batch::{Batch, Sides};
use crate::{
    domain::skeleton::{Block, Curve, Pair},
    numeric::{LANES, Wide, rounding::gamma, vectorised},
};

/// A ReLU's step rounds `t·low`, `a - t`, its product with `high`, `a·slope`, `t - a·slope`, and the
/// sum with a hull plane's part. Each is at most `(|a| + |t|)·|z|`, and two are spare.
const RELU_ROUNDINGS: usize = 8;

/// The sums in a hull plane, each of which errs by at most `sum_error` of the argument's size: `m`,
/// the tilts, taking those off the weights, and their product with the inputs' middles. Its constant
/// and its slope round a few times each, on an extent of twice that size, which makes four more.
const HULL_PLANE_SUMS: f64 = 8.0;

/// The same for a slab, as shares of its multiplier times its size: the products with its direction,
/// taking those off the weights, the product with its range, and adding that to the total.
const SLAB_SUMS: f64 = 4.0;

/// Each lane's bound as computed, and a bound on its error. A NaN anywhere reaches the error.
#[derive(Clone, Copy, Default)]
pub struct Bound {
    pub total: Wide,
    pub error: Wide,
}

vectorised!(
    /// Leaves the weights of the bound's plane on the inputs.
    pub fn sweep_back(batch: &mut Batch) -> Bound {
        let mut bound = Bound::default();
        batch.weights.fill([0.0; LANES]);
        batch.scratch.fill([0.0; LANES]);
        batch.objective.iter().for_each(|&(symbol, weights)| batch.weights[symbol] = weights);
        if let Some(planes) = &mut batch.hull_planes {
            planes.clear();
        }
        for place in (0..batch.blocks.len()).rev() {
            let block = batch.blocks[place];
            for unit in block.unit_range() {
                substitute_unit(batch, block, unit, &mut bound);
            }
            block.backward(&batch.scratch, &mut batch.weights, batch.objective_errors.len());
            if let Some(planes) = &mut batch.hull_planes {
                planes.backward(block);
            }
        }
        if let Some(planes) = &mut batch.hull_planes {
            bound.total += planes.tilt(batch.skeleton, &batch.inputs, &mut batch.weights);
        }
        if !batch.skeleton.slabs.is_empty() {
            apply_slabs(batch, &mut bound);
        }
        concretise(batch, bound)
    }
);

/// Replaces a unit's symbol by a multiple of its argument, which it adds to `scratch`, and a constant.
#[inline(always)]
fn substitute_unit(batch: &mut Batch, block: &Block, index: usize, bound: &mut Bound) {
    let (skeleton, sides) = (batch.skeleton, batch.sides(index));
    let (unit, symbol) = (&skeleton.units[index], skeleton.symbol_of(index));
    let (mut weights, range) = (Wide(batch.weights[symbol]), skeleton.ranges[symbol]);
    if let Some(pair) = unit.pair {
        let moved = sides.if_split(0.0, weights);
        move_to_partner(batch, index, pair, moved, bound);
        weights = weights - moved;
    }
    let (multipliers, hull_constant, constant) = if matches!(unit.curve, Curve::Relu) {
        relax_relu(batch, block, index, &sides, weights, bound)
    } else {
        // The product with zero carries a NaN to the error.
        bound.error += weights * 0.0;
        (Wide::default(), Wide::default(), (weights * range.low).max(weights * range.high))
    };
    bound.total += hull_constant + constant;
    bound.error += constant.abs() * batch.sum_error;
    batch.scratch[index] = (Wide(batch.scratch[index]) + multipliers).0;
}

/// Puts a paired unit's weights on its partner's symbol, where they cancel, and on a line in their distance.
#[inline(always)]
fn move_to_partner(batch: &mut Batch, index: usize, pair: Pair, moved: Wide, bound: &mut Bound) {
    let (skeleton, [below, above]) = (batch.skeleton, pair.lines);
    let partner = &mut batch.weights[skeleton.symbol_of(pair.unit)];
    *partner = (Wide(*partner) + moved * pair.scale.abs()).0;
    bound.total += moved * moved.if_below(0.0, below.1, above.1);
    bound.error += moved.abs() * (batch.sum_error * skeleton.units[index].size);
    for (index, factor) in [(index, 1.0), (pair.unit, -pair.scale)] {
        let (unit, multipliers) = (&skeleton.units[index], moved * moved.if_below(0.0, below.0, above.0) * factor);
        batch.scratch[index] = (Wide(batch.scratch[index]) + multipliers).0;
        // These are first summed over all the units with this partner, and then as any multiplier is.
        bound.error += multipliers.abs() * (unit.form_error + 2.0 * batch.sum_error * unit.size);
    }
}

/// Returns the multipliers of the argument, and the constants of the hull plane and of the line.
#[inline(always)]
fn relax_relu(
    batch: &mut Batch,
    block: &Block,
    index: usize,
    sides: &Sides,
    mut weights: Wide,
    bound: &mut Bound,
) -> (Wide, Wide, Wide) {
    let (unit, parameter) = (&batch.skeleton.units[index], batch.parameters[index].value);
    let (mut multipliers, mut hull_constant) = (Wide::default(), Wide::default());
    if let Some(planes) = &mut batch.hull_planes {
        let (taken, t);
        (taken, t, hull_constant) = planes.take(block, index, sides.if_split(0.0, weights.max(0.0)));
        (weights, multipliers) = (weights - taken, t - taken * unit.slope);
        bound.error += taken * (HULL_PLANE_SUMS * batch.sum_error * (unit.size + unit.form_error));
    }
    let t = weights * sides.line(weights, parameter) + sides.split * parameter;
    multipliers += t - weights * unit.slope;
    bound.error += multipliers.abs() * (unit.form_error + batch.sum_error * unit.size)
        + (weights.abs() + t.abs()) * (gamma(RELU_ROUNDINGS) * unit.bounds.magnitude());
    (multipliers, hull_constant, (-t * sides.low).max((weights - t) * sides.high).max(0.0))
}

/// Takes each slab's direction off the inputs' weights, with one step of coordinate descent on its multiplier.
#[inline(always)]
fn apply_slabs(batch: &mut Batch, bound: &mut Bound) {
    let skeleton = batch.skeleton;
    let weights = &mut batch.weights[1..=skeleton.inputs()];
    let mut trial = weights.to_vec();
    for (slab, &multiplier) in skeleton.slabs.iter().zip(&batch.slab_multipliers) {
        slab.take(multiplier, &mut trial);
    }
    for (slab, multiplier) in skeleton.slabs.iter().zip(&mut batch.slab_multipliers) {
        let change = slab.best_change(*multiplier, &trial, &batch.boxes);
        slab.take(change, &mut trial);
        *multiplier += change;
        slab.take(*multiplier, weights);
        bound.total += slab.top(*multiplier);
        let size: f64 = slab
            .direction
            .iter()
            .zip(&skeleton.ranges[1..])
            .map(|(along, range)| along.abs() * range.magnitude())
            .sum();
        bound.error += multiplier.abs() * (SLAB_SUMS * batch.sum_error * (size + slab.range.magnitude()));
    }
}

/// Adds the largest value over the box of what is left, which is linear in the inputs.
#[inline(always)]
fn concretise(batch: &Batch, Bound { mut total, mut error }: Bound) -> Bound {
    for &input in &batch.inputs {
        let (weights, [low, high]) = (Wide(batch.weights[1 + input]), batch.boxes[input]);
        total += (weights * low).max(weights * high);
        error += weights.abs() * (batch.sum_error * batch.skeleton.ranges[1 + input].magnitude());
    }
    let constant = Wide(batch.weights[0]);
    Bound { total: total + constant, error: error + constant.abs() * batch.sum_error }
}
