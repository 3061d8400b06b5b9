//! The operators of integer models. Each `f32` operation here rounds where the engines round.

use super::{Filter, Window};

/// How a real value is brought to the scale of the codes. The two differ at ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// PyTorch multiplies by the reciprocal of the scale.
    Reciprocal,
    /// ONNX divides by the scale.
    Divide,
}

/// Maps reals to the codes `low..=high`, and back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantizer {
    pub scale: f32,
    pub zero: i32,
    pub low: i32,
    pub high: i32,
    pub rounding: Rounding,
}

impl Quantizer {
    /// Never falls as `x` rises.
    #[inline]
    pub fn code(&self, x: f32) -> i32 {
        let steps = match self.rounding {
            Rounding::Reciprocal => x * self.scale.recip(),
            Rounding::Divide => x / self.scale,
        };
        (steps.round_ties_even() + self.zero as f32).clamp(self.low as f32, self.high as f32) as i32
    }

    #[inline]
    pub fn value(&self, code: i32) -> f32 {
        (code - self.zero) as f32 * self.scale
    }
}

/// Which neighbouring products an engine adds in 16 bits, where their sum saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Nothing saturates.
    None,
    /// Along row, column and channel flattened, so a pair can straddle two pixels.
    Flattened,
    /// Along the channels of one kernel position.
    WithinTap,
}

/// Turns a 32-bit sum into a code. One formula covers every engine:
///
/// `clamp(rne(fma(bias, bias_gain, f32(sum + integer_bias) · gain) · multiplier + zero_inside) + zero_after)`
///
/// Each vector has one entry for each output channel. Gains and multipliers are positive.
#[derive(Clone, Debug, PartialEq)]
pub struct Requantize {
    pub integer_bias: Vec<i32>,
    pub gain: Vec<f32>,
    pub bias: Vec<f32>,
    pub bias_gain: f32,
    pub multiplier: Vec<f32>,
    pub zero_inside: f32,
    pub zero_after: f32,
    pub low: f32,
    pub high: f32,
}

impl Requantize {
    /// Writes the code of each channel of one pixel. A code never falls as its sum rises.
    #[inline(always)]
    pub fn apply(&self, sums: &[i32], codes: &mut [f64]) {
        let count = sums.len();
        let (integer_bias, gain) = (&self.integer_bias[..count], &self.gain[..count]);
        let (bias, multiplier, codes) = (&self.bias[..count], &self.multiplier[..count], &mut codes[..count]);
        for channel in 0..count {
            let sum = sums[channel].wrapping_add(integer_bias[channel]) as f32;
            let biased = bias[channel].mul_add(self.bias_gain, sum * gain[channel]);
            let code = (biased * multiplier[channel] + self.zero_inside).round_ties_even() + self.zero_after;
            codes[channel] = code.max(self.low).min(self.high).into();
        }
    }
}

/// `Σ (x - input_zero) · (w - weight_zero)`, with padding at `input_zero`, then requantized.
#[derive(Clone, Debug, PartialEq)]
pub struct IntConv {
    /// Unsigned weights are stored less 128, as is their zero point.
    pub filter: Filter<i8>,
    /// One for each output channel.
    pub weight_zero: Vec<i32>,
    pub input_zero: i32,
    /// Unless this is `None`, the input's codes are 0 to 255.
    pub pairing: Pairing,
    pub requantize: Requantize,
    /// What the codes stand for, with their type's whole range. `requantize` alone computes them.
    pub output: Quantizer,
}

/// How an engine averages the codes of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolRule {
    /// `rne(S · (1 / k)) + z`, where `S` sums the `k` codes less their zero point.
    RoundThenShift,
    /// `rne(S · (1 / k) + z)`.
    ShiftThenRound,
    /// ONNX Runtime's pool adds dequantized values in `f32`.
    FloatSum,
    /// qnnpack, and ONNX Runtime's global pool, scale `S` once.
    ScaledSum,
    /// XNNPACK does too, but divides by `k` last.
    ScaledMean,
    /// LiteRT divides the sum of the codes themselves, with ties away from zero.
    RawMean,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IntPool {
    pub window: Window,
    pub count_padding: bool,
    pub rule: PoolRule,
    pub input: Quantizer,
    pub output: Quantizer,
}

impl IntPool {
    /// The average of a window's codes, given row by row. It never falls as a code rises.
    pub fn average(&self, codes: impl Iterator<Item = i32>, divisor: usize) -> i32 {
        let (count, zero) = (divisor as f32, self.output.zero as f32);
        let sum = |codes: &mut dyn Iterator<Item = i32>| codes.map(|code| code - self.input.zero).sum::<i32>() as f32;
        let mut codes = codes;
        let code = match self.rule {
            PoolRule::RoundThenShift => (sum(&mut codes) * count.recip()).round_ties_even() + zero,
            PoolRule::ShiftThenRound => (sum(&mut codes) * count.recip() + zero).round_ties_even(),
            PoolRule::FloatSum => {
                let total: f32 = codes.map(|code| self.input.value(code)).sum();
                (total / count / self.output.scale + zero).round_ties_even()
            }
            PoolRule::ScaledSum => {
                (sum(&mut codes) * (self.input.scale / (self.output.scale * count))).round_ties_even() + zero
            }
            PoolRule::ScaledMean => {
                (sum(&mut codes) * (self.input.scale / self.output.scale / count)).round_ties_even() + zero
            }
            PoolRule::RawMean => (f64::from(codes.sum::<i32>()) / divisor as f64).round() as f32,
        };
        (code as i32).clamp(self.output.low, self.output.high)
    }
}

/// A function of one or two 8-bit codes, tabulated.
#[derive(Clone, Debug, PartialEq)]
pub struct CodeTable {
    /// The lowest code of the inputs' type: 0 or -128.
    lowest: i32,
    entries: Vec<i16>,
    /// What the entries stand for, with their type's whole range.
    pub output: Quantizer,
}

impl CodeTable {
    pub fn unary(lowest: i32, output: Quantizer, function: impl Fn(i32) -> i32) -> Self {
        Self { lowest, output, entries: (lowest..lowest + 256).map(|code| function(code) as i16).collect() }
    }

    /// With either code fixed, `function` must be monotone in the other, as sums and products are. Its
    /// extremes over two ranges of codes then lie at their corners.
    pub fn binary(lowest: i32, output: Quantizer, function: impl Fn(i32, i32) -> i32) -> Self {
        let entries = (0..256 * 256).map(|index| function(lowest + index % 256, lowest + index / 256) as i16);
        Self { lowest, output, entries: entries.collect() }
    }

    pub fn arity(&self) -> usize {
        if self.entries.len() == 256 { 1 } else { 2 }
    }

    /// A table of one code ignores `second`.
    #[inline]
    pub fn get(&self, first: f64, second: f64) -> f64 {
        let index = |code: f64| (code as i32 - self.lowest).clamp(0, 255) as usize;
        self.entries[index(first) + (self.arity() - 1) * 256 * index(second)].into()
    }
}
