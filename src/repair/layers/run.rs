//! Runs a model on many images in `f32`, a few nodes at a time, while its layers change.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::Tensor;

use super::product::{convolve, weight_matrix};
use crate::{
    eval::run_node,
    graph::{Builder, Graph, NodeId, Op, Shape},
};

/// One operator, apart from any model.
pub struct Lone(Graph);

impl Lone {
    pub fn new(op: Op, input: Shape) -> Result<Self> {
        let mut builder = Builder::new(input)?;
        let node = builder.push("", op, &[Builder::INPUT])?;
        builder.finish(node).map(Self)
    }

    pub fn run(&self, input: &[f32]) -> Vec<f32> {
        run_node(&self.0, &self.0.nodes()[1], [input; 2])
    }
}

/// One image on its way through a model.
pub struct Run {
    /// The first node that has not been computed.
    next: NodeId,
    /// Of those nodes that a later one reads.
    values: HashMap<NodeId, Vec<f32>>,
}

impl Run {
    /// `input` is in channel, row, column order.
    pub fn new(graph: &Graph, input: Vec<f32>) -> Self {
        Self { next: 1, values: [(Builder::INPUT, graph.input_shape().stored(input))].into() }
    }

    /// # Panics
    /// If the node is yet to be computed, or all its readers have been.
    pub fn values(&self, node: NodeId) -> &[f32] {
        &self.values[&node]
    }
}

pub struct Runner<'a> {
    graph: &'a Graph,
    last_readers: Vec<NodeId>,
    replaced: HashMap<NodeId, Lone>,
    /// Of each float convolution of one group.
    matrices: HashMap<NodeId, Tensor>,
}

impl<'a> Runner<'a> {
    /// Heuristic: at most so many images go through a layer together, with so many values in its result.
    const MOST_IMAGES: usize = 64;
    const MOST_VALUES: usize = 1 << 21;

    pub fn images_together(&self) -> usize {
        let largest = self.graph.nodes().iter().map(|node| node.shape.len()).max().unwrap_or(1);
        (Self::MOST_VALUES / largest).clamp(1, Self::MOST_IMAGES)
    }

    pub fn new(graph: &'a Graph) -> Result<Self> {
        let (replaced, matrices) = Default::default();
        let mut runner = Self { graph, last_readers: graph.last_readers(), replaced, matrices };
        graph.nodes().iter().enumerate().try_for_each(|(id, node)| runner.prepare(id, &node.op))?;
        Ok(runner)
    }

    pub fn replace(&mut self, node: NodeId, op: Lone) -> Result<()> {
        self.prepare(node, &op.0.nodes()[1].op)?;
        self.replaced.insert(node, op);
        Ok(())
    }

    fn prepare(&mut self, node: NodeId, op: &Op) -> Result<()> {
        if let Op::Conv(conv) = op
            && conv.filter.groups == 1
        {
            self.matrices.insert(node, weight_matrix(&conv.filter)?);
        }
        Ok(())
    }

    /// Computes the nodes before `end`.
    pub fn advance(&self, runs: &mut [Run], end: NodeId) -> Result<()> {
        for id in runs.iter().map(|run| run.next).min().unwrap_or(end)..end {
            let (graph, node) = self.replaced.get(&id).map_or((self.graph, id), |op| (&op.0, 1));
            let (node, reads) = (&graph.nodes()[node], &self.graph.nodes()[id].inputs);
            let due = runs.iter().filter(|run| run.next == id);
            let inputs = due.map(|run| [reads[0], reads[reads.len() - 1]].map(|input| run.values(input)));
            let results = match (&node.op, self.matrices.get(&id)) {
                (Op::Conv(conv), Some(weights)) => {
                    let inputs: Vec<_> = inputs.map(|[input, _]| input).collect();
                    convolve(conv, weights, [graph.shape_before(node), node.shape], &inputs)?
                }
                _ => inputs.map(|inputs| run_node(graph, node, inputs)).collect(),
            };
            for (run, values) in runs.iter_mut().filter(|run| run.next == id).zip(results) {
                run.values.retain(|&held, _| self.last_readers[held] > id);
                run.values.insert(id, values);
                run.next += 1;
            }
        }
        Ok(())
    }
}
