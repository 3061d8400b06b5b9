//! Turns an assertion into the union of boxes that it allows.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::{
    names::{Input, Names},
    term::Term,
};
use crate::numeric::Interval;

const MOST_BOXES: usize = 1024;
/// The most bounds that all boxes together may hold.
const MOST_BOUNDS: usize = 1 << 22;

const NOT_A_BOX: &str =
    "inputs must lie in a box or a union of boxes: compare each with a number, by <=, <, >=, > or =";

/// The range of each input that has been bounded.
pub(super) type Bounds = BTreeMap<Input, Interval>;

/// It holds at least one box, though that may be empty.
pub(super) struct Union(pub Vec<Bounds>);

impl Union {
    pub fn everything() -> Self {
        Self(vec![Bounds::new()])
    }

    pub fn bounding(input: Input, range: Interval) -> Self {
        Self(vec![[(input, range)].into()])
    }

    /// A claim about outputs allows every input.
    pub fn allowed_by(claim: &Term, names: &Names) -> Result<Self> {
        if !names_input(claim, names)? {
            return Ok(Self::everything());
        }
        match claim.call().context(NOT_A_BOX)? {
            ("and", claims) => {
                claims.iter().try_fold(Self::everything(), |all, claim| all.meet(Self::allowed_by(claim, names)?))
            }
            ("or", cases) => {
                let mut boxes = Vec::new();
                for case in cases {
                    // Cases often repeat one box, each with another claim about the outputs.
                    for bounds in Self::allowed_by(case, names)?.0 {
                        if !boxes.contains(&bounds) {
                            boxes.push(bounds);
                        }
                    }
                    check_size(boxes.len(), boxes.iter().map(Bounds::len).max().unwrap_or(0))?;
                }
                Ok(Self(boxes))
            }
            (relation, sides @ [_, _, ..]) => sides.windows(2).try_fold(Self::everything(), |all, pair| {
                let (left, right) = (Linear::of(&pair[0], names)?, Linear::of(&pair[1], names)?);
                all.meet(left.plus(right.times(-1.0))?.solve(relation)?)
            }),
            _ => bail!(NOT_A_BOX),
        }
    }

    pub fn meet(mut self, other: Self) -> Result<Self> {
        let widest = |union: &Self| union.0.iter().map(Bounds::len).max().unwrap_or(0);
        check_size(self.0.len() * other.0.len(), widest(&self) + widest(&other))?;
        let count = self.0.len();
        for _ in 1..other.0.len() {
            self.0.extend_from_within(..count);
        }
        for (boxes, more) in self.0.chunks_mut(count).zip(&other.0) {
            for bounds in boxes {
                for (&input, &range) in more {
                    bounds.entry(input).and_modify(|known| *known = known.meet(range)).or_insert(range);
                }
            }
        }
        Ok(self)
    }
}

fn check_size(boxes: usize, bounds_in_each: usize) -> Result<()> {
    ensure!(boxes <= MOST_BOXES, "the inputs lie in more than the limit of {MOST_BOXES} boxes");
    ensure!(boxes * bounds_in_each <= MOST_BOUNDS, "the boxes hold more than the limit of {MOST_BOUNDS} ranges");
    Ok(())
}

/// Also refuses each name that stands for nothing, since a bound on it would be lost.
fn names_input(term: &Term, names: &Names) -> Result<bool> {
    match (term, term.call()) {
        (Term::Atom("true" | "false", None), _) => Ok(false),
        (Term::Atom(name, indices), _) => Ok(term.number().is_none() && names.resolve(name, *indices)?.is_some()),
        (Term::List(_), Some((_, operands))) => {
            operands.iter().try_fold(false, |found, operand| Ok(names_input(operand, names)? || found))
        }
        (Term::List(_), None) => bail!("an operator must follow each opening bracket"),
    }
}

/// `slope · input + offset`, of at most one input.
#[derive(Clone, Copy)]
struct Linear {
    input: Option<Input>,
    slope: f64,
    offset: f64,
}

impl Linear {
    fn constant(offset: f64) -> Self {
        Self { input: None, slope: 0.0, offset }
    }

    fn of(term: &Term, names: &Names) -> Result<Self> {
        if let Term::Atom(name, indices) = term {
            return Ok(match term.number() {
                Some(number) => Self::constant(number),
                None => {
                    Self { input: Some(names.resolve(name, *indices)?.context(NOT_A_BOX)?), slope: 1.0, offset: 0.0 }
                }
            });
        }
        let Some((operator, [first, others @ ..])) = term.call() else { bail!(NOT_A_BOX) };
        let first = Self::of(first, names)?;
        if others.is_empty() {
            ensure!(matches!(operator, "+" | "-" | "*"), NOT_A_BOX);
            return Ok(if operator == "-" { first.times(-1.0) } else { first });
        }
        others.iter().try_fold(first, |left, right| match (operator, Self::of(right, names)?) {
            ("+", right) => left.plus(right),
            ("-", right) => left.plus(right.times(-1.0)),
            ("*", Self { input: None, offset, .. }) => Ok(left.times(offset)),
            ("*", right) if left.input.is_none() => Ok(right.times(left.offset)),
            ("/", Self { input: None, offset, .. }) => {
                Ok(Self { slope: left.slope / offset, offset: left.offset / offset, ..left })
            }
            _ => bail!(NOT_A_BOX),
        })
    }

    fn times(self, factor: f64) -> Self {
        Self { slope: self.slope * factor, offset: self.offset * factor, ..self }
    }

    fn plus(self, other: Self) -> Result<Self> {
        ensure!(self.input.zip(other.input).is_none_or(|(ours, theirs)| ours == theirs), NOT_A_BOX);
        Ok(Self {
            input: self.input.or(other.input),
            slope: self.slope + other.slope,
            offset: self.offset + other.offset,
        })
    }

    /// Where this stands in a relation to zero. A strict bound moves inward by one `f64`, so that
    /// no witness lies on it.
    fn solve(self, relation: &str) -> Result<Union> {
        let (input, root) = (self.input.context(NOT_A_BOX)?, 0.0 - self.offset / self.slope);
        ensure!(
            self.slope.is_finite() && root.abs() <= f32::MAX.into(),
            "a bound divides by zero, or is too large for float32"
        );
        let range = match (relation, self.slope > 0.0) {
            ("=" | "==", _) => Interval::point(root),
            ("<=", true) | (">=", false) => Interval::new(f64::NEG_INFINITY, root),
            ("<", true) | (">", false) => Interval::new(f64::NEG_INFINITY, root.next_down()),
            (">=", true) | ("<=", false) => Interval::new(root, f64::INFINITY),
            (">", true) | ("<", false) => Interval::new(root.next_up(), f64::INFINITY),
            _ => bail!(NOT_A_BOX),
        };
        Ok(Union::bounding(input, range))
    }
}
