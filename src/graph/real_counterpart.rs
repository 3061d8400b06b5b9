//! An integer convolution without its roundings.

use super::{Conv, IntConv, Scale};
use crate::numeric::rounding::{inflate, sum_by};

/// The real convolution from input codes to unrounded output codes, but for its bias.
#[derive(Debug)]
pub struct RealCounterpart {
    pub conv: Conv,
    /// As [`Lipschitz::window_norm`](super::Lipschitz::window_norm).
    pub window_norm: f64,
}

impl RealCounterpart {
    pub(super) fn of(conv: &IntConv) -> Self {
        let (mut filter, rule) = (conv.filter.map(f32::from), &conv.requantize);
        let (width, depth, inputs) = (filter.width(), filter.depth(), filter.inputs);
        for (row, weights) in filter.weights.chunks_mut(width).enumerate() {
            let zeros = &conv.weight_zero[row % inputs / depth * width..];
            weights.iter_mut().zip(zeros).for_each(|(weight, &zero)| *weight -= zero as f32);
        }
        let factors =
            rule.gain.iter().zip(&rule.multiplier).map(|(&gain, &multiplier)| f64::from(gain) * f64::from(multiplier));
        let scale = Scale::exact(factors.collect(), vec![0.0; filter.outputs]);
        let frobenius = inflate(sum_by(&filter.weights, |weight| f64::from(weight).powi(2)).sqrt());
        Self { window_norm: scale.largest_factor() * frobenius, conv: Conv { filter, scale } }
    }
}
