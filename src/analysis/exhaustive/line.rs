//! A region of one generator image. Its windows are surveyed outward from the image, so that any stop
//! leaves a true range around it.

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
    },
    eval::{Summation, Trace},
    heuristics,
    numeric::Interval,
};

/// Whether the job is on a line along which each model can be followed, or run on each cell.
pub fn can_walk_line(job: &Job) -> bool {
    let is_followed = |model: &ModelRunner| can_follow(model.graph());
    let has_cells = job.models.iter().any(ModelRunner::is_piecewise_constant);
    // The general search has more precision, which a deep network needs, but it has no cells on a line.
    let is_precise = |model: &ModelRunner| has_cells || model.glance().logits.error <= job.task.settings.tolerance;
    job.task.space.is_line_of_images()
        && job.models.iter().all(|model| model.is_piecewise_constant() || is_followed(model) && is_precise(model))
}

pub fn walk_line(job: &mut Job, shared: &mut SharedRuns<Polyline>, resume: Option<&Checkpoint>) -> Outcome {
    let (task, windows) = (job.task, windows(job.task.space));
    shared.turn_to(task.space, windows.len());
    job.models.iter_mut().for_each(ModelRunner::go_to_image);
    let quantizers: Vec<_> = job.models.iter().flat_map(|model| model.quantizers.clone()).flatten().collect();
    let precision = |model: &ModelRunner| {
        let bearable = heuristics::forward::ROUNDING_SHARE_OF_POINT * task.settings.tolerance;
        if Trace::new(model.graph(), &task.space.image).error(model.graph().output()) <= bearable {
            Summation::Plain
        } else {
            Summation::Compensated
        }
    };
    let walk = Walk {
        task,
        windows,
        cells: (!quantizers.is_empty()).then(|| LineCells::new(task.space, &quantizers)),
        summations: [0, 1].map(|side| precision(&job.models[side])),
        models: job.models.clone(),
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
    space.whole[0].nearest(space.centre[0])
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
fn windows(space: &Space) -> Vec<[f64; 2]> {
    let (range, anchor) = (space.whole[0], anchor(space));
    let side = |outer: f64| {
        let count = (heuristics::exact::WINDOWS as f64 * (outer - anchor).abs() / range.width() - 0.5)
            .ceil()
            .max(f64::from(outer != anchor)) as usize;
        let edge = move |step: usize| {
            if step == count { outer } else { range.nearest(anchor + (outer - anchor) * step as f64 / count as f64) }
        };
        (0..count).map(move |step| [edge(step), edge(step + 1)])
    };
    let mut windows: Vec<_> = side(range.low).chain(side(range.high)).collect();
    windows.sort_by(|a, b| (a[0] - anchor).abs().total_cmp(&(b[0] - anchor).abs()));
    if windows.is_empty() { vec![[anchor; 2]] } else { windows }
}

struct Walk<'w, 'a> {
    task: Task<'w>,
    windows: Vec<[f64; 2]>,
    cells: Option<LineCells<'w>>,
    /// Both on the image.
    models: Vec<ModelRunner<'a>>,
    summations: [Summation; 2],
    image: Option<Segment>,
    criteria: Criteria,
    shared: &'w SharedRuns<Polyline>,
}

impl Walk<'_, '_> {
    fn range(&self, window: usize) -> Interval {
        self.windows[window].map(Interval::point).into_iter().fold(Interval::EMPTY, Interval::hull)
    }

    fn follow(&self, side: usize, window: usize, budget: Budget) -> Result<Option<Arc<Polyline>>, Halt> {
        let (model, space) = (&self.models[side], self.task.space);
        let curvature = heuristics::exact::CURVATURE_SHARE * self.criteria.tolerance;
        let line = Line {
            graph: model.graph(),
            image: &space.image,
            inputs: &space.inputs,
            summation: self.summations[side],
            curvature,
            budget,
        };
        let run = || line.follow(self.range(window));
        (!model.is_piecewise_constant())
            .then(|| self.shared.get(side, window, self.task.budget.memory, Polyline::numbers, run))
            .transpose()
    }

    /// Runs the integer models on each cell of a window.
    fn stretches(&self, range: Interval, budget: Budget) -> Result<Vec<Stretch>, Halt> {
        let Some(cells) = &self.cells else { return Ok(vec![Stretch { range, inside: range, logits: [None, None] }]) };
        let cells = cells.within(range);
        budget.check_numbers(cells.len() * (2 * self.criteria.classes + 16))?;
        let mut models = [0, 1].map(|side| {
            Some(&self.models[side]).filter(|model| model.is_piecewise_constant()).map(|model| model.trace.clone())
        });
        let run = |LineCell { range, inside, changes }| {
            budget.check_time()?;
            let logits = models.each_mut().map(|trace| {
                let trace = trace.as_mut()?;
                trace.update(changes.iter().copied());
                Some(Logits { values: trace.output().into(), error: trace.error(trace.graph().output()) })
            });
            Ok(Stretch { range, inside, logits })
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
        for ((line, model), role) in window.lines.iter().zip(&self.models).zip(ROLES) {
            let name = |id: usize| format!("{role} {}", if id == 0 { "clip" } else { &model.graph().nodes()[id].name });
            survey.splits.extend(line.iter().flat_map(|line| &line.kinks).map(|(&id, &count)| (name(id), count)));
        }
        Ok(survey)
    }

    fn point(&self, name: f64) -> Point {
        [name].into()
    }

    fn curve(&self, done: usize, segments: &[Segment]) -> Option<FactorCurve> {
        let unseen = |window: usize| Segment {
            factors: self.range(window),
            witnessed: 0.0,
            proved: f64::INFINITY,
            same_class: None,
        };
        let segments = segments.iter().copied().chain((done..self.count()).map(unseen)).chain(self.image);
        Some(FactorCurve::new(anchor(self.task.space), segments.collect()))
    }
}
