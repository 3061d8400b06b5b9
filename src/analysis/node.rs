//! One open set of the search, and the sets that replace it.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    frame::{Cell, Frame, Goal},
    ledger::Origin,
    space::Space,
};
use crate::{
    domain::{Budget, Effort, Halt, Moved, Slab, Split},
    numeric::Interval,
};

/// A goal that a set has yet to close.
#[derive(Clone)]
pub(super) struct Open {
    pub goal: Goal,
    /// Proved for the goal over the set.
    pub bound: f64,
    /// The parameters that gave the bound, or none.
    pub warm: Arc<[f32]>,
}

impl Open {
    pub fn new(goal: Goal, bound: f64) -> Self {
        Self { goal, bound, warm: Arc::default() }
    }
}

/// A box, perhaps with some ReLUs held to one side. Goals share a node while they share its cuts,
/// because the tighter skeleton of a smaller box serves them all.
#[derive(Clone)]
pub(super) struct Node {
    /// Never empty. The first is the most urgent.
    pub goals: Vec<Open>,
    pub frame: Arc<Frame>,
    pub part: Arc<[Interval]>,
    pub slabs: Arc<[Slab]>,
    pub cell: Option<Arc<Cell>>,
    pub splits: Vec<Split>,
    pub plan: Plan,
    pub origin: Origin,
}

type Half = (Arc<[Interval]>, Arc<[Slab]>);

/// What to do with a node next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Plan {
    Bound,
    /// Restrict the skeleton to the node's box.
    Refit,
    /// Halve this axis, and restrict the skeleton to each half.
    Cut(usize),
    /// The same across one of the frame's principal directions.
    Slice(usize),
    /// Try both sides of the first of these ReLUs, or of several if there are lanes to spare.
    Split([Option<Split>; 3]),
    Stuck,
}

impl Node {
    pub fn new(goals: Vec<Open>, frame: &Arc<Frame>, part: &Arc<[Interval]>, cell: Option<Arc<Cell>>) -> Self {
        let plan = if part[..] == frame.skeleton.region[..] { Plan::Bound } else { Plan::Refit };
        Self {
            goals,
            frame: frame.clone(),
            part: part.clone(),
            slabs: frame.skeleton.slabs[..].into(),
            cell,
            splits: Vec::new(),
            plan,
            origin: Origin::INPUT,
        }
    }

    /// The same set with other goals and another plan.
    pub fn with(&self, goals: Vec<Open>, plan: Plan) -> Self {
        let (frame, part, cell, splits) =
            (self.frame.clone(), self.part.clone(), self.cell.clone(), self.splits.clone());
        Self { goals, frame, part, slabs: self.slabs.clone(), cell, splits, plan, origin: self.origin }
    }

    /// The node's extent along one of its frame's principal directions. It may be empty.
    pub fn extent(&self, direction: usize) -> Interval {
        let (whole, skeleton) = (&self.frame.principal[direction], &self.frame.skeleton);
        let cut = self.slabs.iter().find(|slab| slab.direction == whole.direction).unwrap_or(whole);
        let offsets: Vec<_> =
            self.part.iter().zip(&skeleton.centre).map(|(&range, &centre)| range - Interval::point(centre)).collect();
        cut.range.meet(Slab::across(&whole.direction, &offsets))
    }

    /// Roughly, and without its frame.
    pub fn bytes(&self) -> usize {
        let goals: usize = self.goals.iter().map(|open| size_of::<Open>() + 4 * open.warm.len()).sum();
        let part = if self.splits.is_empty() { self.part.len() } else { 0 };
        let offsets = self.cell.as_ref().map_or(0, |cell| cell.offsets.len());
        2 * size_of::<Self>()
            + goals
            + size_of::<Split>() * self.splits.len()
            + size_of::<Interval>() * (part + offsets)
    }

    /// The nodes that replace this one under its plan. Together they cover it. It is split on
    /// `depth` ReLUs at most.
    pub fn expand(&self, space: &Space, depth: usize, effort: Effort, budget: Budget) -> Result<Vec<Self>, Halt> {
        Ok(match self.plan {
            Plan::Bound | Plan::Stuck => vec![self.clone()],
            Plan::Refit => self.refit(effort, budget)?.into_iter().collect(),
            Plan::Cut(axis) => {
                let halves = space.halves(&self.part, axis).expect("a cut is planned only where there is room");
                self.refit_each(halves.map(|half| (half.into(), self.slabs.clone())), effort, budget)?
            }
            Plan::Slice(index) => {
                let (direction, extent) = (&self.frame.principal[index].direction, self.extent(index));
                let others = self.slabs.iter().filter(|slab| slab.direction != *direction).cloned();
                let half = |range| {
                    (self.part.clone(), others.clone().chain([Slab { direction: direction.clone(), range }]).collect())
                };
                self.refit_each(
                    [Interval::new(extent.low, extent.middle()), Interval::new(extent.middle(), extent.high)].map(half),
                    effort,
                    budget,
                )?
            }
            Plan::Split(splits) => {
                let splits: Vec<_> = splits.into_iter().flatten().take(depth).collect();
                let mut parent =
                    Self { origin: Origin::of_unit(&self.frame.skeleton, splits[0].unit as usize), ..self.clone() };
                for open in &mut parent.goals {
                    splits.iter().for_each(|split| Arc::make_mut(&mut open.warm)[split.unit as usize] = 0.0);
                }
                let child = |phases: usize| {
                    let new =
                        splits.iter().enumerate().map(|(bit, &split)| Split { is_on: phases >> bit & 1 == 1, ..split });
                    Self { splits: self.splits.iter().copied().chain(new).collect(), ..parent.clone() }
                };
                (0..1 << splits.len()).map(child).collect()
            }
        })
    }

    /// Leaves out a half that misses its own slabs.
    fn refit_each(&self, halves: [Half; 2], effort: Effort, budget: Budget) -> Result<Vec<Self>, Halt> {
        let halves = halves.map(|(part, slabs)| Self { part, slabs, ..self.clone() });
        let is_inhabited =
            |half: &Self| (0..self.frame.principal.len()).all(|direction| !half.extent(direction).is_empty());
        halves.into_par_iter().filter(is_inhabited).filter_map(|half| half.refit(effort, budget).transpose()).collect()
    }

    /// Gives nothing if a split ReLU now stays on its other side, where the node's sibling has it.
    fn refit(&self, effort: Effort, budget: Budget) -> Result<Option<Self>, Halt> {
        let (skeleton, moved) = self.frame.skeleton.restrict(&self.part, &self.slabs, effort, budget)?;
        if self.splits.iter().any(|split| moved[split.unit as usize] == Moved::Stable { is_on: !split.is_on }) {
            return Ok(None);
        }
        let splits = self
            .splits
            .iter()
            .filter_map(|split| Some(Split { unit: moved[split.unit as usize].unit()? as u32, ..*split }));
        // A split's multiplier was fitted to the larger box, so it starts again.
        let start = |unit: usize, warm: f32| {
            if self.splits.iter().any(|split| split.unit as usize == unit) { 0.0 } else { warm }
        };
        let kept = |warm: &[f32]| {
            (0..warm.len()).filter(|&unit| moved[unit].unit().is_some()).map(|unit| start(unit, warm[unit])).collect()
        };
        Ok(Some(Self {
            goals: self.goals.iter().map(|open| Open { warm: kept(&open.warm), ..*open }).collect(),
            frame: Arc::new(self.frame.around(skeleton)),
            part: self.part.clone(),
            slabs: self.slabs.clone(),
            cell: self.cell.clone(),
            splits: splits.collect(),
            plan: Plan::Bound,
            origin: Origin::INPUT,
        }))
    }
}
