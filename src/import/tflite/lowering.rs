//! The state of a file while it is lowered, and the operands that an operator can ask it for.

use std::{cell::Cell, collections::HashMap};

use anyhow::{Context, Result, bail, ensure};

use super::{
    file::{File, Operator, Options, Tensor},
    kernels::{Lanes, clamped},
};
use crate::{
    graph::{Activation, Quantizer, Rounding},
    import::{
        engine::Engine,
        lowering::{
            network::Network,
            signal::{Array, SharedViews, Signal},
        },
    },
};

pub struct Lowering<'a> {
    pub file: &'a File<'a>,
    pub network: Network,
    /// The user's choice. It matters only to operators on codes.
    pub chosen: Engine,
    /// The same, whatever its release.
    pub engine: Engine,
    /// For each tensor, the operator that makes it.
    pub producers: Vec<Option<&'a Operator<'a>>>,
    /// The values of the integer tensors that the file computes from shapes.
    pub sizes: HashMap<usize, Vec<i64>>,
    signals: Vec<Option<Signal>>,
    views: SharedViews,
    /// How many more values may be read or viewed, so that a small file cannot fill the memory.
    room: Cell<usize>,
}

impl<'a> Lowering<'a> {
    pub fn new(file: &'a File<'a>, file_bytes: usize, network: Network, chosen: Engine) -> Result<Self> {
        let mut producers = vec![None; file.tensors.len()];
        for operator in &file.operators {
            for &output in &operator.outputs {
                let is_new = producers[output].is_none() && output != file.input;
                ensure!(is_new, "{} is written twice, which is not supported", file.tensors[output]);
                producers[output] = Some(operator);
            }
        }
        let (signals, room) = (vec![None; file.tensors.len()], Cell::new((1 << 26) + 16 * file_bytes));
        let engine = match chosen {
            Engine::LitertXnnpack24 | Engine::LitertXnnpack25 => Engine::LitertXnnpack,
            other => other,
        };
        Ok(Self {
            file,
            network,
            chosen,
            engine,
            producers,
            sizes: HashMap::new(),
            signals,
            views: SharedViews::default(),
            room,
        })
    }

    fn spend(&self, values: usize) -> Result<()> {
        let left = self.room.get().checked_sub(values);
        self.room.set(left.context("its tensors hold more than the limit of 2²⁶ values plus 16 for each byte")?);
        Ok(())
    }

    /// Gives a tensor its values. Its codes keep their numbers and take the tensor's own scale, as in the runtime.
    pub fn define(&mut self, index: usize, signal: Signal) -> Result<()> {
        let tensor = &self.file.tensors[index];
        self.spend(signal.view.len())?;
        ensure!(tensor.allows(signal.dims()), "it makes {:?}, but {tensor} is {:?}", signal.dims(), tensor.dims);
        let codes = match (signal.codes, quantizer(tensor)?) {
            (Some(reach), Some(Quantizer { scale, zero, .. })) => Some(Quantizer { scale, zero, ..reach }),
            (None, None) => None,
            _ => bail!("it cannot make {tensor}, which is {}, from its inputs", tensor.kind),
        };
        self.signals[index] = Some(self.views.share(Signal { codes, ..signal }));
        Ok(())
    }

    pub fn defined(&self, index: usize) -> Option<&Signal> {
        self.signals[index].as_ref()
    }

    pub fn input(&self, operator: &Operator, place: usize) -> Result<&'a Tensor<'a>> {
        Ok(&self.file.tensors[operator.input(place).with_context(|| format!("it lacks input {}", place + 1))?])
    }

    pub fn output(&self, operator: &Operator) -> &'a Tensor<'a> {
        &self.file.tensors[operator.outputs[0]]
    }

    /// Given if the input depends on the model's.
    pub fn variable(&self, operator: &Operator, place: usize) -> Option<Signal> {
        self.defined(operator.input(place)?).cloned()
    }

    pub fn signal(&self, operator: &Operator, place: usize) -> Result<Signal> {
        let tensor = self.input(operator, place)?;
        self.variable(operator, place).with_context(|| format!("{tensor} does not come from the model's input"))
    }

    /// A constant's stored numbers, or what a `DEQUANTIZE` makes of them.
    pub fn constant(&self, operator: &Operator, place: usize) -> Result<Array<f64>> {
        let tensor = self.input(operator, place)?;
        ensure!(
            self.variable(operator, place).is_none(),
            "the operator {} is not supported where {tensor} depends on the model's input",
            operator.name
        );
        self.spend(tensor.len())?;
        let Some(dequantizer) = operator.input(place).and_then(|index| self.producers[index]) else {
            return tensor.values();
        };
        ensure!(dequantizer.name == "DEQUANTIZE", "{tensor} is computed from shapes, which is not supported here");
        let stored = self.input(dequantizer, 0)?;
        ensure!(stored.dims == tensor.dims, "{stored} and {tensor} differ in shape");
        dequantized(stored)
    }

    pub fn integers(&self, operator: &Operator, place: usize) -> Result<Vec<i64>> {
        if let Some(sizes) = operator.input(place).and_then(|index| self.sizes.get(&index)) {
            return Ok(sizes.clone());
        }
        Ok(self.constant(operator, place)?.iter().map(|&number| number as i64).collect())
    }

    /// The quantizer of the output of an operator that computes, or none if it computes in float32.
    /// Its first `inputs` must be of that same type.
    pub fn computed_output(&self, operator: &Operator, inputs: usize) -> Result<Option<Quantizer>> {
        let output = self.output(operator);
        ensure!(
            output.kind != "uint8",
            "it computes on uint8, as the old converter did: convert the model to int8, which may have uint8 inputs \
             and outputs"
        );
        for place in 0..inputs {
            let input = self.input(operator, place)?;
            ensure!(input.kind == output.kind, "{input} is {}, but its output is {}", input.kind, output.kind);
        }
        quantizer(output)
    }

    /// The output's quantizer, with the codes that the fused activation leaves.
    pub fn activated_output(&self, output: Quantizer, activation: Option<Activation>) -> Result<Quantizer> {
        match activation {
            None => Ok(output),
            Some(Activation::Clip { low, high }) => Ok(clamped(self.engine, output, [low as f32, high as f32])),
            Some(_) => bail!("its fused activation is not supported on codes"),
        }
    }

    /// Applies a fused activation after the operator's own work.
    pub fn activated(&mut self, signal: Signal, activation: Option<Activation>) -> Result<Signal> {
        let activation = match (signal.codes, activation) {
            (_, None) => return Ok(signal),
            (None, Some(activation)) => activation,
            (Some(codes), _) => {
                let kept = self.activated_output(codes, activation)?;
                Activation::Clip { low: kept.value(kept.low).into(), high: kept.value(kept.high).into() }
            }
        };
        self.network.activate(&signal, activation)
    }

    /// Applies a kernel whose vector code takes `run` consecutive values at a time.
    pub fn by_lanes<T>(
        &mut self,
        lanes: Lanes<T>,
        run: usize,
        mut apply: impl FnMut(&mut Network, T) -> Result<Signal>,
    ) -> Result<Signal> {
        let Some((length, tail)) = lanes.tail.filter(|(length, _)| !run.is_multiple_of(*length)) else {
            return apply(&mut self.network, lanes.body);
        };
        let tail = apply(&mut self.network, tail)?;
        if run < length {
            return Ok(tail);
        }
        let (body, dims) = (apply(&mut self.network, lanes.body)?, tail.dims().to_vec());
        let (count, channels) = (tail.view.len(), dims[dims.len() - 1]);
        let both = self.network.concat(&[body, tail], dims.len() - 1)?;
        let source = |index: usize| {
            let is_tail = index % run >= run / length * length;
            index + (index / channels + usize::from(is_tail)) * channels
        };
        both.reshaped(&[2 * count])?.selected(0, &(0..count).map(source).collect::<Vec<_>>())?.reshaped(&dims)
    }
}

/// The quantizer of a tensor of activations, or none for float32. It stores uint8 codes less 128, so
/// that changing between the two types takes no layer.
pub fn quantizer(tensor: &Tensor) -> Result<Option<Quantizer>> {
    let shift = match tensor.kind {
        "float32" => return Ok(None),
        "int8" => 0,
        "uint8" => 128,
        other => bail!("{tensor} is {other}, and activations must be float32, int8 or uint8"),
    };
    let grid = tensor.grid()?;
    ensure!(grid.scales.len() <= 1, "{tensor} is not quantized as a whole");
    let (scale, zero) = grid.scales.first().map_or((1.0, 0), |&scale| (scale, grid.zeros[0] as i32));
    ensure!((-128..128).contains(&(zero - shift)), "the zero point of {tensor} is out of range");
    Ok(Some(Quantizer { scale, zero: zero - shift, low: -128, high: 127, rounding: Rounding::Divide }))
}

/// The float32 values of a constant that is stored in float16 or as codes.
fn dequantized(tensor: &Tensor) -> Result<Array<f64>> {
    let (mut values, grid) = (tensor.values()?, tensor.grid()?);
    if tensor.kind == "float16" {
        return Ok(values);
    }
    let count = grid.scales.len();
    ensure!(count == 1 || tensor.dims.get(grid.axis) == Some(&count), "the scales of {tensor} do not fit it");
    let run: usize = if count == 1 { 1 } else { tensor.dims[grid.axis + 1..].iter().product() };
    for (index, value) in values.iter_mut().enumerate() {
        let channel = index / run % count;
        *value = ((*value as i64 - grid.zeros[channel]) as f32 * grid.scales[channel]).into();
    }
    Ok(values)
}

/// The activation that an option of an operator names.
pub fn fused_activation(options: Options, number: usize) -> Result<Option<Activation>> {
    Ok(Some(match options.get(number, 0u8)? {
        0 => return Ok(None),
        1 => Activation::RELU,
        2 => Activation::Clip { low: -1.0, high: 1.0 },
        3 => Activation::RELU6,
        // The schema also has tanh, which LiteRT's kernels silently leave out.
        other => bail!("its fused activation number {other} is not supported"),
    }))
}
