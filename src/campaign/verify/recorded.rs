//! Holds a model against outputs that its real runtime recorded.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use crate::{
    campaign::{ModelEntry, Plan},
    dataset::Array,
    eval::Trace,
    graph::Precision,
    import::{self, Model, ModelSpec, Outputs},
    text,
};

/// The default tolerance, as a share of the largest recorded value. It is above float32's rounding
/// and below one step of an 8-bit output.
const TOLERANCE: f64 = 1e-4;
/// Heuristic: the default tolerance of a model that runs in 16 bits, in roundings of its largest
/// output. Each layer rounds, and the errors of a few dozen add up like a random walk.
const NARROW_ROUNDINGS: f64 = 8.0;

/// How closely a model gave its recorded outputs.
#[derive(Clone, Copy, Debug)]
pub struct Matched {
    pub images: usize,
    pub largest_error: f64,
    pub tolerance: f64,
}

impl Plan {
    pub(super) fn check_recorded(&self, name: &str, entry: &ModelEntry, model: &Model) -> Result<Option<Matched>> {
        let Some(path) = &entry.recorded else { return Ok(None) };
        let compared = self.compare_recorded(name, model, path, entry.recorded_tolerance).or_else(|error| {
            // A quantized softmax gives coarse probabilities, which only a graph that keeps it can match.
            let spec = ModelSpec {
                input: Some(model.graph.input_shape()),
                outputs: Outputs::Probabilities,
                ..entry.spec.clone()
            };
            let whole = (model.softmax_stripped && model.graph.has_quantizers()).then(|| import::load(&spec).ok());
            match whole.flatten().filter(|whole| whole.graph.gives_probabilities()) {
                Some(whole) => self.compare_recorded(name, &whole, path, entry.recorded_tolerance),
                None => Err(error),
            }
        });
        let compared = compared.with_context(|| path.display().to_string());
        self.campaign.document.at(&format!("{}.recorded", entry.table), compared).map(Some)
    }

    fn compare_recorded(&self, name: &str, model: &Model, path: &Path, tolerance: Option<f64>) -> Result<Matched> {
        let (array, outputs) = (Array::read(path)?, model.graph.output_count());
        let rows = match array.shape[..] {
            [rows, width] if width == outputs => rows,
            [rows] if outputs == 1 => rows,
            _ => bail!("its shape is {:?}, not a row of {outputs} outputs for each image", array.shape),
        };
        let saved_in = array.precision;
        let recorded: Vec<f64> = array.into_floats()?.into_iter().map(f64::from).collect();
        ensure!(recorded.iter().all(|value| value.is_finite()), "it holds a value that is NaN or infinite");
        ensure!(rows <= self.dataset.count(), "it has {rows} rows for {} images", self.dataset.count());
        let (images, which) = match rows == self.images.len() {
            true => (self.images.clone(), "the selected images"),
            false => ((0..rows).collect(), "the first images of the source"),
        };
        let run = |&image: &usize| Ok(Trace::new(&model.graph, &self.image(image)?.input).output().to_vec());
        let logits: Vec<Vec<f64>> = images.par_iter().map(run).collect::<Result<_>>()?;
        let tolerance = tolerance.unwrap_or_else(|| default_tolerance(model, &logits.concat(), &recorded, saved_in));
        let nearest_reading = |((&image, logits), row): ((&usize, Vec<f64>), &[f64])| {
            let readings = readings(logits, model.softmax_stripped);
            readings.iter().map(|ours| Miss::worst(image, ours, row)).min_by(Miss::order)
        };
        let misses: Vec<Miss> =
            images.iter().zip(logits).zip(recorded.chunks(outputs)).filter_map(nearest_reading).collect();
        let worst = misses.iter().max_by(|a, b| a.order(b)).context("it has no rows")?;
        if worst.size() <= tolerance {
            return Ok(Matched { images: rows, largest_error: worst.size(), tolerance });
        }
        bail!(
            "{name} disagrees with its recorded outputs on {} of {rows} images, by more than {}. \
             At worst it gives {} for `{}` on image {}, where {} was recorded.\n\
             The rows were read as {which}. Check that, the engine, the layer list and the normalisation.",
            misses.iter().filter(|miss| miss.size() > tolerance).count(),
            text::number(tolerance),
            worst.ours as f32,
            self.class_name(worst.output),
            worst.image,
            worst.recorded as f32,
        )
    }
}

fn default_tolerance(model: &Model, logits: &[f64], recorded: &[f64], saved_in: Precision) -> f64 {
    let largest = |values: &[f64]| values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let roundoff = model.graph.nodes().iter().map(|node| node.precision.unit_roundoff()).fold(0.0, f64::max);
    // Recorded probabilities carry the error of the logits, which are larger.
    let rounded =
        if model.softmax_stripped { largest(logits).min(f32::MAX.into()) } else { 0.0 }.max(largest(recorded));
    (TOLERANCE + saved_in.unit_roundoff()) * largest(recorded) + NARROW_ROUNDINGS * roundoff * rounded
}

/// What the runtime may have given: the logits, or what the softmax that the graph leaves out makes of them.
fn readings(logits: Vec<f64>, has_softmax: bool) -> Vec<Vec<f64>> {
    if !has_softmax {
        return vec![logits];
    }
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let log_sum = top + logits.iter().map(|logit| (logit - top).exp()).sum::<f64>().ln();
    let logarithms: Vec<f64> = logits.iter().map(|logit| logit - log_sum).collect();
    vec![logits, logarithms.iter().map(|value| value.exp()).collect(), logarithms]
}

struct Miss {
    image: usize,
    output: usize,
    ours: f64,
    recorded: f64,
}

impl Miss {
    fn worst(image: usize, ours: &[f64], recorded: &[f64]) -> Self {
        let misses =
            (0..ours.len()).map(|output| Self { image, output, ours: ours[output], recorded: recorded[output] });
        misses.max_by(Self::order).expect("a model has an output")
    }

    /// A NaN is as far off as can be.
    fn size(&self) -> f64 {
        (self.ours - self.recorded).abs().min(f64::INFINITY)
    }

    fn order(&self, other: &Self) -> std::cmp::Ordering {
        self.size().total_cmp(&other.size())
    }
}
