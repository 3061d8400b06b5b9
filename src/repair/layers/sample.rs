//! The pre-activations of chosen layers, at random pixels of many images.

use std::ops::Range;

use anyhow::Result;
use rand::{SeedableRng, seq::index};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{
    layer::Layer,
    run::{Run, Runner},
    trail::Trail,
};
use crate::{
    graph::{Graph, NodeId, Shape},
    repair::workshop::Workshop,
};

/// Inputs that are made when they are needed, since large images would fill the memory.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    /// How much each one counts.
    pub weights: &'a [f32],
    /// In channel, row, column order.
    pub input: &'a (dyn Fn(usize) -> Result<Vec<f32>> + Sync),
}

impl Examples<'_> {
    pub fn count(&self) -> usize {
        self.weights.len()
    }

    pub fn start(&self, graph: &Graph, range: Range<usize>) -> Result<Vec<Run>> {
        range.map(|example| Ok(Run::new(graph, (self.input)(example)?))).collect()
    }
}

/// Some pixels of each of the first examples.
#[derive(Clone, Copy, Debug)]
pub struct Spots {
    pub examples: usize,
    pub pixels: usize,
}

impl Spots {
    /// About so many in all, if a layer of this shape has them.
    pub fn about(count: usize, examples: usize, shape: Shape) -> Self {
        Self { examples, pixels: count.div_ceil(examples.max(1)).min(shape.pixels()) }
    }

    /// They are the same for every layer with as many pixels.
    pub fn of(self, example: usize, shape: Shape) -> Vec<usize> {
        index::sample(&mut ChaCha8Rng::seed_from_u64(example as u64), shape.pixels(), self.pixels).into_vec()
    }
}

#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub node: NodeId,
    /// Given if the node has weights.
    pub layer: Option<&'a Layer<'a>>,
    pub spots: Spots,
}

/// For each probe, a row of channels for each spot. An integer layer's are neither rounded nor clamped.
pub fn sample(graph: &Graph, probes: &[Probe], examples: Examples, workshop: &Workshop) -> Result<Vec<Vec<f32>>> {
    let twin = |probe: &Probe| {
        let layer = probe.layer.filter(|layer| layer.is_integer());
        layer.map(|layer| layer.in_float(layer.filter.weights.clone(), &vec![0.0; layer.own.len()])).transpose()
    };
    let (twins, runner) = (probes.iter().map(twin).collect::<Result<Vec<_>>>()?, Runner::new(graph)?);
    let trails: Vec<_> = probes.iter().map(|probe| Trail::after(graph, probe.node)).collect();
    let mut order = Vec::from_iter(0..probes.len());
    order.sort_by_key(|&index| probes[index].node);
    let count = probes.iter().map(|probe| probe.spots.examples).max().unwrap_or(0);
    let of_some = |first: usize| {
        workshop.go_on()?;
        let mut runs = examples.start(graph, first..count.min(first + runner.images_together()))?;
        let mut samples = vec![Vec::new(); probes.len()];
        for &index in &order {
            let (Probe { node: id, layer, spots }, twin) = (probes[index], &twins[index]);
            let node = &graph.nodes()[id];
            runner.advance(&mut runs, if twin.is_some() { id } else { id + 1 })?;
            for (example, run) in (first..spots.examples).zip(&runs) {
                let unrounded = twin.as_ref().zip(layer);
                let unrounded = unrounded.map(|(twin, layer)| twin.run(&layer.real_input(run.values(node.inputs[0]))));
                let (values, channels) = (unrounded.as_deref().unwrap_or_else(|| run.values(id)), node.shape.channels);
                for pixel in spots.of(example, node.shape) {
                    samples[index].extend_from_slice(&values[pixel * channels..][..channels]);
                }
            }
            for scale in &trails[index].scales {
                let entries = scale.factor.iter().zip(&scale.shift).cycle();
                for (value, (factor, shift)) in samples[index].iter_mut().zip(entries) {
                    *value = (f64::from(*value) * factor + shift) as f32;
                }
            }
        }
        Ok(samples)
    };
    let firsts = (0..count).into_par_iter().step_by(runner.images_together());
    let mut parts: Vec<Vec<Vec<f32>>> = firsts.with_max_len(1).map(of_some).collect::<Result<_>>()?;
    let joined = |index: usize| parts.iter_mut().flat_map(|part| std::mem::take(&mut part[index])).collect();
    Ok((0..probes.len()).map(joined).collect())
}
