//! What the readers record of a model's layers and quantizers.

use super::{operand::Operand, place::Place};
use crate::graph::{Graph, Node, NodeId, Op, Quantizer};

#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// The convolutions and dense layers, in the order of the graph.
    pub layers: Vec<StoredLayer>,
    /// Each mention of an activation's quantizer. Those with one scale are one quantizer.
    pub quantizers: Vec<StoredQuantizer>,
}

#[derive(Clone, Debug)]
pub struct StoredLayer {
    /// That of its node.
    pub name: String,
    /// Whether the file gives it a bias of its own, be that in a known place or not.
    pub has_bias: bool,
    /// Given if its input is quantized.
    pub input_scale: Option<f32>,
    /// If the graph has a dense layer's columns in another order, the file's column for each. Else empty.
    pub columns: Vec<usize>,
    pub operands: Operands,
}

impl StoredLayer {
    pub fn new(name: &str, input: Option<Quantizer>, columns: Vec<usize>) -> Self {
        let input_scale = input.map(|codes| codes.scale);
        Self { name: name.into(), has_bias: false, input_scale, columns, operands: Operands::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Operands {
    /// In PyTorch's order of axes.
    pub weights: Option<Operand>,
    pub bias: Option<Bias>,
    /// What the format's own quantizer calls the layer, if not by the node's name.
    pub tool_name: Option<String>,
}

/// One number for each output channel, which meets the sums before anything else does.
#[derive(Clone, Debug)]
pub enum Bias {
    Added(Operand),
    /// The mean of a batch norm, which serves a layer that has no bias.
    Subtracted(Operand),
}

impl Bias {
    pub fn operand(&self) -> &Operand {
        let (Self::Added(operand) | Self::Subtracted(operand)) = self;
        operand
    }
}

#[derive(Clone, Debug)]
pub struct StoredQuantizer {
    pub scale: f32,
    /// The scale, and any numbers that are proportional to it. None if it must stay: because they
    /// cannot be written, or because the model's caller holds a copy.
    pub scales: Option<Vec<Place>>,
    /// None if the zero point must stay.
    pub zero: Option<Place>,
}

impl Storage {
    /// Says where the layer that was lowered last has its numbers.
    pub fn locate_last(&mut self, operands: Operands) {
        if let Some(layer) = self.layers.last_mut() {
            layer.operands = operands;
        }
    }

    /// Pairs the records with their nodes. The graph lacks any layer that its output does not need.
    pub fn layers_of(&self, graph: &Graph) -> Vec<(NodeId, &StoredLayer)> {
        let mut rest = &self.layers[..];
        let weighted =
            graph.nodes().iter().enumerate().filter(|(_, node)| matches!(node.op, Op::Conv(_) | Op::IntConv(_)));
        let pair = |(id, node): (NodeId, &Node)| {
            let layer;
            (layer, rest) = rest[rest.iter().position(|layer| layer.name == node.name)?..].split_first()?;
            Some((id, layer))
        };
        weighted.filter_map(pair).collect()
    }
}
