//! The entry points.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, ensure};

use super::{
    exhaustive::{Runs, SharedRuns, can_walk_line, coarse_curve, run_image, run_stuck_pixels, walk_line},
    job::{
        Agreement, Allowance, Allowances, Checkpoint, Job, ModelRunner, Monitor, Outcome, Reading, Task, Unwatched,
        Verdict,
    },
    merged::SharedPass,
    one_pass,
    question::{Method, Movers, Outputs, Region, Requirement, Settings, Space},
    search,
};
use crate::{
    analysis::attack::sampling,
    domain::{Budget, exact::Polyline, forward::Generator, interval},
    eval::Tipping,
    graph::Graph,
    heuristics::Shortcuts,
    numeric::Interval,
};

/// The traces of variants that the job does not use may take one part in this many of its memory.
const KEPT_SHARE: usize = 16;

/// The original on one image. It keeps the work that jobs on that image share, so audit all the
/// variants of one region in a row. Sharing changes no result.
pub struct Subject<'a> {
    original: &'a Graph,
    image: &'a [f32],
    /// Each model that has run on the image.
    models: Vec<(ModelRunner<'a>, OnImage)>,
    shared: SharedWork,
    shortcuts: Arc<Shortcuts>,
    /// The settings that the kept work depends on.
    made_for: Option<(f64, Outputs)>,
}

/// The original's share of the last job of each kind.
#[derive(Default)]
struct SharedWork {
    pass: SharedPass,
    line: SharedRuns<Polyline>,
    stuck_pixels: SharedRuns<Runs>,
}

impl SharedWork {
    /// Takes a job to the method that its settings and its region call for.
    fn run(&mut self, job: &mut Job, resume: Option<&Checkpoint>) -> Outcome {
        let (space, is_own_method) = (job.task.space, matches!(job.task.settings.method, Method::Auto | Method::Star));
        match space.movers {
            Movers::OnePixel(shape) => run_stuck_pixels(job, shape, &mut self.stuck_pixels, resume),
            Movers::All if !is_own_method => one_pass::run(job, &mut self.pass),
            Movers::All if space.axes.is_empty() && job.has_deep_model() => run_image(job),
            Movers::All if can_walk_line(job) => walk_line(job, &mut self.line, resume),
            Movers::All => search::run(job, &mut self.pass, resume),
        }
    }
}

/// What a model does on the image itself.
struct OnImage {
    reading: Reading,
    /// The last one measured, and how.
    allowance: Option<(Tipping, Allowance)>,
}

impl OnImage {
    fn allowance(&mut self, model: &Graph, image: &[f32], tipping: Tipping) -> Allowance {
        self.allowance.take_if(|(known, _)| *known != tipping);
        let measure = || (tipping, Allowance::measure(model, image, &self.reading.logits.values, tipping));
        self.allowance.get_or_insert_with(measure).1
    }
}

impl<'a> Subject<'a> {
    /// `image` is network input in channel, row, column order.
    pub fn new(original: &'a Graph, image: &'a [f32]) -> Self {
        Self {
            original,
            image,
            models: Vec::new(),
            shared: SharedWork::default(),
            shortcuts: Arc::default(),
            made_for: None,
        }
    }

    /// For a test or a benchmark of one shortcut.
    pub fn with_shortcuts(self, shortcuts: Arc<Shortcuts>) -> Self {
        Self { shortcuts, ..Self::new(self.original, self.image) }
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
        let Requirement { same_class, margin, .. } = settings.require;
        ensure!(
            !(same_class && margin > 0.0 && self.original.gives_probabilities()),
            "a `margin` is in logits, but the original ends in a quantized softmax: compare its logits instead"
        );
        let precisions = |model: &'a Graph| model.nodes().iter().map(|node| node.precision);
        let runs_alike = precisions(self.original).eq(precisions(variant));
        // In different precisions the same layers can still give different classes.
        let is_same = self.original == variant && (runs_alike || !same_class);
        self.work(&[self.original, variant], region, settings, monitor, |job, shared| {
            if is_same && runs_alike {
                job.agreement = Agreement::Proved;
            }
            let mut outcome = match is_same {
                true => job.outcome(&vec![0.0; 2 * outputs], None),
                false => shared.run(job, resume),
            };
            while !is_same && job.takes_another_pass(&outcome) {
                outcome = shared.run(job, None);
            }
            complete(job, outcome)
        })
    }

    fn work<T>(
        &mut self,
        graphs: &[&'a Graph],
        region: &Region,
        settings: &Settings,
        monitor: &dyn Monitor,
        work: impl FnOnce(&mut Job<'_, 'a>, &mut SharedWork) -> T,
    ) -> Result<T> {
        let (started, image) = (Instant::now(), self.image);
        graphs.iter().try_for_each(|graph| check(graph, image, region, settings))?;
        let made_for = Some((settings.tolerance, settings.require.outputs));
        if self.made_for != made_for {
            (self.models, self.shared) = Default::default();
            self.made_for = made_for;
        }
        let mut room = settings.memory / KEPT_SHARE;
        self.models.retain(|(model, _)| {
            let is_needed = graphs.iter().any(|&graph| std::ptr::eq(model.graph(), graph));
            is_needed || room.checked_sub(model.bytes()).map(|left| room = left).is_some()
        });
        let (models, mut on_image): (Vec<_>, Vec<_>) =
            graphs.iter().map(|graph| self.take_model(graph, settings)).unzip();
        let readings: Vec<_> = on_image.iter().map(|on_image| on_image.reading.clone()).collect();
        ensure!(
            readings.iter().flat_map(|reading| &reading.outputs).all(|output| output.is_finite()),
            "a model's output on this image overflows"
        );
        let is_over = || monitor.should_stop() || started.elapsed() >= settings.time;
        let budget = Budget { is_over: &is_over, memory: settings.memory, deadline: None };
        let (budget, space) = (budget.less(models.iter().map(ModelRunner::bytes).sum()), &Space::new(region, image));
        let tipping = if space.axes.is_empty() { Tipping::InDoubt } else { Tipping::AlsoNearest };
        let allowances = match graphs.len() {
            2 => Allowances([0, 1].map(|side| on_image[side].allowance(graphs[side], image, tipping))),
            _ => Allowances::default(),
        };
        let task = Task { settings, monitor, budget, started, space, shortcuts: &self.shortcuts };
        let mut job = Job::new(task, models, readings, allowances);
        job.record_home();
        let result = work(&mut job, &mut self.shared);
        self.models.extend(job.models.into_iter().zip(on_image));
        Ok(result)
    }

    /// Takes a model from those kept, or runs it on the image.
    fn take_model(&mut self, graph: &'a Graph, settings: &Settings) -> (ModelRunner<'a>, OnImage) {
        if let Some(index) = self.models.iter().position(|(model, _)| std::ptr::eq(model.graph(), graph)) {
            return self.models.remove(index);
        }
        let model = ModelRunner::new(graph, self.image, settings.require.outputs, settings.tolerance);
        let reading = model.glance();
        (model, OnImage { reading, allowance: None })
    }
}

/// Samples the region of a job that stays undecided, and gives a line its curve if it has none.
fn complete(job: &mut Job, mut outcome: Outcome) -> Outcome {
    let (space, require) = (job.task.space, job.task.settings.require);
    let can_break = require.max_discrepancy.is_some() || require.same_class;
    if can_break && !space.axes.is_empty() && outcome.verdict(&require) == Verdict::Undecided {
        let sampled = sampling::sample(job);
        outcome = Outcome { sampled, ..job.amend(&outcome) };
    }
    if space.is_line_of_images() && outcome.curve.is_none() {
        outcome.curve = Some(coarse_curve(job, &outcome));
    }
    outcome
}

fn check(model: &Graph, image: &[f32], region: &Region, settings: &Settings) -> Result<()> {
    let shape = model.input_shape();
    ensure!(shape.len() == image.len(), "a model takes {shape}, but the input has {} values", image.len());
    ensure!(image.iter().all(|value| value.is_finite()), "the input holds a NaN or an infinite value");
    for (number, axis) in region.axes.iter().enumerate() {
        let fits = match &axis.generator {
            Generator::Value(index) => *index < image.len(),
            Generator::Image { values, .. } => {
                values.len() == image.len() && values.iter().all(|value| value.is_finite())
            }
        };
        let is_usable = fits && !axis.range.is_empty() && axis.range.magnitude() < f32::MAX.into();
        ensure!(is_usable, "input {} has no finite range, or is not in the image", axis.index().unwrap_or(number));
    }
    if let Some(clip) = &region.clip {
        let holds = |(values, valid): (&[f32], &Interval)| values.iter().all(|&value| valid.contains(value.into()));
        let fits =
            image.len().is_multiple_of(clip.len()) && image.chunks(image.len() / clip.len()).zip(&**clip).all(holds);
        ensure!(fits, "the image does not lie within the region's valid values");
    }
    settings.method.check(model, settings.require.outputs)
}

/// Proved ranges of one model's logits over a region.
pub fn output_ranges(model: &Graph, image: &[f32], region: &Region, settings: &Settings) -> Result<Vec<Interval>> {
    let settings = &Settings { require: Default::default(), ..*settings };
    if settings.method == Method::Interval {
        check(model, image, region, settings)?;
        let space = Space::new(region, image);
        return Ok(interval::bound(model, &space.input_ranges(&space.whole), Budget::UNLIMITED).unwrap_or_default());
    }
    Subject::new(model, image).work(&[model], region, settings, &Unwatched, |job, shared| match settings.method {
        Method::Auto | Method::Star => search::run(job, &mut shared.pass, None).proved,
        _ => one_pass::bound(job, &mut shared.pass).map_or_else(|_| job.coarse(0).into(), |bounds| bounds.differences),
    })
}
