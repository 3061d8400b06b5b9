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
mod stored;
mod value;
mod walk;
mod weighted;
mod wire;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};

pub use self::wire::with_data_renamed;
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
    let mut lowering = Lowering::new(&outline, &tensors, Network::new(input.shape)?, engine, input.batch, file);
    let ending = lowering.run(&input, spec.outputs)?;
    lowering.network.storage.quantizers = lowering.quantizers();
    Ok(Lowered {
        input_order: input.order(),
        settings: tensors.external_hashes(),
        external_bytes: tensors.external_bytes() as u64,
        external_files: tensors.external_files(),
        ..lowering.network.lowered(&ending, engine)?
    })
}

/// Each file of external data that the model at `path` names, whether or not its graph needs it.
pub fn external_data(file: &[u8], path: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let (tensors, mut files) = (Tensors::beside(path), BTreeMap::new());
    with_data_renamed(file, |name| {
        files.insert(name.to_owned(), Vec::new());
        name.into()
    });
    for (name, bytes) in &mut files {
        *bytes = tensors.file(name).with_context(|| format!("its external data {name}"))?.to_vec();
    }
    Ok(files)
}
