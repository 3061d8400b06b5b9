//! Walks the nodes, and turns views into graph nodes where an operator needs them stored.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
};

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::DataType;

use super::{
    node::Node,
    outline::{Input, Outline, name_of},
    proto::Tensors,
    value::{Constant, Form, Signal, Value, ZERO, image_view, reshaped},
};
use crate::{
    graph::{Builder, NodeId, Op, Shape},
    import::{Engine, network::Network},
};

/// The domain of ONNX Runtime's float operators that keep channels in blocks.
const BLOCKED: &str = "com.microsoft.nchwc";

pub struct Lowering<'a> {
    pub outline: &'a Outline<'a>,
    pub network: Network,
    /// Given under ONNX Runtime's engines.
    pub runtime: Option<Engine>,
    /// The batch size that constants in the file assume.
    pub batch: usize,
    /// The activations, by place in the file, that a fused quantizer makes redundant.
    pub absorbed: HashSet<usize>,
    tensors: &'a Tensors<'a>,
    values: HashMap<&'a str, Value<'a>>,
    file_bytes: usize,
    /// The values in all constants and views that have been computed.
    computed: usize,
    /// The values of constants that have been read, counting each use.
    read: Cell<usize>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        outline: &'a Outline<'a>,
        tensors: &'a Tensors<'a>,
        input: &Input,
        engine: Option<Engine>,
        file_bytes: usize,
    ) -> Result<Self> {
        let network = Network::new(input.shape)?;
        let stored = outline.graph.initializer.iter();
        let mut values: HashMap<_, _> =
            stored.filter_map(|tensor| Some((tensor.name.as_deref()?, Value::Stored(tensor)))).collect();
        let signal = Signal { node: Builder::INPUT, view: input.view()?, form: Form::Real };
        values.insert(name_of(outline.input), Value::Signal(signal));
        let runtime = engine.filter(|&engine| engine != Engine::Simulated);
        Ok(Self {
            outline,
            network,
            runtime,
            batch: input.batch,
            absorbed: HashSet::new(),
            tensors,
            values,
            file_bytes,
            computed: 0,
            read: Cell::new(0),
        })
    }

    /// Returns the node of the logits.
    pub fn run(mut self) -> Result<(Network, NodeId)> {
        let outline = self.outline;
        // Constants come first, because fusing a layer needs those of the quantizer after it.
        let (variable, constant): (Vec<_>, Vec<_>) = outline.nodes.iter().partition(|node| outline.is_variable(node));
        for node in constant.into_iter().chain(variable) {
            self.step(node).with_context(|| format!("at {node}"))?;
        }
        let logits = match (&outline.softmax, self.values.get(outline.output)) {
            (Some(softmax), _) => self
                .softmax_input(softmax)
                .and_then(|logits| softmax.ensure_all_read().map(|()| logits))
                .with_context(|| format!("at {softmax}"))?,
            (None, Some(Value::Signal(signal))) => signal.clone(),
            _ => bail!("its output `{}` does not depend on its input", outline.output),
        };
        let logits = self.reals(&logits).context("its output")?;
        let output = self.as_vector(&logits)?;
        Ok((self.network, output))
    }

    fn step(&mut self, node: &'a Node<'a>) -> Result<()> {
        let value = if self.absorbed.contains(&node.index) { self.value(node, 0)? } else { self.operate(node)? };
        node.ensure_all_read()?;
        let size = match &value {
            Value::Constant(constant) => constant.values.len(),
            Value::Signal(signal) => signal.view.len() / 4,
            _ => 0,
        };
        self.reserve(size)?;
        self.computed += size;
        ensure!(self.values.insert(node.output(), value).is_none(), "its output `{}` exists already", node.output());
        Ok(())
    }

    fn operate(&mut self, node: &'a Node<'a>) -> Result<Value<'a>> {
        let signal = match (node.domain(), node.operator()) {
            ("", "Identity") => return self.value(node, 0),
            ("", "Dropout") => return self.dropout(node),
            ("", "Constant") => return self.literal(node),
            ("", "ConstantOfShape") => return self.filled(node),
            ("", "Shape") => return self.shape_of(node),
            ("", "Cast") => return self.cast(node),
            ("", "Concat") => return self.concat(node),
            ("", "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" | "Slice" | "Gather" | "Expand") => {
                return self.rearrange(node);
            }
            ("", "Add" | "Sum" | "Sub" | "Mul" | "Div" | "Neg" | "Sqrt" | "Floor") => return self.arithmetic(node),
            ("", "Relu" | "Clip" | "Min" | "Max") => return self.clip(node),
            ("" | "com.microsoft", "QuantizeLinear") => return self.quantize_linear(node),
            ("" | "com.microsoft", "DequantizeLinear") => return self.dequantize_linear(node),
            ("", "Pad") => self.pad(node)?,
            ("", "LeakyRelu" | "PRelu" | "Sigmoid" | "Tanh") => self.activation(node)?,
            ("", "BatchNormalization") => self.batch_norm(node)?,
            ("", "Softmax") => self.softmax(node)?,
            ("", "Conv" | "Gemm" | "MatMul") | ("com.microsoft", "FusedConv" | "FusedGemm") => self.weighted(node)?,
            ("com.microsoft", "MatMulNBits") => self.packed_matmul(node)?,
            ("" | BLOCKED, "MaxPool" | "GlobalMaxPool" | "ReduceMax") | ("com.microsoft", "NhwcMaxPool") => {
                self.max_pool(node)?
            }
            ("" | BLOCKED, "AveragePool" | "GlobalAveragePool" | "ReduceMean") => self.average_pool(node)?,
            ("" | "com.microsoft", _) if node.is_integer() => self.integer_operator(node)?,
            (BLOCKED, "ReorderInput" | "ReorderOutput") => self.reorder(node)?,
            (BLOCKED, _) => {
                bail!("it is laid out for one processor: save the optimised graph at the level ORT_ENABLE_EXTENDED")
            }
            ("", name) => bail!("the operator {name} is not supported"),
            (domain, name) => bail!("the operator {domain}.{name} is not supported"),
        };
        Ok(Value::Signal(signal))
    }

    fn allowance(&self) -> usize {
        (1 << 24) + 4 * (self.file_bytes + self.tensors.external_bytes())
    }

    /// Refuses to compute so many more values, if a small file would fill the memory with them.
    pub fn reserve(&self, values: usize) -> Result<()> {
        let limit = self.allowance();
        ensure!(
            self.computed.saturating_add(values) <= limit,
            "the graph computes more than the limit of {limit} constant values"
        );
        Ok(())
    }

    pub fn value(&self, node: &Node, index: usize) -> Result<Value<'a>> {
        let name = node.input(index).with_context(|| format!("it lacks input {}", index + 1))?;
        let value = self.values.get(name).cloned();
        value.with_context(|| {
            format!("its input `{name}` is neither a dense tensor nor the first output of an earlier node")
        })
    }

    pub fn signal(&self, node: &Node, index: usize) -> Result<Signal> {
        let Value::Signal(signal) = self.value(node, index)? else {
            bail!("its input {} is a constant, which is not supported", index + 1)
        };
        Ok(signal)
    }

    pub fn constant(&self, node: &Node, index: usize) -> Result<Constant> {
        self.resolve(&self.value(node, index)?)
    }

    pub fn optional(&self, node: &Node, index: usize) -> Result<Option<Constant>> {
        node.input(index).map(|_| self.constant(node, index)).transpose()
    }

    /// A list that is an attribute in older operator sets and an input in newer ones.
    pub fn list(&self, node: &Node, name: &'static str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(node.ints(name)?.or(self.optional(node, index)?.map(|list| list.ints())))
    }

    pub fn resolve(&self, value: &Value) -> Result<Constant> {
        let (constant, limit) = (self.decode(value)?, 4 * self.allowance());
        self.read.update(|read| read + constant.values.len());
        ensure!(self.read.get() <= limit, "the graph reads more than the limit of {limit} constant values");
        Ok(constant)
    }

    fn decode(&self, value: &Value) -> Result<Constant> {
        match value {
            Value::Stored(tensor) => self.tensors.decode(tensor),
            Value::Constant(constant) => Ok(constant.clone()),
            Value::Packed(packed) => {
                let codes = self.resolve(&packed.codes)?;
                let exact = |code: f64, scale, zero: f64| f64::from((code - zero) as f32) * scale;
                let kind = Some(packed.grid.scale.kind)
                    .filter(|&kind| kind != DataType::DOUBLE)
                    .context("its scale is float64")?;
                Constant::rounded(kind, packed.grid.apply(&codes.values, exact)?)
            }
            Value::Signal(_) => bail!("it needs a constant where it has a value that depends on the model's input"),
        }
    }

    pub fn reals(&mut self, signal: &Signal) -> Result<Signal> {
        match signal.form {
            Form::Real => Ok(signal.clone()),
            Form::Dequantized { quantizer, .. } => {
                Ok(signal.with(self.network.dequantize(signal.node, quantizer)?, Form::Real))
            }
            Form::Codes { .. } => bail!("it needs floating-point values, but has integer codes"),
        }
    }

    /// A node of this shape that stores these of the signal's values, in this order.
    pub fn gathered<'v>(
        &mut self,
        from: NodeId,
        sources: impl IntoIterator<Item = &'v u32>,
        shape: Shape,
    ) -> Result<NodeId> {
        let sources: Vec<_> = sources.into_iter().map(|&source| (source != ZERO).then_some(source)).collect();
        let is_in_order = sources.iter().zip(0..).all(|(&source, index)| source == Some(index));
        if is_in_order && self.network.shape(from) == shape {
            return Ok(from);
        }
        self.network.follow(
            from,
            if shape.pixels() == 1 { "flatten" } else { "rearrange" },
            Op::Gather { sources, shape },
        )
    }

    pub fn as_vector(&mut self, signal: &Signal) -> Result<NodeId> {
        self.gathered(signal.node, &signal.view, Shape::vector(signal.view.len()))
    }

    pub fn as_image(&mut self, signal: &Signal, channels_last: bool) -> Result<NodeId> {
        ensure!(
            matches!(signal.dims(), [1, _, _, _]),
            "it needs one two-dimensional image, but its input is {:?}",
            signal.dims()
        );
        let view = signal.view.view().permuted_axes(if channels_last { &[0, 1, 2, 3][..] } else { &[0, 2, 3, 1] });
        self.gathered(signal.node, &view, Shape::new(view.shape()[3], view.shape()[1], view.shape()[2]))
    }

    pub fn image(&self, node: NodeId, form: Form, channels_last: bool) -> Signal {
        Signal { node, view: image_view(self.network.shape(node), channels_last), form }
    }

    /// Stores the tensor in the one way that its shape suggests.
    pub fn stored(&mut self, signal: &Signal) -> Result<Signal> {
        let node =
            if matches!(signal.dims(), [1, _, _, _]) { self.as_image(signal, false)? } else { self.as_vector(signal)? };
        Ok(Signal {
            node,
            view: reshaped(&image_view(self.network.shape(node), false), signal.dims())?,
            form: signal.form,
        })
    }

    /// The tensor, with a node that holds just its values. An elementwise operator can act on that.
    pub fn whole(&mut self, signal: &Signal) -> Result<Signal> {
        if signal.is_permutation(self.network.shape(signal.node)) { Ok(signal.clone()) } else { self.stored(signal) }
    }

    /// Adds an elementwise step.
    pub fn map(&mut self, signal: &Signal, step: &str, op: Op, form: Form) -> Result<Signal> {
        let signal = self.whole(signal)?;
        Ok(signal.with(self.network.follow(signal.node, step, op)?, form))
    }

    /// Adds an elementwise step on real values.
    pub fn map_reals(&mut self, signal: &Signal, step: &str, op: Op) -> Result<Signal> {
        let reals = self.reals(signal)?;
        self.map(&reals, step, op, Form::Real)
    }

    /// Adds an elementwise step on two tensors of one shape.
    pub fn zip(&mut self, a: &Signal, b: &Signal, kind: &'static str, op: Op, form: Form) -> Result<Signal> {
        ensure!(a.dims() == b.dims(), "its inputs differ in shape: {:?} and {:?}", a.dims(), b.dims());
        let (mut a, mut b) = (self.whole(a)?, self.whole(b)?);
        if a.view != b.view || self.network.shape(a.node) != self.network.shape(b.node) {
            (a, b) = (self.stored(&a)?, self.stored(&b)?);
        }
        let name = self.network.number(kind);
        Ok(a.with(self.network.push(&name, op, &[a.node, b.node])?, form))
    }
}
