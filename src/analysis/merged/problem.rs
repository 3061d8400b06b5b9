//! The merged skeleton of a job's real-valued models over one box, and the goals asked of it.

use std::{borrow::Cow, sync::Arc};

use super::goal::{Cell, Goal};
use crate::{
    analysis::{
        job::{Job, ROLES, SIGNS, Sample, Task, ranges_of},
        question::{Logits, Method, Outputs, Point, Space, holds},
    },
    domain::{
        Budget, Halt,
        backward::Query,
        forward::{DoubleDouble, ErrorTracking, Float64, FreeInputs, Pass},
        skeleton::{Form, Plane, Skeleton, Slab},
        tighten::Tightening,
    },
    heuristics::{self, Shortcut},
    numeric::{Interval, LANES, Lanes},
};

/// The skeleton's outputs are each class's difference, then any logits that `same_class` needs.
pub struct MergedProblem {
    pub skeleton: Skeleton,
    classes: usize,
    /// Where each model's logits start among the outputs.
    logits: [Option<usize>; 2],
    /// Slabs around the tile, along the directions in which it is worth splitting.
    pub principal: Arc<[Slab]>,
    /// How many times a skeleton was restricted to make this one.
    pub depth: usize,
}

/// Which models join the skeleton.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Models {
    /// Those that are not constant on cells.
    Real,
    /// Integer models too, with a unit for each rounding.
    All,
}

/// The original's last pass, for the next variant to start from.
#[derive(Default)]
pub struct SharedPass(Option<(PassKey, Skeleton, Vec<Form>)>);

/// All that a pass through one model on one image depends on.
#[derive(Clone, PartialEq)]
struct PassKey {
    inputs: FreeInputs,
    region: Vec<Interval>,
    tightening: Tightening,
    error_tracking: ErrorTracking,
}

impl MergedProblem {
    /// Also gives ranges of the variant's compared outputs, if it is among the models.
    pub fn build(
        job: &mut Job,
        part: &[Interval],
        tightening: Tightening,
        models: Models,
        shared: &mut SharedPass,
    ) -> Result<(Self, Option<Vec<Interval>>), Halt> {
        let (task, space, classes) = (job.task, job.task.space, job.classes());
        // A region that cannot be tiled has only intervals to show, until its one skeleton is finished.
        let budget =
            Budget { deadline: (!space.can_be_tiled()).then_some((task.started, task.settings.time)), ..task.budget };
        let error_tracking =
            if task.settings.method == Method::AffineInterval { ErrorTracking::PerNeuron } else { ErrorTracking::Ball };
        let key = PassKey { inputs: space.inputs.clone(), region: part.into(), tightening, error_tracking };
        let (mut skeleton, mut logits) = (task.skeleton(part), [None, None]);
        for (side, model) in job
            .models
            .iter_mut()
            .enumerate()
            .filter(|(_, model)| models == Models::All || !model.is_piecewise_constant())
        {
            if side == 0 {
                shared.0.take_if(|(known, ..)| *known != key);
                if let Some((_, known, forms)) = &shared.0 {
                    (skeleton, logits[0]) = (known.clone(), Some(forms.clone()));
                    continue;
                }
            }
            model.go_to_image();
            if side == 0 && tightening.steps.is_some() && !space.can_be_tiled() {
                // No smaller box will come to mend what a near copy's own tightening misses.
                skeleton.stable_relus = Some(Vec::new());
            }
            let (trace, role) = (&model.trace, ROLES[side]);
            let pass =
                Pass { trace, inputs: &space.inputs, role, tightening, error_tracking, arithmetic: &Float64, budget };
            let forms = run_within_tolerance(pass, &mut skeleton, task)?;
            if side == 0 && budget.most_steps() == usize::MAX {
                shared.0 = Some((key.clone(), skeleton.clone(), forms.clone()));
            }
            logits[side] = Some(forms);
        }
        skeleton.stable_relus = None;
        let mut outputs = logits.clone();
        for ((forms, name), model) in outputs.iter_mut().zip(["original softmax", "variant softmax"]).zip(&job.models) {
            if let (Some(logits), Outputs::Probabilities) = (&forms, model.compared) {
                *forms = Some(skeleton.softmax(logits, name, tightening, budget)?);
            }
        }
        let difference = |class: usize| {
            let terms: Vec<_> =
                outputs.iter().zip(SIGNS).filter_map(|(forms, sign)| Some((sign, &forms.as_ref()?[class]))).collect();
            Form::combine(&terms, &skeleton.ranges)
        };
        skeleton.outputs = (0..classes).map(difference).collect();
        let variant_range =
            outputs[job.models.len() - 1].as_ref().map(|forms| ranges(&skeleton, forms, tightening, budget));
        let logits = logits.map(|forms| {
            let start = skeleton.outputs.len();
            skeleton.outputs.extend(forms.filter(|_| job.task.settings.require.same_class)?);
            Some(start)
        });
        let principal = principal_slabs(&skeleton, space).into();
        Ok((Self { skeleton, classes, logits, principal, depth: 0 }, variant_range))
    }

    /// The same problem on a restricted skeleton.
    pub fn around(&self, skeleton: Skeleton) -> Self {
        Self { skeleton, principal: self.principal.clone(), depth: self.depth + 1, ..*self }
    }

    /// The part of any bound that is rounding error.
    pub fn rounding_error(&self) -> f64 {
        largest_error(&self.skeleton.outputs[..self.classes])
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

    /// A plane above each goal over the whole box, less what a cell adds to it.
    pub fn planes(&self, goals: impl IntoIterator<Item = Goal>, budget: Budget) -> Vec<Plane> {
        let steps = if self.skeleton.inputs() > 1 { heuristics::branching::PLANE_STEPS } else { 0 };
        self.skeleton.planes(&goals.into_iter().map(|goal| self.objective(goal)).collect::<Vec<_>>(), steps, budget)
    }

    /// A bound on a goal with each symbol free in its range, less what a cell adds to it.
    pub fn affine_bound(&self, goal: Goal) -> f64 {
        let (form, sign) = self.objective(goal);
        form.range(&self.skeleton.ranges).times(sign).high
    }

    /// Evaluates points, each with its cell. Those outside the merged problem are left out.
    pub fn sample(&self, points: impl IntoIterator<Item = (Point, Option<Arc<Cell>>)>) -> Vec<Sample> {
        let Skeleton { region, slabs, centre, .. } = &self.skeleton;
        let is_inside = |point: &Point| holds(region, point) && slabs.iter().all(|slab| slab.holds(centre, point));
        let points: Vec<_> = points.into_iter().filter(|(point, _)| is_inside(point)).collect();
        let mut samples = Vec::with_capacity(points.len());
        for points in points.chunks(LANES) {
            let lanes = |axis: usize| std::array::from_fn(|lane| points[lane.min(points.len() - 1)].0[axis]);
            let evaluation =
                self.skeleton.evaluate(&(0..self.skeleton.inputs()).map(lanes).collect::<Vec<_>>(), points.len());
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

fn largest_error(forms: &[Form]) -> f64 {
    forms.iter().fold(0.0, |largest, form| form.error.max(largest))
}

/// Slabs pay only where a box has many corners, and its skeleton is costly.
fn principal_slabs(skeleton: &Skeleton, space: &Space) -> Vec<Slab> {
    let pays = (heuristics::inputs::FEWEST_FOR_SLABS..=heuristics::inputs::MOST_FOR_SLABS).contains(&skeleton.inputs())
        && skeleton.units.len() >= heuristics::branching::FEWEST_UNITS_TO_FIND_SLABS
        && !skeleton.has_few_corners()
        && !space.has_levels();
    if pays && skeleton.shortcuts.allows(Shortcut::Slabs) {
        skeleton.principal_slabs(heuristics::branching::SLABS)
    } else {
        Vec::new()
    }
}

/// Runs a pass, and again in twice the precision if its rounding error would keep the job from closing.
fn run_within_tolerance(pass: Pass, skeleton: &mut Skeleton, task: Task) -> Result<Vec<Form>, Halt> {
    let (units, layers) = (skeleton.units.len(), skeleton.layers.len());
    let forms = pass.run(skeleton)?;
    let width = || forms.iter().fold(0.0, |width, form| form.range(&skeleton.ranges).width().max(width));
    let unnoticed = if task.space.can_be_tiled() { 0.0 } else { heuristics::forward::UNNOTICED_ROUNDING * width() };
    let bearable = unnoticed.max(heuristics::forward::ROUNDING_SHARE_OF_PASS * task.settings.tolerance);
    if largest_error(&forms) <= bearable || !DoubleDouble::helps(pass.trace.graph()) {
        return Ok(forms);
    }
    let (mut finer, budget) = (skeleton.prefix(units, layers), pass.budget.less(skeleton.bytes()));
    match (Pass { arithmetic: &DoubleDouble, budget, ..pass }).run(&mut finer) {
        Ok(finer_forms) if largest_error(&finer_forms) < largest_error(&forms) => {
            *skeleton = finer;
            Ok(finer_forms)
        }
        // The coarse forms would settle bounds that a resumed job could never tighten.
        Err(Halt::Time) => Err(Halt::Time),
        _ => Ok(forms),
    }
}

fn ranges(skeleton: &Skeleton, forms: &[Form], tightening: Tightening, budget: Budget) -> Vec<Interval> {
    let queries: Vec<_> = forms.iter().flat_map(|form| SIGNS.map(|sign| Query::new(form, sign))).collect();
    match tightening.steps.and_then(|steps| skeleton.upper_bounds(&queries, steps, budget).ok()) {
        Some(tops) => ranges_of(&tops),
        None => forms.iter().map(|form| form.range(&skeleton.ranges)).collect(),
    }
}
