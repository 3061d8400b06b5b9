//! Exact splitting: both sides of every unstable ReLU, depth first, until each set is linear.

use std::sync::Arc;

use super::state::Search;
use crate::{
    analysis::{
        job::Origin,
        merged::{Cell, Goal, MergedProblem, inputs_at},
        question::{Point, holds},
        star::{Mark, Star},
    },
    domain::{
        Halt,
        skeleton::{Form, Phase},
    },
    numeric::{Interval, LANES, rounding::add_up},
};

/// The "off" side of a split, waiting for its turn.
struct Pending {
    z: Form,
    mark: Mark,
    depth: usize,
    known: Option<Vec<f64>>,
}

impl Search<'_, '_, '_> {
    /// Settles every end over a box of a merged problem whose units are all ReLUs.
    pub fn split_exactly(
        &mut self,
        merged: &MergedProblem,
        part: &[Interval],
        cell: Option<&Arc<Cell>>,
    ) -> Result<(), Halt> {
        let skeleton = &merged.skeleton;
        self.job.task.budget.less(skeleton.bytes()).check_numbers(3 * skeleton.units.len() * (part.len() + 1))?;
        let mut star = Star::new(skeleton, part);
        let mut resumed = std::mem::take(&mut self.state.position.path);
        let (mut stack, mut points, mut origin) = (Vec::<Pending>::new(), Vec::new(), Origin::INPUT);
        self.job.sets.open(origin, 1);
        loop {
            let mut is_done = star.polytope.columns.iter().any(|range| range.is_empty());
            while !is_done && star.next_unit() < skeleton.units.len() {
                if !star.polytope.rows.is_empty() {
                    self.job.task.budget.check_time()?;
                }
                let unit = star.next_unit();
                let Some((z, [on, off])) = star.advance() else { continue };
                self.job.sets.close(origin);
                origin = Origin::of_unit(skeleton, unit);
                self.job.sets.open(origin, 2);
                let depth = self.state.position.path.len();
                let mark = star.mark();
                // While the splits repeat those of a checkpoint, it says which sides are done with.
                let saved = resumed.get(depth).copied().filter(|saved| saved.0 == unit);
                is_done = saved.is_some_and(|(_, phase)| phase == Phase::Off);
                if saved.is_none() {
                    resumed.clear();
                }
                self.state.position.path.push((unit, Phase::On));
                star.constrain(&z, Phase::On);
                star.known = on;
                stack.push(Pending { z, mark, depth, known: off });
            }
            if is_done {
                self.job.sets.discard(origin);
            } else {
                resumed.clear();
                self.job.sets.close(origin);
                points.extend(self.settle_star(&star, part, cell).into_iter().map(|point| (point, cell.cloned())));
            }
            // A checkpoint must not pass a set whose points are still untried.
            let may_save = self.job.is_save_due() || self.job.task.budget.check_time().is_err();
            if points.len() >= LANES || stack.is_empty() || !star.polytope.rows.is_empty() || may_save {
                merged.sample(points.drain(..)).into_iter().for_each(|sample| self.job.offer(sample));
            }
            let Some(Pending { z, mark, depth, known }) = stack.pop() else { break };
            let unit = mark.unit;
            if resumed.get(depth) != Some(&(unit, Phase::Off)) {
                resumed.clear();
            }
            self.state.position.path.truncate(depth);
            self.state.position.path.push((unit, Phase::Off));
            if self.job.has_failed_early() {
                return Ok(());
            }
            if resumed.is_empty() && points.is_empty() {
                self.tick()?;
            }
            star.go_back(mark);
            star.constrain(&z, Phase::Off);
            (star.known, origin) = (known, Origin::of_unit(skeleton, unit));
        }
        self.state.position.path.clear();
        Ok(())
    }

    /// The comparison layer: bounds each end on a star with no splits left, and returns the
    /// points where the ends that matter are attained.
    fn settle_star(&mut self, star: &Star, part: &[Interval], cell: Option<&Arc<Cell>>) -> Vec<Point> {
        let (skeleton, mut solver, mut points) = (star.skeleton, None, Vec::new());
        let outputs = &skeleton.outputs[..self.job.classes()];
        let forms: Vec<_> =
            outputs.iter().map(|form| star.substitute(&form.symbols, &form.coefficients, form.error)).collect();
        for end in self.job.ends() {
            let offset = Goal::End(end).offset(cell.map(AsRef::as_ref));
            let solution = star.maximise(
                &mut solver,
                &forms[end.class()],
                end.sign(),
                self.job.best_points.values[end.0] - offset,
            );
            self.state.position.settle(end, add_up(solution.bound, offset));
            let point = solution.point.map(|columns| self.job.task.space.snap(part, inputs_at(skeleton, &columns)));
            if let Some(point) = point.filter(|point| holds(part, point) && !points.contains(point)) {
                points.push(point);
            }
        }
        points
    }
}
