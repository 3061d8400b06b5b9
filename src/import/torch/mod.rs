//! State dicts, from `torch.save` or safetensors, with the layer list that gives them structure.

mod checkpoint;
mod guess;
mod kernels;
mod lowering;
mod memory;
mod names;
mod pickled;
mod placement;
mod quantizers;
mod shapes;
mod state;
mod steps;
mod storage;
mod stored;
mod tensor;
mod weighted;

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use self::{
    checkpoint::Checkpoint,
    lowering::Lowering,
    names::{join, some_of},
    pickled::{Module, ensure_agreement},
    quantizers::{Quantizers, Stage, likely_range},
    shapes::{input_shape, input_signal},
    state::StateDict,
    steps::Steps,
    stored::Locator,
    weighted::WeightedLayers,
};
pub use self::{
    checkpoint::read_tensor,
    storage::Bytes,
    tensor::{Tensor, dequantize_blocks},
};
use super::{
    engine::Engine,
    format::Container,
    layers::{Layer, LayerList, Word},
    lowering::network::{Ending, FinalSoftmax, Lowered, Network},
    spec::{ModelSpec, Needs, Outputs},
};
use crate::graph::{Precision, Shape};

pub fn needs(file: &[u8], container: Container, key: Option<&str>) -> Result<Needs> {
    let state = checkpoint::read(file, container, key)?.state;
    let stage = Stage::of(&state)?;
    let activation_range = (stage == Stage::Prepared).then(|| likely_range(&state));
    Ok(Needs { layers: true, engines: engines(&state, stage), activation_range, input: None })
}

/// A pickled module gives its own list if it can, and else rules out the guesses that contradict it.
pub fn guess_layers(file: &[u8], container: Container, key: Option<&str>, input: Shape) -> Result<Vec<LayerList>> {
    let Checkpoint { state, module } = checkpoint::read(file, container, key)?;
    let Some(module) = module else { return Ok(guess::layers(&state, &[], input)) };
    let agrees = |list: &LayerList| {
        first_layer(&state, &list.0)
            .and_then(|(wrapper, _)| ensure_agreement(&module, &list.0, wrapper, &state))
            .is_ok()
    };
    Ok(match module.list() {
        Some(layers) => vec![LayerList(layers)],
        None => guess::layers(&state, &module.layers(), input).into_iter().filter(agrees).collect(),
    })
}

pub fn lower(file: &[u8], container: Container, spec: &ModelSpec) -> Result<Lowered> {
    let Checkpoint { state, module } = checkpoint::read(file, container, spec.key.as_deref())?;
    let stage = Stage::of(&state)?;
    let list = spec.layers.clone().or_else(|| module.as_ref().and_then(Module::list).map(LayerList));
    let list = list.context("a state dict holds no structure: give `layers`, which `auditor init` can draft")?;
    let engine = choose_engine(&state, stage, spec.engine)?;
    let quantizers = Quantizers { state: &state, stage, range: choose_range(&state, stage, spec.activation_range)? };
    let (layers, softmax) = match &list.0[..] {
        [layers @ .., Layer::Word(softmax @ (Word::Softmax | Word::LogSoftmax))] => (layers, Some(*softmax)),
        layers => (layers, None),
    };
    let (wrapper, first) = first_layer(&state, layers)?;
    if let Some(module) = &module {
        ensure_agreement(module, layers, wrapper, &state)?;
    }
    // Fusion moves a batch norm into the layer before it, and the original's list still names it.
    let has_moved = |norm: &str, layer: &str| {
        (stage != Stage::Float || state.has(layer, "bn.running_var")) && !state.has(norm, "running_var")
    };
    let steps = Steps::new(layers, wrapper, &has_moved)?;
    let placement = placement::place(&steps, quantizers, engine, softmax)?;

    let first = join(wrapper, first);
    let shape = input_shape(&state, spec.input, layers, &first)?;
    let (integer_engine, is_widened) = (engine.filter(|_| stage == Stage::Converted), engine == Some(Engine::Float32));
    let mut lowering = Lowering {
        network: Network::new(shape)?,
        weighted: WeightedLayers { state: &state, integer_engine, is_widened },
        locator: Locator { file, state: &state, stage },
    };
    lowering.network.storage.quantizers = lowering.locator.quantizers();
    lowering.weighted.compute_as(&mut lowering.network, &first);
    let logits = lowering.run(&steps, &placement.places, input_signal(&state, shape)?)?;
    state.ensure_all_used()?;
    ensure!(
        softmax.is_none() || logits.dims()[1] == logits.view.len(),
        "its softmax needs a vector: put \"flatten\" before it"
    );
    ensure!(
        !(placement.may_round_softmax && spec.outputs == Outputs::Probabilities),
        "its softmax may be quantized, which makes its probabilities multiples of 1/256, and the file does not say: \
         compare logits, or write \"dequantize\" before \"softmax\" in the layer list if it runs in floating point"
    );
    let settings = format!("{:?}\n{:?}\n{}", spec.key.as_deref().unwrap_or_default(), quantizers.range, list.to_toml());
    let ending = Ending { signal: logits, softmax: softmax.map_or(FinalSoftmax::Absent, |_| FinalSoftmax::Stripped) };
    Ok(Lowered { settings, ..lowering.network.lowered(&ending, engine)? })
}

fn choose_engine(state: &StateDict, stage: Stage, given: Option<Engine>) -> Result<Option<Engine>> {
    let is_narrow = state.weighted_layers().any(|(_, weight)| weight.precision() != Precision::Float32);
    Ok(match stage {
        Stage::Float => given.filter(|&engine| is_narrow && engine == Engine::Float32),
        _ => Some(Engine::choose(given, &engines(state, stage))?),
    })
}

fn choose_range(state: &StateDict, stage: Stage, given: Option<[i32; 2]>) -> Result<[i32; 2]> {
    match (stage, given) {
        (Stage::Prepared, None) => bail!(
            "a fake-quant checkpoint does not store the range of its codes: set `activation_range`, probably to {:?}",
            likely_range(state)
        ),
        (Stage::Prepared, Some(range @ [low, high])) => {
            ensure!(low < high, "`activation_range` is {range:?}, but must be the lowest code and then the highest");
            Ok(range)
        }
        _ => Ok([0, 255]),
    }
}

/// PyTorch's x86 configurations quantize weights by channel, and its qnnpack one as a whole.
fn engines(state: &StateDict, stage: Stage) -> Vec<Engine> {
    let x86 = [Engine::FbgemmAvx2, Engine::FbgemmVnni, Engine::OnednnAvx2, Engine::OnednnVnni, Engine::X86Vnni];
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
    let names = weighted_names(layers);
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

/// The names of the convolutions and dense layers, those in branches too.
fn weighted_names(layers: &[Layer]) -> Vec<&str> {
    let names = layers.iter().map(|layer| match layer {
        Layer::Conv { name, .. } | Layer::Linear { name, .. } => vec![name.as_str()],
        _ => layer.branches().into_iter().flat_map(weighted_names).collect(),
    });
    names.flatten().collect()
}
