//! The real convolution, on chosen output pixels.

use crate::{
    graph::{Conv, Filter, Shape, add_compensated},
    numeric::{
        count,
        rounding::{UNIT, gamma, length, sum_by},
        set_bits, vectorised,
    },
};

/// How convolutions are summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Summation {
    #[default]
    Plain,
    /// As if in twice the precision: several times slower, and a hundred times more accurate.
    Compensated,
}

/// How many pixels share a product, which then skips only the channels that are zero in all of them.
fn group_size(filter: &Filter<f32>) -> usize {
    match filter.outputs {
        // Starting a product costs as much as doing it.
        ..=64 => 24,
        65..256 => 1,
        // The weights are not in cache, so they are best read once.
        _ => 6,
    }
}

/// Which channels are not zero, in the input pixels that a convolution reads.
struct Nonzero<'a> {
    input: &'a [f64],
    channels: usize,
    /// A bit for each channel, from a new word for each pixel.
    masks: Vec<u64>,
    /// For each pixel that is read: how many they are, and its squared length.
    pixels: Vec<Option<(usize, f64)>>,
}

impl<'a> Nonzero<'a> {
    fn new(input: &'a [f64], shape: Shape) -> Self {
        let masks = vec![0; shape.pixels() * shape.channels.div_ceil(64)];
        Self { input, channels: shape.channels, masks, pixels: vec![None; shape.pixels()] }
    }

    #[inline]
    fn note(&mut self, pixel: usize) -> (usize, f64) {
        *self.pixels[pixel].get_or_insert_with(|| {
            let values = &self.input[pixel * self.channels..][..self.channels];
            mark_nonzero(values, &mut self.masks[pixel * self.channels.div_ceil(64)..])
        })
    }

    /// Lists the channels that are not zero in some of these noted pixels, and each pixel's values there.
    fn gather(&self, pixels: &[usize], channels: &mut Vec<u32>, values: &mut Vec<f64>) {
        let words = self.channels.div_ceil(64);
        channels.clear();
        for word in 0..words {
            let mask = pixels.iter().fold(0, |mask, pixel| mask | self.masks[pixel * words + word]);
            channels.extend(set_bits(mask).map(|bit| 64 * word as u32 + bit));
        }
        // Picking costs more than a few zeros do.
        if 8 * channels.len() > 7 * self.channels {
            channels.clear();
            channels.extend(0..self.channels as u32);
        }
        values.clear();
        for all in pixels.iter().map(|pixel| &self.input[pixel * self.channels..][..self.channels]) {
            match channels.len() == all.len() {
                true => values.extend_from_slice(all),
                false => values.extend(channels.iter().map(|&channel| all[channel as usize])),
            }
        }
    }
}

vectorised!(
    /// Also gives the count of the marked values, and their squared length.
    fn mark_nonzero(values: &[f64], masks: &mut [u64]) -> (usize, f64) {
        let mut count = 0;
        for (mask, values) in masks.iter_mut().zip(values.chunks(64)) {
            *mask = values.iter().enumerate().fold(0, |mask, (bit, &value)| mask | u64::from(value != 0.0) << bit);
            count += mask.count_ones() as usize;
        }
        (count, sum_by(values, |value| value * value))
    }
);

/// One convolution of one input.
pub(super) struct Convolution<'a> {
    pub conv: &'a Conv,
    pub window_norm: f64,
    pub summation: Summation,
    pub input: &'a [f64],
    pub shapes: [Shape; 2],
}

impl<'a> Convolution<'a> {
    /// For a caller that has no use for the bound on the error.
    pub fn plain(conv: &'a Conv, input: &'a [f64], shapes: [Shape; 2]) -> Self {
        Self { conv, window_norm: 0.0, summation: Summation::Plain, input, shapes }
    }

    /// Writes the channels of each of `pixels` in turn into `out`, which holds zeros, and the
    /// square of a bound on each pixel's rounding error into its place in `squared_errors`.
    pub fn compute(&self, pixels: &[usize], out: &mut [f64], squared_errors: &mut [f64]) {
        if self.conv.filter.is_depthwise() && self.summation == Summation::Plain {
            sum_depthwise(self, pixels, out, squared_errors);
        } else {
            self.sum_by_products(pixels, out, squared_errors);
        }
        scale_sums(self, pixels, out, squared_errors);
    }

    /// Leaves a bound on the error of each pixel's sums in `errors`.
    fn sum_by_products(&self, pixels: &[usize], out: &mut [f64], errors: &mut [f64]) {
        let ([shape, output], filter) = (self.shapes, &self.conv.filter);
        let mut nonzero = Nonzero::new(self.input, shape);
        // For each kernel position: the places in `out` that it adds to, and the pixel that each reads.
        let lists = |_| (Vec::with_capacity(pixels.len()), Vec::with_capacity(pixels.len()));
        let mut work: Vec<_> = (0..filter.window.taps()).map(lists).collect();
        for (slot, &pixel) in (0..).zip(pixels) {
            let (mut depth, mut squares) = (0, f64::MIN_POSITIVE);
            for (tap, source) in filter.window.reads(shape, output, pixel) {
                let (count, square) = nonzero.note(source);
                work[tap].0.push(slot);
                work[tap].1.push(source);
                (depth, squares) = (depth.max(count), squares + square);
            }
            let relative = match self.summation {
                Summation::Plain => self.conv.relative_error(depth),
                // Only the sum of what was lost rounds, and it is itself a sum of roundings.
                Summation::Compensated => gamma(2 * depth * filter.window.taps()).powi(2),
            };
            errors[pixel] = relative * self.window_norm * squares.sqrt();
        }
        let (group, mut lost) = match self.summation {
            Summation::Plain => (group_size(filter), Vec::new()),
            Summation::Compensated => (1, vec![0.0; out.len()]),
        };
        let (mut channels, mut values) = (Vec::new(), Vec::new());
        // One kernel position at a time, so that its weights stay in cache across the pixels.
        for (tap, (slots, sources)) in work.iter().enumerate() {
            for (slots, sources) in slots.chunks(group).zip(sources.chunks(group)) {
                nonzero.gather(sources, &mut channels, &mut values);
                let first = slots[0] as usize * filter.outputs;
                match self.summation {
                    Summation::Plain => filter.add_product(tap, &channels, &values, slots, out),
                    Summation::Compensated => {
                        add_compensated(filter, tap, &channels, &values, &mut out[first..], &mut lost[first..])
                    }
                }
            }
        }
        out.iter_mut().zip(lost).for_each(|(out, lost)| *out += lost);
    }
}

vectorised!(
    /// The same where each channel feeds itself alone, so that no zero is worth skipping.
    fn sum_depthwise(convolution: &Convolution, pixels: &[usize], out: &mut [f64], errors: &mut [f64]) {
        let Convolution { conv, window_norm, input, shapes: [shape, output], .. } = *convolution;
        let (filter, relative) = (&conv.filter, conv.relative_error(1));
        let (mut squares, mut links) = (vec![0.0; filter.inputs], 0);
        for (&pixel, sums) in pixels.iter().zip(out.chunks_exact_mut(filter.inputs)) {
            squares.fill(0.0);
            for (tap, source) in filter.window.reads(shape, output, pixel) {
                let (values, weights) = (&input[source * filter.inputs..], &filter.weights[tap * filter.inputs..]);
                for (((sum, square), value), &weight) in sums.iter_mut().zip(&mut squares).zip(values).zip(weights) {
                    (*sum, *square) = (*sum + value * f64::from(weight), *square + value * value);
                }
                links += 1;
            }
            errors[pixel] = relative * window_norm * (sum_by(&squares, |square| square) + f64::MIN_POSITIVE).sqrt();
        }
        count(links * filter.inputs);
    }
);

vectorised!(
    /// Applies the scale, and turns each pixel's error into the square of its whole error.
    fn scale_sums(convolution: &Convolution, pixels: &[usize], out: &mut [f64], errors: &mut [f64]) {
        let Conv { filter, scale } = convolution.conv;
        let shift_error = 2.0 * UNIT * length(&scale.shift) + scale.shift_error * (filter.outputs as f64).sqrt();
        for (&pixel, out) in pixels.iter().zip(out.chunks_mut(filter.outputs)) {
            out.iter_mut().zip(&scale.factor).for_each(|(out, factor)| *out *= factor);
            if convolution.summation == Summation::Compensated {
                // Adding what was lost, the factor, and the shift.
                errors[pixel] += (gamma(3) + scale.factor_error) * length(out);
            }
            errors[pixel] = (errors[pixel] + shift_error).powi(2);
            out.iter_mut().zip(&scale.shift).for_each(|(out, shift)| *out += shift);
        }
    }
);
