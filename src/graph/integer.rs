//! The operators of integer models. Each `f32` operation here rounds where the engines round.

use super::{Filter, Window};

/// How a real value is brought to the scale of the codes. They differ only at ties and next to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// PyTorch multiplies by the reciprocal of the scale.
    Reciprocal,
    /// ONNX divides by the scale.
    Divide,
    /// LiteRT's reference kernel divides too, but rounds a tie away from zero, not to even.
    DivideAway,
    /// Its scalar built-in kernel does that in `f64`.
    ExactAway,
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
            Rounding::Reciprocal => (x * self.scale.recip()).round_ties_even(),
            Rounding::Divide => (x / self.scale).round_ties_even(),
            Rounding::DivideAway => (x / self.scale).round(),
            Rounding::ExactAway => (f64::from(x) / f64::from(self.scale)).round() as f32,
        };
        (steps + self.zero as f32).clamp(self.low as f32, self.high as f32) as i32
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

/// Where a value halfway between two integers goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    Up,
    Away,
}

/// A factor as LiteRT's integer kernels hold it: `multiplier · 2^(exponent - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedPoint {
    multiplier: i32,
    /// From -31 to 30.
    exponent: i32,
    ties: Ties,
}

impl FixedPoint {
    /// The nearest one with 31 significant bits. A factor below 2⁻³² becomes 0.
    pub fn new(factor: f64, ties: Ties) -> Self {
        let exponent = (factor.to_bits() >> 52 & 0x7ff) as i32 - 1022;
        let multiplier = (factor * 2f64.powi(31 - exponent.max(-32))).round();
        let (multiplier, exponent) =
            if multiplier == 2f64.powi(31) { (multiplier / 2.0, exponent + 1) } else { (multiplier, exponent) };
        match exponent {
            ..-31 => Self { multiplier: 0, exponent: 0, ties },
            _ => Self { multiplier: multiplier as i32, exponent: exponent.min(30), ties },
        }
    }

    /// The factor over a count, truncated as the kernel of a mean does.
    pub fn divided_by(self, count: usize) -> Self {
        let shift = (count.ilog2() as i32).min(31 + self.exponent);
        let multiplier = ((i64::from(self.multiplier) << shift) / count as i64) as i32;
        Self { multiplier, exponent: self.exponent - shift, ..self }
    }

    /// The multiplier rounded to 15 bits, and the exponent.
    pub fn in_16_bits(self) -> (i32, i32) {
        (self.multiplier.saturating_add(1 << 15) >> 16, self.exponent)
    }

    /// Rounds twice: after the multiplication with ties up, and after the shift with its own ties.
    /// With a positive factor it never falls as `x` rises.
    #[inline(always)]
    pub fn apply(self, x: i32) -> i32 {
        let (left, right) = (self.exponent.max(0), (-self.exponent).max(0));
        let shifted = (i64::from(x) << left).clamp(i32::MIN.into(), i32::MAX.into());
        let high = (shifted * i64::from(self.multiplier) + (1 << 30)) >> 31;
        let turns_down = (self.ties == Ties::Away) & (high < 0) & (right > 0);
        ((high + ((1 << right) >> 1) - i64::from(turns_down)) >> right) as i32
    }

    /// Rounds the exact product, with ties up.
    pub fn apply_rounding_once(self, x: i32) -> i32 {
        ((i64::from(x) * i64::from(self.multiplier) + (1 << (30 - self.exponent))) >> (31 - self.exponent)) as i32
    }

    /// Like [`Self::apply`] for a factor below 1, but the shift rounds down.
    pub fn apply_truncating(self, x: i32) -> i32 {
        Self { exponent: 0, ..self }.apply(x) >> (-self.exponent).max(0)
    }

    /// How much further than 1/2 the result of [`Self::apply`] can lie from the exact product: the
    /// first rounding's 1/2, scaled by the shift after it.
    fn extra_error(self) -> f64 {
        if self.exponent < 0 { 2f64.powi(self.exponent - 1) } else { 0.0 }
    }
}

/// The arithmetic in which a biased sum is scaled and rounded.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Rescale {
    /// As the formula of [`Requantize`] says.
    #[default]
    Float32,
    /// By a factor for each channel, which its `multiplier` approximates. Its gains are 1 and its float biases 0.
    FixedPoint(Vec<FixedPoint>),
    /// Likewise in `f64`, with ties away from zero.
    Float64(Vec<f64>),
}

/// Turns a 32-bit sum into a code. One formula covers every engine that scales in `f32`:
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
    pub rescale: Rescale,
}

impl Requantize {
    /// Writes the code of each channel of one pixel. A code never falls as its sum rises.
    #[inline(always)]
    pub fn apply(&self, sums: &[i32], codes: &mut [f64]) {
        let count = sums.len();
        let (integer_bias, gain) = (&self.integer_bias[..count], &self.gain[..count]);
        let (bias, multiplier, codes) = (&self.bias[..count], &self.multiplier[..count], &mut codes[..count]);
        let sum = |channel: usize| sums[channel].wrapping_add(integer_bias[channel]);
        let clamped = |steps: f32| f64::from((steps + self.zero_after).max(self.low).min(self.high));
        match &self.rescale {
            Rescale::Float32 => {
                for channel in 0..count {
                    let biased = bias[channel].mul_add(self.bias_gain, sum(channel) as f32 * gain[channel]);
                    codes[channel] = clamped((biased * multiplier[channel] + self.zero_inside).round_ties_even());
                }
            }
            Rescale::FixedPoint(factors) => {
                for (channel, factor) in factors[..count].iter().enumerate() {
                    codes[channel] = clamped(factor.apply(sum(channel)) as f32);
                }
            }
            Rescale::Float64(factors) => {
                for (channel, factor) in factors[..count].iter().enumerate() {
                    codes[channel] = clamped((f64::from(sum(channel)) * factor).round() as f32);
                }
            }
        }
    }

    /// How far, in steps, an earlier rounding can move the value that is rounded to a code, beside those of `f32`.
    pub fn extra_error(&self) -> f64 {
        match &self.rescale {
            Rescale::FixedPoint(factors) => factors.iter().map(|factor| factor.extra_error()).fold(0.0, f64::max),
            Rescale::Float32 | Rescale::Float64(_) => 0.0,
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
    /// XNNPACK's mean scales that sum, and then takes off the zero points' share.
    ScaledRawSum,
    /// LiteRT's reference mean scales `S` in fixed point.
    FixedSum(FixedPoint),
    /// Its built-in mean scales the sum of the codes themselves, and adds an offset.
    FixedRawSum { scale: FixedPoint, offset: i32 },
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
            PoolRule::ScaledRawSum => {
                let scale = self.input.scale / self.output.scale * count.recip();
                let offset = zero - count * self.input.zero as f32 * scale;
                (codes.sum::<i32>() as f32 * scale + offset).round_ties_even()
            }
            PoolRule::FixedSum(scale) => scale.apply(codes.map(|code| code - self.input.zero).sum()) as f32 + zero,
            PoolRule::FixedRawSum { scale, offset } => scale.apply(codes.sum()).saturating_add(offset) as f32,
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

    /// A table of two codes, with its inputs in the other order.
    pub fn swapped(&self) -> Self {
        Self::binary(self.lowest, self.output, |first, second| self.get(second.into(), first.into()) as i32)
    }

    pub fn arity(&self) -> usize {
        if self.entries.len() == 256 { 1 } else { 2 }
    }

    /// A table of one code ignores `second`.
    #[inline]
    pub fn get(&self, first: f64, second: f64) -> f64 {
        let index = |code: f64| (code_of(code) - self.lowest).clamp(0, 255) as usize;
        self.entries[index(first) + (self.arity() - 1) * 256 * index(second)].into()
    }
}

/// A code that is held as `f64`. Adding 1.5·2⁵² leaves it in the low bits, and vectorises where `as` does not.
#[inline(always)]
pub fn code_of(value: f64) -> i32 {
    (value + 1.5 * (1u64 << 52) as f64).to_bits() as i32
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn a_fixed_point_factor_is_monotone_and_within_its_stated_error() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut needs_extra_error = false;
        for ties in [Ties::Up, Ties::Away].repeat(200) {
            let factor = 2f64.powf(random.random_range(-36.0..4.0));
            let fixed = FixedPoint::new(factor, ties);
            let reach = (300.0 / factor).min(2e9) as i32;
            for x in (0..200).map(|_| random.random_range(-reach..reach)) {
                let error = (f64::from(fixed.apply(x)) - f64::from(x) * factor).abs();
                assert!(error <= 0.5 + fixed.extra_error() + 1e-6, "{factor} · {x}");
                assert!(fixed.apply(x) <= fixed.apply(x + 1), "{factor} · {x}");
                needs_extra_error |= error > 0.51;
            }
        }
        assert!(needs_extra_error);
    }

    #[test]
    fn ties_of_the_shift_go_up_or_away_from_zero() {
        let quarters = |ties| [-6, -2, 2, 6].map(|x| FixedPoint::new(0.25, ties).apply(x));
        assert_eq!([quarters(Ties::Up), quarters(Ties::Away)], [[-1, 0, 1, 2], [-2, -1, 1, 2]]);
    }
}
