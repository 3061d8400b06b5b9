//! Builds a graph node by node, checking shapes and numbers on the way.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::{Activation, Filter, Graph, Node, NodeId, Op, Precision, Quantizer, Scale, Shape, Window};

/// The most values that one layer may hold.
const LARGEST_LAYER: usize = 1 << 24;
/// The most values that all layers together may hold.
const LARGEST_GRAPH: usize = 1 << 27;

pub struct Builder {
    nodes: Vec<Node>,
    values: usize,
    precision: Precision,
    /// The concatenation of each pair of nodes that has one.
    joined: HashMap<[NodeId; 2], NodeId>,
}

impl Builder {
    pub const INPUT: NodeId = 0;

    pub fn new(input: Shape) -> Result<Self> {
        let mut builder =
            Self { nodes: Vec::new(), values: 0, precision: Precision::default(), joined: HashMap::new() };
        builder.append("input", Op::Input, &[], input).context("the model's input")?;
        Ok(builder)
    }

    /// Sets the type in which the runtime computes the layers that follow. Before the first layer,
    /// it also sets the type to which the input is rounded.
    pub fn compute_in(&mut self, precision: Precision) {
        self.precision = precision;
        if let [input] = &mut self.nodes[..] {
            input.precision = precision;
        }
    }

    pub fn shape(&self, node: NodeId) -> Shape {
        self.nodes[node].shape
    }

    /// Adds a layer. An error says what is wrong with it, and leaves naming it to the caller.
    pub fn push(&mut self, name: &str, op: Op, inputs: &[NodeId]) -> Result<NodeId> {
        let arity = match &op {
            Op::Add | Op::Multiply | Op::Concat => 2,
            Op::Table(table) => table.arity(),
            _ => 1,
        };
        ensure!(inputs.len() == arity, "it takes {arity} inputs, not {}", inputs.len());
        let (first, last) = (self.shape(inputs[0]), self.shape(inputs[arity - 1]));
        let fits = match op {
            Op::Concat => [first.height, first.width] == [last.height, last.width],
            Op::Multiply | Op::Table(_) => first == last || last == Shape::vector(first.channels),
            _ => first == last,
        };
        ensure!(fits, "its inputs differ in shape: {first} and {last}");
        let shape = output_shape(&op, [first, last])?;
        self.append(name, op, inputs, shape)
    }

    /// Joins any number of nodes along their channels. Lists that start alike share those nodes,
    /// so a densely connected block takes one for each layer.
    pub fn concat(&mut self, name: &str, parts: &[NodeId]) -> Result<NodeId> {
        let (&first, rest) = parts.split_first().context("it joins no inputs")?;
        rest.iter().try_fold(first, |prefix, &part| {
            if let Some(&node) = self.joined.get(&[prefix, part]) {
                return Ok(node);
            }
            let node = self.push(name, Op::Concat, &[prefix, part])?;
            self.joined.insert([prefix, part], node);
            Ok(node)
        })
    }

    fn append(&mut self, name: &str, op: Op, inputs: &[NodeId], shape: Shape) -> Result<NodeId> {
        let len = shape.channels.saturating_mul(shape.height).saturating_mul(shape.width);
        ensure!(len > 0, "it holds no values");
        ensure!(len <= LARGEST_LAYER, "it holds {len} values, and the limit for a layer is {LARGEST_LAYER}");
        self.values += len;
        ensure!(self.values <= LARGEST_GRAPH, "the layers hold more than the limit of {LARGEST_GRAPH} values");
        let (precision, derived) = (self.precision, Default::default());
        self.nodes.push(Node { name: name.into(), op, inputs: inputs.into(), shape, precision, derived });
        Ok(self.nodes.len() - 1)
    }

    /// Ends the graph at `output`, flattened in channel, row, column order. Drops the nodes that
    /// it does not need, and folds each scale into the convolution before it.
    pub fn finish(mut self, mut output: NodeId) -> Result<Graph> {
        let shape = self.shape(output);
        if shape.pixels() > 1 {
            let sources = (0..shape.len()).map(|planar| Some(shape.stored_index(planar) as u32)).collect();
            output = self.push("flatten", Op::Gather { sources, shape: Shape::vector(shape.len()) }, &[output])?;
        }
        self.nodes.truncate(output + 1);
        let mut readers = vec![0; output + 1];
        readers[output] = 1;
        for id in (0..=output).rev() {
            if readers[id] > 0 {
                self.nodes[id].inputs.iter().for_each(|&input| readers[input] += 1);
            }
        }
        let (mut nodes, mut moved_to) = (Vec::<Node>::new(), vec![0; output + 1]);
        for (id, mut node) in self.nodes.into_iter().enumerate().filter(|&(id, _)| readers[id] > 0) {
            if let (Op::Scale(scale), &[input]) = (&node.op, &node.inputs[..])
                && nodes[moved_to[input]].precision == node.precision
                && let Op::Conv(conv) = &mut nodes[moved_to[input]].op
                && readers[input] == 1
                && scale.factor.len() == conv.filter.outputs
            {
                conv.scale = conv.scale.then(scale);
                moved_to[id] = moved_to[input];
                continue;
            }
            node.inputs.iter_mut().for_each(|input| *input = moved_to[*input]);
            moved_to[id] = nodes.len();
            nodes.push(node);
        }
        Ok(Graph { nodes })
    }
}

fn output_shape(op: &Op, [input, second]: [Shape; 2]) -> Result<Shape> {
    match op {
        Op::Conv(conv) => {
            let all_finite = conv.filter.weights.iter().fold(true, |all, weight| all & weight.is_finite());
            ensure!(all_finite, "a weight is NaN or infinite");
            check_scale(&conv.scale, Shape::vector(conv.filter.outputs))?;
            return filtered_shape(&conv.filter, input);
        }
        Op::IntConv(conv) => {
            let (outputs, requantize) = (conv.filter.outputs, &conv.requantize);
            let floats = [&requantize.gain, &requantize.multiplier, &requantize.bias];
            let integers = [&conv.weight_zero, &requantize.integer_bias];
            let mut lengths = floats.map(Vec::len).into_iter().chain(integers.map(Vec::len));
            ensure!(
                lengths.all(|len| len == outputs),
                "its scales and biases do not match its {outputs} output channels"
            );
            let mut numbers = floats.into_iter().flatten().chain([&requantize.bias_gain]);
            ensure!(numbers.all(|number| number.is_finite()), "a scale or bias is NaN or infinite");
            ensure!(floats[..2].iter().copied().flatten().all(|&gain| gain > 0.0), "a scale is not positive");
            return filtered_shape(&conv.filter, input);
        }
        Op::MaxPool(window) | Op::AvgPool { window, .. } => return pooled_shape(window, input),
        Op::IntPool(pool) => {
            check_quantizer(&pool.input).and(check_quantizer(&pool.output))?;
            return pooled_shape(&pool.window, input);
        }
        Op::Gather { sources, shape } => {
            let inside = sources.iter().flatten().all(|&source| (source as usize) < input.len());
            ensure!(inside && sources.len() == shape.len(), "it cannot make {shape} from {input}");
            return Ok(*shape);
        }
        Op::Scale(scale) => check_scale(scale, input)?,
        Op::Quantize(quantizer) | Op::Dequantize(quantizer) => check_quantizer(quantizer)?,
        Op::Softmax => ensure!(input.pixels() == 1, "a softmax needs a vector, and its input is {input}"),
        Op::Activation(Activation::Clip { low, high }) => {
            ensure!(
                low <= high && *low < f64::INFINITY && *high > f64::NEG_INFINITY,
                "it clips to {low}..{high}, which is empty"
            );
        }
        Op::Activation(Activation::LeakyRelu(slope)) => ensure!(slope.is_finite(), "its slope is {slope}"),
        Op::Input => anyhow::bail!("a graph has one input"),
        Op::Concat => return Ok(Shape { channels: input.channels + second.channels, ..input }),
        Op::Activation(Activation::Sigmoid | Activation::Tanh | Activation::HardSigmoid | Activation::HardSwish) => {}
        Op::Activation(Activation::Silu | Activation::Gelu | Activation::GeluTanh) => {}
        Op::Add | Op::Multiply | Op::Table(_) => {}
    }
    Ok(input)
}

fn filtered_shape<T>(filter: &Filter<T>, input: Shape) -> Result<Shape> {
    ensure!(filter.inputs == input.channels, "its weights take {} channels, but its input is {input}", filter.inputs);
    filter.window.output(input, filter.outputs)
}

fn pooled_shape(window: &Window, input: Shape) -> Result<Shape> {
    let output = window.output(input, input.channels)?;
    ensure!(output.pixels() <= LARGEST_LAYER, "it holds more than the limit of {LARGEST_LAYER} values");
    let all_read = (0..output.pixels()).all(|pixel| window.reads(input, output, pixel).next().is_some());
    ensure!(all_read, "one of its windows holds only padding");
    Ok(output)
}

fn check_scale(scale: &Scale, shape: Shape) -> Result<()> {
    let len = scale.shift.len();
    ensure!(
        scale.factor.len() == len && (len == shape.channels || len == shape.len()),
        "it has {len} biases or scales for {} channels",
        shape.channels
    );
    ensure!(
        scale.factor.iter().chain(&scale.shift).all(|number| number.is_finite()),
        "a bias or scale is NaN or infinite"
    );
    Ok(())
}

fn check_quantizer(quantizer: &Quantizer) -> Result<()> {
    let Quantizer { scale, zero, low, high, .. } = *quantizer;
    ensure!((1e-30..1e30).contains(&scale), "its scale is {scale}, which is not a usable positive number");
    let fits = [zero, low, high].iter().all(|code| code.unsigned_abs() <= 1 << 16);
    ensure!(
        low <= high && fits,
        "its codes {low}..{high} with zero point {zero} are not those of a 16-bit or smaller type"
    );
    Ok(())
}
