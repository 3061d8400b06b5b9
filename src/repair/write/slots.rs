//! The numbers of one layer that can be written, and how its weights map to them.

use anyhow::{Context, Result};

use super::files::Files;
use crate::{
    import::stored::{Bias, Operand},
    repair::{
        fit::{Allowed, Fit, Freedom},
        layers::Layer,
    },
};

pub struct Slots<'a> {
    layer: &'a Layer<'a>,
    weights: Option<&'a Operand>,
    bias: Option<&'a Bias>,
}

/// One weight.
#[derive(Clone, Copy)]
struct Slot {
    in_filter: usize,
    in_file: usize,
    block: usize,
    channel: usize,
}

impl<'a> Slots<'a> {
    /// Leaves out a tensor that several of the model's `layers` share, since each would want other numbers.
    pub fn of(layer: &'a Layer<'a>, layers: &[Layer]) -> Self {
        let places = layers.iter().flat_map(|layer| {
            let operands = &layer.stored.operands;
            operands.weights.iter().chain(operands.bias.as_ref().map(Bias::operand)).map(|operand| &operand.place)
        });
        let holds = |Operand { place, .. }: &Operand, count: usize| {
            let repeats = place.shape.iter().zip(&place.strides).any(|(&size, &stride)| size > 1 && stride == 0);
            place.count() == count && !repeats && places.clone().filter(|other| other.is_at(place)).count() == 1
        };
        let (operands, filter) = (&layer.stored.operands, layer.filter);
        let weights = operands.weights.as_ref().filter(|weights| {
            let needs_grid = layer.is_integer() || weights.place.encoding.is_integer();
            holds(weights, filter.weights.len())
                && weights.place.shape.first() == Some(&filter.outputs)
                && (weights.grid.is_some() || !needs_grid)
        });
        let slots = Self { layer, weights, bias: operands.bias.as_ref() };
        let bias = slots.bias.filter(|bias| holds(bias.operand(), filter.outputs) && slots.bias_unit(0, 0).is_some());
        Self { bias, ..slots }
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_none() && self.bias.is_none()
    }

    /// A grid keeps to the codes that the layer uses, since its type may hold more than its engine can take.
    pub fn freedom(&self) -> Freedom {
        let allowed = |weights: &Operand| {
            let Some(grid) = &weights.grid else { return Allowed::Floats(weights.place.encoding) };
            let own = &self.layer.filter.weights;
            let (mut steps_and_zeros, mut codes) = (vec![[0.0; 2]; own.len()], [f32::INFINITY, f32::NEG_INFINITY]);
            for Slot { in_filter, block, .. } in self.each_weight(weights) {
                let [step, zero] = [if self.layer.is_integer() { 1.0 } else { grid.scales[block] }, grid.zero(block)];
                let code = (own[in_filter] / step).round() + zero;
                (steps_and_zeros[in_filter], codes) = ([step, zero], [codes[0].min(code), codes[1].max(code)]);
            }
            Allowed::Grid { steps_and_zeros, codes }
        };
        Freedom { weights: self.weights.map(allowed), has_bias: self.bias.is_some() }
    }

    /// Writes the numbers that differ. The fit's bias becomes what its type could hold.
    pub fn write(&self, fit: &mut Fit, files: &mut Files) -> Result<()> {
        const MISFIT: &str = "a fitted number does not fit its type";
        if let Some(operand @ Operand { place, grid }) = self.weights {
            let (file, own) = (files.edit(place), &self.layer.filter.weights);
            for slot in self.each_weight(operand).filter(|slot| fit.weights[slot.in_filter] != own[slot.in_filter]) {
                let weight = fit.weights[slot.in_filter];
                let number = grid.as_ref().map_or(weight, |grid| {
                    let scale = grid.scales[slot.block];
                    let steps = if self.layer.is_integer() { weight } else { (weight / scale).round() };
                    match place.encoding.is_integer() {
                        true => steps + grid.zero(slot.block),
                        false => steps * scale / grid.gains.get(slot.channel).unwrap_or(&1.0),
                    }
                });
                place.set(file, slot.in_file, number.into()).context(MISFIT)?;
            }
        }
        let Some(operand @ Operand { place, .. }) = self.bias.map(Bias::operand) else { return Ok(()) };
        let (file, indices) = (files.edit(place), operand.indices(0..place.shape.len()));
        for (channel, ([index, block], bias)) in indices.into_iter().zip(&mut fit.bias).enumerate() {
            let (old, unit) = place.get(file, index).zip(self.bias_unit(channel, block)).context(MISFIT)?;
            place.set(file, index, old + *bias / unit).context(MISFIT)?;
            *bias = (place.get(file, index).context(MISFIT)? - old) * unit;
        }
        Ok(())
    }

    /// The real value of one unit of a channel's integer sum, if the layer has integer operands.
    pub fn sum_unit(&self, channel: usize) -> Option<f64> {
        let (stored, outputs) = (self.layer.stored, self.layer.filter.outputs);
        let scales = &stored.operands.weights.as_ref()?.grid.as_ref()?.scales;
        let scale = [1, outputs].contains(&scales.len()).then(|| scales[channel % scales.len()])?;
        Some(f64::from(stored.input_scale? * scale))
    }

    /// How far a channel's sum moves if the stored bias grows by 1.
    fn bias_unit(&self, channel: usize, block: usize) -> Option<f64> {
        let Operand { place, grid } = self.bias?.operand();
        let size = match (self.layer.is_integer(), place.encoding.is_integer(), grid) {
            (true, true, _) | (false, false, None) => 1.0,
            (true, false, None) => self.sum_unit(channel)?.recip(),
            (false, true, Some(grid)) => grid.scales[block].into(),
            (false, true, None) => self.sum_unit(channel)?,
            (_, false, Some(_)) => return None,
        };
        Some(if matches!(self.bias?, Bias::Subtracted(_)) { -size } else { size })
    }

    /// In the filter's order.
    fn each_weight(&self, weights: &Operand) -> impl Iterator<Item = Slot> {
        let (layer, rank) = (self.layer, weights.place.shape.len());
        let (filter, of_channels, of_inputs) = (layer.filter, weights.indices(0..1), weights.indices(1..rank));
        let of_channels: std::rc::Rc<[_]> = of_channels.into();
        (0..filter.window.taps() * filter.inputs).flat_map(move |row| {
            let listed = row % filter.inputs % filter.depth() * filter.window.taps() + row / filter.inputs;
            let [index, block] = of_inputs[layer.stored.columns.get(listed).copied().unwrap_or(listed)];
            let (first, width, of_channels) = (layer.first_channel(row), filter.width(), of_channels.clone());
            (0..width).map(move |column| {
                let [channel_index, channel_block] = of_channels[first + column];
                let (in_file, block) = (index + channel_index, block + channel_block);
                Slot { in_filter: row * width + column, in_file, block, channel: first + column }
            })
        })
    }
}
