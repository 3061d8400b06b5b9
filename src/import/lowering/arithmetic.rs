//! Elementwise arithmetic on two tensors, for every format.

use anyhow::{Result, bail};

use super::{
    kernels,
    network::Network,
    operators::multiplying,
    signal::{Array, Signal},
};
use crate::graph::{Activation, CodeTable, Op, Quantizer, Scale};

/// Arithmetic on two tensors.
#[derive(Clone, Copy, PartialEq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
}

pub enum Operand {
    Signal(Signal),
    Constant(Array<f64>),
}

impl Network {
    /// The tensors are broadcast to one shape.
    pub fn add(&mut self, a: &Signal, b: &Signal) -> Result<Signal> {
        let (a, b) = (self.reals(a)?, self.reals(b)?);
        self.zip([&a, &b], "add", Op::Add, None)
    }

    pub fn subtract(&mut self, a: &Signal, b: &Signal) -> Result<Signal> {
        let negated = self.negate(b)?;
        self.add(a, &negated)
    }

    /// The tensors are broadcast to one shape. A value times its own sigmoid or hard sigmoid becomes
    /// one activation, whose bounds are far tighter than those of a product.
    pub fn multiply(&mut self, a: &Signal, b: &Signal) -> Result<Signal> {
        let (a, b) = (self.reals(a)?, self.reals(b)?);
        for [value, gate] in [[&a, &b], [&b, &a]] {
            match self.function_between(value, gate) {
                Some(Op::Activation(Activation::Sigmoid)) => return self.activate(value, Activation::Silu),
                Some(Op::Activation(Activation::HardSigmoid)) => return self.activate(value, Activation::HardSwish),
                _ if self.is_pixel_of(gate, value) => {
                    return self.zip_pixel([value, gate], "product", Op::Multiply, None);
                }
                _ => {}
            }
        }
        self.zip([&a, &b], "product", Op::Multiply, None)
    }

    /// Real arithmetic on two tensors, of which at least one is a signal.
    pub fn combine(&mut self, operator: Binary, operands: [Operand; 2]) -> Result<Signal> {
        use Operand::{Constant, Signal};
        match (operator, &operands) {
            (Binary::Add, [Signal(a), Signal(b)]) => self.add(a, b),
            (Binary::Add, [Signal(a), Constant(b)] | [Constant(b), Signal(a)]) => {
                self.scale(a, b, "shift", Scale::shifting)
            }
            (Binary::Subtract, [Signal(a), Signal(b)]) => self.subtract(a, b),
            (Binary::Subtract, [Signal(a), Constant(b)]) => {
                self.scale(a, &(-b).into_shared(), "shift", Scale::shifting)
            }
            (Binary::Subtract, [Constant(a), Signal(b)]) => {
                self.scale(b, a, "shift", |shifts| Scale::exact(vec![-1.0; shifts.len()], shifts))
            }
            (Binary::Multiply, [Signal(a), Signal(b)]) => self.multiply(a, b),
            (Binary::Multiply, [Signal(a), Constant(b)] | [Constant(b), Signal(a)]) => {
                self.scale(a, b, "scale", multiplying)
            }
            (Binary::Divide, [Signal(a), Constant(b)]) => {
                self.scale(a, b, "scale", |divisors| Scale::dividing(&divisors))
            }
            (Binary::Divide, [_, Signal(_)]) => bail!("it divides by an activation, which is not supported"),
            (_, [Constant(_), Constant(_)]) => bail!("neither of its inputs depends on the model's"),
        }
    }

    /// A function of two tensors of codes, which are broadcast to one shape. `kernel` tabulates it
    /// from their quantizers.
    pub fn combine_codes(
        &mut self,
        [a, b]: [&Signal; 2],
        kind: &'static str,
        output: Quantizer,
        kernel: impl FnOnce(Quantizer, Quantizer) -> Result<CodeTable>,
    ) -> Result<Signal> {
        let table = kernel(a.quantizer()?, b.quantizer()?)?;
        let (value, other, table) = match self.function_between(b, a).is_some() || self.is_pixel_of(a, b) {
            true => (b, a, table.swapped()),
            false => (a, b, table),
        };
        if let Some(Op::Table(inner)) = self.function_between(value, other) {
            let both = |code: i32| table.get(code.into(), inner.get(code.into(), 0.0)) as i32;
            let composed = CodeTable::unary(kernels::whole(value.quantizer()?).low, table.output, both);
            return self.look_up(value, kind, composed, output);
        }
        match self.is_pixel_of(other, value) {
            true => self.zip_pixel([value, other], kind, Op::Table(table), Some(output)),
            false => self.zip([value, other], kind, Op::Table(table), Some(output)),
        }
    }

    /// Whether a tensor has one value for each channel of a larger one's node, and is broadcast over its pixels.
    fn is_pixel_of(&self, pixel: &Signal, image: &Signal) -> bool {
        let (rank, count) = (image.dims().len(), pixel.view.len());
        let Some(from_end) = pixel.dims().iter().rev().position(|&size| size == count) else { return false };
        let has_channels = |axis: usize| image.dims()[axis] == count && self.is_stored_along(image, axis);
        pixel.dims().len() <= rank && count < image.view.len() && has_channels(rank - 1 - from_end)
    }

    /// Adds an elementwise step on an image and one pixel.
    fn zip_pixel(
        &mut self,
        [image, pixel]: [&Signal; 2],
        kind: &'static str,
        op: Op,
        codes: Option<Quantizer>,
    ) -> Result<Signal> {
        let (pixel, name) = (self.flat(pixel)?, self.number(kind));
        Ok(image.with(self.push(&name, op, &[image.node, pixel.node])?, codes))
    }

    /// Adds an elementwise step on two tensors.
    fn zip(&mut self, [a, b]: [&Signal; 2], kind: &'static str, op: Op, codes: Option<Quantizer>) -> Result<Signal> {
        let (a, b) = (a.broadcast(b.dims())?, b.broadcast(a.dims())?);
        // One of the two keeps its node if it can, and the other is stored in the same order.
        let is_second_kept = !a.is_permutation(self.shape(a.node)) && b.is_permutation(self.shape(b.node));
        let kept = self.whole(if is_second_kept { &b } else { &a })?;
        let inputs = match is_second_kept {
            true => [self.stored_like(&a, &kept)?, kept.node],
            false => [kept.node, self.stored_like(&b, &kept)?],
        };
        let name = self.number(kind);
        Ok(kept.with(self.push(&name, op, &inputs)?, codes))
    }
}
