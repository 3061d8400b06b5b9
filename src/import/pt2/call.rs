//! One operator's arguments, with a record of which have been read. The file leaves out those that have their defaults.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{
    program::Program,
    schema::{Argument, Node},
};
use crate::{
    graph::{Quantizer, Rounding},
    import::lowering::signal,
};

/// Arguments that change no value of a model under evaluation, or only the type that the result has anyway.
const IDLE: [&str; 12] = [
    "momentum",
    "cudnn_enabled",
    "memory_format",
    "non_blocking",
    "copy",
    "device",
    "layout",
    "pin_memory",
    "dtype",
    "out_dtype",
    "half_to_float",
    "implicit",
];

pub struct Call<'p> {
    pub node: &'p Node,
    program: &'p Program<'p>,
    is_read: Vec<Cell<bool>>,
}

impl<'p> Call<'p> {
    pub fn new(node: &'p Node, program: &'p Program<'p>) -> Self {
        Self { node, program, is_read: vec![Cell::new(false); node.inputs.len()] }
    }

    /// None if it is left out, or is Python's `None`.
    fn argument(&self, name: &str) -> Option<&'p Argument> {
        let index = self.node.inputs.iter().position(|input| input.name == name)?;
        self.is_read[index].set(true);
        Some(&self.node.inputs[index].arg).filter(|argument| argument.0.get("as_none").is_none())
    }

    /// Counts arguments as read, where the shape of the result says all that they do.
    pub fn skip(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.argument(name));
    }

    pub fn ensure_all_read(&self) -> Result<()> {
        for (input, is_read) in self.node.inputs.iter().zip(&self.is_read) {
            let is_idle = IDLE.contains(&input.name.as_str()) || input.arg.0.get("as_none").is_some();
            ensure!(is_read.get() || is_idle, "its argument `{}` is not supported", input.name);
        }
        Ok(())
    }

    /// The tensors of the first argument, whatever that is called.
    pub fn subjects(&self) -> Vec<&'p str> {
        self.node.inputs.first().and_then(|first| self.argument(&first.name)).map_or_else(Vec::new, Argument::tensors)
    }

    pub fn tensor(&self, name: &str) -> Option<&'p str> {
        self.argument(name)?.tensors().first().copied()
    }

    /// The numbers of an argument that is one number or a list of them.
    pub fn numbers(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let Some(argument) = self.argument(name) else { return Ok(None) };
        let numbers = argument.0.as_object().and_then(|tagged| match tagged.iter().next()? {
            (tag, _) if tag.contains("tensor") => None,
            (_, Value::Array(items)) => items.iter().map(|item| self.resolve(item)).collect(),
            (_, item) => Some(vec![self.resolve(item)?]),
        });
        numbers.map(Some).with_context(|| format!("its `{name}` is not a constant number"))
    }

    fn resolve(&self, item: &Value) -> Option<f64> {
        match item {
            Value::Bool(flag) => Some(u8::from(*flag).into()),
            // JSON has no infinity, so that is written as text.
            Value::String(text) => text.parse().ok(),
            Value::Object(symbolic) => match symbolic.get("as_name") {
                Some(name) => Some(self.program.graph.sym_int_values.get(name.as_str()?)?.get().ok()? as f64),
                None => symbolic.get("as_int")?.as_f64(),
            },
            _ => item.as_f64(),
        }
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        match self.numbers(name)?.as_deref() {
            None => Ok(None),
            Some(&[number]) => Ok(Some(number)),
            _ => bail!("its `{name}` is not one number"),
        }
    }

    pub fn needed(&self, name: &str) -> Result<f64> {
        self.number(name)?.with_context(|| format!("it has no `{name}`"))
    }

    pub fn is_set(&self, name: &str) -> Result<bool> {
        Ok(self.number(name)?.is_some_and(|flag| flag != 0.0))
    }

    /// Held to a range in which sums cannot overflow. A slice to the end has the largest 64-bit number.
    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.number(name)?.map_or(default, |number| i64::from(number as i32)))
    }

    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        Ok(self.numbers(name)?.unwrap_or_default().into_iter().map(|number| i64::from(number as i32)).collect())
    }

    pub fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        signal::axis(self.int(name, default)?, rank)
    }

    pub fn text(&self, name: &str) -> Option<&'p str> {
        self.argument(name)?.0["as_string"].as_str()
    }

    /// A window's setting for rows and columns. A sequence has only columns, and its rows keep `neutral`.
    pub fn pair(&self, name: &str, rank: usize, neutral: usize) -> Result<Option<[usize; 2]>> {
        let sizes: Result<Vec<_>, _> = self.ints(name)?.into_iter().map(usize::try_from).collect();
        Ok(match (rank, &sizes.with_context(|| format!("its `{name}` is negative"))?[..]) {
            (_, []) => None,
            (3, &[columns]) => Some([neutral, columns]),
            (4, &[both]) => Some([both; 2]),
            (4, &[rows, columns]) => Some([rows, columns]),
            _ => bail!("its `{name}` does not fit an input of {rank} axes"),
        })
    }

    /// The parameters of a quantizer or dequantizer that has one scale.
    pub fn quantizer(&self) -> Result<Quantizer> {
        let scale = self.needed("scale")?;
        let [zero, low, high] = ["zero_point", "quant_min", "quant_max"].map(|name| self.needed(name));
        let (zero, low, high) = (zero? as i32, low? as i32, high? as i32);
        ensure!(
            (1e-30..1e30).contains(&scale) && (scale as f32).recip() == scale.recip() as f32,
            "its scale is {scale}, which is not a usable positive float32"
        );
        ensure!(
            (low..=high).contains(&zero) && low >= -(1 << 15) && high < 1 << 16,
            "its codes {low}..{high} with zero point {zero} are not those of a 16-bit or smaller type"
        );
        Ok(Quantizer { scale: scale as f32, zero, low, high, rounding: Rounding::Reciprocal })
    }
}
