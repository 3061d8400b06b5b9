//! The tensors that a program has made so far, by name.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use super::{call::Call, constants::Constant};
use crate::import::lowering::signal::Signal;

#[derive(Clone)]
pub enum Value<'a> {
    Constant(Constant<'a>),
    /// A float tensor. After a dequantizer, its node may still hold the codes.
    Reals(Signal),
    /// What a quantizer gives.
    Codes(Signal),
}

impl Value<'_> {
    pub fn dims(&self) -> &[usize] {
        match self {
            Self::Constant(constant) => constant.values.shape(),
            Self::Reals(signal) | Self::Codes(signal) => signal.dims(),
        }
    }

    pub fn signal(self) -> Result<Signal> {
        match self {
            Self::Reals(signal) => Ok(signal),
            Self::Codes(_) => bail!("it is not supported on integers"),
            Self::Constant(_) => bail!("it is not supported on a constant"),
        }
    }
}

#[derive(Default)]
pub struct Values<'a>(pub HashMap<String, Value<'a>>);

impl<'a> Values<'a> {
    pub fn get(&self, name: &str) -> Result<Value<'a>> {
        self.0.get(name).cloned().with_context(|| format!("it reads `{name}`, which is not supported as an input"))
    }

    /// An operator's first argument.
    pub fn subject(&self, call: &Call) -> Result<Value<'a>> {
        self.get(call.subjects().first().context("it is not supported")?)
    }

    pub fn argument(&self, call: &Call, name: &str) -> Result<Option<Value<'a>>> {
        call.tensor(name).map(|tensor| self.get(tensor)).transpose()
    }

    /// An argument that may be a tensor or a number.
    pub fn operand(&self, call: &Call, name: &str) -> Result<Value<'a>> {
        self.argument(call, name)?.map_or_else(|| Ok(Value::Constant(Constant::number(call.needed(name)?))), Ok)
    }

    pub fn constant(&self, call: &Call, name: &str) -> Result<Option<Constant<'a>>> {
        match self.argument(call, name)? {
            Some(Value::Constant(constant)) => Ok(Some(constant)),
            Some(_) => bail!("its `{name}` depends on the model's input, as in attention, which is not supported"),
            None => Ok(None),
        }
    }

    pub fn needed(&self, call: &Call, name: &str) -> Result<Constant<'a>> {
        self.constant(call, name)?.with_context(|| format!("it has no `{name}`"))
    }
}
