//! The methods that bound a region once: the inclusion methods, and the mixed-integer program.

use super::{
    Method, Obstacle, Outcome, Outputs,
    agreement::ClassGoal,
    findings::ranges_of,
    frame::{Frame, Goal, Shared},
    hunt,
    job::Job,
    probe::SIGNS,
    relaxation::{Relaxation, inputs_at, objective},
};
use crate::{
    domain::{Effort, Form, Halt, Query, Skeleton, interval, separated},
    lp::Solver,
    numeric::Interval,
};

/// What one pass proves.
pub(super) struct Bounds {
    pub differences: Vec<Interval>,
    /// Whether `same_class` is proved.
    keeps_class: bool,
}

pub(super) fn run(job: &mut Job, shared: &mut Shared) -> Outcome {
    job.obstacle = Some(Obstacle::OnePass);
    let bounds = bound(job, shared);
    if bounds.as_ref().is_ok_and(|bounds| bounds.keeps_class) {
        job.prove_agreement();
    }
    let halt = bounds.as_ref().err().copied().or(hunt::ascend(job, 2, 4).err());
    let proved = bounds.map_or_else(
        |_| job.coarse_ends(|_| true),
        |bounds| job.ends().map(|end| end.of(&bounds.differences)).collect(),
    );
    job.outcome(&proved, halt)
}

pub(super) fn bound(job: &mut Job, shared: &mut Shared) -> Result<Bounds, Halt> {
    match job.settings.method {
        Method::Separated => by_separated(job),
        Method::Milp => by_program(job, shared),
        Method::Symbolic | Method::Affine | Method::AffineInterval => by_forms(job, shared),
        Method::Interval | Method::Auto | Method::Star => {
            let keeps_class =
                job.wants_agreement() && keeps_class_within(job, &[0, 1].map(|side| job.coarse_logits(side)));
            Ok(Bounds { differences: ranges_of(&job.coarse_ends(|_| true)), keeps_class })
        }
    }
}

/// Whether `bound` proves the class goals that suit the image.
fn keeps_class(job: &Job, bound: impl Fn(ClassGoal) -> f64) -> bool {
    job.wants_agreement() && job.rule.goals(job.home_logits()).into_iter().all(|goal| job.rule.is_proved(goal, &bound))
}

fn keeps_class_within(job: &Job, logits: &[Vec<Interval>]) -> bool {
    keeps_class(job, |goal| goal.bound(|side, class| Some(logits[side][class])))
}

/// Bounds every goal of a frame with `top`.
fn bound_goals(job: &mut Job, frame: &Frame, top: impl Fn(&Form, f64) -> f64) -> Bounds {
    job.ledger.describe(&frame.skeleton);
    let bound = |goal: Goal| {
        let (form, sign) = frame.objective(goal);
        top(&form, sign)
    };
    let keeps_class = keeps_class(job, |goal| bound(Goal::Class(goal)));
    Bounds { differences: ranges_of(&job.ends().map(|end| bound(Goal::End(end))).collect::<Vec<_>>()), keeps_class }
}

/// Symbolic intervals and affine forms describe the same set, so one pass serves both.
fn by_forms(job: &mut Job, shared: &mut Shared) -> Result<Bounds, Halt> {
    let frame;
    (frame, job.variant_range) = Frame::build(job, &job.space.whole, Effort::AFFINE, true, shared)?;
    Ok(bound_goals(job, &frame, |form, sign| form.range(&frame.skeleton.ranges).times(sign).high))
}

fn by_separated(job: &mut Job) -> Result<Bounds, Halt> {
    let (space, frame) = (job.space, Skeleton::new(job.space.centre.clone(), job.space.whole.clone()));
    let bands =
        job.probes.iter().map(|probe| separated::bound(probe.graph(), job.image, &space.indices, &frame, job.budget));
    let bands: Vec<_> = bands.collect::<Result<_, _>>()?;
    let between =
        |[lower, upper]: &[Form; 2]| Interval::new(lower.range(&frame.ranges).low, upper.range(&frame.ranges).high);
    let mut ranges: Vec<Vec<_>> = bands.iter().map(|band| band.iter().map(between).collect()).collect();
    let keeps_class = keeps_class_within(job, &ranges);
    for (ranges, _) in ranges.iter_mut().zip(&job.probes).filter(|(_, probe)| probe.compared == Outputs::Probabilities)
    {
        *ranges = interval::softmax(ranges);
    }
    let difference = |class: usize| match job.compared() {
        Outputs::Probabilities => {
            ranges.iter().zip(SIGNS).fold(Interval::point(0.0), |sum, (ranges, sign)| sum + ranges[class].times(sign))
        }
        Outputs::Logits => between(&[0, 1].map(|end| {
            let terms: Vec<_> =
                bands.iter().enumerate().map(|(side, band)| (SIGNS[side], &band[class][end ^ side])).collect();
            Form::combine(&terms, &frame.ranges)
        })),
    };
    let differences = (0..job.classes()).map(difference).collect();
    job.variant_range = ranges.pop();
    Ok(Bounds { differences, keeps_class })
}

/// The program finds each end's witness. What is proved comes from backward substitution.
fn by_program(job: &mut Job, shared: &mut Shared) -> Result<Bounds, Halt> {
    const MOST_UNITS: usize = 5000;
    let frame;
    (frame, job.variant_range) = Frame::build(
        job,
        &job.space.whole,
        Effort { steps: Some(10), work: 1e10, most_units: MOST_UNITS },
        true,
        shared,
    )?;
    let (skeleton, space, budget) = (&frame.skeleton, job.space, job.budget);
    let bounds = bound_goals(job, &frame, |form, sign| {
        let tops = skeleton.tops(&[Query::new(form, sign)], 20, budget);
        tops.map_or_else(|_| form.range(&skeleton.ranges).times(sign).high, |tops| tops[0])
    });
    let relaxation = Relaxation::new(skeleton, &space.whole, &[], true);
    _ = hunt::climb(job, &frame, &job.ends().map(Goal::End).collect::<Vec<_>>());
    let (ranking, mut claimed) = (job.findings.ranking(), 0.0f64);
    for (done, &end) in ranking.iter().enumerate() {
        let mut bound = end.of(&bounds.differences);
        if bound > job.target(end, frame.slack()) && budget.check_time().is_ok() && !job.has_failed_early() {
            let share = job.settings.time.saturating_sub(job.started.elapsed()) / (ranking.len() - done) as u32;
            let costs = objective(skeleton, &skeleton.outputs[end.class()], end.sign());
            let mixed = Solver::mixed(&relaxation.polytope, &relaxation.binaries, share).maximise_mixed(
                &costs,
                job.settings.tolerance / 2.0,
                budget.is_over,
            );
            bound = bound.min(mixed.claimed_bound);
            mixed
                .point
                .into_iter()
                .for_each(|columns| _ = job.replay(&space.snap(&space.whole, inputs_at(skeleton, &columns))));
            job.report(|job| job.ends().map(|end| end.of(&bounds.differences)).collect());
        }
        claimed = claimed.max(bound);
    }
    job.unchecked_bound = Some(claimed);
    Ok(bounds)
}
