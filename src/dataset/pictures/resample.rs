//! Pillow's resampling of 8-bit images, to the last bit. torchvision's `Resize` calls it on PIL images.

use std::ops::Range;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Pillow's weights are fixed-point numbers with this many bits of fraction.
const FRACTION_BITS: u32 = 22;

/// How a resized pixel is made of those around it. Both kinds widen when they shrink, against aliasing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    #[default]
    Bilinear,
    Bicubic,
}

impl Interpolation {
    /// How many pixels away the kernel ends.
    fn reach(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    /// A tent, or Keys' cubic with a = -1/2.
    fn kernel(self, x: f64) -> f64 {
        match self {
            _ if x >= self.reach() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        }
    }
}

/// The pixels along one axis that make one resized pixel.
pub(super) struct Taps {
    first: usize,
    weights: Vec<i32>,
}

impl Taps {
    /// For the pixel at `place`, where an axis of `from` pixels becomes one of `to`.
    pub fn new(interpolation: Interpolation, [from, to]: [usize; 2], place: usize) -> Self {
        let scale = from as f64 / to as f64;
        let (widening, centre) = (scale.max(1.0), (place as f64 + 0.5) * scale);
        let (reach, narrowing) = (interpolation.reach() * widening, 1.0 / widening);
        let sources = (centre - reach + 0.5) as usize..from.min((centre + reach + 0.5) as usize);
        let real = |source: usize| interpolation.kernel(((source as f64 - centre + 0.5) * narrowing).abs());
        let total: f64 = sources.clone().map(real).sum();
        let fixed = |source| (real(source) / total * f64::from(1 << FRACTION_BITS)).round() as i32;
        Self { first: sources.start, weights: sources.map(fixed).collect() }
    }

    pub fn sources(&self) -> Range<usize> {
        self.first..self.first + self.weights.len()
    }

    /// `pixel` gives the value at a place along the axis.
    #[inline]
    pub fn apply(&self, pixel: impl Fn(usize) -> u8) -> u8 {
        let sum: i32 =
            self.sources().zip(&self.weights).map(|(source, weight)| weight * i32::from(pixel(source))).sum();
        ((sum + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS).clamp(0, 255) as u8
    }
}
