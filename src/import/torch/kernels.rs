//! The integer arithmetic of PyTorch's own engines. The order of every `f32` operation matters.

use anyhow::{Result, ensure};

use super::memory::Memory;
use crate::{
    graph::{
        Activation, CodeTable, Filter, IntConv, Pairing, PoolRule, Quantizer, Requantize, Rounding, Shape, Window,
    },
    import::{
        engine::Engine,
        layers::Layer,
        lowering::{
            kernels::{Weights, activate, fused_value, integer_bias, scaling, through_floats, whole},
            operators::Average,
        },
    },
};

/// A convolution or dense layer.
pub fn conv(engine: Engine, weights: Weights, bias: &[f32], input: Quantizer, output: Quantizer) -> Result<IntConv> {
    let engine = match engine {
        Engine::X86Vnni if suits_onednn(&weights) => Engine::OnednnVnni,
        Engine::X86Vnni => Engine::FbgemmVnni,
        _ => engine,
    };
    let units = weights.each(|scale| input.scale * scale);
    let with_units = |convert: fn(f32, f32) -> f32| bias.iter().zip(&units).map(move |(&b, &unit)| convert(b, unit));
    let requantize = match engine {
        Engine::Qnnpack => Requantize {
            integer_bias: integer_bias(with_units(|bias, unit| bias * unit.recip()))?,
            ..scaling(units.iter().map(|unit| unit * output.scale.recip()).collect(), output)
        },
        Engine::OnednnAvx2 | Engine::OnednnVnni => {
            let twice_inverted = |scale: f32| scale.recip().recip();
            let weight_scale = |scale| if weights.is_dense { twice_inverted(scale) } else { scale };
            Requantize {
                gain: weights.each(|scale| twice_inverted(input.scale) * weight_scale(scale)),
                bias: bias.into(),
                zero_inside: output.zero as f32,
                zero_after: 0.0,
                ..scaling(vec![output.scale.recip(); units.len()], output)
            }
        }
        _ => {
            let (bias, bias_gain) = match (weights.is_per_channel, suits_fbgemm_depthwise(&weights.filter)) {
                (true, _) => (with_units(|bias, unit| bias / unit).collect(), 1.0),
                (false, true) => (with_units(|bias, unit| bias * unit.recip()).collect(), 1.0),
                (false, false) => (bias.into(), units[0].recip()),
            };
            Requantize { bias, bias_gain, ..scaling(units.iter().map(|unit| unit / output.scale).collect(), output) }
        }
    };
    let pairing = pairing(engine, &weights.filter)?;
    Ok(weights.into_conv(input, output, pairing, requantize))
}

/// Whether the x86 engine gives a layer to onednn, as PyTorch's `should_use_onednn_quant` decides.
fn suits_onednn(weights: &Weights) -> bool {
    !weights.is_dense && weights.filter.groups <= 100 && weights.zeros.iter().all(|&zero| zero == 0)
}

fn pairing(engine: Engine, filter: &Filter<i8>) -> Result<Pairing> {
    Ok(match engine {
        Engine::FbgemmAvx2 => Pairing::Flattened,
        Engine::FbgemmVnni if suits_fbgemm_depthwise(filter) => Pairing::Flattened,
        // With one channel at a kernel position there is no pair.
        Engine::OnednnAvx2 if filter.depth() > 1 => {
            // Its AVX2 kernel takes groups in blocks of eight channels. Builds differ in what they fall back on.
            ensure!(
                filter.groups == 1 || filter.depth().is_multiple_of(8) && filter.width().is_multiple_of(8),
                "whether {engine} saturates depends on its build, unless each group has one input channel, or \
                 multiples of eight inputs and outputs: run the model on fbgemm"
            );
            Pairing::WithinTap
        }
        _ => Pairing::None,
    })
}

/// Whether fbgemm runs it on its depthwise kernel, which has no form for VNNI.
fn suits_fbgemm_depthwise(filter: &Filter<i8>) -> bool {
    let (window, side) = (filter.window, filter.window.kernel[0]);
    filter.depth() == 1
        && filter.width() <= 2
        && filter.groups.is_multiple_of(8)
        && [3, 5, 7].contains(&side)
        && window.stride.iter().all(|&stride| stride <= 2)
        && window == Window { stride: window.stride, ..Window::sliding([side; 2]).padded([side / 2; 2]) }
}

/// The quantizer of an activation whose range is known beforehand.
pub fn fixed_output(activation: Activation) -> Option<Quantizer> {
    let byte = |scale, zero| Quantizer { scale, zero, low: 0, high: 255, rounding: Rounding::Reciprocal };
    match activation {
        Activation::Sigmoid | Activation::HardSigmoid => Some(byte(1.0 / 256.0, 0)),
        Activation::Tanh => Some(byte(1.0 / 128.0, 128)),
        _ => None,
    }
}

/// qnnpack tabulates some activations itself, and leaves the others to the kernels that all engines share.
pub fn activation(engine: Engine, input: Quantizer, activation: Activation, output: Quantizer) -> CodeTable {
    CodeTable::unary(0, whole(output), |code| match (engine, activation) {
        (Engine::Qnnpack, Activation::Sigmoid | Activation::Tanh | Activation::HardSigmoid) => {
            output.code(activate(activation, input.value(code)))
        }
        (Engine::Qnnpack, Activation::HardSwish) => {
            let steps = activate(activation, input.value(code)) * output.scale.recip() + output.zero as f32;
            (steps.round_ties_even() as i32).clamp(output.low, output.high)
        }
        _ => output.code(activate(activation, fused_value(code, input))),
    })
}

/// Brings one input of a concatenation to the scale of its result.
pub fn concatenated(input: Quantizer, memory: Memory, output: Quantizer) -> CodeTable {
    match memory {
        Memory::ChannelsLast => CodeTable::unary(0, whole(output), |code| output.code(fused_value(code, input))),
        _ => through_floats(input, |x| x, output),
    }
}

/// How a pool averages an image of these codes.
pub fn average(
    engine: Engine,
    layer: &Layer,
    average: Average,
    image: Shape,
    memory: Memory,
    codes: Quantizer,
) -> Result<(Average, PoolRule)> {
    let (window, is_adaptive) = (average.window, !matches!(layer, Layer::AvgPool { .. }));
    if engine == Engine::Qnnpack && !window.ceil && (!is_adaptive || window == Window::covering(image)) {
        return Ok((Average { count_padding: true, ..average }, PoolRule::ScaledSum));
    }
    // The kernels differ only at ties, of which whole windows of an odd size have none.
    let is_whole = !window.ceil && (average.count_padding || window.pad_before == [0; 2]);
    let has_no_ties = is_whole && window.taps() % 2 == 1;
    let is_shift_exact = codes.zero == 0 || is_whole && window.taps().is_power_of_two() && codes.zero % 2 == 0;
    // The planar adaptive kernel inverts its factor twice.
    let factor = (window.kernel[0] as f32).recip() / window.kernel[1] as f32;
    let has_usual_factor = !is_adaptive || factor.recip().recip() == (window.taps() as f32).recip();
    let is_known = match memory {
        Memory::ChannelsLast => true,
        Memory::Planar => has_usual_factor,
        Memory::Unknown => has_usual_factor && is_shift_exact,
    };
    ensure!(
        is_known || has_no_ties,
        "how PyTorch rounds its ties depends on how its input lies in memory, which the file does not say: let a \
         quantized convolution with a fused ReLU come before it, or export the model with PT2E or to ONNX"
    );
    Ok((average, if memory == Memory::Planar { PoolRule::ShiftThenRound } else { PoolRule::RoundThenShift }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The codes are those of PyTorch 2.16. The last two are ties.
    #[test]
    fn qnnpack_alone_adds_the_zero_point_before_it_rounds_a_hardswish() {
        let byte = |scale, zero| Quantizer { scale, zero, low: 0, high: 255, rounding: Rounding::Reciprocal };
        let codes = |engine| {
            let table = activation(engine, byte(0.125, 0), Activation::HardSwish, byte(0.25, 1));
            [4.0, 25.0, 27.0].map(|code| table.get(code, 0.0))
        };
        assert_eq!([Engine::FbgemmAvx2, Engine::Qnnpack].map(codes), [[2.0, 13.0, 15.0], [2.0, 14.0, 14.0]]);
    }
}
