//! Nodes, and the graph of them.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::{Conv, Filter, Lipschitz, Op, Precision, ProductSizes, Quantizer, RealCounterpart, Shape, SlicedFilter};
use crate::numeric::{
    device::{Device, Placement},
    multiword::Multiword,
};

/// The position of a node in [`Graph::nodes`].
pub type NodeId = usize;

/// What is derived from a node on first use, and then kept.
#[derive(Debug, Default)]
pub(super) struct Derived {
    lipschitz: OnceLock<Lipschitz>,
    real_counterpart: OnceLock<RealCounterpart>,
    pub(super) block_gains: OnceLock<Option<Vec<(NodeId, f64)>>>,
    transposed_filter: OnceLock<Filter<f32>>,
    sliced_filter: OnceLock<Option<SlicedFilter>>,
    multiword_scale: OnceLock<[Multiword; 2]>,
    placement: OnceLock<Placement>,
    /// For a gather, each input pixel with each output pixel that reads it, in order.
    links: OnceLock<Vec<[u32; 2]>>,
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
    pub(super) derived: Derived,
}

impl Node {
    pub fn placement(&self) -> Option<&Placement> {
        self.derived.placement.get()
    }

    /// Gives nothing unless the node is an integer convolution.
    pub fn real_counterpart(&self) -> Option<&RealCounterpart> {
        let Op::IntConv(conv) = &self.op else { return None };
        Some(self.derived.real_counterpart.get_or_init(|| RealCounterpart::of(conv)))
    }

    /// For a convolution, the filter that takes gradients from its outputs to its inputs.
    pub fn transposed_filter(&self) -> Option<&Filter<f32>> {
        let transposed = match &self.op {
            Op::Conv(conv) => self.derived.transposed_filter.get_or_init(|| conv.transposed()),
            Op::IntConv(conv) => {
                self.derived.transposed_filter.get_or_init(|| RealCounterpart::of(conv).conv.transposed())
            }
            _ => return None,
        };
        Some(transposed)
    }

    /// Gives nothing unless the node is a real convolution whose sums of digits are exact.
    pub fn sliced_filter(&self) -> Option<&SlicedFilter> {
        let Op::Conv(conv) = &self.op else { return None };
        self.derived.sliced_filter.get_or_init(|| SlicedFilter::of(&conv.filter)).as_ref()
    }

    /// The factors and the shifts of a node that has them, in the finest precision.
    pub fn multiword_scale(&self) -> Option<&[Multiword; 2]> {
        let (Op::Conv(Conv { scale, .. }) | Op::Scale(scale)) = &self.op else { return None };
        Some(self.derived.multiword_scale.get_or_init(|| scale.multiwords()))
    }
}

/// Nodes in the order of evaluation: the input first, and last the output, which is a vector.
#[derive(Debug)]
pub struct Graph {
    pub(super) nodes: Vec<Node>,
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

    /// Computed on first use.
    pub fn lipschitz(&self, node: &Node) -> Lipschitz {
        *node.derived.lipschitz.get_or_init(|| Lipschitz::of(&node.op, self.shape_before(node), node.shape))
    }

    /// Bounds the distance from a node's result to the true one, given those of its inputs.
    pub fn carry(&self, node: &Node, distance: impl Fn(NodeId) -> f64, sizes: impl FnOnce() -> ProductSizes) -> f64 {
        let distances = [0, 1].map(|side| node.inputs.get(side).map_or(0.0, |&input| distance(input)));
        match node.op {
            _ if distances == [0.0; 2] => 0.0,
            Op::Multiply => sizes().stretch(distances),
            Op::Concat => distances[0].hypot(distances[1]),
            _ => self.lipschitz(node).constant * (distances[0] + distances[1]),
        }
    }

    /// The pixels of a node, in order, that read any of these pixels of one of its inputs.
    pub fn readers(&self, node: &Node, input: NodeId, pixels: &[usize]) -> Vec<usize> {
        let shape = self.nodes[input].shape;
        match (&node.op, node.op.window()) {
            _ if pixels.is_empty() => Vec::new(),
            (_, Some(window)) => window.readers(shape, node.shape, pixels.iter().copied()),
            (Op::Gather { sources, .. }, _) => {
                let links = node.derived.links.get_or_init(|| pixel_links(sources, [shape, node.shape]));
                let of_pixel = |&pixel: &usize| {
                    let from = &links[links.partition_point(|link| (link[0] as usize) < pixel)..];
                    from.iter().take_while(move |link| link[0] as usize == pixel).map(|link| link[1] as usize)
                };
                let mut readers: Vec<_> = pixels.iter().flat_map(of_pixel).collect();
                readers.sort_unstable();
                readers.dedup();
                readers
            }
            _ if shape.pixels() < node.shape.pixels() => (0..node.shape.pixels()).collect(),
            _ => pixels.into(),
        }
    }

    /// The point below which a node's only reader is flat, if there is one.
    pub fn floor_after(&self, id: NodeId) -> Option<f64> {
        let mut readers = self.nodes[id..].iter().filter(|node| node.inputs.contains(&id));
        let (Op::Activation(activation), None) = (&readers.next()?.op, readers.next()) else { return None };
        activation.flat_below()
    }

    /// Computes every Lipschitz bound now, on all of rayon's threads.
    pub fn prepare(&self) {
        self.nodes.par_iter().with_max_len(1).for_each(|node| _ = self.lipschitz(node));
    }

    /// Lets large work on this model go to `device`. A model keeps the first device it is given.
    pub fn place_on(&self, device: &Arc<Device>) {
        for node in &self.nodes {
            node.derived.placement.get_or_init(|| Placement::new(device.clone()));
        }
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

    /// The values of all layers.
    pub fn values(&self) -> usize {
        self.nodes.iter().map(|node| node.shape.len()).sum()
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

fn pixel_links(sources: &[Option<u32>], [input, output]: [Shape; 2]) -> Vec<[u32; 2]> {
    let mut links = Vec::new();
    for (reader, sources) in (0..).zip(sources.chunks(output.channels)) {
        for link in sources.iter().flatten().map(|source| [source / input.channels as u32, reader]) {
            if links.last() != Some(&link) {
                links.push(link);
            }
        }
    }
    links.sort_unstable();
    links.dedup();
    links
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
