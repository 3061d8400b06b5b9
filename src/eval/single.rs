//! Runs a graph in `f32`, as a framework would, to measure the rounding that proofs leave out.

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::graph::{Activation, Conv, Graph, Node, Op, Scale, Shape, Window};

/// The outputs in `f32` arithmetic on an input in channel, row, column order. An integer model has
/// none, because its rounding is part of its definition.
pub fn single_precision(graph: &Graph, input: &[f32]) -> Result<Option<Vec<f64>>> {
    let shape = graph.input_shape();
    // Every tensor has a row for each pixel and a column for each channel.
    let mut tensors =
        vec![Tensor::from_slice(input, (shape.channels, shape.pixels()), &Device::Cpu)?.t()?.contiguous()?];
    for node in &graph.nodes()[1..] {
        let (x, before) = (&tensors[node.inputs[0]], graph.shape_before(node));
        let tensor = match &node.op {
            Op::Input | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => return Ok(None),
            Op::Conv(conv) => convolve(conv, &patches(x, conv.filter.window, before, node, 0.0)?)?,
            Op::Scale(scale) => rescale(x, scale)?,
            Op::Activation(activation) => activate(x, *activation)?,
            Op::MaxPool(window) => patches(x, *window, before, node, f32::NEG_INFINITY)?.max(1)?,
            Op::AvgPool { window, count_padding } => {
                let divisor = |pixel| window.divisor(before, node.shape, pixel, *count_padding) as f32;
                let divisors = Tensor::from_iter((0..node.shape.pixels()).map(divisor), x.device())?;
                patches(x, *window, before, node, 0.0)?.sum(1)?.broadcast_div(&divisors.unsqueeze(1)?)?
            }
            Op::Add => (x + &tensors[node.inputs[1]])?,
            Op::Gather { sources, shape } => {
                let picked = pick(&x.reshape(((), 1))?, sources.iter().copied(), 0.0)?;
                picked.reshape((shape.pixels(), shape.channels))?
            }
            Op::Softmax => {
                let powers = x.broadcast_sub(&x.max_keepdim(1)?)?.exp()?;
                powers.broadcast_div(&powers.sum_keepdim(1)?)?
            }
            Op::Quantize(quantizer) => map(x, |value| quantizer.code(value) as f32)?,
            Op::Dequantize(quantizer) => map(x, |code| quantizer.value(code as i32))?,
        };
        tensors.push(tensor);
    }
    let outputs = tensors[graph.output()].flatten_all()?.to_vec1::<f32>()?;
    Ok(Some(outputs.into_iter().map(f64::from).collect()))
}

/// The chosen rows of `x`, with `filler` where none is chosen.
fn pick(x: &Tensor, rows: impl Iterator<Item = Option<u32>>, filler: f32) -> candle_core::Result<Tensor> {
    let (count, width) = x.dims2()?;
    let padded = Tensor::cat(&[x, &Tensor::full(filler, (1, width), x.device())?], 0)?.contiguous()?;
    padded.index_select(&Tensor::from_iter(rows.map(|row| row.unwrap_or(count as u32)), x.device())?, 0)
}

/// What each window reads, by output pixel, kernel position and channel.
fn patches(x: &Tensor, window: Window, input: Shape, node: &Node, padding: f32) -> candle_core::Result<Tensor> {
    let (pixels, taps) = (node.shape.pixels(), window.taps());
    let mut sources = vec![None; pixels * taps];
    for pixel in 0..pixels {
        for (tap, source) in window.reads(input, node.shape, pixel) {
            sources[pixel * taps + tap] = Some(source as u32);
        }
    }
    pick(x, sources.into_iter(), padding)?.reshape((pixels, taps, input.channels))
}

fn convolve(conv: &Conv, patches: &Tensor) -> candle_core::Result<Tensor> {
    let (filter, (pixels, taps, _)) = (&conv.filter, patches.dims3()?);
    let (groups, depth) = (filter.groups, filter.depth());
    let left = patches.reshape((pixels, taps, groups, depth))?.permute((2, 0, 1, 3))?.reshape((groups, pixels, ()))?;
    let weights = Tensor::from_slice(&filter.weights, (taps, groups, depth, filter.width()), patches.device())?;
    let right = weights.transpose(0, 1)?.reshape((groups, taps * depth, ()))?;
    rescale(&left.matmul(&right)?.transpose(0, 1)?.reshape((pixels, filter.outputs))?, &conv.scale)
}

fn rescale(x: &Tensor, scale: &Scale) -> candle_core::Result<Tensor> {
    let narrow = |numbers: &[f64]| {
        Tensor::from_iter(numbers.iter().map(|&number| number as f32), x.device())?.reshape(((), x.dim(1)?))
    };
    x.broadcast_mul(&narrow(&scale.factor)?)?.broadcast_add(&narrow(&scale.shift)?)
}

fn activate(x: &Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    match activation {
        Activation::Clip { low, high } => x.clamp(low as f32, high as f32),
        Activation::LeakyRelu(slope) => x.relu()? + (x.minimum(0f32)? * slope)?,
        Activation::Sigmoid => (x.neg()?.exp()? + 1.0)?.recip(),
        Activation::Tanh => x.tanh(),
    }
}

fn map(x: &Tensor, function: impl Fn(f32) -> f32) -> candle_core::Result<Tensor> {
    Tensor::from_iter(x.flatten_all()?.to_vec1::<f32>()?.into_iter().map(function), x.device())?.reshape(x.shape())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        eval::Trace,
        graph::{Builder, Filter},
    };

    fn waves(count: usize, step: f32) -> Vec<f32> {
        (0..count).map(|index| (index as f32 * step).sin()).collect()
    }

    #[test]
    fn every_float_operator_stays_within_single_rounding_of_the_trace() -> Result<()> {
        let conv = |window: Window, groups, inputs: usize, outputs| {
            let filter = Filter::new(window, groups, outputs, &waves(window.taps() * inputs / groups * outputs, 1.7));
            Op::Conv(Conv::new(filter.unwrap(), Some(&waves(outputs, 0.9))))
        };
        let padded = Window::sliding([3, 3]).padded([1, 1]);
        let mut builder = Builder::new(Shape::new(2, 7, 6))?;
        let stem = builder.push("stem", conv(padded, 1, 2, 4), &[Builder::INPUT])?;
        let grouped = builder.push("grouped", conv(padded, 2, 4, 4), &[stem])?;
        let mut last = builder.push("add", Op::Add, &[stem, grouped])?;
        for op in [
            Op::Activation(Activation::LeakyRelu(0.1)),
            Op::MaxPool(Window { stride: [2, 2], ..padded }),
            Op::Activation(Activation::RELU6),
            Op::AvgPool { window: padded, count_padding: false },
            Op::Scale(Scale::dividing(&[3.0, 5.0, 7.0, 9.0])),
            Op::Activation(Activation::Tanh),
            Op::Gather { sources: vec![Some(5), None, Some(40), Some(18)], shape: Shape::vector(4) },
            conv(Window::sliding([1, 1]), 1, 4, 3),
            Op::Activation(Activation::Sigmoid),
            Op::Softmax,
        ] {
            last = builder.push("layer", op, &[last])?;
        }
        let (graph, input) = (builder.finish(last)?, waves(84, 0.37));
        let single = single_precision(&graph, &input)?.unwrap();
        let trace = Trace::new(&graph, &input);
        let error = single.iter().zip(trace.output()).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        assert!(0.0 < error && error < 1e-6, "{error}");
        Ok(())
    }
}
