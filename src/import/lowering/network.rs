//! What every format needs while it builds a graph: names, counts, and nodes that store a view.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Result, ensure};
use ndarray::{ArrayViewD, Zip};

use super::signal::{Layout, Signal, ZERO, counts_up};
use crate::{
    graph::{Activation, Builder, Conv, Graph, IntConv, NodeId, Op, Precision, Quantizer, Shape, Window},
    import::{engine::Engine, stored::Storage},
};

/// The most weights in a model.
const MOST_PARAMETERS: usize = 1 << 29;
/// The most nodes in a graph.
const MOST_NODES: usize = 1 << 12;

/// A file's function, ready to be finished.
pub struct Lowered {
    pub network: Network,
    pub output: NodeId,
    /// Given if the function depends on it.
    pub engine: Option<Engine>,
    pub softmax: FinalSoftmax,
    /// Given where the file's order is not channel, row, column.
    pub input_order: Option<Vec<usize>>,
    /// Whatever else determines the function, beside the file, the engine and the input's shape.
    pub settings: String,
    pub external_bytes: u64,
    pub external_files: Vec<PathBuf>,
}

/// The tensor that a file's function ends in.
pub struct Ending {
    pub signal: Signal,
    pub softmax: FinalSoftmax,
}

/// What became of a softmax at the end of the file's function.
#[derive(Clone, Copy, PartialEq)]
pub enum FinalSoftmax {
    Absent,
    /// The graph ends before it.
    Stripped,
    /// The graph keeps it, with the quantizer after it.
    Quantized,
}

/// A [`Builder`] that counts weights, and shares the nodes that several layers would repeat.
pub struct Network {
    /// Where the format usually has the channels. It only saves moving values.
    pub layout: Layout,
    pub storage: Storage,
    builder: Builder,
    names: Vec<String>,
    parameters: usize,
    zeros: usize,
    numbered: HashMap<&'static str, usize>,
    dequantized: Vec<(NodeId, Quantizer, NodeId)>,
    /// For each node that is a curve or a table of one other node, that node and the operator.
    functions: HashMap<NodeId, (NodeId, Op)>,
    /// Each tensor for which [`Self::whole`] has added a node, and what that gave.
    wholes: Vec<[Signal; 2]>,
}

impl Network {
    pub fn new(input: Shape) -> Result<Self> {
        Ok(Self {
            layout: Layout::ChannelsFirst,
            storage: Storage::default(),
            builder: Builder::new(input)?,
            names: vec!["input".into()],
            parameters: 0,
            zeros: 0,
            numbered: HashMap::new(),
            dequantized: Vec::new(),
            functions: HashMap::new(),
            wholes: Vec::new(),
        })
    }

    pub fn shape(&self, node: NodeId) -> Shape {
        self.builder.shape(node)
    }

    /// The parameters, and the weights that are zero.
    pub fn counts(&self) -> (usize, usize) {
        (self.parameters, self.zeros)
    }

    /// See [`Builder::compute_in`].
    pub fn compute_in(&mut self, precision: Precision) {
        self.builder.compute_in(precision);
    }

    pub fn finish(self, output: NodeId) -> Result<Graph> {
        self.builder.finish(output)
    }

    pub fn push(&mut self, name: &str, op: Op, inputs: &[NodeId]) -> Result<NodeId> {
        ensure!(self.names.len() < MOST_NODES, "the model has more than the limit of {MOST_NODES} layers");
        let is_function = inputs.len() == 1 && matches!(op, Op::Activation(_) | Op::Table(_));
        let function = is_function.then(|| (inputs[0], op.clone()));
        let node = self.builder.push(name, op, inputs)?;
        self.names.push(name.into());
        self.functions.extend(function.map(|function| (node, function)));
        Ok(node)
    }

    /// Joins nodes along their channels.
    pub fn join(&mut self, parts: &[NodeId]) -> Result<NodeId> {
        ensure!(
            self.names.len() + parts.len() <= MOST_NODES,
            "the model has more than the limit of {MOST_NODES} layers"
        );
        let name = self.number("concat");
        let node = self.builder.concat(&name, parts)?;
        self.names.resize(self.names.len().max(node + 1), name);
        Ok(node)
    }

    /// The curve or table that makes each value of `result` from the same value of `argument`, if there is one.
    pub fn function_between(&self, argument: &Signal, result: &Signal) -> Option<&Op> {
        let (input, op) = self.functions.get(&result.node)?;
        let argument = self.known_whole(argument).unwrap_or(argument);
        (*input == argument.node && argument.has_view_of(result)).then_some(op)
    }

    fn known_whole(&self, signal: &Signal) -> Option<&Signal> {
        let is_same = |[seen, _]: &&[Signal; 2]| seen.node == signal.node && seen.has_view_of(signal);
        self.wholes.iter().find(is_same).map(|[_, whole]| whole)
    }

    /// Adds a step that is named after the layer before it, such as `conv1 relu`.
    pub fn follow(&mut self, input: NodeId, step: &str, op: Op) -> Result<NodeId> {
        let name = &self.names[input];
        let mut words = name.split(' ');
        let mut layer = words.next().unwrap_or_default().to_owned();
        if let Some(number) = words.next().filter(|word| word.parse::<usize>().is_ok()) {
            layer = format!("{layer} {number}");
        }
        self.push(&format!("{layer} {step}"), op, &[input])
    }

    /// The next name of a kind of layer that has none of its own, such as `pool 2`.
    pub fn number(&mut self, kind: &'static str) -> String {
        let count = self.numbered.entry(kind).or_default();
        *count += 1;
        format!("{kind} {count}")
    }

    pub fn conv(&mut self, name: &str, conv: Conv, has_bias: bool, input: NodeId) -> Result<NodeId> {
        let filter = &conv.filter;
        let zeros = filter.weights.iter().filter(|&&weight| weight == 0.0).count();
        self.count(filter.weights.len() + usize::from(has_bias) * filter.outputs, zeros)?;
        self.push(name, Op::Conv(conv), &[input])
    }

    pub fn int_conv(&mut self, name: &str, conv: IntConv, has_bias: bool, input: NodeId) -> Result<NodeId> {
        let filter = &conv.filter;
        let zero_points = conv.weight_zero.chunks(filter.width());
        let rows = filter.weights.chunks(filter.width());
        let zero_rows = zero_points.flat_map(|zeros| std::iter::repeat_n(zeros, filter.depth())).cycle();
        let in_row =
            |(row, zeros): (&[i8], &[i32])| row.iter().zip(zeros).filter(|&(&w, &z)| i32::from(w) == z).count();
        let zeros = rows.zip(zero_rows).map(in_row).sum();
        self.count(filter.weights.len() + usize::from(has_bias) * filter.outputs, zeros)?;
        self.push(name, Op::IntConv(conv), &[input])
    }

    fn count(&mut self, parameters: usize, zeros: usize) -> Result<()> {
        (self.parameters, self.zeros) = (self.parameters + parameters, self.zeros + zeros);
        ensure!(self.parameters <= MOST_PARAMETERS, "the model has more than the limit of {MOST_PARAMETERS} weights");
        Ok(())
    }

    pub fn dequantize(&mut self, codes: NodeId, quantizer: Quantizer) -> Result<NodeId> {
        if let Some(known) = self.dequantized.iter().find(|known| (known.0, known.1) == (codes, quantizer)) {
            return Ok(known.2);
        }
        let node = self.follow(codes, "dequantize", Op::Dequantize(quantizer))?;
        self.dequantized.push((codes, quantizer, node));
        Ok(node)
    }

    pub fn clip_codes(&mut self, codes: NodeId, step: &str, low: i32, high: i32) -> Result<NodeId> {
        self.follow(codes, step, Op::Activation(Activation::Clip { low: low.into(), high: high.into() }))
    }

    /// The function whose outputs are a tensor's real values, in its own order. It has no settings or external data.
    pub fn lowered(mut self, ending: &Ending, engine: Option<Engine>) -> Result<Lowered> {
        Ok(Lowered {
            output: self.output(&ending.signal)?,
            network: self,
            engine,
            softmax: ending.softmax,
            input_order: None,
            settings: String::new(),
            external_bytes: 0,
            external_files: Vec::new(),
        })
    }

    /// The node of a model's outputs: the tensor's real values, in its own order.
    fn output(&mut self, signal: &Signal) -> Result<NodeId> {
        let flat = self.flat(signal)?;
        flat.codes.map_or(Ok(flat.node), |codes| self.dequantize(flat.node, codes))
    }

    /// The tensor, stored as a vector in its own order.
    pub fn flat(&mut self, signal: &Signal) -> Result<Signal> {
        let node = self.gathered(signal.node, signal.view.view(), Shape::vector(signal.view.len()))?;
        Signal { codes: signal.codes, ..Signal::along(node, &[signal.view.len()], 0) }.reshaped(signal.dims())
    }

    /// A node that stores a batch of one image or sequence.
    pub fn as_image(&mut self, signal: &Signal, layout: Layout) -> Result<NodeId> {
        signal.image_shape(layout)?;
        self.stored_along(signal, layout.channel_axis(signal.dims().len()))
    }

    /// A node that stores the tensor, with one of its axes for the channels.
    pub fn stored_along(&mut self, signal: &Signal, channel_axis: usize) -> Result<NodeId> {
        let view = signal.in_order_along(channel_axis);
        let shape = stored_shape(view.shape());
        self.gathered(signal.node, view, shape)
    }

    /// Whether [`Self::stored_along`] would add no node.
    pub fn is_stored_along(&self, signal: &Signal, channel_axis: usize) -> bool {
        let view = signal.in_order_along(channel_axis);
        self.shape(signal.node) == stored_shape(view.shape()) && view.as_slice().is_some_and(counts_up)
    }

    /// The tensor, with a node that holds just its values. An elementwise operator can act on that.
    pub fn whole(&mut self, signal: &Signal) -> Result<Signal> {
        if signal.is_permutation(self.shape(signal.node)) {
            return Ok(signal.clone());
        }
        if let Some(known) = self.known_whole(signal) {
            return Ok(known.with(known.node, signal.codes));
        }
        let whole = if let [1, _, _] | [1, _, _, _] = signal.dims() {
            let channel_axis = self.layout.channel_axis(signal.dims().len());
            let node = self.stored_along(signal, channel_axis)?;
            Signal { codes: signal.codes, ..Signal::along(node, signal.dims(), channel_axis) }
        } else {
            self.flat(signal)?
        };
        self.wholes.push([signal.clone(), whole.clone()]);
        Ok(whole)
    }

    /// A node that stores a tensor as the node of a [`Self::whole`] one with the same sizes does.
    pub fn stored_like(&mut self, signal: &Signal, whole: &Signal) -> Result<NodeId> {
        let shape = self.shape(whole.node);
        if self.shape(signal.node) == shape && signal.has_view_of(whole) {
            return Ok(signal.node);
        }
        let mut sources = vec![ZERO; shape.len()];
        Zip::from(&whole.view).and(&signal.view).for_each(|&place, &source| sources[place as usize] = source);
        self.gathered(signal.node, ndarray::aview1(&sources).into_dyn(), shape)
    }

    /// A node of this shape that stores these of another's values, in this order.
    fn gathered(&mut self, from: NodeId, sources: ArrayViewD<u32>, shape: Shape) -> Result<NodeId> {
        let sources = sources.as_standard_layout();
        let sources = sources.as_slice().unwrap_or_default();
        if self.shape(from) == shape && counts_up(sources) {
            return Ok(from);
        }
        let sources = sources.iter().map(|&source| (source != ZERO).then_some(source)).collect();
        self.follow(from, if shape.pixels() == 1 { "flatten" } else { "rearrange" }, Op::Gather { sources, shape })
    }
}

/// The image that stores a tensor whose last axis is the channels. The one before it is the columns.
fn stored_shape(dims: &[usize]) -> Shape {
    match *dims {
        [ref rows @ .., columns, channels] => Shape::new(channels, rows.iter().product(), columns),
        _ => Shape::vector(dims.iter().product()),
    }
}

/// The window of an adaptive pool, if all its windows have one size and are evenly spaced.
pub fn adaptive_window(input: Shape, output: [usize; 2]) -> Result<Window> {
    let mut window = Window::sliding([1; 2]);
    for (axis, (size, count)) in [input.height, input.width].into_iter().zip(output).enumerate() {
        ensure!((1..=size).contains(&count), "it cannot pool {input} to {}×{}", output[0], output[1]);
        let ends = |index: usize| (index * size / count, ((index + 1) * size).div_ceil(count));
        let (kernel, stride) = (ends(0).1, ends(1).0);
        ensure!(
            (0..count).all(|index| ends(index) == (index * stride, index * stride + kernel)),
            "pooling {input} to {}×{} needs uneven windows, which are not supported",
            output[0],
            output[1]
        );
        (window.kernel[axis], window.stride[axis]) = (kernel, if count == 1 { 1 } else { stride });
    }
    Ok(window)
}
