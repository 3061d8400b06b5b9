//! Rewrites forms in new symbols, once some units have been replaced by lines.

use std::{borrow::Cow, sync::Arc};

use super::{form::Form, image_star::Skeleton};
use crate::numeric::{
    Interval, Product, Rows,
    rounding::{inflate, weighted_sizes},
};

/// Beyond a sum over the old symbols, a coefficient meets the roundings of a change of slope, of its
/// product with a form, and of adding a constant. The rest is spare.
const EXTRA_ROUNDINGS: usize = 8;

/// Each of a skeleton's symbols so far, as a form in new ones. The constant and the inputs stay themselves.
pub struct Substitution {
    successors: Vec<Successor>,
    rows: Vec<f64>,
    stride: usize,
    /// The error that a weight of 1 on each old symbol brings, its share of rounding included.
    errors: Vec<f64>,
    /// The first new unit's symbol that each old symbol holds. The variant's skip the original's.
    firsts: Vec<usize>,
    /// The constant's symbol, and the inputs'.
    inputs: Arc<[u32]>,
    relative_error: f64,
}

/// What stands for an old symbol.
#[derive(Clone, Copy)]
enum Successor {
    /// A new symbol of the very same value, which costs no product.
    Symbol(u32),
    Row(u32),
}

impl Substitution {
    /// For rewriting in the constant and the inputs alone, whose new ranges these are.
    pub fn in_inputs(old: &Skeleton, ranges: &[Interval]) -> Self {
        let relative_error = old.sum_error(EXTRA_ROUNDINGS);
        Self {
            successors: (0..ranges.len() as u32).map(Successor::Symbol).collect(),
            rows: Vec::new(),
            stride: ranges.len(),
            errors: ranges.iter().map(|range| relative_error * range.magnitude()).collect(),
            firsts: vec![usize::MAX; ranges.len()],
            inputs: (0..ranges.len() as u32).collect(),
            relative_error,
        }
    }

    /// For rewriting in the symbols of a smaller skeleton.
    pub fn in_symbols(old: &Skeleton, input_ranges: &[Interval]) -> Self {
        let mut substitution = Self { stride: old.ranges.len(), ..Self::in_inputs(old, input_ranges) };
        substitution.successors.reserve(old.units.len());
        substitution.errors.reserve(old.units.len());
        substitution.firsts.reserve(old.units.len());
        substitution
    }

    /// How many of the old units have been replaced.
    pub fn units(&self) -> usize {
        self.errors.len() - self.inputs.len()
    }

    /// Forgets all but this many units.
    pub fn truncate(&mut self, units: usize) {
        let symbols = self.inputs.len() + units;
        let rows = self.successors.drain(symbols..).filter(|successor| matches!(successor, Successor::Row(_))).count();
        self.rows.truncate(self.rows.len() - rows * self.stride);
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
        self.successors.push(Successor::Row((start / self.stride) as u32));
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

    /// The next old unit's symbol lives on as the newest of `ranges`.
    pub fn keep(&mut self, ranges: &[Interval]) {
        let symbol = ranges.len() - 1;
        self.successors.push(Successor::Symbol(symbol as u32));
        self.errors.push(self.relative_error * ranges[symbol].magnitude());
        self.firsts.push(symbol);
    }

    /// The new symbols that forms in these old ones need, of `known` so far: the inputs, and one run of units.
    pub fn new_symbols<'a>(&self, old: impl IntoIterator<Item = &'a u32>, known: usize) -> Arc<[u32]> {
        match old.into_iter().map(|&symbol| self.firsts[symbol as usize]).min().filter(|&first| first < known) {
            Some(first) => (0..self.inputs.len()).chain(first..known).map(|symbol| symbol as u32).collect(),
            None => self.inputs.clone(),
        }
    }

    /// Rewrites rows of coefficients on `symbols` as the rows of `out`, which holds zeros, on `new_symbols`.
    /// Each row's error grows by what that adds.
    pub fn rewrite_rows(
        &self,
        (symbols, coefficients): (&[u32], &[f64]),
        new_symbols: &[u32],
        out: &mut [f64],
        errors: &mut [f64],
    ) {
        let (inputs, width) = (self.inputs.len(), new_symbols.len());
        let first = new_symbols.get(inputs).map_or(inputs, |&symbol| symbol as usize);
        // Each run of `copied` is where it starts among the old symbols and among the new, and its length.
        let (mut copied, mut replaced, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
        for (place, &symbol) in symbols.iter().enumerate() {
            match self.successors[symbol as usize] {
                Successor::Row(row) => {
                    replaced.push(place);
                    chosen.push(row);
                }
                Successor::Symbol(new) => {
                    let column = if (new as usize) < inputs { new as usize } else { inputs + new as usize - first };
                    match copied.last_mut() {
                        Some((from, to, length)) if (*from + *length, *to + *length) == (place, column) => *length += 1,
                        _ => copied.push((place, column, 1)),
                    }
                }
            }
        }
        let olds = coefficients.chunks(symbols.len());
        for (new, old) in out.chunks_mut(width).zip(olds.clone()) {
            copied.iter().for_each(|&(from, to, length)| new[to..][..length].copy_from_slice(&old[from..][..length]));
        }
        let (left, step) = match replaced[..] {
            [start, ..] if start + replaced.len() == symbols.len() => {
                (Cow::from(&coefficients[start..]), symbols.len())
            }
            _ => {
                let mut gathered = Vec::with_capacity(olds.len() * replaced.len());
                olds.for_each(|old| gathered.extend(replaced.iter().map(|&place| old[place])));
                (gathered.into(), replaced.len())
            }
        };
        let targets: Vec<_> = (0..errors.len() as u32).collect();
        for (from, to, columns) in [(0, 0, inputs), (first, inputs, width - inputs)] {
            if columns > 0 && !chosen.is_empty() {
                let right = Rows { data: &self.rows[from..], stride: self.stride, chosen: &chosen };
                Product { left: &left, left_steps: (step, 1), right, targets: &targets, width: columns }
                    .add_to(&mut out[to..], width);
            }
        }
        let brought: Vec<_> = symbols.iter().map(|&symbol| self.errors[symbol as usize]).collect();
        weighted_sizes(coefficients, &brought, errors);
        errors.iter_mut().for_each(|error| *error = inflate(*error));
    }

    /// Rewrites forms that share their old symbols, given as rows of coefficients with an error for
    /// each. There are `known` new symbols so far.
    pub fn apply(&self, symbols: &[u32], coefficients: &[f64], mut errors: Vec<f64>, known: usize) -> Vec<Form> {
        let new_symbols = self.new_symbols(symbols, known);
        let mut out = vec![0.0; errors.len() * new_symbols.len()];
        self.rewrite_rows((symbols, coefficients), &new_symbols, &mut out, &mut errors);
        let form = |(row, error): (&[f64], f64)| Form { symbols: new_symbols.clone(), coefficients: row.into(), error };
        out.chunks(new_symbols.len()).zip(errors).map(form).collect()
    }

    pub fn rewrite(&self, symbols: &[u32], coefficients: &[f64], error: f64, known: usize) -> Form {
        let (new_symbols, mut errors) = (self.new_symbols(symbols, known), [error]);
        let mut out = vec![0.0; new_symbols.len()];
        self.rewrite_rows((symbols, coefficients), &new_symbols, &mut out, &mut errors);
        Form { symbols: new_symbols, coefficients: out, error: errors[0] }
    }

    pub fn rewrite_all(&self, forms: &[Form], known: usize) -> Vec<Form> {
        forms.iter().map(|form| self.rewrite(&form.symbols, &form.coefficients, form.error, known)).collect()
    }
}
