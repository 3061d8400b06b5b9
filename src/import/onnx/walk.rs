//! Lowers the nodes in turn, from the graph's input to its logits or quantized probabilities.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::DataType;

use super::{
    lowering::{Lowering, dequantized},
    node::Node,
    outline::name_of,
    value::{Value, integer_range, precision},
};
use crate::{
    graph::{Precision, Quantizer, Rounding},
    import::{
        engine::Engine,
        lowering::{
            input::Input,
            network::{Ending, FinalSoftmax},
            signal::Signal,
        },
        spec::Outputs,
    },
};

/// The domain of ONNX Runtime's float operators that keep channels in blocks.
const BLOCKED: &str = "com.microsoft.nchwc";

/// The operators that may give integers without quantizing. None of them can wrap round or truncate.
const ON_INTEGERS: [&str; 20] = [
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Slice",
    "Gather",
    "Expand",
    "Concat",
    "Pad",
    "Resize",
    "Relu",
    "Clip",
    "Min",
    "Max",
    "MaxPool",
    "NhwcMaxPool",
    "ReduceMax",
];

impl<'a> Lowering<'a> {
    pub fn run(&mut self, input: &Input, outputs: Outputs) -> Result<Ending> {
        let outline = self.outline;
        self.enter(input)?;
        let tail = outline.softmax_tail();
        let is_kept = tail.iter().any(|node| node.output_scale().is_some()) && outputs == Outputs::Probabilities;
        let stripped = if is_kept { &[][..] } else { &tail };
        ensure!(
            !is_kept || !tail.iter().any(|node| node.operator().starts_with("Log")),
            "it quantizes the logarithm of its softmax, which gives no probabilities: compare its logits"
        );
        // Constants come first, because fusing a layer needs those of the quantizer after it.
        let (variable, constant): (Vec<_>, Vec<_>) = outline.nodes.iter().partition(|node| outline.is_variable(node));
        let mut left_out: HashSet<_> = stripped.iter().map(|node| node.output()).collect();
        let mut lowered = HashSet::new();
        for node in constant.into_iter().chain(variable) {
            if left_out.contains(node.output()) || node.inputs().any(|name| left_out.contains(name)) {
                left_out.extend(node.outputs());
            } else if (node.domain(), node.operator()) == ("", "Erf") {
                let (gelu, parts) = self.written_gelu(node).with_context(|| format!("at {node}"))?;
                lowered.extend(parts.iter().map(|part| part.index));
                self.define(parts[parts.len() - 1].output(), Value::Signal(gelu))?;
            } else if !lowered.contains(&node.index) {
                self.step(node).with_context(|| format!("at {node}"))?;
            }
        }
        if let Some(softmax) = stripped.first() {
            let signal = self.logits(softmax).with_context(|| format!("at {softmax}"))?;
            return Ok(Ending { signal, softmax: FinalSoftmax::Stripped });
        }
        let signal = self.output()?;
        Ok(Ending { signal, softmax: if is_kept { FinalSoftmax::Quantized } else { FinalSoftmax::Absent } })
    }

    /// An input of a narrow type is rounded to it.
    fn enter(&mut self, input: &Input) -> Result<()> {
        let (name, signal) = (name_of(self.outline.input), input.signal()?);
        let kind = self.outline.kind(name).unwrap_or(DataType::FLOAT);
        let signal = match (self.compute_in(kind), integer_range(kind)) {
            (_, Some(range)) => self.network.codes(&signal, whole_numbers(range))?,
            (Precision::Float16 | Precision::Bfloat16, _) => self.network.cast(&signal)?,
            _ => signal,
        };
        self.define(name, Value::Signal(signal))
    }

    /// Marks the layers that follow as computing tensors of this type.
    fn compute_in(&mut self, kind: DataType) -> Precision {
        let precision = precision(kind).filter(|_| self.engine != Some(Engine::Float32)).unwrap_or_default();
        self.network.compute_in(precision);
        precision
    }

    fn logits(&self, softmax: &Node) -> Result<Signal> {
        let logits = if softmax.is_integer() { self.dequantized_input(softmax, 0)? } else { self.signal(softmax, 0)? };
        self.ensure_whole_softmax(softmax, &logits)?;
        softmax.ensure_all_read().map(|()| logits)
    }

    /// An output of an integer type is dequantized as the node that made its codes quantized it.
    fn output(&self) -> Result<Signal> {
        let outline = self.outline;
        let Some(Value::Signal(signal)) = self.named(outline.output) else {
            bail!("its output `{}` does not depend on its input", outline.output)
        };
        if outline.kind(outline.output).and_then(precision).is_some() {
            return Ok(signal.clone());
        }
        let source = outline.trunk().find(|node| node.output_scale().is_some() || node.is("Concat"));
        let source = source.filter(|node| !node.is("Concat")).context("its output is integers of no one scale")?;
        dequantized(signal, self.output_target(source)?)
    }

    fn step(&mut self, node: &'a Node<'a>) -> Result<()> {
        let kind = self.outline.kind(node.output()).unwrap_or(DataType::FLOAT);
        if self.outline.is_variable(node) {
            self.compute_in(kind);
        }
        if (node.domain(), node.operator()) == ("", "Split") {
            for (name, part) in node.proto.output.iter().zip(self.split(node)?) {
                self.define(name, Value::Signal(part))?;
            }
            return node.ensure_all_read();
        }
        let value = match self.operate(node)? {
            Value::Signal(signal) if precision(kind).is_none() => Value::Signal(self.as_integers(node, kind, signal)?),
            value => value,
        };
        node.ensure_all_read()?;
        let is_unread = |name| name == node.output() || self.outline.readers(name).len() == 0;
        ensure!(
            node.outputs().all(is_unread),
            "only the first output of the operator {} is supported",
            node.operator()
        );
        self.define(node.output(), value)
    }

    /// The result of an operator that gives integers, which padding may have left as reals.
    fn as_integers(&mut self, node: &Node, kind: DataType, signal: Signal) -> Result<Signal> {
        let operator = node.operator();
        let range = integer_range(kind).filter(|_| node.output_scale().is_some() || ON_INTEGERS.contains(&operator));
        let range = range.with_context(|| format!("the operator {operator} is not supported on {kind}"))?;
        if signal.codes.is_some() {
            return Ok(signal);
        }
        self.network.codes(&signal, whole_numbers(range))
    }

    fn operate(&mut self, node: &'a Node<'a>) -> Result<Value<'a>> {
        let signal = match (node.domain(), node.operator()) {
            ("", "Identity") => return self.value(node, 0),
            ("", "Dropout") => return self.dropout(node),
            ("", "Constant") => return self.literal(node),
            ("", "ConstantOfShape") => return self.filled(node),
            ("", "Shape") => return self.shape_of(node),
            ("", "Cast" | "CastLike") => return self.cast(node),
            ("", "Concat") => return self.concat(node),
            ("", "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" | "Slice" | "Gather" | "Expand") => {
                return self.rearrange(node);
            }
            ("", "Add" | "Sum" | "Sub" | "Mul" | "Div" | "Neg" | "Sqrt" | "Floor" | "Ceil" | "Mod") => {
                return self.arithmetic(node);
            }
            ("", "Equal" | "Where") => return self.choice(node),
            ("", "Relu" | "Clip" | "Min" | "Max") => return self.clip(node),
            ("" | "com.microsoft", "QuantizeLinear") => return self.quantize_linear(node),
            ("" | "com.microsoft", "DequantizeLinear") => return self.dequantize_linear(node),
            ("", "Pad") => self.pad(node)?,
            ("", "Resize" | "Upsample") => self.resize(node)?,
            ("", "LeakyRelu" | "PRelu" | "Sigmoid" | "Tanh" | "HardSigmoid" | "HardSwish" | "Swish" | "Gelu")
            | ("com.microsoft", "Gelu" | "QuickGelu") => self.activation(node)?,
            ("", "BatchNormalization") => self.batch_norm(node)?,
            ("", "Softmax") => self.softmax(node, &self.signal(node, 0)?, self.fused_output(node, 1)?)?,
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
}

/// Rounds to the integers of a type.
fn whole_numbers([low, high]: [i64; 2]) -> Quantizer {
    Quantizer { scale: 1.0, zero: 0, low: low as i32, high: high as i32, rounding: Rounding::Divide }
}
