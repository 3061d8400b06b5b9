//! The int8 arithmetic of LiteRT's three engines, as measured on x86.
//!
//! The reference kernels scale in fixed point. The built-in ones do too, but their vector code
//! breaks ties in another way than the scalar code that takes the last few values. XNNPACK has
//! rules of its own, and leaves to the built-in kernels what it has no kernel for.

use anyhow::{Result, ensure};

use crate::{
    graph::{Activation, CodeTable, FixedPoint, IntConv, Pairing, PoolRule, Quantizer, Rescale, Rounding, Ties},
    import::{
        engine::Engine,
        lowering::kernels::{self, Weights, whole},
    },
};

/// What a kernel does with most values, and with those that do not fill its last vector.
pub struct Lanes<T> {
    pub body: T,
    /// The length of a vector, and the rule for the values after the last whole one.
    pub tail: Option<(usize, T)>,
}

impl<T: PartialEq> Lanes<T> {
    fn uniform(body: T) -> Self {
        Self { body, tail: None }
    }

    fn with_tail(body: T, length: usize, tail: T) -> Self {
        Self { tail: (tail != body).then_some((length, tail)), body }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LayerKind {
    Conv,
    Depthwise,
    Dense,
}

fn ratio(numerator: f32, denominator: f32) -> f64 {
    f64::from(numerator) / f64::from(denominator)
}

/// A convolution or dense layer.
pub fn layer(
    engine: Engine,
    kind: LayerKind,
    weights: Weights,
    bias: Vec<i32>,
    [input, output]: [Quantizer; 2],
) -> Result<IntConv> {
    let of_scale = |&scale: &f32| f64::from(input.scale) * f64::from(scale) / f64::from(output.scale);
    let ratios: Vec<_> = weights.scales.iter().map(of_scale).collect();
    let filter = &weights.filter;
    // A ratio above 1 first shifts the sum left, in 32 bits. A product of codes is at most 255 · 128.
    let largest_bias = bias.iter().map(|bias| bias.unsigned_abs()).max().unwrap_or(0);
    let largest_sum = 255.0 * 128.0 * (filter.depth() * filter.window.taps()) as f64 + f64::from(largest_bias);
    let is_usable = |&ratio: &f64| ratio < 1.0 || ratio < 256.0 && 2.0 * ratio * largest_sum < i32::MAX.into();
    ensure!(ratios.iter().all(is_usable), "its output's scale is too small for those of its input and weights");
    let in_vectors = match (engine, kind) {
        (Engine::LitertBuiltin, LayerKind::Depthwise) => filter.outputs / 8 * 8,
        (Engine::LitertBuiltin, _) if filter.groups == 1 => filter.outputs,
        _ => 0,
    };
    let fixed = |(channel, &ratio)| FixedPoint::new(ratio, if channel < in_vectors { Ties::Up } else { Ties::Away });
    let mut conv = kernels::scaled_conv(weights, bias, input, Some(output), Pairing::None);
    conv.requantize.rescale = match (engine, kind) {
        (Engine::LitertXnnpack, _) => Rescale::Float32,
        (Engine::LitertReference, LayerKind::Dense) => Rescale::Float64(ratios),
        _ => Rescale::FixedPoint(ratios.iter().enumerate().map(fixed).collect()),
    };
    Ok(conv)
}

/// The output's quantizer, with only the codes that a fused activation leaves.
pub fn clamped(engine: Engine, output: Quantizer, ends: [f32; 2]) -> Quantizer {
    let [low, high] = ends.map(|end| match engine {
        Engine::LitertXnnpack => (end / output.scale + output.zero as f32).round_ties_even() as i32,
        _ => Quantizer { rounding: Rounding::DivideAway, ..output }.code(end),
    });
    Quantizer { low: low.clamp(output.low, output.high), high: high.clamp(output.low, output.high), ..output }
}

/// From float32 to codes.
pub fn quantize(engine: Engine, output: Quantizer) -> Lanes<Quantizer> {
    let rounded = |rounding| Quantizer { rounding, ..output };
    match engine {
        Engine::LitertReference => Lanes::uniform(rounded(Rounding::DivideAway)),
        Engine::LitertBuiltin => Lanes::with_tail(rounded(Rounding::Reciprocal), 8, rounded(Rounding::ExactAway)),
        _ => Lanes::uniform(rounded(Rounding::Reciprocal)),
    }
}

/// `function` takes a code less the input's zero point, and gives one less the output's.
fn table(input: Quantizer, output: Quantizer, function: impl Fn(i32) -> i32) -> CodeTable {
    let code = |code: i32| function(code - input.zero).saturating_add(output.zero).clamp(output.low, output.high);
    CodeTable::unary(-128, whole(output), code)
}

fn rescaled(input: Quantizer, output: Quantizer, ties: Ties) -> CodeTable {
    let scale = FixedPoint::new(ratio(input.scale, output.scale), ties);
    table(input, output, |steps| scale.apply(steps))
}

/// XNNPACK scales a single code by a multiple of 1/256, if its kernel can hold that.
fn in_256ths(scale: f32) -> Option<impl Fn(i32) -> i32> {
    let multiplier = (256.0 * scale).round_ties_even() as i32;
    (1.0 / 256.0..=128.0).contains(&scale.abs()).then_some(move |steps: i32| (steps * multiplier + 128) >> 8)
}

/// From release 2.5 it requantizes by a multiplier of up to 15 bits instead.
fn in_15_bits(scale: f32) -> Option<impl Fn(i32) -> i32> {
    let multiplier = |shift: i32| (scale * 2f32.powi(shift)).round_ties_even() as i32;
    let shift = (1..=15).rfind(|&shift| multiplier(shift) <= i16::MAX.into())?;
    let multiplier = multiplier(shift);
    in_256ths(scale).map(|_| move |steps: i32| (steps * multiplier + (1 << (shift - 1))) >> shift)
}

/// From codes to codes. `engine` is the user's choice, which may name a release.
pub fn requantize(engine: Engine, input: Quantizer, output: Quantizer) -> Result<Lanes<CodeTable>> {
    let scale = input.scale / output.scale;
    let releases = in_256ths(scale).zip(in_15_bits(scale));
    Ok(match (engine, releases.map(|(old, new)| [table(input, output, old), table(input, output, new)])) {
        (Engine::LitertReference, _) => Lanes::uniform(rescaled(input, output, Ties::Away)),
        (Engine::LitertXnnpack24, Some([old, _])) => Lanes::uniform(old),
        (Engine::LitertXnnpack25, Some([_, new])) => Lanes::uniform(new),
        (Engine::LitertXnnpack, Some([old, new])) => {
            ensure!(
                old == new,
                "XNNPACK rounds it differently since LiteRT 2.5: set `engine` to litert-xnnpack-2.5 for that release, \
                 or to litert-xnnpack-2.4 for 2.1.6 to 2.4. A list of both audits both"
            );
            Lanes::uniform(new)
        }
        _ => Lanes::with_tail(rescaled(input, output, Ties::Up), 16, rescaled(input, output, Ties::Away)),
    })
}

/// An activation that is an operator of its own.
pub fn activation(engine: Engine, input: Quantizer, activation: Activation, output: Quantizer) -> CodeTable {
    let through_floats = |function: &dyn Fn(f32) -> f32| {
        table(input, output, |steps| (function(steps as f32 * input.scale) * output.scale.recip()).round() as i32)
    };
    match activation {
        Activation::Clip { low, high } => {
            rescaled(input, clamped(Engine::LitertReference, output, [low as f32, high as f32]), Ties::Away)
        }
        Activation::LeakyRelu(slope) => {
            let (scale, exact) = (input.scale / output.scale, ratio(input.scale, output.scale));
            if let (Engine::LitertXnnpack, Some(above), Some(below)) =
                (engine, in_256ths(scale), in_256ths(scale * slope as f32))
            {
                return table(input, output, |steps| if steps < 0 { below(steps) } else { above(steps) });
            }
            let below = f64::from(input.scale) * slope / f64::from(output.scale);
            let [below, above] = [below, exact].map(|ratio| FixedPoint::new(ratio, Ties::Away));
            table(input, output, |steps| if steps < 0 { below } else { above }.apply(steps))
        }
        Activation::HardSwish => hard_swish(input, output),
        // GELU is its argument times a share that is rounded to `f32` first.
        Activation::Gelu | Activation::GeluTanh => {
            through_floats(&|x| if x == 0.0 { 0.0 } else { x * (activation.apply(x.into()) / f64::from(x)) as f32 })
        }
        Activation::Sigmoid | Activation::Tanh | Activation::HardSigmoid | Activation::Silu => {
            through_floats(&|x| kernels::activate(activation, x))
        }
    }
}

/// Hardswish in 16-bit fixed point: the input on the output's scale, times a gate from 0 to 1.
fn hard_swish(input: Quantizer, output: Quantizer) -> CodeTable {
    // The codes are spread over 16 bits first, and the gate's argument has 3 at 2¹⁵.
    let fine = input.scale / 128.0;
    let [(value_factor, value_exponent), (gate_factor, gate_exponent)] =
        [output.scale, 3.0 / 32768.0].map(|scale| FixedPoint::new((fine / scale).into(), Ties::Away).in_16_bits());
    let times = |x: i32, factor: i32| (x * factor + (1 << 14)) >> 15;
    let shifted = |x: i32, exponent: i32| (f64::from(x) * 2f64.powi(exponent)).round().clamp(-32768.0, 32767.0) as i32;
    table(input, output, |steps| {
        // The last doubling of the argument comes after the product, so that less of it saturates early.
        let early = (gate_exponent - 1).max(0);
        let argument = shifted(times(shifted(128 * steps, early), gate_factor), gate_exponent - early);
        let gate = (argument + (1 << 15)) >> 1;
        shifted(gate * times(128 * steps, value_factor) / (1 << 15), value_exponent)
    })
}

/// How the operands of a sum meet, which picks the built-in kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Meeting {
    ValueByValue,
    /// One value is added to a whole run of the other operand.
    OneToMany,
}

/// The sum of two tensors, or their difference if `sign` is -1.
pub fn add(
    engine: Engine,
    [a, b]: [Quantizer; 2],
    sign: i32,
    meeting: Meeting,
    output: Quantizer,
) -> Result<Lanes<CodeTable>> {
    const SHIFT: u32 = 20;
    if engine == Engine::LitertXnnpack {
        return kernels::add(engine, a, Quantizer { scale: sign as f32 * b.scale, ..b }, output).map(Lanes::uniform);
    }
    let common = 2.0 * a.scale.max(b.scale);
    let ratios = [ratio(a.scale, common), ratio(b.scale, common), ratio(common, output.scale) / f64::from(1 << SHIFT)];
    ensure!(ratios[2] < 1.0, "its output's scale is too small for those of its inputs");
    let [first, second, last] = ratios.map(|ratio| FixedPoint::new(ratio, Ties::Away));
    let tabulated = |scale: fn(FixedPoint, i32) -> i32| {
        CodeTable::binary(-128, whole(output), |x, y| {
            let sum = scale(first, (x - a.zero) << SHIFT) + sign * scale(second, (y - b.zero) << SHIFT);
            (last.apply(sum) + output.zero).clamp(output.low, output.high)
        })
    };
    let plain = tabulated(FixedPoint::apply);
    Ok(match meeting {
        _ if engine != Engine::LitertBuiltin || sign < 0 => Lanes::uniform(plain),
        Meeting::ValueByValue => Lanes::with_tail(tabulated(FixedPoint::apply_rounding_once), 16, plain),
        Meeting::OneToMany => Lanes::with_tail(tabulated(FixedPoint::apply_truncating), 8, plain),
    })
}

pub fn multiply(engine: Engine, [a, b]: [Quantizer; 2], output: Quantizer) -> Result<Lanes<CodeTable>> {
    let exact = f64::from(a.scale) * f64::from(b.scale) / f64::from(output.scale);
    ensure!(exact < 256.0, "its output's scale is too small for those of its inputs");
    if engine == Engine::LitertXnnpack && exact >= 2f64.powi(-16) {
        return kernels::multiply(engine, a, b, output).map(Lanes::uniform);
    }
    let scale = FixedPoint::new(exact, Ties::Away);
    let code = |x: i32, y: i32| (scale.apply((x - a.zero) * (y - b.zero)) + output.zero).clamp(output.low, output.high);
    Ok(Lanes::uniform(CodeTable::binary(-128, whole(output), code)))
}

/// What a `MEAN` gives, which decides the built-in kernel that runs it.
#[derive(Clone, Copy, PartialEq)]
pub enum MeanShape {
    /// One pixel of an image whose channels come last.
    Pixel,
    Other,
}

/// The mean of `count` codes. The lanes are channels.
pub fn mean(engine: Engine, shape: MeanShape, count: usize, [input, output]: [Quantizer; 2]) -> Lanes<PoolRule> {
    match (engine, shape) {
        (Engine::LitertXnnpack, _) => Lanes::uniform(PoolRule::ScaledRawSum),
        (Engine::LitertBuiltin, MeanShape::Pixel) => {
            let offset = output.zero.saturating_sub((input.zero as f32 * input.scale / output.scale).round() as i32);
            let scale = f64::from(input.scale / (count as f32 * output.scale));
            let rule = |ties| PoolRule::FixedRawSum { scale: FixedPoint::new(scale, ties), offset };
            Lanes::with_tail(rule(Ties::Up), 16, rule(Ties::Away))
        }
        _ => {
            let scale = FixedPoint::new(ratio(input.scale, output.scale), Ties::Away);
            Lanes::uniform(PoolRule::FixedSum(scale.divided_by(count)))
        }
    }
}
