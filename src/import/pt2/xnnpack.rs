//! Which operators of a PT2E graph ExecuTorch gives to XNNPACK's integer kernels.
//!
//! It takes one whose inputs all come from dequantizers, and whose result goes only to a quantizer, at most
//! through a clamp. The others run in floating point, as they are written.

use anyhow::{Context, Result, ensure};

use super::{
    call::Call,
    operators::{Pool, Weighted, activation},
    program::{DEQUANTIZE, Program, QUANTIZE},
    values::Values,
};
use crate::{
    graph::{Activation, Pairing, PoolRule, Quantizer, Window},
    import::{
        engine::Engine,
        lowering::{
            filters::IntegerLayer,
            kernels::{self, Weights},
            network::Network,
            signal::{Layout, Signal},
        },
    },
};

/// The result's codes, if an integer kernel computes them. The clamp and the quantizer then find nothing to do.
pub fn apply(network: &mut Network, values: &Values, program: &Program, call: &Call) -> Result<Option<Signal>> {
    let is_dequantized = |name: &str| program.maker(name).is_some_and(|maker| maker.operator() == DEQUANTIZE);
    let Some(output) = output_of(values, program, call)? else { return Ok(None) };
    if !call.node.reads().next().is_some_and(is_dequantized) {
        return Ok(None);
    }
    if let Some(layer) = Weighted::of(values, call)? {
        return weighted(network, layer.name(call), &layer, output).map(Some);
    }
    if !call.node.reads().all(is_dequantized) {
        return Ok(None);
    }
    let operator = call.node.operator();
    if let ("add" | "sub" | "mul", Some(other)) = (operator, call.tensor("other")) {
        let a = values.subject(call)?.signal().context("on xnnpack")?;
        let b = values.get(other)?.signal().context("on xnnpack")?;
        let combined =
            network.combine_codes([&a, &b], if operator == "mul" { "product" } else { "add" }, output, |a, b| {
                match operator {
                    "mul" => kernels::multiply(Engine::Xnnpack, a, b, output),
                    "sub" => kernels::add(Engine::Xnnpack, a, Quantizer { scale: -b.scale, ..b }, output),
                    _ => kernels::add(Engine::Xnnpack, a, b, output),
                }
            });
        return combined.map(Some);
    }
    // Only a mean over a whole image, which stays an image, has an integer kernel.
    let is_mean = operator.ends_with("adaptive_avg_pool2d") || operator == "mean" && call.is_set("keepdim")?;
    if let (true, Some(Pool::Average(average))) = (is_mean, Pool::of(values, call)?) {
        let input = values.subject(call)?.signal()?;
        if input.dims().len() == 4 && average.window == Window::covering(input.image_shape(Layout::ChannelsFirst)?) {
            return network
                .average_codes(&input, Layout::ChannelsFirst, average, PoolRule::ScaledMean, output)
                .map(Some);
        }
    }
    Ok(None)
}

/// The quantizer after an operator, narrowed to the codes that a clamp between them leaves.
fn output_of(values: &Values, program: &Program, call: &Call) -> Result<Option<Quantizer>> {
    let Some(mut next) = program.only_reader(call.node) else { return Ok(None) };
    let mut ends = [f64::NEG_INFINITY, f64::INFINITY];
    if ["relu", "relu6", "hardtanh"].contains(&next.operator())
        && let Some(Activation::Clip { low, high }) = activation(values, &Call::new(next, program))?
        && let Some(after) = program.only_reader(next)
    {
        (ends, next) = ([low, high], after);
    }
    if next.operator() != QUANTIZE {
        return Ok(None);
    }
    let output = Call::new(next, program).quantizer()?;
    let [low, high] = ends.map(|end| output.code(end as f32));
    ensure!(low <= high, "it clips to an empty range");
    Ok(Some(Quantizer { low, high, ..output }))
}

fn weighted(network: &mut Network, name: &str, layer: &Weighted, output: Quantizer) -> Result<Signal> {
    let codes = layer
        .weights
        .codes
        .as_ref()
        .context("on xnnpack its weights must be quantized by output channel or as a whole")?;
    let fits =
        codes.values.iter().all(|&code| f32::from(code as i8) == code) && codes.zeros.iter().all(|&zero| zero == 0);
    ensure!(fits, "XNNPACK needs symmetric int8 weights");
    let bias = layer.bias()?;
    let weights =
        IntegerLayer { weights: codes.values.mapv(|code| code as i8).into_shared(), has_bias: bias.is_some() };
    network.integer_layer(name, &layer.input, layer.geometry, weights, |filter, input| {
        let bias = bias.unwrap_or(vec![0.0; codes.scales.len()]);
        let steps = bias.iter().zip(&codes.scales).map(|(bias, scale)| bias / (input.scale * scale));
        let (scales, zeros) = (codes.scales.clone(), codes.zeros.clone());
        let weights = Weights { filter, scales, zeros, is_per_channel: true, is_dense: false };
        Ok(kernels::scaled_conv(weights, kernels::integer_bias(steps)?, input, Some(output), Pairing::None))
    })
}
