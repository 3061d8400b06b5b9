//! Programs that `torch.export.save` wrote: a graph of ATen's operators in JSON, and its tensors.

mod call;
mod constants;
mod input;
mod lowering;
mod operators;
mod program;
mod schema;
mod stored;
mod values;
mod views;
mod xnnpack;

use anyhow::Result;

use self::{call::Call, constants::Store, input::input, lowering::Lowering, program::Program};
use super::{
    archive::Archive,
    engine::Engine,
    format::PT2_MARK,
    lowering::network::{Lowered, Network},
    spec::{ModelSpec, Needs},
};
use crate::graph::Precision;

pub fn needs(file: &[u8]) -> Result<Needs> {
    let exported = program::read(&mut Archive::open(file, PT2_MARK)?)?;
    let program = Program::of(&exported)?;
    Ok(Needs { engines: engines(&program), input: Some(input(&program, None)?.shape), ..Needs::default() })
}

pub fn lower(file: &[u8], spec: &ModelSpec) -> Result<Lowered> {
    let mut archive = Archive::open(file, PT2_MARK)?;
    let exported = program::read(&mut archive)?;
    let program = Program::of(&exported)?;
    let mut elements = program.graph.tensor_values.values().filter_map(|meta| meta.element().ok());
    let engine = match &engines(&program)[..] {
        [] => spec.engine.filter(|&engine| {
            engine == Engine::Float32 && elements.any(|element| element.precision() != Precision::Float32)
        }),
        engines => Some(Engine::choose(spec.engine, engines)?),
    };
    let input = input(&program, spec.input)?;
    let mut network = Network::new(input.shape)?;
    network.storage.quantizers = stored::quantizers(file, &archive.entry(program::GRAPH)?, &program);
    let store = Store::open(archive)?;
    let mut lowering = Lowering { file, program: &program, store, network, engine, batch: input.batch };
    let ending = lowering.run(input.signal()?, spec.outputs)?;
    Ok(Lowered { input_order: input.order(), ..lowering.network.lowered(&ending, engine)? })
}

/// XNNPACK runs only int8 activations, which are what its own quantizer makes.
fn engines(program: &Program) -> Vec<Engine> {
    let mut quantizers = program.activation_quantizers().peekable();
    if quantizers.peek().is_none() {
        return Vec::new();
    }
    let is_int8 = quantizers
        .all(|node| Call::new(node, program).quantizer().is_ok_and(|codes| (codes.low, codes.high) == (-128, 127)));
    if is_int8 { vec![Engine::Xnnpack, Engine::Simulated] } else { vec![Engine::Simulated] }
}
