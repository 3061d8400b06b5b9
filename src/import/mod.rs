//! Reads model files and lowers them to a [`Graph`]. Nothing in a file is ever run, and whatever is
//! not understood is refused.

mod engine;
mod layers;
pub mod pickle;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use engine::{Arithmetic, Engine};
pub use layers::{Layer, LayerList};

use crate::graph::{Graph, Shape};

/// A model file, and all that it does not say about itself. What a file does not need is ignored.
#[derive(Clone, Debug, Default)]
pub struct ModelSpec {
    pub file: PathBuf,
    /// The structure of a state dict.
    pub layers: Option<LayerList>,
    pub engine: Option<Engine>,
    /// Which of a checkpoint's state dicts to read. Dots separate nested keys.
    pub key: Option<String>,
    /// The lowest and highest activation code of a fake-quant checkpoint.
    pub activation_range: Option<[i32; 2]>,
    /// The images' shape, which becomes the graph's. A vector also fits a model that takes an image
    /// of as many values, and the graph then has the model's own shape.
    pub input: Option<Shape>,
}

#[derive(Debug)]
pub struct Model {
    pub graph: Graph,
    /// Of the file itself, in hexadecimal.
    pub sha256: String,
    /// Of everything that determines the function, in hexadecimal.
    pub digest: String,
    /// The size of the file and its external data.
    pub file_bytes: u64,
    /// The weights and biases of the convolutions and dense layers.
    pub parameters: usize,
    /// How many of the weights are zero.
    pub zeros: usize,
    pub arithmetic: Arithmetic,
    /// Whether the model ends in a softmax or log-softmax, which the graph leaves out.
    pub softmax_stripped: bool,
    /// For each input in the file's own flat order, its index in channel, row, column order.
    pub input_order: Vec<usize>,
}

/// What a [`ModelSpec`] must add to a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub layers: bool,
    /// The engines that can run it, likeliest first. Empty if its activations are not quantized.
    pub engines: Vec<Engine>,
    /// The likeliest range, if one is needed.
    pub activation_range: Option<[i32; 2]>,
    /// The input's shape, where the file states it.
    pub input: Option<Shape>,
}

/// Errors name the file.
pub fn load(spec: &ModelSpec) -> Result<Model> {
    bail!("cannot read {}", spec.file.display())
}

pub fn needs(file: &Path, _key: Option<&str>) -> Result<Needs> {
    bail!("cannot read {}", file.display())
}

/// Layer lists that fit a state dict's names and shapes, likeliest first.
pub fn guess_layers(file: &Path, _key: Option<&str>, _input: Shape) -> Result<Vec<LayerList>> {
    bail!("cannot read {}", file.display())
}
