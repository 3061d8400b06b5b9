//! Stuck pixels: a finite set of inputs, each of which is run.

use std::ops::Range;

use super::{
    driver::{Parts, SharedRuns, survey_all},
    survey::Survey,
};
use crate::{
    analysis::{
        job::{Checkpoint, FactorCurve, Job, ModelRunner, Outcome, Reading, Segment, Task},
        question::{ClassRule, Logits, Point, stuck_count},
    },
    domain::{
        Budget, Halt,
        exact::{can_follow, run_scenarios},
    },
    graph::Shape,
    heuristics,
};

/// One model's logits on each input of a part.
pub type Runs = Vec<Logits>;

pub fn run_stuck_pixels(
    job: &mut Job,
    shape: Shape,
    shared: &mut SharedRuns<Runs>,
    resume: Option<&Checkpoint>,
) -> Outcome {
    job.models.iter_mut().for_each(ModelRunner::go_to_image);
    let count = stuck_count(shape) + 1;
    shared.turn_to(job.task.space, count.div_ceil(heuristics::exact::SCENARIOS) as usize);
    let pixels = StuckPixels {
        task: job.task,
        shape,
        count,
        models: job.models.clone(),
        rule: job.rule_with_allowances(),
        shared,
    };
    survey_all(job, &pixels, resume)
}

struct StuckPixels<'w, 'a> {
    task: Task<'w>,
    shape: Shape,
    /// The inputs, of which the last is the image itself.
    count: u64,
    /// Both on the image.
    models: Vec<ModelRunner<'a>>,
    rule: ClassRule,
    shared: &'w SharedRuns<Runs>,
}

impl StuckPixels<'_, '_> {
    fn numbers(&self, part: usize) -> Range<u64> {
        let first = part as u64 * heuristics::exact::SCENARIOS;
        first..self.count.min(first + heuristics::exact::SCENARIOS)
    }

    /// The values in which an input differs from the image.
    fn changes(&self, number: u64) -> Vec<(usize, f64)> {
        if number + 1 == self.count { Vec::new() } else { self.task.space.stuck_values(self.shape, number).collect() }
    }

    /// All at once where that is precise enough, and otherwise one by one.
    fn run(&self, model: &ModelRunner, inputs: &[Vec<(usize, f64)>], budget: Budget) -> Result<Runs, Halt> {
        let bearable = heuristics::forward::ROUNDING_SHARE_OF_PASS * self.task.settings.tolerance;
        if can_follow(model.graph()) && model.glance().logits.error <= bearable {
            match run_scenarios(&model.trace, inputs, budget) {
                Ok((outputs, error)) if error <= bearable => {
                    return Ok(outputs
                        .chunks(model.graph().output_count())
                        .map(|values| Logits { values: values.into(), error })
                        .collect());
                }
                Err(Halt::Time) => return Err(Halt::Time),
                Ok(_) | Err(_) => {}
            }
        }
        let mut model = model.clone();
        let run = |changes: &Vec<(usize, f64)>| {
            budget.check_time()?;
            let (indices, values): (Vec<_>, Vec<_>) =
                changes.iter().map(|&(index, value)| (index, value as f32)).unzip();
            model.set(&indices, &values);
            Ok(model.read(budget)?.logits)
        };
        inputs.iter().map(run).collect()
    }
}

impl Parts for StuckPixels<'_, '_> {
    const NAME: &'static str = "stuck";

    fn count(&self) -> usize {
        self.count.div_ceil(heuristics::exact::SCENARIOS) as usize
    }

    fn survey(&self, part: usize, budget: Budget) -> Result<Survey, Halt> {
        let inputs: Vec<_> = self.numbers(part).map(|number| self.changes(number)).collect();
        let classes = self.models[0].graph().output_count();
        let runs = |side: usize| {
            let run = || self.run(&self.models[side], &inputs, budget);
            self.shared.get(side, part, self.task.budget.memory, |runs| runs.len() * classes, run)
        };
        let (runs, mut survey) = ([runs(0)?, runs(1)?], Survey::new(classes));
        for (place, number) in self.numbers(part).enumerate() {
            let readings = [0, 1].map(|side| Reading::new(runs[side][place].clone(), self.models[side].compared));
            survey.visit(&readings, self.rule, number as f64);
        }
        Ok(survey)
    }

    fn point(&self, name: f64) -> Point {
        let mut point = self.task.space.centre.clone();
        self.changes(name as u64).into_iter().for_each(|(axis, value)| point[axis] = value);
        point.into()
    }

    fn curve(&self, _done: usize, _segments: &[Segment]) -> Option<FactorCurve> {
        None
    }
}
