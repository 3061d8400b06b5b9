//! A state dict: tensors by name, with a record of which have been read.

use std::{borrow::Cow, cell::Cell, collections::HashMap};

use anyhow::{Context, Result, bail, ensure};

use super::storage::Bytes;
use crate::import::tensor::{self, Element};

/// A view of a storage. Nothing is decoded until it is asked for.
#[derive(Clone)]
pub struct Tensor<'a> {
    pub element: Element,
    pub shape: Vec<usize>,
    storage: Bytes<'a>,
    offset: usize,
    strides: Vec<usize>,
    pub quantization: Option<Quantization>,
}

/// One scale and zero point, or one for each index of the first axis.
#[derive(Clone)]
pub struct Quantization {
    pub scales: Vec<f32>,
    pub zeros: Vec<i32>,
    pub is_per_channel: bool,
}

impl<'a> Tensor<'a> {
    /// The offset and the strides count values. Without strides, the values are in order.
    pub fn new(
        element: Element,
        shape: Vec<usize>,
        storage: Bytes<'a>,
        offset: usize,
        strides: Option<Vec<usize>>,
    ) -> Result<Self> {
        let (count, available) = (tensor::count(&shape)?, storage.len() / element.size());
        let strides = strides.unwrap_or_else(|| packed_strides(&shape));
        ensure!(strides.len() == shape.len(), "its strides do not match its shape");
        let reach = |(&size, &stride): (&usize, &usize)| size.saturating_sub(1).saturating_mul(stride);
        let last = shape.iter().zip(&strides).map(reach).fold(offset, usize::saturating_add);
        ensure!(
            count == 0 || last < available && count <= available.max(1 << 16),
            "its shape {shape:?} claims more values than the {available} that its storage holds"
        );
        Ok(Self { element, shape, storage, offset, strides, quantization: None })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The values in order, whatever the strides.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let size = self.element.size();
        if self.len() == 0 {
            return Cow::default();
        }
        let data = &self.storage[self.offset * size..];
        let mut axes = self.shape.iter().zip(&self.strides).zip(packed_strides(&self.shape));
        if axes.all(|((&size, &stride), packed)| size == 1 || stride == packed) {
            return data[..self.len() * size].into();
        }
        let mut places = vec![0];
        for (&count, &stride) in self.shape.iter().zip(&self.strides).skip(1) {
            places =
                places.iter().flat_map(|first| (0..count).map(move |index| first + index * stride * size)).collect();
        }
        let places: Vec<_> = places.into_iter().flat_map(|first| first..first + size).collect();
        let mut bytes = Vec::with_capacity(self.len() * size);
        for index in 0..self.shape[0] {
            let row = &data[index * self.strides[0] * size..];
            bytes.extend(places.iter().map(|&place| row[place]));
        }
        bytes.into()
    }

    pub fn doubles(&self) -> Result<Vec<f64>> {
        self.element.doubles(&self.bytes())
    }

    /// Finite values, dequantized if need be.
    fn floats(&self) -> Result<Vec<f32>> {
        let mut values = self.element.floats(&self.bytes())?;
        if let Some(Quantization { scales, zeros, .. }) = &self.quantization {
            let size = (values.len() / scales.len()).max(1);
            for ((row, scale), &zero) in values.chunks_mut(size).zip(scales).zip(zeros) {
                row.iter_mut().for_each(|code| *code = (*code - zero as f32) * scale);
            }
        }
        ensure!(values.iter().fold(true, |all, value| all & value.is_finite()), "it holds NaN or infinite values");
        Ok(values)
    }
}

fn packed_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

#[derive(Default)]
pub struct StateDict<'a> {
    tensors: Vec<(String, Tensor<'a>, Cell<bool>)>,
    index: HashMap<String, usize>,
    /// A pickled module's settings, such as `conv1.stride`.
    pub settings: HashMap<String, Vec<f64>>,
}

impl<'a> StateDict<'a> {
    pub fn insert(&mut self, name: String, tensor: Tensor<'a>) -> Result<()> {
        const MOST_TENSORS: usize = 1 << 15;
        ensure!(self.tensors.len() < MOST_TENSORS, "it has more than the limit of {MOST_TENSORS} tensors");
        ensure!(self.index.insert(name.clone(), self.tensors.len()).is_none(), "two tensors are named `{name}`");
        self.tensors.push((name, tensor, Cell::new(false)));
        Ok(())
    }

    /// Keeps only the tensors under a prefix, and takes it off their names.
    pub fn narrow(self, prefix: &str) -> Result<Self> {
        let inner = |name: &str| Some(name.strip_prefix(prefix)?.strip_prefix('.')?.to_owned());
        let settings = self.settings.into_iter().filter_map(|(name, value)| Some((inner(&name)?, value))).collect();
        let mut narrowed = Self { settings, ..Self::default() };
        for (name, tensor) in self.tensors.into_iter().filter_map(|(name, tensor, _)| Some((inner(&name)?, tensor))) {
            narrowed.insert(name, tensor)?;
        }
        Ok(narrowed)
    }

    /// In the file's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.iter().map(|(name, ..)| name.as_str())
    }

    /// The prefix and the weight of each layer that has one, in the file's order.
    pub fn weighted_layers(&self) -> impl Iterator<Item = (&str, &Tensor<'a>)> {
        self.tensors.iter().filter_map(|(name, tensor, _)| Some((weight_owner(name)?, tensor)))
    }

    /// Looks at a tensor without counting it as used.
    pub fn peek(&self, layer: &str, name: &str) -> Option<&Tensor<'a>> {
        self.index.get(&join(layer, name)).map(|&index| &self.tensors[index].1)
    }

    pub fn has(&self, layer: &str, name: &str) -> bool {
        self.peek(layer, name).is_some()
    }

    pub fn take(&self, layer: &str, name: &str) -> Option<&Tensor<'a>> {
        let (_, tensor, is_used) = &self.tensors[*self.index.get(&join(layer, name))?];
        is_used.set(true);
        Some(tensor)
    }

    /// Counts everything under a prefix as used.
    pub fn take_all(&self, prefix: &str) {
        let is_under = |name: &str| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.'));
        self.tensors.iter().filter(|(name, ..)| is_under(name)).for_each(|(.., is_used)| is_used.set(true));
    }

    /// A tensor's shape and values, after any pruning mask.
    pub fn parameter(&self, layer: &str, name: &str) -> Result<Option<(&[usize], Vec<f32>)>> {
        let read = |name: &str| {
            let Some(tensor) = self.take(layer, name) else { return Ok(None) };
            let values = tensor.floats().with_context(|| format!("the tensor `{}`", join(layer, name)))?;
            anyhow::Ok(Some((&tensor.shape[..], values)))
        };
        let pruned = [format!("{name}_orig"), format!("{name}_mask")];
        let sparsified = [format!("parametrizations.{name}.original"), format!("parametrizations.{name}.0.mask")];
        for [original, mask] in [pruned, sparsified] {
            if let Some((shape, mut values)) = read(&original)? {
                let (_, mask) = read(&mask)?
                    .filter(|(mask_shape, _)| *mask_shape == shape)
                    .with_context(|| format!("`{}` has no `{mask}` of its shape", join(layer, &original)))?;
                values.iter_mut().zip(mask).for_each(|(value, mask)| *value *= mask);
                return Ok(Some((shape, values)));
            }
        }
        read(name)
    }

    /// A vector that has one value for each of `count` channels.
    pub fn per_channel(&self, layer: &str, name: &str, count: usize) -> Result<Option<Vec<f32>>> {
        let Some((shape, values)) = self.parameter(layer, name)? else { return Ok(None) };
        ensure!(shape == [count], "`{}` has the shape {shape:?}, but there are {count} channels", join(layer, name));
        Ok(Some(values))
    }

    pub fn scalar(&self, layer: &str, name: &str) -> Result<f64> {
        let tensor = self.take(layer, name).with_context(|| format!("`{}` is missing", join(layer, name)))?;
        ensure!(tensor.len() == 1, "`{}` is not a single number", join(layer, name));
        Ok(tensor.doubles()?[0])
    }

    /// A tensor that no layer read may be a layer that the list forgot.
    pub fn ensure_all_used(&self) -> Result<()> {
        const COUNTERS: [&str; 4] = ["num_batches_tracked", "n_averaged", "total_ops", "total_params"];
        let is_counter = |name: &str| COUNTERS.contains(&last_part(name));
        let unused = self.tensors.iter().filter(|(name, _, is_used)| !is_used.get() && !is_counter(name));
        let unused: Vec<_> = unused.map(|(name, ..)| name.as_str()).collect();
        if !unused.is_empty() {
            bail!("the layer list leaves these tensors unused: {}", some_of(&unused));
        }
        Ok(())
    }
}

/// The layer whose weight this is.
pub fn weight_owner(name: &str) -> Option<&str> {
    let endings = ["parametrizations.weight.original", "weight_orig", "weight"];
    let owner = endings.into_iter().find_map(|ending| name.strip_suffix(ending))?;
    if owner.is_empty() { Some(owner) } else { owner.strip_suffix('.') }
}

pub fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() || name.is_empty() { format!("{prefix}{name}") } else { format!("{prefix}.{name}") }
}

pub fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

pub fn parent(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// The first few names, for a message.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{}`", name.as_ref())).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
