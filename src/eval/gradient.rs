//! Back-propagation, to guide the search for witnesses. Nothing here is proved.

use super::{Trace, float32::spread};
use crate::{
    graph::{Activation, Node, NodeId, Op, Shape},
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
        match &self.node.op {
            Op::Conv(_) => self.add_back_convolution(from, to),
            Op::IntConv(conv) => {
                let mut unclamped = vec![0.0; from.len()];
                add_within(from, &mut unclamped, outputs, [conv.requantize.low, conv.requantize.high].map(f64::from));
                self.add_back_convolution(&unclamped, to);
            }
            Op::MaxPool(_) | Op::AvgPool { .. } | Op::IntPool(_) => self.add_back_pool(from, to),
            Op::Gather { sources, .. } => {
                sources
                    .iter()
                    .zip(from)
                    .for_each(|(source, g)| source.iter().for_each(|&source| to[source as usize] += g));
            }
            Op::Softmax => {
                let mean: f64 = from.iter().zip(outputs).map(|(&g, p)| f64::from(g) * p).sum();
                to.iter_mut()
                    .zip(from)
                    .zip(outputs)
                    .for_each(|((to, &g), p)| *to += (p * (f64::from(g) - mean)) as f32);
            }
            Op::Concat => {
                let (first, width) = (self.side * shape.channels, to.len() / shape.pixels());
                for (to, from) in to.chunks_mut(width).zip(from.chunks(output.channels)) {
                    to.iter_mut().zip(&from[first..]).for_each(|(to, g)| *to += g);
                }
            }
            Op::Input | Op::Add => add_sloped(from, to, |_| 1.0),
            Op::Multiply => add_sloped(from, to, |index| self.operand(1 - self.side, index)),
            Op::Scale(scale) => add_sloped(from, to, |index| scale.factor[index % scale.factor.len()]),
            &Op::Activation(Activation::Clip { low, high }) => add_within(from, to, inputs, [low, high]),
            Op::Activation(activation) => add_sloped(from, to, |index| activation.derivative(inputs[index])),
            Op::Quantize(quantizer) => add_sloped(from, to, |index| {
                let (code, scale) = (outputs[index] - f64::from(quantizer.zero), f64::from(quantizer.scale));
                f64::from((inputs[index] / scale - code).abs() < 1.0) / scale
            }),
            Op::Dequantize(quantizer) => add_sloped(from, to, |_| quantizer.scale.into()),
            Op::Table(table) => add_sloped(from, to, |index| {
                let at = |step: f64| {
                    let code = |side: usize| self.operand(side, index);
                    table.get(code(0) + step * f64::from(self.side == 0), code(1) + step * f64::from(self.side == 1))
                };
                (at(4.0) - at(-4.0)) / 8.0
            }),
        }
    }

    fn add_back_convolution(&self, from: &[f32], to: &mut [f32]) {
        let filter = self.node.transposed_filter().expect("a convolution has a filter");
        spread(filter, from, |pixel| filter.window.reads(self.shape, self.node.shape, pixel), to);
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
        for (pixel, (from, outputs)) in from.chunks(shape.channels).zip(self.outputs.chunks(shape.channels)).enumerate()
        {
            let divisor = |count_padding| window.divisor(shape, output, pixel, count_padding) as f64;
            let share = match &self.node.op {
                Op::IntPool(pool) => {
                    Some(f64::from(pool.input.scale / pool.output.scale) / divisor(pool.count_padding))
                }
                Op::AvgPool { count_padding, .. } => Some(divisor(*count_padding).recip()),
                _ => None,
            };
            let mut unclaimed = from.to_vec();
            for cell in window.reads(shape, output, pixel).map(|(_, source)| source * shape.channels) {
                let to = &mut to[cell..][..shape.channels];
                match share {
                    Some(share) => add_sloped(from, to, |_| share),
                    None => claim(&mut unclaimed, to, &inputs[cell..], outputs),
                }
            }
        }
    }
}

vectorised!(
    /// The first cell of a max pool that holds the maximum takes its gradient.
    fn claim(unclaimed: &mut [f32], to: &mut [f32], inputs: &[f64], maxima: &[f64]) {
        for ((unclaimed, to), (input, maximum)) in unclaimed.iter_mut().zip(to).zip(inputs.iter().zip(maxima)) {
            let claimed = if input == maximum { *unclaimed } else { 0.0 };
            (*to, *unclaimed) = (*to + claimed, *unclaimed - claimed);
        }
    }
);

/// Adds each of `from`, times its slope, to its place in `to`. If that is one pixel, all pixels add to it.
#[inline(always)]
fn add_sloped(from: &[f32], to: &mut [f32], slope: impl Fn(usize) -> f64) {
    for (first, from) in (0..).step_by(to.len()).zip(from.chunks(to.len())) {
        to.iter_mut().zip(from).enumerate().for_each(|(index, (to, g))| *to += g * slope(first + index) as f32);
    }
}

vectorised!(
    /// Passes on the gradients of the values that are strictly inside a range.
    fn add_within(from: &[f32], to: &mut [f32], values: &[f64], [low, high]: [f64; 2]) {
        let terms = from.iter().zip(values).map(|(&g, &value)| if (low < value) & (value < high) { g } else { 0.0 });
        to.iter_mut().zip(terms).for_each(|(to, term)| *to += term);
    }
);
