//! ATen's operators on tensors that depend on the input.

use anyhow::{Context, Result, bail, ensure};

use super::{
    call::Call,
    constants::Constant,
    values::{Value, Values},
};
use crate::{
    graph::{Activation, Scale, Window},
    import::lowering::{
        arithmetic::{Binary, Operand},
        filters::{FloatLayer, Geometry, Summation, padded_same},
        network::{Network, adaptive_window},
        operators::{Average, Fill},
        signal::{self, Layout::ChannelsFirst, Signal},
    },
};

/// `dims` has the sizes of the result, as the file states them.
pub fn apply(network: &mut Network, values: &Values, call: &Call, dims: &[usize]) -> Result<Signal> {
    if let Some(layer) = Weighted::of(values, call)? {
        let bias = layer.bias()?.map(|bias| bias.into_iter().map(f64::from).collect());
        let weights = FloatLayer { weights: layer.weights.values.clone(), factor: 1.0, bias };
        return network.float_layer(layer.name(call), &layer.input, layer.geometry, weights);
    }
    match call.node.operator() {
        "add" | "sub" | "rsub" | "mul" | "div" => return arithmetic(network, values, call),
        "cat" | "concat" | "concatenate" => {
            let parts =
                call.subjects().into_iter().map(|name| values.get(name)?.signal()).collect::<Result<Vec<_>>>()?;
            return network.concat(&parts, call.axis("dim", 0, dims.len())?);
        }
        _ => {}
    }
    let input = &values.subject(call)?.signal()?;
    if let Some(activation) = activation(values, call)? {
        return network.activate(input, activation);
    }
    if let Some(pool) = Pool::of(values, call)? {
        let pooled = match pool {
            Pool::Max(window) => network.max_pool(input, ChannelsFirst, window)?,
            Pool::Average(average) => network.average_pool(input, ChannelsFirst, average)?,
        };
        return pooled.reshaped(dims);
    }
    match call.node.operator() {
        "batch_norm" | "_native_batch_norm_legit_no_training" => batch_norm(network, values, call, input),
        "neg" => network.negate(input),
        "pad" | "constant_pad_nd" => pad(network, call, input),
        "softmax" | "_softmax" => {
            ensure_over_classes(call, input)?;
            network.softmax(input)
        }
        "log_softmax" | "_log_softmax" => bail!("it can only be the last operator"),
        _ => bail!("it is not supported"),
    }
}

pub fn ensure_over_classes(call: &Call, input: &Signal) -> Result<()> {
    let axis = call.axis("dim", -1, input.dims().len())?;
    ensure!(input.dims()[axis] == input.view.len(), "it is not over all the values of its input");
    Ok(())
}

/// The names of the input, the weights and the bias of a convolution or dense layer.
pub fn weighted_arguments(operator: &str) -> Option<[&'static str; 3]> {
    Some(match operator {
        "conv1d" | "conv2d" | "convolution" | "linear" => ["input", "weight", "bias"],
        "addmm" => ["mat1", "mat2", "self"],
        "mm" => ["self", "mat2", ""],
        "matmul" => ["self", "other", ""],
        _ => return None,
    })
}

/// A convolution or dense layer.
pub struct Weighted<'a> {
    pub input: Signal,
    pub geometry: Geometry,
    pub weights: Constant<'a>,
    pub bias: Option<Constant<'a>>,
}

impl<'a> Weighted<'a> {
    pub fn of(values: &Values<'a>, call: &Call) -> Result<Option<Self>> {
        let operator = call.node.operator();
        let Some([input, weights, bias]) = weighted_arguments(operator) else { return Ok(None) };
        let input = values.argument(call, input)?.context("it has no input")?.signal()?;
        let (mut weights, bias) = (values.needed(call, weights)?, values.constant(call, bias)?);
        ensure!(weights.values.ndim() >= 2 && !weights.values.is_empty(), "its weights are no matrix");
        if !operator.starts_with("conv") && operator != "linear" {
            weights = weights.with(weights.values.clone().reversed_axes());
        }
        let geometry = match operator.starts_with("conv") {
            true => convolution(call, &input, weights.values.shape())?,
            false => Geometry::Dense(Summation::AnyOrder),
        };
        Ok(Some(Self { input, geometry, weights, bias }))
    }

    pub fn bias(&self) -> Result<Option<Vec<f32>>> {
        self.bias.as_ref().map(|bias| bias.per_channel(self.weights.values.shape()[0])).transpose()
    }

    /// Its module's name, where the weights or the bias still have that. PT2E renames the weights.
    pub fn name<'n>(&'n self, call: &Call<'n>) -> &'n str {
        let names = [Some(&self.weights), self.bias.as_ref()].into_iter().flatten();
        let mut modules = names.filter_map(|constant| Some(constant.name.rsplit_once('.')?.0));
        modules.next().or(call.node.writes().next()).unwrap_or_default()
    }
}

fn convolution(call: &Call, input: &Signal, weights: &[usize]) -> Result<Geometry> {
    let (image, rank) = (input.image_shape(ChannelsFirst)?, input.dims().len());
    ensure!(!call.is_set("transposed")?, "a transposed convolution is not supported");
    call.skip(&["output_padding"]);
    let kernel = match *weights {
        [_, _, columns] => [1, columns],
        [_, _, rows, columns] => [rows, columns],
        _ => bail!("only convolutions over one or two axes are supported"),
    };
    let (stride, dilation) = (call.pair("stride", rank, 1)?, call.pair("dilation", rank, 1)?);
    let window =
        Window { stride: stride.unwrap_or([1; 2]), dilation: dilation.unwrap_or([1; 2]), ..Window::sliding(kernel) };
    let window = match call.text("padding") {
        Some("same") if window.stride == [1; 2] => padded_same(window, image),
        Some("valid") => window,
        _ => window.padded(call.pair("padding", rank, 0)?.unwrap_or([0; 2])),
    };
    Ok(Geometry::Conv { layout: ChannelsFirst, window, groups: call.int("groups", 1)? as usize })
}

pub enum Pool {
    Max(Window),
    Average(Average),
}

impl Pool {
    pub fn of(values: &Values, call: &Call) -> Result<Option<Self>> {
        let operator = call.node.operator().trim_start_matches('_').trim_end_matches("_with_indices");
        let kind = operator.strip_suffix("1d").or(operator.strip_suffix("2d")).unwrap_or(operator);
        if !["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "mean", "amax"].contains(&kind) {
            return Ok(None);
        }
        let input = values.subject(call)?.signal()?;
        let (image, rank) = (input.image_shape(ChannelsFirst)?, input.dims().len());
        ensure!(kind == operator || operator.ends_with("1d") == (rank == 3), "its input has no batch");
        let window = match kind {
            "max_pool" | "avg_pool" => {
                let kernel = call.pair("kernel_size", rank, 1)?.context("it has no `kernel_size`")?;
                let window = Window::sliding(kernel).padded(call.pair("padding", rank, 0)?.unwrap_or([0; 2]));
                let (stride, dilation) = (call.pair("stride", rank, 1)?, call.pair("dilation", rank, 1)?);
                let (stride, dilation) = (stride.unwrap_or(kernel), dilation.unwrap_or([1; 2]));
                Window { stride, dilation, ceil: call.is_set("ceil_mode")?, ..window }
            }
            "mean" | "amax" => {
                call.skip(&["keepdim"]);
                let axes =
                    call.ints("dim")?.into_iter().map(|axis| signal::axis(axis, rank)).collect::<Result<Vec<_>>>()?;
                ensure!(
                    !axes.is_empty() && axes.iter().all(|&axis| axis >= 2),
                    "it is supported only over rows and columns"
                );
                let along = |axis: usize, size: usize| if axes.contains(&axis) { size } else { 1 };
                Window::sliding([along(rank - 2, image.height), along(rank - 1, image.width)])
            }
            _ => adaptive_window(image, call.pair("output_size", rank, 1)?.context("it has no `output_size`")?)?,
        };
        Ok(Some(match kind.contains("max") {
            true => Self::Max(window),
            false => Self::Average(Average { window, count_padding: call.int("count_include_pad", 1)? != 0 }),
        }))
    }
}

pub fn activation(values: &Values, call: &Call) -> Result<Option<Activation>> {
    // The runtime holds each number in `f32`.
    let number = |name: &str, default: f64| anyhow::Ok(f64::from(call.number(name)?.unwrap_or(default) as f32));
    Ok(Some(match call.node.operator() {
        "relu" => Activation::RELU,
        "relu6" => Activation::RELU6,
        "hardtanh" => Activation::Clip { low: number("min_val", -1.0)?, high: number("max_val", 1.0)? },
        "clamp" | "clip" | "clamp_min" | "clamp_max" => {
            Activation::Clip { low: number("min", f64::NEG_INFINITY)?, high: number("max", f64::INFINITY)? }
        }
        "leaky_relu" => Activation::LeakyRelu(call.number("negative_slope")?.unwrap_or(0.01)),
        "prelu" => match values.needed(call, "weight")?.values.as_slice() {
            Some(&[slope]) => Activation::LeakyRelu(slope.into()),
            _ => bail!("it is supported only with one slope"),
        },
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "hardsigmoid" => Activation::HardSigmoid,
        "hardswish" => Activation::HardSwish,
        "silu" => Activation::Silu,
        "gelu" => match call.text("approximate").unwrap_or("none") {
            "none" => Activation::Gelu,
            "tanh" => Activation::GeluTanh,
            other => bail!("its approximation `{other}` is not supported"),
        },
        _ => return Ok(None),
    }))
}

fn arithmetic(network: &mut Network, values: &Values, call: &Call) -> Result<Signal> {
    ensure!(call.number("alpha")?.is_none_or(|alpha| alpha == 1.0), "its `alpha` is not supported");
    let operand = |value| match value {
        Value::Constant(constant) => Ok(Operand::Constant(constant.values.mapv(f64::from).into_shared())),
        variable => variable.signal().map(Operand::Signal),
    };
    let (first, second) = (operand(values.subject(call)?)?, operand(values.operand(call, "other")?)?);
    match call.node.operator() {
        "add" => network.combine(Binary::Add, [first, second]),
        "sub" => network.combine(Binary::Subtract, [first, second]),
        "rsub" => network.combine(Binary::Subtract, [second, first]),
        "mul" => network.combine(Binary::Multiply, [first, second]),
        _ => network.combine(Binary::Divide, [first, second]),
    }
}

fn batch_norm(network: &mut Network, values: &Values, call: &Call, input: &Signal) -> Result<Signal> {
    ensure!(!call.is_set("training")?, "it is in training mode: export the model after `model.eval()`");
    let channels = *input.dims().get(1).context("its input has no channels")?;
    let or = |name: &str, default: f64| {
        values.constant(call, name)?.unwrap_or(Constant::number(default)).per_channel(channels)
    };
    let needed = |name: &str| values.needed(call, name)?.per_channel(channels);
    let (variance, eps) = (needed("running_var")?, call.needed("eps")?);
    ensure!(variance.iter().all(|&variance| f64::from(variance) + eps > 0.0), "a variance is not positive");
    network.batch_norm(
        input,
        &Scale::batch_norm(&or("weight", 1.0)?, &or("bias", 0.0)?, &needed("running_mean")?, &variance, eps),
    )
}

/// The amounts come in pairs, from the last axis backwards.
fn pad(network: &mut Network, call: &Call, input: &Signal) -> Result<Signal> {
    let sides: Result<Vec<_>, _> = call.ints("pad")?.into_iter().map(usize::try_from).collect();
    let sides = sides.context("padding by a negative amount is not supported")?;
    let mut amounts = sides.as_chunks::<2>().0.to_vec();
    amounts.resize(amounts.len().max(input.dims().len()), [0; 2]);
    amounts.reverse();
    let value = call.number("value")?.unwrap_or(0.0);
    let fill = match call.text("mode").unwrap_or("constant") {
        "constant" => Fill::Constant((value as f32).into()),
        "reflect" => Fill::Reflect,
        "replicate" => Fill::Edge,
        mode => bail!("its mode {mode:?} is not supported"),
    };
    network.pad(input, &amounts, fill)
}
