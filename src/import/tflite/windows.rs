//! Convolutions, dense layers, pools and means.

use anyhow::{Context, Result, bail, ensure};

use super::{
    file::{Operator, Options},
    kernels::{self, LayerKind, MeanShape},
    lowering::{Lowering, fused_activation},
};
use crate::{
    graph::{Activation, PoolRule, Window},
    import::{
        lowering::{
            filters::{FloatLayer, Geometry, IntegerLayer, Summation, padded_same},
            kernels::Weights,
            operators::{Average, multiplying},
            signal::{Array, Layout, Signal, axis},
        },
        tensor,
    },
};

const DYNAMIC: &str = "only its weights are quantized, so LiteRT quantizes its input with scales that it picks as it \
    runs. Dynamic quantization is not supported: convert the model with a `representative_dataset`";

/// A layer's operands, with its weights in PyTorch's order.
struct Layer {
    kind: LayerKind,
    input: Signal,
    weights: Array<f64>,
    geometry: Geometry,
    activation: Option<Activation>,
}

impl Lowering<'_> {
    pub fn conv(&mut self, operator: &Operator, kind: LayerKind) -> Result<Signal> {
        // The depthwise table has one more field, the depth multiplier, which the shapes also give.
        let is_depthwise = kind == LayerKind::Depthwise;
        let (options, extra) = (operator.options(if is_depthwise { 2 } else { 1 })?, usize::from(is_depthwise));
        let (input, weights) = (self.signal(operator, 0)?, self.constant(operator, 1)?);
        let (&[batch, height, width, channels], &[_, rows, columns, depth]) = (input.dims(), weights.shape()) else {
            bail!(
                "its weights have the shape {:?}, which does not fit its input of {:?}",
                weights.shape(),
                input.dims()
            )
        };
        let (order, groups) =
            if is_depthwise { ([3, 0, 1, 2], channels) } else { ([0, 3, 1, 2], channels / depth.max(1)) };
        let window = Window { dilation: options.pair(4 + extra, 1)?, ..Window::sliding([rows, columns]) };
        let input = input.reshaped(&[1, batch * height, width, channels])?;
        let window = slid(window, options, &input)?;
        let geometry = Geometry::Conv { layout: Layout::ChannelsLast, window, groups };
        let (weights, activation) = (weights.permuted_axes(&order[..]), fused_activation(options, 3 + extra)?);
        let stacked = self.layer(operator, Layer { kind, input, weights, geometry, activation })?;
        if batch == 1 { Ok(stacked) } else { unstacked(&stacked, window, [batch, height]) }
    }

    pub fn dense(&mut self, operator: &Operator) -> Result<Signal> {
        let options = operator.options(8)?;
        ensure!(options.get(1, 0u8)? == 0, "its weights are shuffled, which is not supported");
        let (input, weights) = (self.signal(operator, 0)?, self.constant(operator, 1)?);
        let columns = weights.shape().last().copied().unwrap_or(1).max(1);
        let leading = match (options.get(2, false)?, input.dims()) {
            (true, [leading @ .., _]) => leading.to_vec(),
            _ => vec![input.view.len() / columns],
        };
        let input = input.reshaped(&[input.view.len() / columns, columns])?;
        let (geometry, activation) = (Geometry::Dense(Summation::AnyOrder), fused_activation(options, 0)?);
        let rows = self.layer(operator, Layer { kind: LayerKind::Dense, input, weights, geometry, activation })?;
        rows.reshaped(&[&leading[..], &rows.dims()[1..]].concat())
    }

    fn layer(&mut self, operator: &Operator, layer: Layer) -> Result<Signal> {
        let (kind, signal) = (layer.kind, self.computed_layer(operator, layer)?);
        self.network.storage.locate_last(self.operands(operator, kind));
        Ok(signal)
    }

    fn computed_layer(&mut self, operator: &Operator, layer: Layer) -> Result<Signal> {
        let Layer { kind, input, weights, geometry, activation } = layer;
        let (stored, count) =
            (self.input(operator, 1)?, *weights.shape().first().context("its weights are one number")?);
        ensure!(input.codes.is_some() || stored.kind == "float32", DYNAMIC);
        let output = self.computed_output(operator, 2)?;
        let bias = operator.input(2).map(|_| self.constant(operator, 2)).transpose()?;
        let bias: Option<Vec<f64>> = bias.map(|bias| bias.iter().copied().collect());
        if let Some(bias) = &bias {
            let (found, wanted) = (self.input(operator, 2)?.kind, if output.is_some() { "int32" } else { "float32" });
            ensure!(bias.len() == count && found == wanted, "its bias is not {count} numbers of the type {wanted}");
        }
        let name = layer_name(&stored.name).unwrap_or_else(|| self.network.number("layer"));
        let Some(output) = output else {
            let floats = tensor::narrow(weights.as_standard_layout().as_slice().unwrap_or_default())?;
            let layer = FloatLayer { weights: Array::from_shape_vec(weights.shape(), floats)?, factor: 1.0, bias };
            let signal = self.network.float_layer(&name, &input, geometry, layer)?;
            return self.activated(signal, activation);
        };
        let (grid, channel_axis) = (stored.grid()?, if kind == LayerKind::Depthwise { 3 } else { 0 });
        let is_per_channel = grid.scales.len() != 1;
        ensure!(
            !is_per_channel || (grid.scales.len(), grid.axis) == (count, channel_axis),
            "its weights are quantized neither as a whole nor by output channel"
        );
        ensure!(grid.zeros.iter().all(|&zero| zero == 0), "its weights have a zero point, which int8 does not allow");
        let (scales, zeros) = (grid.scales.into_iter().cycle().take(count).collect(), vec![0; count]);
        let layer = IntegerLayer { weights: weights.mapv(|code| code as i8).into_shared(), has_bias: bias.is_some() };
        let bias = bias.map_or_else(|| vec![0; count], |bias| bias.into_iter().map(|code| code as i32).collect());
        let (engine, output) = (self.engine, self.activated_output(output, activation)?);
        self.network.integer_layer(&name, &input, geometry, layer, |filter, input| {
            let weights = Weights { filter, scales, zeros, is_per_channel, is_dense: kind == LayerKind::Dense };
            kernels::layer(engine, kind, weights, bias, [input, output])
        })
    }

    pub fn pool(&mut self, operator: &Operator) -> Result<Signal> {
        let (options, input, layout) = (operator.options(5)?, self.signal(operator, 0)?, Layout::ChannelsLast);
        let window = slid(Window::sliding(options.pair(3, 0)?), options, &input)?;
        let (average, output) = (Average { window, count_padding: false }, self.computed_output(operator, 1)?);
        ensure!(
            output.zip(input.codes).is_none_or(|(new, old)| (new.scale, new.zero) == (old.scale, old.zero)),
            "its input and output differ in scale or zero point"
        );
        let pooled = match output {
            _ if operator.name == "MAX_POOL_2D" => self.network.max_pool(&input, layout, window)?,
            Some(output) => self.network.average_codes(&input, layout, average, PoolRule::RawMean, output)?,
            None => self.network.average_pool(&input, layout, average)?,
        };
        self.activated(pooled, fused_activation(options, 5)?)
    }

    /// `MEAN`, `SUM` or `REDUCE_MAX`, over an image or a sequence.
    pub fn reduce(&mut self, operator: &Operator) -> Result<Signal> {
        let (input, dims) = (self.signal(operator, 0)?, &self.output(operator).dims);
        let rank = input.dims().len();
        let axes = self.integers(operator, 1)?.into_iter().map(|listed| axis(listed, rank));
        let mut axes = axes.collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        let layout = Layout::reduced_over(rank, &axes)?;
        let shape = input.image_shape(layout)?;
        let average = Average { window: Window::covering(shape), count_padding: false };
        let reduced = match (&*operator.name, self.computed_output(operator, 1)?) {
            ("REDUCE_MAX", _) => self.network.max_pool(&input, layout, average.window)?,
            ("MEAN", None) => self.network.average_pool(&input, layout, average)?,
            ("MEAN", Some(output)) => {
                let is_pixel = axes == [1, 2] && operator.options(27)?.get(0, false)?;
                let kind = if is_pixel { MeanShape::Pixel } else { MeanShape::Other };
                let lanes = kernels::mean(self.engine, kind, shape.pixels(), [input.quantizer()?, output]);
                self.by_lanes(lanes, shape.channels, |network, rule| {
                    network.average_codes(&input, layout, average, rule, output)
                })?
            }
            (_, None) => {
                let mean = self.network.average_pool(&input, layout, average)?;
                self.network.scale(&mean, &Array::from_elem(&[][..], shape.pixels() as f64), "sum", multiplying)?
            }
            (name, Some(_)) => bail!("the operator {name} is not supported on codes"),
        };
        reduced.reshaped(dims)
    }
}

/// Takes apart a convolution of `batch` images of `height` rows, which ran with one under the other. The
/// rows whose windows cross two images are dropped.
fn unstacked(stacked: &Signal, window: Window, [batch, height]: [usize; 2]) -> Result<Signal> {
    let rows = (stacked.dims()[1] + height).saturating_sub(batch * height);
    ensure!(
        window.stride[0] == 1 && window.pad_before[0] + window.pad_after[0] == 0 && rows > 0,
        "on a batch of several images it is supported only with no padding and no stride"
    );
    let kept = stacked.resized(1, batch * rows, |row| row / rows * height + row % rows)?;
    kept.reshaped(&[&[batch, rows], &stacked.dims()[2..]].concat())
}

/// Gives a window the padding and the strides that are the first three options of its operator.
fn slid(window: Window, options: Options, input: &Signal) -> Result<Window> {
    ensure!(input.dims().len() == 4, "it needs one image, but its input is {:?}", input.dims());
    let window = Window { stride: options.pair(1, 0)?, ..window };
    match options.get(0, 0u8)? {
        0 => Ok(padded_same(window, input.image_shape(Layout::ChannelsLast)?)),
        1 => Ok(window),
        other => bail!("its padding number {other} is not supported"),
    }
}

/// The converter names weights after the layers that it merged: `model/conv2d_1/Conv2D;…` is `conv2d_1`.
fn layer_name(weights: &str) -> Option<String> {
    let layer = weights.split(';').next()?.rsplit('/').nth(1)?;
    (!layer.is_empty()).then(|| layer.replace(' ', "_"))
}
