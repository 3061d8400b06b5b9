//! What a checkpoint of the search holds.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::subproblem::{Decision, OpenGoal, Subproblem};
use crate::{
    analysis::{
        job::Origin,
        merged::{Cell, Goal, MergedProblem},
    },
    domain::{backward::ReluSplit, skeleton::Slab},
    numeric::Interval,
};

/// A subproblem without what can be computed again. Forgetting its splits only makes its set larger.
#[derive(Serialize, Deserialize)]
pub struct SavedSubproblem {
    pub goals: Vec<(Goal, f64)>,
    /// None for the whole tile.
    part: Option<Arc<[Interval]>>,
    slabs: Arc<[Slab]>,
    cell: Option<Arc<Cell>>,
    splits: Vec<ReluSplit>,
    origin: Origin,
}

/// Joins the subproblems that are the same box once their splits are forgotten.
pub fn joined(subproblems: impl Iterator<Item = SavedSubproblem>) -> Vec<SavedSubproblem> {
    let (mut kept, mut places) = (Vec::<SavedSubproblem>::new(), HashMap::new());
    for subproblem in subproblems {
        let key = || postcard::to_stdvec(&(&subproblem.part, &subproblem.slabs)).unwrap_or_default();
        let place = if subproblem.splits.is_empty() { *places.entry(key()).or_insert(kept.len()) } else { kept.len() };
        let Some(first) = kept.get_mut(place) else {
            kept.push(subproblem);
            continue;
        };
        for (goal, bound) in subproblem.goals {
            match first.goals.iter_mut().find(|known| known.0 == goal) {
                Some(known) => known.1 = known.1.max(bound),
                None => first.goals.push((goal, bound)),
            }
        }
    }
    kept
}

pub fn fingerprint(merged: &MergedProblem) -> u64 {
    let mut hasher = DefaultHasher::new();
    merged
        .skeleton
        .units
        .iter()
        .for_each(|unit| [unit.bounds.low, unit.bounds.high, unit.size].map(f64::to_bits).hash(&mut hasher));
    hasher.finish()
}

impl SavedSubproblem {
    /// Splits are kept only while they refer to the units of the tile's own skeleton.
    pub fn of(subproblem: &Subproblem, tile: &[Interval]) -> Self {
        Self {
            goals: subproblem.goals.iter().map(|open| (open.goal, open.bound)).collect(),
            part: (subproblem.part[..] != *tile).then(|| subproblem.part.clone()),
            slabs: subproblem.slabs.clone(),
            cell: subproblem.cell.clone(),
            splits: if subproblem.merged.depth == 0 { subproblem.splits.clone() } else { Vec::new() },
            origin: subproblem.origin,
        }
    }

    pub fn without_splits(self) -> Self {
        Self { splits: Vec::new(), ..self }
    }

    /// `tile` is the box of `merged`.
    pub fn revive(self, merged: &Arc<MergedProblem>, tile: &Arc<[Interval]>) -> Subproblem {
        let Self { goals, part, slabs, cell, splits, origin } = self;
        let goals = goals.into_iter().map(|(goal, bound)| OpenGoal::new(goal, bound)).collect();
        let subproblem = Subproblem::new(goals, merged, part.as_ref().unwrap_or(tile), cell);
        Subproblem {
            decision: if slabs.is_empty() { subproblem.decision } else { Decision::Restrict },
            slabs,
            splits,
            origin,
            ..subproblem
        }
    }
}
