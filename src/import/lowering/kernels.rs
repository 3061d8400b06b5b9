//! Each engine's integer arithmetic, as graph operators. The order of every `f32` operation matters.

use anyhow::{Result, ensure};

use crate::{
    graph::{Activation, CodeTable, Filter, IntConv, Pairing, Quantizer, Requantize, Rescale, Window},
    import::engine::Engine,
};

/// Quantized weights, with a scale and a zero point for each output channel.
pub struct Weights {
    pub filter: Filter<i8>,
    pub scales: Vec<f32>,
    pub zeros: Vec<i32>,
    pub is_per_channel: bool,
    pub is_dense: bool,
}

impl Weights {
    fn is_depthwise(&self) -> bool {
        self.filter.groups > 1 && self.filter.depth() == 1 && self.filter.width() == 1
    }

    pub fn into_conv(self, input: Quantizer, output: Quantizer, pairing: Pairing, requantize: Requantize) -> IntConv {
        IntConv {
            filter: self.filter,
            weight_zero: self.zeros,
            input_zero: input.zero,
            pairing,
            requantize,
            output: whole(output),
        }
    }

    pub fn each(&self, of_scale: impl Fn(f32) -> f32) -> Vec<f32> {
        self.scales.iter().map(|&scale| of_scale(scale)).collect()
    }
}

/// Adds no bias, and rounds before it adds the zero point.
pub fn scaling(multiplier: Vec<f32>, output: Quantizer) -> Requantize {
    let count = multiplier.len();
    Requantize {
        integer_bias: vec![0; count],
        gain: vec![1.0; count],
        bias: vec![0.0; count],
        bias_gain: 1.0,
        multiplier,
        zero_inside: 0.0,
        zero_after: output.zero as f32,
        low: output.low as f32,
        high: output.high as f32,
        rescale: Rescale::Float32,
    }
}

/// Rounds biases that are already in units of the sum.
pub fn integer_bias(steps: impl Iterator<Item = f32>) -> Result<Vec<i32>> {
    let round = |steps: f32| {
        ensure!(steps.abs() < 2e9, "a bias is NaN, or too large for 32 bits at its scale");
        Ok(steps.round_ties_even() as i32)
    };
    steps.map(round).collect()
}

/// A convolution or dense layer that multiplies its biased sums by one `f32`, as ONNX Runtime and
/// XNNPACK do. With no `output` it gives the sums themselves, rounded to `f32`.
pub fn scaled_conv(
    weights: Weights,
    bias: Vec<i32>,
    input: Quantizer,
    output: Option<Quantizer>,
    pairing: Pairing,
) -> IntConv {
    let multiplier = weights.each(|scale| output.map_or(1.0, |output| input.scale * scale / output.scale));
    let output = output.unwrap_or(Quantizer { zero: 0, low: i32::MIN, high: i32::MAX, ..input });
    let pairing = if weights.is_depthwise() { Pairing::None } else { pairing };
    weights.into_conv(input, output, pairing, Requantize { integer_bias: bias, ..scaling(multiplier, output) })
}

/// The lowest code of the 8-bit type that both inputs of a kernel have.
fn common_lowest(a: Quantizer, b: Quantizer) -> Result<i32> {
    let lowest = whole(a).low.min(whole(b).low);
    ensure!(
        lowest >= -128 && [a, b].iter().all(|input| input.high <= lowest + 255),
        "its inputs are not of one 8-bit type"
    );
    Ok(lowest)
}

/// The sum of two tensors of codes, which have one type.
pub fn add(engine: Engine, a: Quantizer, b: Quantizer, output: Quantizer) -> Result<CodeTable> {
    let (ratio_a, ratio_b) = (a.scale / output.scale, b.scale / output.scale);
    let (lowest, whole) = (common_lowest(a, b)?, whole(output));
    Ok(match engine {
        Engine::Qnnpack => {
            let usable = |ratio: f32| (2f32.powi(-14)..256.0).contains(&ratio);
            ensure!(usable(ratio_a) && usable(ratio_b), "qnnpack cannot add tensors whose scales are so far apart");
            let shift = 21 - exponent(ratio_a.max(ratio_b));
            let [times_a, times_b] =
                [ratio_a, ratio_b].map(|ratio| (ratio * 2f32.powi(shift)).round_ties_even() as i64);
            CodeTable::binary(lowest, whole, |x, y| {
                let sum = i64::from(x - a.zero) * times_a + i64::from(y - b.zero) * times_b;
                let rounded = sum.signum() * ((sum.abs() + (1 << (shift - 1))) >> shift);
                (rounded as i32 + output.zero).clamp(output.low, output.high)
            })
        }
        Engine::Xnnpack | Engine::LitertXnnpack => {
            // A subtraction is an addition with a negative scale.
            let sizes = [ratio_a.abs(), ratio_b.abs()];
            let is_usable = sizes.iter().all(|size| (2f32.powi(-10)..256.0).contains(size));
            ensure!(is_usable, "XNNPACK cannot add tensors whose scales are so far apart");
            let shift = 20 - exponent(sizes[0].max(sizes[1]));
            let [times_a, times_b] =
                [ratio_a, ratio_b].map(|ratio| (ratio * 2f32.powi(shift)).round_ties_even() as i64);
            CodeTable::binary(lowest, whole, |x, y| {
                let sum = i64::from(x - a.zero) * times_a + i64::from(y - b.zero) * times_b;
                (((sum + (1 << (shift - 1))) >> shift) as i32 + output.zero).clamp(output.low, output.high)
            })
        }
        Engine::OnnxruntimeAvx2 | Engine::OnnxruntimeVnni => {
            let offset = output.zero as f32 - ratio_a.mul_add(a.zero as f32, ratio_b * b.zero as f32);
            CodeTable::binary(lowest, whole, |x, y| {
                let sum = (x as f32).mul_add(ratio_a, (y as f32).mul_add(ratio_b, offset));
                (sum.round_ties_even() as i32).clamp(output.low, output.high)
            })
        }
        _ => CodeTable::binary(lowest, whole, |x, y| output.code(fused_value(x, a) + fused_value(y, b))),
    })
}

/// `floor(log2 x)` of a positive normal number.
fn exponent(x: f32) -> i32 {
    (x.to_bits() >> 23) as i32 - 127
}

/// Dequantizes, applies a function in `f32`, and quantizes.
pub fn through_floats(input: Quantizer, function: impl Fn(f32) -> f32, output: Quantizer) -> CodeTable {
    CodeTable::unary(whole(input).low, whole(output), |code| output.code(function(input.value(code))))
}

/// How PyTorch's vector kernels dequantize.
pub fn fused_value(code: i32, quantizer: Quantizer) -> f32 {
    (code as f32).mul_add(quantizer.scale, -quantizer.zero as f32 * quantizer.scale)
}

/// The product of two tensors of codes, on an engine that scales it in `f32`.
pub fn multiply(engine: Engine, a: Quantizer, b: Quantizer, output: Quantizer) -> Result<CodeTable> {
    let adds_zero_first = matches!(engine, Engine::OnnxruntimeAvx2 | Engine::OnnxruntimeVnni);
    let divides = adds_zero_first || matches!(engine, Engine::Xnnpack | Engine::LitertXnnpack);
    let (unit, zero) = (a.scale * b.scale, output.zero as f32);
    let ratio = if divides { unit / output.scale } else { unit * output.scale.recip() };
    Ok(CodeTable::binary(common_lowest(a, b)?, whole(output), |x, y| {
        let product = ((x - a.zero) * (y - b.zero)) as f32;
        let code = match adds_zero_first {
            true => product.mul_add(ratio, zero).round_ties_even(),
            false => (product * ratio).round_ties_even() + zero,
        };
        (code as i32).clamp(output.low, output.high)
    }))
}

/// An activation as a runtime computes it in `f32`.
pub fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Sigmoid => 1.0 / (1.0 + f64::from(-x).exp() as f32),
        Activation::HardSigmoid => (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Activation::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Activation::LeakyRelu(slope) if x < 0.0 => x * slope as f32,
        _ => activation.apply(x.into()) as f32,
    }
}

/// A layer that gives one code for each channel, whatever its input.
pub fn constant(codes: Vec<i32>, output: Quantizer) -> Result<IntConv> {
    let count = codes.len();
    let filter = Filter::new(Window::sliding([1; 2]), count, count, &vec![0; count])?;
    let requantize = Requantize { integer_bias: codes, zero_after: 0.0, ..scaling(vec![1.0; count], output) };
    Ok(IntConv { filter, weight_zero: vec![0; count], input_zero: 0, pairing: Pairing::None, requantize, output })
}

/// Whether the codes fit a signed or an unsigned byte.
pub fn is_byte(quantizer: Quantizer) -> bool {
    whole(quantizer).high - whole(quantizer).low == 255
}

/// The quantizer with a whole byte's range, at least.
pub fn whole(quantizer: Quantizer) -> Quantizer {
    let low = if quantizer.low < 0 { -128 } else { 0 };
    Quantizer { low: quantizer.low.min(low), high: quantizer.high.max(low + 255), ..quantizer }
}
