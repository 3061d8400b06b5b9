//! One open set of the search, and the sets that replace it.

use std::sync::Arc;

use rayon::prelude::*;

use crate::{
    analysis::{
        job::Origin,
        merged::{Cell, Goal, MergedProblem},
        question::Space,
    },
    domain::{
        Budget, Halt,
        backward::ReluSplit,
        corners::{Cuboid, Narrowed},
        skeleton::{Phase, Slab},
        tighten::{Restricted, Tightening},
    },
    heuristics::Shortcut,
    numeric::{Interval, rounding::add_up},
};

/// A goal that a set has yet to close.
#[derive(Clone)]
pub struct OpenGoal {
    pub goal: Goal,
    /// Proved for the goal over the set.
    pub bound: f64,
    /// The parameters that gave the bound, or none.
    pub warm: Arc<[f32]>,
}

impl OpenGoal {
    pub fn new(goal: Goal, bound: f64) -> Self {
        Self { goal, bound, warm: Arc::default() }
    }
}

/// A box, perhaps with some ReLUs held to one side. Goals share a subproblem while they share its input splits,
/// because the tighter skeleton of a smaller box serves them all.
#[derive(Clone)]
pub struct Subproblem {
    /// Never empty. The first is the most urgent.
    pub goals: Vec<OpenGoal>,
    pub merged: Arc<MergedProblem>,
    pub part: Arc<[Interval]>,
    pub slabs: Arc<[Slab]>,
    pub cell: Option<Arc<Cell>>,
    pub splits: Vec<ReluSplit>,
    pub decision: Decision,
    pub origin: Origin,
    /// For each goal, a point to try, if narrowing has just found them.
    pub hints: Vec<Vec<f64>>,
}

type Half = (Arc<[Interval]>, Arc<[Slab]>);

/// What to do with a subproblem next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// Bound it as it is.
    Bound,
    /// Restrict the skeleton to the subproblem's box.
    Restrict,
    /// Halve this axis, and restrict the skeleton to each half.
    InputSplit(usize),
    /// The same across one of the merged problem's principal directions.
    DirectionSplit(usize),
    /// Halve its cuboid along the kinks. If no such plane fits, halve this axis.
    ObliqueSplit(usize),
    /// Try both sides of the first of these ReLUs, or of several if there are lanes to spare.
    ReluSplit([Option<ReluSplit>; 3]),
    /// No split can help, so its bounds are final.
    Stuck,
}

impl Subproblem {
    pub fn new(
        goals: Vec<OpenGoal>,
        merged: &Arc<MergedProblem>,
        part: &Arc<[Interval]>,
        cell: Option<Arc<Cell>>,
    ) -> Self {
        let decision = if part[..] == merged.skeleton.region[..] { Decision::Bound } else { Decision::Restrict };
        Self {
            goals,
            merged: merged.clone(),
            part: part.clone(),
            slabs: merged.skeleton.slabs[..].into(),
            cell,
            splits: Vec::new(),
            decision,
            origin: Origin::INPUT,
            hints: Vec::new(),
        }
    }

    /// The same set with other goals and another decision.
    pub fn with(&self, goals: Vec<OpenGoal>, decision: Decision) -> Self {
        let (merged, part, cell, splits) =
            (self.merged.clone(), self.part.clone(), self.cell.clone(), self.splits.clone());
        Self {
            goals,
            merged,
            part,
            slabs: self.slabs.clone(),
            cell,
            splits,
            decision,
            origin: self.origin,
            hints: Vec::new(),
        }
    }

    /// The subproblem's extent along one of its merged problem's principal directions. It may be empty.
    pub fn extent(&self, direction: usize) -> Interval {
        let whole = &self.merged.principal[direction];
        self.within(self.slabs.iter().find(|slab| slab.direction == whole.direction).unwrap_or(whole))
    }

    /// The part of a slab's range that the box reaches.
    fn within(&self, slab: &Slab) -> Interval {
        let offsets =
            self.part.iter().zip(&self.merged.skeleton.centre).map(|(&range, &centre)| range - Interval::point(centre));
        slab.range.meet(Slab::across(&slab.direction, &offsets.collect::<Vec<_>>()))
    }

    /// Roughly, and without its merged problem.
    pub fn bytes(&self) -> usize {
        let goals: usize = self.goals.iter().map(|open| size_of::<OpenGoal>() + 4 * open.warm.len()).sum();
        let part = if self.splits.is_empty() { self.part.len() } else { 0 };
        let offsets = self.cell.as_ref().map_or(0, |cell| cell.offsets.len());
        2 * size_of::<Self>()
            + goals
            + (size_of::<Slab>() + size_of::<f64>() * self.part.len()) * self.slabs.len()
            + size_of::<ReluSplit>() * self.splits.len()
            + size_of::<Interval>() * (part + offsets)
    }

    /// The subproblems that replace this one under its decision. Together they cover it. It is split on
    /// `depth` ReLUs at most.
    pub fn expand(
        &self,
        space: &Space,
        depth: usize,
        tightening: Tightening,
        budget: Budget,
    ) -> Result<Vec<Self>, Halt> {
        Ok(match self.decision {
            Decision::Bound | Decision::Stuck => vec![self.clone()],
            Decision::Restrict => self.restrict(tightening, budget)?.into_iter().collect(),
            Decision::InputSplit(axis) => self.restrict_each(self.halves(space, axis), tightening, budget)?,
            Decision::ObliqueSplit(axis) => {
                let halves = self.oblique_halves().unwrap_or_else(|| self.halves(space, axis));
                self.restrict_each(halves, tightening, budget)?
            }
            Decision::DirectionSplit(index) => {
                self.merged.skeleton.shortcuts.note(Shortcut::Slabs);
                let (direction, extent) = (&self.merged.principal[index].direction, self.extent(index));
                let others = self.slabs.iter().filter(|slab| slab.direction != *direction).cloned();
                let half = |range| {
                    (self.part.clone(), others.clone().chain([Slab { direction: direction.clone(), range }]).collect())
                };
                self.restrict_each(
                    [Interval::new(extent.low, extent.middle()), Interval::new(extent.middle(), extent.high)].map(half),
                    tightening,
                    budget,
                )?
            }
            Decision::ReluSplit(splits) => {
                let splits: Vec<_> = splits.into_iter().flatten().take(depth).collect();
                let mut parent =
                    Self { origin: Origin::of_unit(&self.merged.skeleton, splits[0].unit as usize), ..self.clone() };
                for open in &mut parent.goals {
                    splits.iter().for_each(|split| Arc::make_mut(&mut open.warm)[split.unit as usize] = 0.0);
                }
                let child = |phases: usize| {
                    let new = splits
                        .iter()
                        .enumerate()
                        .map(|(bit, &split)| ReluSplit { phase: [Phase::Off, Phase::On][phases >> bit & 1], ..split });
                    Self { splits: self.splits.iter().copied().chain(new).collect(), ..parent.clone() }
                };
                (0..1 << splits.len()).map(child).collect()
            }
        })
    }

    fn halves(&self, space: &Space, axis: usize) -> [Half; 2] {
        let halves = space.halves(&self.part, axis).expect("a split is chosen only where there is room");
        halves.map(|half| (half.into(), self.slabs.clone()))
    }

    fn oblique_halves(&self) -> Option<[Half; 2]> {
        let halves = self.cuboid()?.halves(&self.merged.skeleton)?;
        self.merged.skeleton.shortcuts.note(Shortcut::ObliqueSplits);
        Some(halves.map(|faces| (self.part.clone(), faces.into())))
    }

    /// The set, if its skeleton can be narrowed to it.
    pub fn cuboid(&self) -> Option<Cuboid> {
        let skeleton = &self.merged.skeleton;
        skeleton.has_few_corners().then(|| Cuboid::of(skeleton, &self.part, &self.slabs)).flatten()
    }

    /// The skeleton over this set alone. A cuboid also gives a peak of each goal, less what a cell adds to it.
    fn smaller_skeleton(&self, tightening: Tightening, budget: Budget) -> Result<Narrowed, Halt> {
        let parent = &self.merged.skeleton;
        let Some(cuboid) = self.cuboid() else {
            let (skeleton, restricted) = parent.restrict(&self.part, &self.slabs, tightening, budget)?;
            return Ok(Narrowed { skeleton, restricted, peaks: Vec::new() });
        };
        let objectives: Vec<_> = self.goals.iter().map(|open| self.merged.objective(open.goal)).collect();
        parent.narrow(&cuboid, &objectives.iter().map(|(form, sign)| (&**form, *sign)).collect::<Vec<_>>(), budget)
    }

    /// Leaves out a half that misses its own slabs.
    fn restrict_each(&self, halves: [Half; 2], tightening: Tightening, budget: Budget) -> Result<Vec<Self>, Halt> {
        let halves = halves.map(|(part, slabs)| Self { part, slabs, ..self.clone() });
        let is_inhabited = |half: &Self| half.slabs.iter().all(|slab| !half.within(slab).is_empty());
        halves
            .into_par_iter()
            .filter(is_inhabited)
            .filter_map(|half| half.restrict(tightening, budget).transpose())
            .collect()
    }

    /// Gives nothing if a split ReLU now stays on its other side, where the subproblem's sibling has it.
    fn restrict(&self, tightening: Tightening, budget: Budget) -> Result<Option<Self>, Halt> {
        let Narrowed { skeleton, restricted, peaks } = self.smaller_skeleton(tightening, budget)?;
        if self.splits.iter().any(|split| restricted[split.unit as usize] == Restricted::Stable(split.phase.opposite()))
        {
            return Ok(None);
        }
        let splits = self
            .splits
            .iter()
            .filter_map(|split| Some(ReluSplit { unit: restricted[split.unit as usize].unit()? as u32, ..*split }));
        // A split's multiplier was fitted to the larger box, so it starts again.
        let start = |unit: usize, warm: f32| {
            if self.splits.iter().any(|split| split.unit as usize == unit) { 0.0 } else { warm }
        };
        let kept = |warm: &[f32]| {
            (0..warm.len())
                .filter(|&unit| restricted[unit].unit().is_some())
                .map(|unit| start(unit, warm[unit]))
                .collect()
        };
        let mut goals: Vec<_> = self.goals.iter().map(|open| OpenGoal { warm: kept(&open.warm), ..*open }).collect();
        for (open, peak) in goals.iter_mut().zip(&peaks) {
            open.bound = open.bound.min(add_up(peak.top, open.goal.offset(self.cell.as_deref())));
        }
        Ok(Some(Self {
            goals,
            hints: peaks.into_iter().map(|peak| peak.corner).collect(),
            part: skeleton.region[..].into(),
            merged: Arc::new(self.merged.around(skeleton)),
            slabs: self.slabs.clone(),
            cell: self.cell.clone(),
            splits: splits.collect(),
            decision: Decision::Bound,
            origin: Origin::INPUT,
        }))
    }
}
