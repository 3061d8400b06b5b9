//! State dicts, from `torch.save` or safetensors, with the layer list that gives them structure.

mod checkpoint;
mod guess;
mod lowering;
mod quantizers;
mod shapes;
mod state;
mod storage;
mod weighted;

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use self::{
    lowering::Lowering,
    quantizers::{Quantizers, Stage, likely_range, visit},
    shapes::input_shape,
    state::{StateDict, join, some_of},
};
use super::{
    engine::Engine,
    format::Container,
    layers::{Layer, LayerList, Word},
    network::{Lowered, Network},
    spec::{ModelSpec, Needs},
};
use crate::graph::{Precision, Shape};

pub fn needs(file: &[u8], container: Container, key: Option<&str>) -> Result<Needs> {
    let state = checkpoint::read(file, container, key)?;
    let stage = Stage::of(&state)?;
    let activation_range = (stage == Stage::Prepared).then(|| likely_range(&state));
    Ok(Needs { layers: true, engines: engines(&state, stage), activation_range, input: None })
}

pub fn guess_layers(file: &[u8], container: Container, key: Option<&str>, input: Shape) -> Result<Vec<LayerList>> {
    Ok(guess::layers(&checkpoint::read(file, container, key)?, input))
}

pub fn lower(file: &[u8], container: Container, spec: &ModelSpec) -> Result<Lowered> {
    let state = checkpoint::read(file, container, spec.key.as_deref())?;
    let stage = Stage::of(&state)?;
    let list = spec
        .layers
        .as_ref()
        .context("a state dict holds no structure: give `layers`, which `auditor init` can draft")?;
    let is_narrow = state.weighted_layers().any(|(_, weight)| weight.element.precision() != Precision::Float32);
    let engine = match stage {
        Stage::Float => spec.engine.filter(|&engine| is_narrow && engine == Engine::Float32),
        _ => Some(Engine::choose(spec.engine, &engines(&state, stage))?),
    };
    let range = match (stage, spec.activation_range) {
        (Stage::Prepared, None) => bail!(
            "a fake-quant checkpoint does not store the range of its codes: set `activation_range`, probably to {:?}",
            likely_range(&state)
        ),
        (Stage::Prepared, Some(range)) => range,
        _ => [0, 255],
    };
    ensure!(range[0] < range[1], "`activation_range` is {range:?}, but must be the lowest code and then the highest");
    let (layers, softmax_stripped) = match &list.0[..] {
        [layers @ .., Layer::Word(Word::Softmax | Word::LogSoftmax)] => (layers, true),
        layers => (layers, false),
    };
    let (wrapper, first) = first_layer(&state, layers)?;
    let network = Network::new(input_shape(&state, spec.input, layers, &join(wrapper, first))?)?;
    let quantizers = Quantizers::new(&state, stage, range, layers)?;
    let (network, output) = Lowering::new(&state, wrapper, network, quantizers, engine).run(layers, first)?;
    state.ensure_all_used()?;
    let settings = format!("{:?}\n{range:?}\n{}", spec.key.as_deref().unwrap_or_default(), list.to_toml());
    Ok(Lowered {
        network,
        output,
        engine,
        softmax_stripped,
        input_order: None,
        settings,
        external_bytes: 0,
        external_files: Vec::new(),
    })
}

/// PyTorch's x86 configurations quantize weights by channel, and its qnnpack one as a whole.
fn engines(state: &StateDict, stage: Stage) -> Vec<Engine> {
    let x86 = [Engine::FbgemmAvx2, Engine::FbgemmVnni, Engine::OnednnAvx2, Engine::OnednnVnni];
    let mut schemes = state.weighted_layers().filter_map(|(_, weight)| weight.quantization.as_ref());
    match stage {
        Stage::Float => Vec::new(),
        Stage::Prepared => vec![Engine::Simulated],
        Stage::Converted if schemes.any(|scheme| scheme.is_per_channel) => [&x86[..], &[Engine::Qnnpack]].concat(),
        Stage::Converted => [&[Engine::Qnnpack], &x86[..]].concat(),
    }
}

/// The first layer with weights, and the prefix that a wrapper such as `DataParallel` put before
/// every name of the list.
fn first_layer<'s, 'l>(state: &'s StateDict, layers: &'l [Layer]) -> Result<(&'s str, &'l str)> {
    let mut names = Vec::new();
    visit(layers, &mut |layer| {
        if let Layer::Conv { name, .. } | Layer::Linear { name, .. } = layer {
            names.push(name.as_str());
        }
    });
    let first = *names.first().context("the layer list has no `conv` or `linear` layer")?;
    let known: HashSet<_> = state.weighted_layers().map(|(layer, _)| layer).collect();
    let ending = format!(".{first}");
    let prefixes = state.weighted_layers().filter_map(|(layer, _)| layer.strip_suffix(&ending));
    let found = |prefix: &str| names.iter().filter(|name| known.contains(join(prefix, name).as_str())).count();
    let prefixes: Vec<_> = [""].into_iter().chain(prefixes.take(64)).collect();
    let most = prefixes.iter().map(|prefix| found(prefix)).max().unwrap_or(0);
    let best: Vec<_> = prefixes.into_iter().filter(|prefix| found(prefix) == most).collect();
    ensure!(best.len() == 1 || best[0].is_empty(), "it holds several models: set `key` to one of {}", some_of(&best));
    Ok((best[0], first))
}
