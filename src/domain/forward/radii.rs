//! Rounding error as a radius for each neuron.

use crate::{
    domain::interval,
    graph::{Graph, Node, Op},
    numeric::{Interval, rounding::inflate},
};

pub struct Radii<'a> {
    graph: &'a Graph,
    layers: Vec<Vec<f64>>,
}

impl<'a> Radii<'a> {
    pub fn new(graph: &'a Graph, input_error: f64) -> Self {
        Self { graph, layers: vec![vec![input_error; graph.input_shape().len()]] }
    }

    pub fn last(&self) -> &[f64] {
        &self.layers[self.layers.len() - 1]
    }

    /// Adds the next node, which itself adds up to `local_error`. No radius can exceed `cap`.
    pub fn push(&mut self, node: &Node, local_error: f64, cap: f64) {
        let shape = self.graph.shape_before(node);
        let errors = |side: usize| -> Vec<_> {
            self.layers[node.inputs[side]].iter().map(|&radius| Interval::new(-radius, radius)).collect()
        };
        let times = |errors: Vec<Interval>, factors: &[f64]| {
            errors.iter().zip(factors.iter().cycle()).map(|(error, &factor)| error.times(factor)).collect()
        };
        let carried: Vec<Interval> = match &node.op {
            Op::Conv(conv) => {
                times(interval::convolve(&conv.filter, &[], [shape, node.shape], &errors(0)), &conv.scale.factor)
            }
            Op::Scale(scale) => times(errors(0), &scale.factor),
            Op::Activation(_) | Op::Dequantize(_) => times(errors(0), &[self.graph.lipschitz(node).constant]),
            Op::MaxPool(_) | Op::AvgPool { .. } | Op::Add | Op::Concat | Op::Gather { .. } => {
                interval::apply(node, shape, [&errors(0), &errors(node.inputs.len() - 1)])
            }
            Op::Input
            | Op::Multiply
            | Op::Softmax
            | Op::Quantize(_)
            | Op::IntConv(_)
            | Op::IntPool(_)
            | Op::Table(_) => {
                vec![Interval::ALL; node.shape.len()]
            }
        };
        self.layers.push(carried.iter().map(|error| inflate(error.magnitude() + local_error).min(cap)).collect());
    }
}
