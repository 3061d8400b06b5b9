//! The stored tensors of a program, and the operators that make weights of them.

use std::{borrow::Cow, collections::HashMap, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use ndarray::Zip;

use super::{
    call::Call,
    program::Stored,
    schema::{self, Payloads},
};
use crate::{
    graph::Precision,
    import::{
        archive::Archive,
        lowering::signal::{Array, broadcast_dims, ensure_size},
        torch::{Bytes, Tensor, dequantize_blocks, read_tensor},
    },
};

/// A tensor that does not depend on the model's input.
#[derive(Clone)]
pub struct Constant<'a> {
    /// Its name in the model's state dict, or that of the tensor it was made from.
    pub name: Rc<str>,
    pub values: Array<f32>,
    /// Given if a dequantizer made it.
    pub codes: Option<Rc<Codes>>,
    /// Given for one of torchao's tensors, whose parts the graph may ask for.
    pub packed: Option<Tensor<'a>>,
}

/// Weights as they were before their dequantizer, with a scale and a zero point for each output channel.
pub struct Codes {
    pub values: Array<f32>,
    pub scales: Vec<f32>,
    pub zeros: Vec<i32>,
}

impl<'a> Constant<'a> {
    fn of(name: Rc<str>, tensor: Tensor<'a>) -> Result<Self> {
        let values = Array::from_shape_vec(&tensor.shape[..], tensor.floats()?)?;
        Ok(Self { name, values, codes: None, packed: tensor.packed.is_some().then_some(tensor) })
    }

    pub fn number(value: f64) -> Self {
        Self { name: "".into(), values: Array::from_elem(&[][..], value as f32), codes: None, packed: None }
    }

    /// Other values under the same name.
    pub fn with(&self, values: Array<f32>) -> Self {
        Self { name: self.name.clone(), values, codes: None, packed: None }
    }

    pub fn rounded(&self, precision: Precision) -> Self {
        match precision {
            Precision::Float32 | Precision::Float64 => self.clone(),
            _ => self.with(self.values.mapv(|value| precision.round(value.into()) as f32).into_shared()),
        }
    }

    /// One value for each of `count` channels.
    pub fn per_channel(&self, count: usize) -> Result<Vec<f32>> {
        ensure!([1, count].contains(&self.values.len()), "`{}` does not match {count} channels", self.name);
        Ok(self.values.iter().copied().cycle().take(count).collect())
    }

    pub fn combined(&self, other: &Self, operation: fn(f32, f32) -> f32) -> Result<Self> {
        let dims = broadcast_dims(self.values.shape(), other.values.shape())?;
        ensure_size(&dims)?;
        let own = self.values.broadcast(dims).context("its shapes do not broadcast")?;
        Ok(self.with(Zip::from(own).and_broadcast(&other.values).map_collect(|&a, &b| operation(a, b)).into_shared()))
    }

    /// A part of one of torchao's tensors.
    pub fn part(&self, call: &Call) -> Result<Self> {
        let attribute = call.text("attr").unwrap_or_default();
        let part = self.packed.as_ref().and_then(|tensor| tensor.part(attribute));
        Self::of(self.name.clone(), part.with_context(|| format!("`{}` has no `{attribute}`", self.name))?)
    }

    /// torchao's dequantizer, which has a scale for each block.
    pub fn dequantized_by_blocks(&self, call: &Call, scales: &Self, zeros: Option<&Self>) -> Result<Self> {
        call.skip(&["input_dtype", "quant_min", "quant_max", "output_dtype"]);
        let block: Vec<_> = call.ints("block_size")?.into_iter().map(|size| size as usize).collect();
        let flat = |constant: &Self| constant.values.iter().copied().collect::<Vec<_>>();
        let values =
            dequantize_blocks(self.values.shape(), &block, flat(self), &flat(scales), zeros.map(flat).as_deref())?;
        Ok(self.with(Array::from_shape_vec(self.values.shape(), values)?))
    }

    /// One of PT2E's quantizers or dequantizers. `by_channel` has its scales and zero points, if they are tensors.
    pub fn through_quantizer(&self, call: &Call, by_channel: [Option<Self>; 2]) -> Result<Self> {
        let (low, high) = (call.needed("quant_min")? as f32, call.needed("quant_max")? as f32);
        let (axis, scales, zeros) = match by_channel {
            [Some(scales), zeros] => {
                (call.axis("axis", 0, self.values.ndim())?, scales, zeros.unwrap_or(Self::number(0.0)))
            }
            _ => (0, Self::number(call.needed("scale")?), Self::number(call.needed("zero_point")?)),
        };
        ensure!(low <= high, "it has no codes");
        let count = self.values.shape().get(axis).copied().unwrap_or(1);
        let (scales, zeros) = (scales.per_channel(count)?, zeros.per_channel(count)?);
        let mut dims = vec![1; self.values.ndim()];
        dims.iter_mut().skip(axis).take(1).for_each(|size| *size = count);
        let [scale_of, zero_of] = [&scales, &zeros].map(|numbers| Array::from_shape_vec(&dims[..], numbers.clone()));
        let (scale_of, zero_of) = (scale_of?, zero_of?);
        let values = Zip::from(&self.values).and_broadcast(&scale_of).and_broadcast(&zero_of);
        if !call.node.operator().contains("dequantize") {
            let code = |value: &f32, scale: &f32, zero: &f32| {
                ((value * scale.recip()).round_ties_even() + zero).clamp(low, high)
            };
            return Ok(self.with(values.map_collect(code).into_shared()));
        }
        let values = values.map_collect(|code, scale, zero| (code - zero) * scale).into_shared();
        let codes =
            Codes { values: self.values.clone(), scales, zeros: zeros.iter().map(|&zero| zero as i32).collect() };
        Ok(Self { codes: (axis == 0).then(|| Rc::new(codes)), ..self.with(values) })
    }
}

/// Reads stored tensors as the graph asks for them. PT2E leaves the float weights in the file, unused.
pub struct Store<'a> {
    archive: Archive<'a>,
    weights: Payloads,
    constants: Payloads,
    entries: HashMap<String, Bytes<'a>>,
}

impl<'a> Store<'a> {
    pub fn open(mut archive: Archive<'a>) -> Result<Self> {
        let weights = schema::read(&mut archive, "data/weights/model_weights_config.json")?;
        let constants = schema::read(&mut archive, "data/constants/model_constants_config.json")?;
        Ok(Self { archive, weights, constants, entries: HashMap::new() })
    }

    pub fn get(&mut self, stored: &Stored) -> Result<Constant<'a>> {
        let (Stored::Weight(name) | Stored::Constant(name)) = *stored;
        self.tensor(stored)
            .and_then(|tensor| Constant::of(name.into(), tensor))
            .with_context(|| format!("the tensor `{name}`"))
    }

    pub fn tensor(&mut self, stored: &Stored) -> Result<Tensor<'a>> {
        let (folder, payload) = match *stored {
            Stored::Weight(name) => ("weights", self.weights.config.get(name)),
            Stored::Constant(name) => ("constants", self.constants.config.get(name)),
        };
        let payload = payload.context("the file does not hold it")?;
        let path = format!("data/{folder}/{}", payload.path_name);
        let bytes = match self.entries.get(&path) {
            Some(bytes) => bytes.clone(),
            None => Rc::new(self.archive.entry(&path)?),
        };
        self.entries.insert(path, bytes.clone());
        match (&payload.tensor_meta, payload.use_pickle) {
            (_, true) => match *bytes {
                Cow::Borrowed(in_file) => read_tensor(in_file),
                Cow::Owned(ref unpacked) => Ok(read_tensor(unpacked)?.detached()),
            },
            (Some(meta), false) => {
                let (offset, strides) = meta.layout()?;
                Tensor::new(meta.element()?, meta.sizes()?, bytes, offset, Some(strides))
            }
            (None, false) => bail!("the file does not describe it"),
        }
    }
}
