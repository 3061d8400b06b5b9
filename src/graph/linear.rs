//! The affine operators.

use anyhow::{Result, ensure};

use super::Window;
use crate::numeric::{
    Product, Rows,
    rounding::{UNIT, gamma, inflate},
};

/// The weights of a convolution: for each kernel position and input channel, one row over the
/// output channels of that channel's group.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter<T> {
    pub window: Window,
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub weights: Vec<T>,
}

impl<T: Copy + Default> Filter<T> {
    /// Takes weights in PyTorch's order: output channel, input channel of its group, row, column.
    pub fn new(window: Window, groups: usize, outputs: usize, weights: &[T]) -> Result<Self> {
        let taps = window.taps();
        ensure!(
            groups > 0 && outputs.is_multiple_of(groups),
            "{groups} groups do not divide {outputs} output channels"
        );
        ensure!(
            !weights.is_empty() && weights.len().is_multiple_of(outputs.saturating_mul(taps)),
            "{} weights do not fill {outputs} filters of {taps} positions",
            weights.len()
        );
        let (depth, width) = (weights.len() / outputs / taps, outputs / groups);
        let inputs = depth * groups;
        let mut rows = vec![T::default(); weights.len()];
        // A few filters at a time keep both sides of the transposition in cache.
        for group in 0..groups {
            for first in (0..width).step_by(16) {
                let count = 16.min(width - first);
                let filters = &weights[(group * width + first) * depth * taps..];
                for (channel, tap) in (0..depth).flat_map(|channel| (0..taps).map(move |tap| (channel, tap))) {
                    let row = &mut rows[(tap * inputs + group * depth + channel) * width + first..][..count];
                    for (output, weight) in row.iter_mut().enumerate() {
                        *weight = filters[(output * depth + channel) * taps + tap];
                    }
                }
            }
        }
        Ok(Self { window, groups, inputs, outputs, weights: rows })
    }

    /// The length of a row: the output channels of one group.
    pub fn width(&self) -> usize {
        self.outputs / self.groups
    }

    /// The input channels of one group.
    pub fn depth(&self) -> usize {
        self.inputs / self.groups
    }

    /// Whether each channel feeds itself alone.
    pub fn is_depthwise(&self) -> bool {
        self.groups == self.outputs && self.groups == self.inputs
    }

    /// The rows of these input channels at one kernel position.
    pub fn rows<'a>(&'a self, tap: usize, channels: &'a [u32]) -> Rows<'a, T> {
        let size = self.inputs * self.width();
        Rows { data: &self.weights[tap * size..][..size], stride: self.width(), chosen: channels }
    }

    /// The first output channel that an input channel feeds, and its weights from there on.
    #[inline]
    pub fn row(&self, tap: usize, channel: usize) -> (usize, &[T]) {
        let width = self.width();
        (channel / self.depth() * width, &self.weights[(tap * self.inputs + channel) * width..][..width])
    }

    pub fn map<U>(&self, convert: impl Fn(T) -> U) -> Filter<U> {
        let Self { window, groups, inputs, outputs, .. } = *self;
        Filter {
            window,
            groups,
            inputs,
            outputs,
            weights: self.weights.iter().map(|&weight| convert(weight)).collect(),
        }
    }
}

impl Filter<f32> {
    /// Adds one kernel position's share of the convolution to several rows of `out`.
    ///
    /// `values` has a row for each of `targets`, with an entry for each of `channels`.
    #[inline]
    pub fn add_product(&self, tap: usize, channels: &[u32], values: &[f64], targets: &[u32], out: &mut [f64]) {
        if self.groups == 1 {
            let (right, width) = (self.rows(tap, channels), self.outputs);
            return Product { left: values, left_steps: (channels.len(), 1), right, targets, width }
                .stream_to(out, width);
        }
        if self.is_depthwise() {
            let weights = self.rows(tap, channels).data;
            for (&target, values) in targets.iter().zip(values.chunks(channels.len().max(1))) {
                let sums = &mut out[target as usize * self.outputs..];
                channels.iter().zip(values).for_each(|(&channel, value)| {
                    sums[channel as usize] += value * f64::from(weights[channel as usize])
                });
            }
            return;
        }
        for (index, &channel) in channels.iter().enumerate() {
            let (first, weights) = self.row(tap, channel as usize);
            for (&target, value) in targets.iter().zip(values[index..].iter().step_by(channels.len())) {
                let sums = &mut out[target as usize * self.outputs + first..];
                sums.iter_mut().zip(weights).for_each(|(sum, &weight)| *sum += value * f64::from(weight));
            }
        }
    }
}

/// `factor · x + shift`, with one entry for each channel or for each stored value.
#[derive(Clone, Debug, PartialEq)]
pub struct Scale {
    pub factor: Vec<f64>,
    pub shift: Vec<f64>,
    /// How far a factor can be from the model's real one, as a share of it.
    pub factor_error: f64,
    /// How far a shift can be from the model's real one.
    pub shift_error: f64,
}

impl Scale {
    /// For numbers that are the model's own.
    pub fn exact(factor: Vec<f64>, shift: Vec<f64>) -> Self {
        Self { factor, shift, factor_error: 0.0, shift_error: 0.0 }
    }

    pub fn shifting(shift: Vec<f64>) -> Self {
        Self::exact(vec![1.0; shift.len()], shift)
    }

    pub fn dividing(divisors: &[f64]) -> Self {
        let factor = divisors.iter().map(|divisor| divisor.recip()).collect();
        let is_exact = divisors.iter().all(|divisor| divisor.recip().mul_add(*divisor, -1.0) == 0.0);
        Self {
            factor_error: if is_exact { 0.0 } else { inflate(UNIT) },
            ..Self::exact(factor, vec![0.0; divisors.len()])
        }
    }

    /// The four slices have one length.
    pub fn batch_norm(weight: &[f32], bias: &[f32], mean: &[f32], variance: &[f32], epsilon: f64) -> Self {
        let factor = weight.iter().zip(variance).map(|(&w, &v)| f64::from(w) / (f64::from(v) + epsilon).sqrt());
        let shift = bias.iter().map(|&b| b.into()).collect();
        let normalise = Self { factor_error: 4.0 * UNIT, ..Self::exact(factor.collect(), shift) };
        Self::shifting(mean.iter().map(|&m| (-m).into()).collect()).then(&normalise)
    }

    /// This map followed by one of the same length.
    pub fn then(&self, next: &Self) -> Self {
        let mut shift_error = 0.0f64;
        let shift = (self.shift.iter().zip(&next.factor).zip(&next.shift)).map(|((&first, &factor), &second)| {
            let rounding = (next.factor_error + 2.0 * UNIT) * ((first * factor).abs() + second.abs());
            shift_error = shift_error.max(rounding + factor.abs() * self.shift_error + next.shift_error);
            first * factor + second
        });
        Self {
            shift: shift.collect(),
            factor: self.factor.iter().zip(&next.factor).map(|(a, b)| a * b).collect(),
            factor_error: inflate(self.factor_error + next.factor_error + UNIT),
            shift_error: inflate(shift_error),
        }
    }

    pub fn largest_factor(&self) -> f64 {
        self.factor.iter().fold(0.0, |largest, factor| factor.abs().max(largest))
    }

    /// The factors and shifts of the channels of one pixel.
    #[inline]
    pub fn at(&self, pixel: usize, channels: usize) -> (&[f64], &[f64]) {
        let first = if self.factor.len() == channels { 0 } else { pixel * channels };
        (&self.factor[first..][..channels], &self.shift[first..][..channels])
    }
}

/// A convolution, then a scale for each channel: the bias, and any batch norm.
///
/// Keeping the scale apart leaves the weights exactly as stored, and half the size of `f64`.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    pub filter: Filter<f32>,
    pub scale: Scale,
}

impl Conv {
    pub fn new(filter: Filter<f32>, bias: Option<&[f32]>) -> Self {
        let shift = bias.map_or_else(|| vec![0.0; filter.outputs], |bias| bias.iter().map(|&b| b.into()).collect());
        Self { filter, scale: Scale::shifting(shift) }
    }

    /// Bounds the error of an output as a share of `|W||x|`, if no input pixel has more than
    /// `nonzero` channels that are not zero.
    pub fn relative_error(&self, nonzero: usize) -> f64 {
        let (taps, depth) = (self.filter.window.taps(), nonzero.min(self.filter.depth()));
        let roundings = if self.filter.groups == 1 { depth + taps } else { depth * taps + 1 };
        gamma(roundings + 2) + self.scale.factor_error
    }
}
