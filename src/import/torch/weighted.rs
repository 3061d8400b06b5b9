//! Lowers convolutions, dense layers and batch norms.

use anyhow::{Context, Result, bail, ensure};

use super::{
    kernels,
    names::{join, some_of},
    shapes::{image, window},
    state::StateDict,
    steps::Step,
    tensor::{Quantization, Tensor},
};
use crate::{
    graph::{Quantizer, Rounding, Scale, Shape},
    import::{
        engine::Engine,
        layers::Layer,
        lowering::{
            filters::{FloatLayer, Geometry, IntegerLayer, Summation},
            kernels::Weights,
            network::Network,
            signal::{Array, Layout, Signal},
        },
        tensor::Element,
    },
};

/// A batch norm's tensors.
struct Norm {
    weight: Vec<f32>,
    bias: Vec<f32>,
    mean: Vec<f32>,
    variance: Vec<f32>,
    eps: f64,
}

impl Norm {
    fn scale(&self) -> Scale {
        Scale::batch_norm(&self.weight, &self.bias, &self.mean, &self.variance, self.eps)
    }
}

#[derive(Clone, Copy)]
pub struct WeightedLayers<'s> {
    pub state: &'s StateDict<'s>,
    /// Given for a converted model.
    pub integer_engine: Option<Engine>,
    /// Whether weights of 16 bits run in `f32`.
    pub is_widened: bool,
}

impl WeightedLayers<'_> {
    /// Marks the layers from here on as running in the type of this layer's weights.
    pub fn compute_as(&self, network: &mut Network, prefix: &str) {
        if let Some(weight) = self.state.weight(prefix).filter(|_| !self.is_widened) {
            network.compute_in(weight.precision());
        }
    }

    pub fn integer_layer(
        &self,
        network: &mut Network,
        step: &Step,
        engine: Engine,
        input: &Signal,
        output: Quantizer,
    ) -> Result<Signal> {
        let (layer, name, prefix) = parts(step)?;
        let weight = self.state.take(prefix, "weight").context("it has no weights")?;
        let (Element::I8, Some(Quantization { scales, zeros, is_per_channel })) =
            (weight.element, &weight.quantization)
        else {
            bail!("its weights are not of the type qint8");
        };
        // Pairs of products saturate along PyTorch's order of the inputs.
        let summation = if engine.saturates() { Summation::ListedOrder } else { Summation::AnyOrder };
        let (input, geometry) = geometry(layer, &weight.shape, input, summation)?;
        let (count, is_dense) = (weight.shape[0], matches!(layer, Layer::Linear { .. }));
        let bias = self.state.per_channel(prefix, "bias", count)?;
        let (scales, zeros) = (scales.repeat(count / scales.len()), zeros.repeat(count / zeros.len()));
        let codes = Array::from_shape_vec(&weight.shape[..], weight.bytes().iter().map(|&byte| byte as i8).collect())?;
        let layer = IntegerLayer { weights: codes, has_bias: bias.is_some() };
        network.integer_layer(name, &input, geometry, layer, |filter, input| {
            let weights = Weights { filter, scales, zeros, is_per_channel: *is_per_channel, is_dense };
            kernels::conv(engine, weights, &bias.unwrap_or(vec![0.0; count]), input, output)
        })
    }

    pub fn float_layer(&self, network: &mut Network, step: &Step, input: &Signal) -> Result<Signal> {
        let ((layer, name, prefix), state) = (parts(step)?, self.state);
        let Some((shape, mut weights)) = state.parameter(prefix, "weight")? else {
            let known: Vec<_> = state.weighted_layers().map(|(layer, _)| layer).collect();
            bail!("the file has no tensor `{}`: its layers are {}", join(prefix, "weight"), some_of(&known));
        };
        let count = *shape.first().filter(|_| !weights.is_empty()).context("it has no weights")?;
        let bias = state.per_channel(prefix, "bias", count)?.map(|bias| bias.into_iter().map(f64::from).collect());
        let fused = join(prefix, "bn");
        let norm = state.has(&fused, "running_var").then(|| self.norm(&fused, step.eps, count)).transpose()?;
        let is_faked = self.fake_quantize(prefix, &mut weights, count, norm.as_ref())?;
        let (input, geometry) = geometry(layer, shape, input, Summation::AnyOrder)?;
        self.compute_as(network, prefix);
        let mut layer = FloatLayer { weights: Array::from_shape_vec(shape, weights)?, factor: 1.0, bias };
        let Some(norm) = norm else { return network.float_layer(name, &input, geometry, layer) };
        if !is_faked {
            let output = network.float_layer(name, &input, geometry, layer)?;
            return network.batch_norm(&output, &norm.scale());
        }
        // The weights have taken in the norm's factors, so only the bias goes through it.
        let bias = layer.bias.as_mut().map_or(vec![0.0; count], |bias| std::mem::replace(bias, vec![0.0; count]));
        let output = network.float_layer(name, &input, geometry, layer)?;
        network.batch_norm(&output, &Scale::shifting(bias).then(&norm.scale()).without_factors())
    }

    /// Rounds weights as their fake quantizer does, after it takes in any batch norm's factor.
    /// Returns whether there is one.
    fn fake_quantize(&self, layer: &str, weights: &mut [f32], count: usize, norm: Option<&Norm>) -> Result<bool> {
        let (state, module) = (self.state, join(layer, "weight_fake_quant"));
        if !state.has(&module, "scale") {
            return Ok(false);
        }
        state.take_all(&module);
        if state.scalar(&module, "fake_quant_enabled")? == 0.0 {
            return Ok(false);
        }
        let numbers = |name: &str| {
            let numbers = state.peek(&module, name).map(Tensor::doubles).transpose()?.unwrap_or_default();
            ensure!(
                [1, count].contains(&numbers.len()),
                "`{module}.{name}` does not match its {count} output channels"
            );
            Ok(numbers.repeat(count / numbers.len()))
        };
        let (scales, zeros) = (numbers("scale")?, numbers("zero_point")?);
        let observed = [numbers("activation_post_process.min_val")?, numbers("activation_post_process.max_val")?];
        // The file omits the range of the codes, but the observer fitted the weights to it.
        let reach = |(index, scale): (usize, &f64)| {
            observed.iter().map(|ends| (ends[index] / scale + zeros[index]).abs()).fold(0.0, f64::max)
        };
        let bits = scales.iter().enumerate().map(reach).fold(0.0, f64::max).log2().round();
        ensure!(
            (1.0..=7.0).contains(&bits),
            "`{module}` never saw its weights, or its codes are not signed and of 2 to 8 bits"
        );
        let high = (1 << bits as i32) - 1;
        // A symmetric range that leaves out the lowest code shows in a channel whose least weight sets its scale.
        let sets_scale = |index: usize| {
            let [least, largest] = [0, 1].map(|end| observed[end][index] / scales[index]);
            zeros[index] == 0.0 && (least + f64::from(high)).abs() < 1e-3 && largest < f64::from(high) - 1e-3
        };
        let low = if (0..count).any(sets_scale) { -high } else { -high - 1 };
        for (channel, row) in weights.chunks_mut(weights.len() / count).enumerate() {
            let (scale, zero) = (scales[channel] as f32, (zeros[channel] as i32).clamp(low, high));
            ensure!(scale > 0.0, "a scale of `{module}` is not positive");
            let quantizer = Quantizer { scale, zero, low, high, rounding: Rounding::Reciprocal };
            let factor =
                norm.map_or(1.0, |norm| norm.weight[channel] / (norm.variance[channel] + norm.eps as f32).sqrt());
            row.iter_mut().for_each(|weight| *weight = quantizer.value(quantizer.code(*weight * factor)));
        }
        Ok(true)
    }

    pub fn batch_norm(&self, network: &mut Network, step: &Step, input: &Signal) -> Result<Signal> {
        let (_, _, prefix) = parts(step)?;
        network.batch_norm(input, &self.norm(prefix, step.eps, input.dims()[1])?.scale())
    }

    fn norm(&self, prefix: &str, eps: f64, count: usize) -> Result<Norm> {
        let read = |name: &str| self.state.per_channel(prefix, name, count);
        let needed =
            |name: &str| read(name)?.with_context(|| format!("the file has no tensor `{}`", join(prefix, name)));
        let (mean, variance) = (needed("running_mean")?, needed("running_var")?);
        ensure!(variance.iter().all(|&variance| f64::from(variance) + eps > 0.0), "a variance is not positive");
        let (weight, bias) = (read("weight")?.unwrap_or(vec![1.0; count]), read("bias")?.unwrap_or(vec![0.0; count]));
        Ok(Norm { weight, bias, mean, variance, eps })
    }
}

/// A step's layer, its name in the list, and its full prefix.
fn parts<'a>(step: &'a Step) -> Result<(&'a Layer, &'a str, &'a str)> {
    let parts = step.layer.and_then(|layer| Some((layer, layer.name()?, step.prefix.as_deref()?)));
    parts.context("it has no weights")
}

/// How weights of this shape meet the input. A linear layer flattens it, whether the list says so or not.
fn geometry(layer: &Layer, shape: &[usize], input: &Signal, summation: Summation) -> Result<(Signal, Geometry)> {
    if let Layer::Linear { .. } = layer {
        window(layer, shape, Shape::vector(input.view.len()))?;
        return Ok((input.reshaped(&[1, input.view.len()])?, Geometry::Dense(summation)));
    }
    let (window, groups) = window(layer, shape, image(input)?)?;
    Ok((input.clone(), Geometry::Conv { layout: Layout::ChannelsFirst, window, groups }))
}
