//! Every operator but the convolutions, on chosen output pixels.

use super::layer::Layer;
use crate::{
    graph::{Activation, Graph, Node, Op, Shape, Window},
    numeric::{
        Interval,
        rounding::{TINY, UNIT, gamma, length, two_sum},
        vectorised,
    },
};

vectorised!(
    /// Writes the channels of each of `pixels` in turn into `out`, which holds zeros, and the square
    /// of a bound on each pixel's rounding error into its place in `squared_errors`.
    pub(super) fn compute(
        graph: &Graph,
        node: &Node,
        inputs: [&Layer; 2],
        pixels: &[usize],
        out: &mut [f64],
        squared_errors: &mut [f64],
    ) {
        let (shape, channels) = (graph.shape_before(node), node.shape.channels);
        for (&pixel, out) in pixels.iter().zip(out.chunks_mut(channels)) {
            let error = compute_pixel(node, shape, inputs, pixel, out);
            squared_errors[pixel] = if error == 0.0 { 0.0 } else { (error * error).max(f64::MIN_POSITIVE) };
        }
    }
);

/// Returns a bound on the Euclidean length of the rounding error. Sums measure theirs exactly,
/// because a quantizer after them can meet a tie that any doubt would leave undecided.
#[inline(always)]
fn compute_pixel(node: &Node, shape: Shape, inputs: [&Layer; 2], pixel: usize, out: &mut [f64]) -> f64 {
    let at = |input: usize, pixel: usize| {
        let values = &inputs[input].values;
        &values[if values.len() == shape.channels { 0 } else { pixel * shape.channels }..][..shape.channels]
    };
    let reads = |window: &Window| window.reads(shape, node.shape, pixel).map(|(_, source)| at(0, source));
    let mut error = 0.0;
    match &node.op {
        Op::Input | Op::Conv(_) | Op::IntConv(_) => unreachable!("these are not computed pixel by pixel"),
        Op::Scale(scale) => {
            let (factors, shifts) = scale.at(pixel, shape.channels);
            for (((out, &x), &factor), &shift) in out.iter_mut().zip(at(0, pixel)).zip(factors).zip(shifts) {
                let (sum, lost) = two_sum(factor * x, shift);
                let product_error = factor.mul_add(x, -(factor * x)).abs() + scale.factor_error * (factor * x).abs();
                (*out, error) = (sum, error + lost.abs() + product_error + scale.shift_error);
            }
        }
        &Op::Activation(Activation::Clip { low, high }) => {
            out.iter_mut().zip(at(0, pixel)).for_each(|(out, &x)| *out = Activation::Clip { low, high }.apply(x));
        }
        Op::Activation(activation) => {
            out.iter_mut().zip(at(0, pixel)).for_each(|(out, &x)| *out = activation.apply(x));
            error = activation.relative_error() * length(out) + activation.absolute_error() * (out.len() as f64).sqrt();
        }
        Op::MaxPool(window) => {
            out.fill(f64::NEG_INFINITY);
            for source in reads(window) {
                out.iter_mut().zip(source).for_each(|(out, &x)| *out = if x > *out { x } else { *out });
            }
        }
        Op::AvgPool { window, count_padding } => {
            for source in reads(window) {
                error += add_exactly(out, source);
            }
            let divisor = window.divisor(shape, node.shape, pixel, *count_padding);
            out.iter_mut().for_each(|out| *out /= divisor as f64);
            error = error / divisor as f64 + if divisor.is_power_of_two() { 0.0 } else { UNIT * length(out) };
        }
        Op::Add => {
            out.copy_from_slice(at(0, pixel));
            error = add_exactly(out, at(1, pixel));
        }
        Op::Multiply => {
            for ((out, &a), &b) in out.iter_mut().zip(at(0, pixel)).zip(at(1, pixel)) {
                // A product that underflows loses less than the least normal number.
                let underflow = if (a * b).abs() < TINY && a != 0.0 && b != 0.0 { f64::MIN_POSITIVE } else { 0.0 };
                (*out, error) = (a * b, error + a.mul_add(b, -(a * b)).abs() + underflow);
            }
        }
        Op::Concat => {
            let (first, second) = out.split_at_mut(shape.channels);
            first.copy_from_slice(at(0, pixel));
            second.copy_from_slice(&inputs[1].values[pixel * second.len()..][..second.len()]);
        }
        Op::Gather { sources, .. } => {
            for (out, source) in out.iter_mut().zip(&sources[pixel * node.shape.channels..]) {
                *out = source.map_or(0.0, |source| inputs[0].values[source as usize]);
            }
        }
        Op::Softmax => {
            out.copy_from_slice(at(0, pixel));
            error = softmax(out);
        }
        Op::Quantize(quantizer) => {
            for (out, &x) in out.iter_mut().zip(at(0, pixel)) {
                let argument = Interval::point(x).widen(inputs[0].error);
                let (low, high) = (quantizer.code(argument.low as f32), quantizer.code(argument.high as f32));
                *out = if low == high { low } else { quantizer.code(x as f32).clamp(low, high) }.into();
                error += f64::from(high - low);
            }
        }
        Op::Dequantize(quantizer) => {
            out.iter_mut().zip(at(0, pixel)).for_each(|(out, &code)| *out = quantizer.value(code as i32).into());
        }
        Op::IntPool(pool) => {
            let divisor = pool.window.divisor(shape, node.shape, pixel, pool.count_padding);
            for (channel, out) in out.iter_mut().enumerate() {
                *out = pool.average(reads(&pool.window).map(|source| source[channel] as i32), divisor).into();
            }
        }
        Op::Table(table) => {
            out.iter_mut().zip(at(0, pixel)).zip(at(1, pixel)).for_each(|((out, &a), &b)| *out = table.get(a, b));
        }
    }
    if error.is_nan() { f64::INFINITY } else { error }
}

/// Adds `terms` to `sums`, and returns all that rounding lost.
#[inline(always)]
fn add_exactly(sums: &mut [f64], terms: &[f64]) -> f64 {
    let mut total = 0.0;
    for (sum, &term) in sums.iter_mut().zip(terms) {
        let lost;
        (*sum, lost) = two_sum(*sum, term);
        total += lost.abs();
    }
    total
}

/// Turns logits into probabilities, and returns a bound on the Euclidean length of its error.
pub fn softmax(values: &mut [f64]) -> f64 {
    let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    values.iter_mut().for_each(|value| *value = (*value - largest).exp());
    let total: f64 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= total);
    // Rounding `x - largest` moves its power by at most one unit, as `t·exp(-t)` stays below 1. So a
    // probability gets 16 units from its power, 16 and `2n` from the total, `n` more in length, and 8 spare.
    if total.is_nan() { f64::INFINITY } else { gamma(3 * values.len() + 40) }
}
