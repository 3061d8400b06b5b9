//! The merged skeleton of a job's real-valued models over one box, and the goals asked of it.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Method, Outputs,
    agreement::{ClassGoal, Logits},
    findings::{End, Point, Sample, ranges_of},
    job::Job,
    probe::SIGNS,
    space::Space,
};
use crate::{
    domain::{Budget, Drift, Effort, Form, Halt, Pass, Query, Skeleton, Slab, gains_from_doubling},
    numeric::{Interval, LANES, Lanes},
};

/// A quantity whose largest value a search bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Goal {
    End(End),
    Class(ClassGoal),
}

impl Goal {
    /// What a cell's integer models add to the goal.
    pub fn offset(self, cell: Option<&Cell>) -> f64 {
        match (self, cell) {
            (_, None) => 0.0,
            (Self::End(end), Some(cell)) => end.of(&cell.offsets),
            (Self::Class(goal), Some(cell)) => goal.bound(|side, class| Some(cell.logits[side].as_ref()?.range(class))),
        }
    }
}

/// What the integer models do on one cell of their input quantizers.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cell {
    /// Their part of each class's difference.
    pub offsets: Vec<Interval>,
    /// Theirs, if the job asks about classes.
    pub logits: [Option<Logits>; 2],
}

/// The skeleton's outputs are each class's difference, then any logits that `same_class` needs.
pub(super) struct Frame {
    pub skeleton: Skeleton,
    classes: usize,
    /// Where each model's logits start among the outputs.
    logits: [Option<usize>; 2],
    /// Slabs around the tile, along the directions in which it is worth cutting.
    pub principal: Arc<[Slab]>,
    /// How many times a skeleton was restricted to make this one.
    pub depth: usize,
}

/// The original's share of the last frame over a whole region, for the next variant to start from.
#[derive(Default)]
pub(super) struct Shared(Option<(Question, Skeleton, Vec<Form>)>);

#[derive(PartialEq)]
struct Question {
    indices: Vec<usize>,
    region: Vec<Interval>,
    effort: Effort,
    drift: Drift,
}

impl Frame {
    /// Also gives ranges of the variant's compared outputs, if it is in the frame. Integer models
    /// that are constant on cells stay out, unless `takes_all`.
    pub fn build(
        job: &mut Job,
        part: &[Interval],
        effort: Effort,
        takes_all: bool,
        shared: &mut Shared,
    ) -> Result<(Self, Option<Vec<Interval>>), Halt> {
        let (space, classes) = (job.space, job.classes());
        // A region that cannot be tiled has only intervals to show, until its one frame is finished.
        let budget =
            Budget { haste: (!space.can_be_tiled()).then_some((job.started, job.settings.time)), ..job.budget };
        let drift = if job.settings.method == Method::AffineInterval { Drift::PerNeuron } else { Drift::Ball };
        let question = Question { indices: space.indices.clone(), region: part.into(), effort, drift };
        let mut skeleton = Skeleton::new(space.centre.clone(), part.into());
        let (mut logits, tolerance) = ([None, None], job.settings.tolerance);
        for (side, probe) in job.probes.iter_mut().enumerate().filter(|(_, probe)| takes_all || !probe.is_stepped()) {
            if side == 0 {
                shared.0.take_if(|(asked, ..)| *asked != question);
                if let Some((_, known, forms)) = &shared.0 {
                    (skeleton, logits[0]) = (known.clone(), Some(forms.clone()));
                    continue;
                }
            }
            probe.go_to(&[], &[]);
            let role = ["original", "variant"][side];
            let pass =
                Pass { trace: &probe.trace, indices: &space.indices, role, effort, drift, is_doubled: false, budget };
            let forms = run_within(pass, &mut skeleton, space, tolerance)?;
            if side == 0 && budget.most_steps() == usize::MAX {
                shared.0 = Some((
                    Question { indices: space.indices.clone(), region: part.into(), ..question },
                    skeleton.clone(),
                    forms.clone(),
                ));
            }
            logits[side] = Some(forms);
        }
        let mut outputs = logits.clone();
        for ((forms, name), probe) in outputs.iter_mut().zip(["original softmax", "variant softmax"]).zip(&job.probes) {
            if let (Some(logits), Outputs::Probabilities) = (&forms, probe.compared) {
                *forms = Some(skeleton.softmax(logits, name, effort, budget)?);
            }
        }
        let difference = |class: usize| {
            let terms: Vec<_> =
                outputs.iter().zip(SIGNS).filter_map(|(forms, sign)| Some((sign, &forms.as_ref()?[class]))).collect();
            Form::combine(&terms, &skeleton.ranges)
        };
        skeleton.outputs = (0..classes).map(difference).collect();
        let variant_range =
            outputs[job.probes.len() - 1].as_ref().map(|forms| ranges(&skeleton, forms, effort, budget));
        let logits = logits.map(|forms| {
            let start = skeleton.outputs.len();
            skeleton.outputs.extend(forms.filter(|_| job.settings.require.same_class)?);
            Some(start)
        });
        // Slabs pay only where a box has many corners, and its skeleton is costly.
        let wants_slabs = (4..=24).contains(&part.len()) && skeleton.units.len() >= 100 && !space.has_levels();
        let principal = if wants_slabs { skeleton.principal_slabs(5).into() } else { Arc::default() };
        Ok((Self { skeleton, classes, logits, principal, depth: 0 }, variant_range))
    }

    pub fn around(&self, skeleton: Skeleton) -> Self {
        Self { skeleton, principal: self.principal.clone(), depth: self.depth + 1, ..*self }
    }

    /// The part of any bound that is rounding error.
    pub fn slack(&self) -> f64 {
        slack(&self.skeleton.outputs[..self.classes])
    }

    /// The goal, less what a cell adds to it, is this form times this sign.
    pub fn objective(&self, goal: Goal) -> (Cow<'_, Form>, f64) {
        let outputs = &self.skeleton.outputs;
        match goal {
            Goal::End(end) => (Cow::Borrowed(&outputs[end.class()]), end.sign()),
            Goal::Class(goal) => {
                let sides = goal.sides().filter_map(|side| Some((&outputs[self.logits[side]?..], goal.terms(side))));
                let terms = sides
                    .flat_map(|(logits, [added, subtracted])| [(1.0, &logits[added]), (-1.0, &logits[subtracted])]);
                (Cow::Owned(Form::combine(&terms.collect::<Vec<_>>(), &self.skeleton.ranges)), 1.0)
            }
        }
    }

    /// A bound on a goal with each symbol free in its range, less what a cell adds to it.
    pub fn affine_bound(&self, goal: Goal) -> f64 {
        let (form, sign) = self.objective(goal);
        form.range(&self.skeleton.ranges).times(sign).high
    }

    /// Evaluates points, each with its cell. Those outside the frame are left out.
    pub fn sample(&self, points: impl IntoIterator<Item = (Point, Option<Arc<Cell>>)>) -> Vec<Sample> {
        let Skeleton { region, slabs, centre, .. } = &self.skeleton;
        let is_inside = |point: &Point| holds(region, point) && slabs.iter().all(|slab| slab.holds(centre, point));
        let points: Vec<_> = points.into_iter().filter(|(point, _)| is_inside(point)).collect();
        let mut samples = Vec::with_capacity(points.len());
        for points in points.chunks(LANES) {
            let lanes = |axis: usize| std::array::from_fn(|lane| points[lane.min(points.len() - 1)].0[axis].into());
            let evaluation = self.skeleton.evaluate(&(0..self.skeleton.inputs()).map(lanes).collect::<Vec<_>>());
            let outputs: Vec<Lanes> = self.skeleton.outputs.iter().map(|form| evaluation.of(form)).collect();
            samples.extend(points.iter().enumerate().map(|(lane, (point, cell))| {
                let difference = |class: usize| {
                    outputs[class][lane] + cell.as_ref().map_or(0.0, |cell| cell.offsets[class].middle())
                };
                let logits = |side: usize| match self.logits[side] {
                    Some(start) => {
                        let values = outputs[start..][..self.classes].iter().map(|lanes| lanes[lane]).collect();
                        Some(Logits { values, error: 0.0 })
                    }
                    None => cell.as_ref()?.logits[side].clone(),
                };
                Sample {
                    point: point.clone(),
                    differences: (0..self.classes).map(difference).collect(),
                    logits: logits(0).zip(logits(1)).map(Into::into),
                }
            }));
        }
        samples
    }
}

fn slack(forms: &[Form]) -> f64 {
    forms.iter().fold(0.0, |slack, form| form.slop.max(slack))
}

/// Runs a pass again in twice the precision, if its rounding error would keep the job from closing.
fn run_within(pass: Pass, skeleton: &mut Skeleton, space: &Space, tolerance: f64) -> Result<Vec<Form>, Halt> {
    let mut finer = skeleton.clone();
    let forms = pass.run(skeleton)?;
    // Over many inputs the cost is high, and the bounds are seldom tight enough for a small slack to matter.
    let width = || forms.iter().fold(0.0, |width, form| form.range(&skeleton.ranges).width().max(width));
    let unnoticed = if space.can_be_tiled() { 0.0 } else { 1e-3 * width() };
    if slack(&forms) <= unnoticed.max(0.4 * tolerance) || !gains_from_doubling(pass.trace.graph()) {
        return Ok(forms);
    }
    let budget = pass.budget.less(skeleton.bytes());
    match (Pass { is_doubled: true, budget, ..pass }).run(&mut finer) {
        Ok(finer_forms) if slack(&finer_forms) < slack(&forms) => {
            *skeleton = finer;
            Ok(finer_forms)
        }
        // The coarse forms would settle bounds that a resumed job could never tighten.
        Err(Halt::Time) => Err(Halt::Time),
        _ => Ok(forms),
    }
}

pub(super) fn holds(part: &[Interval], point: &[f32]) -> bool {
    part.iter().zip(point).all(|(range, &value)| range.contains(value.into()))
}

/// The corner of a box to which these slopes point.
pub(super) fn corner(part: &[Interval], slopes: &[f64]) -> impl Iterator<Item = f64> {
    part.iter().zip(slopes).map(|(range, &slope)| if slope > 0.0 { range.high } else { range.low })
}

fn ranges(skeleton: &Skeleton, forms: &[Form], effort: Effort, budget: Budget) -> Vec<Interval> {
    let queries: Vec<_> = forms.iter().flat_map(|form| SIGNS.map(|sign| Query::new(form, sign))).collect();
    match effort.steps.and_then(|steps| skeleton.tops(&queries, steps, budget).ok()) {
        Some(tops) => ranges_of(&tops),
        None => forms.iter().map(|form| form.range(&skeleton.ranges)).collect(),
    }
}
