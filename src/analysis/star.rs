//! Exact reachability: split the ImageStar at every neuron that can take both signs, depth first.
//!
//! The skeleton has already taken both networks' stable neurons through their layers. Here each
//! remaining unit gets its phase, which makes its symbol a linear form in the inputs alone.

use std::{sync::Arc, time::Instant};

use super::{
    findings::Point,
    frame::{Cell, Frame, Goal, holds},
    ledger::Origin,
    relaxation::{SOLVER_TIME, inputs_at},
    search::Search,
};
use crate::{
    domain::{Form, Halt, Skeleton},
    lp::{Polytope, Row, Solution, Solver},
    numeric::{
        Interval, LANES, Product, Rows,
        rounding::{add_up, gamma, inflate},
    },
};

/// The unit and phase of each split on the way to a set. "On" is always explored first.
pub(super) type Path = Vec<(usize, bool)>;

/// One ImageStar. The polytope's columns are the constant and the inputs' symbols.
struct Star<'a> {
    skeleton: &'a Skeleton,
    polytope: Polytope,
    /// Each symbol so far as a form in the columns.
    rows: Vec<f64>,
    /// The error that a unit weight on each symbol so far brings.
    doubts: Vec<f64>,
    columns: Arc<[u32]>,
    /// A point thought to be in the polytope, which spares one program at each unit.
    known: Option<Vec<f64>>,
}

impl<'a> Star<'a> {
    fn new(skeleton: &'a Skeleton, part: &[Interval]) -> Self {
        let columns = Skeleton::new(skeleton.centre.clone(), part.into()).ranges;
        let doubts = columns.iter().map(|range| gamma(skeleton.ranges.len() + 8) * range.magnitude()).collect();
        let (known, indices) =
            (Some(columns.iter().map(|range| range.middle()).collect()), (0..columns.len() as u32).collect());
        Self {
            skeleton,
            polytope: Polytope { columns, rows: Vec::new() },
            rows: Vec::new(),
            doubts,
            columns: indices,
            known,
        }
    }

    fn next_unit(&self) -> usize {
        self.doubts.len() - self.columns.len()
    }

    fn substitute(&self, symbols: &[u32], weights: &[f64], slop: f64) -> Form {
        let width = self.columns.len();
        let plain = symbols.partition_point(|&symbol| (symbol as usize) < width);
        let mut coefficients = vec![0.0; width];
        symbols[..plain].iter().zip(weights).for_each(|(&symbol, &weight)| coefficients[symbol as usize] = weight);
        let chosen: Vec<_> = symbols[plain..].iter().map(|&symbol| symbol - width as u32).collect();
        let right = Rows { data: &self.rows, stride: width, chosen: &chosen };
        Product { left: &weights[plain..], left_steps: (0, 1), right, targets: &[0], width }
            .add_to(&mut coefficients, 0);
        let doubt: f64 =
            symbols.iter().zip(weights).map(|(&symbol, weight)| weight.abs() * self.doubts[symbol as usize]).sum();
        Form { symbols: self.columns.clone(), coefficients, slop: inflate(slop + doubt) }
    }

    fn argument(&self) -> Form {
        let (symbols, weights) = self.skeleton.argument(self.next_unit());
        self.substitute(symbols, weights, self.skeleton.units[self.next_unit()].slop)
    }

    /// Gives the next unit a phase, from which its argument strays by `sliver` at most.
    fn fix(&mut self, z: &Form, is_on: bool, sliver: f64) {
        let change = f64::from(is_on) - self.skeleton.units[self.next_unit()].slope;
        self.rows.extend(z.coefficients.iter().map(|coefficient| change * coefficient));
        let rounding = gamma(self.skeleton.ranges.len() + 8) * z.size(&self.polytope.columns);
        self.doubts.push(change.abs() * (z.slop + rounding) + sliver);
    }

    /// Keeps the part where the argument has this sign. With one input that is an interval.
    fn constrain(&mut self, z: &Form, is_on: bool) {
        let sign = if is_on { 1.0 } else { -1.0 };
        if let [constant, slope] = z.coefficients[..] {
            let edge = -add_up(sign * constant, z.slop) / (sign * slope);
            let side = if sign * slope > 0.0 {
                Interval::new(edge.next_down(), f64::NAN)
            } else {
                Interval::new(f64::NAN, edge.next_up())
            };
            self.polytope.columns[1] = self.polytope.columns[1].meet(side);
        } else {
            let terms = z
                .terms()
                .filter(|&(_, weight)| weight != 0.0)
                .map(|(column, weight)| (column, sign * weight))
                .collect();
            self.polytope.rows.push(Row { terms, range: Interval::new(-z.slop, f64::INFINITY) });
        }
        self.fix(z, is_on, 0.0);
    }

    /// The largest value of `sign · form`. A closed form is tried before any program.
    fn maximise<'s>(&'s self, solver: &mut Option<Solver<'s>>, form: &Form, sign: f64, enough: f64) -> Solution {
        let costs: Vec<_> = form.coefficients.iter().map(|coefficient| sign * coefficient).collect();
        let bound = add_up(self.polytope.bound(&costs, &[]), form.slop);
        if self.polytope.rows.is_empty() || bound <= enough {
            let corner = || super::frame::corner(&self.polytope.columns, &costs).collect();
            return Solution { bound, point: (bound > enough).then(corner) };
        }
        let solution = solver.get_or_insert_with(|| Solver::new(&self.polytope, SOLVER_TIME)).maximise(&costs);
        Solution { bound: add_up(solution.bound, form.slop), ..solution }
    }

    /// Fixes the next unit if it has one phase here. If it has both, returns its argument, with
    /// a point on each side where one is known.
    fn advance(&mut self) -> Option<(Form, [Option<Vec<f64>>; 2])> {
        let z = self.argument();
        // A split this thin would only multiply the sets where several neurons share one kink.
        let thin =
            8.0 * z.slop + if self.polytope.rows.is_empty() { 0.0 } else { 1e-10 * z.size(&self.polytope.columns) };
        let at_known =
            self.known.as_ref().map(|point| z.coefficients.iter().zip(point).map(|(a, b)| a * b).sum::<f64>());
        let (mut points, mut solver, mut fixed) = ([None, None], None, None);
        for (side, sign) in [(0, 1.0), (1, -1.0)] {
            if !self.polytope.rows.is_empty() && at_known.is_some_and(|value| sign * value > thin) {
                points[side] = self.known.clone();
                continue;
            }
            let solution = self.maximise(&mut solver, &z, sign, thin);
            if solution.bound <= thin {
                fixed = Some((side == 1, solution.bound.max(0.0)));
                break;
            }
            points[side] = solution.point;
        }
        drop(solver);
        let Some((is_on, sliver)) = fixed else { return Some((z, points)) };
        self.fix(&z, is_on, sliver);
        None
    }
}

/// The "off" side of a split, waiting for its turn.
struct Pending {
    z: Form,
    unit: usize,
    depth: usize,
    constraints: usize,
    line: Option<Interval>,
    known: Option<Vec<f64>>,
}

impl Search<'_, '_, '_> {
    /// Settles every end over a box of a frame whose units are all ReLUs.
    pub fn split_exactly(&mut self, frame: &Frame, part: &[Interval], cell: Option<&Arc<Cell>>) -> Result<(), Halt> {
        let skeleton = &frame.skeleton;
        self.job.budget.less(skeleton.bytes()).check_numbers(3 * skeleton.units.len() * (part.len() + 1))?;
        let mut star = Star::new(skeleton, part);
        let mut resumed = std::mem::take(&mut self.position.path);
        let (mut stack, mut points, mut origin) = (Vec::<Pending>::new(), Vec::new(), Origin::INPUT);
        self.job.ledger.open(origin, 1);
        loop {
            let mut is_done = star.polytope.columns.iter().any(|range| range.is_empty());
            while !is_done && star.next_unit() < skeleton.units.len() {
                if !star.polytope.rows.is_empty() {
                    self.job.budget.check_time()?;
                }
                let unit = star.next_unit();
                let Some((z, [on, off])) = star.advance() else { continue };
                self.job.ledger.close(origin);
                origin = Origin::of_unit(skeleton, unit);
                self.job.ledger.open(origin, 2);
                let depth = self.position.path.len();
                let (constraints, line) = (star.polytope.rows.len(), star.polytope.columns.get(1).copied());
                // While the splits repeat those of a checkpoint, it says which sides are done with.
                let saved = resumed.get(depth).copied().filter(|saved| saved.0 == unit);
                is_done = saved.is_some_and(|(_, is_on)| !is_on);
                if saved.is_none() {
                    resumed.clear();
                }
                self.position.path.push((unit, true));
                star.constrain(&z, true);
                star.known = on;
                stack.push(Pending { z, unit, depth, constraints, line, known: off });
            }
            if is_done {
                self.job.ledger.discard(origin);
            } else {
                resumed.clear();
                self.job.ledger.close(origin);
                points.extend(self.settle_star(&star, part, cell).into_iter().map(|point| (point, cell.cloned())));
            }
            // A checkpoint must not pass a set whose points are still untried.
            let may_save = Instant::now() >= self.next_save || self.job.budget.check_time().is_err();
            if points.len() >= LANES || stack.is_empty() || !star.polytope.rows.is_empty() || may_save {
                frame.sample(points.drain(..)).into_iter().for_each(|sample| self.job.offer(sample));
            }
            let Some(Pending { z, unit, depth, constraints, line, known }) = stack.pop() else { break };
            if resumed.get(depth) != Some(&(unit, false)) {
                resumed.clear();
            }
            self.position.path.truncate(depth);
            self.position.path.push((unit, false));
            if self.job.has_failed_early() {
                return Ok(());
            }
            if resumed.is_empty() && points.is_empty() {
                self.tick()?;
            }
            star.rows.truncate(unit * star.columns.len());
            star.doubts.truncate(skeleton.symbol_of(unit));
            star.polytope.rows.truncate(constraints);
            line.into_iter().for_each(|line| star.polytope.columns[1] = line);
            star.constrain(&z, false);
            (star.known, origin) = (known, Origin::of_unit(skeleton, unit));
        }
        self.position.path.clear();
        Ok(())
    }

    /// The comparison layer: bounds each end on a star with no splits left, and returns the
    /// points where the ends that matter are attained.
    fn settle_star(&mut self, star: &Star, part: &[Interval], cell: Option<&Arc<Cell>>) -> Vec<Point> {
        let (skeleton, mut solver, mut points) = (star.skeleton, None, Vec::new());
        let outputs = &skeleton.outputs[..self.job.classes()];
        let forms: Vec<_> =
            outputs.iter().map(|form| star.substitute(&form.symbols, &form.coefficients, form.slop)).collect();
        for end in self.job.ends() {
            let offset = Goal::End(end).offset(cell.map(AsRef::as_ref));
            let solution =
                star.maximise(&mut solver, &forms[end.class()], end.sign(), self.job.findings.values[end.0] - offset);
            self.settle(end, add_up(solution.bound, offset));
            let point = solution.point.map(|columns| self.job.space.snap(part, inputs_at(skeleton, &columns)));
            if let Some(point) = point.filter(|point| holds(part, point) && !points.contains(point)) {
                points.push(point);
            }
        }
        points
    }
}
