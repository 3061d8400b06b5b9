//! A region that is the image alone.

use super::{
    driver::{Parts, survey_all},
    survey::Survey,
};
use crate::{
    analysis::{
        job::{FactorCurve, Job, Outcome, Reading, Segment},
        question::{ClassRule, Point},
    },
    domain::{Budget, Halt},
};

/// Needs no pass, since the models' readings have bounds on their errors.
pub fn run_image(job: &mut Job) -> Outcome {
    let [original, variant] = &mut job.models[..] else { unreachable!("an audit has two models") };
    let budget = job.task.budget;
    let readings = original.read(budget).and_then(|original| Ok([original, variant.read(budget)?]));
    survey_all(job, &Image { readings, rule: job.rule_with_allowances() }, None)
}

struct Image {
    readings: Result<[Reading; 2], Halt>,
    rule: ClassRule,
}

impl Parts for Image {
    const NAME: &'static str = "image";

    fn count(&self) -> usize {
        1
    }

    fn survey(&self, _part: usize, _budget: Budget) -> Result<Survey, Halt> {
        let readings = self.readings.clone()?;
        let mut survey = Survey::new(readings[0].outputs.len());
        survey.visit(&readings, self.rule, 0.0);
        Ok(survey)
    }

    fn point(&self, _name: f64) -> Point {
        [].into()
    }

    fn curve(&self, _done: usize, _segments: &[Segment]) -> Option<FactorCurve> {
        None
    }
}
