//! Back-propagation, to guide the search for witnesses. Nothing here is proved.

use super::Trace;
use crate::{
    graph::{Filter, Node, NodeId, Op, Shape},
    numeric::vectorised,
};

/// The gradient of `seed · output` with respect to the input, in channel, row, column order.
/// Rounding to codes counts as the straight line through its steps.
pub fn gradient(trace: &Trace, seed: &[f64]) -> Vec<f64> {
    gradient_at(trace, trace.graph().output(), seed)
}

/// The same for the values of any node.
pub fn gradient_at(trace: &Trace, last: NodeId, seed: &[f64]) -> Vec<f64> {
    let graph = trace.graph();
    let nodes = &graph.nodes()[..=last];
    let mut gradients: Vec<Vec<f32>> = nodes.iter().map(|node| vec![0.0; node.shape.len()]).collect();
    gradients[last] = seed.iter().map(|&weight| weight as f32).collect();
    for (id, node) in nodes.iter().enumerate().skip(1).rev() {
        let from = std::mem::take(&mut gradients[id]);
        for (side, &input) in node.inputs.iter().enumerate() {
            let step = Step { node, shape: graph.shape_before(node), trace, outputs: trace.values(id), side };
            step.add_back(&from, &mut gradients[input]);
        }
    }
    let shape = graph.input_shape();
    let finite = |slope: f32| if slope.is_finite() { slope.into() } else { 0.0 };
    (0..shape.len()).map(|planar| finite(gradients[0][shape.stored_index(planar)])).collect()
}

/// One node, seen from one of its inputs.
struct Step<'a> {
    node: &'a Node,
    shape: Shape,
    trace: &'a Trace<'a>,
    outputs: &'a [f64],
    side: usize,
}

impl Step<'_> {
    fn add_back(&self, from: &[f32], to: &mut [f32]) {
        let (shape, output) = (self.shape, self.node.shape);
        let (inputs, outputs) = (self.trace.values(self.node.inputs[self.side]), self.outputs);
        let scaled = |slope: &dyn Fn(usize) -> f64| {
            from.iter().enumerate().map(|(index, &g)| g * slope(index) as f32).collect::<Vec<_>>()
        };
        let slope: &dyn Fn(usize) -> f64 = match &self.node.op {
            Op::Conv(conv) => {
                let from = scaled(&|index| conv.scale.factor[index % output.channels]);
                return transposed(&conv.filter, None, [shape, output], &from, to);
            }
            Op::IntConv(conv) => {
                let rule = &conv.requantize;
                let from = scaled(&|index| {
                    let (channel, code) = (index % output.channels, outputs[index] as f32);
                    if rule.low < code && code < rule.high {
                        (rule.gain[channel] * rule.multiplier[channel]).into()
                    } else {
                        0.0
                    }
                });
                return transposed(&conv.filter, Some(&conv.weight_zero), [shape, output], &from, to);
            }
            Op::MaxPool(_) | Op::AvgPool { .. } | Op::IntPool(_) => return self.add_back_pool(from, to),
            Op::Gather { sources, .. } => {
                return sources
                    .iter()
                    .zip(from)
                    .for_each(|(source, g)| source.iter().for_each(|&source| to[source as usize] += g));
            }
            Op::Softmax => {
                let mean: f64 = from.iter().zip(outputs).map(|(&g, p)| f64::from(g) * p).sum();
                return to
                    .iter_mut()
                    .zip(from)
                    .zip(outputs)
                    .for_each(|((to, &g), p)| *to += (p * (f64::from(g) - mean)) as f32);
            }
            Op::Concat => {
                let (first, width) = (self.side * shape.channels, to.len() / shape.pixels());
                for (to, from) in to.chunks_mut(width).zip(from.chunks(output.channels)) {
                    to.iter_mut().zip(&from[first..]).for_each(|(to, g)| *to += g);
                }
                return;
            }
            Op::Input | Op::Add => &|_| 1.0,
            Op::Multiply => &|index| self.operand(1 - self.side, index),
            Op::Scale(scale) => &|index| scale.factor[index % scale.factor.len()],
            Op::Activation(activation) => &|index| activation.derivative(inputs[index]),
            Op::Quantize(quantizer) => &|index| {
                let (code, scale) = (outputs[index] - f64::from(quantizer.zero), f64::from(quantizer.scale));
                f64::from((inputs[index] / scale - code).abs() < 1.0) / scale
            },
            Op::Dequantize(quantizer) => &|_| quantizer.scale.into(),
            Op::Table(table) => &|index| {
                let at = |step: f64| {
                    let code = |side: usize| self.operand(side, index);
                    table.get(code(0) + step * f64::from(self.side == 0), code(1) + step * f64::from(self.side == 1))
                };
                (at(4.0) - at(-4.0)) / 8.0
            },
        };
        for from in scaled(slope).chunks(to.len()) {
            to.iter_mut().zip(from).for_each(|(to, g)| *to += g);
        }
    }

    /// The value of one input that an output meets, or zero if there is no such input.
    fn operand(&self, side: usize, index: usize) -> f64 {
        self.node
            .inputs
            .get(side)
            .map(|&input| self.trace.values(input))
            .map_or(0.0, |values| values[index % values.len()])
    }

    fn add_back_pool(&self, from: &[f32], to: &mut [f32]) {
        let (shape, output) = (self.shape, self.node.shape);
        let (window, inputs) =
            (self.node.op.window().expect("a pool has a window"), self.trace.values(self.node.inputs[0]));
        for pixel in 0..output.pixels() {
            let sources: Vec<_> =
                window.reads(shape, output, pixel).map(|(_, source)| source * shape.channels).collect();
            let divisor = |count_padding| window.divisor(shape, output, pixel, count_padding) as f32;
            for channel in 0..shape.channels {
                let index = pixel * shape.channels + channel;
                let mut cells = sources.iter().map(|source| source + channel);
                let share = match &self.node.op {
                    Op::MaxPool(_) => {
                        cells
                            .find(|&cell| inputs[cell] == self.outputs[index])
                            .into_iter()
                            .for_each(|cell| to[cell] += from[index]);
                        continue;
                    }
                    Op::IntPool(pool) => pool.input.scale / pool.output.scale / divisor(pool.count_padding),
                    Op::AvgPool { count_padding, .. } => divisor(*count_padding).recip(),
                    _ => 0.0,
                };
                cells.for_each(|cell| to[cell] += from[index] * share);
            }
        }
    }
}

vectorised!(
    fn transposed<T: Copy + Default + Into<f32>>(
        filter: &Filter<T>,
        zeros: Option<&[i32]>,
        shapes: [Shape; 2],
        from: &[f32],
        to: &mut [f32],
    ) {
        let [shape, output] = shapes;
        for (pixel, from) in from.chunks(output.channels).enumerate().filter(|(_, from)| from.iter().any(|&g| g != 0.0))
        {
            let groups = from.chunks(filter.width()).zip(zeros.unwrap_or_default().chunks(filter.width()));
            let offsets: Vec<f32> =
                groups.map(|(from, zeros)| from.iter().zip(zeros).map(|(g, &zero)| g * zero as f32).sum()).collect();
            for (tap, source) in filter.window.reads(shape, output, pixel) {
                for channel in 0..shape.channels {
                    let (first, weights) = filter.row(tap, channel);
                    let ((weights, weight_rest), (slopes, slope_rest)) =
                        (weights.as_chunks::<16>(), from[first..][..weights.len()].as_chunks::<16>());
                    let mut lanes = [0.0f32; 16];
                    for (weights, slopes) in weights.iter().zip(slopes) {
                        (0..16).for_each(|lane| lanes[lane] += weights[lane].into() * slopes[lane]);
                    }
                    for half in [8, 4, 2, 1] {
                        (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
                    }
                    let rest: f32 =
                        weight_rest.iter().zip(slope_rest).map(|(&weight, slope)| weight.into() * slope).sum();
                    let offset = if offsets.is_empty() { 0.0 } else { offsets[channel / filter.depth()] };
                    to[source * shape.channels + channel] += lanes[0] + rest - offset;
                }
            }
        }
    }
);
