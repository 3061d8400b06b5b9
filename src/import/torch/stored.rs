//! Where a state dict's layers and quantizers have their numbers.

use super::{
    names::{join, last_part, parent},
    quantizers::{FAKE, Stage, fx_scale},
    state::StateDict,
    steps::{Step, Steps},
    tensor::Tensor,
};
use crate::import::{
    layers::Layer,
    stored::{Bias, Grid, Operand, Operands, StoredQuantizer},
};

#[derive(Clone, Copy)]
pub struct Locator<'s> {
    pub file: &'s [u8],
    pub state: &'s StateDict<'s>,
    pub stage: Stage,
}

impl Locator<'_> {
    /// Gives nothing unless the step with this index is a convolution or a dense layer.
    pub fn operands(self, steps: &Steps, index: usize) -> Option<Operands> {
        let step = &steps.all[index];
        let is_weighted = matches!(step.layer, Some(Layer::Conv { .. } | Layer::Linear { .. }));
        let prefix = step.prefix.as_deref().filter(|_| is_weighted)?;
        let (fake, fused) = (join(prefix, "weight_fake_quant"), join(prefix, "bn"));
        let is_faked = self.state.peek_scalar(&fake, "fake_quant_enabled").is_some_and(|flag| flag != 0.0);
        let mut weights = self.state.weight(prefix).and_then(|weight| weight.operand(self.file));
        if is_faked {
            weights = weights.and_then(|weights| self.fake_quantized(weights, &fake, &fused, step));
        }
        let bias = match (self.state.has(&fused, "running_var"), is_faked) {
            // The weights have taken in the norm's factors, so its own bias meets the sums as they are.
            (true, true) => self.operand(&fused, "bias").map(Bias::Added),
            (true, false) => self.operand(&fused, "running_mean").map(Bias::Subtracted),
            (false, _) => self.operand(prefix, "bias").map(Bias::Added).or_else(|| self.mean_after(steps, index)),
        };
        Some(Operands { weights, bias, tool_name: None })
    }

    fn operand(self, module: &str, name: &str) -> Option<Operand> {
        self.state.peek(module, name)?.operand(self.file)
    }

    fn floats(self, module: &str, name: &str) -> Option<Vec<f32>> {
        self.state.peek(module, name).map(Tensor::floats)?.ok()
    }

    fn fake_quantized(self, weights: Operand, fake: &str, norm: &str, step: &Step) -> Option<Operand> {
        let (scales, zeros) = (self.floats(fake, "scale")?, self.floats(fake, "zero_point")?);
        let mut grid = Grid::along(&weights.place.shape, 0, scales, zeros)?;
        if let Some(variances) = self.floats(norm, "running_var") {
            let factors = self.floats(norm, "weight").unwrap_or(vec![1.0; variances.len()]);
            let gain = |(factor, variance): (f32, f32)| factor / (variance + step.eps as f32).sqrt();
            grid.gains = factors.into_iter().zip(variances).map(gain).collect();
        }
        Some(Operand { grid: Some(grid), ..weights })
    }

    /// The mean of the batch norm that alone reads a step.
    fn mean_after(self, steps: &Steps, index: usize) -> Option<Bias> {
        let readers: Vec<_> = steps.all.iter().filter(|step| step.inputs.contains(&index)).collect();
        let [Step { layer: Some(Layer::BatchNorm { .. }), prefix: Some(norm), .. }] = readers[..] else { return None };
        let is_direct = !steps.all[index].has_relu && self.stage == Stage::Float;
        self.operand(norm, "running_mean").filter(|_| is_direct).map(Bias::Subtracted)
    }

    pub fn quantizers(self) -> Vec<StoredQuantizer> {
        let place = |module: &str, name: &str| Some(self.operand(module, name)?.place);
        let quantizer = |name: &str| {
            let (module, own) = (parent(name), last_part(name));
            let (followers, zero) = match (self.stage, own, fx_scale(own)) {
                (Stage::Converted, "scale", _) => (Vec::new(), place(module, "zero_point")),
                (Stage::Converted, _, Some((stem, number))) => {
                    (Vec::new(), place(module, &format!("{stem}_zero_point_{number}")))
                }
                // `convert` draws the scale anew from what the observer saw.
                (Stage::Prepared, "scale", _) if last_part(module).starts_with(FAKE) => {
                    let ends = ["min_val", "max_val"].map(|end| place(&join(module, FAKE), end));
                    (ends.into(), None)
                }
                _ => return None,
            };
            let scales = followers.into_iter().chain([place(module, own)]).collect();
            Some(StoredQuantizer { scale: self.state.peek_scalar(module, own)? as f32, scales, zero })
        };
        self.state.names().filter_map(quantizer).collect()
    }
}
