//! Convolutions, of which a dense layer is one.

use anyhow::{Result, ensure};

use super::{Scale, Window};
use crate::numeric::{
    Product, Rows,
    device::Weights,
    rounding::{gamma, two_sum},
    vectorised,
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

    /// One kernel position of a convolution in several groups, for any type of sum. `add` gets each
    /// output channel's sum that a value feeds, with the value, the weight and the channel.
    #[inline(always)]
    pub fn add_grouped<S, V: Copy>(
        &self,
        tap: usize,
        channels: &[u32],
        values: &[V],
        sums: &mut [S],
        add: impl Fn(&mut S, V, T, usize),
    ) {
        let terms = channels.iter().map(|&channel| channel as usize).zip(values.iter().copied());
        if self.is_depthwise() {
            let weights = self.rows(tap, channels).data;
            return terms.for_each(|(channel, value)| add(&mut sums[channel], value, weights[channel], channel));
        }
        for (channel, value) in terms {
            let (first, weights) = self.row(tap, channel);
            let outputs = sums[first..].iter_mut().zip(weights).zip(first..);
            outputs.for_each(|((sum, &weight), output)| add(sum, value, weight, output));
        }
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
        if self.is_depthwise() && channels.len() == self.inputs {
            return add_depthwise(self.rows(tap, channels).data, values, targets, out);
        }
        for (&target, values) in targets.iter().zip(values.chunks(channels.len().max(1))) {
            let sums = &mut out[target as usize * self.outputs..];
            self.add_grouped(tap, channels, values, sums, |sum, value, weight, _| *sum += value * f64::from(weight));
        }
    }

    /// The most roundings that a term meets, if no input pixel has more than `nonzero` channels that are not zero.
    pub fn roundings(&self, nonzero: usize) -> usize {
        let (taps, depth) = (self.window.taps(), nonzero.min(self.depth()));
        // One group sums each kernel position apart, and then adds those. Several keep one running sum of
        // rounded products.
        if self.groups == 1 { depth + taps } else { depth * taps + 1 }
    }

    /// The weights as a device takes them.
    pub fn for_device(&self) -> Weights<'_> {
        Weights { entries: &self.weights, shape: (self.window.taps(), self.inputs, self.width()) }
    }
}

vectorised!(
    fn add_depthwise(weights: &[f32], values: &[f64], targets: &[u32], out: &mut [f64]) {
        for (&target, values) in targets.iter().zip(values.chunks_exact(weights.len())) {
            let sums = out[target as usize * weights.len()..].iter_mut();
            sums.zip(values).zip(weights).for_each(|((sum, value), &weight)| *sum += value * f64::from(weight));
        }
    }
);

vectorised!(
    /// Adds one input pixel's products to `sums`, and exactly what each step rounds away to `lost`.
    pub fn add_compensated(
        filter: &Filter<f32>,
        tap: usize,
        channels: &[u32],
        values: &[f64],
        sums: &mut [f64],
        lost: &mut [f64],
    ) {
        for (&channel, &value) in channels.iter().zip(values) {
            let (first, weights) = filter.row(tap, channel as usize);
            for ((sum, lost), &weight) in sums[first..].iter_mut().zip(&mut lost[first..]).zip(weights) {
                let product = value * f64::from(weight);
                let (total, sum_error) = two_sum(*sum, product);
                (*sum, *lost) = (total, *lost + (sum_error + value.mul_add(weight.into(), -product)));
            }
        }
    }
);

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

    /// The weights times their factors, with inputs and outputs exchanged.
    pub(super) fn transposed(&self) -> Filter<f32> {
        const BLOCK: usize = 16;
        let (filter, mut weights) = (&self.filter, vec![0.0; self.filter.weights.len()]);
        let (depth, width) = (filter.depth(), filter.width());
        let matrices = filter.weights.chunks(depth * width).zip(weights.chunks_mut(depth * width));
        for ((from, to), factors) in matrices.zip(self.scale.factor.chunks(width).cycle()) {
            // A few rows at a time keep both sides in cache.
            for first in (0..depth).step_by(BLOCK) {
                for (output, &factor) in factors.iter().enumerate() {
                    (first..depth.min(first + BLOCK))
                        .for_each(|input| to[output * depth + input] = from[input * width + output] * factor as f32);
                }
            }
        }
        Filter { inputs: filter.outputs, outputs: filter.inputs, weights, ..*filter }
    }

    /// Bounds the error of an output as a share of `|W||x|`, if no input pixel has more than
    /// `nonzero` channels that are not zero.
    pub fn relative_error(&self, nonzero: usize) -> f64 {
        // The factor and the shift round once each.
        gamma(self.filter.roundings(nonzero) + 2) + self.scale.factor_error
    }
}
