//! Seeded random networks and images, so that the benchmark needs no download.

use std::{collections::HashMap, fs, io::BufWriter, path::Path};

use anyhow::Result;
use candle_core::{Device, Tensor, safetensors};
use npyz::{WriteOptions, WriterBuilder};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Writes 8-bit noise of this shape as a `.npy` file.
pub fn write_images(path: &Path, shape: [u64; 4]) -> Result<()> {
    let file = BufWriter::new(fs::File::create(path)?);
    let mut writer = WriteOptions::<u8>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(ChaCha8Rng::seed_from_u64(0).random_iter::<u8>().take(shape.iter().product::<u64>() as usize))?;
    Ok(writer.finish()?)
}

/// A layer list in the making, with the shape of each weight that it names.
#[derive(Default)]
pub struct Network {
    weights: Vec<Vec<usize>>,
    layers: Vec<String>,
}

impl Network {
    /// `widths` has the inputs first and the outputs last.
    pub fn dense(widths: &[usize]) -> Self {
        let mut network = Self::default();
        for (index, pair) in widths.windows(2).enumerate() {
            let (before, linear) = (if index == 0 { "flatten" } else { "relu" }, network.linear(pair[0], pair[1]));
            network.layers.push(format!("'{before}', {linear}"));
        }
        network
    }

    /// Three residual blocks of 16 channels, on half the image's height and width.
    pub fn residual() -> Self {
        let mut network = Self::stem();
        for _ in 0..3 {
            let [first, second] = [(); 2].map(|()| network.conv([16, 16], 3, 1, 1));
            network.layers.push(format!("{{ residual = [{first}, 'relu', {second}] }}, 'relu'"));
        }
        network.classifier(16)
    }

    /// Three pairs of a depthwise and a pointwise convolution.
    pub fn depthwise() -> Self {
        let mut network = Self::stem();
        for (width, stride) in [(16, 1), (32, 2), (64, 2)] {
            let depthwise = network.conv([width, width], 3, stride, width);
            let pointwise = network.conv([width, 2 * width], 1, 1, 1);
            network.layers.push(format!("{depthwise}, 'relu', {pointwise}, 'relu'"));
        }
        network.classifier(128)
    }

    fn stem() -> Self {
        let mut network = Self::default();
        let conv = network.conv([3, 16], 3, 2, 1);
        network.layers.push(format!("{conv}, 'relu'"));
        network
    }

    fn classifier(mut self, inputs: usize) -> Self {
        let linear = self.linear(inputs, 10);
        self.layers.push(format!("'global_avg_pool', 'flatten', {linear}"));
        self
    }

    fn conv(&mut self, [inputs, outputs]: [usize; 2], kernel: usize, stride: usize, groups: usize) -> String {
        let prefix = self.weight(vec![outputs, inputs / groups, kernel, kernel]);
        format!("{{ conv = '{prefix}', stride = {stride}, padding = {}, groups = {groups} }}", kernel / 2)
    }

    fn linear(&mut self, inputs: usize, outputs: usize) -> String {
        format!("{{ linear = '{}' }}", self.weight(vec![outputs, inputs]))
    }

    fn weight(&mut self, shape: Vec<usize>) -> usize {
        self.weights.push(shape);
        self.weights.len() - 1
    }

    /// Writes `layers.toml`, He-initialised weights in `float.safetensors`, and the same without
    /// their smaller half in `pruned.safetensors`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("layers.toml"), format!("layers = [\n  {},\n]\n", self.layers.join(",\n  ")))?;
        for (name, smallest) in [("float", 0.0), ("pruned", 0.5)] {
            let (mut random, mut tensors) = (ChaCha8Rng::seed_from_u64(1), HashMap::new());
            let mut draw = |shape: &[usize], smallest: f32, scale: f32| {
                let values = (0..shape.iter().product()).map(|_: usize| random.random_range(-1f32..1.0));
                let values = values.map(|value| if value.abs() < smallest { 0.0 } else { value * scale });
                Tensor::from_vec(values.collect(), shape, &Device::Cpu)
            };
            for (prefix, shape) in self.weights.iter().enumerate() {
                let scale = (6.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
                tensors.insert(format!("{prefix}.weight"), draw(shape, smallest, scale)?);
                tensors.insert(format!("{prefix}.bias"), draw(&shape[..1], 0.0, 0.1)?);
            }
            safetensors::save(&tensors, folder.join(format!("{name}.safetensors")))?;
        }
        Ok(())
    }
}
