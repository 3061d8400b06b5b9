//! From 8-bit pixels to network input.

use anyhow::{Result, ensure};

use crate::{graph::Shape, numeric::Interval};

/// `(pixel / 255 - mean) / std` in float32, in this order, as torchvision computes it. Raw
/// pixels are not divided by 255.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalisation {
    mean: Vec<f32>,
    std: Vec<f32>,
    is_raw: bool,
}

impl Default for Normalisation {
    /// Pixels from 0 to 1.
    fn default() -> Self {
        Self { mean: vec![0.0], std: vec![1.0], is_raw: false }
    }
}

impl Normalisation {
    /// Each list has one number, or one for each channel.
    pub fn new(mean: &[f64], std: &[f64]) -> Result<Self> {
        let narrow = |numbers: &[f64]| numbers.iter().map(|&number| number as f32).collect();
        let this = Self { mean: narrow(mean), std: narrow(std), is_raw: false };
        ensure!(!mean.is_empty() && !std.is_empty(), "`mean` and `std` each need at least one number");
        ensure!(mean.iter().all(|mean| mean.abs() <= 1e6), "`mean` must be a number from -1e6 to 1e6");
        ensure!(std.iter().all(|std| (1e-12..=1e12).contains(std)), "`std` must be a number from 1e-12 to 1e12");
        Ok(this)
    }

    /// The same `mean` and `std`, for pixels from 0 to 255 that are not divided first.
    pub fn of_raw_pixels(self) -> Self {
        Self { is_raw: true, ..self }
    }

    /// What a pixel is divided by first.
    pub fn divisor(&self) -> f32 {
        if self.is_raw { 1.0 } else { 255.0 }
    }

    /// The usual normalisations for images of this shape, commonest first, with their names.
    pub fn usual(shape: Shape) -> Vec<(&'static str, Self)> {
        const CIFAR_MEAN: &[f32] = &[0.4914, 0.4822, 0.4465];
        const USUAL: [(&str, &[f32], &[f32]); 7] = [
            ("pixels from -1 to 1", &[0.5], &[0.5]),
            ("pixels from 0 to 1", &[0.0], &[1.0]),
            ("CIFAR-10's statistics", CIFAR_MEAN, &[0.247, 0.2435, 0.2616]),
            ("CIFAR-10's statistics as many training scripts give them", CIFAR_MEAN, &[0.2023, 0.1994, 0.201]),
            ("ImageNet's statistics", &[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]),
            ("MNIST's statistics", &[0.1307], &[0.3081]),
            ("pixels from -0.5 to 0.5", &[0.5], &[1.0]),
        ];
        let usual = USUAL
            .into_iter()
            .map(|(name, mean, std)| (name, Self { mean: mean.into(), std: std.into(), is_raw: false }));
        let usual = usual.chain([("raw pixels from 0 to 255", Self::default().of_raw_pixels())]);
        let mut usual: Vec<_> = usual.filter(|(_, usual)| usual.check_fits(shape).is_ok()).collect();
        // Most models of large photos come from ImageNet.
        usual.sort_by_key(|(name, _)| !(shape.height >= 128 && name.starts_with("ImageNet")));
        usual
    }

    /// The lines of an `[input]` table.
    pub fn to_toml(&self) -> String {
        let statistics = format!("mean = {}\nstd = {}\n", list(&self.mean), list(&self.std));
        match self.is_raw {
            true if self.is_unshifted() => "raw = true\n".into(),
            true => format!("raw = true\n{statistics}"),
            false => statistics,
        }
    }

    /// Such as `(pixel / 255 - 0.5) / 0.5`.
    pub fn formula(&self) -> String {
        let pixel = if self.is_raw { "pixel" } else { "pixel / 255" };
        if self.is_unshifted() {
            pixel.into()
        } else {
            format!("({pixel} - {}) / {}", list(&self.mean), list(&self.std))
        }
    }

    fn is_unshifted(&self) -> bool {
        self.mean == [0.0] && self.std == [1.0]
    }

    pub fn check_fits(&self, shape: Shape) -> Result<()> {
        for (name, len) in [("mean", self.mean.len()), ("std", self.std.len())] {
            let channels = shape.channels;
            ensure!(len == 1 || len == channels, "`{name}` has {len} numbers, but the images' channels are {channels}");
        }
        Ok(())
    }

    pub fn mean(&self, channel: usize) -> f32 {
        self.mean[channel.min(self.mean.len() - 1)]
    }

    pub fn std(&self, channel: usize) -> f32 {
        self.std[channel.min(self.std.len() - 1)]
    }

    pub fn value(&self, channel: usize, pixel: u8) -> f32 {
        (f32::from(pixel) / self.divisor() - self.mean(channel)) / self.std(channel)
    }

    /// The 8-bit pixel nearest to a network input.
    pub fn pixel(&self, channel: usize, value: f32) -> u8 {
        ((value * self.std(channel) + self.mean(channel)) * self.divisor()).round() as u8
    }

    /// The inputs from black to white.
    pub fn valid(&self, channel: usize) -> Interval {
        Interval::new(self.value(channel, 0).into(), self.value(channel, u8::MAX).into())
    }

    pub(super) fn apply(&self, pixels: &[u8], shape: Shape) -> Vec<f32> {
        let mut input = Vec::with_capacity(pixels.len());
        for (channel, plane) in pixels.chunks(shape.pixels()).enumerate() {
            input.extend(plane.iter().map(|&pixel| self.value(channel, pixel)));
        }
        input
    }
}

fn list(numbers: &[f32]) -> String {
    if let [one] = numbers { format!("{one:?}") } else { format!("{numbers:?}") }
}
