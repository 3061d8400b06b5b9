//! The small graph that every model file lowers to.
//!
//! A tensor is an image, stored row by row with the channels of a pixel side by side. A vector is
//! an image of one pixel, and a dense layer is a convolution whose window covers its whole input.
//! In an integer model, the values between `Quantize` and `Dequantize` are the codes themselves.

mod activation;
mod builder;
mod gain;
mod integer;
mod linear;
mod placement;
mod precision;
mod scale;
mod shape;

use std::sync::OnceLock;

pub use activation::Activation;
pub use builder::Builder;
pub use gain::Gain;
pub use integer::{CodeTable, IntConv, IntPool, Pairing, PoolRule, Quantizer, Requantize, Rounding};
pub(crate) use linear::add_compensated;
pub use linear::{Conv, Filter};
pub use placement::Placement;
pub use precision::Precision;
pub use scale::Scale;
pub use shape::{Shape, Window};

/// The position of a node in [`Graph::nodes`].
pub type NodeId = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Input,
    Conv(Conv),
    Scale(Scale),
    Activation(Activation),
    /// Padding never wins.
    MaxPool(Window),
    AvgPool {
        window: Window,
        count_padding: bool,
    },
    /// The sum of two inputs.
    Add,
    /// Each stored value copies the input's stored value at this index, or is zero.
    Gather {
        sources: Vec<Option<u32>>,
        shape: Shape,
    },
    /// Over a vector.
    Softmax,
    /// From reals to codes.
    Quantize(Quantizer),
    /// From codes to reals.
    Dequantize(Quantizer),
    IntConv(IntConv),
    IntPool(IntPool),
    /// Any function of the codes of one input, or of two.
    Table(CodeTable),
}

impl Op {
    /// The window through which each output pixel reads the input, if the operator has one.
    pub fn window(&self) -> Option<Window> {
        match self {
            Self::Conv(conv) => Some(conv.filter.window),
            Self::IntConv(conv) => Some(conv.filter.window),
            Self::IntPool(pool) => Some(pool.window),
            Self::MaxPool(window) | Self::AvgPool { window, .. } => Some(*window),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Node {
    /// The user's name for the layer.
    pub name: String,
    pub op: Op,
    pub inputs: Vec<NodeId>,
    pub shape: Shape,
    /// The type in which the runtime holds its results, unless they are codes.
    pub precision: Precision,
    gains: gain::Cache,
    placement: OnceLock<Placement>,
}

/// Nodes in the order of evaluation: the input first, and last the output, which is a vector.
#[derive(Debug)]
pub struct Graph {
    nodes: Vec<Node>,
}

impl Graph {
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn input_shape(&self) -> Shape {
        self.nodes[0].shape
    }

    pub fn output(&self) -> NodeId {
        self.nodes.len() - 1
    }

    pub fn output_count(&self) -> usize {
        self.nodes[self.output()].shape.len()
    }

    /// The shape of a node's first input.
    pub fn shape_before(&self, node: &Node) -> Shape {
        node.inputs.first().map_or(node.shape, |&input| self.nodes[input].shape)
    }

    /// The quantizers that the input meets first, if every path from it starts with one. The
    /// model is then constant on each cell that they cut.
    pub fn input_quantizers(&self) -> Option<Vec<Quantizer>> {
        let mut is_raw = vec![true];
        let mut quantizers = Vec::new();
        for node in &self.nodes[1..] {
            let reads_raw = node.inputs.iter().any(|&input| is_raw[input]);
            match node.op {
                Op::Quantize(quantizer) if reads_raw => quantizers.push(quantizer),
                Op::Gather { .. } => {}
                _ if reads_raw => return None,
                _ => {}
            }
            is_raw.push(reads_raw && matches!(node.op, Op::Gather { .. }));
        }
        (!is_raw[self.output()]).then_some(quantizers)
    }

    /// The multiply-adds of one run, padding included.
    pub fn multiply_adds(&self) -> usize {
        let weights = |node: &Node| match &node.op {
            Op::Conv(conv) => conv.filter.weights.len(),
            Op::IntConv(conv) => conv.filter.weights.len(),
            _ => 0,
        };
        self.nodes.iter().map(|node| weights(node) * node.shape.pixels()).sum()
    }

    /// Whether the model ends in a quantized softmax, so that its outputs are probabilities already.
    pub fn gives_probabilities(&self) -> bool {
        let mut tail = std::iter::successors(self.nodes.last(), |node| Some(&self.nodes[*node.inputs.first()?]));
        let ops = [(); 3].map(|()| tail.next().map(|node| &node.op));
        matches!(ops, [Some(Op::Dequantize(_)), Some(Op::Quantize(_)), Some(Op::Softmax)])
    }

    /// For each node, the last one that reads it. The output's entry is past the end.
    pub fn last_readers(&self) -> Vec<NodeId> {
        let mut readers = vec![self.nodes.len(); self.nodes.len()];
        self.nodes.iter().enumerate().for_each(|(id, node)| node.inputs.iter().for_each(|&input| readers[input] = id));
        readers
    }

    pub fn has_quantizers(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Quantize(_)))
    }
}

/// Two graphs are equal when they compute in the same way, whatever their layers are called.
impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.nodes.len() == other.nodes.len()
            && self
                .nodes
                .iter()
                .zip(&other.nodes)
                .all(|(a, b)| a.shape == b.shape && a.inputs == b.inputs && a.op == b.op)
    }
}
