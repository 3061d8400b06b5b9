//! Rewrites forms in new symbols, once some units have been replaced by lines.

use std::sync::Arc;

use super::{form::Form, image_star::Skeleton};
use crate::numeric::{Interval, Product, Rows, rounding::inflate};

/// Beyond a sum over the old symbols, a coefficient meets the roundings of a change of slope, of its
/// product with a form, and of adding a constant. The rest is spare.
const EXTRA_ROUNDINGS: usize = 8;

/// Each of a skeleton's symbols so far, as a form in new ones. The constant and the inputs stay themselves.
pub struct Substitution {
    /// One for each old symbol from `first_row` on.
    rows: Vec<f64>,
    stride: usize,
    first_row: usize,
    /// The error that a weight of 1 on each old symbol brings, its share of rounding included.
    errors: Vec<f64>,
    /// The first new unit's symbol that each old symbol holds. The variant's skip the original's.
    firsts: Vec<usize>,
    /// The constant's symbol, and the inputs'.
    inputs: Arc<[u32]>,
    relative_error: f64,
}

impl Substitution {
    /// For rewriting in the constant and the inputs alone, whose new ranges these are.
    pub fn in_inputs(old: &Skeleton, ranges: &[Interval]) -> Self {
        let relative_error = old.sum_error(EXTRA_ROUNDINGS);
        Self {
            rows: Vec::new(),
            stride: ranges.len(),
            first_row: ranges.len(),
            errors: ranges.iter().map(|range| relative_error * range.magnitude()).collect(),
            firsts: vec![usize::MAX; ranges.len()],
            inputs: (0..ranges.len() as u32).collect(),
            relative_error,
        }
    }

    /// For rewriting in the symbols of a smaller skeleton. The inputs get rows too, which cost
    /// little beside those of the units, so that a whole block is one product.
    pub fn in_symbols(old: &Skeleton, input_ranges: &[Interval]) -> Self {
        let stride = old.ranges.len();
        let mut rows = Vec::with_capacity(stride * stride);
        rows.resize(input_ranges.len() * stride, 0.0);
        (0..input_ranges.len()).for_each(|symbol| rows[symbol * stride + symbol] = 1.0);
        Self { rows, stride, first_row: 0, ..Self::in_inputs(old, input_ranges) }
    }

    /// How many of the old units have been replaced.
    pub fn units(&self) -> usize {
        self.errors.len() - self.inputs.len()
    }

    /// Forgets all but this many units.
    pub fn truncate(&mut self, units: usize) {
        let symbols = self.inputs.len() + units;
        self.rows.truncate((symbols - self.first_row) * self.stride);
        self.errors.truncate(symbols);
        self.firsts.truncate(symbols);
    }

    /// Replaces the next old unit's symbol by `change · argument + constant`, plus a new symbol if it
    /// has one, to within `error`. `ranges` are those of the new symbols.
    pub fn push(
        &mut self,
        change: f64,
        argument: &Form,
        (constant, symbol): (f64, Option<u32>),
        error: f64,
        ranges: &[Interval],
    ) {
        let (start, symbol) = (self.rows.len(), symbol.map(|symbol| symbol as usize));
        self.rows.resize(start + self.stride, 0.0);
        let row = &mut self.rows[start..];
        argument.terms().for_each(|(symbol, coefficient)| row[symbol] = change * coefficient);
        row[0] += constant;
        symbol.into_iter().for_each(|symbol| row[symbol] = 1.0);
        let own_size = constant.abs() + symbol.map_or(0.0, |symbol| ranges[symbol].magnitude());
        let argument_error = argument.error + self.relative_error * argument.size(ranges);
        self.errors.push(change.abs() * argument_error + self.relative_error * own_size + error);
        let inherited = argument.symbols.get(self.inputs.len()).map(|&symbol| symbol as usize);
        self.firsts.push(inherited.or(symbol).unwrap_or(usize::MAX));
    }

    /// Rewrites forms that share their old symbols, given as rows of coefficients with an error for
    /// each. There are `known` new symbols so far.
    pub fn apply(
        &self,
        symbols: &[u32],
        coefficients: &[f64],
        errors: impl IntoIterator<Item = f64>,
        known: usize,
    ) -> impl Iterator<Item = Form> {
        let inputs = self.inputs.len();
        let first = symbols.iter().map(|&symbol| self.firsts[symbol as usize]).min().unwrap_or(known).min(known);
        let new_symbols = match first == known {
            true => self.inputs.clone(),
            false => (0..inputs).chain(first..known).map(|symbol| symbol as u32).collect(),
        };
        let (olds, width) = (coefficients.chunks(symbols.len()), new_symbols.len());
        let rowless = symbols.partition_point(|&symbol| (symbol as usize) < self.first_row);
        let mut out = vec![0.0; olds.len() * width];
        for (new, old) in out.chunks_mut(width).zip(olds.clone()) {
            symbols[..rowless].iter().zip(old).for_each(|(&symbol, &weight)| new[symbol as usize] = weight);
        }
        let chosen: Vec<_> = symbols[rowless..].iter().map(|&symbol| symbol - self.first_row as u32).collect();
        let targets: Vec<_> = (0..olds.len() as u32).collect();
        for (from, to, columns) in
            [(0, 0, inputs), (first, inputs, known - first)].into_iter().filter(|part| part.2 > 0)
        {
            let right = Rows { data: &self.rows[from..], stride: self.stride, chosen: &chosen };
            Product {
                left: &coefficients[rowless..],
                left_steps: (symbols.len(), 1),
                right,
                targets: &targets,
                width: columns,
            }
            .add_to(&mut out[to..], width);
        }
        olds.zip(errors).enumerate().map(move |(index, (old, error))| {
            let added: f64 =
                old.iter().zip(symbols).map(|(weight, &symbol)| weight.abs() * self.errors[symbol as usize]).sum();
            Form {
                symbols: new_symbols.clone(),
                coefficients: out[index * width..][..width].into(),
                error: inflate(error + added),
            }
        })
    }

    pub fn rewrite(&self, symbols: &[u32], coefficients: &[f64], error: f64, known: usize) -> Form {
        self.apply(symbols, coefficients, [error], known).next().expect("one form gives one")
    }
}
