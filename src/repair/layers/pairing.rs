//! Finds the layer of the original that each layer of a variant stands for.
//!
//! Names differ between formats, and a retrained model can keep both names and shapes while its
//! units mean something else. So layers line up by their weights, or else by their values.

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

use super::{
    layer::Layer,
    sample::{Examples, Probe, Spots, sample},
};
use crate::repair::workshop::Workshop;

/// Heuristic: fine-tuning leaves a channel's weights at least this near to the original's, as a cosine.
const LEAST_COSINE: f64 = 0.5;
/// Heuristic: weights that point the same way, but differ in size by more than this, have had a
/// factor moved into them from elsewhere.
const LARGEST_RESCALING: f64 = 2.0;
/// Heuristic: the channels that slimming keeps correlate at least this well with the original's.
const LEAST_CORRELATION: f32 = 0.7;
/// On so many images, the best of 4,096 unrelated channels correlates by about 0.4.
const IMAGES_TO_CORRELATE: usize = 96;
const PIXELS_TO_CORRELATE: usize = 8;

/// Positions in two lists of layers.
#[derive(Clone, Debug)]
pub struct Pair {
    pub variant: usize,
    pub original: usize,
    /// For each of the variant's channels, the original's.
    pub channels: Vec<usize>,
    /// Whether the variant's weights came from the original's, so that [`Layer::weights_like`] has a meaning.
    pub shares_weights: bool,
}

impl Pair {
    fn in_order(layers: &[Layer], variant: usize, original: usize) -> Self {
        Self { variant, original, channels: (0..layers[variant].filter.outputs).collect(), shares_weights: false }
    }

    /// The layers whose weights line up, in the variant's order.
    pub fn by_weights(originals: &[Layer], variants: &[Layer]) -> Vec<Self> {
        let likenesses = |variant: &Layer| -> Vec<_> {
            originals
                .iter()
                .enumerate()
                .filter_map(|(index, original)| Some((index, likeness(variant, original)?)))
                .collect()
        };
        let mut pairs: Vec<Self> = Vec::new();
        for (variant, candidates) in variants.par_iter().map(likenesses).collect::<Vec<_>>().into_iter().enumerate() {
            let free = candidates.into_iter().filter(|(index, _)| pairs.iter().all(|pair| pair.original != *index));
            let best = free.min_by(|a, b| b.1.total_cmp(&a.1));
            pairs.extend(
                best.map(|(original, _)| Self { shares_weights: true, ..Self::in_order(variants, variant, original) }),
            );
        }
        pairs
    }
}

/// In the variant's order. The two last layers line up whatever they hold, if both give the logits.
pub fn line_up(originals: &[Layer], variants: &[Layer], examples: Examples, workshop: &Workshop) -> Result<Vec<Pair>> {
    let mut pairs = Pair::by_weights(originals, variants);
    let unpaired = |pairs: &[Pair]| -> [Vec<usize>; 2] {
        [
            (0..originals.len()).filter(|&index| pairs.iter().all(|pair| pair.original != index)).collect(),
            (0..variants.len()).filter(|&index| pairs.iter().all(|pair| pair.variant != index)).collect(),
        ]
    };
    let [free, open] = unpaired(&pairs);
    if let (Some(&original), Some(&variant)) = (free.last(), open.last()) {
        let ends = [&originals[original], &variants[variant]];
        if ends.iter().all(|layer| layer.trail.is_last) && ends[0].node().shape == ends[1].node().shape {
            pairs.push(Pair::in_order(variants, variant, original));
        }
    }
    let [mut free, open] = unpaired(&pairs);
    if !free.is_empty() && !open.is_empty() {
        let [theirs, ours] = [(originals, &free), (variants, &open)].map(|(layers, chosen)| {
            standardised(chosen.iter().map(|&index| &layers[index]).collect(), examples, workshop)
        });
        let mut theirs = theirs?;
        for (&variant, ours) in open.iter().zip(ours?).rev() {
            let (layer, mut best) = (&variants[variant], None::<(f32, usize, Vec<usize>)>);
            // Its channels may come to mean something else, which only a layer that is fitted too can follow.
            if !next_layers(variants, layer).iter().all(|next| pairs.iter().any(|pair| pair.variant == *next)) {
                continue;
            }
            for (place, theirs) in theirs.iter().enumerate() {
                let (shape, other) = (layer.node().shape, originals[free[place]].node().shape);
                if (shape.height, shape.width) == (other.height, other.width) && shape.channels <= other.channels {
                    let (score, channels) = match_channels(&ours.t()?.matmul(theirs)?.to_vec2()?);
                    if score > best.as_ref().map_or(LEAST_CORRELATION, |best| best.0) {
                        best = Some((score, place, channels));
                    }
                }
            }
            if let Some((_, place, channels)) = best {
                theirs.remove(place);
                pairs.push(Pair { variant, original: free.remove(place), channels, shares_weights: false });
            }
        }
    }
    pairs.sort_by_key(|pair| pair.variant);
    Ok(pairs)
}

/// The mean cosine between a channel's weights that are not zero and the original's, if they line up.
fn likeness(variant: &Layer, original: &Layer) -> Option<f64> {
    let (ours, mut theirs) = (&variant.filter.weights, variant.weights_like(original)?);
    theirs.iter_mut().zip(ours).for_each(|(theirs, &ours)| *theirs = if ours == 0.0 { 0.0 } else { *theirs });
    let dots = [variant.dot(ours, &theirs), variant.dot(ours, ours), variant.dot(&theirs, &theirs)];
    let (mut cosines, mut slopes) = (Vec::new(), Vec::new());
    for (channel, _) in variant.live_channels().into_iter().enumerate().filter(|(_, is_live)| *is_live) {
        let [both, ours, theirs] = dots.each_ref().map(|dots| f64::from(dots[channel]));
        cosines.push(both / (ours * theirs).sqrt().max(f64::MIN_POSITIVE));
        slopes.push((theirs / ours).sqrt());
    }
    slopes.sort_by(f64::total_cmp);
    let (slope, cosine) = (*slopes.get(slopes.len() / 2)?, cosines.iter().sum::<f64>() / cosines.len() as f64);
    (cosine >= LEAST_COSINE && slope.max(slope.recip()) <= LARGEST_RESCALING).then_some(cosine)
}

/// Samples of each layer, with a column for each channel that has the mean 0 and the length 1.
fn standardised(layers: Vec<&Layer>, examples: Examples, workshop: &Workshop) -> Result<Vec<Tensor>> {
    let count = IMAGES_TO_CORRELATE.min(examples.count());
    let spots = |layer: &Layer| Spots::about(count * PIXELS_TO_CORRELATE, count, layer.node().shape);
    let probes: Vec<_> =
        layers.iter().map(|&layer| Probe { node: layer.id, layer: Some(layer), spots: spots(layer) }).collect();
    let standardise = |(samples, layer): (Vec<f32>, &&Layer)| {
        let shape = (samples.len() / layer.filter.outputs, layer.filter.outputs);
        let samples = Tensor::from_vec(samples, shape, &candle_core::Device::Cpu)?;
        let centred = samples.broadcast_sub(&samples.mean(0)?)?;
        Ok(centred.broadcast_div(&centred.sqr()?.sum(0)?.sqrt()?.maximum(f32::MIN_POSITIVE)?)?)
    };
    sample(layers[0].graph, &probes, examples, workshop)?.into_iter().zip(&layers).map(standardise).collect()
}

/// Gives each row a column of its own, the surest rows first. Returns the mean correlation too.
fn match_channels(correlations: &[Vec<f32>]) -> (f32, Vec<usize>) {
    let mut is_taken = vec![false; correlations[0].len()];
    let best = |row: usize, is_taken: &[bool]| {
        let free = correlations[row].iter().copied().enumerate().filter(|&(column, _)| !is_taken[column]);
        free.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    };
    let mut rows: Vec<_> = (0..correlations.len()).map(|row| (row, best(row, &is_taken).1)).collect();
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (mut total, mut columns) = (0.0, vec![0; rows.len()]);
    for (row, _) in rows {
        let (column, correlation) = best(row, &is_taken);
        (columns[row], is_taken[column], total) = (column, true, total + correlation);
    }
    (total / columns.len() as f32, columns)
}

/// The layers that read a layer's values with no other layer between.
fn next_layers(layers: &[Layer], layer: &Layer) -> Vec<usize> {
    let (mut reached, mut next) = (vec![layer.id], Vec::new());
    for (id, node) in layer.graph.nodes().iter().enumerate().skip(layer.id) {
        if node.inputs.iter().any(|input| reached.contains(input)) {
            match layers.iter().position(|layer| layer.id == id) {
                Some(index) => next.push(index),
                None => reached.push(id),
            }
        }
    }
    next
}
