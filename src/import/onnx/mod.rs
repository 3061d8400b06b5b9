//! ONNX graphs.

mod elementwise;
mod fusion;
mod lowering;
mod node;
mod outline;
mod pools;
mod proto;
mod quantized;
mod shapes;
mod value;
mod weighted;

use anyhow::Result;

use self::{lowering::Lowering, outline::Outline, proto::Tensors};
use super::{Engine, ModelSpec, Needs, network::Lowered};

pub fn needs(file: &[u8]) -> Result<Needs> {
    let model = proto::parse(file)?;
    let outline = Outline::of(&model)?;
    let input = outline.input(None).ok().map(|input| input.shape);
    Ok(Needs { layers: false, engines: outline.engines(), activation_range: None, input })
}

pub fn lower(file: &[u8], spec: &ModelSpec) -> Result<Lowered> {
    let model = proto::parse(file)?;
    let outline = Outline::of(&model)?;
    let engines = outline.engines();
    let engine = (!engines.is_empty()).then(|| Engine::choose(spec.engine, &engines)).transpose()?;
    let (input, tensors) = (outline.input(spec.input)?, Tensors::beside(&spec.file));
    let (network, output) = Lowering::new(&outline, &tensors, &input, engine, file.len())?.run()?;
    Ok(Lowered {
        network,
        output,
        engine,
        softmax_stripped: outline.softmax.is_some(),
        input_order: input.order(),
        settings: tensors.external_hashes(),
        external_bytes: tensors.external_bytes() as u64,
    })
}
