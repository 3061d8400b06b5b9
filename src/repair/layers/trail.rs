//! What happens to a node's values before they meet another layer.

use crate::{
    graph::{Activation, Graph, NodeId, Op, Quantizer, Scale},
    numeric::Interval,
};

/// The nodes that alone read one another from a node on, as far as they only scale, round, clip or pick.
#[derive(Clone)]
pub struct Trail<'a> {
    /// Those that come before any clip, such as a batch norm that is not folded. They end in the
    /// pre-activation, on which two models agree however their layers are fused.
    pub scales: Vec<&'a Scale>,
    /// What the clips on real values leave.
    pub clip: Interval,
    /// Those of the pre-activation, the node's own among them, each with the codes that it can reach.
    pub quantizers: Vec<Quantizer>,
    /// Whether it ends in the model's logits.
    pub is_last: bool,
}

impl<'a> Trail<'a> {
    pub fn after(graph: &'a Graph, start: NodeId) -> Self {
        let (nodes, own) = (graph.nodes(), own_quantizer(&graph.nodes()[start].op));
        let mut trail =
            Self { scales: Vec::new(), clip: Interval::ALL, quantizers: Vec::from_iter(own), is_last: false };
        // A clamp at the zero point does the work of a ReLU.
        let (mut holds_codes, mut is_affine) = (own.is_some(), own.is_none_or(|own| own.low < own.zero));
        let mut last = start;
        while let Some(next) = only_reader(graph, last) {
            match &nodes[next].op {
                Op::Scale(scale) if is_affine && scale.shift.len() == nodes[start].shape.channels => {
                    trail.scales.push(scale);
                    trail.quantizers.clear();
                }
                Op::Quantize(quantizer) => {
                    trail.quantizers.push(*quantizer);
                    (holds_codes, is_affine) = (true, is_affine && quantizer.low < quantizer.zero);
                }
                Op::Dequantize(_) => holds_codes = false,
                &Op::Activation(Activation::Clip { low, high }) => {
                    is_affine = false;
                    match trail.quantizers.last_mut().filter(|_| holds_codes) {
                        Some(codes) => {
                            (codes.low, codes.high) = (codes.low.max(low as i32), codes.high.min(high as i32))
                        }
                        None => trail.clip = trail.clip.meet(Interval::new(low, high)),
                    }
                }
                Op::MaxPool(_) | Op::Gather { .. } => is_affine = false,
                op => return Self { is_last: *op == Op::Softmax, ..trail },
            }
            last = next;
        }
        Self { is_last: last == graph.output(), ..trail }
    }
}

/// The quantizer of the codes that an integer kernel makes. One that gives its sums as they are has none.
pub fn own_quantizer(op: &Op) -> Option<Quantizer> {
    match op {
        Op::IntConv(conv) if conv.output.high < i32::MAX => {
            Some(Quantizer { low: conv.requantize.low as i32, high: conv.requantize.high as i32, ..conv.output })
        }
        Op::Table(table) => Some(table.output),
        _ => None,
    }
}

fn only_reader(graph: &Graph, node: NodeId) -> Option<NodeId> {
    let mut readers = (node..graph.nodes().len()).filter(|&id| graph.nodes()[id].inputs.contains(&node));
    readers.next().filter(|_| readers.next().is_none())
}
