//! Every layer's values on one input, kept so that a small change to the input is cheap.

use super::{
    conv::{Convolution, Summation},
    float,
    integer::Sums,
    layer::Layer,
};
use crate::{
    graph::{Graph, Node, NodeId, Op, ProductSizes},
    numeric::rounding::inflate,
};

/// Which pixels of each layer a run computes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pixels {
    All,
    /// Those that a changed input reaches.
    Reached,
}

#[derive(Clone)]
pub struct Trace<'a> {
    graph: &'a Graph,
    summation: Summation,
    layers: Vec<Layer>,
    /// What each integer convolution keeps between inputs.
    sums: Vec<Sums>,
}

impl<'a> Trace<'a> {
    /// Runs the graph on an input in channel, row, column order.
    ///
    /// # Panics
    /// If the input's length is not the graph's.
    pub fn new(graph: &'a Graph, input: &[f32]) -> Self {
        Self::with_summation(graph, input, Summation::Plain)
    }

    /// The input may also be in `f64`, and then counts as exact.
    pub fn with_summation<T: Copy + Into<f64>>(graph: &'a Graph, input: &[T], summation: Summation) -> Self {
        let shape = graph.input_shape();
        assert_eq!(input.len(), shape.len(), "the input does not fit the model");
        let blank = |node: &Node| Layer {
            squared_local_errors: vec![0.0; node.shape.pixels()],
            changed: (0..node.shape.pixels()).collect(),
            ..Layer::default()
        };
        let (layers, sums) = (graph.nodes().iter().map(blank).collect(), vec![Sums::default(); graph.nodes().len()]);
        let mut trace = Self { graph, summation, layers, sums };
        trace.layers[0].values = shape.stored(input.iter().map(|&value| value.into()));
        trace.propagate(Pixels::All);
        trace
    }

    /// Sets some inputs, by index in channel, row, column order, and recomputes what they reach.
    pub fn update(&mut self, inputs: impl IntoIterator<Item = (usize, f32)>) {
        let (shape, layer) = (self.graph.input_shape(), &mut self.layers[0]);
        layer.changed.clear();
        for (planar, value) in inputs {
            let stored = &mut layer.values[shape.stored_index(planar)];
            if *stored != f64::from(value) {
                *stored = value.into();
                layer.changed.push(planar % shape.pixels());
            }
        }
        layer.changed.sort_unstable();
        layer.changed.dedup();
        self.propagate(Pixels::Reached);
    }

    pub fn graph(&self) -> &'a Graph {
        self.graph
    }

    /// A node's values, in the order in which it stores them.
    pub fn values(&self, node: NodeId) -> &[f64] {
        &self.layers[node].values
    }

    /// Bounds the Euclidean distance from a node's values to the true ones, and so each error.
    pub fn error(&self, node: NodeId) -> f64 {
        self.layers[node].error
    }

    /// Bounds the Euclidean length of the rounding error that a node itself adds.
    pub fn local_error(&self, node: NodeId) -> f64 {
        inflate(self.layers[node].squared_local_errors.iter().sum::<f64>().sqrt())
    }

    /// One pixel of an integer convolution in real arithmetic, before saturation, rounding and
    /// clamping. Any other node gives nothing.
    pub fn unrounded_codes(&self, node: NodeId, pixel: usize) -> Vec<f64> {
        let Op::IntConv(conv) = &self.graph.nodes()[node].op else { return Vec::new() };
        self.sums[node].unrounded(conv, pixel).collect()
    }

    /// The outputs before a last rounding to codes, which show progress between its steps.
    pub fn unrounded_output(&self) -> Vec<f64> {
        let nodes = self.graph.nodes();
        let last = &nodes[self.graph.output()];
        let Op::Dequantize(quantizer) = last.op else { return self.output().into() };
        let (id, scale) = (last.inputs[0], f64::from(quantizer.scale));
        match &nodes[id].op {
            Op::Quantize(_) => self.values(nodes[id].inputs[0]).into(),
            Op::IntConv(conv) => {
                self.sums[id].unrounded(conv, 0).map(|code| (code - f64::from(quantizer.zero)) * scale).collect()
            }
            _ => self.output().into(),
        }
    }

    pub fn output(&self) -> &[f64] {
        self.values(self.graph.output())
    }

    /// For a product, on this input.
    pub fn product_sizes(&self, node: &Node) -> ProductSizes {
        product_sizes([0, 1].map(|side| &self.layers[node.inputs[side]]))
    }

    /// For each neuron of an activation, whether it is flat there. A change between two inputs is a kink.
    pub fn phases(&self) -> Vec<bool> {
        let mut phases = Vec::new();
        for node in self.graph.nodes() {
            if let Op::Activation(activation) = node.op
                && activation.flat_below().is_some()
            {
                phases.extend(self.values(node.inputs[0]).iter().map(|&value| activation.derivative(value) == 0.0));
            }
        }
        phases
    }

    pub fn summation(&self) -> Summation {
        self.summation
    }

    fn propagate(&mut self, pixels_due: Pixels) {
        let mut fresh = Vec::new();
        for (id, node) in self.graph.nodes().iter().enumerate().skip(1) {
            let (before, after) = self.layers.split_at_mut(id);
            let inputs = [&before[node.inputs[0]], &before[node.inputs[node.inputs.len() - 1]]];
            let (layer, shape) = (&mut after[0], self.graph.shape_before(node));
            let pixels = match &node.op {
                _ if pixels_due == Pixels::All => std::mem::take(&mut layer.changed),
                // Whether a code is in doubt depends on the error, which any change can move.
                Op::Quantize(_) if inputs[0].error > 0.0 => (0..node.shape.pixels()).collect(),
                _ => reached_pixels(self.graph, node, inputs),
            };
            layer.changed.clear();
            fresh.clear();
            fresh.resize(pixels.len() * node.shape.channels, 0.0);
            match &node.op {
                Op::IntConv(conv) => self.sums[id].convolve(conv, inputs[0], shape, node.shape, &pixels, &mut fresh),
                Op::Conv(conv) => {
                    let (window_norm, summation) = (self.graph.lipschitz(node).window_norm, self.summation);
                    Convolution { conv, window_norm, summation, input: &inputs[0].values, shapes: [shape, node.shape] }
                        .compute(&pixels, &mut fresh, &mut layer.squared_local_errors);
                }
                _ => float::compute(self.graph, node, inputs, &pixels, &mut fresh, &mut layer.squared_local_errors),
            }
            if pixels_due == Pixels::All {
                (layer.values, layer.changed) = (std::mem::take(&mut fresh), pixels);
            } else {
                layer.store(&pixels, fresh.chunks(node.shape.channels));
            }
            let carried = match node.op {
                Op::Quantize(_) => 0.0,
                _ => self.graph.carry(node, |input| before[input].error, || product_sizes(inputs)),
            };
            layer.error = inflate(carried + layer.squared_local_errors.iter().sum::<f64>().sqrt());
        }
    }
}

fn product_sizes(inputs: [&Layer; 2]) -> ProductSizes {
    let [first, second] = inputs.map(|layer| layer.values.iter().map(|value| value.abs()));
    ProductSizes::new(first, second)
}

/// The pixels of a node that read a changed pixel.
fn reached_pixels(graph: &Graph, node: &Node, inputs: [&Layer; 2]) -> Vec<usize> {
    let readers = node.inputs.iter().zip(inputs).map(|(&input, layer)| graph.readers(node, input, &layer.changed));
    let mut pixels = readers.reduce(|first, second| [first, second].concat()).unwrap_or_default();
    pixels.sort_unstable();
    pixels.dedup();
    pixels
}
