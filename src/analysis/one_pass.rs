//! The methods that bound a region once: the inclusion methods of Szász and Bánhelyi (2024), and the
//! mixed-integer program. Soundness depends on the bounds, and not on what the solver claims.

use super::{
    job::{Job, Obstacle, Outcome, SIGNS, ranges_of},
    merged::{Goal, LinearProgram, MergedProblem, Models, Relus, SharedPass, inputs_at, objective},
    question::{ClassGoal, Method, Outputs},
};
use crate::{
    analysis::attack::{ascent, tournament},
    domain::{Halt, backward::Query, interval, separated, skeleton::Form, tighten::Tightening},
    heuristics,
    lp::Solver,
    numeric::Interval,
};

/// What one pass proves.
pub struct Bounds {
    pub differences: Vec<Interval>,
    /// Whether `same_class` is proved.
    keeps_class: bool,
}

pub fn run(job: &mut Job, shared: &mut SharedPass) -> Outcome {
    job.obstacle = Some(Obstacle::OnePass);
    let bounds = bound(job, shared);
    if bounds.as_ref().is_ok_and(|bounds| bounds.keeps_class) {
        job.prove_agreement();
    }
    let halt = bounds.as_ref().err().copied().or(tournament::hold(job, heuristics::attack::SHORT).err());
    let proved = bounds.map_or_else(
        |_| job.coarse_ends(|_| true),
        |bounds| job.ends().map(|end| end.of(&bounds.differences)).collect(),
    );
    job.outcome(&proved, halt)
}

pub fn bound(job: &mut Job, shared: &mut SharedPass) -> Result<Bounds, Halt> {
    match job.task.settings.method {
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

/// Bounds every goal of a merged problem with `top`.
fn bound_goals(job: &mut Job, merged: &MergedProblem, top: impl Fn(&Form, f64) -> f64) -> Bounds {
    job.sets.describe(&merged.skeleton);
    let bound = |goal: Goal| {
        let (form, sign) = merged.objective(goal);
        top(&form, sign)
    };
    let keeps_class = keeps_class(job, |goal| bound(Goal::Class(goal)));
    Bounds { differences: ranges_of(&job.ends().map(|end| bound(Goal::End(end))).collect::<Vec<_>>()), keeps_class }
}

/// Symbolic intervals and affine forms describe the same set, so one pass serves both.
fn by_forms(job: &mut Job, shared: &mut SharedPass) -> Result<Bounds, Halt> {
    let merged;
    (merged, job.variant_range) =
        MergedProblem::build(job, &job.task.space.whole, Tightening::AFFINE, Models::All, shared)?;
    Ok(bound_goals(job, &merged, |form, sign| form.range(&merged.skeleton.ranges).times(sign).high))
}

fn by_separated(job: &mut Job) -> Result<Bounds, Halt> {
    let (space, inputs) = (job.task.space, job.task.skeleton(&job.task.space.whole));
    let bands = job
        .models
        .iter()
        .map(|model| separated::bound(model.graph(), &space.image, &space.inputs, &inputs, job.task.budget));
    let bands: Vec<_> = bands.collect::<Result<_, _>>()?;
    let between =
        |[lower, upper]: &[Form; 2]| Interval::new(lower.range(&inputs.ranges).low, upper.range(&inputs.ranges).high);
    let mut ranges: Vec<Vec<_>> = bands.iter().map(|band| band.iter().map(between).collect()).collect();
    let keeps_class = keeps_class_within(job, &ranges);
    for (ranges, _) in ranges.iter_mut().zip(&job.models).filter(|(_, model)| model.compared == Outputs::Probabilities)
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
            Form::combine(&terms, &inputs.ranges)
        })),
    };
    let differences = (0..job.classes()).map(difference).collect();
    job.variant_range = ranges.pop();
    Ok(Bounds { differences, keeps_class })
}

/// The program finds each end's witness. What is proved comes from backward substitution.
fn by_program(job: &mut Job, shared: &mut SharedPass) -> Result<Bounds, Halt> {
    let merged;
    (merged, job.variant_range) = MergedProblem::build(
        job,
        &job.task.space.whole,
        Tightening {
            steps: Some(10),
            work: 1e10,
            most_units: heuristics::units::IN_A_MIXED_PROGRAM,
            largest_miss: heuristics::pairing::LARGEST_MISS,
        },
        Models::All,
        shared,
    )?;
    let (skeleton, space, budget) = (&merged.skeleton, job.task.space, job.task.budget);
    let bounds = bound_goals(job, &merged, |form, sign| {
        let tops = skeleton.upper_bounds(&[Query::new(form, sign)], 20, budget);
        tops.map_or_else(|_| form.range(&skeleton.ranges).times(sign).high, |tops| tops[0])
    });
    let program = LinearProgram::new(skeleton, &space.whole, &[], Relus::Binary);
    _ = ascent::climb(job, &merged, &job.ends().map(Goal::End).collect::<Vec<_>>());
    let (ranking, mut claimed) = (job.best_points.ranking(), 0.0f64);
    for (done, &end) in ranking.iter().enumerate() {
        let mut bound = end.of(&bounds.differences);
        if bound > job.target(end, merged.rounding_error()) && budget.check_time().is_ok() && !job.has_failed_early() {
            let share = job.task.time_left() / (ranking.len() - done) as u32;
            let costs = objective(skeleton, &skeleton.outputs[end.class()], end.sign());
            let mixed = Solver::mixed(&program.polytope, &program.binaries, share).maximise_mixed(
                &costs,
                job.task.settings.tolerance / 2.0,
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
