//! What a user says about a model file, and what the file needs them to say.

use std::path::PathBuf;

use super::{engine::Engine, layers::LayerList};
use crate::graph::Shape;

/// The most bytes in a model file, and in its external data.
pub const LARGEST_FILE: usize = 2 << 30;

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
    pub outputs: Outputs,
}

/// What is compared of a model that ends in a softmax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outputs {
    /// The graph ends before the softmax.
    #[default]
    Logits,
    /// The graph keeps a quantized softmax, whose results are not the exact softmax of the logits.
    Probabilities,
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
