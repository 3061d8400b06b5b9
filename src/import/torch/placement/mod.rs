//! Finds where each quantizer of a checkpoint stands, and which steps run on codes.
//!
//! A layer with weights has its quantizer under its own prefix. The others are placed by what their
//! names say. Where that leaves more than one function, the file is refused. A quantizer that is left
//! over stays an unused tensor, which refuses it too.

mod eager;
mod fx;
mod place;
mod scope;

use anyhow::{Result, ensure};

pub use self::place::{Place, Reads};
use super::{
    names::last_part,
    quantizers::{Quantizers, Spare, Stage},
    steps::Steps,
};
use crate::{
    graph::Quantizer,
    import::{
        engine::Engine,
        layers::{Layer, Word},
    },
};

pub struct Placement {
    /// One for each step.
    pub places: Vec<Place>,
    /// Whether the final softmax may give codes.
    pub may_round_softmax: bool,
}

/// `softmax` is the list's last layer, if that has been left out of the steps.
pub fn place(
    steps: &Steps,
    quantizers: Quantizers,
    engine: Option<Engine>,
    softmax: Option<Word>,
) -> Result<Placement> {
    if quantizers.stage == Stage::Float {
        return Ok(Placement { places: vec![Place::PLAIN; steps.all.len()], may_round_softmax: false });
    }
    let (mut spares, is_onednn) =
        (quantizers.spares(), matches!(engine, Some(Engine::OnednnAvx2 | Engine::OnednnVnni)));
    let (is_fx, is_softmax) = (spares.iter().any(|spare| spare.is_fx), softmax == Some(Word::Softmax));
    // A softmax's fake quantizer is a sigmoid's, and comes last.
    let is_fixed = |spare: &Spare| quantizers.fixed_scale(spare.name) == Some(1.0 / 256.0);
    let sigmoids = steps.all.iter().filter(|step| step.is(Word::Sigmoid) || step.is(Word::Hardsigmoid)).count();
    let faked = spares.iter().rposition(|spare| {
        let own = last_part(spare.name).to_lowercase();
        is_softmax
            && is_fixed(spare)
            && (own.contains("soft")
                || sigmoids == 0
                || is_fx && spares.last().is_some_and(|last| last.name == spare.name))
    });
    let faked = faked.map(|index| quantizers.read(spares.remove(index).name)).transpose()?.flatten();
    let places = if is_fx {
        if is_onednn {
            fx::ensure_unfused(steps, quantizers, &spares)?;
        }
        fx::place(steps, quantizers, &spares)?
    } else {
        eager::place(steps, quantizers, &spares)?
    };
    if is_onednn {
        ensure_activations_are_apart(steps, &places)?;
    }
    // FX quantizes the module `Softmax`, and leaves the function in floating point. Eager mode has no such kernel.
    let ends_on_codes = places.last().is_some_and(|last| last.reads == Reads::Quantized);
    let may_round_softmax =
        faked.is_some() || is_softmax && is_fx && quantizers.stage == Stage::Converted && ends_on_codes;
    Ok(Placement { places, may_round_softmax })
}

/// onednn can fuse a dense layer with the activation after it, and the layer's scale is then that of
/// the activation's result. A `LeakyReLU` that stands apart has a scale of its own to show for it.
fn ensure_activations_are_apart(steps: &Steps, places: &[Place]) -> Result<()> {
    for (step, place) in steps.all.iter().zip(places).filter(|(_, place)| place.reads == Reads::Quantized) {
        let Some((before, own)) = step.inputs.first().map(|&input| (&steps.all[input], places[input].quantizer)) else {
            continue;
        };
        let may_be_fused = match (before.layer, step.layer, own) {
            (Some(Layer::Linear { .. }), Some(Layer::Word(Word::Tanh)), Some(own)) => could_hold_tanh(own),
            (Some(Layer::Linear { .. }), Some(Layer::LeakyRelu(_)), Some(_)) => place.quantizer.is_none(),
            _ => false,
        };
        ensure!(
            before.has_relu || !may_be_fused,
            "onednn may have fused {} with the {} after it, and the file does not say: {}",
            before.describe(),
            step.describe(),
            fx::WITHOUT_FUSION
        );
    }
    Ok(())
}

/// Whether it could have been fitted to values from -1 to 1, which take 127 steps or more.
fn could_hold_tanh(quantizer: Quantizer) -> bool {
    quantizer.value(0) >= -1.0 - quantizer.scale && quantizer.scale <= 2.001 / 127.0
}
