//! Makes one repaired copy of a variant: widens its quantizers, fits its layers in turn, writes it
//! and checks what was written.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::{
    fit::{Fit, Widening, ZeroPoint, fit_layer, spots_wanted, widen_hidden, widen_logits},
    layers::{Examples, Layer, Pair, Probe, Run, Runner, Spots, Trail, line_up, sample},
    workshop::Workshop,
    write::{Files, Mentions, Slots},
};
use crate::{
    campaign::Plan,
    graph::{Graph, NodeId, Op},
    import::Model,
    numeric::Interval,
};

/// Heuristic: the runs of all examples, the targets and a layer's windows may each hold this share of the campaign's `memory`, and no more
/// than so many bytes. Early layers have many windows, so they need fewer images.
const MEMORY_SHARE: usize = 4;
const MOST_HELD: usize = 512 << 20;
/// Heuristic: the pixels on which the range of a sum or a product is judged.
const RANGE_SPOTS: usize = 4096;
/// One rounding to bfloat16, the coarsest type, changes a number by less than this share.
const COARSEST_ROUNDING: f64 = 1.0 / 128.0;

/// Which of the layers that line up are fitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Last,
}

/// What differs in a copy, by the names of layers.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub fitted: Vec<String>,
    /// Those that stand for no layer of the original.
    pub unpaired: Vec<String>,
    /// Those whose numbers are shared with another layer, computed or compressed.
    pub unwritable: Vec<String>,
    /// Those whose quantizer now has a wider range.
    pub widened: Vec<String>,
}

/// The making of a copy of a plan's first variant.
pub struct Copier<'a> {
    pub plan: &'a Plan,
    pub examples: Examples<'a>,
    pub scope: Scope,
    pub workshop: &'a Workshop,
    /// In a folder of its own.
    pub path: &'a Path,
}

/// A node of the variant, and the values that the original has in its place.
struct Wanted {
    node: NodeId,
    spots: Spots,
    values: Vec<f32>,
    /// What the original's activation leaves of them.
    clip: Interval,
}

impl Copier<'_> {
    /// Returns the plan with the copy, loaded afresh, in the variant's place. `progress` hears how
    /// many layers have been fitted, and of how many.
    pub fn make(&self, progress: &mut (dyn FnMut(usize, usize) + Send)) -> Result<(Plan, Changes)> {
        let (model, file) = (&self.plan.variants[0].model, &self.plan.campaign.variants[0].model.spec.file);
        let (originals, layers) = (Layer::all_of(&self.plan.original), Layer::all_of(model));
        let (pairs, mut changes) = self.choose(&originals, &layers)?;
        progress(0, pairs.len());
        let wanted = self.wanted(&originals, &layers, &pairs)?;

        let (mut files, mut widened) = (Files::read(file, model)?, None);
        changes.widened = widen(model, &wanted, &mut files);
        if !changes.widened.is_empty() {
            // Each engine derives its own constants from a scale, so the reader is asked for them.
            let plan = self.save_and_load(files)?;
            ensure_alike(&model.graph, &plan.variants[0].model.graph, |_| true)?;
            files = Files::read(self.path, &plan.variants[0].model)?;
            widened = plan.variants.into_iter().next().map(|variant| variant.model);
        }
        let model = widened.as_ref().unwrap_or(model);
        let layers = Layer::all_of(model);

        let (mut runner, mut runs, mut fits) = (Runner::new(&model.graph)?, Vec::new(), Vec::new());
        for (pair, Wanted { spots, values, .. }) in pairs.iter().zip(wanted) {
            let layer = &layers[pair.variant];
            self.advance(&runner, &mut runs, spots.examples, layer)?;
            let prior = layer.weights_like(&originals[pair.original]).filter(|_| pair.shares_weights);
            let (slots, seen) = (Slots::of(layer, &layers), (&runs[..], self.examples.weights, spots));
            let fitted = fit_layer(layer, &slots.freedom(), prior, seen, &values, self.workshop).and_then(|mut fit| {
                slots.write(&mut fit, &mut files)?;
                runner.replace(layer.id, layer.changed(&fit.weights, &fit.bias)?)?;
                Ok(fit)
            });
            fits.push((pair.variant, fitted.with_context(|| format!("cannot fit the layer `{}`", layer.node().name))?));
            progress(fits.len(), pairs.len());
        }
        drop((runs, runner));
        let plan = self.save_and_load(files)?;
        ensure_written(model, &fits, &plan.variants[0].model)?;
        Ok((plan, changes))
    }

    /// The pairs to fit.
    fn choose(&self, originals: &[Layer], layers: &[Layer]) -> Result<(Vec<Pair>, Changes)> {
        let name = |index: usize| layers[index].node().name.clone();
        let pairs = line_up(originals, layers, self.examples, self.workshop)?;
        ensure!(
            !pairs.is_empty(),
            "none of its layers lines up with one of the original's, and the two do not both end in a dense layer"
        );
        let unpaired = (0..layers.len()).filter(|&index| pairs.iter().all(|pair| pair.variant != index));
        let unpaired = unpaired.map(name).collect();
        let (unwritable, mut pairs): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|pair| Slots::of(&layers[pair.variant], layers).is_empty());
        ensure!(
            !pairs.is_empty(),
            "its weights cannot be changed in place, as they are compressed, shared or computed from other tensors: \
             save the model again as its own tool writes it"
        );
        if self.scope == Scope::Last {
            pairs.drain(..pairs.len() - 1);
        }
        let [fitted, unwritable] =
            [&pairs, &unwritable].map(|pairs| pairs.iter().map(|pair| name(pair.variant)).collect());
        Ok((pairs, Changes { fitted, unpaired, unwritable, widened: Vec::new() }))
    }

    /// Runs the original: for each pair in turn, and then for each sum or product that the variant quantizes.
    fn wanted(&self, originals: &[Layer], layers: &[Layer], pairs: &[Pair]) -> Result<Vec<Wanted>> {
        let (original, graph) = (&self.plan.original.graph, layers[0].graph);
        let (last_readers, count) = (graph.last_readers(), self.examples.count());
        let held_before = |node: NodeId| -> usize {
            (0..node).filter(|&id| last_readers[id] >= node).map(|id| graph.nodes()[id].shape.len()).sum()
        };
        let room = (self.plan.campaign.search.memory / MEMORY_SHARE).min(MOST_HELD) / size_of::<f32>();
        let held: Vec<_> = pairs.iter().map(|pair| held_before(layers[pair.variant].id)).collect();
        let (mut nodes, mut probes) = (Vec::new(), Vec::new());
        for (index, pair) in pairs.iter().enumerate() {
            let (layer, partner) = (&layers[pair.variant], &originals[pair.original]);
            let examples = (room / held[index..].iter().max().unwrap_or(&1)).clamp(1, count);
            // The windows are held twice for a moment, and the targets of all layers from the start.
            let spots = spots_wanted(layer, examples, [room / 2, room / pairs.len()]);
            nodes.push(layer.id);
            probes.push(Probe { node: partner.id, layer: Some(partner), spots });
        }
        if self.scope == Scope::All && graph.has_quantizers() && pairs.len() == layers.len() {
            for [node, partner] in joins(graph, original) {
                nodes.push(node);
                probes.push(Probe {
                    node: partner,
                    layer: None,
                    spots: Spots::about(RANGE_SPOTS, count, graph.nodes()[node].shape),
                });
            }
        }
        let samples = sample(original, &probes, self.examples, self.workshop)?;
        let wanted = |(index, mut values): (usize, Vec<f32>)| {
            let Probe { node: partner, spots, .. } = probes[index];
            let name = &original.nodes()[partner].name;
            ensure!(values.iter().all(|value| value.is_finite()), "the original overflows float32 at `{name}`");
            if let Some(pair) = pairs.get(index).filter(|pair| !pair.shares_weights) {
                let rows = values.chunks(original.nodes()[partner].shape.channels);
                values = rows.flat_map(|row| pair.channels.iter().map(|&channel| row[channel])).collect();
            }
            Ok(Wanted { node: nodes[index], spots, values, clip: Trail::after(original, partner).clip })
        };
        samples.into_iter().enumerate().map(wanted).collect()
    }

    /// Brings so many examples to a layer. Those that had no room so far start from the input.
    fn advance(&self, runner: &Runner, runs: &mut Vec<Run>, count: usize, layer: &Layer) -> Result<()> {
        runs.par_chunks_mut(runner.images_together())
            .with_max_len(1)
            .try_for_each(|runs| self.workshop.go_on().and_then(|()| runner.advance(runs, layer.id)))?;
        let start = |first: usize| {
            self.workshop.go_on()?;
            let mut runs = self.examples.start(layer.graph, first..count.min(first + runner.images_together()))?;
            runner.advance(&mut runs, layer.id)?;
            Ok(runs)
        };
        let firsts = (runs.len()..count).into_par_iter().step_by(runner.images_together());
        runs.extend(firsts.map(start).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        Ok(())
    }

    fn save_and_load(&self, files: Files) -> Result<Plan> {
        files.save(self.path).context("cannot write the copy")?;
        let mut campaign = self.plan.campaign.clone();
        for variant in &mut campaign.variants {
            // Recorded outputs are those of the variant as it was.
            (variant.model.spec.file, variant.model.recorded) = (self.path.into(), None);
        }
        Plan::load(campaign).context("the copy does not load")
    }
}

/// The nodes with two inputs, each with the original's, if the models have the same ones in the same order.
fn joins(variant: &Graph, original: &Graph) -> Vec<[NodeId; 2]> {
    let [ours, theirs] = [variant, original].map(|graph| {
        let joins =
            graph.nodes().iter().enumerate().filter(|(_, node)| node.inputs.len() == 2 && node.op != Op::Concat);
        joins.map(|(id, node)| (id, node.shape)).collect::<Vec<_>>()
    });
    let are_alike = ours.iter().map(|join| join.1).eq(theirs.iter().map(|join| join.1)) && !original.has_quantizers();
    ours.into_iter().zip(theirs).filter(|_| are_alike).map(|(ours, theirs)| [ours.0, theirs.0]).collect()
}

/// Returns the names of the nodes whose quantizers it has widened. That of the model's input stays.
fn widen(model: &Model, wanted: &[Wanted], files: &mut Files) -> Vec<String> {
    let of_input = model.graph.input_quantizers().unwrap_or_default();
    let mut candidates: Vec<(&str, Mentions, Vec<Widening>)> = Vec::new();
    for Wanted { node, values, clip, .. } in wanted {
        let trail = Trail::after(&model.graph, *node);
        for &old in trail.quantizers.iter().filter(|old| of_input.iter().all(|input| input.scale != old.scale)) {
            let Some(mentions) = Mentions::of(model, old.scale) else { continue };
            let choices: Vec<_> = match trail.is_last {
                true => {
                    [mentions.zero_point(), ZeroPoint::Stays].map(|zero| widen_logits(old, values, *clip, zero)).into()
                }
                false => vec![widen_hidden(old, values, *clip)],
            };
            let choices: Vec<_> = choices.into_iter().flatten().collect();
            candidates.extend((!choices.is_empty()).then(|| (&model.graph.nodes()[*node].name[..], mentions, choices)));
        }
    }
    // Layers that share a quantizer, as those before a concatenation do, get the widest that any wants.
    candidates.sort_by(|a, b| (b.2[0].scale / b.2[0].old.scale).total_cmp(&(a.2[0].scale / a.2[0].old.scale)));
    let (mut scales, mut names) = (Vec::new(), Vec::new());
    for (name, mentions, choices) in candidates {
        let scale = choices[0].old.scale;
        if !scales.contains(&scale) && choices.into_iter().any(|widening| mentions.write(widening, files).is_some()) {
            scales.push(scale);
            names.push(name.to_owned());
        }
    }
    names.sort_by_key(|name| model.graph.nodes().iter().position(|node| node.name == *name));
    names.dedup();
    names
}

/// Refuses a copy with other nodes, or with other numbers in a node that should not have changed.
fn ensure_alike(model: &Graph, copy: &Graph, may_differ: impl Fn(NodeId) -> bool) -> Result<()> {
    ensure!(model.nodes().len() == copy.nodes().len(), "its runtime would fuse the copy's layers in another way");
    for (id, (old, new)) in model.nodes().iter().zip(copy.nodes()).enumerate() {
        let is_alike = (old.shape, &old.inputs, old.precision) == (new.shape, &new.inputs, new.precision)
            && std::mem::discriminant(&old.op) == std::mem::discriminant(&new.op);
        ensure!(
            is_alike && (may_differ(id) || old.op == new.op),
            "`{}` would change too, as it shares its numbers with another layer",
            old.name
        );
    }
    Ok(())
}

/// Refuses a copy that is not the model with these fits, each at the position of its layer.
fn ensure_written(model: &Model, fits: &[(usize, Fit)], copy: &Model) -> Result<()> {
    let (layers, written) = (Layer::all_of(model), Layer::all_of(copy));
    ensure_alike(&model.graph, &copy.graph, |id| fits.iter().any(|(index, _)| layers[*index].id == id))?;
    for (index, Fit { weights, bias }) in fits {
        let (layer, written, slots) = (&layers[*index], &written[*index], Slots::of(&layers[*index], &layers));
        let is_near =
            |(fitted, written): (&f32, &f32)| (fitted - written).abs() <= COARSEST_ROUNDING as f32 * fitted.abs();
        let has_bias = |channel: usize| {
            let (old, new) = (layer.own[channel], written.own[channel]);
            // An engine may round a float bias to a whole unit of its sum.
            let step = if layer.is_integer() { 1.0 } else { slots.sum_unit(channel).unwrap_or(0.0) };
            let (moved, wanted) = (new.shift - old.shift, old.factor * bias[channel]);
            let slack = (old.factor * step).abs() + COARSEST_ROUNDING * (old.shift.abs() + wanted.abs());
            new.factor == old.factor && (moved - wanted).abs() <= slack
        };
        ensure!(
            weights.iter().zip(&written.filter.weights).all(is_near) && (0..bias.len()).all(has_bias),
            "the layer `{}` does not load as it was fitted, since its file derives its numbers in an unknown way",
            layer.node().name
        );
    }
    Ok(())
}
