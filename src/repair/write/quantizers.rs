//! Changes a quantizer wherever a file mentions it, and the integer biases that count in its steps.

use super::files::Files;
use crate::{
    import::{
        Model,
        stored::{Place, StoredQuantizer},
    },
    repair::fit::{Widening, ZeroPoint},
};

/// The places that must change together with one scale.
pub struct Mentions<'a> {
    proportional: Vec<&'a Place>,
    /// The codes of biases.
    inverse: Vec<&'a Place>,
    zeros: Option<Vec<&'a Place>>,
}

impl<'a> Mentions<'a> {
    /// Gives nothing if the quantizer must stay as it is.
    pub fn of(model: &'a Model, scale: f32) -> Option<Self> {
        let (own, others): (Vec<&StoredQuantizer>, Vec<_>) =
            model.storage.quantizers.iter().partition(|quantizer| quantizer.scale == scale);
        let scales: Vec<_> = own.iter().map(|quantizer| quantizer.scales.as_ref()).collect::<Option<_>>()?;
        let is_shared = |zero: &Place| others.iter().flat_map(|other| &other.zero).any(|other| other.is_at(zero));
        let zeros = own.iter().map(|quantizer| quantizer.zero.as_ref().filter(|zero| !is_shared(zero))).collect();
        let mut mentions = Self { proportional: scales.into_iter().flatten().collect(), inverse: Vec::new(), zeros };
        for layer in model.storage.layers.iter().filter(|layer| layer.has_bias && layer.input_scale == Some(scale)) {
            let bias = layer.operands.bias.as_ref()?.operand();
            if bias.place.encoding.is_integer() {
                mentions.inverse.push(&bias.place);
                if let Some(grid) = &bias.grid {
                    mentions.proportional.push(grid.place_of_scales.as_ref()?);
                }
            }
        }
        (!own.is_empty()).then_some(mentions)
    }

    pub fn zero_point(&self) -> ZeroPoint {
        if self.zeros.is_some() { ZeroPoint::MayMove } else { ZeroPoint::Stays }
    }

    /// Writes all of it. Gives nothing, and writes nothing, if some number does not fit its place.
    pub fn write(&self, widening: Widening, files: &mut Files) -> Option<()> {
        let ratio = f64::from(widening.scale) / f64::from(widening.old.scale);
        let shift = f64::from(widening.zero - widening.old.zero);
        let zeros = if shift == 0.0 { &[][..] } else { self.zeros.as_ref()? };
        // All are read before any is written, since several mentions may share a place.
        let mut edits = Vec::new();
        for (places, factor, shift) in
            [(&self.proportional[..], ratio, 0.0), (&self.inverse, ratio.recip(), 0.0), (zeros, 1.0, shift)]
        {
            for &place in places.iter().filter(|_| (factor, shift) != (1.0, 0.0)) {
                for index in place.indices() {
                    let number = place.get(files.holding(place), index)? * factor + shift;
                    edits.push(place.encoding.holds(number).then_some((place, index, number))?);
                }
            }
        }
        edits.into_iter().try_for_each(|(place, index, number)| place.set(files.edit(place), index, number))
    }
}
