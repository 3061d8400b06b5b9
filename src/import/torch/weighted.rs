//! Lowers convolutions, dense layers and batch norms.

use anyhow::{Context, Result, bail, ensure};

use super::{
    lowering::{Lowering, Signal, rectified, take_relu},
    quantizers::Slot,
    shapes::window,
    state::{Quantization, Tensor, join, some_of},
};
use crate::{
    graph::{Conv, Filter, Op, Quantizer, Rounding, Scale},
    import::{
        engine::Engine,
        kernels,
        layers::{Layer, Padding},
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

impl Lowering<'_> {
    pub fn weighted(
        &mut self,
        layer: &Layer,
        name: &str,
        mut eps: f64,
        rest: &mut &[Layer],
        signal: Signal,
    ) -> Result<Signal> {
        let (state, prefix) = (self.state, self.prefix(name));
        self.check_settings(layer, &prefix)?;
        let quantized = state.peek(&prefix, "weight").filter(|weight| weight.quantization.is_some());
        let packed = quantized.zip(self.integer_engine);
        // Fusion moves a batch norm into the layer before it, and the original's list still names it.
        if let Some(Layer::BatchNorm { name, eps: listed }) = rest.first()
            && (self.quantizers.exist() || state.has(&prefix, "bn.running_var"))
            && !state.has(&self.prefix(name), "running_var")
        {
            eps = *listed;
            rest.split_off_first();
        }
        let relu = take_relu(rest);
        ensure!(
            signal.is_movable || self.integer_engine.is_none() || packed.is_some() == signal.codes.is_some(),
            "the model changes between integers and floats before it, and the file does not say exactly where: \
             export the model to ONNX instead"
        );
        self.compute_as(&prefix);
        self.last_weighted = prefix;
        let is_flat = matches!(layer, Layer::Linear { .. });
        let (node, codes) = match packed {
            Some((weight, engine)) => self.integer_layer(layer, name, weight, engine, relu, signal)?,
            None => (self.real_layer(layer, name, eps, signal)?, None),
        };
        let output = Signal { node, codes, is_flat, is_channels_last: codes.is_some(), is_movable: true };
        if codes.is_some() { Ok(output) } else { self.finish_real(output, relu) }
    }

    /// Applies a float layer's fake quantizer, if it has one, and its ReLU.
    fn finish_real(&mut self, signal: Signal, relu: bool) -> Result<Signal> {
        match self.integer_engine {
            Some(_) => self.requantize(signal, None, relu),
            None => self.observe(signal, Slot::Weighted, relu),
        }
    }

    fn integer_layer(
        &mut self,
        layer: &Layer,
        name: &str,
        weight: &Tensor,
        engine: Engine,
        relu: bool,
        mut signal: Signal,
    ) -> Result<(usize, Option<Quantizer>)> {
        let (state, prefix) = (self.state, self.last_weighted.clone());
        state.take(&prefix, "weight");
        let (Element::I8, Some(Quantization { scales, zeros, is_per_channel })) =
            (weight.element, &weight.quantization)
        else {
            bail!("its weights are not of the type qint8");
        };
        if signal.codes.is_none() {
            signal = self.observe(signal, Slot::Input, false)?;
        }
        let output = self.quantizers.take(Slot::Weighted, &prefix, None)?;
        let (input, output) = signal.codes.zip(output).context("its input or output has no quantizer")?;
        let is_dense = matches!(layer, Layer::Linear { .. });
        // A dense layer saturates along PyTorch's order of its inputs, so they must be stored in it.
        if is_dense && engine.saturates() {
            signal.node = self.network.flatten(signal.node)?;
        }
        let codes: Vec<_> = weight.bytes().iter().map(|&byte| byte as i8).collect();
        let filter = self.filter(layer, &weight.shape, &codes, signal)?;
        let count = filter.outputs;
        let bias = state.per_channel(&prefix, "bias", count)?;
        let (scales, zeros) = (scales.repeat(count / scales.len()), zeros.repeat(count / zeros.len()));
        let weights = kernels::Weights { filter, scales, zeros, is_per_channel: *is_per_channel, is_dense };
        let output = rectified(output, relu);
        let conv = kernels::torch_conv(engine, weights, bias.as_deref().unwrap_or(&vec![0.0; count]), input, output)?;
        Ok((self.network.int_conv(name, conv, bias.is_some(), signal.node)?, Some(output)))
    }

    fn real_layer(&mut self, layer: &Layer, name: &str, eps: f64, signal: Signal) -> Result<usize> {
        let (state, prefix) = (self.state, self.last_weighted.clone());
        let Some((shape, mut weights)) = state.parameter(&prefix, "weight")? else {
            let known: Vec<_> = state.weighted_layers().map(|(layer, _)| layer).collect();
            bail!("the file has no tensor `{}`: its layers are {}", join(&prefix, "weight"), some_of(&known));
        };
        let count = *shape.first().filter(|_| !weights.is_empty()).context("it has no weights")?;
        let bias = state.per_channel(&prefix, "bias", count)?;
        let fused = join(&prefix, "bn");
        let norm = state.has(&fused, "running_var").then(|| self.norm(&fused, eps, count)).transpose()?;
        let is_faked = self.fake_quantize(&prefix, &mut weights, count, norm.as_ref())?;
        let mut conv = Conv::new(self.filter(layer, shape, &weights, signal)?, bias.as_deref());
        if let Some(norm) = &norm {
            conv.scale = conv.scale.then(&norm.scale());
            if is_faked {
                conv.scale = conv.scale.without_factors();
            }
        }
        let input = self.reals(signal)?;
        self.network.conv(name, conv, bias.is_some(), input)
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
        let (low, high) = (-(1 << bits as i32), (1 << bits as i32) - 1);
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

    fn filter<T: Copy + Default>(
        &self,
        layer: &Layer,
        shape: &[usize],
        weights: &[T],
        signal: Signal,
    ) -> Result<Filter<T>> {
        let input = self.network.shape(signal.node);
        if matches!(layer, Layer::Conv { .. }) {
            self.ensure_image(signal)?;
        }
        let (window, groups) = window(layer, shape, input)?;
        Filter::new(window, groups, shape[0], weights)
    }

    pub fn batch_norm(&mut self, name: &str, eps: f64, rest: &mut &[Layer], signal: Signal) -> Result<Signal> {
        let prefix = self.prefix(name);
        self.check_settings(&Layer::BatchNorm { name: name.into(), eps }, &prefix)?;
        ensure!(
            !self.state.has(&prefix, "zero_point"),
            "a quantized batch norm is not supported: fuse it with the layer before it (`fuse_modules`), then convert"
        );
        let mut input = self.reals(signal)?;
        if signal.is_flat {
            input = self.network.flatten(input)?;
        }
        let scale = self.norm(&prefix, eps, self.network.shape(input).channels)?.scale();
        let node = self.network.push(name, Op::Scale(scale), &[input])?;
        self.last_weighted = prefix;
        self.finish_real(Signal { node, codes: None, ..signal }, take_relu(rest))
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

    /// A whole pickled module states its layers' settings, and the list must agree with them.
    fn check_settings(&self, layer: &Layer, prefix: &str) -> Result<()> {
        let pair = |pair: &[usize; 2]| pair.map(|size| size as f64).to_vec();
        let listed = match layer {
            Layer::Conv { stride, padding, dilation, .. } => {
                let padding = if let Padding::Each(each) = padding { pair(each) } else { Vec::new() };
                vec![("stride", pair(stride)), ("padding", padding), ("dilation", pair(dilation))]
            }
            Layer::BatchNorm { eps, .. } => vec![("eps", vec![*eps])],
            _ => Vec::new(),
        };
        for (setting, listed) in listed {
            if let Some(stored) = self.state.settings.get(&join(prefix, setting)) {
                let agrees = stored.iter().zip(&listed).all(|(a, b)| a == b);
                ensure!(agrees, "the pickled module has {setting} = {stored:?}, but the layer list has {listed:?}");
            }
        }
        Ok(())
    }
}
