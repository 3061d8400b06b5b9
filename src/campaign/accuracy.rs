//! Accuracy on a sample of labelled images, and whether it differs from chance.

use std::{collections::HashMap, fmt, ops::Range, sync::OnceLock};

use anyhow::Result;
use rayon::prelude::*;

use crate::{
    dataset::{Dataset, Normalisation, seeded_sample},
    eval::{Trace, on_device, top_class},
    graph::Graph,
    text,
};

/// Accuracies as shares of the way from chance to perfect: one that is near chance, and one that is not.
const NEAR_CHANCE: f64 = 0.1;
const WORKING: f64 = 1.0 / 3.0;
/// Likelihood ratios. By Ville's inequality, a model at chance is let through early at most once
/// in 200 samples, and one that is `WORKING` or better is stopped at most once in 50.
const ODDS_TO_GO_ON: f64 = 200.0;
const ODDS_TO_STOP: f64 = 50.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accuracy {
    pub right: usize,
    pub total: usize,
}

impl Accuracy {
    /// How many of two lists' classes are the same.
    pub fn between(first: &[usize], second: &[usize]) -> Self {
        Self { right: first.iter().zip(second).filter(|(a, b)| a == b).count(), total: first.len() }
    }

    pub fn share(self) -> f64 {
        self.right as f64 / self.total as f64
    }

    /// The logarithm of how much likelier this count is from a working model than from guessing.
    fn evidence(self, classes: usize) -> f64 {
        let (chance, working) = (above_chance(0.0, classes), above_chance(WORKING, classes));
        let wrong = self.total - self.right;
        self.right as f64 * (working / chance).ln() + wrong as f64 * ((1.0 - working) / (1.0 - chance)).ln()
    }

    pub fn is_clearly_above_chance(self, classes: usize) -> bool {
        classes > 1 && self.evidence(classes) >= ODDS_TO_GO_ON.ln()
    }

    /// Never true of a sample that is too small to tell.
    pub fn is_near_chance(self, classes: usize) -> bool {
        classes > 1
            && self.share() <= above_chance(NEAR_CHANCE, classes)
            && self.evidence(classes) <= -ODDS_TO_STOP.ln()
    }
}

pub(super) fn above_chance(share: f64, classes: usize) -> f64 {
    share + (1.0 - share) / classes as f64
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({} of {})", text::percent(self.share()), text::count(self.right), text::count(self.total))
    }
}

/// A fixed random sample of a whole dataset. It takes the classes in turn, so that always giving
/// the commonest class does not beat chance.
pub struct Sample<'a> {
    dataset: &'a Dataset,
    pub(super) images: Vec<usize>,
}

impl<'a> Sample<'a> {
    pub fn new(dataset: &'a Dataset, size: usize) -> Self {
        let (mut images, mut seen) = (seeded_sample(0..dataset.count(), usize::MAX, 0), HashMap::new());
        images
            .sort_by_cached_key(|&image| *seen.entry(dataset.label(image)).and_modify(|turn| *turn += 1).or_insert(0));
        images.truncate(size);
        Self { dataset, images }
    }

    pub(super) fn part(&self, positions: Range<usize>) -> Self {
        Self { dataset: self.dataset, images: self.images[positions].into() }
    }

    pub fn labels(&self) -> Option<Vec<usize>> {
        self.images.iter().map(|&image| self.dataset.label(image)).collect()
    }

    /// A model's outputs for each image.
    pub fn outputs(&self, graph: &Graph, normalisation: &Normalisation) -> Result<Vec<Vec<f64>>> {
        self.outputs_of(graph, |image| self.dataset.input(image, normalisation))
    }

    pub(super) fn outputs_of(
        &self,
        graph: &Graph,
        input: impl Fn(usize) -> Result<Vec<f32>> + Sync,
    ) -> Result<Vec<Vec<f64>>> {
        // A batch cannot stop halfway, so an image that cannot be read is black in it, and fails it afterwards.
        let failure = OnceLock::new();
        let or_black = |position: usize| {
            input(self.images[position]).unwrap_or_else(|error| {
                failure.get_or_init(|| error);
                vec![0.0; graph.input_shape().len()]
            })
        };
        if let Some(outputs) = on_device(graph, self.images.len(), or_black) {
            return failure.into_inner().map_or(Ok(outputs), Err);
        }
        graph.prepare();
        self.images.par_iter().map(|&image| Ok(Trace::new(graph, &input(image)?).output().to_vec())).collect()
    }

    /// The class that a model gives each image.
    pub fn predict(&self, graph: &Graph, normalisation: &Normalisation) -> Result<Vec<usize>> {
        Ok(top_classes(&self.outputs(graph, normalisation)?))
    }
}

pub fn top_classes(outputs: &[Vec<f64>]) -> Vec<usize> {
    outputs.iter().map(|outputs| top_class(outputs.iter().copied())).collect()
}
