//! Reads model files and lowers them to a [`Graph`]. Nothing in a file is ever run, and whatever is
//! not understood is refused.

mod archive;
mod engine;
mod format;
mod layers;
mod lowering;
mod onnx;
pub mod pickle;
mod pt2;
mod spec;
pub mod stored;
mod tensor;
mod tflite;
mod torch;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use engine::{Arithmetic, Engine};
pub use layers::{Layer, LayerList, Padding, Pool, Word};
pub use onnx::{external_data, with_data_renamed};
pub use spec::{ModelSpec, Needs, Outputs};

use self::{
    format::Format,
    lowering::network::{FinalSoftmax, Lowered},
    spec::LARGEST_FILE,
    stored::Storage,
};
use crate::graph::{Graph, Shape};

#[derive(Debug)]
pub struct Model {
    pub graph: Graph,
    /// Of the file itself, in hexadecimal.
    pub sha256: String,
    /// Of everything that determines the function, in hexadecimal.
    pub digest: String,
    /// The size of the file and its external data.
    pub file_bytes: u64,
    /// The files of external data that it reads.
    pub external_files: Vec<PathBuf>,
    /// The weights and biases of the convolutions and dense layers.
    pub parameters: usize,
    /// How many of the weights are zero.
    pub zeros: usize,
    pub arithmetic: Arithmetic,
    /// Whether the model ends in a softmax or log-softmax, which the graph leaves out.
    pub softmax_stripped: bool,
    /// For each input in the file's own flat order, its index in channel, row, column order.
    pub input_order: Vec<usize>,
    pub storage: Storage,
}

impl Model {
    /// The names of the layers that an integer model runs in floating point. Any other model has none.
    pub fn float_layers(&self) -> Vec<&str> {
        let is_mixed = matches!(self.arithmetic, Arithmetic::Mixed(_));
        let nodes = self.graph.nodes().iter().filter(|node| is_mixed && engine::rounds_floats(node));
        nodes.map(|node| node.name.as_str()).collect()
    }
}

/// Errors name the file.
pub fn load(spec: &ModelSpec) -> Result<Model> {
    with_file(&spec.file, |bytes, format| {
        let lower = || match format {
            Format::Onnx => onnx::lower(bytes, spec),
            Format::Tflite => tflite::lower(bytes, spec),
            Format::Pt2 => pt2::lower(bytes, spec),
            Format::Weights(container) => torch::lower(bytes, container, spec),
        };
        let (lowered, hash) = rayon::join(lower, || Sha256::digest(bytes));
        let Lowered { mut network, output, engine, softmax, input_order, settings, external_bytes, external_files } =
            lowered?;
        let ((parameters, zeros), storage) = (network.counts(), std::mem::take(&mut network.storage));
        let graph = network.finish(output)?;
        ensure!(
            softmax != FinalSoftmax::Quantized || graph.gives_probabilities(),
            "it changes its softmax after quantizing it: compare its logits"
        );
        let arithmetic = Arithmetic::of(&graph, engine);
        let input = graph.input_shape();
        let engine = engine.map_or("", Engine::name);
        let precision = engine::narrow_precision(&graph).map(|precision| precision.to_string()).unwrap_or_default();
        let ending = if graph.gives_probabilities() { " probabilities" } else { "" };
        let meaning =
            format!("{engine}{precision}{ending}\n{}x{}x{}\n{settings}", input.channels, input.height, input.width);
        Ok(Model {
            graph,
            sha256: hex::encode(hash),
            digest: hex::encode(Sha256::new().chain_update(hash).chain_update(meaning).finalize()),
            file_bytes: bytes.len() as u64 + external_bytes,
            external_files,
            parameters,
            zeros,
            arithmetic,
            softmax_stripped: softmax == FinalSoftmax::Stripped,
            input_order: input_order.unwrap_or_else(|| (0..input.len()).collect()),
            storage,
        })
    })
}

pub fn needs(file: &Path, key: Option<&str>) -> Result<Needs> {
    with_file(file, |bytes, format| match format {
        Format::Onnx => onnx::needs(bytes),
        Format::Tflite => tflite::needs(bytes),
        Format::Pt2 => pt2::needs(bytes),
        Format::Weights(container) => torch::needs(bytes, container, key),
    })
}

/// Layer lists that fit a state dict's names and shapes, likeliest first. A file that holds a graph has none.
pub fn guess_layers(file: &Path, key: Option<&str>, input: Shape) -> Result<Vec<LayerList>> {
    with_file(file, |bytes, format| match format {
        Format::Onnx | Format::Tflite | Format::Pt2 => Ok(Vec::new()),
        Format::Weights(container) => torch::guess_layers(bytes, container, key, input),
    })
}

fn with_file<T>(path: &Path, read: impl FnOnce(&[u8], Format) -> Result<T>) -> Result<T> {
    let result = crate::file::read(path, LARGEST_FILE).and_then(|bytes| read(&bytes, Format::of(&bytes)?));
    result.with_context(|| format!("cannot load the model {}", path.display()))
}
