//! Arithmetic, activations and batch norm.

use anyhow::{Context, Result, bail, ensure};
use ndarray::Zip;
use rten_onnx::onnx::DataType;

use super::{
    lowering::Lowering,
    node::{Node, axis},
    value::{Array, Constant, Form, Signal, Value, reshaped},
};
use crate::graph::{Activation, Op, Quantizer, Scale};

impl<'a> Lowering<'a> {
    pub fn arithmetic(&mut self, node: &Node) -> Result<Value<'a>> {
        let operator = node.operator();
        let arity = if matches!(operator, "Neg" | "Sqrt" | "Floor") { 1 } else { 2 };
        ensure!(node.proto.input.len() == arity, "it needs {arity} inputs");
        let (a, b) = (self.value(node, 0)?, self.value(node, arity - 1)?);
        if matches!(operator, "Add" | "Mul")
            && let Some(fused) = self.fused_arithmetic(node, &a, &b)?
        {
            return Ok(Value::Signal(fused));
        }
        Ok(Value::Signal(match (operator, &a, &b) {
            ("Neg", Value::Signal(a), _) => self.negate(a)?,
            ("Add" | "Sum", ..) if [&a, &b].iter().any(|value| matches!(value, Value::Signal(_))) => {
                self.real_add(&a, &b)?
            }
            ("Sub", _, Value::Signal(b)) => {
                let negated = Value::Signal(self.negate(b)?);
                self.real_add(&a, &negated)?
            }
            (_, Value::Signal(_), Value::Signal(_)) => bail!("it is supported only on constants, or with one"),
            ("Sub", Value::Signal(a), b) => {
                self.scale(a, b, "shift", |numbers| Scale::shifting(numbers.iter().map(|x| -x).collect()))?
            }
            ("Div", Value::Signal(a), b) => self.scale(a, b, "scale", |divisors| Scale::dividing(&divisors))?,
            ("Mul", Value::Signal(signal), factor) | ("Mul", factor, Value::Signal(signal)) => {
                self.real_multiply(signal, factor)?
            }
            _ => {
                return self.fold(&a, &b, |a, b| match operator {
                    "Sub" => a - b,
                    "Mul" => a * b,
                    "Div" => a / b,
                    "Neg" => -a,
                    "Sqrt" => a.sqrt(),
                    "Floor" => a.floor(),
                    _ => a + b,
                });
            }
        }))
    }

    fn fold(&self, a: &Value, b: &Value, combine: impl Fn(f64, f64) -> f64) -> Result<Value<'a>> {
        let (a, b) = (self.resolve(a)?, self.resolve(b)?);
        let shape = self.broadcast_shape(a.values.shape(), b.values.shape())?;
        let first = a.values.broadcast(shape).context("its shapes do not broadcast")?;
        let values = Zip::from(first).and_broadcast(&b.values).map_collect(|&a, &b| combine(a, b));
        Ok(Value::Constant(Constant::rounded(a.kind, values)?))
    }

    /// At least one of the two is a signal.
    pub fn real_add(&mut self, a: &Value, b: &Value) -> Result<Signal> {
        match (a, b) {
            (Value::Signal(a), Value::Signal(b)) => {
                let (a, b) = (self.reals(a)?, self.reals(b)?);
                self.zip(&a, &b, "add", Op::Add, Form::Real)
            }
            (Value::Signal(signal), shift) | (shift, Value::Signal(signal)) => {
                self.scale(signal, shift, "shift", Scale::shifting)
            }
            _ => bail!("it adds two constants"),
        }
    }

    pub fn real_multiply(&mut self, signal: &Signal, factor: &Value) -> Result<Signal> {
        self.scale(signal, factor, "scale", |numbers| Scale::exact(numbers.clone(), vec![0.0; numbers.len()]))
    }

    fn negate(&mut self, signal: &Signal) -> Result<Signal> {
        let signal = self.whole(signal)?;
        let channels = self.network.shape(signal.node).channels;
        self.map_reals(&signal, "negate", Op::Scale(Scale::exact(vec![-1.0; channels], vec![0.0; channels])))
    }

    fn scale(
        &mut self,
        signal: &Signal,
        numbers: &Value,
        step: &str,
        make: impl Fn(Vec<f64>) -> Scale,
    ) -> Result<Signal> {
        let (signal, numbers) = self.align(signal, &self.resolve(numbers)?.values)?;
        self.map_reals(&signal, step, Op::Scale(make(numbers)))
    }

    /// Broadcasts numbers over a signal. They come back one for each channel of its node if that
    /// is enough, or else one for each stored value.
    pub fn align(&mut self, signal: &Signal, numbers: &Array<f64>) -> Result<(Signal, Vec<f64>)> {
        let shape = self.broadcast_shape(signal.dims(), numbers.shape())?;
        let view = signal.view.broadcast(&shape[..]).context("its shapes do not broadcast")?.to_shared();
        let signal = self.whole(&Signal { view, ..signal.clone() })?;
        let mut stored = vec![0.0; signal.view.len()];
        Zip::from(&signal.view).and_broadcast(numbers).for_each(|&index, &number| stored[index as usize] = number);
        let channels = self.network.shape(signal.node).channels;
        if stored.chunks(channels).all(|pixel| pixel == &stored[..channels]) {
            stored.truncate(channels);
        }
        Ok((signal, stored))
    }

    pub fn batch_norm(&mut self, node: &Node) -> Result<Signal> {
        node.ignore(&["momentum", "is_test", "consumed_inputs"]);
        node.require("spatial", 1)?;
        ensure!(
            !node.flag("training_mode")? && node.proto.output.len() == 1,
            "it is in training mode: export the model after `model.eval()`"
        );
        let signal = self.signal(node, 0)?;
        let channels = *signal.dims().get(1).context("its input has no channels")?;
        let tensors = (1..=4).map(|index| self.constant(node, index)?.floats()).collect::<Result<Vec<_>>>()?;
        ensure!(
            tensors.iter().all(|tensor| tensor.len() == channels),
            "its tensors do not match its {channels} channels"
        );
        let scale =
            Scale::batch_norm(&tensors[0], &tensors[1], &tensors[2], &tensors[3], node.float("epsilon", 1e-5)?.into());
        let mut along_channels = vec![1; signal.dims().len() - 1];
        along_channels[0] = channels;
        let numbered = Constant::vector(DataType::INT64, (0..channels).map(|channel| channel as f64));
        let (signal, owners) = self.align(&signal, &reshaped(&numbered.values, &along_channels)?)?;
        let scale = scale.picked(owners.iter().map(|&channel| channel as usize));
        self.map_reals(&signal, "batch norm", Op::Scale(scale))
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

    pub fn clip(&mut self, node: &Node) -> Result<Value<'a>> {
        let [low, high] = self.clip_range(node)?;
        match self.value(node, 0)? {
            Value::Signal(signal) => self.clipped(&signal, [low, high]).map(Value::Signal),
            constant => self.fold(&constant, &constant, |x, _| x.clamp(low, high)),
        }
    }

    pub fn clipped(&mut self, signal: &Signal, [low, high]: [f64; 2]) -> Result<Signal> {
        let step = match (low, high) {
            (0.0, f64::INFINITY) => "relu",
            (0.0, 6.0) => "relu6",
            _ => "clip",
        };
        let (old, new, form) = match signal.form {
            Form::Codes { kind, shift, reach: old } => {
                let reach = old.map(|code| f64::from(code - shift).clamp(low, high).clamp(-1e6, 1e6) as i32 + shift);
                (old, reach, Form::Codes { kind, shift, reach })
            }
            Form::Dequantized { quantizer: old, is_signed, .. } if step == "relu" => {
                let quantizer = Quantizer { low: old.low.max(old.zero), high: old.high.max(old.zero), ..old };
                (
                    [old.low, old.high],
                    [quantizer.low, quantizer.high],
                    Form::Dequantized { quantizer, is_signed, is_direct: false },
                )
            }
            _ => return self.map_reals(signal, step, Op::Activation(Activation::Clip { low, high })),
        };
        let node = if new == old { signal.node } else { self.network.clip_codes(signal.node, step, new[0], new[1])? };
        Ok(signal.with(node, form))
    }

    pub fn activation(&mut self, node: &Node) -> Result<Signal> {
        let activation = match node.operator() {
            "Sigmoid" => Activation::Sigmoid,
            "Tanh" => Activation::Tanh,
            "LeakyRelu" => Activation::LeakyRelu(node.float("alpha", 0.01)?.into()),
            _ => Activation::LeakyRelu(
                self.constant(node, 1)?.scalar().context("only one slope for all channels is supported")?,
            ),
        };
        let signal = self.signal(node, 0)?;
        let is_fusible = matches!(node.operator(), "Sigmoid" | "LeakyRelu");
        let output = if is_fusible { self.fused_output(node, &[&signal])? } else { None };
        self.activated(&signal, activation, output)
    }

    /// The logits that a softmax reads.
    pub fn softmax_input(&mut self, node: &Node) -> Result<Signal> {
        let is_integer = node.operator() == "QLinearSoftmax";
        let signal = if is_integer { self.dequantized_input(node, 0)? } else { self.signal(node, 0)? };
        let is_old = if is_integer { node.int("opset", 13)? } else { self.outline.opset } < 13;
        let first = axis(node.int("axis", if is_old { 1 } else { -1 })?, signal.dims().len())?;
        let covered: usize = if is_old { signal.dims()[first..].iter().product() } else { signal.dims()[first] };
        ensure!(
            covered == signal.view.len(),
            "it is supported only over all of its input, which is {:?}",
            signal.dims()
        );
        Ok(signal)
    }

    pub fn softmax(&mut self, node: &Node) -> Result<Signal> {
        let signal = self.softmax_input(node)?;
        self.map_reals(&signal, "softmax", Op::Softmax)
    }
}

pub fn step_name(activation: Activation) -> &'static str {
    match activation {
        Activation::Sigmoid => "sigmoid",
        Activation::Tanh => "tanh",
        Activation::LeakyRelu(_) => "leaky relu",
        Activation::Clip { .. } => "clip",
    }
}
