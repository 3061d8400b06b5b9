//! How far a variant and its copy stray on some images alone, and how accurate they are. Nothing here is proved.

use anyhow::Result;
use rayon::prelude::*;

use super::{
    layers::{Examples, Runner},
    workshop::Workshop,
};
use crate::{
    analysis::{Outputs, explain::compared},
    campaign::{Accuracy, Plan, top_classes},
    dataset::Dataset,
    graph::Graph,
};

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    /// Of the discrepancy.
    pub median: f64,
    pub worst: f64,
    /// How often it gives the original's class. None if there is one output.
    pub same_class: Option<Accuracy>,
    /// None without labels.
    pub accuracy: Option<Accuracy>,
}

#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub images: usize,
    pub original: Option<Accuracy>,
    pub before: Figures,
    pub after: Figures,
}

impl Comparison {
    /// Of a plan's first variant and its copy. There is at least one image.
    pub(super) fn of(
        plan: &Plan,
        copy: &Graph,
        dataset: &Dataset,
        images: &[usize],
        workshop: &Workshop,
    ) -> Result<Self> {
        let (variant, normalisation) = (&plan.variants[0], plan.campaign.input.clone().unwrap_or_default());
        let input = |position: usize| dataset.input(images[position], &normalisation);
        let examples = Examples { weights: &vec![1.0; images.len()], input: &input };
        let run = |graph| outputs(graph, examples, variant.require.outputs, workshop);
        let (original, has_classes) = (run(&plan.original.graph)?, plan.original.graph.output_count() > 1);
        let labels: Option<Vec<_>> = images.iter().map(|&image| dataset.label(image).filter(|_| has_classes)).collect();
        let accuracy =
            |outputs: &[Vec<f64>]| labels.as_ref().map(|labels| Accuracy::between(&top_classes(outputs), labels));
        let figures = |outputs: Vec<Vec<f64>>| {
            let mut gaps: Vec<_> = original.iter().zip(&outputs).map(|(a, b)| discrepancy(a, b)).collect();
            gaps.sort_by(f64::total_cmp);
            Figures {
                median: gaps[(gaps.len() - 1) / 2].midpoint(gaps[gaps.len() / 2]),
                worst: gaps[gaps.len() - 1],
                same_class: has_classes.then(|| Accuracy::between(&top_classes(&original), &top_classes(&outputs))),
                accuracy: accuracy(&outputs),
            }
        };
        let (before, after) = (figures(run(&variant.model.graph)?), figures(run(copy)?));
        Ok(Self { images: images.len(), original: accuracy(&original), before, after })
    }
}

/// A NaN counts as infinite.
pub fn discrepancy(first: &[f64], second: &[f64]) -> f64 {
    let gaps = first.iter().zip(second).map(|(a, b)| (a - b).abs());
    gaps.map(|gap| if gap.is_nan() { f64::INFINITY } else { gap }).fold(0.0, f64::max)
}

/// What a job compares, given the values of a graph's last node.
pub fn comparable(graph: &Graph, values: &[f32], kind: Outputs) -> Vec<f64> {
    compared(&values.iter().map(|&value| value.into()).collect::<Vec<_>>(), kind.after(graph))
}

/// What a job compares, for each example.
pub fn outputs(graph: &Graph, examples: Examples, kind: Outputs, workshop: &Workshop) -> Result<Vec<Vec<f64>>> {
    let (runner, count) = (Runner::new(graph)?, examples.count());
    let of_some = |first: usize| {
        workshop.go_on()?;
        let mut runs = examples.start(graph, first..count.min(first + runner.images_together()))?;
        runner.advance(&mut runs, graph.nodes().len())?;
        Ok(runs.iter().map(|run| comparable(graph, run.values(graph.output()), kind)).collect())
    };
    let parts: Vec<Vec<_>> =
        (0..count).into_par_iter().step_by(runner.images_together()).map(of_some).collect::<Result<_>>()?;
    Ok(parts.concat())
}
