//! Linear constraints, and the bound that any multipliers prove on them.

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
        let mut error = 0.0;
        for (reduced, range) in reduced.iter().zip(&self.columns) {
            total.add(reduced.value(), if reduced.value() > 0.0 { range.high } else { range.low });
            error += reduced.error() * range.magnitude();
        }
        add_up(total.value(), inflate(error + total.error()))
    }
}
