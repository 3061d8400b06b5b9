//! The entry points.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{
    Agreement, Checkpoint, Method, Monitor, Outcome, Region, Settings, Unwatched,
    frame::Shared,
    job::{Job, Setting},
    one_pass,
    probe::{Probe, Reading},
    search,
    space::Space,
};
use crate::{
    domain::{Budget, interval},
    graph::Graph,
    numeric::Interval,
};

/// The original on one image. It keeps the work that jobs on that image share, so audit all the
/// variants of one region in a row. Sharing changes no result.
pub struct Subject<'a> {
    original: &'a Graph,
    image: &'a [f32],
    /// Each model that has run on the image, with its reading there.
    probes: Vec<(Probe<'a>, Reading)>,
    shared: Shared,
    /// The settings that the kept work depends on.
    made_for: Option<(f64, super::Outputs)>,
}

impl<'a> Subject<'a> {
    /// `image` is network input in channel, row, column order.
    pub fn new(original: &'a Graph, image: &'a [f32]) -> Self {
        Self { original, image, probes: Vec::new(), shared: Shared::default(), made_for: None }
    }

    /// Runs one job, on from `resume` if there is one. Its inner loops use rayon's current pool.
    pub fn audit(
        &mut self,
        variant: &'a Graph,
        region: &Region,
        settings: &Settings,
        resume: Option<&Checkpoint>,
        monitor: &dyn Monitor,
    ) -> Result<Outcome> {
        let (outputs, others) = (self.original.output_count(), variant.output_count());
        ensure!(outputs == others, "the original has {outputs} outputs and the variant {others}");
        let is_same = self.original == variant;
        self.work(&[self.original, variant], region, settings, monitor, |job, shared| match settings.method {
            _ if is_same => {
                job.agreement = Agreement::Proved;
                job.outcome(&vec![0.0; 2 * outputs], None)
            }
            Method::Auto | Method::Star => search::run(job, shared, resume),
            _ => one_pass::run(job, shared),
        })
    }

    fn work<T>(
        &mut self,
        models: &[&'a Graph],
        region: &Region,
        settings: &Settings,
        monitor: &dyn Monitor,
        work: impl FnOnce(&mut Job<'_, 'a>, &mut Shared) -> T,
    ) -> Result<T> {
        let (started, image, compared) = (Instant::now(), self.image, settings.require.outputs);
        models.iter().try_for_each(|model| check(model, image, region, settings))?;
        if self.made_for.replace((settings.tolerance, compared)) != self.made_for {
            (self.probes, self.shared) = Default::default();
        }
        let take =
            |&model: &&'a Graph| match self.probes.iter().position(|(probe, _)| std::ptr::eq(probe.graph(), model)) {
                Some(index) => self.probes.remove(index),
                None => {
                    let probe = Probe::new(model, image, settings.tolerance);
                    let reading = probe.read(compared);
                    (probe, reading)
                }
            };
        let (probes, readings): (Vec<_>, Vec<_>) = models.iter().map(take).unzip();
        ensure!(
            readings.iter().flat_map(|reading| &reading.outputs).all(|output| output.is_finite()),
            "a model's output on this image overflows"
        );
        let is_over = || monitor.should_stop() || started.elapsed() >= settings.time;
        let budget = Budget { is_over: &is_over, memory: settings.memory, haste: None };
        let space = Space::new(region, image);
        let mut job =
            Job::new(Setting { settings, monitor, budget, started, image, space: &space }, probes, readings.clone());
        let result = work(&mut job, &mut self.shared);
        self.probes.extend(job.probes.into_iter().zip(readings));
        // A campaign with very many variants must not keep a trace of each.
        self.probes.drain(..self.probes.len().saturating_sub(8));
        Ok(result)
    }
}

fn check(model: &Graph, image: &[f32], region: &Region, settings: &Settings) -> Result<()> {
    let shape = model.input_shape();
    ensure!(shape.len() == image.len(), "a model takes {shape}, but the input has {} values", image.len());
    ensure!(image.iter().all(|value| value.is_finite()), "the input holds a NaN or an infinite value");
    for axis in &region.axes {
        let is_usable = axis.index < image.len() && !axis.range.is_empty() && axis.range.magnitude() < f32::MAX.into();
        ensure!(is_usable, "input {} has no finite range, or is not in the image", axis.index);
    }
    settings.method.check(model, settings.require.outputs)
}

/// Proved ranges of one model's logits over a region.
pub fn output_ranges(model: &Graph, image: &[f32], region: &Region, settings: &Settings) -> Result<Vec<Interval>> {
    let settings = &Settings { require: Default::default(), ..*settings };
    if settings.method == Method::Interval {
        check(model, image, region, settings)?;
        return Ok(interval::bound(model, &region.ranges(image), Budget::UNLIMITED).unwrap_or_default());
    }
    Subject::new(model, image).work(&[model], region, settings, &Unwatched, |job, shared| match settings.method {
        Method::Auto | Method::Star => search::run(job, shared, None).proved,
        _ => one_pass::bound(job, shared).map_or_else(|_| job.coarse(0).into(), |bounds| bounds.differences),
    })
}
