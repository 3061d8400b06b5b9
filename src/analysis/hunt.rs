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

/// One input on its way up. Its step grows while the slope keeps its sign and shrinks when that
/// flips, so it can cross the box and still settle on a sharp ridge.
#[derive(Clone, Copy)]
struct Stride {
    share: f64,
    last_slope: f64,
}

impl Stride {
    fn step(&mut self, value: f64, slope: f64, range: Interval) -> f64 {
        let turn = slope * std::mem::replace(&mut self.last_slope, slope);
        self.share = (self.share
            * if turn < 0.0 {
                0.4
            } else if turn > 0.0 {
                1.4
            } else {
                1.0
            })
        .min(0.5);
        if slope == 0.0 { value } else { range.nearest(value + (self.share * range.width()).copysign(slope)) }
    }
}

/// Climbs each goal from the middle of a frame's box.
pub(super) fn climb(job: &mut Job, frame: &Frame, goals: &[Goal]) -> Result<(), Halt> {
    let middle = job.space.snap(&frame.skeleton.region, frame.skeleton.region.iter().map(|range| range.middle()));
    climb_from(job, frame, &goals.iter().map(|&goal| (goal, middle.clone())).collect::<Vec<_>>(), 0.5, 24)
}

/// Climbs each goal from its own point, with steps small enough to stay on a narrow peak.
pub(super) fn polish(job: &mut Job, frame: &Frame, starts: &[(Goal, Point)]) -> Result<(), Halt> {
    climb_from(job, frame, starts, 1e-3, 50)
}

/// On a skeleton, a step costs microseconds. The first moves by `share` of each axis.
fn climb_from(job: &mut Job, frame: &Frame, starts: &[(Goal, Point)], share: f64, steps: usize) -> Result<(), Halt> {
    let (skeleton, space, budget) = (&frame.skeleton, job.space, job.budget);
    let climb = |starts: &[(Goal, Point)]| {
        let objectives: Vec<_> = starts.iter().map(|&(goal, _)| frame.objective(goal)).collect();
        let forms: Vec<_> = objectives.iter().map(|(form, _)| &**form).collect();
        let lanes = |axis: usize| std::array::from_fn(|lane| starts[lane.min(starts.len() - 1)].1[axis].into());
        let mut points: Vec<Lanes> = (0..skeleton.inputs()).map(lanes).collect();
        let mut strides = vec![[Stride { share, last_slope: 0.0 }; LANES]; points.len()];
        let mut best = vec![(f64::NEG_INFINITY, Vec::new()); starts.len()];
        for index in 0..steps {
            budget.check_time()?;
            let evaluation = skeleton.evaluate(&points);
            let slopes = skeleton.gradient(&evaluation, &forms);
            for (lane, (form, sign)) in objectives.iter().enumerate() {
                let value = sign * evaluation.of(form)[lane];
                if index == 0 || value > best[lane].0 {
                    best[lane] = (value, points.iter().map(|lanes| lanes[lane]).collect());
                }
                for (axis, (point, strides)) in points.iter_mut().zip(&mut strides).enumerate() {
                    point[lane] = strides[lane].step(point[lane], sign * slopes[axis][lane], skeleton.region[axis]);
                }
            }
        }
        Ok(frame.sample(best.into_iter().map(|(_, target)| (space.snap(&skeleton.region, target), None))))
    };
    let samples: Vec<_> = starts.par_chunks(LANES).map(climb).collect::<Result<_, Halt>>()?;
    samples.into_iter().flatten().for_each(|sample| job.offer(sample));
    Ok(())
}

/// Climbs the largest few ends on the models themselves, for when there is no skeleton.
pub(super) fn ascend(job: &mut Job, ends: usize, steps: usize) -> Result<(), Halt> {
    let space = job.space;
    for end in job.findings.ranking().into_iter().take(if space.axes.is_empty() { 0 } else { ends }) {
        job.budget.check_time()?;
        let mut point: Point = job.findings.point(end).clone();
        let mut position: Vec<f64> = point.iter().map(|&value| value.into()).collect();
        job.replay(&point);
        let mut strides = vec![Stride { share: 0.5, last_slope: 0.0 }; position.len()];
        for _ in 0..steps {
            job.budget.check_time()?;
            if job.has_failed_early() {
                return Ok(());
            }
            let slopes: Vec<_> = job.probes.par_iter().map(|probe| probe.slopes(end.class(), &space.indices)).collect();
            for (axis, value) in position.iter_mut().enumerate() {
                let slope: f64 = slopes.iter().zip(SIGNS).map(|(slopes, sign)| sign * slopes[axis]).sum();
                *value = strides[axis].step(*value, end.sign() * slope, space.whole[axis]);
            }
            point = space.snap(&space.whole, position.iter().copied());
            job.replay(&point);
        }
    }
    Ok(())
}
