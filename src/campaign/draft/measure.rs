//! Samples how far each variant strays over the draft's regions, to propose a threshold and a margin.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::findings::Findings;
use crate::{
    analysis::{Region, Settings, Subject, Unwatched, Witness},
    campaign::{Patch, share_input_order},
    eval::{Trace, top_class},
    import::{self, Model},
    numeric::Interval,
};

/// Once this many images are measured, no more are started after this long.
const FEWEST_IMAGES: usize = 4;
const PATIENCE: Duration = Duration::from_secs(3);
/// Heuristic: a proof covers every input between those sampled, and more images, so it finds more.
const HEADROOM: f64 = 1.5;
/// Heuristic: the least threshold and margin, since even equal models differ by their runtimes' rounding.
const LEAST: f64 = 1e-3;

/// One variant's figures, over the images that were measured.
pub(super) struct Measured {
    pub images: usize,
    pub median: f64,
    pub worst: f64,
    /// The largest that has a bound.
    pub allowance: f64,
    /// The original's largest lead over its second class, where the variant gave another class.
    lead_at_disagreement: f64,
}

impl Measured {
    pub fn threshold(&self) -> f64 {
        rounded_up((HEADROOM * (self.worst + self.allowance)).max(LEAST))
    }

    /// A lead that is less than the usual discrepancy is soon overturned, even if the sample shows no case.
    /// The runtime's rounding may move both of its logits.
    pub fn margin(&self) -> f64 {
        rounded_up((HEADROOM * (self.lead_at_disagreement.max(self.median) + 2.0 * self.allowance)).max(LEAST))
    }
}

/// To two significant digits.
fn rounded_up(value: f64) -> f64 {
    let nearest = |value: f64| format!("{value:.1e}").parse().unwrap_or(value);
    if nearest(value) >= value { nearest(value) } else { nearest(value + 10f64.powf(value.log10().floor() - 1.0)) }
}

/// Runs every model on each image, and at both ends of each region around it.
pub(super) fn measure(found: &Findings, images: &[usize], regions: &[Patch]) -> Result<Vec<Measured>> {
    let specs: Vec<_> = [&found.original].into_iter().chain(&found.variants).map(|guess| guess.spec.clone()).collect();
    let mut models: Vec<Model> = specs.par_iter().map(import::load).collect::<Result<_>>()?;
    share_input_order(&mut models, &specs)?;
    for (variant, spec) in models.iter().zip(&specs) {
        variant.graph.prepare();
        models[0].check_comparable(variant).with_context(|| spec.file.display().to_string())?;
    }
    let (started, mut samples) = (Instant::now(), Vec::new());
    for batch in images.chunks(rayon::current_num_threads()) {
        if samples.len() >= FEWEST_IMAGES && started.elapsed() > PATIENCE {
            break;
        }
        samples
            .extend(batch.par_iter().map(|&image| sample(found, &models, image, regions)).collect::<Result<Vec<_>>>()?);
    }
    let of_variant = |variant: usize| {
        let mut discrepancies: Vec<f64> = samples.iter().map(|image| image[variant].discrepancy).collect();
        discrepancies.sort_by(f64::total_cmp);
        let largest =
            |figure: fn(&Worst) -> f64| samples.iter().map(|image| figure(&image[variant])).fold(0.0, f64::max);
        Measured {
            images: samples.len(),
            median: discrepancies[samples.len() / 2],
            worst: discrepancies[samples.len() - 1],
            allowance: largest(|worst| worst.allowance),
            lead_at_disagreement: largest(|worst| worst.lead_at_disagreement),
        }
    };
    Ok((0..found.variants.len()).map(of_variant).collect())
}

/// The largest of each figure around one image.
#[derive(Clone, Default)]
struct Worst {
    discrepancy: f64,
    allowance: f64,
    lead_at_disagreement: f64,
}

fn sample(found: &Findings, models: &[Model], image: usize, regions: &[Patch]) -> Result<Vec<Worst>> {
    let (pixels, shape) = (found.dataset.read(image)?, found.dataset.shape());
    let centre = pixels.input(found.normalisation(), shape);
    let normalisation = found.has_pixels.then(|| found.normalisation());
    let regions: Vec<_> =
        regions.iter().map(|patch| patch.around(&centre, pixels.bytes(), shape, normalisation)).collect();
    let mut worst = vec![Worst::default(); models.len() - 1];
    // A job measures its allowance before its search starts, so it needs no time for that.
    let (mut subject, at_once) =
        (Subject::new(&models[0].graph, &centre), Settings { time: Duration::ZERO, ..Settings::default() });
    for (worst, variant) in worst.iter_mut().zip(&models[1..]) {
        let outcome = subject.audit(&variant.graph, &regions[0], &at_once, None, &Unwatched);
        // A job that overflows, or that cannot run, says so in the audit itself.
        worst.allowance = outcome.ok().map(|outcome| outcome.allowance).filter(|size| size.is_finite()).unwrap_or(0.0);
    }
    let ends = regions.iter().flat_map(|region| {
        [at_end(region, |range| range.low), at_end(region, |range| range.high)]
            .map(|end| region.witness_input(&centre, &end))
    });
    for input in ends.chain([centre.clone()]) {
        let run = |model: &Model| Trace::new(&model.graph, &input).output().to_vec();
        let original = run(&models[0]);
        let class = top_class(original.iter().copied());
        let others = original.iter().enumerate().filter(|&(other, _)| other != class);
        let lead = others.map(|(_, logit)| original[class] - logit).fold(f64::MAX, f64::min);
        for (worst, variant) in worst.iter_mut().zip(models[1..].iter().map(run)) {
            let differences = original.iter().zip(&variant).map(|(ours, theirs)| (ours - theirs).abs());
            worst.discrepancy =
                differences.filter(|difference| difference.is_finite()).fold(worst.discrepancy, f64::max);
            if top_class(variant) != class {
                worst.lead_at_disagreement = worst.lead_at_disagreement.max(lead);
            }
        }
    }
    Ok(worst)
}

/// The point of a region at which each axis is at the same end of its range.
fn at_end(region: &Region, end: fn(Interval) -> f64) -> Witness {
    let mut point = Witness::default();
    for axis in &region.axes {
        match axis.index() {
            Some(index) => {
                point.indices.push(index);
                point.values.push(end(axis.range) as f32);
            }
            None => point.coordinates.push(end(axis.range)),
        }
    }
    point
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_rounded_up_to_two_digits() {
        assert_eq!([0.0, 0.25, 0.2501, 0.0994, 9.97, 1234.0].map(rounded_up), [0.0, 0.25, 0.26, 0.1, 10.0, 1300.0]);
    }
}
