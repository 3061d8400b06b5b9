//! Bounds nodes, tries the points that their bounds suggest, and plans how to split each.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    findings::{Point, Sample},
    frame::{Cell, Goal, corner, holds},
    node::{Node, Open, Plan},
    relaxation::{Relaxation, SOLVER_TIME, inputs_at, objective},
    space::Space,
};
use crate::{
    domain::{Answer, Blame, Budget, Curve, Halt, Plane, Query, Skeleton, Split, Tuning, Unit},
    eval::top_class,
    lp::Solver,
    numeric::{
        Interval, LANES,
        rounding::{add_down, add_up},
    },
};

/// With more free inputs than this, halving one gains less than splitting a ReLU.
const MOST_CUT_INPUTS: usize = 20;
const FEW_RELUS: usize = 10;

/// What bounding some nodes gave.
#[derive(Default)]
pub(super) struct Bounded {
    pub nodes: Vec<Node>,
    /// The bounds of goals on parts that were cut away.
    pub clipped: Vec<(Goal, f64)>,
    pub samples: Vec<Sample>,
}

pub(super) struct Bounder<'a> {
    pub space: &'a Space,
    /// The bound at which a goal needs no more work.
    pub level: &'a (dyn Fn(Goal) -> f64 + Sync),
    pub budget: Budget<'a>,
}

impl Bounder<'_> {
    /// The nodes have one frame.
    pub fn bound(&self, nodes: Vec<Node>) -> Result<Bounded, Halt> {
        let frame = nodes[0].frame.clone();
        let lanes: Vec<_> = nodes.iter().flat_map(|node| node.goals.iter().map(move |open| (node, open))).collect();
        let is_warm = lanes.iter().all(|(node, open)| !node.splits.is_empty() && !open.warm.is_empty());
        let tuning = if is_warm { Tuning::WARM } else { Tuning::thorough(if frame.depth == 0 { 20 } else { 10 }) };
        let answer = |lanes: &[(&Node, &Open)]| {
            self.budget.check_time()?;
            let objectives: Vec<_> = lanes.iter().map(|(_, open)| frame.objective(open.goal)).collect();
            let queries = lanes.iter().zip(&objectives).map(|((node, open), (form, sign))| {
                let enough = add_down((self.level)(open.goal), -open.goal.offset(node.cell.as_deref()));
                Query { form, sign: *sign, part: Some(&node.part), splits: &node.splits, warm: &open.warm, enough }
            });
            Ok(frame.skeleton.maximise(&queries.collect::<Vec<_>>(), tuning))
        };
        let answers: Vec<_> = lanes.par_chunks(LANES).map(answer).collect::<Result<_, Halt>>()?;
        let (mut answers, mut bounded, mut points) = (answers.into_iter().flatten(), Bounded::default(), Vec::new());
        for node in nodes {
            let answers = answers.by_ref().take(node.goals.len()).collect();
            let parted = self.conclude(node, answers, &mut points, &mut bounded.clipped);
            bounded.nodes.extend(parted);
        }
        bounded.samples = frame.sample(points);
        Ok(bounded)
    }

    /// Takes in the answers for a node's goals. A goal that is best split on a ReLU leaves the others.
    fn conclude(
        &self,
        mut node: Node,
        answers: Vec<Answer>,
        points: &mut Vec<(Point, Option<Arc<Cell>>)>,
        clipped: &mut Vec<(Goal, f64)>,
    ) -> Vec<Node> {
        let (frame, mut parted) = (node.frame.clone(), Vec::new());
        let (mut done, mut staying, mut staying_answers) = (Vec::new(), Vec::new(), Vec::new());
        for (mut open, mut answer) in std::mem::take(&mut node.goals).into_iter().zip(answers) {
            let offset = open.goal.offset(node.cell.as_deref());
            open.bound = open.bound.min(add_up(answer.plane.top, offset));
            if open.bound <= (self.level)(open.goal) {
                done.push(open);
                continue;
            }
            let mut targets =
                vec![std::mem::take(&mut answer.point), corner(&node.part, &answer.plane.slopes).collect()];
            if wants_program(&node, &answer.blame, open.bound - (self.level)(open.goal))
                && self.budget.check_time().is_ok()
            {
                let (skeleton, (form, sign)) = (&frame.skeleton, frame.objective(open.goal));
                let relaxation = Relaxation::new(skeleton, &node.part, &node.splits, false);
                let solution =
                    Solver::new(&relaxation.polytope, SOLVER_TIME).maximise(&objective(skeleton, &form, sign));
                open.bound = open.bound.min(add_up(add_up(solution.bound, form.slop), offset));
                targets.extend(solution.point.map(|columns| inputs_at(skeleton, &columns).collect()));
            }
            let snapped = targets.into_iter().map(|target| self.space.snap(&node.part, target));
            // Another cell's point would be read with this cell's codes.
            points.extend(
                snapped
                    .filter(|point| node.cell.is_none() || holds(&node.part, point))
                    .map(|point| (point, node.cell.clone())),
            );
            open.warm = std::mem::take(&mut answer.parameters).into();
            match self.plan_split(&node, &answer.blame, answer.plane.top + offset - (self.level)(open.goal)) {
                Some(plan) => parted.push(node.with(vec![open], plan)),
                None => {
                    staying.push(open);
                    staying_answers.push(answer);
                }
            }
        }

        if !staying.is_empty() {
            let kept =
                staying.iter().zip(&staying_answers).map(|(open, answer)| self.clip(&node, open.goal, &answer.plane));
            let part = kept.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.hull(b)).collect()).unwrap_or_default();
            if part[..] != node.part[..] {
                clipped.extend(staying.iter().map(|open| (open.goal, open.bound.min((self.level)(open.goal)))));
                node.part = part.into();
            }
            parted.push(node.with(staying, self.plan_cut(&node, &staying_answers)));
        }
        // Closed goals ride along, to be settled with the rest.
        match parted.first_mut() {
            Some(first) => first.goals.extend(done),
            None => parted.push(node.with(done, Plan::Stuck)),
        }
        parted
    }

    /// The part of the node's box where a plane is above the goal's level.
    fn clip(&self, node: &Node, goal: Goal, plane: &Plane) -> Vec<Interval> {
        let excess = add_up(add_up(plane.top, goal.offset(node.cell.as_deref())), -(self.level)(goal));
        let ranges = node.part.iter().zip(&plane.slopes).zip(&self.space.axes).map(|((&range, &slope), axis)| {
            let kept = (excess / slope.abs()).next_up();
            match kept < 0.9 * range.width() {
                true if slope > 0.0 => axis.shrink(Interval::new(add_down(range.high, -kept), range.high)),
                true => axis.shrink(Interval::new(range.low, add_up(range.low, kept))),
                false => range,
            }
        });
        ranges.collect()
    }

    /// A plan for one goal alone, or none if it should stay for a cut.
    fn plan_split(&self, node: &Node, blame: &[Blame], excess: f64) -> Option<Plan> {
        let units = &node.frame.skeleton.units;
        let score = |unit: usize| blame[unit].actual + 0.1 * blame[unit].potential;
        let unstable = (0..blame.len()).filter(|&unit| blame[unit].is_unstable);
        let (relus, curves): (Vec<_>, Vec<_>) = unstable.partition(|&unit| units[unit].curve == Curve::Relu);
        let [kinked, curved] = [&relus, &curves].map(|units| units.iter().map(|&unit| score(unit)).sum::<f32>());
        let usual = blame.iter().map(|blame| blame.weight.abs()).sum::<f32>() / blame.len() as f32;
        let is_few = has_few_relus(&node.frame.skeleton, blame);
        let top = heaviest(&relus, if is_few { 1 } else { 3 }, score);
        let split =
            |unit: &usize| Split { unit: *unit as u32, is_on: true, scale: blame[*unit].weight.abs().max(0.1 * usual) };
        let split = (!top.is_empty()).then(|| {
            Plan::Split(std::array::from_fn(|rank| {
                top.get(rank).filter(|&&unit| rank == 0 || score(unit) >= 0.02 * score(top[0])).map(split)
            }))
        });
        let inputs = self.space.axes.len();
        if inputs > MOST_CUT_INPUTS && !self.space.has_levels() {
            return split.filter(|_| kinked >= 0.01 * curved).or((inputs > 4 * MOST_CUT_INPUTS).then_some(Plan::Stuck));
        }

        // On a lattice or a line, cuts alone come to an end.
        let needs_splits = inputs > 1 && !self.space.has_levels();
        // Splits are far cheaper than cuts, but each removes the looseness of one unit alone. They
        // take over once a few would do: more where cuts cost more and gain less, or where they have begun.
        let worth = (((units.len() as f64).log2() - 3.0) * (inputs as f64 / 12.0).min(1.0)).max(1.0);
        let count = (worth * if node.splits.is_empty() { 1.0 } else { 2.5 }) as usize;
        let actual = |unit: usize| blame[unit].actual;
        let heavy: f32 = heaviest(&relus, count, actual).into_iter().map(actual).sum();
        // A few units can also hold nearly all of it, as those of a narrow spike do.
        let is_near = excess < heavy.into() || heavy > 0.8 * relus.iter().copied().map(actual).sum::<f32>();
        split.filter(|_| {
            kinked >= curved && needs_splits && (is_few || is_near && (node.splits.len() as f64) < 4.0 * worth)
        })
    }

    /// Each unit's looseness is shared among the axes that move it, and the heaviest axis is cut.
    fn plan_cut(&self, node: &Node, answers: &[Answer]) -> Plan {
        let skeleton = &node.frame.skeleton;
        let widths: Vec<_> = node.part.iter().map(|range| range.width()).collect();
        let kept: f64 = widths
            .iter()
            .zip(&skeleton.region)
            .filter(|(_, whole)| whole.width() > 0.0)
            .map(|(width, whole)| width / whole.width())
            .product();
        let mut scores: Vec<_> =
            widths.iter().zip(&self.space.whole).map(|(width, whole)| 1e-18 * width / whole.width()).collect();
        let directions =
            if node.cell.is_none() && skeleton.units.len() >= 60 { &node.frame.principal[..] } else { &[] };
        let (mut slices, mut alongs) = (vec![0.0; directions.len()], vec![0.0; directions.len()]);
        for unit in 0..skeleton.units.len() {
            let weight: f32 =
                answers.iter().map(|answer| answer.blame[unit].actual + 0.3 * answer.blame[unit].potential).sum();
            let (mut sum, mut squares) = (f64::MIN_POSITIVE, f64::MIN_POSITIVE);
            alongs.fill(0.0);
            for (axis, slope) in skeleton.input_slopes(unit) {
                let moved = slope * widths[axis];
                (sum, squares) = (sum + moved.abs(), squares + moved * moved);
                alongs
                    .iter_mut()
                    .zip(directions)
                    .for_each(|(along, slab)| *along += moved * slab.direction[axis] * widths[axis]);
            }
            skeleton
                .input_slopes(unit)
                .for_each(|(axis, slope)| scores[axis] += f64::from(weight) * slope.abs() * widths[axis] / sum);
            slices
                .iter_mut()
                .zip(&alongs)
                .for_each(|(slice, along)| *slice += f64::from(weight) * along.abs() / squares.sqrt());
        }
        for (index, (slice, slab)) in slices.iter_mut().zip(directions).enumerate() {
            // A slice gains with the cosine of each unit's angle to it, and less as its slab narrows.
            let spans = || slab.direction.iter().zip(&widths).map(|(along, width)| along.abs() * width);
            let share = node.extent(index).width() / spans().sum::<f64>();
            *slice *= share / spans().map(|span| span * span).sum::<f64>().sqrt();
        }
        let slice = top_class(slices.iter().copied());
        for (axis, score) in scores.iter_mut().enumerate() {
            *score += 0.1 * widths[axis] * answers.iter().map(|answer| answer.plane.slopes[axis].abs()).sum::<f64>();
            if !self.space.can_halve(axis, node.part[axis]) {
                *score = f64::NEG_INFINITY;
            }
        }
        // A linear goal's bound is exact already, and only the spacing of `f32` keeps it open.
        let is_exact = skeleton.units.is_empty() && node.slabs.is_empty() && !self.space.has_levels();
        match top_class(scores.iter().copied()) {
            _ if is_exact => Plan::Stuck,
            axis if slices.get(slice).is_some_and(|&score| score > scores[axis].max(0.0)) => Plan::Slice(slice),
            axis if kept > 0.25 && scores.get(axis).is_some_and(|&score| score >= 0.0) => Plan::Cut(axis),
            _ if node.part[..] != skeleton.region[..] => Plan::Refit,
            _ => Plan::Stuck,
        }
    }
}

/// The units with the highest scores, best first.
fn heaviest(units: &[usize], count: usize, score: impl Fn(usize) -> f32) -> Vec<usize> {
    let (mut units, falling) = (units.to_vec(), |&a: &usize, &b: &usize| score(b).total_cmp(&score(a)));
    if count < units.len() {
        units.select_nth_unstable_by(count, falling);
        units.truncate(count);
    }
    units.sort_by(falling);
    units
}

/// Whether so few ReLUs are left that trying both sides of each is quick, and exact.
fn has_few_relus(skeleton: &Skeleton, blame: &[Blame]) -> bool {
    let counts =
        |(unit, blame): &(&Unit, &Blame)| blame.is_unstable && unit.curve == Curve::Relu && unit.twin.is_none();
    skeleton.units.iter().zip(blame).filter(counts).nth(FEW_RELUS).is_none()
}

/// Whether a linear program is worth its cost. It is exact where gradient steps are not, which
/// matters once the relaxations left cannot explain how far the bound is from its level.
fn wants_program(node: &Node, blame: &[Blame], excess: f64) -> bool {
    let (skeleton, explained) = (&node.frame.skeleton, blame.iter().map(|blame| f64::from(blame.actual)).sum::<f64>());
    let is_worth = match has_few_relus(skeleton, blame) {
        true => excess > explained || skeleton.work() < 300,
        false => excess > 20.0 * explained && skeleton.inputs() <= MOST_CUT_INPUTS,
    };
    is_worth && !node.splits.is_empty() && skeleton.work() < 200_000
}
