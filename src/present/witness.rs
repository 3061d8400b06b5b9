//! A witness in words.

use super::words::channel_name;
use crate::{
    analysis::Witness,
    campaign::{Extent, Image, Patch, Plan},
    text,
};

/// How many of a witness's values are spelt out.
const VALUES_SHOWN: usize = 3;

/// Whether every input of a region is an image that an 8-bit file holds exactly.
pub fn has_whole_pixels(patch: &Patch) -> bool {
    matches!(patch.extent, Extent::Levels(_) | Extent::Stuck)
}

/// How a witness differs from the image: by its factors, or in 8-bit levels if its region has those.
pub fn describe(plan: &Plan, patch: &Patch, image: &Image, witness: &Witness) -> String {
    if !patch.factors().is_empty() {
        // More digits than elsewhere, since a witness can lie on a narrow peak.
        let factor = |((factor, _), value): (&(_, _), &f64)| format!("{factor} {}", (value * 1e6).round() / 1e6);
        return patch.factors().iter().zip(&witness.coordinates).map(factor).collect::<Vec<_>>().join(", ");
    }
    let along = witness.coordinates.iter().enumerate().filter(|&(_, &step)| step != 0.0);
    let along = along.map(|(direction, &step)| format!("{} along direction {direction}", text::number(step)));
    let (shape, levels) = (plan.dataset.shape(), plan.campaign.input.as_ref().filter(|_| has_whole_pixels(patch)));
    let moved = witness.indices.iter().zip(&witness.values).filter(|&(&at, &to)| image.input[at] != to);
    let change = |(&index, &value): (&usize, &f32)| {
        let (channel, pixel) = (index / shape.pixels(), index % shape.pixels());
        let [from, to] = [image.input[index], value].map(|value| match levels {
            Some(input) => input.pixel(channel, value).to_string(),
            None => text::number(value.into()),
        });
        let place = (shape.pixels() > 1).then(|| format!(" ({}, {})", pixel / shape.width, pixel % shape.width));
        format!("{}{} {from} → {to}", channel_name(channel, shape), place.unwrap_or_default())
    };
    let count = along.clone().count() + moved.clone().count();
    let shown = along.chain(moved.map(change)).take(VALUES_SHOWN).collect::<Vec<_>>().join(", ");
    match count {
        0 => "the image itself".into(),
        1..=VALUES_SHOWN => shown,
        many => format!("{shown} and {} more", text::count(many - VALUES_SHOWN)),
    }
}
