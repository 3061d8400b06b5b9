//! A skeleton's constraints as a linear or mixed-integer program.

use std::time::Duration;

use crate::{
    domain::{
        backward::ReluSplit,
        skeleton::{Curve, Form, Skeleton},
    },
    lp::{Polytope, Row},
    numeric::{
        Interval,
        rounding::{add_up, gamma},
    },
};

/// The most that one linear program may take, so that a job can stop within a second.
pub const SOLVER_TIME: Duration = Duration::from_millis(400);

/// How a program states an unstable ReLU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relus {
    /// By the triangle around it.
    Relaxed,
    /// Exactly, with a binary column. That is not rigorous.
    Binary,
}

/// Column `s` is symbol `s`. Each ReLU has one more for its argument, and perhaps one for its phase.
pub struct LinearProgram {
    pub polytope: Polytope,
    pub binaries: Vec<usize>,
}

impl LinearProgram {
    pub fn new(skeleton: &Skeleton, part: &[Interval], splits: &[ReluSplit], relus: Relus) -> Self {
        let mut polytope = Polytope { columns: skeleton.ranges.clone(), rows: Vec::new() };
        for (input, (&range, &centre)) in part.iter().zip(&skeleton.centre).enumerate() {
            polytope.columns[1 + input] = range - Interval::point(centre);
        }
        for slab in &skeleton.slabs {
            polytope.rows.push(Row { terms: (1..).zip(slab.direction.iter().copied()).collect(), range: slab.range });
        }
        let mut bounds = skeleton.units.iter().map(|unit| unit.bounds).collect::<Vec<_>>();
        for split in splits {
            let side = Interval::at_least(0.0).times(split.phase.sign());
            bounds[split.unit as usize] = bounds[split.unit as usize].meet(side);
        }
        let mut binaries = Vec::new();
        for (index, (unit, bounds)) in skeleton.units.iter().zip(bounds).enumerate() {
            let symbol = skeleton.symbol_of(index);
            let mut rows = Vec::new();
            if let Some(pair) = unit.pair {
                rows.push((vec![(symbol, 1.0), (skeleton.symbol_of(pair.unit), -pair.scale.abs())], pair.gap));
            }
            if unit.curve == Curve::Relu {
                let z = polytope.add_column(Interval::new(bounds.low.min(bounds.high), bounds.high));
                let (symbols, coefficients) = skeleton.argument(index);
                let terms = symbols
                    .iter()
                    .zip(coefficients)
                    .filter(|&(_, &weight)| weight != 0.0)
                    .map(|(&symbol, &weight)| (symbol as usize, weight));
                rows.push((terms.chain([(z, -1.0)]).collect(), Interval::new(-unit.form_error, unit.form_error)));
                // The ReLU's result less a multiple of its argument.
                let less = |slope: f64| vec![(symbol, 1.0), (z, unit.slope - slope)];
                match Curve::Relu.as_line(bounds) {
                    Some((slope, _)) => rows.push((less(slope), Interval::point(0.0))),
                    None => {
                        let chord = Curve::Relu.slope(bounds);
                        // The difference of the two slopes rounds once.
                        let height = add_up(Curve::Relu.residual(chord, bounds).high, gamma(2) * bounds.magnitude());
                        rows.extend([
                            (less(0.0), Interval::at_least(0.0)),
                            (less(1.0), Interval::at_least(0.0)),
                            (less(chord), Interval::at_most(height)),
                        ]);
                        if relus == Relus::Binary {
                            let phase = polytope.add_column(Interval::new(0.0, 1.0));
                            rows.push(([less(0.0), vec![(phase, -bounds.high)]].concat(), Interval::at_most(0.0)));
                            rows.push((
                                [less(1.0), vec![(phase, -bounds.low)]].concat(),
                                Interval::at_most(-bounds.low),
                            ));
                            binaries.push(phase);
                        }
                    }
                }
            }
            polytope.rows.extend(rows.into_iter().map(|(terms, range)| Row { terms, range }));
        }
        Self { polytope, binaries }
    }
}

/// The objective that maximises `sign · form`, but for its error.
pub fn objective(skeleton: &Skeleton, form: &Form, sign: f64) -> Vec<f64> {
    let mut costs = vec![0.0; skeleton.ranges.len()];
    form.terms().for_each(|(symbol, coefficient)| costs[symbol] = sign * coefficient);
    costs
}

/// The inputs at a solver's point, whose first columns are the constant and the inputs' symbols.
pub fn inputs_at(skeleton: &Skeleton, columns: &[f64]) -> impl Iterator<Item = f64> {
    skeleton.centre.iter().zip(&columns[1..]).map(|(centre, offset)| centre + offset)
}
