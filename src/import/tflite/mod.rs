//! TFLite files, as LiteRT runs them on each of its engines.

mod elementwise;
mod file;
mod kernels;
mod lowering;
mod names;
mod shapes;
mod sizes;
mod stored;
mod walk;
mod windows;

use anyhow::{Result, ensure};

use self::{file::File, lowering::Lowering};
use super::{
    engine::Engine,
    lowering::{
        input::Input,
        network::{Lowered, Network},
        signal::Layout,
    },
    spec::{ModelSpec, Needs},
};
use crate::graph::Shape;

/// XNNPACK is LiteRT's default.
const ENGINES: [Engine; 3] = [Engine::LitertXnnpack, Engine::LitertBuiltin, Engine::LitertReference];
/// The same, with XNNPACK by its release.
const BY_RELEASE: [Engine; 4] =
    [Engine::LitertXnnpack25, Engine::LitertXnnpack24, Engine::LitertBuiltin, Engine::LitertReference];

pub fn needs(bytes: &[u8]) -> Result<Needs> {
    let file = File::parse(bytes)?;
    let engines = match has_codes(&file) {
        true if requantizes(&file) => BY_RELEASE.into(),
        true => ENGINES.into(),
        false => Vec::new(),
    };
    Ok(Needs { engines, input: input(&file, None).ok().map(|input| input.shape), ..Needs::default() })
}

pub fn lower(bytes: &[u8], spec: &ModelSpec) -> Result<Lowered> {
    let file = File::parse(bytes)?;
    let by_release = spec.engine.filter(|engine| BY_RELEASE.contains(engine));
    let choose = || by_release.map_or_else(|| Engine::choose(spec.engine, &ENGINES), Ok);
    let engine = has_codes(&file).then(choose).transpose()?;
    let input = input(&file, spec.input)?;
    let mut network = Network::new(input.shape)?;
    network.layout = Layout::ChannelsLast;
    network.storage.quantizers = stored::quantizers(&file);
    let mut lowering = Lowering::new(&file, bytes.len(), network, engine.unwrap_or(ENGINES[0]))?;
    let ending = lowering.run(&input.signal()?, spec.outputs)?;
    Ok(Lowered { input_order: input.order(), ..lowering.network.lowered(&ending, engine)? })
}

/// Whether an operator gives codes.
fn has_codes(file: &File) -> bool {
    let mut outputs = file.operators.iter().flat_map(|operator| &operator.outputs);
    outputs.any(|&output| matches!(file.tensors[output].kind, "int8" | "uint8"))
}

/// Whether an operator turns int8 codes into others, which is all that XNNPACK's releases differ in.
fn requantizes(file: &File) -> bool {
    let is_int8 = |tensor: usize| file.tensors[tensor].kind == "int8";
    let mut quantizers = file.operators.iter().filter(|operator| operator.name == "QUANTIZE");
    quantizers.any(|operator| operator.input(0).is_some_and(is_int8) && is_int8(operator.outputs[0]))
}

/// The channels come last, unless the model starts by moving them there, as one from PyTorch does.
fn input(file: &File, images: Option<Shape>) -> Result<Input> {
    const ELEMENTWISE: [&str; 7] = ["QUANTIZE", "DEQUANTIZE", "CAST", "ADD", "SUB", "MUL", "DIV"];
    let first = file.operators.iter().find(|operator| !ELEMENTWISE.contains(&&*operator.name));
    let order = first.filter(|operator| operator.name == "TRANSPOSE").and_then(|operator| operator.input(1));
    let order = order.and_then(|order| file.tensors[order].values().ok());
    let moves_channels = order.is_some_and(|order| order.iter().eq(&[0.0, 2.0, 3.0, 1.0]));
    let sizes = file.tensors[file.input].dims.iter().copied().map(Some).collect();
    let input =
        Input::fit(sizes, images, Some(if moves_channels { Layout::ChannelsFirst } else { Layout::ChannelsLast }))?;
    ensure!(input.batch == 1, "it takes a batch of {}: convert it with a batch of 1", input.batch);
    Ok(input)
}
