//! What each name in a VNN-LIB file stands for.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::term::Term;
use crate::dataset::limits::LARGEST_IMAGE;

/// One value of a network's input, by its place in that network's own flat order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Input {
    /// 0 for the original, and 1 for the variant.
    pub network: usize,
    pub index: usize,
}

struct Tensor<'a> {
    name: &'a str,
    sizes: Vec<usize>,
    /// The network whose input it is, if it is one.
    input_of: Option<usize>,
}

/// Version 1.0 calls the inputs `X_0`, `X_1` and so on, and the outputs `Y_0`. Version 2.0 declares tensors.
#[derive(Default)]
pub(super) struct Names<'a> {
    tensors: HashMap<&'a str, Tensor<'a>>,
    /// The name of each network's input.
    networks: Vec<&'a str>,
}

impl<'a> Names<'a> {
    pub fn declare_network(&mut self, parts: &[Term<'a>]) -> Result<()> {
        let network = self.networks.len();
        ensure!(network < 2, "it declares a third network; the first two are the original and the variant");
        for part in parts {
            match part.call() {
                Some(("declare-input", [Term::Atom(name, None), Term::Atom(kind, Some(sizes)), ..])) => {
                    ensure!(self.networks.len() == network, "a network has a second input, `{name:.40}`");
                    check_type(name, kind)?;
                    self.declare(Tensor { name, sizes: whole_numbers(sizes)?, input_of: Some(network) })?;
                    self.networks.push(name);
                }
                Some((
                    "declare-output" | "declare-hidden",
                    [Term::Atom(name, None), Term::Atom(_, Some(sizes)), ..],
                )) => {
                    self.declare(Tensor { name, sizes: whole_numbers(sizes)?, input_of: None })?;
                }
                Some(("isomorphic-to" | "equal-to", [_])) => {}
                _ => bail!("expected `(declare-input X real [1, 3])` or `(declare-output Y real [1, 2])` in a network"),
            }
        }
        ensure!(self.networks.len() > network, "a network has no `declare-input`");
        Ok(())
    }

    fn declare(&mut self, tensor: Tensor<'a>) -> Result<()> {
        let (name, len) = (tensor.name, tensor.sizes.iter().fold(1usize, |len, &size| len.saturating_mul(size)));
        ensure!((1..=LARGEST_IMAGE).contains(&len), "`{name:.40}` is outside the limit of 1 to {LARGEST_IMAGE} values");
        ensure!(self.tensors.insert(name, tensor).is_none(), "`{name:.40}` is declared twice");
        Ok(())
    }

    /// How many inputs a network has, if the file declares that network.
    pub fn input_count(&self, network: usize) -> Option<usize> {
        self.networks.get(network).map(|name| self.tensors[name].sizes.iter().product())
    }

    /// The input that a name stands for, or none if it stands for an output or a hidden value.
    pub fn resolve(&self, name: &str, indices: Option<&str>) -> Result<Option<Input>> {
        if self.networks.is_empty() {
            return match (numbered(name, "X_"), numbered(name, "Y_"), indices) {
                (Some(index), _, None) => Ok(Some(Input { network: 0, index })),
                (_, Some(_), None) => Ok(None),
                _ => bail!("`{name:.40}` is not a number, an input such as `X_0` or an output such as `Y_0`"),
            };
        }
        let tensor = self.tensors.get(name).with_context(|| format!("`{name:.40}` is not declared"))?;
        let (written, sizes) = (indices.unwrap_or_default(), &tensor.sizes);
        let indices = whole_numbers(written)?;
        let fits = indices.len() == sizes.len() && indices.iter().zip(sizes).all(|(index, size)| index < size);
        ensure!(fits, "`{name:.40}[{written:.40}]` is not a value of `{name:.40}`, whose shape is {sizes:?}");
        let index = indices.iter().zip(sizes).fold(0, |flat, (index, size)| flat * size + index);
        Ok(tensor.input_of.map(|network| Input { network, index }))
    }

    /// An input as the file writes it.
    pub fn spell(&self, Input { network, mut index }: Input) -> String {
        let Some(name) = self.networks.get(network) else { return format!("`X_{index}`") };
        let mut indices = self.tensors[name].sizes.clone();
        for slot in indices.iter_mut().rev() {
            (*slot, index) = (index % *slot, index / *slot);
        }
        format!("`{name:.40}{indices:?}`")
    }
}

/// The index in a name such as `X_12`.
pub(super) fn numbered(name: &str, prefix: &str) -> Option<usize> {
    name.strip_prefix(prefix).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()))?.parse().ok()
}

/// A box of reals would hold witnesses that an input of whole numbers cannot take.
pub(super) fn check_type(name: &str, kind: &str) -> Result<()> {
    let is_real = ["real", "float32", "float64"].iter().any(|real| kind.eq_ignore_ascii_case(real));
    ensure!(is_real, "the input `{name:.40}` has the type `{kind:.40}`; inputs must be real, float32 or float64");
    Ok(())
}

fn whole_numbers(list: &str) -> Result<Vec<usize>> {
    let numbers = list.split([',', ' ', '\t']).filter(|number| !number.is_empty()).map(|number| number.parse().ok());
    numbers.collect::<Option<_>>().with_context(|| format!("`[{list:.40}]` is not a list of whole numbers"))
}
