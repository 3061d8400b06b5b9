//! The real convolution, on chosen output pixels.

use super::Precision;
use crate::{
    graph::{Conv, Filter, Shape},
    numeric::{
        rounding::{UNIT, gamma, length, sum_by, two_sum},
        vectorised,
    },
};

/// The nonzero channels of the input pixels that a convolution reads.
struct Nonzero {
    channels: Vec<u32>,
    values: Vec<f64>,
    /// For each pixel that is read: its range in the two lists, and its squared length.
    pixels: Vec<Option<(usize, usize, f64)>>,
}

impl Nonzero {
    fn list(&mut self, pixel: usize, values: &[f64]) -> (usize, usize, f64) {
        *self.pixels[pixel].get_or_insert_with(|| {
            let (start, mut end) = (self.values.len(), self.values.len());
            self.channels.resize(start + values.len(), 0);
            self.values.resize(start + values.len(), 0.0);
            for (channel, &value) in values.iter().enumerate() {
                (self.channels[end], self.values[end]) = (channel as u32, value);
                end += usize::from(value != 0.0);
            }
            self.channels.truncate(end);
            self.values.truncate(end);
            (start, end, sum_by(&self.values[start..], |value| value * value))
        })
    }
}

/// One convolution of one input.
pub(super) struct Convolution<'a> {
    pub conv: &'a Conv,
    pub window_norm: f64,
    pub precision: Precision,
    pub input: &'a [f64],
    pub shapes: [Shape; 2],
}

impl Convolution<'_> {
    /// Writes the channels of each of `pixels` in turn into `out`, which holds zeros, and the
    /// square of a bound on each pixel's rounding error into its place in `noise`.
    pub fn compute(&self, pixels: &[usize], out: &mut [f64], noise: &mut [f64]) {
        let ([shape, output], Conv { filter, scale }) = (self.shapes, self.conv);
        let mut nonzero = Nonzero { channels: Vec::new(), values: Vec::new(), pixels: vec![None; shape.pixels()] };
        let mut work = vec![Vec::with_capacity(pixels.len()); filter.window.taps()];
        for (slot, &pixel) in pixels.iter().enumerate() {
            let (mut depth, mut squares) = (0, f64::MIN_POSITIVE);
            for (tap, source) in filter.window.reads(shape, output, pixel) {
                let (start, end, square) =
                    nonzero.list(source, &self.input[source * shape.channels..][..shape.channels]);
                work[tap].push((slot, start, end));
                (depth, squares) = (depth.max(end - start), squares + square);
            }
            let relative = match self.precision {
                Precision::Plain => self.conv.relative_error(depth),
                Precision::Compensated => gamma(2 * depth * filter.window.taps()).powi(2),
            };
            noise[pixel] = relative * self.window_norm * squares.sqrt();
        }
        let mut lost = vec![0.0; if self.precision == Precision::Compensated { out.len() } else { 0 }];
        // One kernel position at a time, so that its weights stay in cache across the pixels.
        for (tap, work) in work.iter().enumerate() {
            for &(slot, start, end) in work {
                let (channels, values) = (&nonzero.channels[start..end], &nonzero.values[start..end]);
                let first = slot * filter.outputs;
                match self.precision {
                    Precision::Plain => filter.add_product(tap, channels, values, &[slot as u32], out),
                    Precision::Compensated => {
                        add_compensated(filter, tap, channels, values, &mut out[first..], &mut lost[first..])
                    }
                }
            }
        }
        out.iter_mut().zip(lost).for_each(|(out, lost)| *out += lost);
        let shift_noise = 2.0 * UNIT * length(&scale.shift) + scale.shift_error * (filter.outputs as f64).sqrt();
        for (&pixel, out) in pixels.iter().zip(out.chunks_mut(filter.outputs)) {
            out.iter_mut().zip(&scale.factor).for_each(|(out, factor)| *out *= factor);
            if self.precision == Precision::Compensated {
                noise[pixel] += (gamma(3) + scale.factor_error) * length(out);
            }
            noise[pixel] = (noise[pixel] + shift_noise).powi(2);
            out.iter_mut().zip(&scale.shift).for_each(|(out, shift)| *out += shift);
        }
    }
}

vectorised!(
    /// Adds one input pixel's products to `sums`, and exactly what each step rounds away to `lost`.
    fn add_compensated(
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
