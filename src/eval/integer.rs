//! The integer convolution. Its sums are exact, so a new input only adds what changed.

use super::layer::Layer;
use crate::{
    graph::{IntConv, Pairing, Requantize, Shape, code_of},
    numeric::{Terms, add_integer_rows, set_bits, vectorised},
};

/// Two products cannot leave 16 bits unless one of their codes is above this.
pub const SAFE_CODE: i16 = 128;

/// The sums of one convolution before any saturation, and the input that they are for.
#[derive(Clone, Default)]
pub(super) struct Sums {
    sums: Vec<i32>,
    codes: Vec<i16>,
    /// Whether each input pixel has a code above [`SAFE_CODE`].
    is_hot: Vec<bool>,
}

impl Sums {
    /// Takes in the input's changed pixels, and writes the codes of `pixels` in turn into `out`.
    pub fn convolve(
        &mut self,
        conv: &IntConv,
        input: &Layer,
        shape: Shape,
        output: Shape,
        pixels: &[usize],
        out: &mut [f64],
    ) {
        if self.sums.is_empty() {
            let codes = vec![conv.input_zero as i16; shape.len()];
            *self = Self { sums: vec![0; output.len()], codes, is_hot: vec![false; shape.pixels()] };
        }
        self.absorb(conv, input, shape, output);
        let may_saturate =
            conv.pairing != Pairing::None && (conv.input_zero > SAFE_CODE.into() || self.is_hot.contains(&true));
        let mut saturated = Vec::new();
        for (&pixel, out) in pixels.iter().zip(out.chunks_mut(output.channels)) {
            let mut sums = &self.sums[pixel * output.channels..][..output.channels];
            if may_saturate {
                saturated.clear();
                saturated.extend_from_slice(sums);
                let reads = conv.filter.window.reads(shape, output, pixel);
                hot_pairs(conv, reads, &self.codes, &self.is_hot, |first, weights, codes| {
                    saturate(&mut saturated[first..], weights, codes.map(|(_, code)| code));
                });
                sums = &saturated;
            }
            requantize(&conv.requantize, sums, out);
        }
    }

    /// One pixel's codes in real arithmetic, before saturation, rounding and clamping.
    pub fn unrounded(&self, conv: &IntConv, pixel: usize) -> impl Iterator<Item = f64> {
        let rule = &conv.requantize;
        self.sums[pixel * conv.filter.outputs..].iter().take(conv.filter.outputs).enumerate().map(|(channel, &sum)| {
            let sum = (f64::from(sum) + f64::from(rule.integer_bias[channel])) * f64::from(rule.gain[channel]);
            let biased = sum + f64::from(rule.bias[channel]) * f64::from(rule.bias_gain);
            biased * f64::from(rule.multiplier[channel]) + f64::from(rule.zero_inside + rule.zero_after)
        })
    }

    fn absorb(&mut self, conv: &IntConv, input: &Layer, shape: Shape, output: Shape) {
        let (filter, window) = (&conv.filter, conv.filter.window);
        let is_plain = filter.groups == 1 && conv.weight_zero.iter().all(|&zero| zero == 0);
        let (mut channels, mut steps) = (vec![0; shape.channels], vec![0; shape.channels]);
        let (mut terms, mut changes) = (Terms::default(), Vec::new());
        for &pixel in &input.changed {
            let (range, mut count) = (pixel * shape.channels..(pixel + 1) * shape.channels, 0);
            let codes = &mut self.codes[range.clone()];
            self.is_hot[pixel] = list_changes(&input.values[range], codes, &mut channels, &mut steps, &mut count);
            let (channels, steps) = (&channels[..count], &steps[..count]);
            if count > 0 && is_plain {
                changes.push((terms.push(channels, steps), shape.place(pixel)));
            } else if count > 0 {
                for (tap, reader) in window.feeds(shape, output, pixel) {
                    let sums = &mut self.sums[reader * output.channels..][..output.channels];
                    filter.add_grouped(tap, channels, steps, sums, |sum, step, weight, output| {
                        let weight = i32::from(weight) - conv.weight_zero[output];
                        *sum = sum.wrapping_add(i32::from(step).wrapping_mul(weight));
                    });
                }
            }
        }
        // One kernel position at a time, so that its weights stay in cache across the pixels.
        for tap in (0..window.taps()).filter(|_| !changes.is_empty()) {
            let reader = window.reader_through(tap, output);
            let work = changes.iter().filter_map(|(span, place)| Some((span, reader(*place)?)));
            add_integer_rows(&terms, work, (filter.rows(tap, &[]).data, output.channels), &mut self.sums);
        }
    }
}

vectorised!(
    /// Stores one pixel's new codes, appends those that moved at `end`, and says whether any is hot.
    fn list_changes(
        values: &[f64],
        codes: &mut [i16],
        channels: &mut [u32],
        steps: &mut [i16],
        end: &mut usize,
    ) -> bool {
        let mut is_hot = false;
        for (chunk, (values, codes)) in values.chunks(32).zip(codes.chunks_mut(32)).enumerate() {
            let (mut moves, mut moved) = ([0; 32], 0u32);
            for (lane, ((&value, code), step)) in values.iter().zip(codes).zip(&mut moves).enumerate() {
                let fresh = code_of(value) as i16;
                (*step, *code) = (fresh - *code, fresh);
                moved |= u32::from(*step != 0) << lane;
                is_hot |= fresh > SAFE_CODE;
            }
            for lane in set_bits(moved.into()) {
                (channels[*end], steps[*end]) = (32 * chunk as u32 + lane, moves[lane as usize]);
                *end += 1;
            }
        }
        is_hot
    }
);

vectorised!(
    fn requantize(rule: &Requantize, sums: &[i32], codes: &mut [f64]) {
        rule.apply(sums, codes);
    }
);

vectorised!(
    /// Takes from each sum what its pair of products loses to 16 bits.
    fn saturate(sums: &mut [i32], weights: [&[i8]; 2], codes: [i16; 2]) {
        for ((sum, &a), &b) in sums.iter_mut().zip(weights[0]).zip(weights[1]) {
            let pair = i32::from(codes[0]) * i32::from(a) + i32::from(codes[1]) * i32::from(b);
            *sum = sum.wrapping_add(pair.clamp(i16::MIN.into(), i16::MAX.into()) - pair);
        }
    }
);

/// Visits each pair of one window whose codes are large enough to saturate. The visitor gets the
/// first output channel, the two rows of weights, and each code with its index, or none in padding.
pub fn hot_pairs(
    conv: &IntConv,
    reads: impl Iterator<Item = (usize, usize)>,
    codes: &[i16],
    is_hot: &[bool],
    mut visit: impl FnMut(usize, [&[i8]; 2], [(Option<usize>, i16); 2]),
) {
    let (filter, zero) = (&conv.filter, conv.input_zero as i16);
    let (depth, taps) = (filter.depth(), filter.window.taps());
    let mut sources = vec![None; taps];
    reads.for_each(|(tap, source)| sources[tap] = Some(source));
    let code = |tap: usize, channel: usize| {
        let index = sources[tap].map(|source| source * filter.inputs + channel);
        (index, index.map_or(zero, |index| codes[index]))
    };
    let is_tap_hot = |tap: usize| sources[tap].map_or(zero > SAFE_CODE, |source| is_hot[source]);
    let straddles = conv.pairing == Pairing::Flattened && depth % 2 == 1;
    for tap in 0..taps {
        let has_straddler = straddles && tap % 2 == 0 && tap + 1 < taps;
        if !(is_tap_hot(tap) || has_straddler && is_tap_hot(tap + 1)) {
            continue;
        }
        for first in (0..filter.inputs).step_by(depth) {
            let start = first + usize::from(straddles && tap % 2 == 1);
            let within = (start..first + depth - 1).step_by(2).map(|channel| [(tap, channel), (tap, channel + 1)]);
            for pair in within.chain(has_straddler.then_some([(tap, first + depth - 1), (tap + 1, first)])) {
                let codes = pair.map(|(tap, channel)| code(tap, channel));
                if codes[0].1 + codes[1].1 > 2 * SAFE_CODE {
                    let [(output, a), (_, b)] = pair.map(|(tap, channel)| filter.row(tap, channel));
                    visit(output, [a, b], codes);
                }
            }
        }
    }
}
