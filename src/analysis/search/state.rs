//! A search's sets, the bounds that they give together, and their checkpoints.

use std::{sync::Arc, time::Duration};

use super::{
    checkpoint::{SavedSubproblem, fingerprint, joined},
    frontier::Frontier,
    position::{Position, TileStage},
};
use crate::{
    analysis::{
        job::{Checkpoint, End, Job, ModelRunner, Outcome},
        merged::{Goal, MergedProblem},
    },
    domain::{Halt, tighten::Tightening},
    heuristics,
    numeric::{Interval, rounding::add_up},
};

/// Names its checkpoints.
const METHOD: &str = "search";

/// A shorter job should not pay for an interval pass only to show it as progress.
const INTERVALS_SHOWN_AFTER: Duration = Duration::from_secs(2);

/// What stands in for the bound of a set that has none of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fallback {
    Intervals,
    Infinity,
}

/// How the ends of a tile or a cell are closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Exact,
    BranchAndBound,
}

pub struct Search<'s, 'j, 'a> {
    pub job: &'s mut Job<'j, 'a>,
    pub state: State,
}

pub struct State {
    pub position: Position,
    pub frontier: Frontier,
    /// Subproblems from a checkpoint, until their skeleton is built again.
    pub waiting: Vec<SavedSubproblem>,
}

impl Search<'_, '_, '_> {
    /// See [`State::tick`].
    pub fn tick(&mut self) -> Result<(), Halt> {
        self.state.tick(self.job)
    }

    /// How hard to tighten each neuron. It depends on no clock, so that runs repeat.
    pub fn tightening(&self) -> Tightening {
        let (space, [divisor, fewest, most]) = (self.job.task.space, heuristics::units::ON_A_LINE);
        let most_units = match space.axes.len() {
            ..=1 => (self.job.models[0].graph().multiply_adds().isqrt() / divisor).clamp(fewest, most),
            2..=heuristics::inputs::MOST_FOR_SMALL_TILES => heuristics::units::IN_A_SMALL_TILE,
            _ if space.can_be_tiled() => heuristics::units::IN_A_TILE,
            _ => heuristics::units::UNTILED,
        };
        let work =
            heuristics::forward::TIGHTENING_WORK_A_SECOND * self.job.task.settings.time.as_secs_f64().clamp(1.0, 60.0);
        // With no smaller box to come, a near copy's bound rests on its pairs alone. So they get the time.
        let (share, largest_miss) = match !space.can_be_tiled() && self.seems_near_copy() {
            true => (heuristics::pairing::NEAR_COPY_TIGHTENING_SHARE, heuristics::pairing::NEAR_COPY_MISS),
            false => (1.0, heuristics::pairing::LARGEST_MISS),
        };
        Tightening { steps: Some(heuristics::forward::TIGHTENING_STEPS), work: share * work, most_units, largest_miss }
    }

    /// Whether the models' outputs on the image are nearly the same.
    fn seems_near_copy(&self) -> bool {
        if self.job.models.len() < 2 {
            return false;
        }
        let [original, variant] = self.job.home_logits().map(|logits| &logits.values);
        let largest = heuristics::pairing::NEAR_COPY_DIFFERENCE
            * original.iter().fold(0.0, |largest, logit| logit.abs().max(largest));
        original.iter().zip(variant).all(|(a, b)| (a - b).abs() <= largest)
    }
}

impl State {
    /// Goes on from a checkpoint, if there is one and it serves.
    pub fn new(job: &mut Job, resume: Option<&Checkpoint>) -> Self {
        let (position, waiting) = job
            .resume(METHOD, resume)
            .unwrap_or_else(|| (Position::start(&job.task.space.whole, job.classes()), Vec::new()));
        Self { position, frontier: Frontier::new(2 * job.classes()), waiting }
    }

    /// Reports and saves when either is due, and checks the time. Call it only when every set is
    /// counted in the position or the frontier.
    pub fn tick(&self, job: &mut Job) -> Result<(), Halt> {
        let fallback =
            if job.task.started.elapsed() >= INTERVALS_SHOWN_AFTER { Fallback::Intervals } else { Fallback::Infinity };
        job.report(|job| self.proved(job, fallback));
        job.task.budget.check_time()?;
        if job.is_save_due() {
            self.save(job);
        }
        Ok(())
    }

    pub fn outcome(&self, job: &mut Job, halt: Option<Halt>) -> Outcome {
        let position = &self.position;
        let variant_is_seen = match position.stage {
            _ if position.tiles.len() != 1 => position.tiles.is_empty(),
            TileStage::Untouched => false,
            TileStage::Listing(_) => !job.models[job.models.len() - 1].is_piecewise_constant(),
            TileStage::Listed => true,
        };
        job.variant_range = variant_is_seen
            .then(|| position.variant_range.clone())
            .or(position.ceiling.clone().map(|(_, range)| range));
        job.outcome(&self.proved(job, Fallback::Intervals), halt)
    }

    /// Each end's bound over the whole region.
    fn proved(&self, job: &Job, fallback: Fallback) -> Vec<f64> {
        let coarse = |is_chosen: fn(&ModelRunner) -> bool| match fallback == Fallback::Intervals
            || !job.models.iter().any(is_chosen)
        {
            true => job.coarse_ends(is_chosen),
            false => vec![f64::INFINITY; 2 * job.classes()],
        };
        let (position, mut bounds) = (&self.position, self.position.settled.clone());
        let mut include = |end: End, bound: f64| bounds[end.0] = bounds[end.0].max(bound);
        let open =
            self.frontier.subproblems().flat_map(|subproblem| &subproblem.goals).map(|open| (open.goal, open.bound));
        for (goal, bound) in open.chain(self.waiting.iter().flat_map(|subproblem| subproblem.goals.iter().copied())) {
            if let Goal::End(end) = goal {
                include(end, bound);
            }
        }
        if position.tiles.len() > usize::from(position.stage != TileStage::Untouched) {
            job.ends().zip(coarse(|_| true)).for_each(|(end, bound)| include(end, bound));
        }
        if let TileStage::Listing(unlisted) = &position.stage {
            let cells = coarse(|model| model.is_piecewise_constant());
            job.ends().for_each(|end| include(end, add_up(unlisted[end.0], cells[end.0])));
        }
        if let Some((ceiling, _)) = &position.ceiling {
            bounds.iter_mut().zip(ceiling).for_each(|(bound, &ceiling)| *bound = bound.min(ceiling));
        }
        if job.ends().any(|end| bounds[end.0] > job.best_points.values[end.0] + heuristics::rounds::GAP_FOR_INTERVALS) {
            bounds.iter_mut().zip(coarse(|_| true)).for_each(|(bound, coarse)| *bound = bound.min(coarse));
        }
        bounds
    }

    pub fn saved_subproblems(&self) -> Vec<SavedSubproblem> {
        let tile = self.position.tiles.last().map_or(&[][..], |tile| tile);
        joined(self.frontier.subproblems().map(|subproblem| SavedSubproblem::of(subproblem, tile)))
    }

    /// Gives the monitor a checkpoint, and returns the outcome that goes with it.
    pub fn save(&self, job: &mut Job) -> Outcome {
        let live = self.saved_subproblems();
        let state = (&self.position, Vec::from_iter(live.iter().chain(&self.waiting)));
        job.save(METHOD, &state, |job| self.outcome(job, Some(Halt::Time)))
    }

    /// Puts the waiting subproblems into the frontier, on the skeleton of their tile.
    pub fn revive(&mut self, job: &mut Job, merged: &Arc<MergedProblem>) {
        let (mut waiting, fingerprint) = (std::mem::take(&mut self.waiting), fingerprint(merged));
        if self.position.fingerprint != fingerprint {
            self.position.fingerprint = fingerprint;
            self.position.path.clear();
            waiting = waiting.into_iter().map(SavedSubproblem::without_splits).collect();
        }
        let tile: Arc<[Interval]> = merged.skeleton.region[..].into();
        joined(waiting.into_iter())
            .into_iter()
            .for_each(|subproblem| self.frontier.push(subproblem.revive(merged, &tile)));
        job.sets.recount(self.frontier.subproblems().map(|subproblem| subproblem.origin));
    }
}
