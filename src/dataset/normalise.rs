//! From 8-bit pixels to network input.

use anyhow::{Result, ensure};

use crate::{graph::Shape, numeric::Interval};

/// `(pixel / 255 - mean) / std` in float32, in this order, as torchvision computes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalisation {
    mean: Vec<f32>,
    std: Vec<f32>,
}

impl Default for Normalisation {
    /// Pixels from 0 to 1.
    fn default() -> Self {
        Self { mean: vec![0.0], std: vec![1.0] }
    }
}

impl Normalisation {
    /// Each list has one number, or one for each channel.
    pub fn new(mean: &[f64], std: &[f64]) -> Result<Self> {
        let narrow = |numbers: &[f64]| numbers.iter().map(|&number| number as f32).collect();
        let this = Self { mean: narrow(mean), std: narrow(std) };
        ensure!(!mean.is_empty() && !std.is_empty(), "`mean` and `std` each need at least one number");
        ensure!(mean.iter().all(|mean| mean.abs() <= 1e6), "`mean` must be a number from -1e6 to 1e6");
        ensure!(std.iter().all(|std| (1e-12..=1e12).contains(std)), "`std` must be a number from 1e-12 to 1e12");
        Ok(this)
    }

    /// The usual normalisations for images of this shape, commonest first, with their names.
    pub fn usual(shape: Shape) -> Vec<(&'static str, Self)> {
        const CIFAR_MEAN: &[f32] = &[0.4914, 0.4822, 0.4465];
        const USUAL: [(&str, &[f32], &[f32]); 8] = [
            ("pixels from -1 to 1", &[0.5], &[0.5]),
            ("pixels from 0 to 1", &[0.0], &[1.0]),
            ("CIFAR-10's statistics", CIFAR_MEAN, &[0.247, 0.2435, 0.2616]),
            ("CIFAR-10's statistics as many training scripts give them", CIFAR_MEAN, &[0.2023, 0.1994, 0.201]),
            ("ImageNet's statistics", &[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]),
            ("MNIST's statistics", &[0.1307], &[0.3081]),
            ("pixels from -0.5 to 0.5", &[0.5], &[1.0]),
            ("pixels from 0 to 255", &[0.0], &[1.0 / 255.0]),
        ];
        let usual = USUAL.into_iter().map(|(name, mean, std)| (name, Self { mean: mean.into(), std: std.into() }));
        usual.filter(|(_, usual)| usual.check_fits(shape).is_ok()).collect()
    }

    /// The two lines of an `[input]` table.
    pub fn to_toml(&self) -> String {
        let list = |numbers: &[f32]| if let [one] = numbers { format!("{one:?}") } else { format!("{numbers:?}") };
        format!("mean = {}\nstd = {}\n", list(&self.mean), list(&self.std))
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
        (f32::from(pixel) / 255.0 - self.mean(channel)) / self.std(channel)
    }

    /// The 8-bit pixel nearest to a network input.
    pub fn pixel(&self, channel: usize, value: f32) -> u8 {
        ((value * self.std(channel) + self.mean(channel)) * 255.0).round() as u8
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
