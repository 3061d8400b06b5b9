//! An integer convolution as a real one, with a symbol for each rounding.
//!
//! This is loose, so it serves only where there are too many cells to run the model on each.

use super::{
    activation::Neurons,
    conv::{Aids, convolve},
    pixel::PixelForms,
    propagation::{NodeForms, Propagation},
};
use crate::{
    domain::{Halt, interval::Saturation, skeleton::Curve},
    graph::{Activation, IntConv, NodeId, Quantizer, RealCounterpart, Requantize, Rounding},
    numeric::{
        Interval,
        rounding::{gamma, inflate},
    },
};

/// An engine rounds to `f32` five times, each by half of `f32::EPSILON`. This is more than twice that.
const ENGINE_ERROR: f64 = 6.0 * f32::EPSILON as f64;
/// Requantizing never falls, so only results near the codes matter, and those are at most this far from any zero point.
const LARGEST_CODE_DISTANCE: f64 = 512.0;
/// [`Trace::unrounded_codes`](crate::eval::Trace::unrounded_codes) takes six operations.
const UNROUNDED_CODE_ROUNDINGS: usize = 8;
/// The rounding clamps only this far outside the codes, so that the clip after it, which is tighter, does the work.
const CLAMP_MARGIN: i32 = 1000;

impl Propagation<'_> {
    /// `error` is the rounding error that the input carries.
    pub fn convolve_codes(
        &mut self,
        id: NodeId,
        conv: &IntConv,
        input: NodeForms,
        error: f64,
    ) -> Result<NodeForms, Halt> {
        let (node, shapes) = (&self.pass.trace.graph().nodes()[id], self.site(id).shapes());
        if may_overflow(conv) {
            return Err(Halt::Unsupported);
        }
        let codes = self.input_codes(node.inputs[0], &input, error)?;
        let saturation = Saturation::new(conv, shapes, &codes);
        self.budget().check_numbers(conv.filter.weights.len())?;
        let RealCounterpart { conv: real, window_norm } =
            node.real_counterpart().expect("the node is an integer convolution");
        let aids = Aids { placement: node.placement(), screen: None };
        let (mut forms, load) =
            convolve(&real.filter, aids, shapes, input.forms, &self.skeleton.ranges, self.budget())?;
        let errors =
            [engine_error(&conv.requantize), window_norm * (error + real.relative_error(load.depth) * load.reach)];
        let moving = forms.iter_mut().enumerate().filter_map(|(pixel, forms)| Some((pixel, forms.take()?)));
        let mut pixels: Vec<_> = moving
            .map(|(pixel, mut forms)| {
                forms.scale(&real.scale.factor);
                let error = errors
                    .iter()
                    .fold(saturation_error(&saturation, pixel, &real.scale.factor), |sum, error| sum + error);
                self.rounding_of(id, pixel, forms, &conv.requantize, error)
            })
            .collect();
        let rounding_error = self.relax(&mut pixels)?;
        pixels.into_iter().for_each(|neurons| forms[neurons.pixel] = Some(neurons.forms));
        // The forms now say how the unclamped codes lie from the clamped ones on the image.
        let clamp = Activation::Clip { low: conv.requantize.low.into(), high: conv.requantize.high.into() };
        let mut result = self.activate(id, id, clamp, forms)?;
        result.local_error += rounding_error;
        Ok(result)
    }

    /// The range of each of a node's codes.
    fn input_codes(&self, id: NodeId, input: &NodeForms, error: f64) -> Result<Vec<Interval>, Halt> {
        let mut codes: Vec<_> = self.pass.trace.values(id).iter().map(|&code| Interval::point(code)).collect();
        for (codes, bounds) in codes.chunks_mut(self.site(id).node().shape.channels).zip(self.bounds(id, input)?.0) {
            codes.iter_mut().zip(bounds).for_each(|(code, range)| *code = range.widen(error + input.local_error));
        }
        let whole = |range: Interval| {
            Interval::new(range.low.ceil().max(i8::MIN.into()), range.high.floor().min(u8::MAX.into()))
        };
        Ok(codes.into_iter().map(|code| whole(code.widen(error))).collect())
    }

    /// One pixel's unrounded codes, within `error`, on their way to whole numbers.
    fn rounding_of(&self, id: NodeId, pixel: usize, mut forms: PixelForms, rule: &Requantize, error: f64) -> Neurons {
        let (low, high) = (rule.low as i32 - CLAMP_MARGIN, rule.high as i32 + CLAMP_MARGIN);
        let quantizer = Quantizer { scale: 1.0, zero: 0, low, high, rounding: Rounding::Divide };
        let mut before = self.pass.trace.unrounded_codes(id, pixel);
        let largest = before.iter().fold(0.0f64, |most, z| z.abs().max(most));
        let argument_error = inflate(error + gamma(UNROUNDED_CODE_ROUNDINGS) * largest);
        // A neuron that stays on a clamp needs no symbol, so it is moved to where the rounding is constant.
        let (spread, mut kept) = (forms.spread(&self.skeleton.ranges), vec![1.0; before.len()]);
        for (channel, before) in before.iter_mut().enumerate() {
            let range = (Interval::point(*before) + spread.range(channel)).widen(argument_error);
            if range.high < f64::from(rule.low) + 0.5 {
                (kept[channel], *before) = (0.0, f64::from(low) - argument_error);
            } else if range.low > f64::from(rule.high) - 0.5 {
                (kept[channel], *before) = (0.0, f64::from(high) + argument_error);
            }
        }
        forms.scale(&kept);
        Neurons::new(
            pixel,
            before,
            self.pass.base(id, pixel).to_vec(),
            forms,
            Curve::Round { quantizer, argument_error },
        )
    }
}

/// Whether a sum could wrap around in 32 bits.
fn may_overflow(conv: &IntConv) -> bool {
    let largest_sum = 255.0 * 255.0 * (conv.filter.depth() * conv.filter.window.taps()) as f64;
    let largest_bias =
        conv.requantize.integer_bias.iter().fold(0.0f64, |largest, &bias| f64::from(bias).abs().max(largest));
    largest_sum + largest_bias > i32::MAX.into()
}

/// How far the engine's own arithmetic may move an unrounded code.
fn engine_error(rule: &Requantize) -> f64 {
    let offsets = rule
        .bias
        .iter()
        .zip(&rule.multiplier)
        .map(|(&bias, &multiplier)| f64::from(bias * rule.bias_gain * multiplier).abs());
    ENGINE_ERROR * (offsets.fold(0.0, f64::max) + LARGEST_CODE_DISTANCE) + rule.extra_error()
}

/// How far saturation may move any unrounded code of a pixel.
fn saturation_error(saturation: &Saturation, pixel: usize, factors: &[f64]) -> f64 {
    let mut losses = vec![Interval::point(0.0); factors.len()];
    saturation.widen(pixel, &mut losses);
    losses.iter().zip(factors).fold(0.0f64, |most, (loss, factor)| (loss.magnitude() * factor).max(most))
}
