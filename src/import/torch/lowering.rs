//! Lowers the steps of a layer list, once their quantizers have been placed.

use anyhow::{Context, Result, bail, ensure};

use super::{
    kernels,
    memory::Memory,
    placement::{Place, Reads},
    shapes::{image, part_of, pool_window, sides_of},
    steps::{Step, Steps},
    stored::Locator,
    weighted::WeightedLayers,
};
use crate::{
    graph::{Activation, Quantizer, Window},
    import::{
        engine::Engine,
        layers::{Layer, Word},
        lowering::{
            kernels::{add, multiply, whole},
            network::{Network, adaptive_window},
            operators::{Average, Fill, step_name},
            signal::{Layout::ChannelsFirst, Signal, shuffled_channels},
        },
    },
};

/// A step's result, as each kind of reader sees it.
struct Value {
    quantized: Signal,
    float: Signal,
    memory: Memory,
}

pub struct Lowering<'s> {
    pub network: Network,
    pub weighted: WeightedLayers<'s>,
    pub locator: Locator<'s>,
}

impl Lowering<'_> {
    /// Returns the last step's result.
    pub fn run(&mut self, steps: &Steps, places: &[Place], input: Signal) -> Result<Signal> {
        let mut values: Vec<Value> = Vec::new();
        for (step, &place) in steps.all.iter().zip(places) {
            let read = |&input: &usize| match place.reads {
                Reads::Quantized => values[input].quantized.clone(),
                Reads::Float => values[input].float.clone(),
            };
            let mut inputs: Vec<_> = step.inputs.iter().map(read).collect();
            inputs.extend(step.layer.is_none().then(|| input.clone()));
            let memories: Vec<_> = step.inputs.iter().map(|&input| values[input].memory).collect();
            let shape = self.network.shape(inputs[0].node);
            let value = self.step(step, place, &inputs, &memories);
            values.push(value.with_context(|| format!("at {}, on an input of {shape}", step.describe()))?);
            if let Some(operands) = self.locator.operands(steps, values.len() - 1) {
                self.network.storage.locate_last(operands);
            }
        }
        Ok(values.pop().map_or(input, |last| last.quantized))
    }

    fn step(&mut self, step: &Step, place: Place, inputs: &[Signal], memories: &[Memory]) -> Result<Value> {
        if let (Some(Layer::Residual { .. }), [body, shortcut]) = (step.layer, inputs) {
            ensure!(body.dims() == shortcut.dims(), "its branches give {:?} and {:?}", body.dims(), shortcut.dims());
        }
        let engine = self.weighted.integer_engine.filter(|_| place.reads == Reads::Quantized);
        // Zero is a code, so a ReLU before or after a quantizer only raises its lowest code.
        let output =
            place.quantizer.map(|own| Quantizer { low: if step.has_relu { own.zero } else { own.low }, ..own });
        let result = match (step.layer, engine) {
            (None, _) => inputs[0].clone(),
            (Some(layer), _) if step.commutes_with_quantizers() => self.rearrange(layer, &inputs[0])?,
            (Some(layer), Some(engine)) => {
                self.on_codes(step, layer, engine, inputs, Memory::shared(memories), output)?
            }
            (Some(layer), None) => self.on_reals(step, layer, inputs)?,
        };
        let float = match step.has_relu && engine.is_none() {
            true => self.network.activate(&result, Activation::RELU)?,
            false => result.clone(),
        };
        let quantized = match output {
            Some(output) => self.network.codes(&result, output)?,
            None => float.clone(),
        };
        let memory = Memory::after(step, engine, memories, inputs[0].dims().len());
        Ok(Value { float: if place.reads == Reads::Quantized { quantized.clone() } else { float }, quantized, memory })
    }

    /// The layers that only pick among their input's values and zero, be those codes or reals.
    fn rearrange(&mut self, layer: &Layer, input: &Signal) -> Result<Signal> {
        let (network, rank) = (&mut self.network, input.dims().len());
        match layer {
            Layer::Word(Word::Relu) => network.activate(input, Activation::RELU),
            Layer::Word(Word::Flatten) => input.reshaped(&[1, input.view.len()]),
            Layer::Word(Word::GlobalMaxPool) => network.max_pool(input, ChannelsFirst, Window::covering(image(input)?)),
            Layer::MaxPool { pool, dilation } => {
                image(input)?;
                network.max_pool(input, ChannelsFirst, pool_window(pool, *dilation, rank)?)
            }
            Layer::Split { parts, part } => input.selected(1, &part_of(parts, *part, input.dims()[1])?),
            &Layer::ChannelShuffle(groups) => input.selected(1, &shuffled_channels(input.dims()[1], groups)?),
            Layer::Upsample(factors) => {
                ensure!(!factors.contains(&0), "its factor must be at least 1");
                image(input)?;
                (2..rank).zip(&factors[4 - rank..]).try_fold(input.clone(), |signal, (axis, &factor)| {
                    signal.resized(axis, signal.dims()[axis].saturating_mul(factor), |index| index / factor)
                })
            }
            &Layer::Subsample { stride, pad_channels } => {
                ensure!(stride > 0, "its step must be at least 1");
                image(input)?;
                let kept = (2..rank).try_fold(input.clone(), |signal, axis| {
                    signal.resized(axis, signal.dims()[axis].div_ceil(stride), |index| index * stride)
                })?;
                let mut amounts = vec![[0; 2]; rank];
                amounts[1] = [pad_channels; 2];
                network.pad_keeping_codes(&kept, &amounts, Fill::Constant(0.0))
            }
            Layer::Pad { sides, .. } => network.pad_keeping_codes(input, &sides_of(*sides, rank), Fill::Constant(0.0)),
            _ => Ok(input.clone()),
        }
    }

    fn on_reals(&mut self, step: &Step, layer: &Layer, inputs: &[Signal]) -> Result<Signal> {
        let (network, input) = (&mut self.network, &inputs[0]);
        match layer {
            Layer::Conv { .. } | Layer::Linear { .. } => self.weighted.float_layer(network, step, input),
            Layer::BatchNorm { .. } => self.weighted.batch_norm(network, step, input),
            Layer::Residual { .. } => network.add(input, &inputs[1]),
            Layer::Multiply { .. } => network.multiply(input, &gate(input, &inputs[1])?),
            Layer::Concat { .. } => network.concat(inputs, 1),
            &Layer::Pad { sides, value } => {
                network.pad(input, &sides_of(sides, input.dims().len()), Fill::Constant(value))
            }
            _ => match average(layer, input)? {
                Some(average) => network.average_pool(input, ChannelsFirst, average),
                None => network.activate(input, activation(layer)?),
            },
        }
    }

    /// `output` is the step's own quantizer, if it has one.
    fn on_codes(
        &mut self,
        step: &Step,
        layer: &Layer,
        engine: Engine,
        inputs: &[Signal],
        memory: Memory,
        output: Option<Quantizer>,
    ) -> Result<Signal> {
        let (network, input) = (&mut self.network, &inputs[0]);
        let codes = input.quantizer()?;
        let output = output.unwrap_or(whole(codes));
        match layer {
            Layer::Conv { .. } | Layer::Linear { .. } => {
                self.weighted.integer_layer(network, step, engine, input, output)
            }
            Layer::Residual { .. } => {
                network.combine_codes([input, &inputs[1]], "add", output, |a, b| add(engine, a, b, output))
            }
            Layer::Multiply { .. } => {
                let kernel = |a, b| multiply(engine, a, b, output);
                network.combine_codes([input, &gate(input, &inputs[1])?], "product", output, kernel)
            }
            Layer::Concat { .. } => {
                let requantized = |part: &Signal| match part.quantizer()? {
                    own if (own.scale, own.zero) == (output.scale, output.zero) => Ok(part.clone()),
                    own => network.look_up(part, "requantize", kernels::concatenated(own, memory, output), output),
                };
                let parts: Result<Vec<_>> = inputs.iter().map(requantized).collect();
                let joined = network.concat(&parts?, 1)?;
                network.codes(&joined, output)
            }
            &Layer::Pad { sides, value } => {
                network.pad_keeping_codes(input, &sides_of(sides, input.dims().len()), Fill::Constant(value))
            }
            _ => match average(layer, input)? {
                Some(average) if average.is_identity() => Ok(input.clone()),
                Some(average) => {
                    let memory = if has_layout(input) { memory } else { Memory::ChannelsLast };
                    let (average, rule) = kernels::average(engine, layer, average, image(input)?, memory, codes)?;
                    network.average_codes(input, ChannelsFirst, average, rule, codes)
                }
                None => self.activate_codes(activation(layer)?, engine, input, memory, output),
            },
        }
    }

    fn activate_codes(
        &mut self,
        activation: Activation,
        engine: Engine,
        input: &Signal,
        memory: Memory,
        output: Quantizer,
    ) -> Result<Signal> {
        let codes = input.quantizer()?;
        let Activation::Clip { low, high } = activation else {
            let output = kernels::fixed_output(activation).unwrap_or(output);
            let table = kernels::activation(engine, codes, activation, output);
            return self.network.look_up(input, step_name(activation), table, output);
        };
        ensure!(
            engine != Engine::Qnnpack || !has_layout(input) || memory == Memory::Planar,
            "on qnnpack, PyTorch's clamp puts a convolution's outputs in the wrong order: use ReLU"
        );
        let [low, high] = [low, high].map(|end| codes.value(whole(codes).code(end as f32)).into());
        self.network.activate(input, Activation::Clip { low, high })
    }
}

/// Whether storing the channels first or last makes a difference.
fn has_layout(input: &Signal) -> bool {
    image(input).is_ok_and(|shape| shape.channels > 1 && shape.pixels() > 1)
}

/// A gate that ends in a linear layer gives a vector, which `forward` views as one pixel.
fn gate(input: &Signal, gate: &Signal) -> Result<Signal> {
    let mut dims = gate.dims().to_vec();
    dims.resize(dims.len().max(input.dims().len()), 1);
    gate.reshaped(&dims)
}

fn average(layer: &Layer, input: &Signal) -> Result<Option<Average>> {
    let (window, count_padding) = match layer {
        Layer::AvgPool { pool, count_include_pad } => {
            image(input)?;
            (pool_window(pool, [1; 2], input.dims().len())?, *count_include_pad)
        }
        Layer::Word(Word::GlobalAvgPool) => (Window::covering(image(input)?), true),
        &Layer::AdaptiveAvgPool([rows, columns]) => {
            let rows = if input.dims().len() == 3 { 1 } else { rows };
            (adaptive_window(image(input)?, [rows, columns])?, true)
        }
        _ => return Ok(None),
    };
    Ok(Some(Average { window, count_padding }))
}

fn activation(layer: &Layer) -> Result<Activation> {
    Ok(match *layer {
        Layer::Word(Word::Relu6) => Activation::RELU6,
        Layer::Hardtanh([low, high]) => Activation::Clip { low, high },
        Layer::LeakyRelu(slope) => Activation::LeakyRelu(slope),
        Layer::Word(Word::Tanh) => Activation::Tanh,
        Layer::Word(Word::Sigmoid) => Activation::Sigmoid,
        Layer::Word(Word::Hardswish) => Activation::HardSwish,
        Layer::Word(Word::Hardsigmoid) => Activation::HardSigmoid,
        Layer::Word(Word::Silu) => Activation::Silu,
        Layer::Word(Word::Gelu) => Activation::Gelu,
        Layer::Word(Word::GeluTanh) => Activation::GeluTanh,
        _ => bail!("it can only be the last layer"),
    })
}
