//! One open set of the search: how it is bounded, and how it is split.

use std::{sync::Arc, time::Duration};

use super::{
    findings::{Point, Sample},
    frame::{Cell, Frame, Goal, corner, holds},
    job::Space,
    ledger::Origin,
    relaxation::{Relaxation, inputs_at, objective},
};
use crate::{
    domain::{Answer, Budget, Curve, Effort, Halt, Plane, Query, Split, Tuning},
    lp::Solver,
    numeric::{
        Interval,
        rounding::{add_down, add_up},
    },
};

/// A part of the region, with one goal still open on it.
#[derive(Clone)]
pub(super) struct Node {
    pub goal: Goal,
    /// Proved for the goal over the set.
    pub bound: f64,
    pub frame: Arc<Frame>,
    pub part: Arc<[Interval]>,
    pub cell: Option<Arc<Cell>>,
    pub splits: Vec<Split>,
    pub warm: Arc<[f32]>,
    pub plan: Plan,
    pub origin: Origin,
}

/// What to do with a node next.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Plan {
    Bound,
    /// Halve the first of these axes, or several if there are lanes to spare.
    Cut(Vec<usize>),
    Split {
        unit: usize,
        scale: f32,
    },
    /// Restrict the skeleton to the node's box.
    Refit,
    Stuck,
}

/// What bounding some nodes gave.
#[derive(Default)]
pub(super) struct Bounded {
    /// Each node, and the bound of any part that was cut away from it.
    pub nodes: Vec<(Node, f64)>,
    pub samples: Vec<Sample>,
}

impl Node {
    pub fn new(goal: Goal, bound: f64, frame: &Arc<Frame>, part: &Arc<[Interval]>, cell: Option<Arc<Cell>>) -> Self {
        let (frame, part) = (frame.clone(), part.clone());
        Self {
            goal,
            bound,
            frame,
            part,
            cell,
            splits: Vec::new(),
            warm: Arc::default(),
            plan: Plan::Bound,
            origin: Origin::INPUT,
        }
    }

    /// What the node's cell adds to its goal.
    fn offset(&self) -> f64 {
        self.goal.offset(self.cell.as_deref())
    }

    /// Roughly, and without its frame.
    pub fn bytes(&self) -> usize {
        let part = if self.frame.skeleton.keeps_planes() { 16 * self.part.len() } else { 0 };
        2 * size_of::<Self>()
            + part
            + 12 * self.splits.len()
            + 4 * self.warm.len()
            + self.cell.as_ref().map_or(0, |cell| 16 * cell.offsets.len())
    }

    /// The nodes that replace this one under its plan. They cover it. It is cut `cuts` times at most.
    pub fn expand(mut self, space: &Space, cuts: usize, effort: Effort, budget: Budget) -> Result<Vec<Self>, Halt> {
        Ok(match std::mem::replace(&mut self.plan, Plan::Bound) {
            Plan::Bound | Plan::Stuck => vec![self],
            Plan::Cut(axes) => {
                axes.into_iter().take(cuts).fold(vec![Self { origin: Origin::INPUT, ..self }], |nodes, axis| {
                    nodes.into_iter().flat_map(|node| node.halves(space, axis)).collect()
                })
            }
            Plan::Split { unit, scale } => {
                let mut warm = self.warm.to_vec();
                warm[unit] = 0.0;
                let parent = Self { warm: warm.into(), origin: Origin::of_unit(&self.frame.skeleton, unit), ..self };
                let child = |is_on| Self {
                    splits: [&parent.splits[..], &[Split { unit: unit as u32, is_on, scale }]].concat(),
                    ..parent.clone()
                };
                vec![child(true), child(false)]
            }
            Plan::Refit => {
                let (skeleton, moved) = self.frame.skeleton.restrict(&self.part, effort, budget)?;
                // A split on a unit that is now stable is forgotten, which only makes the set larger.
                let splits = self
                    .splits
                    .iter()
                    .filter_map(|split| Some(Split { unit: moved[split.unit as usize]? as u32, ..*split }))
                    .collect();
                let warm =
                    self.warm.iter().zip(&moved).filter(|(_, moved)| moved.is_some()).map(|(&warm, _)| warm).collect();
                vec![Self { frame: Arc::new(self.frame.around(skeleton)), splits, warm, ..self }]
            }
        })
    }

    pub fn halves(self, space: &Space, axis: usize) -> Vec<Self> {
        let Some(halves) = space.halves(axis, self.part[axis]) else { return vec![self] };
        let half = |range: Interval| {
            let mut part = self.part.to_vec();
            part[axis] = range;
            Self { part: part.into(), ..self.clone() }
        };
        halves.map(half).into()
    }

    /// Cuts away the part of the box where the plane is below `level`, and says whether it did.
    fn clip(&mut self, space: &Space, plane: &Plane, level: f64) -> bool {
        let excess = add_up(add_up(plane.top, self.offset()), -level);
        let mut part = self.part.to_vec();
        for ((range, &slope), axis) in part.iter_mut().zip(&plane.slopes).zip(&space.axes) {
            let kept = (excess / slope.abs()).next_up();
            if kept < 0.9 * range.width() {
                let near = if slope > 0.0 {
                    Interval::new(add_down(range.high, -kept), range.high)
                } else {
                    Interval::new(range.low, add_up(range.low, kept))
                };
                *range = axis.shrink(near);
            }
        }
        let has_cut = part[..] != self.part[..];
        if has_cut {
            self.part = part.into();
        }
        has_cut
    }

    fn choose_plan(&self, space: &Space, answer: &Answer) -> Plan {
        let skeleton = &self.frame.skeleton;
        let (mut unstable, mut kinked, mut curved, mut best) = (0, 0.0, 0.0, None);
        let score = |unit: usize| answer.blame[unit].actual + tune("POT", 0.1) as f32 * answer.blame[unit].potential;
        for unit in (0..answer.blame.len()).filter(|&unit| answer.blame[unit].is_unstable) {
            unstable += 1;
            if skeleton.units[unit].curve != Curve::Relu {
                curved += score(unit);
            } else {
                kinked += score(unit);
                best = best.filter(|&best| score(best) >= score(unit)).or(Some(unit));
            }
        }
        let split = best.map(|unit| {
            let usual = answer.blame.iter().map(|blame| blame.weight.abs()).sum::<f32>() / answer.blame.len() as f32;
            Plan::Split { unit, scale: answer.blame[unit].weight.abs().max(0.1 * usual) }
        });
        if !skeleton.keeps_planes() {
            return split.filter(|_| kinked >= 0.01 * curved).unwrap_or(Plan::Stuck);
        }
        let shrinkage = shrinkage(&skeleton.region, &self.part);
        let is_stale = self.part[..] != skeleton.region[..];
        let few = space.axes.len() > 1 && unstable <= 8 + space.axes.len() && !space.has_levels();
        let many_inputs = space.axes.len() > tune("DMAX", 20.0) as usize && unstable > 0;
        if is_stale && ((unstable + self.splits.len()) as f64) < tune("REFIT", 0.4) * skeleton.units.len() as f64
            || shrinkage < 0.5 && curved > kinked
            || shrinkage < 0.1
        {
            return Plan::Refit;
        }
        if let Some(split) = split.clone().filter(|_| (few || many_inputs) && kinked > curved) {
            return split;
        }
        match self.rank_axes(space, answer) {
            axes if !axes.is_empty() => Plan::Cut(axes),
            _ if is_stale => Plan::Refit,
            _ => split.unwrap_or(Plan::Stuck),
        }
    }

    /// The axes to halve next, best first. Each unit's looseness is shared among the axes that move it.
    fn rank_axes(&self, space: &Space, answer: &Answer) -> Vec<usize> {
        let widths: Vec<_> = self.part.iter().map(|range| range.width()).collect();
        let (mut scores, mut moves) = (vec![0.0; widths.len()], vec![0.0; widths.len()]);
        for ([above, below], blame) in
            self.frame.skeleton.planes().zip(&answer.blame).filter(|(_, blame)| blame.is_unstable)
        {
            (0..widths.len())
                .for_each(|axis| moves[axis] = (above.slopes[axis].abs() + below.slopes[axis].abs()) * widths[axis]);
            let share =
                f64::from(blame.actual + 0.3 * blame.potential) / (moves.iter().sum::<f64>() + f64::MIN_POSITIVE);
            scores.iter_mut().zip(&moves).for_each(|(score, moved)| *score += share * moved);
        }
        for (axis, score) in scores.iter_mut().enumerate() {
            let spread = widths[axis] / space.whole[axis].width();
            *score += tune("SLOPE", 0.1) * answer.plane.slopes[axis].abs() * widths[axis] + 1e-15 * spread;
            if space.halves(axis, self.part[axis]).is_none() {
                *score = 0.0;
            }
        }
        let next = |_| {
            let axis = super::probe::top_class(scores.iter().copied());
            (*scores.get(axis)? > 0.0).then(|| (scores[axis] /= 2.0, axis).1)
        };
        (0..3).map_while(next).collect()
    }

    /// Whether a linear program is worth its cost: it is exact where gradient steps are not.
    fn wants_program(&self, answer: &Answer) -> bool {
        let skeleton = &self.frame.skeleton;
        let is_linear = !answer.blame.iter().any(|blame| blame.is_unstable);
        !self.splits.is_empty() && (skeleton.work() < 1500 || is_linear && skeleton.work() < 200_000)
    }
}

pub(super) fn tune(name: &str, default: f64) -> f64 {
    crate::domain::tune(name, default)
}

/// The mean share of each axis of `whole` that `part` keeps.
fn shrinkage(whole: &[Interval], part: &[Interval]) -> f64 {
    let shares = whole
        .iter()
        .zip(part)
        .filter(|(whole, _)| whole.width() > 0.0)
        .map(|(whole, part)| part.width() / whole.width());
    let (count, sum) = shares.fold((0.0, 0.0), |(count, sum), share| (count + 1.0, sum + share));
    if count == 0.0 { 1.0 } else { sum / count }
}

/// Bounds up to a batch of nodes of one frame, each against the level below which it is done.
pub(super) fn bound_batch(batch: Vec<(Node, f64)>, space: &Space) -> Bounded {
    let frame = batch[0].0.frame.clone();
    let skeleton = &frame.skeleton;
    let objectives: Vec<_> = batch.iter().map(|(node, _)| frame.objective(node.goal)).collect();
    let queries: Vec<_> = (batch.iter().zip(&objectives))
        .map(|((node, level), (form, sign))| {
            let part = (node.part[..] != skeleton.region[..]).then_some(&node.part[..]);
            Query {
                form,
                sign: *sign,
                part,
                splits: &node.splits,
                warm: &node.warm,
                enough: add_down(*level, -node.offset()),
            }
        })
        .collect();
    let is_root = batch.iter().all(|(node, _)| node.warm.is_empty() && node.cell.is_none());
    let tuning = if is_root {
        Tuning::thorough(tune("RSTEPS", 40.0) as usize)
    } else {
        Tuning {
            steps: tune("STEPS", 8.0) as usize,
            first_rate: tune("R0", 0.3),
            last_rate: tune("R1", 0.05),
            is_detailed: true,
        }
    };
    let answers = skeleton.maximise(&queries, tuning);
    let (mut nodes, mut points) = (Vec::new(), Vec::<(Point, _)>::new());
    for (((mut node, level), answer), (form, sign)) in batch.into_iter().zip(answers).zip(&objectives) {
        let (offset, mut clipped) = (node.offset(), f64::NEG_INFINITY);
        node.bound = node.bound.min(add_up(answer.plane.top, offset));
        if node.bound > level && !answer.blame.is_empty() {
            let mut targets = vec![answer.point.clone(), corner(&node.part, &answer.plane.slopes).collect()];
            if node.wants_program(&answer) {
                let relaxation = Relaxation::new(skeleton, &node.part, &node.splits, false);
                let solution = Solver::new(&relaxation.polytope, Duration::from_millis(500))
                    .maximise(&objective(skeleton, form, *sign));
                node.bound = node.bound.min(add_up(add_up(solution.bound, form.slop), offset));
                targets.extend(solution.point.map(|columns| inputs_at(skeleton, &columns).collect()));
            }
            let snapped = targets.into_iter().map(|target| space.snap(&node.part, target));
            // Another cell's point would be read with this cell's codes.
            points.extend(
                snapped
                    .filter(|point| node.cell.is_none() || holds(&node.part, point))
                    .map(|point| (point, node.cell.clone())),
            );
            if skeleton.keeps_planes() && node.clip(space, &answer.plane, level) {
                clipped = level.min(node.bound);
            }
            node.plan = node.choose_plan(space, &answer);
            node.warm = answer.parameters.into();
        } else {
            node.plan = Plan::Stuck;
        }
        nodes.push((node, clipped));
    }
    Bounded { nodes, samples: frame.sample(points) }
}
