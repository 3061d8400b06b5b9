//! A state dict: tensors by name, with a record of which have been read.

use std::{cell::Cell, collections::HashMap};

use anyhow::{Context, Result, bail, ensure};

use super::{
    names::{is_within, join, last_part, some_of},
    tensor::Tensor,
};

/// What a layer's weights are called under a sparsifier, under pruning, and as they are.
const WEIGHT_NAMES: [&str; 3] = ["parametrizations.weight.original", "weight_orig", "weight"];

#[derive(Default)]
pub struct StateDict<'a> {
    tensors: Vec<(String, Tensor<'a>, Cell<bool>)>,
    index: HashMap<String, usize>,
    /// The version of each module's class, by its prefix, which `state_dict()` keeps in `_metadata`.
    pub versions: HashMap<String, i64>,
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
        let versions = self.versions.into_iter().filter_map(|(name, value)| Some((inner(&name)?, value))).collect();
        let mut narrowed = Self { versions, ..Self::default() };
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

    /// A layer's weights, whatever mask they have.
    pub fn weight(&self, layer: &str) -> Option<&Tensor<'a>> {
        WEIGHT_NAMES.into_iter().find_map(|name| self.peek(layer, name))
    }

    /// Whether its convolutions run along sequences.
    pub fn is_one_dimensional(&self) -> bool {
        self.weighted_layers().any(|(_, weight)| weight.shape.len() == 3)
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
        self.tensors.iter().filter(|(name, ..)| is_within(name, prefix)).for_each(|(.., is_used)| is_used.set(true));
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

    /// A tensor's only number, without counting it as used.
    pub fn peek_scalar(&self, layer: &str, name: &str) -> Option<f64> {
        Some(self.peek(layer, name).filter(|tensor| tensor.len() == 1)?.doubles().ok()?[0])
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
    let owner = WEIGHT_NAMES.into_iter().find_map(|ending| name.strip_suffix(ending))?;
    if owner.is_empty() { Some(owner) } else { owner.strip_suffix('.') }
}
