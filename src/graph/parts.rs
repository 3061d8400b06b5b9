//! How much a convolution stretches each part of a concatenation.
//!
//! In a densely connected block nearly all of an error lies in the newest part, which meets only a few
//! columns of the weights. Their norm is far below that of the whole.

use super::{Conv, Filter, Lipschitz, Node, NodeId, Op, Shape};
use crate::numeric::rounding::inflate;

/// With fewer parts, the whole has about the norm of each.
const FEWEST_PARTS: usize = 3;

/// Gives nothing unless the node is a convolution that reads a concatenation, perhaps through scales and
/// activations. Otherwise gives each part's node, with a Lipschitz bound from there to this node.
pub(super) fn part_gains(nodes: &[Node], node: &Node) -> Option<Vec<(NodeId, f64)>> {
    let (Op::Conv(Conv { filter: filter @ Filter { groups: 1, .. }, scale }), mut source) = (&node.op, node.inputs[0])
    else {
        return None;
    };
    let (shape, mut slopes) = (nodes[source].shape, vec![1.0; filter.inputs]);
    while nodes[source].op != Op::Concat {
        match &nodes[source].op {
            Op::Activation(activation) => slopes.iter_mut().for_each(|slope| *slope *= activation.slopes().magnitude()),
            Op::Scale(scale) if scale.factor.len() == slopes.len() => {
                slopes.iter_mut().zip(&scale.factor).for_each(|(slope, factor)| *slope *= factor.abs());
            }
            _ => return None,
        }
        source = nodes[source].inputs[0];
    }
    let (mut parts, mut pending) = (Vec::new(), vec![source]);
    while let Some(id) = pending.pop() {
        if nodes[id].op == Op::Concat { pending.extend(nodes[id].inputs.iter().rev()) } else { parts.push(id) }
    }
    let mut first = 0;
    let gain = |&part: &NodeId| {
        let channels = first..first + nodes[part].shape.channels;
        first = channels.end;
        let of_tap =
            |tap: usize| &filter.rows(tap, &[]).data[channels.start * filter.outputs..channels.end * filter.outputs];
        let weights = (0..filter.window.taps()).flat_map(of_tap).copied().collect();
        let conv = Conv { filter: Filter { inputs: channels.len(), weights, ..*filter }, scale: scale.clone() };
        let norm = Lipschitz::of(&Op::Conv(conv), Shape { channels: channels.len(), ..shape }, node.shape).constant;
        (part, inflate(norm * slopes[channels].iter().copied().map(inflate).fold(0.0, f64::max)))
    };
    (parts.len() >= FEWEST_PARTS).then(|| parts.iter().map(gain).collect())
}
