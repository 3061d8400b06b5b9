//! Quantizers, and the operators that the file itself runs on codes.

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::DataType;

use super::{
    elementwise::step_name,
    lowering::Lowering,
    node::Node,
    value::{Constant, Form, Grid, Packed, Signal, Value, integer_range},
    weighted::{Layer, Product},
};
use crate::{
    graph::{Activation, Op, Quantizer, Rounding},
    import::{Engine, kernels},
};

/// A quantizer of activations, with the type of its codes in the file.
#[derive(Clone, Copy)]
pub struct Target {
    /// Its codes are the file's plus `shift`.
    pub quantizer: Quantizer,
    pub kind: DataType,
    pub shift: i32,
}

impl Target {
    /// The form of a kernel's output, until it meets the quantizer that was fused into the kernel.
    pub fn form(self) -> Form {
        Form::Dequantized { quantizer: self.quantizer, is_signed: self.quantizer.low < 0, is_direct: false }
    }

    pub fn shifted(self, shift: i32) -> Self {
        let Quantizer { zero, low, high, .. } = self.quantizer;
        Self {
            quantizer: Quantizer { zero: zero + shift, low: low + shift, high: high + shift, ..self.quantizer },
            shift,
            ..self
        }
    }
}

impl<'a> Lowering<'a> {
    /// The quantizer whose scale and zero point are two inputs of a node, from `first` on.
    pub fn target(&self, node: &Node, first: usize, default: DataType) -> Result<Target> {
        let (scale, zero) = (self.constant(node, first)?, self.optional(node, first + 1)?);
        ensure!(scale.kind == DataType::FLOAT, "an activation's scale must be float32");
        let kind = zero.as_ref().map_or(default, |zero| zero.kind);
        let range = integer_range(kind).filter(|range| range[1] < 1 << 16);
        let [low, high] =
            range.with_context(|| format!("activations of the type {kind} are not supported"))?.map(|end| end as i32);
        let scale = scale.scalar().context("activations must be quantized as a whole")? as f32;
        ensure!((1e-30..1e30).contains(&scale), "its scale is {scale}, which is not a usable positive number");
        let zero = zero.map_or(Ok(0.0), |zero| zero.scalar())? as i32;
        Ok(Target { quantizer: Quantizer { scale, zero, low, high, rounding: Rounding::Divide }, kind, shift: 0 })
    }

    fn grid(&self, node: &Node, first: usize, axis: i64, block: usize) -> Result<Grid> {
        Ok(Grid { scale: self.constant(node, first)?, zero: self.optional(node, first + 1)?, axis, block })
    }

    /// The grid of a `QuantizeLinear` or `DequantizeLinear`.
    fn stated_grid(&self, node: &Node) -> Result<Grid> {
        self.grid(node, 1, node.int("axis", 1)?, usize::try_from(node.int("block_size", 0)?)?)
    }

    pub fn quantize_linear(&mut self, node: &Node) -> Result<Value<'a>> {
        let (grid, value) = (self.stated_grid(node)?, self.value(node, 0)?);
        node.ignore(&["saturate"]);
        if let Value::Signal(signal) = value {
            let target = self.activation_target(node)?;
            self.ensure_quantizers_stay(&signal, target)?;
            return self.quantized(&signal, target).map(Value::Signal);
        }
        let kind = grid.zero.as_ref().map_or(stated_type(node)?, |zero| zero.kind);
        let [low, high] = integer_range(kind).with_context(|| format!("codes of the type {kind} are not supported"))?;
        ensure!(grid.scale.kind == DataType::FLOAT, "its scale must be float32");
        let code = |x: f64, scale: f64, zero: f64| {
            (f64::from((x as f32 / scale as f32).round_ties_even()) + zero).clamp(low as f64, high as f64)
        };
        Ok(Value::Constant(Constant::rounded(kind, grid.apply(&self.resolve(&value)?.values, code)?)?))
    }

    pub fn dequantize_linear(&mut self, node: &Node) -> Result<Value<'a>> {
        node.require("output_dtype", 0)?;
        let grid = self.stated_grid(node)?;
        match self.value(node, 0)? {
            Value::Signal(_) => self.dequantized_input(node, 0).map(Value::Signal),
            codes => packed(codes, grid),
        }
    }

    fn quantized(&mut self, signal: &Signal, Target { quantizer, kind, shift }: Target) -> Result<Signal> {
        let codes = |reach| Form::Codes { kind, shift, reach };
        // Codes that are dequantized and quantized alike come back as they were.
        if let Some(old) = signal.form.quantizer()
            && (old.scale, old.zero) == (quantizer.scale, quantizer.zero)
            && quantizer.low <= old.low
            && old.high <= quantizer.high
        {
            return Ok(signal.with(signal.node, codes([old.low, old.high])));
        }
        let form = codes([quantizer.low, quantizer.high]);
        match signal.form.quantizer() {
            Some(old) if kernels::is_byte(old) && kernels::is_byte(quantizer) => {
                self.map(signal, "requantize", Op::Table(kernels::through_floats(old, |x| x, quantizer)), form)
            }
            _ => {
                let reals = self.reals(signal)?;
                self.map(&reals, "quantize", Op::Quantize(quantizer), form)
            }
        }
    }

    /// The codes that are a node's input `first`, with the scale and zero point that follow it.
    pub fn dequantized_input(&self, node: &Node, first: usize) -> Result<Signal> {
        let signal = self.signal(node, first)?;
        let Form::Codes { kind, shift, reach: [low, high] } = signal.form else {
            bail!("its input is not integer codes")
        };
        let target = self.target(node, first + 1, kind)?;
        ensure!(target.kind == kind, "its input is {kind}, but its zero point is {}", target.kind);
        let whole = target.shifted(shift).quantizer;
        let form = Form::Dequantized {
            quantizer: Quantizer { low, high, ..whole },
            is_signed: whole.low < 0,
            is_direct: true,
        };
        Ok(signal.with(signal.node, form))
    }

    /// Like [`Self::dequantized_input`], but it may be a constant, with its channels along `axis`.
    fn operand(&self, node: &Node, first: usize, axis: i64) -> Result<Value<'a>> {
        match self.value(node, first)? {
            Value::Signal(_) => self.dequantized_input(node, first).map(Value::Signal),
            codes => packed(codes, self.grid(node, first + 1, axis, 0)?),
        }
    }

    /// Lowers an operator on codes as its float twin between quantizers, fused unless simulated.
    pub fn integer_operator(&mut self, node: &Node) -> Result<Signal> {
        let operator = node.operator();
        let scale_place = match operator {
            "QLinearConcat" => 0,
            "QLinearLeakyRelu" | "QLinearSigmoid" | "QLinearAveragePool" | "QLinearGlobalAveragePool" => 3,
            "QLinearConv" | "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => 6,
            "QGemm" => 7,
            _ => bail!("the operator {operator} is not supported"),
        };
        if operator == "QGemm" && node.input(scale_place).is_none() {
            let layer = self.integer_operands(node)?;
            return if self.runtime.is_some() {
                self.scaled_sums(node, &layer)
            } else {
                self.layer(node, &layer, None)
            };
        }
        let target = self.target(node, scale_place, DataType::UINT8)?;
        ensure!(matches!(target.kind, DataType::UINT8 | DataType::INT8), "its output is not of 8 bits");
        let output = self.runtime.map(|_| target);
        let signal = match operator {
            "QLinearConcat" => {
                let parts = (2..node.proto.input.len()).step_by(3).map(|first| self.dequantized_input(node, first));
                self.join(node, &parts.collect::<Result<Vec<_>>>()?)?
            }
            "QLinearLeakyRelu" => {
                let activation = Activation::LeakyRelu(node.float("alpha", 0.01)?.into());
                self.activated(&self.dequantized_input(node, 0)?, activation, output)?
            }
            "QLinearSigmoid" => self.activated(&self.dequantized_input(node, 0)?, Activation::Sigmoid, output)?,
            "QLinearAveragePool" | "QLinearGlobalAveragePool" => {
                self.averaged(node, &self.dequantized_input(node, 0)?, output)?
            }
            "QLinearAdd" => match (self.operand(node, 0, 0)?, self.operand(node, 3, 0)?, output) {
                (a, b, Some(output)) => self.integer_add(&a, &b, output)?,
                (a, b, None) => self.real_add(&a, &b)?,
            },
            "QLinearMul" => match (self.operand(node, 0, 0)?, self.operand(node, 3, 0)?, output) {
                (a, b, Some(output)) => self.integer_multiply(&a, &b, output)?,
                (Value::Signal(signal), factor, None) | (factor, Value::Signal(signal), None) => {
                    self.real_multiply(&signal, &factor)?
                }
                _ => bail!("it multiplies two constants"),
            },
            _ => self.layer(node, &self.integer_operands(node)?, output)?,
        };
        self.quantized(&signal, target)
    }

    fn integer_operands(&self, node: &Node) -> Result<Layer<'a>> {
        let input = self.dequantized_input(node, 0)?;
        let input_scale = self.constant(node, 1)?.scalar()?;
        let ((product, input), bias_place) = match node.operator() {
            "QLinearConv" => ((Product::Conv { channels_last: node.flag("channels_last")? }, input), 8),
            "QGemm" => (Product::dense(node, input, false)?, 6),
            _ => (Product::dense(node, input, false)?, usize::MAX),
        };
        ensure!(product.is_plain(), "only an `alpha` of 1 is supported");
        let bias = self.optional(node, bias_place)?.map(|codes| {
            let scale =
                Constant::rounded(DataType::FLOAT, self.constant(node, 4)?.values.mapv(|scale| scale * input_scale))?;
            packed(Value::Constant(codes), Grid { scale, zero: None, axis: -1, block: 0 })
        });
        Ok(Layer {
            input,
            weights: self.operand(node, 3, product.output_axis() as i64)?,
            bias: bias.transpose()?,
            product,
        })
    }

    /// On codes if there is an `output` to fuse with.
    pub fn activated(&mut self, signal: &Signal, activation: Activation, output: Option<Target>) -> Result<Signal> {
        match output.zip(signal.form.quantizer()) {
            Some((output, input)) => {
                ensure!(kernels::is_byte(input), "its input is not of 8 bits");
                let table = kernels::through_floats(input, |x| kernels::activate(activation, x), output.quantizer);
                self.map(signal, step_name(activation), Op::Table(table), output.form())
            }
            None => self.map_reals(signal, step_name(activation), Op::Activation(activation)),
        }
    }

    pub fn integer_add(&mut self, a: &Value, b: &Value, output: Target) -> Result<Signal> {
        let (a, b) = match (a, b) {
            (Value::Signal(a), Value::Signal(b)) => (a.clone(), b.clone()),
            (Value::Signal(a), Value::Packed(b)) => self.beside(a, b)?,
            (Value::Packed(a), Value::Signal(b)) => self.beside(b, a).map(|(b, a)| (a, b))?,
            _ => bail!("its inputs are not quantized"),
        };
        let (first, second) = a.form.quantizer().zip(b.form.quantizer()).context("its inputs are not quantized")?;
        let table = kernels::add(Engine::OnnxruntimeAvx2, first, second, output.quantizer)?;
        self.zip(&a, &b, "add", Op::Table(table), output.form())
    }

    pub fn integer_multiply(&mut self, a: &Value, b: &Value, output: Target) -> Result<Signal> {
        const SUPPORTED: &str = "on codes it is supported only with one constant number";
        let ((Value::Signal(signal), Value::Packed(factor)) | (Value::Packed(factor), Value::Signal(signal))) = (a, b)
        else {
            bail!(SUPPORTED);
        };
        let (input, quantizer) = operand_quantizers(signal, factor)?;
        let code = self.resolve(&factor.codes)?.scalar().context(SUPPORTED)?;
        let table = kernels::multiply(input, quantizer, byte(code), output.quantizer);
        self.map(signal, "scale", Op::Table(table), output.form())
    }

    /// A signal, and a second one of its shape that holds a constant's codes.
    fn beside(&mut self, signal: &Signal, constant: &Packed) -> Result<(Signal, Signal)> {
        let (_, quantizer) = operand_quantizers(signal, constant)?;
        let (signal, codes) = self.align(signal, &self.resolve(&constant.codes)?.values)?;
        ensure!(codes.len() == self.network.shape(signal.node).channels, "its constant differs between pixels");
        let op = Op::IntConv(kernels::constant(codes.into_iter().map(byte).collect(), quantizer)?);
        let constant = self.map(
            &signal,
            "bias",
            op,
            Form::Dequantized { quantizer, is_signed: quantizer.low < 0, is_direct: false },
        )?;
        Ok((signal, constant))
    }
}

/// The quantizers of a signal and of a constant, which have one 8-bit type.
fn operand_quantizers(signal: &Signal, constant: &Packed) -> Result<(Quantizer, Quantizer)> {
    let input =
        signal.form.quantizer().filter(|&input| kernels::is_byte(input)).context("its input is not of 8 bits")?;
    let zero = byte(constant.grid.zero.as_ref().map_or(Ok(0.0), Constant::scalar)?);
    let [low, high] = constant.codes.kind().and_then(integer_range).unwrap_or_default().map(|end| byte(end as f64));
    Ok((input, Quantizer { scale: constant.grid.scale.scalar()? as f32, zero, low, high, ..input }))
}

/// A signed or unsigned 8-bit code.
pub fn byte(code: f64) -> i32 {
    (code as i32).clamp(-128, 255)
}

fn packed<'a>(codes: Value<'a>, grid: Grid) -> Result<Value<'a>> {
    ensure!(codes.kind().and_then(integer_range).is_some(), "its constant is not of a supported integer type");
    Ok(Value::Packed(Packed { codes, grid }.into()))
}

/// The type of a `QuantizeLinear`'s codes, if it has no zero point to give one.
pub fn stated_type(node: &Node) -> Result<DataType> {
    Ok(match node.int("output_dtype", 0)? {
        0 => DataType::UINT8,
        stated => DataType(stated as i32),
    })
}
