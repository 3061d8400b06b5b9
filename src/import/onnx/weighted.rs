//! The float operators with weights, and what ONNX Runtime's optimiser makes of them.

use anyhow::{Context, Result, bail, ensure};
use ndarray::ArrayD;
use rten_onnx::onnx::{AttributeType, DataType};

use super::{
    fusion::Consumer,
    layer::{Kernel, Layer, Product, Side},
    lowering::Lowering,
    node::Node,
    value::{Constant, Grid, Value, is_byte},
};
use crate::{
    graph::Activation,
    import::{
        engine::Engine,
        lowering::{
            kernels,
            signal::{Layout, Signal},
        },
    },
};

impl<'a> Lowering<'a> {
    pub fn weighted(&mut self, node: &Node<'a>) -> Result<Signal> {
        let is_conv = node.operator().ends_with("Conv");
        let side = if is_conv || matches!(self.value(node, 0)?, Value::Signal(_)) { Side::Left } else { Side::Right };
        let (input, weights) = (self.signal(node, side as usize)?, self.value(node, 1 - side as usize)?);
        ensure!(
            !matches!(weights, Value::Signal(_)),
            "the operator {} is not supported on two tensors that depend on the model's input, as in attention",
            node.operator()
        );
        let (product, input) =
            if is_conv { (Product::Conv(Layout::ChannelsFirst), input) } else { Product::dense(node, input, side)? };
        ensure!(
            node.input(3).is_none(),
            "a fused addition is not supported: save the graph at the level ORT_ENABLE_EXTENDED"
        );
        let bias = node.input(2).map(|_| self.value(node, 2)).transpose()?;
        let mut layer = Layer { input, weights, bias, product };
        if node.operator().starts_with("Fused") {
            let signal = self.layer(node, &layer, Kernel::Float)?;
            return self.fused_activation(node, &signal);
        }
        let kernel = match self.codes_before(node, side as usize)? {
            Some(input) => {
                self.ensure_constants_stay(node, &layer)?;
                let consumer = self.consumer(node)?;
                if matches!(consumer, Consumer::Quantizer(_) | Consumer::ClipAndQuantizer) && !node.is("MatMul") {
                    self.quantize_constants(node, &mut layer)?;
                }
                self.kernel(node, &layer, input, consumer)?
            }
            None => self.ensure_input_stays_real(node, &layer).map(|()| Kernel::Float)?,
        };
        self.layer(node, &layer, kernel)
    }

    /// A matrix product whose weights alone are quantized becomes a `MatMulNBits` at its default
    /// accuracy level, which quantizes each block of its input with a scale found as it runs.
    fn ensure_input_stays_real(&self, node: &Node<'a>, layer: &Layer) -> Result<()> {
        let Product::Dense { side: Side::Left, alpha: 1.0, beta: 1.0, output_axis } = layer.product else {
            return Ok(());
        };
        let is_spared = match layer.weights.code_kind() {
            Some(kind) => output_axis == 0 || matches!(kind, DataType::INT16 | DataType::UINT16 | DataType::INT32),
            None => !self.outline.has_dequantized_input(node, 1),
        };
        ensure!(
            is_spared || self.engine == Some(Engine::Simulated),
            "only its weights are quantized, so a default ONNX Runtime session makes it a MatMulNBits that also \
             quantizes its input, with scales that it picks as it runs. Quantize the model statically. Or deploy it \
             with\n    options.add_session_config_entry(\"session.qdq_matmulnbits_accuracy_level\", \"1\")\nand \
             set `engine = \"simulated\"`, which takes the graph as written"
        );
        Ok(())
    }

    /// Refuses a layer on dequantized codes whose constants the optimiser may rewrite before it fuses.
    fn ensure_constants_stay(&self, node: &Node<'a>, layer: &Layer) -> Result<()> {
        let weights = usize::from(self.outline.has_variable_input(node, 0));
        for (index, value) in [(weights, Some(&layer.weights)), (2, layer.bias.as_ref())] {
            let is_moved = self.outline.has_dequantized_input(node, index) && !matches!(value, Some(Value::Packed(_)));
            self.ensure_predictable(!is_moved, "a constant is changed after it is dequantized")?;
        }
        let Some(reader) = self.outline.only_reader(node) else { return Ok(()) };
        self.ensure_predictable(
            !(node.is("MatMul") && reader.is("Add")),
            "it may become a Gemm with the Add after it",
        )?;
        let has_constant = (0..2).any(|index| !self.outline.has_variable_input(reader, index));
        let may_fold = matches!(reader.operator(), "BatchNormalization" | "Add" | "Mul") && has_constant;
        if may_fold && layer.weights.code_kind().is_none() {
            let reason = format!("the {} after it may be folded into its weights", reader.operator());
            self.ensure_predictable(matches!(self.consumer(reader)?, Consumer::Floats | Consumer::Obstacle), &reason)?;
        }
        Ok(())
    }

    /// Between two quantizers, the optimiser rounds float weights to int8 and a float bias to
    /// int32, whether or not the layer then becomes an integer kernel.
    fn quantize_constants(&self, node: &Node<'a>, layer: &mut Layer<'a>) -> Result<()> {
        if matches!(layer.bias, Some(Value::Packed(_))) {
            return Ok(());
        }
        let bias = layer.bias.as_ref().map(|bias| self.resolve(bias)).transpose()?;
        let is_usual = bias.as_ref().is_none_or(|bias| bias.values.ndim() == 1) && layer.product.is_plain();
        self.ensure_predictable(is_usual, "it is not a plain product with a vector for its bias")?;
        let is_fixed = !self.outline.has_replaceable_input(node, 1) && !self.outline.has_replaceable_input(node, 2);
        self.ensure_predictable(is_fixed, "its float constants are also inputs of the graph")?;
        if layer.weights.code_kind().is_none() {
            let weights = self.resolve(&layer.weights)?;
            let grid = covering_grid(&weights.floats()?);
            layer.weights = Value::packed(Value::Constant(grid.quantize(&weights.values, DataType::INT8)?), grid)?;
        }
        let (Some(bias), Value::Packed(weights)) = (bias, &layer.weights) else { return Ok(()) };
        self.ensure_predictable(weights.grid.block == 0, "its weights are quantized in blocks")?;
        let units = bias_units(layer, &weights.grid, bias.values.len())?;
        let codes = kernels::integer_bias(bias.floats()?.iter().zip(&units).map(|(bias, unit)| bias / unit))?;
        let scale = Constant::vector(DataType::FLOAT, units.into_iter().map(f64::from));
        let codes = Value::Constant(Constant::vector(DataType::INT32, codes.into_iter().map(f64::from)));
        layer.bias = Some(Value::packed(codes, Grid { scale, zero: None, axis: 0, block: 0 })?);
        Ok(())
    }

    /// The kernel of a layer whose input is dequantized from codes of the type `input`.
    fn kernel(&self, node: &Node<'a>, layer: &Layer, input: DataType, consumer: Consumer) -> Result<Kernel> {
        let weights = layer.weights.code_kind();
        if !is_byte(input) || !weights.is_some_and(is_byte) {
            return self.ensure_input_stays_real(node, layer).map(|()| Kernel::Float);
        }
        self.ensure_predictable(layer.product.is_plain(), "it scales its product, or has its weights on the left")?;
        let output = match consumer {
            Consumer::Quantizer(output) if output.runtime_kind() == input => Some(output.quantizer),
            Consumer::Floats if !node.is("Conv") => None,
            _ => return Ok(Kernel::Float),
        };
        // Only `QGemm` is chosen for signed inputs, and only with signed weights.
        let takes_input = input == DataType::UINT8 || node.is("Gemm") && weights == Some(DataType::INT8);
        Ok(if takes_input && self.suits_kernel(node, layer)? {
            Kernel::Integer { input, output }
        } else {
            Kernel::Float
        })
    }

    /// Whether the optimiser takes the layer's bias for codes in units of its sum.
    fn suits_kernel(&self, node: &Node, layer: &Layer) -> Result<bool> {
        let (Some(bias), Value::Packed(weights)) = (&layer.bias, &layer.weights) else { return Ok(true) };
        let Value::Packed(packed) = bias else { return Ok(false) };
        if bias.code_kind() != Some(DataType::INT32) {
            return Ok(false);
        }
        let is_centred = packed.grid.zero.iter().flat_map(|zero| &zero.values).all(|&zero| zero == 0.0);
        self.ensure_predictable(is_centred, "its bias has a zero point")?;
        // ONNX Runtime 1.32 compares the scales, with these tolerances, for a convolution but not for a `Gemm`.
        let count = packed.grid.scale.values.len().max(weights.grid.scale.values.len());
        let is_near = |(own, unit): (f64, f32)| (own as f32 - unit).abs() <= 1e-6 + 1e-2 * unit.abs();
        let units = bias_units(layer, &weights.grid, count)?;
        Ok(!node.is("Conv") || packed.grid.scale.per_channel(count)?.into_iter().zip(units).all(is_near))
    }

    /// The activation of ONNX Runtime's `FusedConv` and `FusedGemm`.
    fn fused_activation(&mut self, node: &Node, signal: &Signal) -> Result<Signal> {
        let listed = node.attribute("activation_params", AttributeType::FLOATS)?.map_or(&[][..], |list| &list.floats);
        let alpha = |default| node.float("activation_alpha", listed.first().copied().unwrap_or(default));
        let activation = match (node.text("activation")?.unwrap_or_default(), listed) {
            ("Relu", _) => Activation::RELU,
            ("Clip", &[low, high]) => Activation::Clip { low: low.into(), high: high.into() },
            ("LeakyRelu", _) => Activation::LeakyRelu(alpha(0.01)?.into()),
            ("Sigmoid", _) => Activation::Sigmoid,
            ("Tanh", _) => Activation::Tanh,
            ("HardSigmoid", _) => {
                let beta = node.float("activation_beta", listed.get(1).copied().unwrap_or(0.5))?;
                return self.hard_sigmoid(signal, [alpha(0.2)?, beta]);
            }
            (other, _) => bail!("its activation {other} is not supported"),
        };
        self.network.activate(signal, activation)
    }

    /// ONNX Runtime's `MatMulNBits`: rows of codes in blocks, several codes to a byte.
    pub fn packed_matmul(&mut self, node: &Node<'a>) -> Result<Signal> {
        let level = node.int("accuracy_level", 0)?;
        ensure!(
            level <= 1,
            "its `accuracy_level` is {level}, at which MatMulNBits rounds or quantizes its input as it runs: set it to \
             1, or quantize the model statically"
        );
        ensure!(node.input(4).is_none(), "reordered groups are not supported");
        let size = |name| {
            usize::try_from(node.needed_int(name)?)
                .ok()
                .filter(|size| (1..1 << 24).contains(size))
                .context("a size is out of range")
        };
        let (inputs, outputs, block, bits) =
            (size("K")?, size("N")?, size("block_size")?, node.int("bits", 4)? as usize);
        ensure!([2, 4, 8].contains(&bits), "codes of {bits} bits are not supported");
        let (codes, scales, zeros) = (self.constant(node, 1)?, self.constant(node, 2)?, self.optional(node, 3)?);
        let (blocks, per_byte) = (inputs.div_ceil(block), 8 / bits);
        let (code_bytes, zero_bytes) = (blocks * block / per_byte, blocks.div_ceil(per_byte));
        ensure!(
            block.is_multiple_of(per_byte)
                && (codes.kind, codes.values.len(), scales.values.len())
                    == (DataType::UINT8, outputs * code_bytes, outputs * blocks)
                && zeros
                    .as_ref()
                    .is_none_or(|zeros| (zeros.kind, zeros.values.len()) == (DataType::UINT8, outputs * zero_bytes)),
            "its codes, scales or zero points do not have the packed form that its sizes call for"
        );
        let unpack =
            |bytes: &[i64], index: usize| bytes[index / per_byte] >> (index % per_byte * bits) & ((1 << bits) - 1);
        let (codes, zeros, kind, scales) =
            (codes.ints(), zeros.map(|zeros| zeros.ints()), scales.kind, scales.floats()?);
        let weights = ArrayD::from_shape_fn(vec![outputs, inputs], |place| {
            let (row, column) = (place[0], place[1]);
            let zero =
                zeros.as_ref().map_or(1 << (bits - 1), |zeros| unpack(&zeros[row * zero_bytes..], column / block));
            (unpack(&codes[row * code_bytes..], column) - zero) as f64
                * f64::from(scales[row * blocks + column / block])
        });
        let layer = Layer {
            input: self.signal(node, 0)?,
            weights: Value::Constant(Constant::rounded(kind, weights)?),
            bias: self.optional(node, 5)?.map(Value::Constant),
            product: Product::Dense { output_axis: 0, side: Side::Left, alpha: 1.0, beta: 1.0 },
        };
        self.layer(node, &layer, Kernel::Float)
    }
}

/// For each output channel, what one unit of a layer's integer sum stands for.
fn bias_units(layer: &Layer, weights: &Grid, count: usize) -> Result<Vec<f32>> {
    let input = layer.input.quantizer()?.scale;
    Ok(weights.scale.per_channel(count)?.into_iter().map(|scale| input * scale as f32).collect())
}

/// The int8 grid that spans these weights and 0.
fn covering_grid(weights: &[f32]) -> Grid {
    let (low, high) = weights.iter().fold((0f32, 0f32), |(low, high), &weight| (low.min(weight), high.max(weight)));
    let scale = if low == high { 1.0 } else { (high - low) / 255.0 };
    let zero = (-128.0 - low / scale).clamp(-128.0, 127.0).round_ties_even();
    let (scale, zero) =
        (Constant::number(DataType::FLOAT, scale.into()), Constant::number(DataType::INT8, zero.into()));
    Grid { scale, zero: Some(zero), axis: 0, block: 0 }
}
