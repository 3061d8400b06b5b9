//! What a camera does to a picture, as generator images.
//!
//! A factor `f` turns a pixel `p` into `clip(base + f·(p - base))`, as torchvision's `adjust_` functions
//! do. That is the image plus `f - 1` times one generator image, and then a clip.

use std::{fmt, sync::Arc};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::region::{Axis, Movers, Region};
use crate::{domain::forward::Generator, graph::Shape, numeric::Interval, text};

/// torchvision's weights of red, green and blue in a grey image.
const GREY: [f64; 3] = [0.2989, 0.587, 0.114];
/// Its blur weighs the centre 5 and each of eight neighbours 1.
const BLUR_TOTAL: f64 = 13.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Factor {
    /// From black.
    Brightness,
    /// From the mean of the grey image.
    Contrast,
    /// From the grey image.
    Saturation,
    /// From the blurred image.
    Sharpness,
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Brightness => "brightness",
            Self::Contrast => "contrast",
            Self::Saturation => "saturation",
            Self::Sharpness => "sharpness",
        })
    }
}

impl Factor {
    /// Says so if images with this many channels have no such factor.
    pub fn check(self, channels: usize) -> Result<()> {
        match self {
            Self::Brightness | Self::Sharpness => {}
            Self::Contrast => ensure!(
                channels == 1 || channels == 3,
                "`contrast` needs grey or RGB images, and these have {channels} channels"
            ),
            Self::Saturation => ensure!(
                channels == 3,
                "`saturation` needs RGB images, and these have {}",
                text::counted(channels, "channel")
            ),
        }
        Ok(())
    }
}

/// A network's input, with what it takes to read it as pixels.
#[derive(Clone, Copy)]
pub struct Picture<'a> {
    /// In channel, row, column order.
    pub input: &'a [f32],
    pub shape: Shape,
    /// For each channel, the input of a black pixel and of a white one.
    pub black_and_white: &'a [[f32; 2]],
}

impl Picture<'_> {
    /// The image over every real factor of each range. The changes add up before the clip.
    pub fn under_factors(self, factors: &[(Factor, Interval)]) -> Result<Region> {
        let axis = |&(factor, range): &(Factor, Interval)| {
            factor.check(self.shape.channels)?;
            Ok(Axis {
                generator: Generator::Image { values: self.generator(factor), origin: 1.0 },
                range,
                levels: None,
            })
        };
        Ok(Region {
            axes: factors.iter().map(axis).collect::<Result<_>>()?,
            clip: Some(self.valid()),
            movers: Movers::All,
        })
    }

    /// The image, and any one pixel of it with each channel black or white.
    pub fn with_a_stuck_pixel(self) -> Region {
        let axis = |index: usize| Axis::among(index, self.black_and_white[index / self.shape.pixels()].into());
        Region { axes: (0..self.input.len()).map(axis).collect(), clip: None, movers: Movers::OnePixel(self.shape) }
    }

    /// The inputs from black to white in each channel. A float image that strays outside stays valid.
    pub fn valid(self) -> Arc<[Interval]> {
        let channels = self.input.chunks(self.shape.pixels()).zip(self.black_and_white);
        let hull = |range: Interval, &value: &f32| range.hull(Interval::point(value.into()));
        channels.map(|(values, ends)| values.iter().chain(ends).fold(Interval::EMPTY, hull)).collect()
    }

    fn generator(self, factor: Factor) -> Arc<[f64]> {
        let count = self.shape.pixels();
        let ends = |index: usize| self.black_and_white[index / count].map(f64::from);
        let span = |index: usize| ends(index)[1] - ends(index)[0];
        let pixels: Vec<_> =
            (0..self.input.len()).map(|index| (f64::from(self.input[index]) - ends(index)[0]) / span(index)).collect();
        let grey = |place: usize| match self.shape.channels {
            3 => GREY.iter().enumerate().map(|(channel, weight)| weight * pixels[channel * count + place]).sum(),
            _ => pixels[place],
        };
        let mean = (0..count).map(grey).sum::<f64>() / count as f64;
        let above_base = |index: usize| match factor {
            Factor::Brightness => pixels[index],
            Factor::Contrast => pixels[index] - mean,
            Factor::Saturation => pixels[index] - grey(index % count),
            Factor::Sharpness => self.above_blur(&pixels, index),
        };
        (0..pixels.len()).map(|index| above_base(index) * span(index)).collect()
    }

    /// Summing differences keeps a flat area exactly still. The border is not blurred.
    fn above_blur(self, pixels: &[f64], index: usize) -> f64 {
        let Shape { height, width, .. } = self.shape;
        if !(1..height - 1).contains(&(index / width % height)) || !(1..width - 1).contains(&(index % width)) {
            return 0.0;
        }
        let window =
            [index - width, index, index + width].into_iter().flat_map(|middle| &pixels[middle - 1..=middle + 1]);
        window.map(|neighbour| pixels[index] - neighbour).sum::<f64>() / BLUR_TOTAL
    }
}
