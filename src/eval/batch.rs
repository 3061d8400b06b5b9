//! Runs a graph on a batch of inputs with candle's operators, as a framework would. Nothing here
//! bounds its rounding error, so no proof rests on it.

use candle_core::{DType, Device, Tensor};

use crate::graph::{Activation, Conv, Graph, Node, Op, Scale, Shape, Window};

/// About how many numbers a device holds for one batch.
const BATCH_NUMBERS: usize = 1 << 27;

/// The outputs in `f64` for `count` inputs, from the model's device. Gives nothing if it has none,
/// if the work is small, or if the model has quantizers, whose codes must be exact.
pub fn on_device(graph: &Graph, count: usize, input: impl Fn(usize) -> Vec<f32>) -> Option<Vec<Vec<f64>>> {
    let (nodes, width) = (graph.nodes(), graph.input_shape().len());
    let device = &nodes[0].placement().filter(|_| !graph.has_quantizers())?.device;
    let works = nodes.iter().filter_map(|node| match &node.op {
        Op::Conv(conv) => Some(node.shape.pixels() * conv.filter.weights.len()),
        _ => None,
    });
    // Half of all values are zeros, which the CPU skips.
    let mean_work = works.clone().sum::<usize>() / works.count().max(1) / 2;
    let read = |node: &Node| {
        node.op.window().map_or(0, |window| node.shape.pixels() * window.taps() * graph.shape_before(node).channels)
    };
    let held = nodes.iter().map(|node| node.shape.len()).sum::<usize>() + nodes.iter().map(read).max()?;
    if held > BATCH_NUMBERS || !device.takes(count.saturating_mul(mean_work), count * width) {
        return None;
    }
    let mut outputs = Vec::with_capacity(count);
    while outputs.len() < count {
        let size = (BATCH_NUMBERS / held).min(count - outputs.len());
        let inputs = (outputs.len()..).take(size).flat_map(&input).collect();
        let task =
            |backend: &Device| run(graph, &Tensor::from_vec(inputs, (size, width), backend)?.to_dtype(DType::F64)?);
        outputs.extend(device.attempt(task)??);
    }
    Some(outputs)
}

/// Computes in the type and on the device of `inputs`, which has a row for each input.
fn run(graph: &Graph, inputs: &Tensor) -> candle_core::Result<Option<Vec<Vec<f64>>>> {
    let (shape, batch) = (graph.input_shape(), inputs.dim(0)?);
    // Every tensor is indexed by input, pixel and channel.
    let mut tensors = vec![inputs.reshape((batch, shape.channels, shape.pixels()))?.t()?.contiguous()?];
    for node in &graph.nodes()[1..] {
        let (x, before) = (&tensors[node.inputs[0]], graph.shape_before(node));
        let tensor = match &node.op {
            Op::Input | Op::Quantize(_) | Op::Dequantize(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => {
                return Ok(None);
            }
            Op::Conv(conv) => convolve(conv, node, &patches(x, conv.filter.window, before, node, 0.0)?)?,
            Op::Scale(scale) => rescale(x, scale)?,
            Op::Activation(activation) => activate(x, *activation)?,
            Op::MaxPool(window) => patches(x, *window, before, node, f64::NEG_INFINITY)?.max(2)?,
            Op::AvgPool { window, count_padding } => {
                let divisor = |pixel| window.divisor(before, node.shape, pixel, *count_padding) as f64;
                let divisors = like(x, &(0..node.shape.pixels()).map(divisor).collect::<Vec<_>>())?;
                patches(x, *window, before, node, 0.0)?.sum(2)?.broadcast_div(&divisors.unsqueeze(1)?)?
            }
            Op::Add => (x + &tensors[node.inputs[1]])?,
            Op::Multiply => x.broadcast_mul(&tensors[node.inputs[1]])?,
            Op::Concat => Tensor::cat(&[x, &tensors[node.inputs[1]]], 2)?,
            Op::Gather { sources, shape } => {
                let picked = pick(&x.reshape((batch, (), 1))?, sources.iter().copied(), 0.0)?;
                picked.reshape((batch, shape.pixels(), shape.channels))?
            }
            Op::Softmax => {
                let powers = x.broadcast_sub(&x.max_keepdim(2)?)?.exp()?;
                powers.broadcast_div(&powers.sum_keepdim(2)?)?
            }
        };
        tensors.push(tensor);
    }
    tensors[graph.output()].flatten_from(1)?.to_dtype(DType::F64)?.to_vec2().map(Some)
}

/// A vector of the type and on the device of `x`.
fn like(x: &Tensor, numbers: &[f64]) -> candle_core::Result<Tensor> {
    Tensor::new(numbers, x.device())?.to_dtype(x.dtype())
}

/// The chosen pixels of `x`, with `filler` where none is chosen.
fn pick(x: &Tensor, pixels: impl Iterator<Item = Option<u32>>, filler: f64) -> candle_core::Result<Tensor> {
    let (batch, count, width) = x.dims3()?;
    let filler = like(x, &[filler])?.broadcast_as((batch, 1, width))?.contiguous()?;
    let pixels = Tensor::from_iter(pixels.map(|pixel| pixel.unwrap_or(count as u32)), x.device())?;
    Tensor::cat(&[x, &filler], 1)?.contiguous()?.index_select(&pixels, 1)
}

/// What each window reads, by input, output pixel, kernel position and channel.
fn patches(x: &Tensor, window: Window, input: Shape, node: &Node, padding: f64) -> candle_core::Result<Tensor> {
    let (pixels, taps) = (node.shape.pixels(), window.taps());
    let mut sources = vec![None; pixels * taps];
    for pixel in 0..pixels {
        for (tap, source) in window.reads(input, node.shape, pixel) {
            sources[pixel * taps + tap] = Some(source as u32);
        }
    }
    pick(x, sources.into_iter(), padding)?.reshape(((), pixels, taps, input.channels))
}

fn convolve(conv: &Conv, node: &Node, patches: &Tensor) -> candle_core::Result<Tensor> {
    let (filter, (batch, pixels, taps, _)) = (&conv.filter, patches.dims4()?);
    let (groups, depth, rows) = (filter.groups, filter.depth(), batch * pixels);
    let left = patches.reshape((rows, taps, groups, depth))?.permute((2, 0, 1, 3))?.reshape((groups, rows, ()))?;
    let weights = match (node.placement(), patches.dtype()) {
        (Some(placement), DType::F64) => placement.weights(filter.for_device(), patches.device())?.clone(),
        _ => Tensor::from_slice(&filter.weights, filter.for_device().shape, patches.device())?,
    };
    let right = weights.reshape((taps, groups, depth, ()))?.transpose(0, 1)?.reshape((groups, taps * depth, ()))?;
    rescale(&left.matmul(&right)?.transpose(0, 1)?.reshape((batch, pixels, filter.outputs))?, &conv.scale)
}

fn rescale(x: &Tensor, scale: &Scale) -> candle_core::Result<Tensor> {
    let by_channel = |numbers| like(x, numbers)?.reshape(((), x.dim(2)?));
    x.broadcast_mul(&by_channel(&scale.factor)?)?.broadcast_add(&by_channel(&scale.shift)?)
}

fn activate(x: &Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    match activation {
        Activation::RELU => x.relu(),
        Activation::Clip { low, high } => x.broadcast_maximum(&like(x, &[low])?)?.broadcast_minimum(&like(x, &[high])?),
        Activation::LeakyRelu(slope) => x.relu()? + (x.neg()?.relu()? * -slope)?,
        Activation::Sigmoid => (x.neg()?.exp()? + 1.0)?.recip(),
        Activation::Tanh => x.tanh(),
        Activation::HardSigmoid => activate(&(x + 3.0)?, Activation::RELU6)? / 6.0,
        Activation::HardSwish => x * activate(x, Activation::HardSigmoid)?,
        Activation::Silu => x.silu(),
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Result;

    use super::*;
    use crate::{
        eval::{Tipping, Trace, run_as_shipped},
        graph::{Builder, Filter},
        numeric::device,
    };

    fn waves(count: usize, step: f32) -> Vec<f32> {
        (0..count).map(|index| (index as f32 * step).sin()).collect()
    }

    fn every_float_operator() -> Result<Graph> {
        let conv = |window: Window, groups, inputs: usize, outputs| {
            let filter = Filter::new(window, groups, outputs, &waves(window.taps() * inputs / groups * outputs, 1.7));
            Op::Conv(Conv::new(filter.unwrap(), Some(&waves(outputs, 0.9))))
        };
        let padded = Window::sliding([3, 3]).padded([1, 1]);
        let mut builder = Builder::new(Shape::new(2, 7, 6))?;
        let stem = builder.push("stem", conv(padded, 1, 2, 4), &[Builder::INPUT])?;
        let grouped = builder.push("grouped", conv(padded, 2, 4, 4), &[stem])?;
        let sum = builder.push("add", Op::Add, &[stem, grouped])?;
        let squeeze = Op::AvgPool { window: Window::sliding([7, 6]), count_padding: false };
        let squeezed = builder.push("squeeze", squeeze, &[sum])?;
        let gate = builder.push("gate", Op::Activation(Activation::HardSigmoid), &[squeezed])?;
        let product = builder.push("product", Op::Multiply, &[sum, gate])?;
        let mut last = builder.concat("concat", &[product, Builder::INPUT])?;
        for op in [
            Op::Activation(Activation::HardSwish),
            Op::Activation(Activation::Silu),
            conv(Window::sliding([1, 1]), 1, 6, 4),
            Op::Activation(Activation::Gelu),
            Op::Activation(Activation::GeluTanh),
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
        builder.finish(last)
    }

    fn distance_to_trace(graph: &Graph, input: &[f32], outputs: &[f64]) -> f64 {
        assert_eq!(outputs.len(), graph.output_count());
        outputs.iter().zip(Trace::new(graph, input).output()).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
    }

    #[test]
    fn every_float_operator_stays_within_single_rounding_of_the_trace() -> Result<()> {
        let (graph, input) = (every_float_operator()?, waves(84, 0.37));
        let error = distance_to_trace(&graph, &input, &run_as_shipped(&graph, &input, 0, Tipping::InDoubt).outputs);
        assert!(0.0 < error && error < 1e-6, "{error}");
        Ok(())
    }

    #[test]
    fn a_batch_on_a_device_agrees_with_the_traces() -> Result<()> {
        let (graph, input) = (every_float_operator()?, |index: usize| waves(84, 0.37 + index as f32));
        assert_eq!(on_device(&graph, 5, input), None);
        graph.place_on(&device::Device::stand_in());
        let outputs = on_device(&graph, 5, input).unwrap();
        assert_eq!(outputs.len(), 5);
        for (index, outputs) in outputs.iter().enumerate() {
            assert!(distance_to_trace(&graph, &input(index), outputs) < 1e-13);
        }
        Ok(())
    }
}
