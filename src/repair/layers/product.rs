//! A float convolution of several images as one matrix product.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use crate::graph::{Conv, Filter, Shape};

/// Heuristic: the windows of one product hold about so many numbers, which stay in cache, but at
/// least so many rows, over which the weights are read once.
const NUMBERS_A_PRODUCT: usize = 1 << 17;
const FEWEST_ROWS: usize = 256;

/// Appends the values of these channels that an output pixel's window reads, with `padding` for the rest.
pub fn push_window(
    filter: &Filter<f32>,
    (input, [shape, output]): (&[f32], [Shape; 2]),
    (pixel, channels): (usize, Range<usize>),
    padding: f32,
    row: &mut Vec<f32>,
) {
    let start = row.len();
    filter.window.reads(shape, output, pixel).for_each(|(tap, source)| {
        row.resize(start + tap * channels.len(), padding);
        row.extend_from_slice(&input[source * shape.channels..][channels.clone()]);
    });
    row.resize(start + filter.window.taps() * channels.len(), padding);
}

/// The weights of a convolution of one group, with a row for each value of a window.
pub fn weight_matrix(filter: &Filter<f32>) -> Result<Tensor> {
    Tensor::from_slice(&filter.weights, (filter.window.taps() * filter.inputs, filter.outputs), &Device::Cpu)
}

/// `weights` are the convolution's [`weight_matrix`], and `shapes` those of its input and output.
pub fn convolve(conv: &Conv, weights: &Tensor, shapes: [Shape; 2], inputs: &[&[f32]]) -> Result<Vec<Vec<f32>>> {
    let ((len, width), pixels) = (weights.dims2()?, shapes[1].pixels());
    let [factors, shifts] =
        [&conv.scale.factor, &conv.scale.shift].map(|numbers| numbers.iter().map(|&number| number as f32));
    let (factors, shifts): (Vec<_>, Vec<_>) = (factors.collect(), shifts.collect());
    let mut outputs: Vec<_> = inputs.iter().map(|_| Vec::with_capacity(shapes[1].len())).collect();
    let (count, at_once) = (inputs.len() * pixels, (NUMBERS_A_PRODUCT / len).max(FEWEST_ROWS));
    for rows in (0..count).step_by(at_once).map(|first| first..count.min(first + at_once)) {
        let mut windows = Vec::with_capacity(rows.len() * len);
        for row in rows.clone() {
            let place = (row % pixels, 0..conv.filter.inputs);
            push_window(&conv.filter, (inputs[row / pixels], shapes), place, 0.0, &mut windows);
        }
        let sums = Tensor::from_vec(windows, (rows.len(), len), &Device::Cpu)?.matmul(weights)?;
        for (row, sums) in rows.zip(sums.flatten_all()?.to_vec1::<f32>()?.chunks(width)) {
            let scaled = sums.iter().zip(&factors).zip(&shifts).map(|((sum, factor), shift)| sum * factor + shift);
            outputs[row / pixels].extend(scaled);
        }
    }
    Ok(outputs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        eval::Trace,
        graph::{Builder, Op, Scale, Window},
    };

    #[test]
    fn it_agrees_with_the_trace_across_products_and_images() -> anyhow::Result<()> {
        let waves = |count: usize, step: f32| (0..count).map(|index| (index as f32 * step).sin()).collect::<Vec<_>>();
        let window = Window { stride: [2, 1], dilation: [1, 2], ..Window::sliding([3, 2]).padded([1, 2]) };
        let (shape, filter) = (Shape::new(100, 19, 13), Filter::new(window, 1, 2, &waves(1200, 1.7))?);
        let conv = Conv { filter, scale: Scale::exact(vec![0.5, -2.0], vec![1.0, 3.0]) };
        let mut builder = Builder::new(shape)?;
        let node = builder.push("conv", Op::Conv(conv.clone()), &[Builder::INPUT])?;
        let graph = builder.finish(node)?;
        let images = [0.3, 0.7, 1.1].map(|step| waves(shape.len(), step));
        let traces = images.each_ref().map(|image| Trace::new(&graph, image));
        let inputs = images.map(|image| shape.stored(image));
        let shapes = [shape, graph.nodes()[node].shape];
        let outputs = convolve(&conv, &weight_matrix(&conv.filter)?, shapes, &inputs.each_ref().map(Vec::as_slice))?;
        for (output, trace) in outputs.iter().zip(&traces) {
            assert_eq!(output.len(), shapes[1].len());
            assert!(output.iter().zip(trace.values(node)).all(|(&a, b)| (f64::from(a) - b).abs() < 1e-3));
        }
        Ok(())
    }
}
