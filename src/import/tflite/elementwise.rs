//! Arithmetic, activations, quantizers and softmax.

use anyhow::{Context, Result, bail, ensure};

use super::{
    file::Operator,
    kernels::{self, Meeting},
    lowering::{Lowering, fused_activation, quantizer},
};
use crate::{
    graph::{Activation, Quantizer},
    import::{
        engine::Engine,
        lowering::{
            arithmetic::{Binary, Operand},
            operators::{multiplying, step_name},
            signal::{Array, Signal},
        },
    },
};

impl Lowering<'_> {
    pub fn arithmetic(&mut self, operator: &Operator, kind: Binary) -> Result<Signal> {
        let table = match kind {
            Binary::Add => 11,
            Binary::Multiply => 21,
            Binary::Subtract => 28,
            Binary::Divide => 29,
        };
        let activation = fused_activation(operator.options(table)?, 0)?;
        if let Some(output) = self.computed_output(operator, 2)? {
            return self.arithmetic_on_codes(operator, kind, self.activated_output(output, activation)?);
        }
        let operand = |place| match self.variable(operator, place) {
            Some(signal) => Ok(Operand::Signal(signal)),
            None => self.constant(operator, place).map(Operand::Constant),
        };
        let operands = [operand(0)?, operand(1)?];
        let result = self.network.combine(kind, operands)?;
        self.activated(result, activation)
    }

    fn arithmetic_on_codes(&mut self, operator: &Operator, kind: Binary, output: Quantizer) -> Result<Signal> {
        let variable = self.variable(operator, 0).map_or_else(|| self.signal(operator, 1), Ok)?;
        let mut operand = |place| {
            if let Some(signal) = self.variable(operator, place) {
                return Ok(signal);
            }
            let (codes, quantizer) = (self.constant(operator, place)?, quantizer(self.input(operator, place)?)?);
            self.network.constant_beside(&variable, &codes, quantizer.context("its constant is not quantized")?)
        };
        let (a, b) = (operand(0)?, operand(1)?);
        let inputs = [a.quantizer()?, b.quantizer()?];
        let sizes = |place| match self.variable(operator, place) {
            Some(signal) => Ok(signal.dims().to_vec()),
            None => self.input(operator, place).map(|tensor| tensor.dims.clone()),
        };
        let operands = [sizes(0)?, sizes(1)?];
        let known = runs_of_sum(&operands);
        ensure!(
            known.is_some() || (self.engine, kind) != (Engine::LitertBuiltin, Binary::Add),
            "how litert-builtin rounds a sum of the shapes {operands:?} is not known"
        );
        let (meeting, run) = known.unwrap_or((Meeting::ValueByValue, 1));
        let (name, lanes) = match kind {
            Binary::Add => ("add", kernels::add(self.engine, inputs, 1, meeting, output)?),
            Binary::Subtract => ("difference", kernels::add(self.engine, inputs, -1, meeting, output)?),
            Binary::Multiply => ("product", kernels::multiply(self.engine, inputs, output)?),
            Binary::Divide => bail!("the operator DIV is not supported on codes"),
        };
        self.by_lanes(lanes, run, |network, table| network.combine_codes([&a, &b], name, output, |_, _| Ok(table)))
    }

    pub fn activation(&mut self, operator: &Operator, activation: Activation) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let Some(output) = self.computed_output(operator, 1)? else { return self.network.activate(&input, activation) };
        let table = kernels::activation(self.engine, input.quantizer()?, activation, output);
        self.network.look_up(&input, step_name(activation), table, output)
    }

    pub fn quantize(&mut self, operator: &Operator) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let output = quantizer(self.output(operator))?.context("its output is not quantized")?;
        let count = input.view.len();
        let Some(codes) = input.codes else {
            let lanes = kernels::quantize(self.engine, output);
            return self.by_lanes(lanes, count, |network, quantizer| network.codes(&input, quantizer));
        };
        if (codes.scale, codes.zero) == (output.scale, output.zero) {
            return Ok(input);
        }
        // XNNPACK does not change between int8 and uint8.
        let changes_type = self.input(operator, 0)?.kind != self.output(operator).kind;
        let engine =
            if changes_type && self.engine == Engine::LitertXnnpack { Engine::LitertBuiltin } else { self.chosen };
        self.by_lanes(kernels::requantize(engine, codes, output)?, count, |network, table| {
            network.look_up(&input, "requantize", table, output)
        })
    }

    /// From integers to float32, whatever scale they have.
    pub fn cast(&mut self, operator: &Operator) -> Result<Signal> {
        let (input, to) = (self.signal(operator, 0)?, self.output(operator).kind);
        ensure!(to == "float32", "the operator CAST is not supported to {to}");
        let zero = if self.input(operator, 0)?.kind == "uint8" { -128 } else { 0 };
        self.network.reals(&input.with(input.node, input.codes.map(|codes| Quantizer { scale: 1.0, zero, ..codes })))
    }

    /// The values whose softmax a `SOFTMAX` or `LOG_SOFTMAX` takes.
    pub fn logits(&mut self, operator: &Operator) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let dims = input.dims();
        ensure!(
            dims.last() == Some(&input.view.len()),
            "it is supported only over all of its input, which is {dims:?}"
        );
        let beta = if operator.name == "SOFTMAX" { operator.options(9)?.get(0, 0f32)? } else { 1.0 };
        if beta == 1.0 {
            return Ok(input);
        }
        self.network.scale(&input, &Array::from_elem(&[][..], beta.into()), "scale", multiplying)
    }

    pub fn softmax(&mut self, operator: &Operator) -> Result<Signal> {
        let logits = self.logits(operator)?;
        let Some(output) = self.computed_output(operator, 1)? else { return self.network.softmax(&logits) };
        let is_standard = output.zero == -128 && (output.scale * 256.0 - 1.0).abs() <= 1e-3;
        ensure!(is_standard, "its output does not have the scale 1/256 and the zero point -128 that LiteRT needs");
        self.network.quantized_softmax(&logits, 256.0, output)
    }
}

/// How the built-in kernel goes through a sum, and over how many values at a time. That is known where
/// the smaller operand has the larger one's last axes, or its first.
fn runs_of_sum(operands: &[Vec<usize>; 2]) -> Option<(Meeting, usize)> {
    let count = |dims: &[usize]| dims.iter().product::<usize>();
    let [a, b] = operands;
    let (smaller, larger) = if count(a) < count(b) { (a, b) } else { (b, a) };
    let repeated = &smaller[smaller.iter().take_while(|&&size| size == 1).count()..];
    let spread = &smaller[..smaller.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1)];
    if larger.ends_with(repeated) && (count(smaller) > 1 || count(larger) == 1) {
        return Some((Meeting::ValueByValue, count(smaller)));
    }
    let has_first_axes = spread.is_empty() || smaller.len() == larger.len() && larger.starts_with(spread);
    has_first_axes.then(|| (Meeting::OneToMany, count(&larger[spread.len()..])))
}
