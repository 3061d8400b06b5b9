//! Runs the integer models once on each cell, and keeps the cells where the other model matters.

use std::{collections::HashMap, sync::Arc, time::Instant};

use super::{
    position::TileStage,
    state::{Search, Strategy},
    subproblem::{OpenGoal, Subproblem},
};
use crate::{
    analysis::{
        attack::{annealing, sampling},
        cells::{CellRunner, Grid, Visit, log10_cells_of_images},
        job::{Obstacle, Reading},
        merged::{Goal, MergedProblem, Models, SharedPass},
        question::{corner, holds},
    },
    domain::{Halt, skeleton::Plane, tighten::Tightening},
    eval::top_class,
    heuristics,
    numeric::rounding::add_up,
};

impl Search<'_, '_, '_> {
    pub fn walk_cells(&mut self, merged: &Arc<MergedProblem>, grid: &Grid, strategy: Strategy) -> Result<(), Halt> {
        use heuristics::cells::{MOST_A_SECOND, MOST_OVERRUN, TIMED_BATCHES};
        let planes = merged.planes(self.job.ends().map(Goal::End), self.job.task.budget);
        self.state.position.stage = TileStage::Listing(planes.iter().map(|plane| plane.top).collect());
        let count = grid.count().unwrap_or(u64::MAX);
        let mut runner = CellRunner::new(self.job, count);
        // The best pace so far, since a busy machine should not make the walk give up.
        let (mut seconds_a_cell, mut batches, mut class_planes) = (f64::INFINITY, 0, HashMap::new());
        while self.state.position.next_cell < count && !self.job.has_failed_early() {
            self.tick()?;
            self.make_room(merged)?;
            let (left, time_left) =
                ((count - self.state.position.next_cell) as f64, self.job.task.time_left().as_secs_f64());
            if left > MOST_A_SECOND * time_left.max(1.0)
                || batches >= TIMED_BATCHES && left * seconds_a_cell > MOST_OVERRUN * time_left + 1.0
            {
                self.job.obstacle = Some(Obstacle::Cells { log10_count: grid.log10_count() });
                self.bound_with_roundings();
                return annealing::run(self.job, grid, |job| self.state.tick(job));
            }
            let began = Instant::now();
            let visits = runner.run(self.job, grid, self.state.position.next_cell)?;
            (seconds_a_cell, batches) =
                (seconds_a_cell.min(began.elapsed().as_secs_f64() / visits.len() as f64), batches + 1);
            self.try_best_corners(merged, &planes, &visits);
            for visit in visits {
                match strategy {
                    Strategy::Exact => self.split_cell(merged, &planes, &visit)?,
                    Strategy::BranchAndBound => {
                        self.open_goals(merged, &visit, self.job.ends().map(Goal::End).zip(&planes))
                    }
                }
                self.check_class(merged, &visit, &mut class_planes);
                self.state.position.cover_variant(visit.variant.iter().flat_map(Reading::ranges));
                self.state.position.next_cell += 1;
            }
        }
        Ok(())
    }

    /// Under generator images the cells are no grid, so they are only bounded and sampled.
    pub fn sample_cells(&mut self, merged: &MergedProblem) -> Result<(), Halt> {
        let planes = merged.planes(self.job.ends().map(Goal::End), self.job.task.budget);
        self.state.position.stage = TileStage::Listing(planes.iter().map(|plane| plane.top).collect());
        let quantizers = self.job.input_quantizers();
        self.job.obstacle =
            Some(Obstacle::Cells { log10_count: log10_cells_of_images(self.job.task.space, &quantizers) });
        self.bound_with_roundings();
        sampling::search(self.job, |job| self.state.tick(job))
    }

    /// Bounds the whole region once, with a unit for each rounding, if those stay few enough.
    pub fn bound_with_roundings(&mut self) {
        if self.state.position.ceiling.is_some() {
            return;
        }
        let tightening = Tightening {
            steps: Some(heuristics::forward::RETIGHTENING_STEPS),
            most_units: heuristics::units::WITH_ROUNDINGS,
            ..self.tightening()
        };
        // The bound is loose in any case, so it gets a tenth of the usual work.
        let tightening = Tightening { work: tightening.work / 10.0, ..tightening };
        let mut ceiling =
            (vec![f64::INFINITY; 2 * self.job.classes()], self.job.coarse(self.job.models.len() - 1).to_vec());
        if let Ok((merged, variant_range)) = MergedProblem::build(
            self.job,
            &self.job.task.space.whole,
            tightening,
            Models::All,
            &mut SharedPass::default(),
        ) {
            let planes = merged.planes(self.job.ends().map(Goal::End), self.job.task.budget);
            ceiling.0 = planes.iter().map(|plane| plane.top).collect();
            ceiling
                .1
                .iter_mut()
                .zip(variant_range.unwrap_or_default())
                .for_each(|(coarse, range)| *coarse = coarse.meet(range));
        }
        // A pass that was cut short is tried again on resuming.
        if self.job.task.budget.check_time().is_ok() {
            self.state.position.ceiling = Some(ceiling);
        }
    }

    /// For each end, tries the most promising corner of the most promising cell.
    fn try_best_corners(&mut self, merged: &MergedProblem, planes: &[Plane], visits: &[Visit]) {
        let points = self.job.ends().zip(planes).filter_map(|(end, plane)| {
            let bound = |visit: &Visit| {
                if holds(&visit.part, &visit.point) {
                    bound_on(merged, visit, Goal::End(end), plane)
                } else {
                    f64::NEG_INFINITY
                }
            };
            let visit = &visits[top_class(visits.iter().map(bound))];
            let point = || self.job.task.space.snap(&visit.part, corner(&visit.part, &plane.slopes));
            (bound(visit) > self.job.best_points.values[end.0]).then(|| (point(), Some(visit.cell.clone())))
        });
        merged.sample(points).into_iter().for_each(|sample| self.job.offer(sample));
    }

    /// Makes a subproblem of the goals that the cell leaves open.
    fn open_goals<'p>(
        &mut self,
        merged: &Arc<MergedProblem>,
        visit: &Visit,
        goals: impl Iterator<Item = (Goal, &'p Plane)>,
    ) {
        let goals = goals.map(|(goal, plane)| OpenGoal::new(goal, bound_on(merged, visit, goal, plane)));
        self.open(Subproblem::new(goals.collect(), merged, &visit.part, Some(visit.cell.clone())));
    }

    fn split_cell(&mut self, merged: &Arc<MergedProblem>, planes: &[Plane], visit: &Visit) -> Result<(), Halt> {
        let bounds: Vec<_> = self
            .job
            .ends()
            .zip(planes)
            .map(|(end, plane)| (end, bound_on(merged, visit, Goal::End(end), plane)))
            .collect();
        if bounds.iter().any(|&(end, bound)| bound > self.job.best_points.values[end.0]) {
            return self.split_exactly(merged, &visit.part, Some(&visit.cell));
        }
        bounds.into_iter().for_each(|(end, bound)| self.state.position.settle(end, bound));
        self.state.position.path.clear();
        self.job.sets.count_dropped(1);
        Ok(())
    }

    /// Opens the class goals that the cell's logits and the other model's planes leave unproved.
    fn check_class(&mut self, merged: &Arc<MergedProblem>, visit: &Visit, planes: &mut HashMap<Goal, Plane>) {
        if !self.job.wants_agreement() {
            return;
        }
        let logits = [0, 1].map(|side| visit.cell.logits[side].as_ref().unwrap_or(self.job.home_logits()[side]));
        let bound = |goal: Goal| {
            let plane = planes.entry(goal).or_insert_with(|| merged.planes([goal], self.job.task.budget).remove(0));
            plane.top_on(&merged.skeleton.region, &visit.part)
        };
        let goals = self.class_goals(logits, Some(&visit.cell), bound);
        if goals.is_empty() {
            return;
        }
        if visit.cell.logits.iter().all(Option::is_some) {
            // Both models are constant here, so one point tells all.
            self.job.replay(&self.job.task.space.snap(&visit.part, visit.point.iter().copied()));
            self.state.position.doubts_class = true;
        } else {
            self.open(Subproblem::new(goals, merged, &visit.part, Some(visit.cell.clone())));
        }
    }
}

fn bound_on(merged: &MergedProblem, visit: &Visit, goal: Goal, plane: &Plane) -> f64 {
    add_up(plane.top_on(&merged.skeleton.region, &visit.part), goal.offset(Some(&visit.cell)))
}
