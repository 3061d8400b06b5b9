//! Convolutions and matrix products, in floating point and on codes.

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayD, Axis};
use rten_onnx::onnx::{AttributeType, DataType};

use super::{
    lowering::Lowering,
    node::{Node, axis},
    pools::window,
    quantized::{Target, byte},
    value::{Array, Constant, Form, Grid, Packed, Signal, Value, reshaped},
};
use crate::{
    graph::{Activation, Conv, Filter, NodeId, Op, Quantizer, Scale, Window},
    import::{Engine, kernels},
};

/// A layer's operands, in whichever form the file has them.
pub struct Layer<'a> {
    pub input: Signal,
    pub weights: Value<'a>,
    pub bias: Option<Value<'a>>,
    pub product: Product,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Conv {
        channels_last: bool,
    },
    /// `alpha · weights · input + beta · bias`, with the outputs along one axis of the weights.
    Dense {
        output_axis: usize,
        is_column: bool,
        alpha: f32,
        beta: f32,
    },
}

impl Product {
    /// The product of a `Gemm`, a `MatMul` or one of their relatives, and the input after `transA`.
    pub fn dense(node: &Node, mut input: Signal, is_column: bool) -> Result<(Self, Signal)> {
        let is_gemm = node.operator().ends_with("Gemm");
        let (mut alpha, mut beta, mut transposed) = (1.0, 1.0, [false; 2]);
        if is_gemm {
            node.ignore(&["broadcast"]);
            ensure!(input.dims().len() == 2, "it needs a matrix, but its input is {:?}", input.dims());
            (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
            transposed = [node.flag("transA")?, node.flag("transB")?];
        }
        if transposed[usize::from(is_column)] {
            input.view = input.view.reversed_axes();
        }
        let output_axis = usize::from(transposed[usize::from(!is_column)] == is_column);
        Ok((Self::Dense { output_axis, is_column, alpha, beta }, input))
    }

    /// Whether it is a row times weights, plus a bias, as an integer kernel needs.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Conv { .. } | Self::Dense { is_column: false, alpha: 1.0, beta: 1.0, .. })
    }

    pub fn output_axis(self) -> usize {
        if let Self::Dense { output_axis, .. } = self { output_axis } else { 0 }
    }
}

impl<'a> Lowering<'a> {
    pub fn weighted(&mut self, node: &Node) -> Result<Signal> {
        let is_column = !node.operator().ends_with("Conv") && !matches!(self.value(node, 0)?, Value::Signal(_));
        let (input, weights) = (self.signal(node, is_column.into())?, self.value(node, (!is_column).into())?);
        let (product, input) = match node.operator().ends_with("Conv") {
            true => (Product::Conv { channels_last: false }, input),
            false => Product::dense(node, input, is_column)?,
        };
        ensure!(
            node.input(3).is_none(),
            "a fused addition is not supported: save the graph at the level ORT_ENABLE_EXTENDED"
        );
        let bias = node.input(2).map(|_| self.value(node, 2)).transpose()?;
        let layer = Layer { input, weights, bias, product };
        let output = self.fused_layer_output(node, &layer)?;
        let signal = self.layer(node, &layer, output)?;
        if node.operator().starts_with("Fused") { self.fused_activation(node, &signal) } else { Ok(signal) }
    }

    /// On codes if there is an `output` to fuse with.
    pub fn layer(&mut self, node: &Node, layer: &Layer, output: Option<Target>) -> Result<Signal> {
        let name = node.layer_name().unwrap_or_else(|| self.network.number("layer"));
        let (id, form) = match (output, &layer.weights) {
            (Some(output), Value::Packed(weights)) => {
                (self.integer_layer(node, &name, layer, weights, output)?, output.form())
            }
            _ => (self.real_layer(node, &name, layer)?, Form::Real),
        };
        let mut signal = self.image(id, form, layer.product == Product::Conv { channels_last: true });
        if let Product::Dense { is_column, .. } = layer.product {
            let mut dims = layer.input.dims().to_vec();
            let along = dims.len().saturating_sub(1 + usize::from(is_column));
            dims[along] = signal.view.len();
            signal.view = reshaped(&signal.view, &dims)?;
        }
        Ok(signal)
    }

    fn real_layer(&mut self, node: &Node, name: &str, layer: &Layer) -> Result<NodeId> {
        let input = self.reals(&layer.input)?;
        let Constant { kind, values } = self.resolve(&layer.weights)?;
        let (input, window, groups, values) = self.arrange(node, &input, values, layer.product, false)?;
        let count = values.shape()[0];
        let filter = Filter::new(window, groups, count, &Constant { kind, values }.floats()?)?;
        let mut shift = self.bias(layer, count)?.unwrap_or_else(|| vec![0.0; count]);
        let mut factor = 1.0;
        if let Product::Dense { alpha, beta, .. } = layer.product {
            // The product of two `f32` numbers is exact in `f64`.
            ensure!(
                beta == 1.0 || shift.iter().all(|&bias| f64::from(bias as f32) == bias),
                "it scales a float64 bias"
            );
            shift.iter_mut().for_each(|bias| *bias *= f64::from(beta));
            factor = alpha.into();
        }
        self.network.conv(
            name,
            Conv { filter, scale: Scale::exact(vec![factor; count], shift) },
            layer.bias.is_some(),
            input,
        )
    }

    fn bias(&self, layer: &Layer, count: usize) -> Result<Option<Vec<f64>>> {
        let Some(bias) = &layer.bias else { return Ok(None) };
        let bias = self.resolve(bias)?;
        let from_end = usize::from(matches!(layer.product, Product::Dense { is_column: true, .. }));
        let along = bias.values.shape().iter().rev().nth(from_end).copied().unwrap_or(1);
        ensure!(along == bias.values.len(), "its bias has the shape {:?}", bias.values.shape());
        bias.per_channel(count).map(Some)
    }

    fn integer_layer(
        &mut self,
        node: &Node,
        name: &str,
        layer: &Layer,
        weights: &Packed,
        output: Target,
    ) -> Result<NodeId> {
        let Form::Dequantized { quantizer: input, is_signed, .. } = layer.input.form else {
            bail!("its input is not quantized")
        };
        let (codes, grid) = (self.resolve(&weights.codes)?, &weights.grid);
        let offset = match codes.kind {
            DataType::INT8 => 0,
            DataType::UINT8 => 128,
            other => bail!("its weights are of the type {other}, for which ONNX Runtime has no integer kernel"),
        };
        let is_per_channel = grid.scale.values.len() > 1;
        ensure!(
            grid.block == 0
                && (!is_per_channel || axis(grid.axis, codes.values.ndim())? == layer.product.output_axis()),
            "its weights are quantized neither as a whole nor by output channel"
        );
        let saturates = self.runtime.is_some_and(Engine::saturates) && !is_signed && offset == 0;
        let (from, window, groups, codes) = self.arrange(node, &layer.input, codes.values, layer.product, saturates)?;
        let count = codes.shape()[0];
        let codes: Vec<_> = codes
            .as_standard_layout()
            .as_slice()
            .unwrap_or_default()
            .iter()
            .map(|&code| (code as i32 - offset) as i8)
            .collect();
        let scales: Vec<_> = grid.scale.per_channel(count)?.into_iter().map(|scale| scale as f32).collect();
        let zeros = grid.zero.as_ref().map_or_else(|| Ok(vec![0.0; count]), |zero| zero.per_channel(count))?;
        let zeros = zeros.into_iter().map(|zero| byte(zero) - offset).collect();
        let bias = match &layer.bias {
            // The kernel takes the codes to be in units of the sum, whatever scale the file gives them.
            Some(Value::Packed(bias)) => {
                self.resolve(&bias.codes)?.per_channel(count)?.into_iter().map(|code| code as i32).collect()
            }
            _ => {
                let bias = self.bias(layer, count)?.unwrap_or_else(|| vec![0.0; count]);
                kernels::integer_bias(
                    bias.iter().zip(&scales).map(|(&bias, scale)| bias as f32 / (input.scale * scale)),
                )?
            }
        };
        let filter = Filter::new(window, groups, count, &codes)?;
        let weights = kernels::Weights { filter, scales, zeros, is_per_channel, is_dense: false };
        let conv = kernels::onnxruntime_conv(weights, bias, input, output.quantizer, saturates);
        self.network.int_conv(name, conv, layer.bias.is_some(), from)
    }

    /// Returns the node to read, the window, the groups, and the weights in the order of [`Filter::new`].
    ///
    /// A dense layer reads an image as it is stored, unless the order of its sum matters.
    fn arrange(
        &mut self,
        node: &Node,
        input: &Signal,
        weights: Array<f64>,
        product: Product,
        keeps_order: bool,
    ) -> Result<(NodeId, Window, usize, Array<f64>)> {
        let (dims, shape) = (input.dims(), weights.shape().to_vec());
        let misfit = || format!("its weights have the shape {shape:?}, which does not fit its input of {dims:?}");
        match (product, &shape[..]) {
            (Product::Conv { channels_last }, &[_, _, rows, columns]) => {
                let from = self.as_image(input, channels_last)?;
                let window = window(node, Some([rows, columns]), self.network.shape(from))?;
                Ok((from, window, usize::try_from(node.int("group", 1)?).unwrap_or(0), weights))
            }
            (Product::Dense { output_axis, is_column, .. }, [_, _]) => {
                let mut weights = if output_axis == 0 { weights } else { weights.reversed_axes() };
                let along = dims.get(dims.len().saturating_sub(1 + usize::from(is_column)));
                ensure!(along == Some(&input.view.len()) && along == Some(&weights.shape()[1]), misfit());
                let stored = self.network.shape(input.node);
                if keeps_order || !input.is_permutation(stored) {
                    return Ok((self.as_vector(input)?, Window::sliding([1; 2]), 1, weights));
                }
                let mut column_of = vec![0; stored.len()];
                input.view.iter().enumerate().for_each(|(column, &index)| column_of[index as usize] = column);
                let columns: Vec<_> = (0..stored.len()).map(|planar| column_of[stored.stored_index(planar)]).collect();
                if !columns.is_sorted() {
                    weights = weights.select(Axis(1), &columns).into_shared();
                }
                Ok((input.node, Window::covering(stored), 1, weights))
            }
            _ => bail!(misfit()),
        }
    }

    /// The activation of ONNX Runtime's `FusedConv` and `FusedGemm`.
    fn fused_activation(&mut self, node: &Node, signal: &Signal) -> Result<Signal> {
        let listed = node.attribute("activation_params", AttributeType::FLOATS)?.map_or(&[][..], |list| &list.floats);
        let alpha = node.float("activation_alpha", 0.01)?;
        let activation = match (node.text("activation")?.unwrap_or_default(), listed) {
            ("Relu", _) => return self.clipped(signal, [0.0, f64::INFINITY]),
            ("Clip", &[low, high]) if low <= high => return self.clipped(signal, [low.into(), high.into()]),
            ("LeakyRelu", _) => Activation::LeakyRelu(listed.first().copied().unwrap_or(alpha).into()),
            ("Sigmoid", _) => Activation::Sigmoid,
            ("Tanh", _) => Activation::Tanh,
            (other, _) => bail!("its activation {other} is not supported"),
        };
        self.activated(signal, activation, None)
    }

    /// ONNX Runtime's `MatMulNBits`: rows of codes in blocks, several codes to a byte.
    pub fn packed_matmul(&mut self, node: &Node) -> Result<Signal> {
        let level = node.int("accuracy_level", 0)?;
        ensure!(
            level <= 1,
            "its `accuracy_level` is {level}, which rounds its input as it runs; only 0 and 1 are supported"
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
            product: Product::Dense { output_axis: 0, is_column: false, alpha: 1.0, beta: 1.0 },
        };
        self.layer(node, &layer, None)
    }

    /// `QGemm` with no output quantizer gives its sums, scaled.
    pub fn scaled_sums(&mut self, node: &Node, layer: &Layer) -> Result<Signal> {
        let (Value::Packed(weights), Some(input)) = (&layer.weights, layer.input.form.quantizer()) else {
            bail!("it is not quantized")
        };
        let (grid, codes) = (&weights.grid, weights.codes.clone());
        let unit = Constant::vector(DataType::FLOAT, [1.0]);
        let unscaled = Grid { scale: unit, zero: grid.zero.clone(), axis: grid.axis, block: 0 };
        let sums = Quantizer { zero: 0, low: i32::MIN, high: i32::MAX, ..input };
        let weights = Value::Packed(Packed { codes, grid: unscaled }.into());
        let layer = Layer { input: layer.input.clone(), weights, bias: layer.bias.clone(), product: layer.product };
        let signal = self.layer(node, &layer, Some(Target { quantizer: sums, kind: DataType::INT32, shift: 0 }))?;
        let count = signal.view.len();
        let factor =
            grid.scale.per_channel(count)?.into_iter().map(|scale| f64::from(input.scale * scale as f32)).collect();
        self.map(&signal, "scale", Op::Scale(Scale::exact(factor, vec![0.0; count])), Form::Real)
    }
}
