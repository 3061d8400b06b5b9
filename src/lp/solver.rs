//! The only code that touches HiGHS.

use std::{
    ffi::{c_char, c_int, c_void},
    time::Duration,
};

use highs::{Col, HighsModelStatus, HighsSolutionStatus, Model, RowProblem, Sense, SolvedModel};
use highs_sys::{HighsCallbackDataIn, HighsCallbackDataOut};

use super::Polytope;
use crate::numeric::Interval;

pub struct Solution {
    /// Proved, whatever the solver did. Minus infinity means that the polytope is empty.
    pub bound: f64,
    /// Where the solver thinks the optimum is.
    pub point: Option<Vec<f64>>,
}

/// What a mixed-integer solve claims. None of it is checked.
pub struct Mixed {
    pub claimed_bound: f64,
    pub point: Option<Vec<f64>>,
}

/// Solves one polytope for one objective after another, each from the last one's basis.
pub struct Solver<'a> {
    polytope: &'a Polytope,
    /// None after a failure, which leaves the bounds of the columns alone.
    model: Option<Model>,
    columns: Vec<Col>,
    /// The solver's tolerances are absolute, so it sees every column and row at about unit size.
    column_scales: Vec<f64>,
    row_scales: Vec<f64>,
}

fn power_near(size: f64) -> f64 {
    if size.is_normal() { size.log2().round().exp2() } else { 1.0 }
}

impl<'a> Solver<'a> {
    /// `time` is for all solves together.
    pub fn new(polytope: &'a Polytope, time: Duration) -> Self {
        Self::mixed(polytope, &[], time)
    }

    /// The columns in `binaries`, which rise, must be 0 or 1.
    pub fn mixed(polytope: &'a Polytope, binaries: &[usize], time: Duration) -> Self {
        let mut problem = RowProblem::new();
        let column_scales: Vec<_> = polytope.columns.iter().map(|range| power_near(range.magnitude())).collect();
        let scaled = |range: Interval, scale: f64| range.low / scale..=range.high / scale;
        let columns: Vec<_> = (polytope.columns.iter().zip(&column_scales).enumerate())
            .map(|(index, (&range, &scale))| {
                problem.add_column_with_integrality(0.0, scaled(range, scale), binaries.binary_search(&index).is_ok())
            })
            .collect();
        let mut row_scales = Vec::with_capacity(polytope.rows.len());
        for row in &polytope.rows {
            let terms =
                row.terms.iter().map(|&(column, coefficient)| (columns[column], coefficient * column_scales[column]));
            let scale = power_near(terms.clone().fold(0.0, |largest, (_, coefficient)| coefficient.abs().max(largest)));
            problem.add_row(scaled(row.range, scale), terms.map(|(column, coefficient)| (column, coefficient / scale)));
            row_scales.push(scale);
        }
        let model = problem.try_optimise(Sense::Maximise).ok().map(|mut model| {
            model.make_quiet();
            model.set_option("threads", 1);
            model.set_option("time_limit", time.as_secs_f64());
            if binaries.is_empty() {
                // Presolve would hide the ray that proves a polytope empty.
                model.set_option("presolve", "off");
                model.set_option("primal_feasibility_tolerance", 1e-10);
                model.set_option("dual_feasibility_tolerance", 1e-10);
                model.set_option("small_matrix_value", 1e-12);
            }
            model
        });
        Self { polytope, model, columns, column_scales, row_scales }
    }

    /// Also gives the factor by which the objective was shrunk.
    fn solve(&mut self, objective: &[f64]) -> Option<(SolvedModel, f64)> {
        let mut model = self.model.take()?;
        let cost = |column: usize| objective.get(column).map_or(0.0, |cost| cost * self.column_scales[column]);
        let scale = power_near((0..objective.len()).fold(0.0, |largest, column| cost(column).abs().max(largest)));
        self.columns
            .iter()
            .enumerate()
            .for_each(|(index, &column)| model.change_column_cost(column, cost(index) / scale));
        Some((model.try_solve().ok()?, scale))
    }

    fn point(&self, solved: &SolvedModel) -> Option<Vec<f64>> {
        let unscaled = || {
            solved
                .get_solution()
                .columns()
                .iter()
                .zip(&self.column_scales)
                .map(|(value, scale)| value * scale)
                .collect()
        };
        (solved.primal_solution_status() == HighsSolutionStatus::Feasible).then(unscaled)
    }

    /// `objective` may leave out the last columns.
    pub fn maximise(&mut self, objective: &[f64]) -> Solution {
        let mut solution = Solution { bound: self.polytope.bound(objective, &[]), point: None };
        let Some((solved, scale)) = self.solve(objective) else { return solution };
        let unscaled = |duals: &[f64], factor: f64| {
            duals.iter().zip(&self.row_scales).map(|(dual, row)| factor * dual / row).collect::<Vec<_>>()
        };
        if solved.status() == HighsModelStatus::Infeasible {
            let ray = dual_ray(&solved, self.row_scales.len());
            if [1.0, -1.0].into_iter().any(|sign| self.polytope.bound(&[], &unscaled(&ray, sign)) < 0.0) {
                solution.bound = f64::NEG_INFINITY;
            }
        } else {
            solution.bound =
                solution.bound.min(self.polytope.bound(objective, &unscaled(solved.get_solution().dual_rows(), scale)));
            solution.point = self.point(&solved);
        }
        self.model = Some(solved.into());
        solution
    }

    /// Stops once the claimed bound is within `gap` of the point's value, or `is_over` says so.
    pub fn maximise_mixed(mut self, objective: &[f64], gap: f64, is_over: Interrupt) -> Mixed {
        let size = objective
            .iter()
            .zip(&self.column_scales)
            .fold(0.0, |largest, (cost, scale)| (cost * scale).abs().max(largest));
        if let Some(model) = &mut self.model {
            model.set_option("mip_rel_gap", 0.0);
            model.set_option("mip_abs_gap", gap / power_near(size));
            // SAFETY: the model is live, and `is_over` outlives it, because this function consumes
            // the solver. `interrupt` reads the pointer back as the same type.
            unsafe {
                highs_sys::Highs_setCallback(
                    model.as_mut_ptr(),
                    Some(interrupt),
                    (&raw const is_over).cast_mut().cast(),
                );
                highs_sys::Highs_startCallback(model.as_mut_ptr(), highs_sys::kHighsCallbackMipInterrupt);
            }
        }
        let Some((solved, scale)) = self.solve(objective) else {
            return Mixed { claimed_bound: f64::INFINITY, point: None };
        };
        let claimed = match solved.status() {
            HighsModelStatus::Optimal if !solved.mip_gap().is_finite() => solved.objective_value(),
            HighsModelStatus::Optimal | HighsModelStatus::ReachedTimeLimit => {
                solved.double_info_value(c"mip_dual_bound").unwrap_or(f64::INFINITY)
            }
            _ => f64::INFINITY,
        };
        Mixed { claimed_bound: claimed * scale, point: self.point(&solved) }
    }
}

type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

/// HiGHS calls this now and then during a mixed-integer solve.
unsafe extern "C" fn interrupt(
    _kind: c_int,
    _message: *const c_char,
    _state: *const HighsCallbackDataOut,
    reply: *mut HighsCallbackDataIn,
    is_over: *mut c_void,
) {
    // SAFETY: `is_over` is the pointer that `maximise_mixed` gave, and HiGHS lends `reply` to this call alone.
    if let Some((reply, is_over)) = unsafe { reply.as_mut().zip(is_over.cast::<Interrupt>().as_ref()) } {
        reply.user_interrupt = is_over().into();
    }
}

/// Zeros, if the solver has no ray.
fn dual_ray(solved: &SolvedModel, rows: usize) -> Vec<f64> {
    let (mut has_ray, mut ray) = (0, vec![0.0; rows]);
    // SAFETY: `solved` owns a live HiGHS instance for this whole call, and HiGHS writes one flag
    // and at most one number for each of the model's rows, which is the length of `ray`.
    unsafe { highs_sys::Highs_getDualRay(solved.as_ptr(), &raw mut has_ray, ray.as_mut_ptr()) };
    ray
}
