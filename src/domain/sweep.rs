//! One sweep back through a skeleton, which proves a bound, and one forward, which improves it.
//!
//! For a ReLU whose symbol has weight `a`, any number `t` gives
//! `a·relu(z) ≤ t·z + max(a·relu(z) - t·z)`, and the maximum lies at an end of `z` or at zero.
//! So each sweep back is a proof, however `t` was chosen. Gradient steps only choose it better.
//! Rounding errors are each made once and not amplified, so their sum stays tiny.

use super::{Curve, batch::Batch};
use crate::numeric::{LANES, Wide, rounding::gamma, vectorised};

/// How far one step moves an input across half its range.
const LEAN: f64 = 0.3;

vectorised!(
    /// Returns each lane's bound, and a bound on that bound's error. A NaN anywhere reaches the
    /// error. `share` bounds the relative error of a sum over all symbols.
    pub(super) fn sweep_back(batch: &mut Batch, share: f64) -> (Wide, Wide) {
        let skeleton = batch.skeleton;
        batch.weights.fill([0.0; LANES]);
        batch.objective.iter().for_each(|&(symbol, weights)| batch.weights[symbol] = weights);
        let (mut total, mut error) = (Wide::default(), Wide::default());
        if let Some(facets) = &mut batch.facets {
            facets.clear();
        }
        for block in batch.blocks.iter().rev() {
            for index in block.unit_range() {
                let (unit, symbol, sides) = (&skeleton.units[index], skeleton.symbol_of(index), batch.sides(index));
                let (mut weights, range) = (Wide(batch.weights[symbol]), skeleton.ranges[symbol]);

                if let Some(twin) = unit.twin {
                    let (moved, partner) =
                        (sides.if_split(0.0, weights), &mut batch.weights[skeleton.symbol_of(twin.unit)]);
                    *partner = (Wide(*partner) + moved * twin.scale.abs()).0;
                    total += moved.abs() * twin.error;
                    error += moved.abs() * (share * unit.size);
                    weights = weights - moved;
                }
                let (mut multipliers, mut offset) = (Wide::default(), Wide::default());
                let rest = if matches!(unit.curve, Curve::Relu) {
                    let parameter = batch.parameters[index].value;
                    if let Some(facets) = &mut batch.facets {
                        let (taken, t);
                        (taken, t, offset) = facets.take(block, index, sides.if_split(0.0, weights.max(0.0)));
                        (weights, multipliers) = (weights - taken, t - taken * unit.slope);
                        error += taken * (8.0 * share * (unit.size + unit.slop));
                    }
                    let t = weights * sides.line(weights, parameter) + sides.split * parameter;

                    multipliers += t - weights * unit.slope;
                    error += multipliers.abs() * (unit.slop + share * unit.size)
                        + (weights.abs() + t.abs()) * (gamma(8) * unit.bounds.magnitude());
                    (-t * sides.low).max((weights - t) * sides.high).max(0.0)
                } else {
                    // The product with zero carries a NaN to the error.
                    error += weights * 0.0;
                    (weights * range.low).max(weights * range.high)
                };
                (total, error) = (total + (offset + rest), error + rest.abs() * share);
                batch.scratch[index] = multipliers.0;
            }
            block.backward(&batch.scratch, &mut batch.weights);
            if let Some(facets) = &mut batch.facets {
                facets.backward(block);
            }
        }
        if let Some(facets) = &mut batch.facets {
            total += facets.tilt(skeleton, &batch.inputs, &mut batch.weights);
        }
        if !skeleton.slabs.is_empty() {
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
                total += slab.top(*multiplier);
                let size: f64 = slab
                    .direction
                    .iter()
                    .zip(&skeleton.ranges[1..])
                    .map(|(along, range)| along.abs() * range.magnitude())
                    .sum();
                error += multiplier.abs() * (4.0 * share * (size + slab.range.magnitude()));
            }
        }
        for &input in &batch.inputs {
            let (weights, [low, high]) = (Wide(batch.weights[1 + input]), batch.boxes[input]);
            total += (weights * low).max(weights * high);
            error += weights.abs() * (share * skeleton.ranges[1 + input].magnitude());
        }
        let constant = Wide(batch.weights[0]);
        (total + constant, error + constant.abs() * share)
    }
);

vectorised!(
    /// Follows the relaxed optimum forward, which gives the gradient, and takes one step at this
    /// `rate`. The means move by `blend`. `excess` is how far each lane's bound has to fall.
    pub(super) fn sweep_forward(batch: &mut Batch, step: usize, rate: f64, blend: f64, excess: Wide) {
        let (skeleton, memory) = (batch.skeleton, (1.0 / (step + 1) as f64).max(0.1));

        batch.values[0] = [1.0; LANES];
        for &input in &batch.inputs {
            // Jumping from corner to corner would make the gradient noisy, so the point only leans.
            let (leaning, [low, high]) = (&mut batch.leanings[input], batch.boxes[input]);
            let mut weights = Wide(batch.weights[1 + input]);
            if let Some(facets) = &mut batch.facets {
                weights = facets.aim(input, weights, leaning.value);
            }
            let pull = leaning.normalise(weights, memory);
            leaning.value = (leaning.value + pull * LEAN).max(-1.0).min(1.0);
            batch.values[1 + input] =
                ((low + high + (high - low) * (leaning.value + pull * LEAN).max(-1.0).min(1.0)) * 0.5).0;
        }
        for (slab, &multiplier) in skeleton.slabs.iter().zip(&batch.slab_multipliers) {
            slab.attract(multiplier, &mut batch.values[1..=skeleton.inputs()], &batch.boxes);
        }
        if let Some(facets) = &mut batch.facets {
            facets.visit(skeleton, &batch.inputs, &batch.values);
        }
        for block in &batch.blocks {
            block.forward(&batch.values, &mut batch.scratch);
            if let Some(facets) = &mut batch.facets {
                facets.forward(block);
            }
            for index in block.unit_range() {
                let (unit, symbol, sides) = (&skeleton.units[index], skeleton.symbol_of(index), batch.sides(index));
                let (weights, z, range) =
                    (Wide(batch.weights[symbol]), Wide(batch.scratch[index]), skeleton.ranges[symbol]);
                let mut values = weights.if_below(0.0, range.low, range.high);
                if matches!(unit.curve, Curve::Relu) {
                    let parameter = &mut batch.parameters[index];
                    values = sides.line(weights, parameter.value)
                        * (z - sides.if_split(0.0, weights.if_below(0.0, 0.0, sides.low)))
                        - z * unit.slope;
                    if let Some(facets) = &mut batch.facets {
                        let relief = facets.relieve(block, index, z, sides.chord * (z - sides.low), rate, blend);
                        values = values - sides.if_split(0.0, weights.if_below(0.0, 0.0, relief));
                    }
                    let pull = sides.if_split(sides.split.if_below(0.0, z, -z), weights.if_below(0.0, z, 0.0));
                    // Under a huge weight a full step would swamp all that is left to gain.
                    let sensitivity = sides.if_split(sides.split, weights).abs() * (sides.high - sides.low);
                    let stride = parameter.normalise(pull, memory).max(-3.0).min(3.0)
                        * (excess * 0.5 / sensitivity).min(1.0)
                        * rate;
                    parameter.value = (parameter.value + stride).max(0.0).min(sides.if_split(1e6, 1.0));
                    if let Some(mean) = batch.mean_arguments.get_mut(index) {
                        mean.approach(z, blend);
                    }
                }
                if let Some(twin) = unit.twin {
                    let shared = Wide(batch.values[skeleton.symbol_of(twin.unit)]) * twin.scale.abs();
                    values = sides.if_split(values, shared + weights.if_below(0.0, -twin.error, twin.error));
                }
                batch.values[symbol] = values.0;
            }
        }
    }
);

vectorised!(
    /// Keeps the parameters of the lanes whose `bound` is below `limit`.
    pub(super) fn keep_parameters(batch: &mut Batch, bound: Wide, limit: Wide) {
        for (kept, parameter) in batch.kept_parameters.iter_mut().zip(&batch.parameters) {
            *kept = bound.if_below(limit, parameter.value, *kept);
        }
    }
);
