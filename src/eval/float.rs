//! Every operator but the integer convolution, on chosen output pixels.

use super::trace::Layer;
use crate::{
    graph::{Activation, Conv, Graph, Node, Op, Shape},
    numeric::{
        Interval,
        rounding::{UNIT, gamma, length, sum_by, two_sum},
    },
};

/// Writes the channels of each of `pixels` in turn into `out`, which holds zeros, and the square
/// of a bound on each pixel's rounding error into its place in `noise`.
pub(super) fn compute(
    graph: &Graph,
    node: &Node,
    inputs: [&Layer; 2],
    pixels: &[usize],
    out: &mut [f64],
    noise: &mut [f64],
) {
    let (shape, channels) = (graph.shape_before(node), node.shape.channels);
    if let Op::Conv(conv) = &node.op {
        return convolve(conv, graph.gain(node).absolute, &inputs[0].values, [shape, node.shape], pixels, out, noise);
    }
    for (&pixel, out) in pixels.iter().zip(out.chunks_mut(channels)) {
        let error = compute_pixel(node, shape, inputs, pixel, out);
        noise[pixel] = if error == 0.0 { 0.0 } else { (error * error).max(f64::MIN_POSITIVE) };
    }
}

/// Returns a bound on the Euclidean length of the rounding error. Sums measure theirs exactly,
/// because a quantizer after them can meet a tie that any doubt would leave undecided.
#[inline]
fn compute_pixel(node: &Node, shape: Shape, inputs: [&Layer; 2], pixel: usize, out: &mut [f64]) -> f64 {
    let at = |input: usize, pixel: usize| &inputs[input].values[pixel * shape.channels..][..shape.channels];
    let reads = |window: &crate::graph::Window| window.reads(shape, node.shape, pixel).map(|(_, source)| at(0, source));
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
            error = activation.relative_error() * length(out);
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
                let doubt = Interval::point(x).widen(inputs[0].error);
                let (low, high) = (quantizer.code(doubt.low as f32), quantizer.code(doubt.high as f32));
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
    // Rounding `x - largest` moves its power by at most one unit, as `t·exp(-t)` stays below 1.
    if total.is_nan() { f64::INFINITY } else { gamma(3 * values.len() + 40) }
}

/// The nonzero channels of the input pixels that a convolution reads.
struct Nonzero {
    channels: Vec<u32>,
    values: Vec<f64>,
    /// For each pixel that is read: its range in the two lists, and its squared length.
    pixels: Vec<Option<(usize, usize, f64)>>,
}

impl Nonzero {
    fn list(&mut self, pixel: usize, values: &[f64]) -> (usize, usize, f64) {
        *self.pixels[pixel].get_or_insert_with(|| {
            let (start, mut end) = (self.values.len(), self.values.len());
            self.channels.resize(start + values.len(), 0);
            self.values.resize(start + values.len(), 0.0);
            for (channel, &value) in values.iter().enumerate() {
                (self.channels[end], self.values[end]) = (channel as u32, value);
                end += usize::from(value != 0.0);
            }
            self.channels.truncate(end);
            self.values.truncate(end);
            (start, end, sum_by(&self.values[start..], |value| value * value))
        })
    }
}

fn convolve(
    conv: &Conv,
    absolute_gain: f64,
    input: &[f64],
    [shape, output]: [Shape; 2],
    pixels: &[usize],
    out: &mut [f64],
    noise: &mut [f64],
) {
    let (filter, scale) = (&conv.filter, &conv.scale);
    let mut nonzero = Nonzero { channels: Vec::new(), values: Vec::new(), pixels: vec![None; shape.pixels()] };
    let mut work = vec![Vec::with_capacity(pixels.len()); filter.window.taps()];
    let weight_norm = absolute_gain / (filter.window.overlap(output) as f64).sqrt();
    let shift_noise = 2.0 * UNIT * length(&scale.shift) + scale.shift_error * (filter.outputs as f64).sqrt();
    for (slot, &pixel) in pixels.iter().enumerate() {
        let (mut depth, mut squares) = (0, f64::MIN_POSITIVE);
        for (tap, source) in filter.window.reads(shape, output, pixel) {
            let (start, end, square) = nonzero.list(source, &input[source * shape.channels..][..shape.channels]);
            work[tap].push((slot as u32, start, end));
            (depth, squares) = (depth.max(end - start), squares + square);
        }
        let error = conv.relative_error(depth) * weight_norm * squares.sqrt() + shift_noise;
        noise[pixel] = error * error;
    }
    // One kernel position at a time, so that its weights stay in cache across the pixels.
    for (tap, work) in work.iter().enumerate() {
        for &(slot, start, end) in work {
            let (channels, values) = (&nonzero.channels[start..end], &nonzero.values[start..end]);
            filter.add_product(tap, channels, values, &[slot], out);
        }
    }
    for out in out.chunks_mut(filter.outputs) {
        out.iter_mut()
            .zip(&scale.factor)
            .zip(&scale.shift)
            .for_each(|((out, factor), shift)| *out = *out * factor + shift);
    }
}
