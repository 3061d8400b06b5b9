//! A convolution or matrix product with its operands, lowered in floating point or on codes.

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::DataType;

use super::{
    lowering::Lowering,
    node::Node,
    pools::window,
    value::{Constant, Packed, Value, byte},
};
use crate::{
    graph::{Pairing, Quantizer},
    import::{
        engine::Engine,
        lowering::{
            filters::{FloatLayer, Geometry, IntegerLayer, Summation},
            kernels,
            operators::multiplying,
            signal::{Array, Layout, Signal, axis},
        },
        tensor,
    },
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
    Conv(Layout),
    /// `alpha · weights · input + beta · bias`, with the outputs along one axis of the weights.
    Dense {
        output_axis: usize,
        side: Side,
        alpha: f32,
        beta: f32,
    },
}

/// Which factor of a matrix product depends on the model's input.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// Each row is a vector of inputs.
    Left = 0,
    /// Each column is.
    Right = 1,
}

/// How a layer is computed.
#[derive(Clone, Copy)]
pub enum Kernel {
    Float,
    /// On codes of the type `input`. With no `output` it gives its sums, scaled to reals.
    Integer {
        input: DataType,
        output: Option<Quantizer>,
    },
}

impl Product {
    /// The product of a `Gemm`, a `MatMul` or one of their relatives, and its input as rows.
    pub fn dense(node: &Node, input: Signal, side: Side) -> Result<(Self, Signal)> {
        let (mut alpha, mut beta, mut transposed) = (1.0, 1.0, [false; 2]);
        if node.operator().ends_with("Gemm") {
            node.ignore(&["broadcast"]);
            ensure!(input.dims().len() == 2, "it needs a matrix, but its input is {:?}", input.dims());
            (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
            transposed = [node.flag("transA")?, node.flag("transB")?];
        }
        let is_right = side == Side::Right;
        let output_axis = usize::from(transposed[1 - side as usize] == is_right);
        let rows = if transposed[side as usize] == is_right { input } else { transposed_matrix(input) };
        Ok((Self::Dense { output_axis, side, alpha, beta }, rows))
    }

    /// Whether it is rows times weights, plus a bias, as an integer kernel needs.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Conv(_) | Self::Dense { side: Side::Left, alpha: 1.0, beta: 1.0, .. })
    }

    pub fn output_axis(self) -> usize {
        if let Self::Dense { output_axis, .. } = self { output_axis } else { 0 }
    }

    fn is_on_columns(self) -> bool {
        matches!(self, Self::Dense { side: Side::Right, .. })
    }

    /// The weights with their output channels first.
    fn arranged<T>(self, weights: Array<T>) -> Array<T> {
        if self.output_axis() == 0 { weights } else { weights.reversed_axes() }
    }
}

impl<'a> Lowering<'a> {
    pub fn layer(&mut self, node: &Node<'a>, layer: &Layer, kernel: Kernel) -> Result<Signal> {
        let name = node.layer_name().unwrap_or_else(|| self.network.number("layer"));
        let signal = match (kernel, &layer.weights) {
            (Kernel::Float, _) => self.float_layer(node, &name, layer)?,
            (Kernel::Integer { input, output }, Value::Packed(weights)) => {
                self.integer_layer(node, &name, layer, weights, (input, output))?
            }
            _ => bail!("its weights are not constant codes"),
        };
        self.network.storage.locate_last(self.operands(node, &layer.weights, layer.product.output_axis()));
        Ok(if layer.product.is_on_columns() { transposed_matrix(signal) } else { signal })
    }

    fn float_layer(&mut self, node: &Node, name: &str, layer: &Layer) -> Result<Signal> {
        let weights = self.resolve(&layer.weights)?;
        let weights = layer.product.arranged(Array::from_shape_vec(weights.values.shape(), weights.floats()?)?);
        let geometry = geometry(node, layer, weights.shape(), Summation::AnyOrder)?;
        let (mut bias, mut factor) = (self.bias(layer, weights.shape()[0])?, 1.0);
        if let Product::Dense { alpha, beta, .. } = layer.product {
            factor = alpha.into();
            if let Some(bias) = bias.as_mut().filter(|_| beta != 1.0) {
                // The product of two `f32` numbers is exact in `f64`.
                tensor::narrow(bias).context("it scales a float64 bias")?;
                bias.iter_mut().for_each(|bias| *bias *= f64::from(beta));
            }
        }
        self.network.float_layer(name, &layer.input, geometry, FloatLayer { weights, factor, bias })
    }

    /// One number for each output channel.
    fn bias(&self, layer: &Layer, count: usize) -> Result<Option<Vec<f64>>> {
        layer.bias.as_ref().map(|bias| per_output(&self.resolve(bias)?, layer.product, count)).transpose()
    }

    fn integer_layer(
        &mut self,
        node: &Node,
        name: &str,
        layer: &Layer,
        Packed { codes, grid }: &Packed,
        (input_kind, output): (DataType, Option<Quantizer>),
    ) -> Result<Signal> {
        let codes = self.resolve(codes)?;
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
        // Only unsigned inputs with signed weights saturate.
        let saturates = self.engine.is_some_and(Engine::saturates) && input_kind == DataType::UINT8 && offset == 0;
        let (pairing, summation) =
            if saturates { (Pairing::Flattened, Summation::ListedOrder) } else { (Pairing::None, Summation::AnyOrder) };
        let weights = layer.product.arranged(codes.values.mapv(|code| (code as i32 - offset) as i8).into_shared());
        let (geometry, count) = (geometry(node, layer, weights.shape(), summation)?, weights.shape()[0]);
        let scales: Vec<_> = grid.scale.per_channel(count)?.into_iter().map(|scale| scale as f32).collect();
        let zeros = grid.zero.as_ref().map_or_else(|| Ok(vec![0.0; count]), |zero| zero.per_channel(count))?;
        let zeros = zeros.into_iter().map(|zero| byte(zero) - offset).collect();
        let bias = match &layer.bias {
            None => vec![0.0; count],
            // The kernel takes the codes to be in units of the sum, whatever scale the file gives them.
            Some(Value::Packed(bias)) => per_output(&self.resolve(&bias.codes)?, layer.product, count)?,
            Some(_) => bail!("its bias is not quantized"),
        };
        let bias = bias.into_iter().map(|code| code as i32).collect();
        let unit = layer.input.quantizer()?.scale;
        let units = ndarray::Array1::from_iter(scales.iter().map(|scale| f64::from(unit * scale)));
        let operands = IntegerLayer { weights, has_bias: layer.bias.is_some() };
        let signal = self.network.integer_layer(name, &layer.input, geometry, operands, |filter, input| {
            let weights = kernels::Weights { filter, scales, zeros, is_per_channel, is_dense: false };
            Ok(kernels::scaled_conv(weights, bias, input, output, pairing))
        })?;
        if output.is_some() {
            return Ok(signal);
        }
        self.network.scale(&signal.with(signal.node, None), &units.into_dyn().into_shared(), "scale", multiplying)
    }
}

fn geometry(node: &Node, layer: &Layer, weights: &[usize], summation: Summation) -> Result<Geometry> {
    ensure!(weights.len() >= 2, "its weights have the shape {weights:?}, which does not fit its input");
    let Product::Conv(layout) = layer.product else { return Ok(Geometry::Dense(summation)) };
    let window = window(node, Some(&weights[2..]), &layer.input, layout)?;
    Ok(Geometry::Conv { layout, window, groups: usize::try_from(node.int("group", 1)?).unwrap_or(0) })
}

fn per_output(bias: &Constant, product: Product, count: usize) -> Result<Vec<f64>> {
    let along = bias.values.shape().iter().rev().nth(product.is_on_columns().into()).copied().unwrap_or(1);
    ensure!(along == bias.values.len(), "its bias has the shape {:?}", bias.values.shape());
    bias.per_channel(count)
}

/// Swaps the last two axes, if there are two.
fn transposed_matrix(mut signal: Signal) -> Signal {
    if let rank @ 2.. = signal.dims().len() {
        signal.view.swap_axes(rank - 2, rank - 1);
    }
    signal
}
