//! The input box of a VNN-LIB file. What the file asserts about outputs is ignored.

use std::{collections::BTreeMap, iter::Peekable, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::{file, numeric::Interval};

const LARGEST_FILE: usize = 32 << 20;
const DEEPEST_NESTING: usize = 32;

/// The range of each input `X_0`, `X_1` and so on. Numbers are read as the nearest `f64`.
pub fn read_box(path: &Path) -> Result<Vec<Interval>> {
    file::read_text(path, LARGEST_FILE).and_then(|text| parse(&text)).with_context(|| path.display().to_string())
}

enum Term<'a> {
    Atom(&'a str),
    List(Vec<Term<'a>>),
}

type Bounds = BTreeMap<usize, Interval>;

fn parse(text: &str) -> Result<Vec<Interval>> {
    let (mut tokens, mut bounds) = (tokens(text).peekable(), Bounds::new());
    while let Some(&(line, _)) = tokens.peek() {
        let command = Term::parse(&mut tokens, 0).and_then(|command| command.obey(&mut bounds));
        command.with_context(|| format!("line {line}"))?;
    }
    ensure!(!bounds.is_empty(), "it declares no input `X_0`");
    let checked = bounds.into_iter().enumerate().map(|(position, (index, range))| {
        ensure!(index == position, "it has `X_{index}` but no `X_{position}`");
        ensure!(range.low.is_finite(), "`X_{index}` has no lower bound");
        ensure!(range.high.is_finite(), "`X_{index}` has no upper bound");
        ensure!(!range.is_empty(), "`X_{index}` must be at least {} and at most {}", range.low, range.high);
        Ok(range)
    });
    checked.collect()
}

/// Brackets and atoms, each with its line.
fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).flat_map(|(number, line)| {
        let words = line.split(';').next().unwrap_or_default().split_whitespace();
        let pieces = words.flat_map(|word| word.split_inclusive(['(', ')']));
        let tokens = pieces.flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.trim_end_matches(['(', ')']).len())));
        tokens.filter(|token| !token.is_empty()).map(move |token| (number, token))
    })
}

impl<'a> Term<'a> {
    fn parse(tokens: &mut Peekable<impl Iterator<Item = (usize, &'a str)>>, depth: usize) -> Result<Self> {
        ensure!(depth <= DEEPEST_NESTING, "brackets nest deeper than the limit of {DEEPEST_NESTING}");
        match tokens.next().context("a bracket is never closed; the file may be truncated")?.1 {
            ")" => bail!("a closing bracket has no opening one"),
            "(" => {
                let mut terms = Vec::new();
                while tokens.next_if(|&(_, token)| token == ")").is_none() {
                    terms.push(Self::parse(tokens, depth + 1)?);
                }
                Ok(Self::List(terms))
            }
            atom => Ok(Self::Atom(atom)),
        }
    }

    /// An operator and its operands.
    fn call(&self) -> Option<(&'a str, &[Self])> {
        let Self::List(terms) = self else { return None };
        let (Self::Atom(operator), operands) = terms.split_first()? else { return None };
        Some((operator, operands))
    }

    fn input(&self) -> Option<usize> {
        let Self::Atom(name) = self else { return None };
        name.strip_prefix("X_")?.parse().ok()
    }

    fn number(&self) -> Option<f64> {
        match (self, self.call()) {
            (Self::Atom(digits), _) => digits.parse().ok().filter(|number: &f64| number.abs() <= f32::MAX.into()),
            (_, Some(("-", [number]))) => Some(-number.number()?),
            _ => None,
        }
    }

    fn names_input(&self) -> bool {
        match self {
            Self::Atom(_) => self.input().is_some(),
            Self::List(terms) => terms.iter().any(Self::names_input),
        }
    }

    fn obey(&self, bounds: &mut Bounds) -> Result<()> {
        match self.call() {
            Some(("assert", [claim])) => claim.narrow(bounds)?,
            Some(("declare-const" | "declare-fun", [name, ..])) => {
                name.input().into_iter().for_each(|index| narrow(bounds, index, Interval::ALL));
            }
            Some(("set-logic" | "set-info" | "set-option" | "check-sat" | "get-model" | "exit", _)) => {}
            _ => bail!("expected `(declare-const X_0 Real)` or `(assert (<= X_0 1.0))`, as in VNN-LIB 1.0"),
        }
        Ok(())
    }

    fn narrow(&self, bounds: &mut Bounds) -> Result<()> {
        const NOT_A_BOX: &str = "inputs must lie in one box: compare each with a number, by <=, >= or =";
        if !self.names_input() {
            return Ok(());
        }
        match self.call().context(NOT_A_BOX)? {
            ("and", claims) => claims.iter().try_for_each(|claim| claim.narrow(bounds))?,
            // Cases often repeat one box, each with another claim about the outputs.
            ("or", cases) => {
                let mut common = None;
                for case in cases {
                    let mut own = Bounds::new();
                    case.narrow(&mut own)?;
                    ensure!(common.as_ref().is_none_or(|common| *common == own), NOT_A_BOX);
                    common = Some(own);
                }
                common.into_iter().flatten().for_each(|(index, range)| narrow(bounds, index, range));
            }
            (relation @ ("<=" | ">=" | "="), [left, right]) => {
                let as_written = left.input().zip(right.number());
                let (index, number) = as_written.or(right.input().zip(left.number())).context(NOT_A_BOX)?;
                let range = match relation {
                    "=" => Interval::point(number),
                    _ if (relation == "<=") == as_written.is_some() => Interval::new(f64::NEG_INFINITY, number),
                    _ => Interval::new(number, f64::INFINITY),
                };
                narrow(bounds, index, range);
            }
            _ => bail!(NOT_A_BOX),
        }
        Ok(())
    }
}

fn narrow(bounds: &mut Bounds, index: usize, range: Interval) {
    bounds.entry(index).and_modify(|known| *known = known.meet(range)).or_insert(range);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_forms_that_benchmarks_use() {
        let text = "; a comment (\r\n(declare-const X_0 Real)(declare-const Y_0 Real)\n\
            (assert (and (>= X_0 (- 0.5)) (>= 1e-1 X_0)))\n(assert (<= X_0 7)) (assert (= X_2 3))\n\
            (assert (or (and (<= -1 X_1)(<= X_1 2) (>= Y_0 Y_1)) (and (>= X_1 -1.0) (<= X_1 2.0) (<= Y_0 3))))\n\
            (assert (or (>= Y_0 Y_1) (>= Y_0 Y_2)))";
        assert_eq!(parse(text).unwrap(), [Interval::new(-0.5, 0.1), Interval::new(-1.0, 2.0), Interval::point(3.0)]);
    }

    #[test]
    fn refuses_what_is_not_one_box() {
        for (text, cause) in [
            ("(assert (or (= X_0 1) (= X_0 2)))", "line 1: inputs must lie in one box"),
            ("\n(assert (<= X_0 X_1))", "line 2: inputs must lie in one box"),
            ("(assert (<= X_0 nan))", "one box"),
            ("(assert (<= X_0 1))", "`X_0` has no lower bound"),
            ("(assert (= X_99999999999 1))", "but no `X_0`"),
            ("(assert (<= X_0 1))(assert (>= X_0 2))", "at least 2 and at most 1"),
            ("(assert (<= X_0 1)", "never closed"),
            ("(declare-network f)", "VNN-LIB 1.0"),
            (&"(".repeat(100_000), "limit of 32"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
