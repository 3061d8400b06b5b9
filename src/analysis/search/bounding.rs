//! Bounds subproblems, tries the points that their bounds suggest, and decides how to split each.

use std::{cell::LazyCell, sync::Arc};

use rayon::prelude::*;

use super::{
    branching::{choose_input_split, choose_relu_split, has_few_relus, split_at_once},
    subproblem::{Decision, OpenGoal, Subproblem},
};
use crate::{
    analysis::{
        job::Sample,
        merged::{Cell, Goal, LinearProgram, MergedProblem, Relus, SOLVER_TIME, inputs_at, objective},
        question::{Point, Space, corner, holds},
    },
    domain::{
        Budget, Halt,
        backward::{Answer, BranchingScore, Query, Tuning},
        skeleton::Plane,
    },
    heuristics::{self, Shortcut},
    lp::Solver,
    numeric::{
        Interval, LANES,
        rounding::{add_down, add_up},
    },
};

/// What bounding some subproblems gave.
#[derive(Default)]
pub struct Bounded {
    pub subproblems: Vec<Subproblem>,
    /// The bounds of goals on parts that were clipped away.
    pub clipped: Vec<(Goal, f64)>,
    pub samples: Vec<Sample>,
}

pub struct Bounder<'a> {
    pub space: &'a Space,
    /// The bound at which a goal needs no more work.
    pub level: &'a (dyn Fn(Goal) -> f64 + Sync),
    pub budget: Budget<'a>,
}

impl Bounder<'_> {
    /// The subproblems have one merged problem.
    pub fn bound(&self, subproblems: Vec<Subproblem>) -> Result<Bounded, Halt> {
        let (merged, mut bounded, mut points) = (subproblems[0].merged.clone(), Bounded::default(), Vec::new());
        let mut tuned = Vec::new();
        for mut subproblem in subproblems {
            let at_once = split_at_once(self.space, &subproblem);
            let hints = std::mem::take(&mut subproblem.hints).into_iter().zip(&subproblem.goals);
            let hints = hints.filter(|(_, open)| self.is_open(open)).map(|(hint, _)| hint).collect();
            points.extend(self.snapped(&subproblem, hints));
            match at_once {
                _ if !self.has_open_goal(&subproblem) => {
                    bounded.subproblems.push(Subproblem { decision: Decision::Stuck, ..subproblem })
                }
                Some(decision) => bounded.subproblems.push(Subproblem { decision, ..subproblem }),
                None => tuned.push(subproblem),
            }
        }
        let mut answers = self.answer(&merged, &tuned)?.into_iter();
        for subproblem in tuned {
            let answers = answers.by_ref().take(subproblem.goals.len()).collect();
            let successors = self.conclude(subproblem, answers, &mut points, &mut bounded.clipped);
            bounded.subproblems.extend(successors);
        }
        bounded.samples = merged.sample(points);
        Ok(bounded)
    }

    fn has_open_goal(&self, subproblem: &Subproblem) -> bool {
        subproblem.goals.iter().any(|open| self.is_open(open))
    }

    fn is_open(&self, open: &OpenGoal) -> bool {
        open.bound > (self.level)(open.goal)
    }

    /// Inputs of the set near these targets, each with the subproblem's cell.
    fn snapped(
        &self,
        subproblem: &Subproblem,
        targets: Vec<Vec<f64>>,
    ) -> impl Iterator<Item = (Point, Option<Arc<Cell>>)> {
        let (centre, cuboid) = (&subproblem.merged.skeleton.centre, LazyCell::new(|| subproblem.cuboid()));
        let is_inside = move |point: &Point| subproblem.slabs.iter().all(|slab| slab.holds(centre, point));
        let snapped = targets.into_iter().filter_map(move |target| {
            Some(self.space.snap(&subproblem.part, target.iter().copied())).filter(is_inside).or_else(|| {
                let middle = cuboid.as_ref()?.middle();
                let moved = |share: f64| {
                    let inputs = target.iter().zip(centre).zip(middle);
                    self.space
                        .snap(&subproblem.part, inputs.map(|((x, centre), middle)| x + share * (centre + middle - x)))
                };
                heuristics::corners::INSETS.into_iter().map(moved).find(is_inside)
            })
        });
        // Another cell's point would be read with this cell's codes.
        let own = snapped.filter(|point| subproblem.cell.is_none() || holds(&subproblem.part, point));
        own.map(|point| (point, subproblem.cell.clone()))
    }

    /// Bounds each goal of each subproblem, with tuned slopes.
    fn answer(&self, merged: &MergedProblem, subproblems: &[Subproblem]) -> Result<Vec<Answer>, Halt> {
        let lanes: Vec<_> = subproblems
            .iter()
            .flat_map(|subproblem| subproblem.goals.iter().map(move |open| (subproblem, open)))
            .collect();
        let is_warm = lanes.iter().all(|(subproblem, open)| !subproblem.splits.is_empty() && !open.warm.is_empty());
        let tuning = if is_warm {
            Tuning::WARM
        } else {
            Tuning::thorough(heuristics::branching::COLD_STEPS[merged.depth.min(1)])
        };
        let answer = |lanes: &[(&Subproblem, &OpenGoal)]| {
            self.budget.check_time()?;
            let objectives: Vec<_> = lanes.iter().map(|(_, open)| merged.objective(open.goal)).collect();
            let queries = lanes.iter().zip(&objectives).map(|((subproblem, open), (form, sign))| {
                let enough = add_down((self.level)(open.goal), -open.goal.offset(subproblem.cell.as_deref()));
                Query {
                    form,
                    sign: *sign,
                    part: Some(&subproblem.part),
                    splits: &subproblem.splits,
                    warm: &open.warm,
                    enough,
                }
            });
            Ok(merged.skeleton.maximise(&queries.collect::<Vec<_>>(), tuning))
        };
        let answers: Vec<_> = lanes.par_chunks(LANES).map(answer).collect::<Result<_, Halt>>()?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Takes in the answers for a subproblem's goals. A goal that is best split on a ReLU leaves the others.
    fn conclude(
        &self,
        mut subproblem: Subproblem,
        answers: Vec<Answer>,
        points: &mut Vec<(Point, Option<Arc<Cell>>)>,
        clipped: &mut Vec<(Goal, f64)>,
    ) -> Vec<Subproblem> {
        let (merged, mut successors) = (subproblem.merged.clone(), Vec::new());
        let (mut done, mut staying, mut staying_answers) = (Vec::new(), Vec::new(), Vec::new());
        for (mut open, mut answer) in std::mem::take(&mut subproblem.goals).into_iter().zip(answers) {
            let offset = open.goal.offset(subproblem.cell.as_deref());
            open.bound = open.bound.min(add_up(answer.plane.top, offset));
            if open.bound <= (self.level)(open.goal) {
                done.push(open);
                continue;
            }
            let mut targets =
                vec![std::mem::take(&mut answer.point), corner(&subproblem.part, &answer.plane.slopes).collect()];
            if wants_program(&subproblem, &answer.scores, open.bound - (self.level)(open.goal))
                && self.budget.check_time().is_ok()
            {
                let (skeleton, (form, sign)) = (&merged.skeleton, merged.objective(open.goal));
                let program = LinearProgram::new(skeleton, &subproblem.part, &subproblem.splits, Relus::Relaxed);
                let solution = Solver::new(&program.polytope, SOLVER_TIME).maximise(&objective(skeleton, &form, sign));
                open.bound = open.bound.min(add_up(add_up(solution.bound, form.error), offset));
                targets.extend(solution.point.map(|columns| inputs_at(skeleton, &columns).collect()));
            }
            points.extend(self.snapped(&subproblem, targets));
            open.warm = std::mem::take(&mut answer.parameters).into();
            match choose_relu_split(
                self.space,
                &subproblem,
                &answer.scores,
                answer.plane.top + offset - (self.level)(open.goal),
            ) {
                Some(decision) => successors.push(subproblem.with(vec![open], decision)),
                None => {
                    staying.push(open);
                    staying_answers.push(answer);
                }
            }
        }

        if !staying.is_empty() {
            let kept = staying
                .iter()
                .zip(&staying_answers)
                .map(|(open, answer)| self.clip(&subproblem, open.goal, &answer.plane));
            let part = kept.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.hull(b)).collect()).unwrap_or_default();
            // A cuboid that a box has clipped is a cuboid no more.
            let keeps_shape = !subproblem.slabs.is_empty() && merged.skeleton.has_few_corners();
            if part[..] != subproblem.part[..]
                && !keeps_shape
                && merged.skeleton.shortcuts.allows(Shortcut::BoxClipping)
            {
                merged.skeleton.shortcuts.note(Shortcut::BoxClipping);
                clipped.extend(staying.iter().map(|open| (open.goal, open.bound.min((self.level)(open.goal)))));
                subproblem.part = part.into();
            }
            successors.push(subproblem.with(staying, choose_input_split(self.space, &subproblem, &staying_answers)));
        }
        // Closed goals ride along, to be settled with the rest.
        match successors.first_mut() {
            Some(first) => first.goals.extend(done),
            None => successors.push(subproblem.with(done, Decision::Stuck)),
        }
        successors
    }

    /// The part of the subproblem's box where a plane is above the goal's level.
    fn clip(&self, subproblem: &Subproblem, goal: Goal, plane: &Plane) -> Vec<Interval> {
        let excess = add_up(add_up(plane.top, goal.offset(subproblem.cell.as_deref())), -(self.level)(goal));
        let ranges = subproblem.part.iter().zip(&plane.slopes).zip(&self.space.axes).map(|((&range, &slope), axis)| {
            let kept = (excess / slope.abs()).next_up();
            match kept < heuristics::branching::CLIP_BELOW * range.width() {
                true if slope > 0.0 => axis.shrink(Interval::new(add_down(range.high, -kept), range.high)),
                true => axis.shrink(Interval::new(range.low, add_up(range.low, kept))),
                false => range,
            }
        });
        ranges.collect()
    }
}

/// Whether a linear program is worth its cost. It is exact where gradient steps are not, which
/// matters once the relaxations left cannot explain how far the bound is from its level.
fn wants_program(subproblem: &Subproblem, scores: &[BranchingScore], excess: f64) -> bool {
    let (skeleton, explained) =
        (&subproblem.merged.skeleton, scores.iter().map(|scores| f64::from(scores.actual)).sum::<f64>());
    let is_worth = match has_few_relus(skeleton, scores) {
        true => excess > explained || skeleton.work() < heuristics::programs::ALWAYS_BELOW,
        false => {
            excess > heuristics::programs::UNEXPLAINED_FACTOR * explained
                && skeleton.inputs() <= heuristics::inputs::MOST_FOR_INPUT_SPLITS
        }
    };
    is_worth && !subproblem.splits.is_empty() && skeleton.work() < heuristics::programs::NEVER_FROM
}
