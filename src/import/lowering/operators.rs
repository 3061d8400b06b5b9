//! Quantizers, activations, pools, padding and concatenation on [`Signal`]s. Those that take an output
//! quantizer compute on codes, and the others on reals.

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, Axis, Slice, Zip};

use super::{
    kernels,
    network::Network,
    signal::{Array, Layout, Signal, ZERO, ensure_size, reshaped},
};
use crate::graph::{Activation, CodeTable, IntPool, Op, PoolRule, Quantizer, Rounding, Scale, Window};

/// The window of an average pool, and whether padding counts among the values that it averages.
#[derive(Clone, Copy)]
pub struct Average {
    pub window: Window,
    pub count_padding: bool,
}

impl Average {
    /// Whether each result is the one value in its own place.
    pub fn is_identity(self) -> bool {
        Window { ceil: false, ..self.window } == Window::sliding([1; 2])
    }
}

/// What padding holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Constant(f64),
    /// The nearest value.
    Edge,
    /// The values mirrored about the nearest one.
    Reflect,
}

impl Network {
    /// The same tensor, held as real values.
    pub fn reals(&mut self, signal: &Signal) -> Result<Signal> {
        match signal.codes {
            None => Ok(signal.clone()),
            Some(quantizer) => Ok(signal.with(self.dequantize(signal.node, quantizer)?, None)),
        }
    }

    /// Quantizes a tensor, which may hold codes already.
    pub fn codes(&mut self, signal: &Signal, quantizer: Quantizer) -> Result<Signal> {
        match signal.codes {
            // Codes that are dequantized and quantized alike come back as they were.
            Some(old) if is_kept_by(old, quantizer) => Ok(signal.clone()),
            Some(old) if kernels::is_byte(old) && kernels::is_byte(quantizer) => {
                self.look_up(signal, "requantize", kernels::through_floats(old, |x| x, quantizer), quantizer)
            }
            _ => {
                let reals = self.reals(signal)?;
                self.map(&reals, "quantize", Op::Quantize(quantizer), Some(quantizer))
            }
        }
    }

    /// Maps each code through a table. `output` gives the codes that it can reach.
    pub fn look_up(&mut self, signal: &Signal, step: &str, table: CodeTable, output: Quantizer) -> Result<Signal> {
        ensure!(kernels::is_byte(signal.quantizer()?), "its input is not of 8 bits");
        self.map(signal, step, Op::Table(table), Some(output))
    }

    /// Rounds to the type that was last given to [`Network::compute_in`].
    pub fn cast(&mut self, signal: &Signal) -> Result<Signal> {
        self.scale(signal, &Array::from_elem(&[][..], 1.0), "cast", multiplying)
    }

    pub fn activate(&mut self, signal: &Signal, activation: Activation) -> Result<Signal> {
        if let Activation::Clip { low, high } = activation {
            ensure!(low <= high, "it clips to {low}..{high}, which is empty");
            if let Some(clipped) = signal.codes.and_then(|codes| clipped(codes, [low, high])) {
                let node = match Some(clipped) == signal.codes {
                    true => signal.node,
                    false => self.clip_codes(signal.node, step_name(activation), clipped.low, clipped.high)?,
                };
                return Ok(signal.with(node, Some(clipped)));
            }
        }
        self.map_reals(signal, step_name(activation), Op::Activation(activation))
    }

    /// An activation that a runtime tabulates by dequantizing each code, applying it and quantizing.
    pub fn activate_codes(&mut self, signal: &Signal, activation: Activation, output: Quantizer) -> Result<Signal> {
        let table = kernels::through_floats(signal.quantizer()?, |x| kernels::activate(activation, x), output);
        self.look_up(signal, step_name(activation), table, output)
    }

    /// Broadcasts constants over a tensor. `make` turns them into factors and shifts.
    pub fn scale(
        &mut self,
        signal: &Signal,
        numbers: &Array<f64>,
        step: &str,
        make: impl FnOnce(Vec<f64>) -> Scale,
    ) -> Result<Signal> {
        let (signal, numbers) = self.align(signal, numbers)?;
        self.map_reals(&signal, step, Op::Scale(make(numbers)))
    }

    pub fn negate(&mut self, signal: &Signal) -> Result<Signal> {
        self.scale(signal, &Array::from_elem(&[][..], -1.0), "negate", multiplying)
    }

    /// `scale` has an entry for each index of the axis after the batch.
    pub fn batch_norm(&mut self, signal: &Signal, scale: &Scale) -> Result<Signal> {
        let channels = *signal.dims().get(1).context("its input has no channels")?;
        ensure!(scale.shift.len() == channels, "its tensors do not match its {channels} channels");
        let mut dims = vec![1; signal.dims().len() - 1];
        dims[0] = channels;
        let numbered = Array::from_shape_vec(dims, (0..channels).map(|channel| channel as f64).collect())?;
        self.scale(signal, &numbered, "batch norm", |owners| scale.picked(owners.iter().map(|&owner| owner as usize)))
    }

    /// Constant codes, broadcast over a tensor of codes so that the two can be combined.
    pub fn constant_beside(&mut self, signal: &Signal, codes: &Array<f64>, quantizer: Quantizer) -> Result<Signal> {
        let (mut signal, mut numbers) = self.align(signal, codes)?;
        if numbers.len() != self.shape(signal.node).channels {
            // In a vector each value is a channel, and so may have a constant of its own.
            let flat = self.flat(&signal)?;
            (signal, numbers) = self.align(&flat, codes)?;
        }
        let op = Op::IntConv(kernels::constant(numbers.iter().map(|&code| code as i32).collect(), quantizer)?);
        self.map(&signal, "constant", op, Some(quantizer))
    }

    /// Joins tensors along an axis. It stays on codes if they all have one scale and zero point.
    pub fn concat(&mut self, parts: &[Signal], axis: usize) -> Result<Signal> {
        let first = parts.first().context("it has no inputs")?;
        let mut dims = first.dims().to_vec();
        ensure!(axis < dims.len(), "it has no axis {axis}");
        dims[axis] = 0;
        for part in parts {
            let fits = |other: usize| other == axis || part.dims()[other] == dims[other];
            ensure!(part.dims().len() == dims.len() && (0..dims.len()).all(fits), "its inputs differ in shape");
            dims[axis] += part.dims()[axis];
        }
        ensure_size(&dims)?;
        let codes = common_codes(parts);
        let mut nodes = Vec::new();
        for part in parts {
            let part = if codes.is_some() { part.clone() } else { self.reals(part)? };
            nodes.push(self.stored_along(&part, axis)?);
        }
        Ok(Signal { codes, ..Signal::along(self.join(&nodes)?, &dims, axis) })
    }

    /// `amounts` has, for each axis, how many values go before and after.
    pub fn pad(&mut self, signal: &Signal, amounts: &[[usize; 2]], fill: Fill) -> Result<Signal> {
        ensure!(amounts.len() == signal.dims().len(), "its padding does not fit its input");
        let padded = |(&size, amount): (&usize, &[usize; 2])| size.saturating_add(amount[0]).saturating_add(amount[1]);
        let dims: Vec<_> = signal.dims().iter().zip(amounts).map(padded).collect();
        ensure_size(&dims)?;
        if dims == signal.dims() {
            return Ok(signal.clone());
        }
        let Fill::Constant(value) = fill else {
            return (0..dims.len()).try_fold(signal.clone(), |signal, axis| {
                let (size, [before, after]) = (signal.dims()[axis], amounts[axis]);
                ensure!(fill == Fill::Edge || before.max(after) < size, "it pads by more than it can reflect");
                signal.resized(axis, dims[axis], |place| match fill {
                    Fill::Reflect => size - 1 - (size - 1).abs_diff(place.abs_diff(before)),
                    _ => place.saturating_sub(before),
                })
            });
        };
        let inner = self.reals(signal)?;
        let place = |axis: Axis| Slice::from(amounts[axis.0][0]..dims[axis.0] - amounts[axis.0][1]);
        let mut view = ArrayD::from_elem(&dims[..], ZERO);
        view.slice_each_axis_mut(|axis| place(axis.axis)).assign(&inner.view);
        let padded = inner.viewed(view.into_shared());
        if value == 0.0 {
            return Ok(padded);
        }
        let mut shifts = ArrayD::from_elem(&dims[..], value);
        shifts.slice_each_axis_mut(|axis| place(axis.axis)).fill(0.0);
        self.scale(&padded, &shifts.into_shared(), "pad", Scale::shifting)
    }

    /// Like [`Self::pad`], but a tensor of codes stays one, and is padded with the nearest code.
    pub fn pad_keeping_codes(&mut self, signal: &Signal, amounts: &[[usize; 2]], fill: Fill) -> Result<Signal> {
        let (Some(codes), Fill::Constant(value)) = (signal.codes.map(kernels::whole), fill) else {
            return self.pad(signal, amounts, fill);
        };
        let padded = self.pad(signal, amounts, Fill::Constant(codes.value(codes.code(value as f32)).into()))?;
        self.codes(&padded, codes)
    }

    /// On codes it takes the largest code.
    pub fn max_pool(&mut self, signal: &Signal, layout: Layout, window: Window) -> Result<Signal> {
        self.pool(signal, layout, Op::MaxPool(window), signal.codes)
    }

    pub fn average_pool(&mut self, signal: &Signal, layout: Layout, average: Average) -> Result<Signal> {
        if average.is_identity() {
            return Ok(signal.clone());
        }
        let (reals, Average { window, count_padding }) = (self.reals(signal)?, average);
        self.pool(&reals, layout, Op::AvgPool { window, count_padding }, None)
    }

    pub fn average_codes(
        &mut self,
        signal: &Signal,
        layout: Layout,
        Average { window, count_padding }: Average,
        rule: PoolRule,
        output: Quantizer,
    ) -> Result<Signal> {
        let output = kernels::whole(output);
        let pool = IntPool { window, count_padding, rule, input: signal.quantizer()?, output };
        self.pool(signal, layout, Op::IntPool(pool), Some(output))
    }

    fn pool(&mut self, signal: &Signal, layout: Layout, op: Op, codes: Option<Quantizer>) -> Result<Signal> {
        let (input, name) = (self.as_image(signal, layout)?, self.number("pool"));
        let node = self.push(&name, op, &[input])?;
        Ok(Signal { codes, ..Signal::image(node, self.shape(node), layout, signal.dims().len()) })
    }

    /// Over all of the tensor.
    pub fn softmax(&mut self, logits: &Signal) -> Result<Signal> {
        let flat = self.flat(logits)?;
        self.map_reals(&flat, "softmax", Op::Softmax)
    }

    /// An integer kernel's softmax, which gives the probability `p` the code `round(steps · p)` plus
    /// the zero point. Kernels approximate `p`, so it counts as a float layer.
    pub fn quantized_softmax(&mut self, logits: &Signal, steps: f32, output: Quantizer) -> Result<Signal> {
        let probabilities = self.softmax(logits)?;
        let rounding = Quantizer { scale: steps.recip(), rounding: Rounding::Divide, ..output };
        self.map(&probabilities, "quantize", Op::Quantize(rounding), Some(output))
    }

    /// Broadcasts numbers over a signal. They come back one for each channel of its node if that
    /// is enough, or else one for each stored value.
    fn align(&mut self, signal: &Signal, numbers: &Array<f64>) -> Result<(Signal, Vec<f64>)> {
        let signal = self.whole(&signal.broadcast(numbers.shape())?)?;
        let (channels, rank) = (self.shape(signal.node).channels, signal.dims().len());
        let is_along_channels = |axis: usize| {
            numbers.shape()[axis] == numbers.len() && self.is_stored_along(&signal, rank - numbers.ndim() + axis)
        };
        if numbers.len() == 1 || (0..numbers.ndim()).any(is_along_channels) {
            let numbers = reshaped(numbers, &[numbers.len()])?;
            return Ok((signal, numbers.iter().copied().cycle().take(channels).collect()));
        }
        let mut stored = vec![0.0; signal.view.len()];
        Zip::from(&signal.view).and_broadcast(numbers).for_each(|&index, &number| stored[index as usize] = number);
        if stored.chunks(channels).all(|pixel| pixel == &stored[..channels]) {
            stored.truncate(channels);
        }
        Ok((signal, stored))
    }

    /// Adds an elementwise step, whose results are these `codes` or else reals.
    fn map(&mut self, signal: &Signal, step: &str, op: Op, codes: Option<Quantizer>) -> Result<Signal> {
        let signal = self.whole(signal)?;
        Ok(signal.with(self.follow(signal.node, step, op)?, codes))
    }

    fn map_reals(&mut self, signal: &Signal, step: &str, op: Op) -> Result<Signal> {
        let reals = self.reals(signal)?;
        self.map(&reals, step, op, None)
    }
}

/// The codes that these tensors reach together, if they have one scale and zero point.
fn common_codes(parts: &[Signal]) -> Option<Quantizer> {
    parts.iter().try_fold(parts.first()?.codes?, |all, part| {
        let codes = part.codes.filter(|codes| (codes.scale, codes.zero) == (all.scale, all.zero))?;
        Some(Quantizer { low: all.low.min(codes.low), high: all.high.max(codes.high), ..all })
    })
}

/// Whether quantizing with `new` leaves the codes of `old` as they are.
fn is_kept_by(old: Quantizer, new: Quantizer) -> bool {
    (old.scale, old.zero) == (new.scale, new.zero) && new.low <= old.low && old.high <= new.high
}

/// The codes that are left by a clip, if it maps each of them to the value of a code.
fn clipped(codes: Quantizer, [low, high]: [f64; 2]) -> Option<Quantizer> {
    let [low, high] = [codes.low, codes.high].map(|end| {
        let value = f64::from(codes.value(end)).clamp(low, high);
        Some(kernels::whole(codes).code(value as f32)).filter(|&code| f64::from(codes.value(code)) == value)
    });
    Some(Quantizer { low: low?, high: high?, ..codes })
}

pub fn step_name(activation: Activation) -> &'static str {
    match activation {
        Activation::RELU6 => "relu6",
        _ => activation.name(),
    }
}

/// These factors, with no shifts.
pub fn multiplying(factors: Vec<f64>) -> Scale {
    let shifts = vec![0.0; factors.len()];
    Scale::exact(factors, shifts)
}
