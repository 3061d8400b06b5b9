//! Finds the quantizer of each activation in a converted or fake-quant checkpoint.
//!
//! A layer with weights has its quantizer under its own prefix. The others (the input's, an
//! addition's, an activation's) are matched to their places by name and order. One that is left
//! over stays an unused tensor, so the file is refused.

use std::collections::HashSet;

use alphanumeric_sort::compare_str;
use anyhow::{Context, Result, bail, ensure};

use super::state::{StateDict, join, last_part, parent, some_of};
use crate::{
    graph::{Quantizer, Rounding},
    import::layers::{Layer, Word},
};

/// The attribute under which `prepare_qat` puts a module's fake quantizer.
const FAKE: &str = "activation_post_process";

/// How a checkpoint's activations are quantized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Float,
    /// Fake quantizers among float layers.
    Prepared,
    Converted,
}

impl Stage {
    pub fn of(state: &StateDict) -> Result<Self> {
        let is_packed = |layer: &str| state.has(layer, "scale") && state.has(layer, "zero_point");
        if state.names().any(|name| last_part(name) == "fake_quant_enabled" && name.contains(FAKE)) {
            return Ok(Self::Prepared);
        }
        if !state
            .weighted_layers()
            .any(|(layer, weight)| is_packed(layer) && (weight.quantization.is_some() || weight.shape.len() == 2))
        {
            return Ok(Self::Float);
        }
        ensure!(
            !free_quantizers(state, Self::Converted).is_empty(),
            "it has no quantizer for its input. Dynamic quantization picks its scales anew for each batch, so an \
             image has no one output to audit. In Python, quantize statically instead:\n    from \
             torch.ao.quantization import get_default_qconfig_mapping, quantize_fx\n    prepared = \
             quantize_fx.prepare_fx(model.eval(), get_default_qconfig_mapping(\"x86\"), (images,))\n    \
             prepared(images)\n    torch.save(quantize_fx.convert_fx(prepared).state_dict(), \"static.pth\")"
        );
        Ok(Self::Converted)
    }
}

/// A place where a quantizer can stand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Input,
    /// After a layer with weights.
    Weighted,
    Add,
    LeakyRelu,
    /// After ReLU6 or hardtanh.
    Clip,
    Sigmoid,
    Tanh,
    Flatten,
    Subsample,
    /// After a pool, or a ReLU that is fused with nothing.
    Shared,
    Dropout,
}

/// A quantizer that no layer with weights owns.
struct Free {
    /// The module, or FX's name for the scale.
    name: String,
    is_fx: bool,
    is_used: bool,
}

pub struct Quantizers<'s> {
    state: &'s StateDict<'s>,
    stage: Stage,
    range: [i32; 2],
    free: Vec<Free>,
    /// The slots that take one of a converted FX model's quantizers, which come in the graph's order.
    fx_slots: Vec<Slot>,
}

impl<'s> Quantizers<'s> {
    pub fn new(state: &'s StateDict<'s>, stage: Stage, range: [i32; 2], layers: &[Layer]) -> Result<Self> {
        let free = free_quantizers(state, stage);
        let mut slots = Vec::new();
        let mut has_projection = false;
        visit(layers, &mut |layer| match layer {
            Layer::Residual { shortcut, .. } => {
                has_projection |= !shortcut.is_empty();
                slots.push(Slot::Add);
            }
            Layer::LeakyRelu(_) => slots.push(Slot::LeakyRelu),
            Layer::Word(Word::Flatten) => slots.push(Slot::Flatten),
            Layer::Subsample { .. } => slots.push(Slot::Subsample),
            _ => {}
        });
        let fx: Vec<_> = free.iter().filter(|free| free.is_fx).collect();
        ensure!(
            !(stage == Stage::Prepared && !fx.is_empty() && has_projection),
            "FX numbers its fake quantizers in the order of `forward`, which a layer list does not give for a block \
             with two branches: save the model after `convert_fx`"
        );
        let count = |slot: Slot| slots.iter().filter(|&&other| other == slot).count();
        let mut fx_slots = vec![Slot::Input, Slot::Add];
        if fx.len() == free.len() {
            fx_slots.push(Slot::LeakyRelu);
        }
        let spare = fx.len().saturating_sub(1 + fx_slots.iter().map(|&slot| count(slot)).sum::<usize>());
        let names_flatten = fx.iter().any(|free| free.name.contains("flatten"));
        let choices: [&[Slot]; 4] = [&[], &[Slot::Subsample], &[Slot::Flatten], &[Slot::Flatten, Slot::Subsample]];
        let fits = |choice: &&[Slot]| {
            choice.iter().map(|&slot| count(slot)).sum::<usize>() == spare
                && (!names_flatten || choice.contains(&Slot::Flatten))
        };
        match choices.into_iter().find(fits) {
            Some(choice) => fx_slots.extend(choice),
            None if stage == Stage::Prepared => {}
            None => {
                let names: Vec<_> = fx.iter().map(|free| &free.name).collect();
                bail!("the layer list has no place for each of FX's quantizers: {}", some_of(&names));
            }
        }
        Ok(Self { state, stage, range, free, fx_slots })
    }

    pub fn exist(&self) -> bool {
        self.stage != Stage::Float
    }

    /// The quantizer in a slot, if it has one. `layer` is the last layer with weights up to there,
    /// and `current` the quantizer of the slot's input.
    pub fn take(&mut self, slot: Slot, layer: &str, current: Option<Quantizer>) -> Result<Option<Quantizer>> {
        let is_fx = self.free.iter().any(|free| free.is_fx);
        let is_prepared = self.stage == Stage::Prepared;
        match slot {
            _ if self.stage == Stage::Float => Ok(None),
            _ if is_fx && (is_prepared || self.fx_slots.contains(&slot)) => self.take_next(slot, current),
            Slot::Weighted if is_prepared && !self.state.has(&join(layer, FAKE), "scale") => Ok(None),
            Slot::Weighted => self.named(layer),
            Slot::Input | Slot::Add | Slot::LeakyRelu => self.take_module(slot, layer),
            Slot::Clip | Slot::Sigmoid | Slot::Tanh if is_prepared => self.take_module(slot, layer),
            _ => Ok(None),
        }
    }

    /// FX's next quantizer. In a prepared model nearly every operator has one, and those that only
    /// move values share that of their input.
    fn take_next(&mut self, slot: Slot, current: Option<Quantizer>) -> Result<Option<Quantizer>> {
        let next = self.free.iter_mut().find(|free| free.is_fx && !free.is_used);
        let next = next.context("the layer list needs more quantizers than FX left in the file")?;
        next.is_used = true;
        let name = next.name.clone();
        let (quantizer, grid) = (self.read(&name)?, |quantizer: Quantizer| (quantizer.scale, quantizer.zero));
        let is_shared = current.is_none() || quantizer.map(grid) == current.map(grid);
        ensure!(slot != Slot::Shared || is_shared, "`{name}` falls to this layer, but differs from the one before");
        Ok(quantizer)
    }

    /// The module that suits a slot and is nearest to a layer. A module that `forward` calls twice
    /// serves twice.
    fn take_module(&mut self, slot: Slot, layer: &str) -> Result<Option<Quantizer>> {
        let closeness = |free: &Free| {
            let scope = parent(&free.name);
            let is_in_scope = scope.is_empty() || layer.strip_prefix(scope).is_some_and(|rest| rest.starts_with('.'));
            match slot {
                Slot::Input if !free.is_used => Some(usize::from(last_part(&free.name).contains("quant"))),
                _ if slot != Slot::Input && is_in_scope && !free.is_fx && self.suits(slot, &free.name) => {
                    Some(scope.len())
                }
                _ => None,
            }
        };
        let Some(best) = self.free.iter().filter_map(closeness).max() else {
            ensure!(slot != Slot::Input, "its input is in floating point, and the file has no quantizer left for it");
            ensure!(
                slot != Slot::Add || self.stage == Stage::Prepared,
                "name its FloatFunctional with `add = \"...\"`"
            );
            return Ok(None);
        };
        let nearest: Vec<_> =
            (0..self.free.len()).filter(|&index| closeness(&self.free[index]) == Some(best)).collect();
        let names: Vec<_> = nearest.iter().map(|&index| self.free[index].name.as_str()).collect();
        let stem = |name: &str| name.replace(|letter: char| letter.is_ascii_digit(), "");
        let are_numbered = names.iter().all(|name| stem(name) == stem(names[0]));
        let unused = nearest.iter().copied().filter(|&index| !self.free[index].is_used);
        let chosen = match (unused.min_by(|&a, &b| compare_str(&self.free[a].name, &self.free[b].name)), &nearest[..]) {
            (_, &[only]) => only,
            (Some(next), _) if are_numbered => next,
            _ if slot == Slot::Input && best == 0 && nearest[0] == 0 => 0,
            _ if slot == Slot::Add => {
                bail!("any of {} could be its addition: name one with `add = \"...\"`", some_of(&names))
            }
            _ => bail!("any of {} could be its quantizer: export the model to ONNX instead", some_of(&names)),
        };
        self.named(&self.free[chosen].name.clone())
    }

    fn suits(&self, slot: Slot, name: &str) -> bool {
        let own = last_part(name).to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| own.contains(word));
        let fixed_scale = || {
            let observer = format!("{name}.{FAKE}.{FAKE}");
            self.state.peek(&observer, "scale").and_then(|scale| scale.doubles().ok()?.first().copied())
        };
        let is_activation = says(&["relu", "act", "leak", "tanh", "sigm"]) || own.parse::<usize>().is_ok();
        match slot {
            _ if says(&["quant"]) && !says(&["add"]) => false,
            Slot::Add => says(&["add"]) || !is_activation,
            _ if says(&["add"]) || !is_activation || own == "0" && self.free[0].name == name => false,
            Slot::Sigmoid => fixed_scale() == Some(1.0 / 256.0),
            Slot::Tanh => fixed_scale() == Some(1.0 / 128.0),
            Slot::Clip => fixed_scale().is_none() && !says(&["leak", "lrelu"]),
            _ => fixed_scale().is_none() && !says(&["relu6", "tanh"]),
        }
    }

    /// A module's own quantizer.
    pub fn named(&mut self, module: &str) -> Result<Option<Quantizer>> {
        self.free.iter_mut().filter(|free| free.name == module).for_each(|free| free.is_used = true);
        self.read(module)
    }

    /// A fake quantizer that is switched off gives none.
    fn read(&self, name: &str) -> Result<Option<Quantizer>> {
        let (state, mut range) = (self.state, self.range);
        let (scale, zero) = match (self.stage, name.rsplit_once("_scale_")) {
            (Stage::Prepared, _) => {
                let module = if fx_number(name).is_some() { name.into() } else { join(name, FAKE) };
                state.take_all(&module);
                if state.scalar(&module, "fake_quant_enabled")? == 0.0 {
                    return Ok(None);
                }
                // The fixed quantizers of sigmoid and tanh use all 8 bits.
                if state.has(&join(&module, FAKE), "scale") {
                    range = [0, 255];
                }
                (state.scalar(&module, "scale")?, state.scalar(&module, "zero_point")?)
            }
            (_, Some((stem, number))) if state.has("", name) => {
                (state.scalar("", name)?, state.scalar("", &format!("{stem}_zero_point_{number}"))?)
            }
            _ => (state.scalar(name, "scale")?, state.scalar(name, "zero_point")?),
        };
        let [low, high] = range;
        ensure!(
            (1e-30..1e30).contains(&scale),
            "the scale of `{name}` is {scale}, which is not a usable positive number"
        );
        let zero = Some(zero as i32)
            .filter(|code| (low..=high).contains(code) && f64::from(*code) == zero)
            .with_context(|| {
                format!("the zero point of `{name}` is {zero}, which is outside the activation range {low} to {high}")
            })?;
        Ok(Some(Quantizer { scale: scale as f32, zero, low, high, rounding: Rounding::Reciprocal }))
    }
}

fn free_quantizers(state: &StateDict, stage: Stage) -> Vec<Free> {
    let owned: HashSet<_> = state.weighted_layers().map(|(layer, _)| layer).collect();
    let mut free = Vec::new();
    for name in state.names() {
        let (module, own) = (parent(name), last_part(name));
        let (name, is_fx) = match (stage, own) {
            (Stage::Converted, "scale") if state.has(module, "zero_point") => (module, false),
            (Stage::Converted, _) if own.rsplit_once("_scale_").is_some_and(|(_, n)| n.parse::<usize>().is_ok()) => {
                (name, true)
            }
            (Stage::Prepared, "fake_quant_enabled") if fx_number(module).is_some() => (module, true),
            (Stage::Prepared, "fake_quant_enabled") if last_part(module) == FAKE => (parent(module), false),
            _ => continue,
        };
        if !owned.contains(name) {
            free.push(Free { name: name.into(), is_fx, is_used: false });
        }
    }

    free
}

/// The number in `activation_post_process_3`.
fn fx_number(module: &str) -> Option<usize> {
    last_part(module).strip_prefix(FAKE)?.strip_prefix('_')?.parse().ok()
}

/// Visits every layer, those inside residual blocks too.
pub fn visit<'l>(layers: &'l [Layer], visitor: &mut impl FnMut(&'l Layer)) {
    for layer in layers {
        visitor(layer);
        if let Layer::Residual { body, shortcut, .. } = layer {
            visit(body, visitor);
            visit(shortcut, visitor);
        }
    }
}

/// The range of codes that a fake-quant checkpoint's observers suggest.
pub fn likely_range(state: &StateDict) -> [i32; 2] {
    let number = |module: &str, name: &str| state.peek(module, name)?.doubles().ok()?.first().copied();
    let observed = state.names().filter(|name| last_part(name) == "min_val" && !name.contains("weight_fake_quant"));
    let steps = observed.filter_map(|name| {
        let (observer, module) = (parent(name), parent(parent(name)));
        let span = number(observer, "max_val")?.max(0.0) - number(observer, "min_val")?.min(0.0);
        Some(span / number(module, "scale")?).filter(|steps| steps.is_finite())
    });
    let bits = (steps.fold(0.0, f64::max) + 1.0).log2().round() as u32;
    [0, if (2..=16).contains(&bits) { (1 << bits) - 1 } else { 127 }]
}
