//! Measures what each layer costs, and looks for few that together meet the requirement.

use anyhow::Result;
use rayon::prelude::*;

use super::{
    evidence::Evidence,
    hybrid::{self, Kept, Values},
};
use crate::{
    analysis::Outputs,
    eval::top_class,
    repair::{
        figures::{comparable, discrepancy, outputs},
        layers::{Examples, Layer, Pair},
        workshop::Workshop,
    },
};

#[derive(Clone, Debug)]
pub struct Remedy {
    /// It was measured on so many images, each at its witness.
    pub images: usize,
    /// The mean discrepancy of the variant as it is.
    pub discrepancy: f64,
    /// Those that differ from the original's, the one that helps most first.
    pub layers: Vec<LayerGain>,
    /// The positions of layers that together meet the requirement, and of which none can be spared.
    /// None if not even all of them do.
    pub enough: Option<Vec<usize>>,
    /// The largest discrepancy with those kept, or else with all.
    pub worst_left: f64,
}

#[derive(Clone, Debug)]
pub struct LayerGain {
    /// As the tool that compresses such a model knows it.
    pub name: String,
    /// The mean discrepancy if it alone is kept.
    pub discrepancy: f64,
    /// What its weights take in float32, beyond what they take now. One that pruning has removed takes nothing.
    pub bytes: usize,
}

impl Evidence<'_> {
    /// Gives nothing if no layer of the variant came from one of the original's, as in a student.
    pub fn remedy(&self) -> Result<Option<Remedy>> {
        let (original, variant) = (&self.plan.original, &self.plan.variants[self.variant]);
        let (originals, layers, graph) = (Layer::all_of(original), Layer::all_of(&variant.model), &variant.model.graph);
        let mut kept = Vec::new();
        for pair in Pair::by_weights(&originals, &layers) {
            let (layer, partner) = (&layers[pair.variant], &originals[pair.original]);
            let differs = layer.node().op != partner.node().op || !layer.trail.quantizers.is_empty();
            if let Some(weights) = layer.weights_like(partner).filter(|_| differs) {
                kept.push(Kept::new(layer, partner, weights)?);
            }
        }
        if kept.is_empty() || self.witnesses.is_empty() {
            return Ok(None);
        }
        let (count, input) = (self.witnesses.len(), |index: usize| &self.witnesses[index].input);
        let examples = Examples { weights: &vec![1.0; count], input: &|index| Ok(input(index).clone()) };
        let targets = outputs(&original.graph, examples, variant.require.outputs, &Workshop::default())?;
        let ending = |values: &[Values]| comparable(graph, values[values.len() - 1].best(), variant.require.outputs);

        // The discrepancy as it is, and then with each layer kept alone.
        let of_image = |index: usize| {
            let known = hybrid::run(graph, &[], &[], input(index));
            let alone = |kept: &Kept| ending(&hybrid::run(graph, &[kept], &known[..kept.layer.id], input(index)));
            let endings = [ending(&known)].into_iter().chain(kept.iter().map(alone));
            endings.map(|outputs| discrepancy(&targets[index], &outputs)).collect::<Vec<_>>()
        };
        let gaps: Vec<_> = (0..count).into_par_iter().map(of_image).collect();
        let mean = |column: usize| gaps.iter().map(|gaps| gaps[column]).sum::<f64>() / count as f64;
        let mut ranked: Vec<_> = kept.iter().enumerate().map(|(index, kept)| (kept, mean(index + 1))).collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));

        let with = |places: &[usize], index: usize| {
            let kept: Vec<_> = places.iter().map(|&place| ranked[place].0).collect();
            ending(&hybrid::run(graph, &kept, &[], input(index)))
        };
        let suffice = |places: &[usize]| {
            let broken = (0..count).into_par_iter().filter(|&index| self.breaks(&targets[index], &with(places, index)));
            broken.take_any(self.excused + 1).count() <= self.excused
        };
        let all = Vec::from_iter(0..ranked.len());
        let enough = fewest(&all, suffice);
        let left = |index: usize| discrepancy(&targets[index], &with(enough.as_ref().unwrap_or(&all), index));
        let worst_left = (0..count).into_par_iter().map(left).reduce(|| 0.0, f64::max);
        let gain = |&(Kept { layer, .. }, discrepancy): &(&Kept, f64)| LayerGain {
            name: layer.stored.operands.tool_name.as_ref().unwrap_or(&layer.node().name).clone(),
            discrepancy,
            bytes: extra_bytes(layer),
        };
        Ok(Some(Remedy {
            images: count,
            discrepancy: mean(0),
            layers: ranked.iter().map(gain).collect(),
            enough,
            worst_left,
        }))
    }

    fn breaks(&self, original: &[f64], variant: &[f64]) -> bool {
        let require = self.plan.variants[self.variant].require;
        let [class, theirs] = [original, variant].map(|outputs| top_class(outputs.iter().copied()));
        let logit = |output: f64| if require.outputs == Outputs::Probabilities { output.ln() } else { output };
        let leads = |other: usize| other == class || logit(original[class]) - logit(original[other]) >= require.margin;
        require.max_discrepancy.is_some_and(|limit| discrepancy(original, variant) > limit)
            || require.same_class && class != theirs && (0..original.len()).all(leads)
    }
}

/// Takes the items in order until they suffice, and then drops each that can be spared, the last first.
fn fewest(items: &[usize], suffice: impl Fn(&[usize]) -> bool) -> Option<Vec<usize>> {
    let mut chosen = (1..=items.len()).map(|count| &items[..count]).find(|first| suffice(first))?.to_vec();
    for place in (0..chosen.len() - 1).rev() {
        let others = [&chosen[..place], &chosen[place + 1..]].concat();
        if suffice(&others) {
            chosen = others;
        }
    }
    Some(chosen)
}

fn extra_bytes(layer: &Layer) -> usize {
    const FLOAT_BITS: usize = 32;
    let (weights, stored) = (&layer.filter.weights, layer.stored.operands.weights.as_ref());
    let bits_now = match stored.map(|stored| (stored.place.encoding, &stored.grid)) {
        Some((encoding, Some(_))) if encoding.is_integer() => encoding.bits() * weights.len(),
        Some((encoding, None)) => encoding.bits() * weights.iter().filter(|&&weight| weight != 0.0).count(),
        None if !layer.is_integer() => FLOAT_BITS * weights.iter().filter(|&&weight| weight != 0.0).count(),
        // Floats that are rounded as the model loads ship as bytes.
        _ => 8 * weights.len(),
    };
    (FLOAT_BITS * weights.len()).saturating_sub(bits_now) / 8
}

#[cfg(test)]
mod tests {
    use super::fewest;

    #[test]
    fn the_search_drops_what_it_took_on_the_way() {
        let needs = |needed: &'static [usize]| move |chosen: &[usize]| needed.iter().all(|item| chosen.contains(item));
        assert_eq!(fewest(&[0, 1, 2, 3, 4], needs(&[1, 3])), Some(vec![1, 3]));
        assert_eq!(fewest(&[0, 1], needs(&[0])), Some(vec![0]));
        assert_eq!(fewest(&[0, 1], needs(&[2])), None);
    }
}
