//! Looks for witnesses by following gradients.

use rayon::prelude::*;

use super::{
    findings::Point,
    frame::{Frame, Goal},
    job::Job,
    probe::SIGNS,
};
use crate::{
    domain::Halt,
    numeric::{Interval, LANES, Lanes},
};

/// One step of sign ascent: the first reaches a corner, and later ones shrink.
fn step(value: f64, slope: f64, range: Interval, index: usize, steps: usize) -> f64 {
    let share = if index == 0 { 1.0 } else { 0.5 * 0.04f64.powf(index as f64 / steps as f64) };
    if slope == 0.0 { value } else { range.nearest(value + (share * range.width()).copysign(slope)) }
}

/// Climbs each goal on a frame's skeleton, where a step costs microseconds.
pub(super) fn climb(job: &mut Job, frame: &Frame, goals: &[Goal]) -> Result<(), Halt> {
    const STEPS: usize = 24;
    let (skeleton, space, budget) = (&frame.skeleton, job.space, job.budget);
    let climb = |goals: &[Goal]| {
        let objectives: Vec<_> = goals.iter().map(|&goal| frame.objective(goal)).collect();
        let forms: Vec<_> = objectives.iter().map(|(form, _)| &**form).collect();
        let mut points: Vec<Lanes> = skeleton.region.iter().map(|range| [range.middle(); LANES]).collect();
        let mut best = vec![(f64::NEG_INFINITY, Vec::new()); goals.len()];
        for index in 0..STEPS {
            budget.check_time()?;
            let evaluation = skeleton.evaluate(&points);
            let slopes = skeleton.gradient(&evaluation, &forms);
            for (lane, (form, sign)) in objectives.iter().enumerate() {
                let value = sign * evaluation.of(form)[lane];
                if index == 0 || value > best[lane].0 {
                    best[lane] = (value, points.iter().map(|lanes| lanes[lane]).collect());
                }
                for ((point, slopes), &range) in points.iter_mut().zip(&slopes).zip(&skeleton.region) {
                    point[lane] = step(point[lane], sign * slopes[lane], range, index, STEPS);
                }
            }
        }
        Ok(frame.sample(best.into_iter().map(|(_, target)| (space.snap(&skeleton.region, target), None))))
    };
    let samples: Vec<_> = goals.par_chunks(LANES).map(climb).collect::<Result<_, Halt>>()?;
    samples.into_iter().flatten().for_each(|sample| job.offer(sample));
    Ok(())
}

/// Climbs the largest few ends on the models themselves, for when there is no skeleton.
pub(super) fn ascend(job: &mut Job, ends: usize, steps: usize) -> Result<(), Halt> {
    let (space, compared) = (job.space, job.compared());
    for end in job.findings.ranking().into_iter().take(if space.axes.is_empty() { 0 } else { ends }) {
        let mut point: Point = job.findings.points[end.0].clone();
        let mut position: Vec<f64> = point.iter().map(|&value| value.into()).collect();
        job.replay(&point);
        for index in 0..steps {
            job.budget.check_time()?;
            if job.has_failed_early() {
                return Ok(());
            }
            let slopes: Vec<_> =
                job.probes.par_iter().map(|probe| probe.slopes(compared, end.class(), &space.indices)).collect();
            for (axis, value) in position.iter_mut().enumerate() {
                let slope: f64 = slopes.iter().zip(SIGNS).map(|(slopes, sign)| sign * slopes[axis]).sum();
                *value = step(*value, end.sign() * slope, space.whole[axis], index, steps);
            }
            point = space.snap(&space.whole, position.iter().copied());
            job.replay(&point);
        }
    }
    Ok(())
}
