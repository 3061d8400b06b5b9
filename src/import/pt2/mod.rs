//! Programs that `torch.export.save` wrote: a graph of ATen's operators in JSON, and its tensors.

mod call;
mod constants;
mod input;
mod lowering;
mod operators;
mod program;
mod schema;
mod values;
mod views;
mod xnnpack;

use anyhow::{Context, Result};

use self::{call::Call, constants::Store, input::Input, lowering::Lowering, program::Program};
use super::{
    archive::Archive,
    engine::Engine,
    format::PT2_MARK,
    network::{Lowered, Network},
    spec::{ModelSpec, Needs},
};
use crate::graph::Precision;

pub fn needs(file: &[u8]) -> Result<Needs> {
    let exported = program::read(&mut Archive::open(file, PT2_MARK)?)?;
    let program = Program::of(&exported)?;
    Ok(Needs { engines: engines(&program), input: Some(Input::of(&program)?.shape), ..Needs::default() })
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
    let input = Input::of(&program)?.fitted(spec.input)?;
    let (nodes, softmax) = match program.nodes.split_last() {
        Some((&last, nodes)) if last.operator().trim_start_matches('_').trim_start_matches("log_") == "softmax" => {
            (nodes, Some(last))
        }
        _ => (&program.nodes[..], None),
    };
    let (store, network) = (Store::open(archive)?, Network::new(input.shape)?);
    let mut lowering = Lowering { program: &program, store, network, engine, batch: input.batch };
    let output = softmax.and_then(|softmax| softmax.reads().next()).unwrap_or(program.output);
    let logits = lowering.run(input.signal()?, nodes, output)?;
    if let Some(softmax) = softmax {
        operators::ensure_over_classes(&Call::new(softmax, &program), &logits).with_context(|| softmax.describe())?;
    }
    let mut network = lowering.network;
    let (output, softmax_stripped) = (network.output(&logits)?, softmax.is_some());
    Ok(Lowered {
        network,
        output,
        engine,
        softmax_stripped,
        input_order: input.order(),
        settings: String::new(),
        external_bytes: 0,
        external_files: Vec::new(),
    })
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
