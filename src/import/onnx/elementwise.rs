//! Arithmetic, activations, batch norm and softmax.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use anyhow::{Context, Result, bail, ensure};
use ndarray::Zip;
use rten_onnx::onnx::DataType;

use super::{
    lowering::Lowering,
    node::Node,
    value::{Constant, Packed, Target, Value, byte, integer_range, is_byte, precision},
};
use crate::{
    graph::{Activation, Quantizer, Scale},
    import::{
        engine::Engine,
        lowering::{
            arithmetic::{Binary, Operand},
            kernels,
            signal::{Array, Signal, axis, broadcast_dims},
        },
    },
};

impl<'a> Lowering<'a> {
    pub fn arithmetic(&mut self, node: &Node<'a>) -> Result<Value<'a>> {
        let operator = node.operator();
        let arity = if matches!(operator, "Neg" | "Sqrt" | "Floor" | "Ceil") { 1 } else { 2 };
        ensure!(node.proto.input.len() == arity, "it needs {arity} inputs");
        let (a, b) = (self.value(node, 0)?, self.value(node, arity - 1)?);
        if matches!(a, Value::Signal(_)) || matches!(b, Value::Signal(_)) {
            let output = if matches!(operator, "Add" | "Mul") { self.fused_output(node, 2)? } else { None };
            return self.combined(operator, [&a, &b], output).map(Value::Signal);
        }
        self.fold(&a, &b, |a, b| match operator {
            "Sub" => a - b,
            "Mul" => a * b,
            "Div" => a / b,
            "Neg" => -a,
            "Sqrt" => a.sqrt(),
            "Floor" => a.floor(),
            "Ceil" => a.ceil(),
            "Mod" => a - b * (a / b).floor(),
            _ => a + b,
        })
    }

    /// `Equal` and `Where`, with which exporters fill in the open sizes of a shape.
    pub fn choice(&self, node: &Node<'a>) -> Result<Value<'a>> {
        let is_constant = !node.inputs().any(|name| matches!(self.named(name), Some(Value::Signal(_))));
        ensure!(is_constant, "the operator {} is supported only on constants", node.operator());
        let (first, second) = (self.constant(node, 0)?, self.constant(node, 1)?);
        let third = if node.is("Where") { self.constant(node, 2)? } else { second.clone() };
        let shape =
            broadcast_dims(&broadcast_dims(first.values.shape(), second.values.shape())?, third.values.shape())?;
        let first = first.values.broadcast(self.allowed(shape)?).context("its shapes do not broadcast")?;
        let operands = Zip::from(first).and_broadcast(&second.values).and_broadcast(&third.values);
        let (kind, values) = match node.is("Where") {
            true => (second.kind, operands.map_collect(|&holds, &yes, &no| if holds != 0.0 { yes } else { no })),
            false => (DataType::BOOL, operands.map_collect(|a, b, _| f64::from(a == b))),
        };
        Ok(Value::Constant(Constant { kind, values: values.into_shared() }))
    }

    fn fold(&self, a: &Value, b: &Value, combine: impl Fn(f64, f64) -> f64) -> Result<Value<'a>> {
        let (a, b) = (self.resolve(a)?, self.resolve(b)?);
        let shape = self.allowed(broadcast_dims(a.values.shape(), b.values.shape())?)?;
        let first = a.values.broadcast(shape).context("its shapes do not broadcast")?;
        let values = Zip::from(first).and_broadcast(&b.values).map_collect(|&a, &b| combine(a, b));
        Ok(Value::Constant(Constant::rounded(a.kind, values)?))
    }

    /// Arithmetic on a signal and another value. On codes if there is an `output` to fuse with.
    pub fn combined(&mut self, operator: &str, operands: [&Value; 2], output: Option<Target>) -> Result<Signal> {
        if let Some(output) = output {
            return self.combined_codes(operator, operands, output.quantizer);
        }
        let operand = |value: &Value| match value {
            Value::Signal(signal) => Ok(Operand::Signal(signal.clone())),
            constant => self.resolve(constant).map(|constant| Operand::Constant(constant.values)),
        };
        let operands = [operand(operands[0])?, operand(operands[1])?];
        match (operator, &operands[0]) {
            ("Neg", Operand::Signal(signal)) => self.network.negate(signal),
            ("Add" | "Sum", _) => self.network.combine(Binary::Add, operands),
            ("Sub", _) => self.network.combine(Binary::Subtract, operands),
            ("Mul", _) => self.network.combine(Binary::Multiply, operands),
            ("Div", _) => self.network.combine(Binary::Divide, operands),
            _ => bail!("the operator {operator} is supported only on constants"),
        }
    }

    /// `QLinearAdd` or `QLinearMul`.
    fn combined_codes(&mut self, operator: &str, operands: [&Value; 2], output: Quantizer) -> Result<Signal> {
        let (a, b) = match operands {
            [Value::Signal(a), Value::Signal(b)] => (a.clone(), b.clone()),
            [Value::Signal(signal), Value::Packed(constant)] | [Value::Packed(constant), Value::Signal(signal)] => {
                let quantizer = constant_quantizer(constant, output)?;
                let codes = self.resolve(&constant.codes)?.values.mapv(|code| byte(code).into()).into_shared();
                let constant = self.network.constant_beside(signal, &codes, quantizer)?;
                // The kernel takes a single number as its second operand, which changes how a sum rounds.
                let comes_first = matches!(operands[0], Value::Packed(_)) && codes.len() > 1;
                if comes_first { (constant, signal.clone()) } else { (signal.clone(), constant) }
            }
            _ => bail!("its inputs are not quantized"),
        };
        let engine = Engine::OnnxruntimeVnni;
        match operator {
            "Mul" => {
                self.network.combine_codes([&a, &b], "product", output, |a, b| kernels::multiply(engine, a, b, output))
            }
            _ => self.network.combine_codes([&a, &b], "add", output, |a, b| kernels::add(engine, a, b, output)),
        }
    }

    pub fn batch_norm(&mut self, node: &Node) -> Result<Signal> {
        node.ignore(&["momentum", "is_test", "consumed_inputs"]);
        node.require("spatial", 1)?;
        ensure!(
            !node.flag("training_mode")? && node.proto.output.len() == 1,
            "it is in training mode: export the model after `model.eval()`"
        );
        let tensors = (1..=4).map(|index| self.constant(node, index)?.floats()).collect::<Result<Vec<_>>>()?;
        ensure!(tensors.iter().all(|tensor| tensor.len() == tensors[0].len()), "its tensors differ in length");
        let scale =
            Scale::batch_norm(&tensors[0], &tensors[1], &tensors[2], &tensors[3], node.float("epsilon", 1e-5)?.into());
        self.network.batch_norm(&self.signal(node, 0)?, &scale)
    }

    pub fn clip(&mut self, node: &Node<'a>) -> Result<Value<'a>> {
        let [low, high] = self.clip_range(node)?;
        match self.value(node, 0)? {
            Value::Signal(signal) if signal.codes.is_some() && self.is_redundant(node)? => Ok(Value::Signal(signal)),
            Value::Signal(signal) => self.network.activate(&signal, Activation::Clip { low, high }).map(Value::Signal),
            constant => self.fold(&constant, &constant, |x, _| x.clamp(low, high)),
        }
    }

    pub fn activation(&mut self, node: &Node<'a>) -> Result<Signal> {
        let activation = match node.operator() {
            "Sigmoid" => Activation::Sigmoid,
            "Tanh" => Activation::Tanh,
            "LeakyRelu" => Activation::LeakyRelu(node.float("alpha", 0.01)?.into()),
            "HardSigmoid" => {
                return self
                    .hard_sigmoid(&self.signal(node, 0)?, [node.float("alpha", 0.2)?, node.float("beta", 0.5)?]);
            }
            "HardSwish" => Activation::HardSwish,
            "Gelu" => match node.text("approximate")?.unwrap_or("none") {
                "none" => Activation::Gelu,
                "tanh" => Activation::GeluTanh,
                other => bail!("its approximation `{other}` is not supported"),
            },
            "Swish" if node.float("alpha", 1.0)? == 1.0 => Activation::Silu,
            "QuickGelu" if node.float("alpha", 1.702)? == 1.0 => Activation::Silu,
            "PRelu" => Activation::LeakyRelu(
                self.constant(node, 1)?.scalar().context("only one slope for all channels is supported")?,
            ),
            operator => bail!("the operator {operator} is supported only with an `alpha` of 1"),
        };
        let has_kernel = matches!(node.operator(), "Sigmoid" | "LeakyRelu");
        let output = if has_kernel { self.fused_output(node, 1)? } else { None };
        self.activated(&self.signal(node, 0)?, activation, output)
    }

    /// `clip(slope · x + offset, 0, 1)`. PyTorch's has the slope 1/6, which the file holds in float32.
    pub fn hard_sigmoid(&mut self, signal: &Signal, [slope, offset]: [f32; 2]) -> Result<Signal> {
        if [slope, offset] == [1.0 / 6.0, 0.5] {
            return self.network.activate(signal, Activation::HardSigmoid);
        }
        let line = |slopes: Vec<f64>| Scale::exact(slopes.clone(), vec![offset.into(); slopes.len()]);
        let scaled = self.network.scale(signal, &Array::from_elem(&[][..], slope.into()), "scale", line)?;
        self.network.activate(&scaled, Activation::Clip { low: 0.0, high: 1.0 })
    }

    /// Before operator set 20, GELU is written out as `x · (1 + erf(x / √2)) / 2`, with its last two
    /// factors in any order. Gives its result, and the nodes from the `Erf` on that compute it.
    pub fn written_gelu(&mut self, erf: &'a Node<'a>) -> Result<(Signal, Vec<&'a Node<'a>>)> {
        const ALONE: &str = "the operator Erf is supported only in a GELU with no quantizer inside: export the model \
            with operator set 20 or later, which has Gelu";
        let outline = self.outline;
        let operand = |node: Option<&Node<'a>>, operator, number| self.operand_beside(node?, operator, number);
        let before = outline.before(erf, 0);
        let input = operand(before, "Div", SQRT_2).or(operand(before, "Mul", FRAC_1_SQRT_2)).context(ALONE)?;
        let sum = outline.only_reader(erf).filter(|&sum| operand(Some(sum), "Add", 1.0).is_some()).context(ALONE)?;
        let (mut nodes, mut last, mut factors) = (vec![erf, sum], sum, [0, 0]);
        while factors != [1, 1] {
            let product = outline.only_reader(last).filter(|reader| reader.is("Mul")).context(ALONE)?;
            let other = product.inputs().find(|&name| name != last.output()).context(ALONE)?;
            // How many times the input and a half are among the other operand's factors.
            let more = match operand(outline.producer(other), "Mul", 0.5) {
                _ if other == input => [1, 0],
                Some(halved) if halved == input => [1, 1],
                _ => operand(Some(product), "Mul", 0.5).map(|_| [0, 1]).context(ALONE)?,
            };
            (last, factors) = (product, [factors[0] + more[0], factors[1] + more[1]]);
            nodes.push(product);
        }
        let Some(Value::Signal(signal)) = self.named(input).cloned() else { bail!(ALONE) };
        Ok((self.network.activate(&signal, Activation::Gelu)?, nodes))
    }

    /// The other operand of a node that applies this operator with this number, as its type holds it.
    fn operand_beside(&self, node: &Node<'a>, operator: &str, number: f64) -> Option<&'a str> {
        let holds_number = |&index: &usize| {
            let Ok(constant) = self.constant(node, index) else { return false };
            precision(constant.kind).is_some_and(|precision| constant.scalar().ok() == Some(precision.round(number)))
        };
        let places: &[usize] = if operator == "Div" { &[1] } else { &[0, 1] };
        node.input(1 - places.iter().copied().filter(|_| node.is(operator)).find(holds_number)?)
    }

    /// On codes if there is an `output` to fuse with.
    pub fn activated(&mut self, signal: &Signal, activation: Activation, output: Option<Target>) -> Result<Signal> {
        match output {
            Some(output) => self.network.activate_codes(signal, activation, output.quantizer),
            None => self.network.activate(signal, activation),
        }
    }

    /// Refuses a softmax that is not over all of its input.
    pub fn ensure_whole_softmax(&self, node: &Node, logits: &Signal) -> Result<()> {
        let is_old = if node.is_integer() { node.int("opset", 13)? } else { self.outline.opset } < 13;
        let dims = logits.dims();
        let first = axis(node.int("axis", if is_old { 1 } else { -1 })?, dims.len())?;
        let covered: usize = if is_old { dims[first..].iter().product() } else { dims[first] };
        ensure!(covered == logits.view.len(), "it is supported only over all of its input, which is {dims:?}");
        Ok(())
    }

    /// `QLinearSoftmax` if there is an `output` to fuse with.
    pub fn softmax(&mut self, node: &Node, logits: &Signal, output: Option<Target>) -> Result<Signal> {
        self.ensure_whole_softmax(node, logits)?;
        let Some(output) = output else { return self.network.softmax(logits) };
        // The kernel rounds the scale's reciprocal down, so a scale of 1/255 in float32 gives 254 steps.
        let steps = output.quantizer.scale.recip().floor();
        ensure!(steps >= 1.0, "the scale of its softmax is above 1");
        self.network.quantized_softmax(logits, steps, output.quantizer)
    }
}

/// The quantizer of a constant operand of an integer kernel.
fn constant_quantizer(constant: &Packed, output: Quantizer) -> Result<Quantizer> {
    const WHOLE: &str = "its constant is not quantized as a whole, in 8 bits";
    let [low, high] = constant.codes.kind().filter(|&kind| is_byte(kind)).and_then(integer_range).context(WHOLE)?;
    let zero = byte(constant.grid.zero.as_ref().map_or(Ok(0.0), Constant::scalar).context(WHOLE)?);
    let scale = constant.grid.scale.scalar().context(WHOLE)? as f32;
    Ok(Quantizer { scale, zero, low: low as i32, high: high as i32, ..output })
}
