//! Accuracy on labelled images. A model near chance has most likely been misread, and a proof
//! about it would be a proof about the wrong function.

use std::{collections::HashMap, fmt, ops::Range};

use anyhow::Result;
use rayon::prelude::*;

use super::{ModelEntry, Plan};
use crate::{
    dataset::{Dataset, Normalisation, seeded_sample},
    eval::{Trace, on_device, top_class},
    graph::Graph,
    import::Model,
    text,
};

/// The most images that the test of chance looks at.
const MOST_IMAGES: usize = 200;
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

fn above_chance(share: f64, classes: usize) -> f64 {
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
    images: Vec<usize>,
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
    pub fn outputs(&self, graph: &Graph, normalisation: &Normalisation) -> Vec<Vec<f64>> {
        self.outputs_of(graph, |image| self.dataset.input(image, normalisation))
    }

    fn outputs_of(&self, graph: &Graph, input: impl Fn(usize) -> Vec<f32> + Sync) -> Vec<Vec<f64>> {
        on_device(graph, self.images.len(), |position| input(self.images[position])).unwrap_or_else(|| {
            graph.prepare();
            self.images.par_iter().map(|&image| Trace::new(graph, &input(image)).output().to_vec()).collect()
        })
    }

    /// The class that a model gives each image.
    pub fn classes(&self, graph: &Graph, normalisation: &Normalisation) -> Vec<usize> {
        top_classes(&self.outputs(graph, normalisation))
    }
}

pub fn top_classes(outputs: &[Vec<f64>]) -> Vec<usize> {
    outputs.iter().map(|outputs| top_class(outputs.iter().copied())).collect()
}

impl Plan {
    /// A working model leaves after about five images.
    pub(super) fn check_accuracy(&self, name: &str, entry: &ModelEntry, model: &Model) -> Result<()> {
        let classes = model.graph.output_count();
        if entry.allow_chance || classes == 1 || !self.dataset.is_labelled() {
            return Ok(());
        }
        let mut accuracy = Accuracy::default();
        for image in Sample::new(&self.dataset, MOST_IMAGES).images {
            let class = top_class(Trace::new(&model.graph, &self.input(image)).output().iter().copied());
            accuracy.right += usize::from(self.dataset.label(image) == Some(class));
            accuracy.total += 1;
            if accuracy.is_clearly_above_chance(classes) {
                return Ok(());
            }
        }
        if !accuracy.is_near_chance(classes) {
            return Ok(());
        }
        let chance = text::percent(above_chance(0.0, classes));
        let remedy = self.remedy(&model.graph).map_or(String::new(), |remedy| format!("\n{remedy}"));
        let message = format!(
            "{name} has an accuracy of {accuracy}, and chance is {chance}. The likely causes are:\n\
             - the layer list: a stride, padding, pool or activation that the model was not trained with\n\
             - the normalisation: `mean` and `std` under [input]\n\
             - the channel order: RGB or BGR, channels first or last\n\
             - the wrong images, or labels in another order\
             {remedy}\n\
             If this is expected, set `allow_chance = true` for this model, or under [images] for all."
        );
        Err(self.campaign.document.error(&entry.table, message))
    }

    /// Tries other readings of the images, and describes the best if it makes the model work.
    fn remedy(&self, graph: &Graph) -> Option<String> {
        const IMAGES: usize = 50;
        let (sample, shape) = (Sample::new(&self.dataset, IMAGES), self.dataset.shape());
        let (labels, mut trials) = (sample.labels()?, Vec::new());
        let mut attempt = |change: String, input: &(dyn Fn(usize) -> Vec<f32> + Sync)| {
            trials.push((Accuracy::between(&top_classes(&sample.outputs_of(graph, input)), &labels), change));
        };
        if shape.channels > 1 {
            attempt("the channels reversed".into(), &|image| {
                self.input(image).rchunks(shape.pixels()).flatten().copied().collect()
            });
            attempt("the other `layout` under [images]".into(), &|image| {
                let input = self.input(image);
                (0..input.len()).map(|planar| input[shape.stored_index(planar)]).collect()
            });
        }
        for (_, usual) in Normalisation::usual(shape).into_iter().filter(|_| self.dataset.is_8_bit()) {
            attempt(usual.to_toml().trim().replace('\n', " and "), &|image| self.dataset.input(image, &usual));
        }
        let (best, change) = trials.into_iter().rev().max_by_key(|(accuracy, _)| accuracy.right)?;
        best.is_clearly_above_chance(graph.output_count()).then(|| format!("With {change}, it scores {best}."))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// The share of simulated ten-class models of this accuracy that the test stops.
    fn stopped(true_accuracy: f64, images: usize) -> f64 {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut is_stopped = || {
            let mut accuracy = Accuracy::default();
            while accuracy.total < images && !accuracy.is_clearly_above_chance(10) {
                accuracy.right += usize::from(random.random_bool(true_accuracy));
                accuracy.total += 1;
            }
            accuracy.is_near_chance(10)
        };
        (0..2000).filter(|_| is_stopped()).count() as f64 / 2000.0
    }

    #[test]
    fn guessing_is_stopped_and_a_weak_model_is_not() {
        assert!(stopped(0.1, MOST_IMAGES) > 0.99 && stopped(0.1, 100) > 0.98 && stopped(0.1, 20) > 0.6);
        assert_eq!(stopped(0.3, MOST_IMAGES), 0.0);
        for images in [1, 5, 10, 20, 100] {
            assert!(stopped(0.55, images) < 0.002, "{images}");
        }
        assert_eq!(stopped(0.0, 5), 0.0);
    }
}
