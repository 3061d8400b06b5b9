//! Lipschitz bounds of whole blocks, which are far below the products of their layers' bounds.
//!
//! A block ends in a convolution. It reaches back through scales and activations, which act on each channel
//! alone, to a concatenation or to a dense convolution.

use super::{Conv, Filter, Graph, Lipschitz, Node, NodeId, Op, Scale, Shape, lipschitz::of_groups};
use crate::numeric::rounding::inflate;

/// With fewer parts, a concatenation has about the norm of each.
const FEWEST_PARTS: usize = 3;

impl Graph {
    /// If the node ends a block: each node that the block reads, with a Lipschitz bound from there to this one.
    /// They leave out the errors that are made inside the block.
    pub fn block_gains<'a>(&self, node: &'a Node) -> Option<&'a [(NodeId, f64)]> {
        node.derived.block_gains.get_or_init(|| block_gains(&self.nodes, node)).as_deref()
    }

    /// Whether any block that holds this node also holds that input of it.
    pub fn shares_block(&self, node: &Node, input: NodeId) -> bool {
        matches!((&node.op, &self.nodes[input].op), (Op::Scale(_) | Op::Activation(_), _) | (Op::Concat, Op::Concat))
    }
}

fn block_gains(nodes: &[Node], node: &Node) -> Option<Vec<(NodeId, f64)>> {
    let Op::Conv(conv) = &node.op else { return None };
    let (mut start, mut slopes) = (&nodes[node.inputs[0]], vec![1.0; conv.filter.inputs]);
    loop {
        match &start.op {
            Op::Activation(activation) => slopes.iter_mut().for_each(|slope| *slope *= activation.slopes().magnitude()),
            Op::Scale(scale) if scale.factor.len() == slopes.len() => {
                slopes.iter_mut().zip(&scale.factor).for_each(|(slope, factor)| *slope *= factor.abs());
            }
            Op::Concat if conv.filter.groups == 1 => return of_parts(nodes, start, &slopes, conv, node.shape),
            Op::Conv(first) if first.filter.groups == 1 && conv.filter.is_depthwise() => {
                // Few channels of a depthwise layer have its largest gain, so each is taken into the layer before.
                let gains = of_groups(conv, start.shape, node.shape).zip(slopes).zip(&first.scale.factor);
                let factors: Vec<_> =
                    gains.map(|((own, slope), factor)| inflate(own.constant * slope * factor.abs())).collect();
                let scale = Scale::exact(factors, vec![0.0; start.shape.channels]);
                let (both, input) = (Op::Conv(Conv { filter: first.filter.clone(), scale }), start.inputs[0]);
                return Some(vec![(input, Lipschitz::of(&both, nodes[input].shape, start.shape).constant)]);
            }
            _ => return None,
        }
        start = &nodes[start.inputs[0]];
    }
}

/// In a densely connected block nearly all of an error lies in the newest part, which meets only a few
/// columns of the weights.
fn of_parts(nodes: &[Node], concat: &Node, slopes: &[f64], conv: &Conv, output: Shape) -> Option<Vec<(NodeId, f64)>> {
    let (mut parts, mut pending) = (Vec::new(), Vec::from_iter(concat.inputs.iter().rev().copied()));
    while let Some(id) = pending.pop() {
        if nodes[id].op == Op::Concat { pending.extend(nodes[id].inputs.iter().rev()) } else { parts.push(id) }
    }
    let (filter, mut first) = (&conv.filter, 0);
    let gain = |&part: &NodeId| {
        let channels = first..first + nodes[part].shape.channels;
        first = channels.end;
        let of_tap =
            |tap: usize| &filter.rows(tap, &[]).data[channels.start * filter.outputs..channels.end * filter.outputs];
        let weights = (0..filter.window.taps()).flat_map(of_tap).copied().collect();
        let columns = Conv { filter: Filter { inputs: channels.len(), weights, ..*filter }, scale: conv.scale.clone() };
        let norm = Lipschitz::of(&Op::Conv(columns), nodes[part].shape, output).constant;
        (part, inflate(norm * slopes[channels].iter().copied().map(inflate).fold(0.0, f64::max)))
    };
    (parts.len() >= FEWEST_PARTS).then(|| parts.iter().map(gain).collect())
}
