//! A region of one free input. Along a generator image its windows are surveyed outward from the image,
//! so that any stop leaves a true range around it.

use std::sync::Arc;

use super::{
    driver::{Parts, SharedRuns, survey_all},
    survey::Survey,
    window::{Criteria, Stretch, Window},
};
use crate::{
    analysis::{
        cells::{LineCell, LineCells},
        job::{Checkpoint, Evidence, FactorCurve, Job, ModelRunner, Outcome, ROLES, Segment, Task},
        question::{Logits, Point, Space},
    },
    domain::{
        Budget, Halt,
        exact::{Line, Polyline, can_follow},
        multiword,
    },
    eval::{Summation, Trace},
    graph::Graph,
    heuristics,
    numeric::Interval,
};

/// Whether the job is on a line along which each model can be followed, or run on each cell. For one
/// free value the general search is faster, unless a model is too deep for it.
pub fn can_walk_line(job: &Job) -> bool {
    let space = job.task.space;
    (space.is_line_of_images() || space.axes.len() == 1 && !space.has_levels() && job.has_deep_model())
        && job.models.iter().all(|model| model.is_piecewise_constant() || can_follow(model.graph()))
}

pub fn walk_line(job: &mut Job, shared: &mut SharedRuns<Polyline>, resume: Option<&Checkpoint>) -> Outcome {
    let task = job.task;
    // The windows depend on the original alone, whose runs on them serve every variant.
    let is_cheap = task.space.is_line_of_images() && !job.models[0].is_deep();
    let count = if is_cheap { heuristics::exact::WINDOWS } else { windows_for_kinks(job) };
    let windows = windows(task.space, count);
    shared.turn_to(task.space, windows.len());
    job.models.iter_mut().for_each(ModelRunner::go_to_image);
    let quantizers = job.input_quantizers();
    let walk = Walk {
        task,
        windows,
        cells: (!quantizers.is_empty()).then(|| LineCells::new(task.space, &quantizers)),
        graphs: [0, 1].map(|side| job.models[side].graph()),
        followers: [0, 1].map(|side| Follower::of(&job.models[side])),
        image: image_segment(job),
        criteria: Criteria {
            require: task.settings.require,
            rule: job.rule_with_allowances(),
            allowance: job.allowance(),
            compared: [0, 1].map(|side| job.models[side].compared),
            tolerance: task.settings.tolerance,
            classes: job.classes(),
        },
        shared,
    };
    survey_all(job, &walk, resume)
}

/// The curve of a line that another method has bounded as a whole.
pub fn coarse_curve(job: &Job, outcome: &Outcome) -> FactorCurve {
    let (space, Evidence { witnessed, proved, same_class, .. }) = (job.task.space, outcome.evidence());
    let (range, anchor) = (space.whole[0], anchor(space));
    let sides = [Interval::new(range.low, anchor), Interval::new(anchor, range.high)];
    let segments = sides.map(|factors| Segment { factors, witnessed, proved, same_class });
    FactorCurve::new(anchor, segments.into_iter().chain(image_segment(job)).collect())
}

fn anchor(space: &Space) -> f64 {
    if space.is_line_of_images() { space.whole[0].nearest(space.centre[0]) } else { space.whole[0].low }
}

/// Each window costs a deep model a whole run, so a line with few kinks gets one.
fn windows_for_kinks(job: &mut Job) -> usize {
    let space = job.task.space;
    let kinks = job.models[0].kinks_between(space, [&[space.whole[0].low], &[space.whole[0].high]]);
    (kinks / heuristics::multiword::KINKS_A_WINDOW).clamp(1, heuristics::exact::WINDOWS)
}

/// The image alone, if it lies on the line.
fn image_segment(job: &Job) -> Option<Segment> {
    let (space, readings) = (job.task.space, job.home_readings());
    let [witnessed, proved] = Survey::new(job.classes()).take(&[0, 1].map(|side| readings[side].clone()), None);
    let same_class = match job.rule.breach(job.home_logits()) {
        Some(_) => Some(false),
        None => job.rule_with_allowances().holds_at(job.home_logits()).then_some(true),
    };
    (anchor(space) == space.centre[0]).then_some(Segment {
        factors: Interval::point(space.centre[0]),
        witnessed,
        proved,
        same_class,
    })
}

/// The inner and outer end of each window, the nearest to the image first.
fn windows(space: &Space, count: usize) -> Vec<[f64; 2]> {
    let (range, anchor) = (space.whole[0], anchor(space));
    let side = |outer: f64| {
        let count = (count as f64 * (outer - anchor).abs() / range.width() - 0.5).ceil().max(f64::from(outer != anchor))
            as usize;
        let edge = move |step: usize| {
            if step == count { outer } else { range.nearest(anchor + (outer - anchor) * step as f64 / count as f64) }
        };
        (0..count).map(move |step| [edge(step), edge(step + 1)])
    };
    let mut windows: Vec<_> = side(range.low).chain(side(range.high)).collect();
    windows.sort_by(|a, b| (a[0] - anchor).abs().total_cmp(&(b[0] - anchor).abs()));
    if windows.is_empty() { vec![[anchor; 2]] } else { windows }
}

/// How one model is taken along the line.
enum Follower<'a> {
    /// It is run on each cell, starting from this run on the image.
    Cells(Trace<'a>),
    Exact(Summation),
    /// With the error to aim for.
    Multiword(multiword::Plan<'a>, f64),
}

impl<'a> Follower<'a> {
    fn of(model: &ModelRunner<'a>) -> Self {
        match model.multiword_error {
            _ if model.is_piecewise_constant() => Self::Cells(model.trace.clone()),
            Some(error) => Self::Multiword(multiword::Plan::new(&model.trace), error),
            None => Self::Exact(model.trace.summation()),
        }
    }
}

struct Walk<'w, 'a> {
    task: Task<'w>,
    windows: Vec<[f64; 2]>,
    cells: Option<LineCells<'w>>,
    graphs: [&'a Graph; 2],
    followers: [Follower<'a>; 2],
    image: Option<Segment>,
    criteria: Criteria,
    shared: &'w SharedRuns<Polyline>,
}

impl Walk<'_, '_> {
    fn range(&self, window: usize) -> Interval {
        self.windows[window].map(Interval::point).into_iter().fold(Interval::EMPTY, Interval::hull)
    }

    fn follow(&self, side: usize, window: usize, budget: Budget) -> Result<Option<Arc<Polyline>>, Halt> {
        let (Space { image, inputs, .. }, range) = (self.task.space, self.range(window));
        let run = || match self.followers[side] {
            Follower::Cells(_) => Err(Halt::Unsupported),
            Follower::Exact(summation) => {
                let curvature = heuristics::exact::CURVATURE_SHARE * self.criteria.tolerance;
                Line { graph: self.graphs[side], image, inputs, summation, curvature, budget }.follow(range)
            }
            Follower::Multiword(ref plan, error) => {
                multiword::Line { plan, image, inputs, error, budget }.follow(range)
            }
        };
        (!matches!(self.followers[side], Follower::Cells(_)))
            .then(|| self.shared.get(side, window, self.task.budget.memory, Polyline::numbers, run))
            .transpose()
    }

    /// The part of a range from which the nearest point of the region is in it too.
    fn witnesses_in(&self, range: Interval) -> Interval {
        let end = |end: f64| Interval::point(self.task.space.axes[0].snap(range, end));
        if range.is_empty() { range } else { end(range.low).hull(end(range.high)).meet(range) }
    }

    /// Runs the integer models on each cell of a window.
    fn stretches(&self, range: Interval, budget: Budget) -> Result<Vec<Stretch>, Halt> {
        let Some(cells) = &self.cells else {
            return Ok(vec![Stretch { range, inside: self.witnesses_in(range), logits: [None, None] }]);
        };
        let cells = cells.within(range);
        budget.check_numbers(cells.len() * (2 * self.criteria.classes + 16))?;
        let mut models = self.followers.each_ref().map(|follower| match follower {
            Follower::Cells(trace) => Some(trace.clone()),
            Follower::Exact(_) | Follower::Multiword(..) => None,
        });
        let run = |LineCell { range, inside, changes }| {
            budget.check_time()?;
            let logits = models.each_mut().map(|trace| {
                let trace = trace.as_mut()?;
                trace.update(changes.iter().copied());
                Some(Logits { values: trace.output().into(), error: trace.error(trace.graph().output()) })
            });
            Ok(Stretch { range, inside: self.witnesses_in(inside), logits })
        };
        cells.into_iter().map(run).collect()
    }
}

impl Parts for Walk<'_, '_> {
    const NAME: &'static str = "line";

    fn count(&self) -> usize {
        self.windows.len()
    }

    fn survey(&self, part: usize, budget: Budget) -> Result<Survey, Halt> {
        let lines = [self.follow(0, part, budget)?, self.follow(1, part, budget)?];
        let window = Window {
            ends: self.windows[part],
            stretches: self.stretches(self.range(part), budget)?,
            lines,
            criteria: self.criteria,
        };
        let mut survey = window.survey(budget)?;
        for ((line, graph), role) in window.lines.iter().zip(self.graphs).zip(ROLES) {
            let name = |id: usize| format!("{role} {}", if id == 0 { "clip" } else { &graph.nodes()[id].name });
            survey.splits.extend(line.iter().flat_map(|line| &line.kinks).map(|(&id, &count)| (name(id), count)));
        }
        Ok(survey)
    }

    fn point(&self, name: f64) -> Point {
        self.task.space.snap(&self.task.space.whole, [name])
    }

    fn curve(&self, done: usize, segments: &[Segment]) -> Option<FactorCurve> {
        let unseen = |window: usize| Segment {
            factors: self.range(window),
            witnessed: 0.0,
            proved: f64::INFINITY,
            same_class: None,
        };
        let segments = segments.iter().copied().chain((done..self.count()).map(unseen)).chain(self.image);
        self.task.space.is_line_of_images().then(|| FactorCurve::new(anchor(self.task.space), segments.collect()))
    }
}
