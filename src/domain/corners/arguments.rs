//! Forms that do not depend on one another, rewritten as one matrix in the symbols of a narrower skeleton.

use std::sync::{Arc, OnceLock};

use crate::{
    domain::skeleton::{Block, Form, Substitution},
    numeric::{Interval, rounding::weighted_sizes},
};

pub struct Arguments {
    pub symbols: Arc<[u32]>,
    /// A row for each form.
    pub coefficients: Vec<f64>,
    errors: Vec<f64>,
    sizes: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Argument<'a> {
    pub symbols: &'a [u32],
    pub coefficients: &'a [f64],
    pub error: f64,
    /// Bounds the sum of the magnitudes of its terms, but for rounding.
    pub size: f64,
}

impl Arguments {
    /// Each group is some old symbols and rows of coefficients on them, and `errors` has one for each row.
    /// `ranges` are those of the new symbols so far.
    pub fn new(
        groups: &[(&[u32], &[f64])],
        mut errors: Vec<f64>,
        substitution: &Substitution,
        ranges: &[Interval],
    ) -> Self {
        let symbols = substitution.new_symbols(groups.iter().flat_map(|group| group.0), ranges.len());
        let (mut coefficients, mut sizes) = (vec![0.0; errors.len() * symbols.len()], vec![0.0; errors.len()]);
        let mut row = 0;
        for &group in groups {
            let count = group.1.len() / group.0.len();
            let out = &mut coefficients[row * symbols.len()..];
            substitution.rewrite_rows(group, &symbols, out, &mut errors[row..][..count]);
            row += count;
        }
        let magnitudes: Vec<_> = symbols.iter().map(|&symbol| ranges[symbol as usize].magnitude()).collect();
        weighted_sizes(&coefficients, &magnitudes, &mut sizes);
        Self { symbols, coefficients, errors, sizes }
    }

    pub fn count(&self) -> usize {
        self.errors.len()
    }

    pub fn row(&self, row: usize) -> Argument<'_> {
        let coefficients = &self.coefficients[row * self.symbols.len()..][..self.symbols.len()];
        Argument { symbols: &self.symbols, coefficients, error: self.errors[row], size: self.sizes[row] }
    }

    pub fn form(&self, row: usize) -> Form {
        Form { symbols: self.symbols.clone(), coefficients: self.row(row).coefficients.into(), error: self.errors[row] }
    }

    /// These rising rows, as the block of the new units from `first_unit` on.
    pub fn into_block(self, rows: &[usize], first_unit: usize) -> Block {
        let (mut coefficients, width) = (self.coefficients, self.symbols.len());
        for (to, &from) in rows.iter().enumerate().filter(|&(to, &from)| to != from) {
            coefficients.copy_within(from * width..(from + 1) * width, to * width);
        }
        coefficients.truncate(rows.len() * width);
        if coefficients.capacity() > coefficients.len() + coefficients.len() / 4 {
            coefficients.shrink_to_fit();
        }
        let units = (first_unit as u32..).take(rows.len()).collect();
        Block { units, symbols: self.symbols.to_vec(), coefficients, hull: OnceLock::new() }
    }
}
