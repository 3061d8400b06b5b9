//! One ImageStar of exact reachability (Tran et al., 2020): a polytope of inputs on which each unit so
//! far has a phase, so that its symbol is a linear form in the inputs alone.
//!
//! The skeleton has already taken both networks' stable neurons through their layers. Soundness
//! depends on the two sides of a split covering their star, each widened by the argument's error.

use super::{merged::SOLVER_TIME, question::corner};
use crate::{
    domain::skeleton::{Form, Phase, Skeleton, Substitution},
    lp::{Polytope, Row, Solution, Solver},
    numeric::{Interval, rounding::add_up},
};

/// An argument that crosses zero by no more than this many times its error keeps its phase. A split so
/// thin would only multiply the sets where several neurons share one kink.
const THIN_ERRORS: f64 = 8.0;
/// The same as a share of the argument's size, where a solver's bounds decide.
const THIN_SHARE: f64 = 1e-10;

/// The polytope's columns are the constant and the inputs' symbols.
pub struct Star<'a> {
    pub skeleton: &'a Skeleton,
    pub polytope: Polytope,
    substitution: Substitution,
    /// A point thought to be in the polytope, which spares one program at each unit.
    pub known: Option<Vec<f64>>,
}

/// A star as it was before a split.
#[derive(Clone, Copy)]
pub struct Mark {
    pub unit: usize,
    constraints: usize,
    line: Option<Interval>,
}

impl<'a> Star<'a> {
    pub fn new(skeleton: &'a Skeleton, part: &[Interval]) -> Self {
        let columns = skeleton.empty_over(part, &[]).ranges;
        let (substitution, known) =
            (Substitution::in_inputs(skeleton, &columns), columns.iter().map(|range| range.middle()).collect());
        Self { skeleton, polytope: Polytope { columns, rows: Vec::new() }, substitution, known: Some(known) }
    }

    pub fn next_unit(&self) -> usize {
        self.substitution.units()
    }

    pub fn mark(&self) -> Mark {
        Mark {
            unit: self.next_unit(),
            constraints: self.polytope.rows.len(),
            line: self.polytope.columns.get(1).copied(),
        }
    }

    pub fn go_back(&mut self, mark: Mark) {
        self.substitution.truncate(mark.unit);
        self.polytope.rows.truncate(mark.constraints);
        mark.line.into_iter().for_each(|line| self.polytope.columns[1] = line);
    }

    /// A form in the symbols so far, as one in the columns.
    pub fn substitute(&self, symbols: &[u32], weights: &[f64], error: f64) -> Form {
        self.substitution.rewrite(symbols, weights, error, self.polytope.columns.len())
    }

    fn argument(&self) -> Form {
        let (symbols, weights) = self.skeleton.argument(self.next_unit());
        self.substitute(symbols, weights, self.skeleton.units[self.next_unit()].form_error)
    }

    /// Gives the next unit a phase, from which its argument strays by `sliver` at most.
    fn fix(&mut self, z: &Form, phase: Phase, sliver: f64) {
        let change = phase.slope() - self.skeleton.units[self.next_unit()].slope;
        self.substitution.push(change, z, (0.0, None), sliver, &self.polytope.columns);
    }

    /// Keeps the part where the next unit has this phase. With one input that is an interval.
    pub fn constrain(&mut self, z: &Form, phase: Phase) {
        let sign = phase.sign();
        if let [constant, slope] = z.coefficients[..] {
            let edge = -add_up(sign * constant, z.error) / (sign * slope);
            let side = if sign * slope > 0.0 {
                Interval::at_least(edge.next_down())
            } else {
                Interval::at_most(edge.next_up())
            };
            self.polytope.columns[1] = self.polytope.columns[1].meet(side);
        } else {
            let terms = z
                .terms()
                .filter(|&(_, weight)| weight != 0.0)
                .map(|(column, weight)| (column, sign * weight))
                .collect();
            self.polytope.rows.push(Row { terms, range: Interval::at_least(-z.error) });
        }
        self.fix(z, phase, 0.0);
    }

    /// The largest value of `sign · form`. A closed form is tried before any program.
    pub fn maximise<'s>(&'s self, solver: &mut Option<Solver<'s>>, form: &Form, sign: f64, enough: f64) -> Solution {
        let costs: Vec<_> = form.coefficients.iter().map(|coefficient| sign * coefficient).collect();
        let bound = add_up(self.polytope.bound(&costs, &[]), form.error);
        if self.polytope.rows.is_empty() || bound <= enough {
            let corner = || corner(&self.polytope.columns, &costs).collect();
            return Solution { bound, point: (bound > enough).then(corner) };
        }
        let solution = solver.get_or_insert_with(|| Solver::new(&self.polytope, SOLVER_TIME)).maximise(&costs);
        Solution { bound: add_up(solution.bound, form.error), ..solution }
    }

    /// Fixes the next unit if it has one phase here. If it has both, returns its argument, with
    /// a point on the "on" side and on the "off" side, where one is known.
    pub fn advance(&mut self) -> Option<(Form, [Option<Vec<f64>>; 2])> {
        let z = self.argument();
        let thin = THIN_ERRORS * z.error
            + if self.polytope.rows.is_empty() { 0.0 } else { THIN_SHARE * z.size(&self.polytope.columns) };
        let at_known =
            self.known.as_ref().map(|point| z.coefficients.iter().zip(point).map(|(a, b)| a * b).sum::<f64>());
        let (mut points, mut solver, mut fixed) = ([None, None], None, None);
        for (side, phase) in [Phase::On, Phase::Off].into_iter().enumerate() {
            let sign = phase.sign();
            if !self.polytope.rows.is_empty() && at_known.is_some_and(|value| sign * value > thin) {
                points[side] = self.known.clone();
                continue;
            }
            let solution = self.maximise(&mut solver, &z, sign, thin);
            if solution.bound <= thin {
                fixed = Some((phase.opposite(), solution.bound.max(0.0)));
                break;
            }
            points[side] = solution.point;
        }
        drop(solver);
        let Some((phase, sliver)) = fixed else { return Some((z, points)) };
        self.fix(&z, phase, sliver);
        None
    }
}
