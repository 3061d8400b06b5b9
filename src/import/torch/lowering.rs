//! Walks a layer list, and lowers the layers that have no weights.

use anyhow::{Context, Result, bail, ensure};

use super::{
    quantizers::{Quantizers, Slot},
    state::{StateDict, join},
};
use crate::{
    graph::{Activation, Builder, IntPool, NodeId, Op, PoolRule, Quantizer, Rounding, Shape, Window},
    import::{
        engine::Engine,
        kernels,
        layers::{Layer, Pool, Word},
        network::{Network, adaptive_window},
    },
};

/// A tensor between two layers.
#[derive(Clone, Copy)]
pub struct Signal {
    pub node: NodeId,
    /// Given if the node holds codes. Its range is what the codes can reach.
    pub codes: Option<Quantizer>,
    /// Whether PyTorch sees a vector. The node keeps the image's shape.
    pub is_flat: bool,
    /// Whether PyTorch stores it with the channels last, which changes how it rounds an average.
    pub is_channels_last: bool,
    /// Whether quantizing or dequantizing here is the same as right after the last weighted layer.
    pub is_movable: bool,
}

impl Signal {
    fn at(self, node: NodeId, codes: Option<Quantizer>) -> Self {
        Self { node, codes, ..self }
    }
}

pub struct Lowering<'s> {
    pub state: &'s StateDict<'s>,
    pub network: Network,
    pub quantizers: Quantizers<'s>,
    /// Given for a converted model.
    pub integer_engine: Option<Engine>,
    is_widened: bool,
    wrapper: &'s str,
    /// The full prefix of the last layer that had weights.
    pub last_weighted: String,
}

impl<'s> Lowering<'s> {
    pub fn new(
        state: &'s StateDict<'s>,
        wrapper: &'s str,
        network: Network,
        quantizers: Quantizers<'s>,
        engine: Option<Engine>,
    ) -> Self {
        let integer_engine = engine.filter(|&engine| !matches!(engine, Engine::Simulated | Engine::Float32));
        let is_widened = engine == Some(Engine::Float32);
        Self { state, network, quantizers, integer_engine, is_widened, wrapper, last_weighted: String::new() }
    }

    /// `first` names the first layer with weights. Returns the node of the outputs.
    pub fn run(mut self, layers: &[Layer], first: &str) -> Result<(Network, NodeId)> {
        let mut signal =
            Signal { node: Builder::INPUT, codes: None, is_flat: false, is_channels_last: false, is_movable: true };
        let first = self.prefix(first);
        self.compute_as(&first);
        let starts_in_float = self.state.peek(&first, "weight").is_some_and(|weight| weight.quantization.is_none());
        if self.integer_engine.is_none() || !starts_in_float {
            signal = self.observe(signal, Slot::Input, false).context("the model's input")?;
        }
        signal = self.sequence(layers, signal)?;
        let output = self.reals(signal)?;
        Ok((self.network, output))
    }

    /// Marks the layers from here on as running in the type of this layer's weights.
    pub fn compute_as(&mut self, layer: &str) {
        if let Some((_, weight)) = self.state.weighted_layers().find(|&(name, _)| name == layer && !self.is_widened) {
            self.network.compute_in(weight.element.precision());
        }
    }

    /// The prefix of a listed layer's tensors.
    pub fn prefix(&self, name: &str) -> String {
        join(self.wrapper, name)
    }

    fn sequence(&mut self, mut layers: &[Layer], mut signal: Signal) -> Result<Signal> {
        while let Some(layer) = layers.split_off_first() {
            let shape = self.network.shape(signal.node);
            signal = self
                .layer(layer, &mut layers, signal)
                .with_context(|| format!("at {layer}, on an input of {shape}"))?;
        }
        Ok(signal)
    }

    /// Takes from `rest` the layers that are fused with this one.
    fn layer(&mut self, layer: &Layer, rest: &mut &[Layer], signal: Signal) -> Result<Signal> {
        let shape = self.network.shape(signal.node);
        let window = |pool: &Pool| {
            ensure!(
                (0..2).all(|axis| pool.padding[axis] <= pool.kernel[axis] / 2),
                "its padding is over half its window"
            );
            Ok(Window {
                stride: pool.stride,
                ceil: pool.ceil_mode,
                ..Window::sliding(pool.kernel).padded(pool.padding)
            })
        };
        match layer {
            Layer::Conv { name, eps, .. } | Layer::Linear { name, eps } => {
                self.weighted(layer, name, *eps, rest, signal)
            }
            Layer::BatchNorm { name, eps } => self.batch_norm(name, *eps, rest, signal),
            Layer::Word(Word::Relu) => self.clip(signal, "relu", [0.0, f64::INFINITY]),
            Layer::Word(Word::Relu6) => self.clip(signal, "relu6", [0.0, 6.0]),
            Layer::Hardtanh(range) => self.clip(signal, "hardtanh", *range),
            Layer::LeakyRelu(slope) => self.curve(signal, "leaky relu", Activation::LeakyRelu(*slope), Slot::LeakyRelu),
            Layer::Word(Word::Tanh) => self.curve(signal, "tanh", Activation::Tanh, Slot::Tanh),
            Layer::Word(Word::Sigmoid) => self.curve(signal, "sigmoid", Activation::Sigmoid, Slot::Sigmoid),
            Layer::Word(Word::Dropout) => self.observe(signal, Slot::Dropout, false),
            Layer::Word(Word::Flatten) => self.observe(Signal { is_flat: true, ..signal }, Slot::Flatten, false),
            Layer::Word(Word::Softmax | Word::LogSoftmax) => bail!("it can only be the last layer"),
            Layer::Word(Word::GlobalMaxPool) => self.max_pool(signal, Window::covering(shape)),
            Layer::MaxPool { pool, dilation } => self.max_pool(signal, Window { dilation: *dilation, ..window(pool)? }),
            Layer::AvgPool { pool, count_include_pad } => {
                self.average(signal, window(pool)?, *count_include_pad, false)
            }
            Layer::Word(Word::GlobalAvgPool) => self.average(signal, Window::covering(shape), true, true),
            Layer::AdaptiveAvgPool(size) => self.average(signal, adaptive_window(shape, *size)?, true, true),
            Layer::Subsample { stride, pad_channels } => self.subsample(signal, *stride, *pad_channels),
            Layer::Residual { body, shortcut, add } => {
                let branch = self.sequence(body, signal)?;
                let last_in_body = self.last_weighted.clone();
                let shortcut = self.sequence(shortcut, signal)?;
                self.last_weighted = last_in_body;
                self.add(branch, shortcut, add.as_deref(), rest)
            }
        }
    }

    pub fn reals(&mut self, signal: Signal) -> Result<NodeId> {
        signal.codes.map_or(Ok(signal.node), |codes| self.network.dequantize(signal.node, codes))
    }

    /// Applies the quantizer of a slot, if it has one, and with it a ReLU.
    pub fn observe(&mut self, signal: Signal, slot: Slot, relu: bool) -> Result<Signal> {
        let quantizer = self.quantizers.take(slot, &self.last_weighted, signal.codes)?;
        self.requantize(signal, quantizer, relu)
    }

    pub fn requantize(&mut self, signal: Signal, quantizer: Option<Quantizer>, relu: bool) -> Result<Signal> {
        let Some(quantizer) = quantizer.map(|quantizer| rectified(quantizer, relu)) else {
            let op = Op::Activation(Activation::RELU);
            return Ok(if relu { signal.at(self.network.follow(signal.node, "relu", op)?, None) } else { signal });
        };
        let node = match signal.codes {
            Some(old) if (old.scale, old.zero) == (quantizer.scale, quantizer.zero) && old.high <= quantizer.high => {
                return Ok(signal);
            }
            Some(old) if self.integer_engine.is_some() => {
                let table = kernels::through_floats(old, |x| x, quantizer);
                self.network.follow(signal.node, "requantize", Op::Table(table))?
            }
            _ => {
                let reals = self.reals(signal)?;
                self.network.quantize(reals, quantizer)?
            }
        };
        Ok(signal.at(node, Some(quantizer)))
    }

    fn clip(&mut self, signal: Signal, step: &str, [low, high]: [f64; 2]) -> Result<Signal> {
        ensure!(low <= high, "it clips to {low}..{high}, which is empty");
        let is_relu = (low, high) == (0.0, f64::INFINITY);
        let clipped = match signal.codes {
            Some(codes) if is_relu || self.integer_engine.is_some() => {
                let shape = self.network.shape(signal.node);
                let is_interleaved =
                    signal.is_channels_last && !signal.is_flat && shape.channels > 1 && shape.pixels() > 1;
                ensure!(
                    is_relu || !is_interleaved || self.integer_engine != Some(Engine::Qnnpack),
                    "on qnnpack, PyTorch's clamp puts a convolution's outputs in the wrong order: use ReLU"
                );
                let [low, high] = [low, high].map(|end| kernels::whole(codes).code(end as f32));
                let reach = Quantizer { low: codes.low.clamp(low, high), high: codes.high.clamp(low, high), ..codes };
                let node = if reach == codes {
                    signal.node
                } else {
                    self.network.clip_codes(signal.node, step, reach.low, reach.high)?
                };
                signal.at(node, Some(reach))
            }
            _ => {
                let reals = self.reals(signal)?;
                signal.at(self.network.follow(reals, step, Op::Activation(Activation::Clip { low, high }))?, None)
            }
        };
        let slot = if is_relu { Slot::Shared } else { Slot::Clip };
        let quantizer = self.quantizers.take(slot, &self.last_weighted, signal.codes)?;
        self.requantize(Signal { is_movable: signal.is_movable && is_relu, ..clipped }, quantizer, false)
    }

    fn curve(&mut self, signal: Signal, step: &str, activation: Activation, slot: Slot) -> Result<Signal> {
        let signal = Signal { is_movable: false, ..signal };
        let (Some(engine), Some(input)) = (self.integer_engine, signal.codes) else {
            let reals = self.reals(signal)?;
            let activated = signal.at(self.network.follow(reals, step, Op::Activation(activation))?, None);
            return if self.integer_engine.is_some() { Ok(activated) } else { self.observe(activated, slot, false) };
        };
        let byte = |scale, zero| Quantizer { scale, zero, low: 0, high: 255, rounding: Rounding::Reciprocal };
        let output = match activation {
            Activation::Sigmoid => byte(1.0 / 256.0, 0),
            Activation::Tanh => byte(1.0 / 128.0, 128),
            _ => {
                self.quantizers.take(slot, &self.last_weighted, signal.codes)?.unwrap_or(byte(input.scale, input.zero))
            }
        };
        let table = kernels::torch_activation(engine, input, activation, output);
        Ok(signal.at(self.network.follow(signal.node, step, Op::Table(table))?, Some(output)))
    }

    fn max_pool(&mut self, signal: Signal, window: Window) -> Result<Signal> {
        self.ensure_image(signal)?;
        let name = self.network.number("pool");
        let node = self.network.push(&name, Op::MaxPool(window), &[signal.node])?;
        self.observe(Signal { node, ..signal }, Slot::Shared, false)
    }

    fn average(
        &mut self,
        signal: Signal,
        window: Window,
        mut count_padding: bool,
        is_adaptive: bool,
    ) -> Result<Signal> {
        self.ensure_image(signal)?;
        let pooled = match (self.integer_engine, signal.codes) {
            _ if window.taps() == 1 && window.stride == [1; 2] => signal,
            (Some(engine), Some(codes)) => {
                let is_planar = !signal.is_channels_last && self.network.shape(signal.node).channels > 1;
                let is_global = window == Window::covering(self.network.shape(signal.node));
                let rule = if engine == Engine::Qnnpack && !window.ceil && (is_global || !is_adaptive) {
                    count_padding = true;
                    PoolRule::ScaledSum
                } else if is_planar {
                    ensure!(!is_adaptive, "an adaptive pool is supported only after a quantized convolution");
                    PoolRule::ShiftThenRound
                } else {
                    PoolRule::RoundThenShift
                };
                let pool = IntPool { window, count_padding, rule, input: codes, output: kernels::whole(codes) };
                let name = self.network.number("pool");
                Signal {
                    node: self.network.push(&name, Op::IntPool(pool), &[signal.node])?,
                    is_movable: false,
                    ..signal
                }
            }
            _ => {
                let (name, reals) = (self.network.number("pool"), self.reals(signal)?);
                let node = self.network.push(&name, Op::AvgPool { window, count_padding }, &[reals])?;
                Signal { is_movable: false, ..signal.at(node, None) }
            }
        };
        let quantizer = self.quantizers.take(Slot::Shared, &self.last_weighted, signal.codes)?;
        self.requantize(pooled, quantizer, false)
    }

    fn subsample(&mut self, signal: Signal, stride: usize, padding: usize) -> Result<Signal> {
        self.ensure_image(signal)?;
        ensure!(stride > 0, "its step must be at least 1");
        ensure!(padding <= 1 << 12, "it pads with too many channels");
        let input = self.network.shape(signal.node);
        let shape =
            Shape::new(input.channels + 2 * padding, input.height.div_ceil(stride), input.width.div_ceil(stride));
        let source = |index: usize| {
            let (pixel, channel) = (index / shape.channels, (index % shape.channels).checked_sub(padding)?);
            let pixel = pixel / shape.width * stride * input.width + pixel % shape.width * stride;
            (channel < input.channels).then_some((pixel * input.channels + channel) as u32)
        };
        // A gathered zero is the number 0, so codes go through the reals unless that is their zero point.
        let kept = signal.codes.filter(|codes| codes.zero == 0 && codes.low == 0);
        let from = if kept.is_some() { signal.node } else { self.reals(signal)? };
        let name = self.network.number("shortcut");
        let node =
            self.network.push(&name, Op::Gather { sources: (0..shape.len()).map(source).collect(), shape }, &[from])?;
        let own = self.quantizers.take(Slot::Subsample, &self.last_weighted, signal.codes)?;
        let restored = signal.codes.filter(|_| self.integer_engine.is_some()).map(kernels::whole);

        self.requantize(signal.at(node, kept), own.or(restored), false)
    }

    fn add(&mut self, a: Signal, b: Signal, module: Option<&str>, rest: &mut &[Layer]) -> Result<Signal> {
        ensure!(
            a.is_flat == b.is_flat || self.network.shape(a.node).pixels() == 1,
            "only one of its branches is flattened"
        );
        let (name, relu) = (self.network.number("add"), take_relu(rest));
        let sum = Signal { is_movable: false, ..a };
        let is_float = self.integer_engine.is_some() && a.codes.is_none() && b.codes.is_none();
        let output = match module {
            _ if is_float => None,
            Some(module) if self.quantizers.exist() => self.quantizers.named(&self.prefix(module))?,
            _ => self.quantizers.take(Slot::Add, &self.last_weighted, None)?,
        };
        if let (Some(engine), Some(output)) = (self.integer_engine, output) {
            let (first, second) = a.codes.zip(b.codes).context("only one of its branches is quantized")?;
            let output = rectified(output, relu);
            let table = kernels::add(engine, first, second, output)?;
            return Ok(sum.at(self.network.push(&name, Op::Table(table), &[a.node, b.node])?, Some(output)));
        }
        let [a, b] = [a, b].map(|branch| {
            let reals = self.reals(branch)?;
            if branch.is_flat { self.network.flatten(reals) } else { Ok(reals) }
        });
        let node = self.network.push(&name, Op::Add, &[a?, b?])?;
        self.requantize(sum.at(node, None), output, relu)
    }

    pub fn ensure_image(&self, signal: Signal) -> Result<()> {
        ensure!(!signal.is_flat, "it needs an image, but comes after \"flatten\" or a linear layer");
        Ok(())
    }
}

/// Takes a ReLU that comes next, to fuse it with the layer before.
pub fn take_relu(rest: &mut &[Layer]) -> bool {
    rest.first() == Some(&Layer::Word(Word::Relu)) && rest.split_off_first().is_some()
}

/// Zero is a code, so a ReLU before or after a quantizer only raises its lowest code.
pub fn rectified(quantizer: Quantizer, relu: bool) -> Quantizer {
    Quantizer { low: if relu { quantizer.zero } else { quantizer.low }, ..quantizer }
}
