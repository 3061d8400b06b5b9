//! Looks for witnesses by following gradients through a skeleton.

use rayon::prelude::*;

use crate::{
    analysis::{
        job::Job,
        merged::{Goal, MergedProblem},
        question::Point,
    },
    domain::Halt,
    heuristics,
    numeric::{Interval, LANES, Lanes},
};

/// One input on its way up. Its step, a share of its range, grows while the slope keeps its sign.
#[derive(Clone, Copy)]
struct Stride {
    share: f64,
    last_slope: f64,
}

impl Stride {
    fn step(&mut self, value: f64, slope: f64, range: Interval) -> f64 {
        let turn = slope * std::mem::replace(&mut self.last_slope, slope);
        let [shrink, grow] = heuristics::attack::STEP_FACTORS;
        if turn != 0.0 {
            self.share = (self.share * if turn < 0.0 { shrink } else { grow }).min(heuristics::attack::CLIMB.0);
        }
        if slope == 0.0 { value } else { range.nearest(value + (self.share * range.width()).copysign(slope)) }
    }
}

/// Climbs each goal from the middle of a merged problem's box.
pub fn climb(job: &mut Job, merged: &MergedProblem, goals: &[Goal]) -> Result<(), Halt> {
    let middle =
        job.task.space.snap(&merged.skeleton.region, merged.skeleton.region.iter().map(|range| range.middle()));
    climb_from(
        job,
        merged,
        &goals.iter().map(|&goal| (goal, middle.clone())).collect::<Vec<_>>(),
        heuristics::attack::CLIMB,
    )
}

/// Climbs each goal from its own point, with steps small enough to stay on a narrow peak.
pub fn polish(job: &mut Job, merged: &MergedProblem, starts: &[(Goal, Point)]) -> Result<(), Halt> {
    climb_from(job, merged, starts, heuristics::attack::POLISH)
}

/// On a skeleton, a step costs microseconds. The first moves by `share` of each axis.
fn climb_from(
    job: &mut Job,
    merged: &MergedProblem,
    starts: &[(Goal, Point)],
    (share, steps): (f64, usize),
) -> Result<(), Halt> {
    let (skeleton, space, budget) = (&merged.skeleton, job.task.space, job.task.budget);
    let climb = |starts: &[(Goal, Point)]| {
        let objectives: Vec<_> = starts.iter().map(|&(goal, _)| merged.objective(goal)).collect();
        let forms: Vec<_> = objectives.iter().map(|(form, _)| &**form).collect();
        let lanes = |axis: usize| std::array::from_fn(|lane| starts[lane.min(starts.len() - 1)].1[axis]);
        let mut points: Vec<Lanes> = (0..skeleton.inputs()).map(lanes).collect();
        let mut strides = vec![[Stride { share, last_slope: 0.0 }; LANES]; points.len()];
        let mut best = vec![(f64::NEG_INFINITY, Vec::new()); starts.len()];
        for index in 0..steps {
            budget.check_time()?;
            let evaluation = skeleton.evaluate(&points, forms.len());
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
        Ok(merged.sample(best.into_iter().map(|(_, target)| (space.snap(&skeleton.region, target), None))))
    };
    let samples: Vec<_> = starts.par_chunks(LANES).map(climb).collect::<Result<_, Halt>>()?;
    samples.into_iter().flatten().for_each(|sample| job.offer(sample));
    Ok(())
}
