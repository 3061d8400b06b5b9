//! The state of a graph while it is lowered, and the operands that a node can ask it for.

use std::{cell::Cell, collections::HashMap};

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::DataType;

use super::{
    node::Node,
    outline::Outline,
    proto::Tensors,
    value::{Constant, Grid, Target, Value, integer_range},
    wire::Locator,
};
use crate::{
    graph::{Quantizer, Rounding},
    import::{
        engine::Engine,
        lowering::{
            network::Network,
            signal::{SharedViews, Signal},
        },
        tensor,
    },
};

pub struct Lowering<'a> {
    pub outline: &'a Outline<'a>,
    pub network: Network,
    /// Given if the function depends on it.
    pub engine: Option<Engine>,
    /// The batch size that constants in the file assume.
    pub batch: usize,
    tensors: &'a Tensors<'a>,
    values: HashMap<&'a str, Value<'a>>,
    views: SharedViews,
    pub locator: Locator<'a>,
    /// The values in all constants and views that have been computed.
    computed: usize,
    /// The values of constants that have been read, counting each use.
    read: Cell<usize>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        outline: &'a Outline<'a>,
        tensors: &'a Tensors<'a>,
        network: Network,
        engine: Option<Engine>,
        batch: usize,
        file: &'a [u8],
    ) -> Self {
        let stored = outline.graph.initializer.iter();
        let values = stored.filter_map(|tensor| Some((tensor.name.as_deref()?, Value::Stored(tensor)))).collect();
        let (views, locator) = (SharedViews::default(), Locator::new(file));
        Self { outline, network, engine, batch, tensors, values, views, locator, computed: 0, read: Cell::new(0) }
    }

    /// Whether the graph runs as ONNX Runtime's optimiser leaves it, and not as it is written.
    pub fn is_optimised(&self) -> bool {
        matches!(self.engine, Some(Engine::OnnxruntimeAvx2 | Engine::OnnxruntimeVnni))
    }

    pub fn define(&mut self, name: &'a str, value: Value<'a>) -> Result<()> {
        let size = match &value {
            Value::Constant(constant) => constant.values.len(),
            Value::Signal(signal) => signal.view.len() / 4,
            _ => 0,
        };
        self.reserve(size)?;
        self.computed += size;
        let value = if let Value::Signal(signal) = value { Value::Signal(self.views.share(signal)) } else { value };
        ensure!(self.values.insert(name, value).is_none(), "its output `{name}` exists already");
        Ok(())
    }

    fn most_computed(&self) -> usize {
        (1 << 24) + 4 * (self.locator.file.len() + self.tensors.external_bytes())
    }

    /// Refuses to compute so many more values, if a small file would fill the memory with them.
    pub fn reserve(&self, values: usize) -> Result<()> {
        let limit = self.most_computed();
        ensure!(
            self.computed.saturating_add(values) <= limit,
            "the graph computes more than the limit of {limit} constant values"
        );
        Ok(())
    }

    /// A shape, if there is room to compute a tensor of it.
    pub fn allowed(&self, shape: Vec<usize>) -> Result<Vec<usize>> {
        self.reserve(tensor::count(&shape)?)?;
        Ok(shape)
    }

    pub fn named(&self, name: &str) -> Option<&Value<'a>> {
        self.values.get(name)
    }

    pub fn value(&self, node: &Node, index: usize) -> Result<Value<'a>> {
        let name = node.input(index).with_context(|| format!("it lacks input {}", index + 1))?;
        let value = self.named(name).cloned();
        value.with_context(|| format!("its input `{name}` is neither a dense tensor nor the output of a node"))
    }

    pub fn signal(&self, node: &Node, index: usize) -> Result<Signal> {
        let Value::Signal(signal) = self.value(node, index)? else {
            bail!("its input {} is a constant, which is not supported", index + 1)
        };
        Ok(signal)
    }

    pub fn constant(&self, node: &Node, index: usize) -> Result<Constant> {
        ensure!(!self.is_pending(node, index), "{VARIABLE}");
        self.resolve(&self.value(node, index)?)
    }

    /// Whether an input depends on the model's, and is not lowered yet.
    fn is_pending(&self, node: &Node, index: usize) -> bool {
        self.outline.has_variable_input(node, index) && node.input(index).and_then(|name| self.named(name)).is_none()
    }

    pub fn optional(&self, node: &Node, index: usize) -> Result<Option<Constant>> {
        node.input(index).map(|_| self.constant(node, index)).transpose()
    }

    /// A list that is an attribute in older operator sets and an input in newer ones.
    pub fn list(&self, node: &Node, name: &'static str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(node.ints(name)?.or(self.optional(node, index)?.map(|list| list.ints())))
    }

    pub fn resolve(&self, value: &Value) -> Result<Constant> {
        let (constant, limit) = (self.decode(value)?, 4 * self.most_computed());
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
            Value::Signal(_) => bail!(VARIABLE),
        }
    }

    /// The scales and zero points that are two inputs of a node, from `first` on.
    pub fn grid(&self, node: &Node, first: usize, axis: i64, block: usize) -> Result<Grid> {
        Ok(Grid { scale: self.constant(node, first)?, zero: self.optional(node, first + 1)?, axis, block })
    }

    /// The quantizer of activations of this type whose scale and zero point are these inputs of a node.
    pub fn target(&self, node: &Node, [scale, zero]: [usize; 2], kind: Option<DataType>) -> Result<Target> {
        let (scale, zero) = (self.constant(node, scale)?, self.optional(node, zero)?);
        ensure!(
            scale.kind == DataType::FLOAT,
            "its scale is {}: activations must be quantized in float32, not in float16 or another type",
            scale.kind
        );
        let kind = kind.context("the type of its codes is not known")?;
        if let Some(zero) = &zero {
            ensure!(zero.kind == kind, "its codes are {kind}, but its zero point is {}", zero.kind);
        }
        let range = integer_range(kind).filter(|range| range[1] < 1 << 16);
        let [low, high] =
            range.with_context(|| format!("activations of the type {kind} are not supported"))?.map(|end| end as i32);
        let scale = scale.scalar().context("activations must be quantized as a whole")? as f32;
        ensure!((1e-30..1e30).contains(&scale), "its scale is {scale}, which is not a usable positive number");
        let zero = zero.map_or(Ok(0.0), |zero| zero.scalar())? as i32;
        Ok(Target { quantizer: Quantizer { scale, zero, low, high, rounding: Rounding::Divide }, kind, shift: 0 })
    }

    /// The quantizer of the codes that a node makes, as the file has it.
    pub fn output_target(&self, node: &Node) -> Result<Target> {
        let scale =
            node.output_scale().with_context(|| format!("the operator {} is not supported", node.operator()))?;
        self.target(node, [scale, scale + 1], self.outline.kind(node.output()))
    }

    /// The quantizer of the codes that are a node's input `first`, whose scale and zero point follow it.
    pub fn input_target(&self, node: &Node, first: usize) -> Result<Target> {
        self.target(node, [first + 1, first + 2], self.outline.input_kind(node, first))
    }

    /// The ends of a `Relu` or `Clip`, or of a `Min` or `Max` with one number.
    pub fn clip_range(&self, node: &Node) -> Result<[f64; 2]> {
        let end =
            |index: usize, default: f32| self.optional(node, index)?.map_or(Ok(default.into()), |end| end.scalar());
        let (low, high) = (f32::NEG_INFINITY, f32::INFINITY);
        let ends = match node.operator() {
            "Relu" => [0.0, high.into()],
            "Clip" => [end(1, node.float("min", low)?)?, end(2, node.float("max", high)?)?],
            _ if node.proto.input.len() != 2 => bail!("it needs 2 inputs"),
            "Max" => [end(1, low)?, high.into()],
            _ => [low.into(), end(1, high)?],
        };
        ensure!(ends[0] <= ends[1], "it clips to {}..{}, which is empty", ends[0], ends[1]);
        Ok(ends)
    }
}

const VARIABLE: &str = "it needs a constant where it has a value that depends on the model's input";

/// A tensor of integers, taken as the codes of a quantizer.
pub fn dequantized(integers: &Signal, target: Target) -> Result<Signal> {
    let stored = integers.codes.filter(|codes| codes.scale == 1.0).context("its input is not integer codes")?;
    let Quantizer { scale, zero, .. } = target.quantizer;
    Ok(integers.with(integers.node, Some(Quantizer { scale, zero: zero + stored.zero, ..stored })))
}

/// The codes that a quantizer made, as a tensor of integers.
pub fn integers(codes: &Signal, target: Target) -> Result<Signal> {
    Ok(codes.with(codes.node, Some(Quantizer { scale: 1.0, zero: target.shift, ..codes.quantizer()? })))
}
