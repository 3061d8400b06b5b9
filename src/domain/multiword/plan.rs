//! Chooses each layer's precision. Any choice is sound, since the errors are bounded as they are made.

use crate::{
    eval::Trace,
    graph::Graph,
    heuristics,
    numeric::{multiword::Precision, rounding::UNIT},
};

/// A network, with how much the rounding of each node counts.
pub struct Plan<'a> {
    pub(super) graph: &'a Graph,
    /// For each node, the outputs' expected error for a tail of 1.
    costs: Vec<f64>,
}

impl<'a> Plan<'a> {
    /// It serves for inputs near the trace's.
    pub fn new(trace: &Trace<'a>) -> Self {
        let (graph, nodes) = (trace.graph(), trace.graph().nodes());
        // How much the outputs can move for each node's error: for all of it, and for what was made inside a block.
        let (mut gains, mut inner_gains) = (vec![0.0; nodes.len()], vec![0.0; nodes.len()]);
        gains[graph.output()] = 1.0;
        for (id, node) in nodes.iter().enumerate().skip(1).rev() {
            if let Some(block) = graph.block_gains(node) {
                block.iter().for_each(|&(read, gain)| gains[read] += gains[id] * gain);
                inner_gains[node.inputs[0]] += gains[id] * graph.lipschitz(node).constant;
                continue;
            }
            for &input in &node.inputs {
                let stretch = graph.carry(node, |moved| f64::from(moved == input), || trace.product_sizes(node));
                gains[input] += gains[id] * stretch;
                inner_gains[input] += if graph.shares_block(node, input) { inner_gains[id] * stretch } else { 0.0 };
            }
        }
        let local = |id: usize| heuristics::multiword::ROUNDINGS_A_VALUE * UNIT * (nodes[id].shape.len() as f64).sqrt();
        Self { graph, costs: (0..nodes.len()).map(|id| (gains[id] + inner_gains[id]) * local(id)).collect() }
    }

    /// For each node, a precision under which the outputs should err by less than `error`.
    pub(super) fn precisions(&self, error: f64) -> Vec<Precision> {
        self.costs.iter().map(|cost| Precision::new(error / (self.costs.len() as f64 * cost))).collect()
    }
}
