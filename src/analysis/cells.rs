//! Runs the integer models once on each cell, and keeps the cells where the other model matters.

use std::{collections::HashMap, sync::Arc, time::Instant};

use rayon::prelude::*;

use super::{
    Obstacle, anneal,
    findings::Point,
    frame::{Cell, Frame, Goal, Shared, corner, holds},
    grid::Grid,
    node::{Node, Open},
    probe::{Probe, Reading, SIGNS},
    search::Search,
};
use crate::{
    domain::{Effort, Halt, Plane, Query, Tuning},
    eval::top_class,
    numeric::{Interval, LANES, rounding::add_up},
};

/// How many cells are run between two looks at the clock and the witnesses.
const BATCH: u64 = 256;
/// A thread's copy of the models is not worth making for fewer cells than this.
const SHORTEST_RUN: u64 = 32;

struct Visit {
    part: Arc<[Interval]>,
    cell: Arc<Cell>,
    /// A point with the cell's codes.
    point: Point,
    variant: Option<Reading>,
}

/// Copies of the integer models, each with its side.
type Runner<'a> = Vec<(usize, Probe<'a>)>;

impl<'a> Search<'_, '_, 'a> {
    /// A plane above each goal over the whole frame.
    pub fn root_planes(&self, frame: &Frame, goals: &[Goal]) -> Vec<Plane> {
        let (steps, budget) = (if frame.skeleton.inputs() > 1 { 15 } else { 0 }, self.job.budget);
        let planes = goals.par_chunks(LANES).with_min_len(100_000 / (steps * frame.skeleton.work() + 1)).flat_map_iter(
            |goals| {
                let objectives: Vec<_> = goals.iter().map(|&goal| frame.objective(goal)).collect();
                // Once the time is up, one sweep still gives a true plane.
                let steps = if budget.check_time().is_ok() { steps } else { 0 };
                let queries: Vec<_> = objectives.iter().map(|(form, sign)| Query::new(form, *sign)).collect();
                frame.skeleton.maximise(&queries, Tuning::thorough(steps)).into_iter().map(|answer| answer.plane)
            },
        );
        planes.collect()
    }

    pub fn walk_cells(&mut self, frame: &Arc<Frame>, grid: &Grid, splits_exactly: bool) -> Result<(), Halt> {
        let planes = self.root_planes(frame, &self.job.ends().map(Goal::End).collect::<Vec<_>>());
        self.position.unseen = Some(planes.iter().map(|plane| plane.top).collect());
        let count = grid.count().unwrap_or(u64::MAX);
        let stepped = self.job.probes.iter().enumerate().filter(|(_, probe)| probe.is_stepped());
        let copies = if count < 2 * SHORTEST_RUN {
            0
        } else {
            rayon::current_num_threads().min((BATCH / SHORTEST_RUN) as usize) - 1
        };
        let mut helpers: Vec<Runner> =
            (0..copies).map(|_| stepped.clone().map(|(side, probe)| (side, probe.clone())).collect()).collect();
        // The best pace so far, since a busy machine should not make the walk give up.
        let (mut seconds_a_cell, mut batches, mut margins) = (f64::INFINITY, 0, HashMap::new());
        while self.position.next_cell < count && !self.job.has_failed_early() {
            self.tick()?;
            self.make_room(frame)?;
            let left = (count - self.position.next_cell) as f64;
            let time_left = self.job.settings.time.saturating_sub(self.job.started.elapsed()).as_secs_f64();

            if left > 1e8 * time_left.max(1.0) || batches >= 4 && left * seconds_a_cell > 2.0 * time_left + 1.0 {
                self.job.obstacle = Some(Obstacle::Cells { log10_count: grid.log10_count() });
                self.bound_as_noise();
                return anneal::run(self, grid);
            }
            let began = Instant::now();
            let visits = self.run_cells(grid, &mut helpers)?;
            (seconds_a_cell, batches) =
                (seconds_a_cell.min(began.elapsed().as_secs_f64() / visits.len() as f64), batches + 1);
            self.try_best_corners(frame, &planes, &visits);
            for visit in visits {
                if splits_exactly {
                    self.split_cell(frame, &planes, &visit)?;
                } else {
                    self.open_goals(frame, &visit, self.job.ends().map(Goal::End).zip(&planes));
                }
                self.check_class(frame, &visit, &mut margins);
                self.cover_variant(&visit.variant.iter().flat_map(Reading::ranges).collect::<Vec<_>>());
                self.position.next_cell += 1;
            }
        }
        Ok(())
    }

    /// Bounds the whole region once, with each rounding as independent noise, if that stays small
    /// enough to finish.
    fn bound_as_noise(&mut self) {
        if self.position.ceiling.is_some() {
            return;
        }
        let effort = Effort { steps: Some(2), most_units: 5000, ..self.effort() };
        let effort = Effort { work: effort.work / 10.0, ..effort };
        let mut ceiling =
            (vec![f64::INFINITY; 2 * self.job.classes()], self.job.coarse(self.job.probes.len() - 1).to_vec());
        if let Ok((frame, variant_range)) =
            Frame::build(self.job, &self.job.space.whole, effort, true, &mut Shared::default())
        {
            let planes = self.root_planes(&frame, &self.job.ends().map(Goal::End).collect::<Vec<_>>());
            ceiling.0 = planes.iter().map(|plane| plane.top).collect();
            ceiling
                .1
                .iter_mut()
                .zip(variant_range.unwrap_or_default())
                .for_each(|(coarse, range)| *coarse = coarse.meet(range));
        }
        // A pass that was cut short is tried again on resuming.
        if self.job.budget.check_time().is_ok() {
            self.position.ceiling = Some(ceiling);
        }
    }

    /// Runs the next batch of cells, a stretch of it on each thread.
    fn run_cells(&mut self, grid: &Grid, helpers: &mut [Runner<'a>]) -> Result<Vec<Visit>, Halt> {
        let (first, job) = (self.position.next_cell, &mut *self.job);
        let last = grid.count().unwrap_or(u64::MAX).min(first + BATCH);
        let (space, budget, classes, sides) = (job.space, job.budget, job.classes(), job.probes.len());
        let keeps_logits = job.settings.require.same_class;
        let own = job.probes.iter_mut().enumerate().filter(|(_, probe)| probe.is_stepped()).collect();
        let borrowed = helpers.iter_mut().map(|runner| runner.iter_mut().map(|(side, probe)| (*side, probe)).collect());
        let runners: Vec<Vec<(usize, &mut Probe)>> = [own].into_iter().chain(borrowed).collect();
        let stretch = (last - first).div_ceil(runners.len() as u64);
        let stretches = runners.into_par_iter().enumerate().flat_map_iter(|(index, mut runner)| {
            let start = first + index as u64 * stretch;
            (start..last.min(start + stretch)).map(move |number| {
                budget.check_time()?;
                let point: Point = grid.cell(number).map(|piece| piece.inside).collect();
                let (mut cell, mut variant) =
                    (Cell { offsets: vec![Interval::point(0.0); classes], logits: [None, None] }, None);
                for (side, probe) in &mut runner {
                    probe.go_to(&space.indices, &point);
                    let reading = probe.read();
                    cell.offsets
                        .iter_mut()
                        .zip(reading.ranges())
                        .for_each(|(offset, range)| *offset = *offset + range.times(SIGNS[*side]));
                    cell.logits[*side] = keeps_logits.then(|| reading.logits.clone());
                    variant = (*side + 1 == sides).then_some(reading);
                }
                Ok(Visit {
                    part: grid.cell(number).map(|piece| piece.range).collect(),
                    cell: Arc::new(cell),
                    point,
                    variant,
                })
            })
        });
        stretches.collect()
    }

    /// For each end, tries the most promising corner of the most promising cell.
    fn try_best_corners(&mut self, frame: &Frame, planes: &[Plane], visits: &[Visit]) {
        let points = self.job.ends().zip(planes).filter_map(|(end, plane)| {
            let bound = |visit: &Visit| {
                if holds(&visit.part, &visit.point) {
                    bound_on(frame, visit, Goal::End(end), plane)
                } else {
                    f64::NEG_INFINITY
                }
            };
            let visit = &visits[top_class(visits.iter().map(bound))];
            let point = || self.job.space.snap(&visit.part, corner(&visit.part, &plane.slopes));
            (bound(visit) > self.job.findings.values[end.0]).then(|| (point(), Some(visit.cell.clone())))
        });
        frame.sample(points).into_iter().for_each(|sample| self.job.offer(sample));
    }

    /// Makes a node of the goals that the cell leaves open.
    fn open_goals<'p>(&mut self, frame: &Arc<Frame>, visit: &Visit, goals: impl Iterator<Item = (Goal, &'p Plane)>) {
        let goals = goals.map(|(goal, plane)| Open::new(goal, bound_on(frame, visit, goal, plane)));
        self.open(Node::new(goals.collect(), frame, &visit.part, Some(visit.cell.clone())));
    }

    fn split_cell(&mut self, frame: &Arc<Frame>, planes: &[Plane], visit: &Visit) -> Result<(), Halt> {
        let bounds: Vec<_> = self
            .job
            .ends()
            .zip(planes)
            .map(|(end, plane)| (end, bound_on(frame, visit, Goal::End(end), plane)))
            .collect();
        if bounds.iter().any(|&(end, bound)| bound > self.job.findings.values[end.0]) {
            return self.split_exactly(frame, &visit.part, Some(&visit.cell));
        }
        bounds.into_iter().for_each(|(end, bound)| self.settle(end, bound));
        self.position.path.clear();
        self.job.ledger.count_dropped(1);
        Ok(())
    }

    /// Opens the class goals that the cell's logits and the other model's planes leave unproved.
    fn check_class(&mut self, frame: &Arc<Frame>, visit: &Visit, planes: &mut HashMap<Goal, Plane>) {
        if !self.job.wants_agreement() {
            return;
        }
        let logits = [0, 1].map(|side| visit.cell.logits[side].as_ref().unwrap_or(self.job.home_logits()[side]));
        let bound = |goal: Goal| {
            let plane = planes.entry(goal).or_insert_with(|| self.root_planes(frame, &[goal]).remove(0));
            plane.top_on(&frame.skeleton.region, &visit.part)
        };
        let goals = self.class_goals(logits, Some(&visit.cell), bound);
        if goals.is_empty() {
            return;
        }
        if visit.cell.logits.iter().all(Option::is_some) {
            // Both models are constant here, so one point tells all.
            self.job.replay(&self.job.space.snap(&visit.part, visit.point.iter().map(|&value| value.into())));
            self.position.doubts_class = true;
        } else {
            self.open(Node::new(goals, frame, &visit.part, Some(visit.cell.clone())));
        }
    }
}

fn bound_on(frame: &Frame, visit: &Visit, goal: Goal, plane: &Plane) -> f64 {
    add_up(plane.top_on(&frame.skeleton.region, &visit.part), goal.offset(Some(&visit.cell)))
}
