//! Reads the quantizers of a converted or fake-quant checkpoint's activations.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::{
    names::{join, last_part, parent},
    state::StateDict,
};
use crate::graph::{Quantizer, Rounding};

/// The attribute under which `prepare_qat` puts a module's fake quantizer, and that its observer.
pub const FAKE: &str = "activation_post_process";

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
        if state.names().any(|name| last_part(name) == "fake_quant_enabled" && name.contains(FAKE)) {
            return Ok(Self::Prepared);
        }
        let mut stage = Self::Float;
        for (layer, weight) in state.weighted_layers() {
            let has_scale = state.has(layer, "scale") && state.has(layer, "zero_point");
            ensure!(
                !(has_scale && state.has(layer, "running_var")),
                "`{layer}` is a quantized batch norm, which is not supported: fuse it with the layer before it \
                 (`fuse_modules`), then convert"
            );
            if has_scale && (weight.quantization.is_some() || weight.shape.len() == 2) {
                ensure!(
                    weight.quantization.is_some() && !is_dynamic(state, layer),
                    "the layer `{layer}` is quantized dynamically, or was never calibrated. Dynamic quantization \
                     picks its scales anew for each batch, so an image has no one output to audit. In Python, \
                     quantize statically instead:\n    from torch.ao.quantization import \
                     get_default_qconfig_mapping, quantize_fx\n    prepared = quantize_fx.prepare_fx(model.eval(), \
                     get_default_qconfig_mapping(\"x86\"), (images,))\n    prepared(images)\n    \
                     torch.save(quantize_fx.convert_fx(prepared).state_dict(), \"static.pth\")"
                );
                stage = Self::Converted;
            }
        }
        Ok(stage)
    }
}

/// PyTorch's static `Linear` is of version 3, and its dynamic one of version 4. Any other dynamic
/// layer shows only in that it keeps the scale and zero point that it was made with.
fn is_dynamic(state: &StateDict, layer: &str) -> bool {
    match state.versions.get(layer) {
        Some(3) => false,
        Some(4) => true,
        _ => (state.peek_scalar(layer, "scale"), state.peek_scalar(layer, "zero_point")) == (Some(1.0), Some(0.0)),
    }
}

/// A quantizer that no layer with weights owns.
#[derive(Clone, Copy)]
pub struct Spare<'s> {
    /// The module that it belongs to, or FX's name for it.
    pub name: &'s str,
    /// Whether FX put it into the graph, where it belongs to no module of the model's own.
    pub is_fx: bool,
}

#[derive(Clone, Copy)]
pub struct Quantizers<'s> {
    pub state: &'s StateDict<'s>,
    pub stage: Stage,
    /// The lowest and highest code.
    pub range: [i32; 2],
}

impl<'s> Quantizers<'s> {
    /// In the file's order.
    pub fn spares(self) -> Vec<Spare<'s>> {
        let owned: HashSet<_> = self.state.weighted_layers().map(|(layer, _)| layer).collect();
        let spare = |name: &'s str| {
            let (module, own) = (parent(name), last_part(name));
            let (name, is_fx) = match (self.stage, own) {
                (Stage::Converted, "scale") if self.state.has(module, "zero_point") => (module, false),
                (Stage::Converted, _) if fx_scale(own).is_some() => (name, true),
                (Stage::Prepared, "fake_quant_enabled") if is_fx_fake(module) => (module, true),
                (Stage::Prepared, "fake_quant_enabled") if last_part(module) == FAKE => (parent(module), false),
                _ => return None,
            };
            Some(Spare { name, is_fx })
        };
        self.state.names().filter_map(spare).filter(|spare| !owned.contains(spare.name)).collect()
    }

    /// The quantizer after a layer with weights, if it has one.
    pub fn of_layer(self, prefix: &str) -> Result<Option<Quantizer>> {
        let exists = self.stage == Stage::Converted || self.state.has(&fake_module(prefix), "scale");
        if exists { self.read(prefix) } else { Ok(None) }
    }

    /// The scale of a fake quantizer that does not follow its data, as after a sigmoid.
    pub fn fixed_scale(self, name: &str) -> Option<f64> {
        self.state.peek_scalar(&join(&fake_module(name), FAKE), "scale")
    }

    /// Counts its tensors as used. A fake quantizer that is switched off gives none.
    pub fn read(self, name: &str) -> Result<Option<Quantizer>> {
        let (state, mut range) = (self.state, self.range);
        let (scale, zero) = match (self.stage, fx_scale(name)) {
            (Stage::Prepared, _) => {
                let module = fake_module(name);
                state.take_all(&module);
                if state.scalar(&module, "fake_quant_enabled")? == 0.0 {
                    return Ok(None);
                }
                if self.fixed_scale(name).is_some() {
                    range = [0, 255];
                } else if let Some(observed) = Observed::of(state, &module) {
                    ensure!(
                        observed.fits(range),
                        "`activation_range` is {range:?}, but the scale of `{module}` spreads what it observed over \
                         the codes {:?}: give the range that the model was trained with",
                        observed.codes()
                    );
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

/// The two sides of `_scale_` in a name such as `conv1_input_scale_0`.
pub fn fx_scale(name: &str) -> Option<(&str, usize)> {
    let (stem, number) = name.rsplit_once("_scale_")?;
    Some((stem, number.parse().ok()?))
}

/// Whether it is named like `activation_post_process_3`.
fn is_fx_fake(module: &str) -> bool {
    last_part(module).strip_prefix(FAKE).and_then(|rest| rest.strip_prefix('_')?.parse::<usize>().ok()).is_some()
}

fn fake_module(owner: &str) -> String {
    if is_fx_fake(owner) { owner.into() } else { join(owner, FAKE) }
}

/// The values that a fake quantizer's observer saw, in steps of the scale that it drew from them.
struct Observed {
    below_zero: f64,
    above_zero: f64,
    zero: f64,
}

impl Observed {
    /// None where the scale does not follow from the least and the largest value.
    fn of(state: &StateDict, module: &str) -> Option<Self> {
        /// PyTorch's fused fake quantizer raises a smaller scale to this.
        const SMALLEST_SCALE: f64 = 6.1e-5;
        let observer = join(module, FAKE);
        let floor = state.peek_scalar(&observer, "eps").unwrap_or(0.0).max(SMALLEST_SCALE);
        let scale = state.peek_scalar(module, "scale").filter(|&scale| scale > 1.001 * floor)?;
        let below_zero = -state.peek_scalar(&observer, "min_val")?.min(0.0) / scale;
        let above_zero = state.peek_scalar(&observer, "max_val")?.max(0.0) / scale;
        let is_chosen_otherwise = state.has(&observer, "histogram") || state.has(module, "learning_enabled");
        let observed = Self { below_zero, above_zero, zero: state.peek_scalar(module, "zero_point")? };
        (!is_chosen_otherwise && (below_zero + above_zero).is_normal()).then_some(observed)
    }

    /// The codes that the observed values take.
    fn codes(&self) -> [i32; 2] {
        let low = (self.zero - self.below_zero).round();
        [low, low + (self.below_zero + self.above_zero).round()].map(|code| code as i32)
    }

    /// An affine quantizer fits the values to the whole range, and a symmetric one to its nearer end.
    /// Rounding the zero point moves both ends by up to a code.
    fn fits(&self, [low, high]: [i32; 2]) -> bool {
        let (low, high) = (f64::from(low), f64::from(high));
        let is_affine = (self.below_zero + self.above_zero - (high - low)).abs() < 0.5
            && (self.zero - self.below_zero - low).abs() < 1.0;
        let is_symmetric = (self.zero - (low + high) / 2.0).abs() < 1.0
            && (self.below_zero.max(self.above_zero) - (high - low) / 2.0).abs() < 0.75;
        is_affine || is_symmetric
    }
}

/// The range of codes that a fake-quant checkpoint's observers suggest.
pub fn likely_range(state: &StateDict) -> [i32; 2] {
    let fakes = state.names().filter(|name| last_part(name) == "fake_quant_enabled").map(parent);
    let activations = fakes.filter(|module| last_part(module).starts_with(FAKE));
    let observed: Vec<_> = activations.filter_map(|module| Observed::of(state, module)).collect();
    let usual = [7, 8].into_iter().chain(2..=16).flat_map(|bits| {
        let half = 1 << (bits - 1);
        [[0, 2 * half - 1], [-half, half - 1]]
    });
    let mut fitting = usual.filter(|&range| observed.iter().all(|observed| observed.fits(range)));
    fitting.next().or(observed.first().map(Observed::codes)).unwrap_or([0, 127])
}
