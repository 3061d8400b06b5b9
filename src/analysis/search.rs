//! The anytime search. It takes the region a tile at a time, which is nearly always all of it,
//! builds that tile's frame, and works through its sets. Its bounds are true at every moment.

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};

use super::{
    Checkpoint, Method, Obstacle, Outcome,
    findings::End,
    frame::{Frame, Goal, Shared},
    frontier::Frontier,
    grid::Grid,
    hunt,
    job::Job,
    node::{Node, Open},
    probe::Probe,
    resume::SavedNode,
    star::Path,
};
use crate::{
    domain::{Curve, Effort, Halt},
    eval::top_class,
    numeric::{Interval, rounding::add_up},
};

/// Where a search stands, but for its open nodes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    /// The boxes not yet finished. The last is being worked on.
    pub tiles: Vec<Vec<Interval>>,
    /// For each end, the largest bound of any set that is done with.
    pub settled: Vec<f64>,
    /// For each end, a bound on the sets of the current tile that are not yet nodes or settled,
    /// without what integer models add to them.
    /// None before the tile has one; empty once there are no such sets.
    pub unseen: Option<Vec<f64>>,
    /// The first cell of the current tile that is not done with.
    pub next_cell: u64,
    /// How far exact splitting has come in the current cell or tile.
    pub path: Path,
    /// Whether some set was given up without showing that the classes agree on it.
    pub doubts_class: bool,
    /// Holds the variant's outputs on all that has been seen.
    pub variant_range: Vec<Interval>,
    /// Bounds on each end and on the variant's outputs over the whole region, from another method.
    pub ceiling: Option<(Vec<f64>, Vec<Interval>)>,
    /// Tells whether saved splits refer to the units of a new frame.
    pub fingerprint: u64,
}

pub(super) struct Search<'s, 'j, 'a> {
    pub job: &'s mut Job<'j, 'a>,
    pub position: Position,
    pub frontier: Frontier,
    /// Nodes from a checkpoint, until their frame is built again.
    pub waiting: Vec<SavedNode>,
    pub next_save: Instant,
}

pub(super) fn run(job: &mut Job, shared: &mut Shared, resume: Option<&Checkpoint>) -> Outcome {
    let position = Position {
        tiles: vec![job.space.whole.clone()],
        settled: vec![f64::NEG_INFINITY; 2 * job.classes()],
        unseen: None,
        next_cell: 0,
        path: Path::new(),
        doubts_class: false,
        variant_range: vec![Interval::EMPTY; job.classes()],
        ceiling: None,
        fingerprint: 0,
    };
    let (frontier, next_save) = (Frontier::new(2 * job.classes()), job.started + super::resume::INTERVAL);
    let mut search = Search { job, position, frontier, waiting: Vec::new(), next_save };
    resume.into_iter().for_each(|checkpoint| search.restore(checkpoint));
    let halt = search.run(shared).err();
    if halt == Some(Halt::Time) {
        return search.save();
    }
    search.outcome(halt)
}

impl Search<'_, '_, '_> {
    fn run(&mut self, shared: &mut Shared) -> Result<(), Halt> {
        let inputs = self.job.space.axes.len();
        if !self.job.space.can_be_tiled() && self.position.unseen.is_none() {
            // The frame may never be finished, so look for a failure first.
            hunt::ascend(self.job, 2, 3)?;
        }
        let mut given_up = Ok(());
        while let Some(tile) = self.position.tiles.last().cloned() {
            if self.job.has_failed_early() {
                return Ok(());
            }
            if inputs > 1 {
                self.job.announce();
            }
            match Frame::build(self.job, &tile, self.effort(), false, shared) {
                Ok((frame, variant_range)) => {
                    self.cover_variant(&variant_range.unwrap_or_default());
                    if !self.work_on(Arc::new(frame))? {
                        return Ok(());
                    }
                    self.position.tiles.pop();
                }
                Err(Halt::Time) => return Err(Halt::Time),
                Err(halt) => {
                    self.waiting.clear();
                    self.position.tiles.pop();
                    if halt == Halt::Unsupported || !self.halve(&tile) {
                        self.give_up(self.job.coarse_ends(|_| true));
                        // That bound holds for the whole region, and no other tile can lower it.
                        self.position.tiles.clear();
                        given_up = Err(halt);
                    }
                }
            }
            (self.position.unseen, self.position.next_cell) = (None, 0);
            self.tick()?;
        }
        if given_up.is_err() {
            hunt::ascend(self.job, usize::MAX, 8)?;
        }
        if !self.position.doubts_class {
            self.job.prove_agreement();
        }
        given_up
    }

    /// How hard to tighten each neuron. It depends on the settings alone, so that runs repeat.
    pub fn effort(&self) -> Effort {
        const MULTIPLY_ADDS_A_SECOND: f64 = 2e10;
        let inputs = self.job.space.axes.len();
        // Past these counts, two halves of the tile cost less than the whole.
        let most_units = match inputs {
            // A line is split exactly, at a cost that grows fast with its units; a pass's grows with the model.
            ..=1 => (self.job.probes[0].graph().multiply_adds().isqrt() / 10).clamp(200, 1000),
            2..=4 => 3000,
            _ if self.job.space.can_be_tiled() => 12_000,
            // A frame with more bounds nothing usefully, and the time is better spent on witnesses.
            _ => 30_000,
        };

        Effort {
            steps: Some(6),
            work: 0.1 * MULTIPLY_ADDS_A_SECOND * self.job.settings.time.as_secs_f64().clamp(1.0, 60.0),
            most_units,
        }
    }

    /// Puts the halves of a tile in its place, if that can help.
    fn halve(&mut self, tile: &[Interval]) -> bool {
        let space = self.job.space;
        let share = |axis: usize| tile[axis].width() / space.whole[axis].width();
        let axis = top_class((0..tile.len()).map(share));
        let can_help = !tile.is_empty() && space.can_be_tiled() && share(axis) > 1e-3;
        let Some(halves) = can_help.then(|| space.halves(tile, axis)).flatten() else { return false };
        self.position.tiles.extend(halves);
        true
    }

    /// Settles sets that will get no better bounds than these.
    pub fn give_up(&mut self, bounds: Vec<f64>) {
        self.job.ends().for_each(|end| self.settle(end, bounds[end.0]));
        let variant_range = self.job.coarse(self.job.probes.len() - 1).to_vec();
        self.cover_variant(&variant_range);
        self.position.doubts_class = true;
    }

    pub fn settle(&mut self, end: End, bound: f64) {
        self.position.settled[end.0] = self.position.settled[end.0].max(bound);
    }

    pub fn cover_variant(&mut self, ranges: &[Interval]) {
        self.position.variant_range.iter_mut().zip(ranges).for_each(|(all, &range)| *all = all.hull(range));
    }

    /// Finishes a tile, or returns false if the job has failed and may stop.
    fn work_on(&mut self, frame: Arc<Frame>) -> Result<bool, Halt> {
        let (space, skeleton) = (self.job.space, &frame.skeleton);
        self.job.ledger.describe(skeleton);
        if frame.slack() > 0.8 * self.job.settings.tolerance {
            self.job.obstacle = Some(Obstacle::Rounding);
        }
        self.revive(&frame);
        let is_piecewise = skeleton.units.iter().all(|unit| unit.curve == Curve::Relu);
        // On a line, exact splitting is cheaper than any bound.
        let is_line = space.axes.len() <= 1 && !space.has_levels();
        let is_star = self.job.settings.method == Method::Star;
        let splits_exactly = is_piecewise && (is_star || is_line);
        let quantizers: Vec<_> = self.job.probes.iter().flat_map(|probe| probe.quantizers.clone()).flatten().collect();
        if self.position.unseen.as_ref().is_none_or(|unseen| !unseen.is_empty()) {
            if !quantizers.is_empty() || is_star && space.has_levels() {
                self.walk_cells(&frame, &Grid::new(space, &skeleton.region, &quantizers, is_star), splits_exactly)?;
            } else {
                self.open_tile(&frame, splits_exactly)?;
            }
            if self.job.has_failed_early() {
                return Ok(false);
            }
            self.position.unseen = Some(Vec::new());
        }
        self.branch_and_bound(&frame)
    }

    /// Starts on a tile of two real-valued models.
    fn open_tile(&mut self, frame: &Arc<Frame>, splits_exactly: bool) -> Result<(), Halt> {
        let part: Arc<[Interval]> = frame.skeleton.region[..].into();
        let ranges: Vec<_> = frame.skeleton.outputs.iter().map(|form| form.range(&frame.skeleton.ranges)).collect();
        self.position.unseen = Some(self.job.ends().map(|end| end.of(&ranges)).collect());
        let mut open: Vec<_> = self.job.ends().map(|end| Open::new(Goal::End(end), end.of(&ranges))).collect();
        if self.job.wants_agreement() {
            let class_goals = self.class_goals(self.job.home_logits(), None, |goal| frame.affine_bound(goal));
            match self.job.rule.holds_at(self.job.home_logits()) {
                true => open.extend(class_goals),
                false => self.position.doubts_class = true,
            }
        }
        let goals: Vec<_> = open.iter().map(|open| open.goal).collect();
        if !splits_exactly || part.len() > 1 {
            hunt::climb(self.job, frame, &goals)?;
        }
        if splits_exactly {
            if part.len() > 1 {
                self.position.unseen = Some(
                    self.root_planes(frame, &goals[..2 * self.job.classes()]).iter().map(|plane| plane.top).collect(),
                );
            }
            self.split_exactly(frame, &part, None)?;
            open.retain(|open| matches!(open.goal, Goal::Class(_)));
        }
        self.open(Node::new(open, frame, &part, None));
        Ok(())
    }

    /// Reports and saves when either is due, and checks the time. Call it only when every set is
    /// counted in the position or the frontier.
    pub fn tick(&mut self) -> Result<(), Halt> {
        // A short job should not pay for an interval pass only to show it.
        let may_run_intervals = self.job.started.elapsed().as_secs() >= 2;
        self.job.report(|job| proved(job, &self.position, &self.frontier, &self.waiting, may_run_intervals));
        self.job.budget.check_time()?;
        if Instant::now() >= self.next_save {
            self.save();
        }
        Ok(())
    }

    pub fn outcome(&mut self, halt: Option<Halt>) -> Outcome {
        let position = &self.position;
        let variant_is_seen = match position.unseen.as_deref() {
            _ if position.tiles.len() != 1 => position.tiles.is_empty(),
            Some(unseen) => unseen.is_empty() || !self.job.probes[self.job.probes.len() - 1].is_stepped(),
            None => false,
        };
        self.job.variant_range = variant_is_seen
            .then(|| position.variant_range.clone())
            .or(position.ceiling.clone().map(|(_, range)| range));
        self.job.outcome(&proved(self.job, position, &self.frontier, &self.waiting, true), halt)
    }
}

/// Each end's bound over the whole region.
fn proved(
    job: &Job,
    position: &Position,
    frontier: &Frontier,
    waiting: &[SavedNode],
    may_run_intervals: bool,
) -> Vec<f64> {
    let coarse = |is_chosen: fn(&Probe) -> bool| match may_run_intervals || !job.probes.iter().any(is_chosen) {
        true => job.coarse_ends(is_chosen),
        false => vec![f64::INFINITY; 2 * job.classes()],
    };
    let mut bounds = position.settled.clone();
    let mut include = |end: End, bound: f64| bounds[end.0] = bounds[end.0].max(bound);
    let open = frontier.nodes().flat_map(|node| &node.goals).map(|open| (open.goal, open.bound));
    for (goal, bound) in open.chain(waiting.iter().flat_map(|node| node.goals.iter().copied())) {
        if let Goal::End(end) = goal {
            include(end, bound);
        }
    }
    let is_untouched = position.tiles.len() > usize::from(position.unseen.is_some());
    if is_untouched {
        job.ends().zip(coarse(|_| true)).for_each(|(end, bound)| include(end, bound));
    }
    if let Some(unseen) = position.unseen.as_ref().filter(|unseen| !unseen.is_empty()) {
        let cells = coarse(|probe| probe.is_stepped());
        job.ends().for_each(|end| include(end, add_up(unseen[end.0], cells[end.0])));
    }
    if let Some((ceiling, _)) = &position.ceiling {
        bounds.iter_mut().zip(ceiling).for_each(|(bound, &ceiling)| *bound = bound.min(ceiling));
    }
    // A search on a large region can do worse than plain intervals.
    if job.ends().any(|end| bounds[end.0] > job.findings.values[end.0] + 1.0) {
        bounds.iter_mut().zip(coarse(|_| true)).for_each(|(bound, coarse)| *bound = bound.min(coarse));
    }
    bounds
}
