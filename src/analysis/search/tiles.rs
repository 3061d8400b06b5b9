//! Takes the region a tile at a time, which is nearly always all of it: builds the tile's merged
//! problem, lists its sets, and works through them.

use std::sync::Arc;

use super::{
    position::TileStage,
    state::{Search, State, Strategy},
    subproblem::{OpenGoal, Subproblem},
};
use crate::{
    analysis::{
        attack::{ascent, tournament},
        cells::{Grid, Levels},
        job::{Checkpoint, Job, Obstacle, Outcome},
        merged::{Goal, MergedProblem, Models, SharedPass},
        question::Method,
    },
    domain::{Halt, skeleton::Curve},
    eval::top_class,
    heuristics,
    numeric::Interval,
};

pub fn run(job: &mut Job, shared: &mut SharedPass, resume: Option<&Checkpoint>) -> Outcome {
    let mut search = Search { state: State::new(job, resume), job };
    match search.work_through_tiles(shared).err() {
        Some(Halt::Time) => search.state.save(search.job),
        halt => search.state.outcome(search.job, halt),
    }
}

impl Search<'_, '_, '_> {
    fn work_through_tiles(&mut self, shared: &mut SharedPass) -> Result<(), Halt> {
        let mut has_attacked = false;
        if !self.job.task.space.can_be_tiled() && self.state.position.stage == TileStage::Untouched {
            // The skeleton may never be finished, so look for a failure first.
            tournament::hold(self.job, heuristics::attack::SHORT)?;
            has_attacked = tournament::is_hopeless(self.job);
            if has_attacked {
                tournament::hold(self.job, heuristics::attack::LONG)?;
            }
        }
        let mut given_up = Ok(());
        while let Some(tile) = self.state.position.tiles.last().cloned() {
            if self.job.has_failed_early() {
                return Ok(());
            }
            if tile.len() > 1 {
                self.job.announce();
            }
            let is_box = self.state.position.stage == TileStage::Untouched && self.is_box_of_cells(&tile);
            if let Some(halves) = self.halves(&tile).filter(|_| is_box) {
                let is_discarded = self.discard_box(&tile)?;
                self.state.position.tiles.pop();
                self.state.position.tiles.extend(halves.into_iter().filter(|_| !is_discarded));
                self.tick()?;
                continue;
            }
            match MergedProblem::build(self.job, &tile, self.tightening(), Models::Real, shared) {
                Ok((merged, variant_range)) => {
                    self.state.position.cover_variant(variant_range.unwrap_or_default());
                    self.work_on(Arc::new(merged))?;
                    if self.state.position.stage != TileStage::Listed || !self.state.frontier.is_empty() {
                        // Only a failure ends that work early.
                        return Ok(());
                    }
                    self.state.position.tiles.pop();
                }
                Err(Halt::Time) => return Err(Halt::Time),
                Err(halt) => {
                    self.state.waiting.clear();
                    self.state.position.tiles.pop();
                    match self.halves(&tile).filter(|_| halt != Halt::Unsupported) {
                        Some(halves) => self.state.position.tiles.extend(halves),
                        None => {
                            self.settle_by_intervals();
                            given_up = Err(halt);
                        }
                    }
                }
            }
            (self.state.position.stage, self.state.position.next_cell) = (TileStage::Untouched, 0);
            self.tick()?;
        }
        if given_up.is_err() && !has_attacked {
            tournament::hold(self.job, heuristics::attack::LONG)?;
        }
        if !self.state.position.doubts_class {
            self.job.prove_agreement();
        }
        given_up
    }

    /// The halves of a tile, if they can help.
    fn halves(&self, tile: &[Interval]) -> Option<[Vec<Interval>; 2]> {
        let space = self.job.task.space;
        let share = |axis: usize| tile[axis].width() / space.whole[axis].width();
        let axis = top_class((0..tile.len()).map(share));
        let can_help = !tile.is_empty() && space.can_be_tiled() && share(axis) > heuristics::units::NARROWEST_TILE;
        can_help.then(|| space.halves(tile, axis)).flatten()
    }

    /// Their bound holds for the whole region, and no other tile can lower it.
    fn settle_by_intervals(&mut self) {
        let (job, position) = (&*self.job, &mut self.state.position);
        job.ends().zip(job.coarse_ends(|_| true)).for_each(|(end, bound)| position.settle(end, bound));
        position.cover_variant(job.coarse(job.models.len() - 1).iter().copied());
        position.doubts_class = true;
        position.tiles.clear();
    }

    /// Finishes a tile, unless the job fails and may stop.
    fn work_on(&mut self, merged: Arc<MergedProblem>) -> Result<(), Halt> {
        let (space, skeleton) = (self.job.task.space, &merged.skeleton);
        self.job.sets.describe(skeleton);
        if merged.rounding_error() > heuristics::rounds::ROUNDING_OBSTACLE_SHARE * self.job.task.settings.tolerance {
            self.job.obstacle = Some(Obstacle::Rounding);
        }
        self.state.revive(self.job, &merged);
        let is_piecewise = skeleton.units.iter().all(|unit| unit.curve == Curve::Relu);
        // On a line, exact splitting is cheaper than any bound.
        let is_line = space.axes.len() <= 1 && !space.has_levels();
        let is_star = self.job.task.settings.method == Method::Star;
        let strategy = if is_piecewise && (is_star || is_line) { Strategy::Exact } else { Strategy::BranchAndBound };
        let quantizers = self.job.input_quantizers();
        if self.state.position.stage != TileStage::Listed {
            if !quantizers.is_empty() && !space.inputs.is_box() {
                self.sample_cells(&merged)?;
            } else if !quantizers.is_empty() || is_star && space.has_levels() {
                let levels = if is_star { Levels::OneByOne } else { Levels::ByCodes };
                self.walk_cells(&merged, &Grid::new(space, &skeleton.region, &quantizers, levels), strategy)?;
            } else {
                self.open_tile(&merged, strategy)?;
            }
            if self.job.has_failed_early() {
                return Ok(());
            }
            self.state.position.stage = TileStage::Listed;
        }
        self.branch_and_bound(&merged)
    }

    /// Starts on a tile of two real-valued models.
    fn open_tile(&mut self, merged: &Arc<MergedProblem>, strategy: Strategy) -> Result<(), Halt> {
        let part: Arc<[Interval]> = merged.skeleton.region[..].into();
        let ranges: Vec<_> = merged.skeleton.outputs.iter().map(|form| form.range(&merged.skeleton.ranges)).collect();
        self.state.position.stage = TileStage::Listing(self.job.ends().map(|end| end.of(&ranges)).collect());
        let mut open: Vec<_> = self.job.ends().map(|end| OpenGoal::new(Goal::End(end), end.of(&ranges))).collect();
        if self.job.wants_agreement() {
            match self.job.rule.holds_at(self.job.home_logits()) {
                true => open.extend(self.class_goals(self.job.home_logits(), None, |goal| merged.affine_bound(goal))),
                false => self.state.position.doubts_class = true,
            }
        }
        if strategy == Strategy::BranchAndBound || part.len() > 1 {
            ascent::climb(self.job, merged, &open.iter().map(|open| open.goal).collect::<Vec<_>>())?;
        }
        if strategy == Strategy::Exact {
            if part.len() > 1 {
                let planes = merged.planes(self.job.ends().map(Goal::End), self.job.task.budget);
                self.state.position.stage = TileStage::Listing(planes.iter().map(|plane| plane.top).collect());
            }
            self.split_exactly(merged, &part, None)?;
            open.retain(|open| matches!(open.goal, Goal::Class(_)));
        }
        self.open(Subproblem::new(open, merged, &part, None));
        Ok(())
    }
}
