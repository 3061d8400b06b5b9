//! An integer convolution as a real one whose roundings are independent noise.
//!
//! This is loose, so it serves only where there are too many cells to run the model on each.

use super::{
    Curve, Halt,
    bend::Site,
    convolve::{Aids, convolve},
    interval::Saturation,
    pass::{Layer, Walk},
};
use crate::{
    graph::{Activation, Conv, IntConv, NodeId, Quantizer, Rounding, Scale},
    numeric::{
        Interval,
        rounding::{gamma, inflate, sum_by},
    },
};

impl Walk<'_> {
    /// `error` is the rounding error that the input carries.
    pub fn convolve_codes(&mut self, id: NodeId, conv: &IntConv, input: Layer, error: f64) -> Result<Layer, Halt> {
        let (trace, rule) = (self.pass.trace, &conv.requantize);
        let node = &trace.graph().nodes()[id];
        let (shapes, channels) = ([trace.graph().shape_before(node), node.shape], node.shape.channels);
        let slop = error + input.noise;
        let whole = |range: Interval| Interval::new(range.low.ceil().max(-128.0), range.high.floor().min(255.0));
        let mut codes: Vec<_> = trace.values(node.inputs[0]).iter().map(|&code| Interval::point(code)).collect();
        for (pixel, bounds) in self.bounds(node.inputs[0], &input)?.0.iter().enumerate() {
            codes[pixel * shapes[0].channels..]
                .iter_mut()
                .zip(bounds)
                .for_each(|(code, range)| *code = range.widen(slop));
        }
        codes.iter_mut().for_each(|code| *code = whole(code.widen(error)));
        let saturation = Saturation::new(conv, shapes, &codes);

        self.budget().check_numbers(conv.filter.weights.len())?;
        let real = real_twin(conv);
        let (mut field, load) = convolve(
            &real.filter,
            Aids { placement: node.placement(), screen: None },
            shapes,
            input.field,
            &self.skeleton.ranges,
            self.budget(),
        )?;
        let steepest = real.scale.largest_factor();
        let window_norm =
            steepest * inflate(sum_by(&real.filter.map(f64::from).weights, |weight| weight * weight).sqrt());
        let drift = window_norm * (error + real.relative_error(load.depth) * load.reach);
        let offsets = rule
            .bias
            .iter()
            .zip(&rule.multiplier)
            .map(|(&bias, &multiplier)| f64::from(bias * rule.bias_gain * multiplier).abs());
        // The engine rounds to `f32` five times. Only sums near the codes matter, as it is monotone.
        let engine_error = 6.0 * f64::from(f32::EPSILON) * (offsets.fold(0.0, f64::max) + 512.0);
        let largest_sum = 255.0 * 255.0 * (conv.filter.depth() * conv.filter.window.taps()) as f64;
        if largest_sum + rule.integer_bias.iter().fold(0.0f64, |largest, &bias| f64::from(bias).abs().max(largest))
            > i32::MAX.into()
        {
            return Err(Halt::Unsupported);
        }

        let (low, high, mut sites) = (f64::from(rule.low), f64::from(rule.high), Vec::new());
        // This clamps only far out, so that the clip after it, which is tighter, does the work.
        let whole_codes = Quantizer {
            scale: 1.0,
            zero: 0,
            low: low as i32 - 1000,
            high: high as i32 + 1000,
            rounding: Rounding::Divide,
        };
        for (pixel, patch) in field.iter_mut().enumerate().filter_map(|(pixel, patch)| Some((pixel, patch.take()?))) {
            let mut losses = vec![Interval::point(0.0); channels];
            saturation.widen(pixel, &mut losses);
            let lost = losses
                .iter()
                .zip(&real.scale.factor)
                .fold(0.0f64, |most, (loss, factor)| (loss.magnitude() * factor).max(most));
            let after = self.pass.base(id, pixel).to_vec();
            let mut site = Site::new(pixel, trace.unrounded_codes(id, pixel), after, patch, Curve::Relu);
            site.patch.scale(&real.scale.factor);
            let doubt = inflate(
                lost + engine_error + drift + gamma(8) * site.before.iter().fold(0.0f64, |most, z| z.abs().max(most)),
            );
            // A neuron that stays on a clamp needs no noise.
            let (spread, mut kept) = (site.patch.spread(&self.skeleton.ranges), vec![1.0; channels]);
            for (channel, before) in site.before.iter_mut().enumerate() {
                let range = (Interval::point(*before) + spread.range(channel)).widen(doubt);
                if range.high < low + 0.5 || range.low > high - 0.5 {
                    (kept[channel], *before) = (
                        0.0,
                        f64::from(if range.high < low + 0.5 { whole_codes.low } else { whole_codes.high })
                            + doubt.copysign(range.middle() - low - 0.5),
                    );
                }
            }
            site.patch.scale(&kept);
            site.curve = Curve::Round { quantizer: whole_codes, doubt };
            sites.push(site);
        }
        let noise = self.bend(&mut sites)?;
        sites.into_iter().for_each(|site| field[site.pixel] = Some(site.patch));
        // The patches now say how the unclamped codes lie from the clamped ones on the image.
        let mut layer = self.activate(id, id, Activation::Clip { low, high }, field)?;
        layer.noise += noise;
        Ok(layer)
    }
}

/// The convolution from codes to unrounded codes, but for its bias.
fn real_twin(conv: &IntConv) -> Conv {
    let (mut filter, rule) = (conv.filter.map(f32::from), &conv.requantize);
    let (width, depth, inputs) = (filter.width(), filter.depth(), filter.inputs);
    for (row, weights) in filter.weights.chunks_mut(width).enumerate() {
        let zeros = &conv.weight_zero[row % inputs / depth * width..];
        weights.iter_mut().zip(zeros).for_each(|(weight, &zero)| *weight -= zero as f32);
    }
    let factors =
        rule.gain.iter().zip(&rule.multiplier).map(|(&gain, &multiplier)| f64::from(gain) * f64::from(multiplier));
    Conv { scale: Scale::exact(factors.collect(), vec![0.0; filter.outputs]), filter }
}
