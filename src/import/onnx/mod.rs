//! ONNX graphs, as they are written or as ONNX Runtime's optimiser leaves them.

mod elementwise;
mod fusion;
mod layer;
mod lowering;
mod node;
mod outline;
mod pools;
mod proto;
mod quantized;
mod shapes;
mod value;
mod walk;
mod weighted;

use anyhow::Result;

use self::{lowering::Lowering, outline::Outline, proto::Tensors};
use super::{
    engine::Engine,
    lowering::network::{Lowered, Network},
    spec::{ModelSpec, Needs},
};

pub fn needs(file: &[u8]) -> Result<Needs> {
    let model = proto::parse(file)?;
    let outline = Outline::of(&model)?;
    let input = outline.input(None).ok().map(|input| input.shape);
    Ok(Needs { engines: outline.engines(), input, ..Needs::default() })
}

pub fn lower(file: &[u8], spec: &ModelSpec) -> Result<Lowered> {
    let model = proto::parse(file)?;
    let outline = Outline::of(&model)?;
    let engine = match &outline.engines()[..] {
        [] => spec.engine.filter(|&engine| outline.is_changed_by(engine)),
        engines => Some(Engine::choose(spec.engine, engines)?),
    };
    let (input, tensors) = (outline.input(spec.input)?, Tensors::beside(&spec.file));
    let mut lowering = Lowering::new(&outline, &tensors, Network::new(input.shape)?, engine, input.batch, file.len());
    let ending = lowering.run(&input, spec.outputs)?;
    Ok(Lowered {
        input_order: input.order(),
        settings: tensors.external_hashes(),
        external_bytes: tensors.external_bytes() as u64,
        external_files: tensors.external_files(),
        ..lowering.network.lowered(&ending, engine)?
    })
}
