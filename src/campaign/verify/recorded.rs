//! Holds a model against outputs that its real runtime recorded.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use crate::{
    campaign::{ModelEntry, Plan},
    dataset::Array,
    eval::Trace,
    import::Model,
    text,
};

/// The default tolerance, as a share of the largest recorded value. It is above float32's rounding
/// and below one step of an 8-bit output.
const TOLERANCE: f64 = 1e-4;

impl Plan {
    pub(super) fn check_recorded(&self, name: &str, entry: &ModelEntry, model: &Model) -> Result<()> {
        let Some(path) = &entry.recorded else { return Ok(()) };
        let compared = self.compare_recorded(name, model, path, entry.recorded_tolerance);
        let compared = compared.with_context(|| path.display().to_string());
        self.campaign.document.at(&format!("{}.recorded", entry.table), compared)
    }

    fn compare_recorded(&self, name: &str, model: &Model, path: &Path, tolerance: Option<f64>) -> Result<()> {
        let (array, outputs) = (Array::read(path)?, model.graph.output_count());
        let rows = match array.shape[..] {
            [rows, width] if width == outputs => rows,
            [rows] if outputs == 1 => rows,
            _ => bail!("its shape is {:?}, not a row of {outputs} outputs for each image", array.shape),
        };
        let recorded: Vec<f64> = array.into_floats()?.into_iter().map(f64::from).collect();
        ensure!(recorded.iter().all(|value| value.is_finite()), "it holds a value that is NaN or infinite");
        ensure!(rows <= self.dataset.count(), "it has {rows} rows for {} images", self.dataset.count());
        let (images, which) = match rows == self.images.len() {
            true => (self.images.clone(), "the selected images"),
            false => ((0..rows).collect(), "the first images of the source"),
        };
        let largest = recorded.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let tolerance = tolerance.unwrap_or(TOLERANCE * largest);
        let disagreement = |(&image, row): (&usize, &[f64])| {
            let logits = Trace::new(&model.graph, &self.input(image)).output().to_vec();
            let misses =
                readings(logits, model.softmax_stripped).into_iter().map(|ours| Miss::worst(image, &ours, row));
            misses.min_by(Miss::order).filter(|miss| miss.size() > tolerance)
        };
        let misses: Vec<Miss> = images.par_iter().zip(recorded.par_chunks(outputs)).filter_map(disagreement).collect();
        let Some(worst) = misses.iter().max_by(|a, b| a.order(b)) else { return Ok(()) };
        bail!(
            "{name} disagrees with its recorded outputs on {} of {rows} images, by more than {}. \
             At worst it gives {} for `{}` on image {}, where {} was recorded.\n\
             The rows were read as {which}. Check that, the engine, the layer list and the normalisation.",
            misses.len(),
            text::number(tolerance),
            worst.ours as f32,
            self.class_name(worst.output),
            worst.image,
            worst.recorded as f32,
        )
    }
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
