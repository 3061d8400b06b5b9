//! Gradient steps on the slopes and multipliers. They only choose which proof the next sweep makes.
//!
//! The gradient of a bound by a ReLU's slope is that ReLU's argument at the optimum of the relaxed
//! problem. So one sweep forward from that optimum gives all of it.

use super::{batch::Batch, query::Tuning};
use crate::{
    domain::skeleton::{Block, Curve},
    numeric::{LANES, Wide, vectorised},
};

/// How far one step moves an input, as a share of half its range.
const INPUT_STEP: f64 = 0.3;
/// Gradients are scaled by their running mean, which forgets at least this share a step.
const LEAST_FORGETTING: f64 = 0.1;
/// The most that one step may be, in units of the usual one.
const LONGEST_STEP: f64 = 3.0;
/// Keeps a split's multiplier finite on an empty set.
const LARGEST_MULTIPLIER: f64 = 1e6;

pub struct Step {
    rate: f64,
    /// The weight of this step in the running means of the gradients' sizes.
    forgetting: f64,
    /// Its weight in the means of the relaxed optimum. Later steps are nearer to it, and count for more.
    pub blend: f64,
    /// How far each lane's bound has to fall.
    excess: Wide,
}

impl Step {
    pub fn new(index: usize, tuning: Tuning, excess: Wide) -> Self {
        let progress = index as f64 / (tuning.steps.max(2) - 1) as f64;
        Self {
            rate: tuning.first_rate * (tuning.last_rate / tuning.first_rate).powf(progress),
            forgetting: (1.0 / (index + 1) as f64).max(LEAST_FORGETTING),
            blend: 2.0 / (index + 2) as f64,
            excess,
        }
    }
}

vectorised!(
    /// Follows the relaxed optimum of the last sweep back, and moves each parameter one step.
    pub fn sweep_forward(batch: &mut Batch, step: &Step) {
        move_inputs(batch, step);
        for place in 0..batch.blocks.len() {
            let block = batch.blocks[place];
            block.forward(&batch.values, &mut batch.scratch, batch.objective_errors.len());
            if let Some(planes) = &mut batch.hull_planes {
                planes.forward(block);
            }
            for unit in block.unit_range() {
                follow_unit(batch, block, unit, step);
            }
        }
    }
);

/// The optimum is at a corner of the box. Jumping from corner to corner would make the gradient
/// jump too, so the point only moves towards it, and is read one step ahead.
#[inline(always)]
fn move_inputs(batch: &mut Batch, step: &Step) {
    let skeleton = batch.skeleton;
    batch.values[0] = [1.0; LANES];
    for &input in &batch.inputs {
        let (position, [low, high]) = (&mut batch.positions[input], batch.boxes[input]);
        let mut weights = Wide(batch.weights[1 + input]);
        if let Some(planes) = &mut batch.hull_planes {
            weights = planes.aim(input, weights, position.value);
        }
        let gradient = position.normalise(weights, step.forgetting);
        position.value = (position.value + gradient * INPUT_STEP).max(-1.0).min(1.0);
        let ahead = (position.value + gradient * INPUT_STEP).max(-1.0).min(1.0);
        batch.values[1 + input] = ((low + high + (high - low) * ahead) * 0.5).0;
    }
    for (slab, &multiplier) in skeleton.slabs.iter().zip(&batch.slab_multipliers) {
        slab.attract(multiplier, &mut batch.values[1..=skeleton.inputs()], &batch.boxes);
    }
    if let Some(planes) = &mut batch.hull_planes {
        planes.visit(skeleton, &batch.inputs, &batch.values);
    }
}

/// Sets a unit's symbol to its value at the relaxed optimum, and steps its parameter.
#[inline(always)]
fn follow_unit(batch: &mut Batch, block: &Block, index: usize, step: &Step) {
    let skeleton = batch.skeleton;
    let (unit, symbol, sides) = (&skeleton.units[index], skeleton.symbol_of(index), batch.sides(index));
    let (weights, z, range) = (Wide(batch.weights[symbol]), Wide(batch.scratch[index]), skeleton.ranges[symbol]);
    let mut values = weights.if_below(0.0, range.low, range.high);
    if matches!(unit.curve, Curve::Relu) {
        let parameter = &mut batch.parameters[index];
        let zero = sides.if_split(0.0, weights.if_below(0.0, 0.0, sides.low));
        values = sides.line(weights, parameter.value) * (z - zero) - z * unit.slope;
        if let Some(planes) = &mut batch.hull_planes {
            let gain = planes.gain_on_chord(block, index, z, sides.chord * (z - sides.low), step.rate, step.blend);
            values = values - sides.if_split(0.0, weights.if_below(0.0, 0.0, gain));
        }
        let gradient = sides.if_split(sides.split.if_below(0.0, z, -z), weights.if_below(0.0, z, 0.0));
        // Under a huge weight a full step would swamp all that is left to gain.
        let sensitivity = sides.if_split(sides.split, weights).abs() * (sides.high - sides.low);
        let stride = parameter.normalise(gradient, step.forgetting).max(-LONGEST_STEP).min(LONGEST_STEP)
            * (step.excess * 0.5 / sensitivity).min(1.0)
            * step.rate;
        parameter.value = (parameter.value + stride).max(0.0).min(sides.if_split(LARGEST_MULTIPLIER, 1.0));
        if let Some(mean) = batch.mean_arguments.get_mut(index) {
            mean.approach(z, step.blend);
        }
    }
    if let Some(pair) = unit.pair {
        let shared = Wide(batch.values[skeleton.symbol_of(pair.unit)]) * pair.scale.abs();
        let distance = z - Wide(batch.scratch[pair.unit]) * pair.scale;
        let [below, above] = pair.lines.map(|(slope, intercept)| distance * slope + intercept);
        values = sides.if_split(values, shared + weights.if_below(0.0, below, above));
    }
    batch.values[symbol] = values.0;
}

vectorised!(
    /// Keeps the parameters of the lanes whose `bound` is below `limit`.
    pub fn keep_parameters(batch: &mut Batch, bound: Wide, limit: Wide) {
        for (kept, parameter) in batch.kept_parameters.iter_mut().zip(&batch.parameters) {
            *kept = bound.if_below(limit, parameter.value, *kept);
        }
    }
);
