//! Linear programs. HiGHS proposes, and nothing that it says counts until it is checked here.

mod solver;

pub use solver::{Mixed, Solution, Solver};

use crate::numeric::{
    Interval,
    rounding::{Accumulator, add_up, inflate},
};

/// `range` holds `Σ coefficient · column`.
#[derive(Clone, Debug)]
pub struct Row {
    pub terms: Vec<(usize, f64)>,
    pub range: Interval,
}

/// Linear constraints on columns whose ranges are finite. All numbers count as exact.
#[derive(Clone, Debug, Default)]
pub struct Polytope {
    pub columns: Vec<Interval>,
    pub rows: Vec<Row>,
}

impl Polytope {
    /// Adds a column, and returns its index.
    pub fn add_column(&mut self, range: Interval) -> usize {
        self.columns.push(range);
        self.columns.len() - 1
    }

    /// A proved upper bound on the objective. Any multipliers give one, and the duals the best.
    pub fn bound(&self, objective: &[f64], multipliers: &[f64]) -> f64 {
        let mut reduced = vec![Accumulator::default(); self.columns.len()];
        reduced.iter_mut().zip(objective).for_each(|(reduced, &cost)| reduced.add(1.0, cost));
        let mut total = Accumulator::default();
        for (row, &multiplier) in self.rows.iter().zip(multipliers) {
            let side = if multiplier > 0.0 { row.range.high } else { row.range.low };
            if (multiplier * side).is_finite() {
                total.add(multiplier, side);
                row.terms.iter().for_each(|&(column, coefficient)| reduced[column].add(-multiplier, coefficient));
            }
        }
        let mut doubt = 0.0;
        for (reduced, range) in reduced.iter().zip(&self.columns) {
            total.add(reduced.value(), if reduced.value() > 0.0 { range.high } else { range.low });
            doubt += reduced.error() * range.magnitude();
        }
        add_up(total.value(), inflate(doubt + total.error()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn triangle(limit: f64) -> Polytope {
        let row = Row { terms: vec![(0, 1.0), (1, 1.0)], range: Interval::new(f64::NEG_INFINITY, limit) };
        Polytope { columns: vec![Interval::new(0.0, 1.0); 2], rows: vec![row] }
    }

    fn maximise(polytope: &Polytope, objective: &[f64]) -> Solution {
        Solver::new(polytope, Duration::from_secs(10)).maximise(objective)
    }

    #[test]
    fn the_bound_is_the_optimum_at_any_scale() {
        for scale in [1.0, 1e-12, 1e12] {
            let solution = maximise(&triangle(1.5), &[2.0 * scale, scale]);
            assert!(2.5 * scale <= solution.bound && solution.bound < 2.500001 * scale, "{}", solution.bound);
            assert_eq!(solution.point, Some(vec![1.0, 0.5]));
        }
    }

    #[test]
    fn only_a_checked_ray_shows_a_set_empty() {
        assert_eq!(maximise(&triangle(-0.01), &[1.0, 1.0]).bound, f64::NEG_INFINITY);
        assert!(maximise(&triangle(0.0), &[1.0, 1.0]).bound >= 0.0);
    }

    #[test]
    fn wrong_multipliers_only_loosen_the_bound() {
        for multiplier in [-3.0, 0.0, 0.3, 7.0, f64::NAN, f64::INFINITY] {
            assert!(triangle(1.5).bound(&[2.0, 1.0], &[multiplier]) >= 2.5);
        }
    }
}
