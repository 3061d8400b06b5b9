//! Obeys a VNN-LIB file's commands, and checks that they bound every input.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail, ensure};

use super::{
    boxes::{Bounds, Union},
    names::{Input, Names, check_type, numbered},
    term::{Term, commands},
};
use crate::{file, numeric::Interval};

const LARGEST_FILE: usize = 32 << 20;

#[derive(Debug, PartialEq)]
pub struct Property {
    /// At least one box. Each has a finite range for every input, in the first network's flat order.
    pub boxes: Vec<Vec<Interval>>,
    /// Where the file declares two networks: for each input of the second, the input of the first that it equals.
    pub ties: Option<Vec<usize>>,
}

impl Property {
    pub fn read(path: &Path) -> Result<Self> {
        file::read_text(path, LARGEST_FILE).and_then(|text| parse(&text)).with_context(|| path.display().to_string())
    }

    pub fn input_count(&self) -> usize {
        self.boxes[0].len()
    }
}

fn parse(text: &str) -> Result<Property> {
    let mut reading = Reading { names: Names::default(), allowed: Union::everything(), ties: BTreeMap::new() };
    for (line, command) in commands(text) {
        command.and_then(|command| reading.obey(&command)).with_context(|| format!("line {line}"))?;
    }
    reading.finish()
}

/// What the commands have said so far.
struct Reading<'a> {
    names: Names<'a>,
    allowed: Union,
    /// From an input of the second network to the one of the first that it equals.
    ties: BTreeMap<usize, usize>,
}

impl<'a> Reading<'a> {
    fn obey(&mut self, command: &Term<'a>) -> Result<()> {
        match command.call() {
            Some(("assert", [claim])) => self.assert(claim),
            Some(("declare-const" | "declare-fun", [Term::Atom(name, None), .., Term::Atom(kind, None)])) => {
                let Some(index) = numbered(name, "X_") else { return Ok(()) };
                check_type(name, kind)?;
                self.narrow(Union::bounding(Input { network: 0, index }, Interval::ALL))
            }
            Some(("declare-network", [Term::Atom(..), parts @ ..])) => {
                ensure!(self.allowed.0[0].is_empty(), "a network is declared after an input has been named");
                self.names.declare_network(parts)
            }
            Some((
                "vnnlib-version" | "set-logic" | "set-info" | "set-option" | "check-sat" | "get-model" | "exit",
                _,
            )) => Ok(()),
            _ => bail!("expected `(declare-const X_0 Real)`, `(declare-network …)` or `(assert (<= X_0 1.0))`"),
        }
    }

    fn assert(&mut self, claim: &Term) -> Result<()> {
        if let Some(("and", claims)) = claim.call() {
            return claims.iter().try_for_each(|claim| self.assert(claim));
        }
        let Some([first, second]) = self.tie_in(claim) else {
            return self.narrow(Union::allowed_by(claim, &self.names)?);
        };
        let tied = *self.ties.entry(second.index).or_insert(first.index);
        ensure!(tied == first.index, "{} is tied to two inputs", self.names.spell(second));
        Ok(())
    }

    /// An input of each network, the first one's first, if the claim is that they are equal.
    fn tie_in(&self, claim: &Term) -> Option<[Input; 2]> {
        let ("=" | "==", [Term::Atom(left, at_left), Term::Atom(right, at_right)]) = claim.call()? else { return None };
        let (left, right) = (self.names.resolve(left, *at_left).ok()??, self.names.resolve(right, *at_right).ok()??);
        (left.network != right.network).then(|| [left.min(right), left.max(right)])
    }

    fn narrow(&mut self, union: Union) -> Result<()> {
        self.allowed = std::mem::replace(&mut self.allowed, Union::everything()).meet(union)?;
        Ok(())
    }

    fn finish(self) -> Result<Property> {
        let highest = self.allowed.0.iter().filter_map(|bounds| bounds.keys().next_back()).map(|input| input.index);
        let count = self.names.input_count(0).or(highest.max().map(|index| index.saturating_add(1)));
        let count = count.context("it declares no input `X_0`")?;
        let tie = |index| {
            self.ties.get(&index).copied().with_context(|| {
                let input = self.names.spell(Input { network: 1, index });
                format!(
                    "{input} is not asserted equal to an input of the first network; both models get the same input"
                )
            })
        };
        let ties = self.names.input_count(1).map(|count| (0..count).map(tie).collect::<Result<_>>()).transpose()?;
        let mut boxes: Vec<_> =
            self.allowed.0.iter().map(|bounds| self.ranges(bounds, count)).collect::<Result<_>>()?;
        let first_empty = |ranges: &[Interval]| ranges.iter().position(|range| range.is_empty());
        if let Some(index) = first_empty(&boxes[0]).filter(|_| boxes.iter().all(|ranges| first_empty(ranges).is_some()))
        {
            let (input, Interval { low, high }) = (self.names.spell(Input { network: 0, index }), boxes[0][index]);
            bail!("{input} must be at least {low} and at most {high}");
        }
        boxes.retain(|ranges| first_empty(ranges).is_none());
        Ok(Property { boxes, ties })
    }

    /// A bound on an input of the second network also binds the input that it is tied to.
    fn ranges(&self, bounds: &Bounds, count: usize) -> Result<Vec<Interval>> {
        let mut joined = BTreeMap::new();
        for (input, &range) in bounds {
            let index = if input.network == 0 { input.index } else { self.ties[&input.index] };
            joined.entry(index).and_modify(|known: &mut Interval| *known = known.meet(range)).or_insert(range);
        }
        let checked = (0..count).map(|index| {
            let range = joined.get(&index).copied().unwrap_or(Interval::ALL);
            let input = || self.names.spell(Input { network: 0, index });
            ensure!(range.low.is_finite(), "{} has no lower bound", input());
            ensure!(range.high.is_finite(), "{} has no upper bound", input());
            Ok(range)
        });
        checked.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_NETWORKS: &str = "(vnnlib-version <2.0>)\n\
        (declare-network f (declare-input A Real [1, 2]) (declare-hidden H real [4] \"h\") (declare-output P real []))\n\
        (declare-network g (isomorphic-to f) (declare-input B float32 [2]) (declare-output Q real [1]))\n";

    fn boxes(text: &str) -> Vec<Vec<[f64; 2]>> {
        let ends = |ranges: Vec<Interval>| ranges.iter().map(|range| [range.low, range.high]).collect();
        parse(text).unwrap().boxes.into_iter().map(ends).collect()
    }

    #[test]
    fn reads_the_forms_that_benchmarks_use() {
        let text = "; a comment (\r\n(declare-const X_0 Real)(declare-const Y_0 Real)\n\
            (assert (and (>= X_0 (- 0.5)) (>= 1e-1 X_0)))\n(assert (<= X_0 7)) ; old line end\r(assert (= X_2 3))\n\
            (assert (or (and (<= -1 X_1)(<= X_1 2) (>= Y_0 Y_1)) (and (>= X_1 -1.0) (<= X_1 2.0) (<= Y_0 3))))\n\
            (assert (or (>= Y_0 Y_1) (not (>= Y_0 Y_2))))";
        assert_eq!(boxes(text), [[[-0.5, 0.1], [-1.0, 2.0], [3.0, 3.0]]]);
    }

    #[test]
    fn solves_coefficients_fractions_and_strict_bounds() {
        let text = "(assert (<= (* -4.0 X_0) 8)) (assert (< (+ (/ X_0 2) 1) (/ 5 4)))\n\
            (assert (<= 1/4 X_1 (- 2 X_1))) (assert (> (- X_2) -3)) (assert (> X_2 (* 2 (- 1))))";
        assert_eq!(boxes(text), [[[-2.0, 0.5f64.next_down()], [0.25, 1.0], [(-2f64).next_up(), 3f64.next_down()]]]);
    }

    #[test]
    fn unions_multiply_and_lose_their_empty_boxes() {
        let text =
            "(assert (or (<= 0 X_0 1) (<= 2 X_0 3) (= X_0 9))) (assert (or (= X_1 0) (= X_1 1))) (assert (<= X_0 5))";
        let expected = [0.0, 1.0].map(|x| [[[0.0, 1.0], [x, x]], [[2.0, 3.0], [x, x]]]);
        assert_eq!(boxes(text), expected.as_flattened());
    }

    #[test]
    fn two_networks_share_their_bounds_through_their_ties() {
        let claims = "(assert (and (== A[0,1] B[0]) (== B [1] A[0, 0]))) (assert (<= -1 A[0,0] 1))\n\
            (assert (<= 2 B[0] 3)) (assert (<= B[1] 0)) (assert (>= P (+ Q[0] H[3])))";
        let expected = vec![vec![Interval::new(-1.0, 0.0), Interval::new(2.0, 3.0)]];
        assert_eq!(
            parse(&format!("{TWO_NETWORKS}{claims}")).unwrap(),
            Property { boxes: expected, ties: Some(vec![1, 0]) }
        );
    }

    #[test]
    fn refuses_what_it_cannot_take_whole() {
        let two = |claims: &str| format!("{TWO_NETWORKS}{claims}");
        for (text, cause) in [
            ("(assert (<= 0 X_0 1))\n(assert (>= x_0 0.5))", "line 2: `x_0` is not"),
            ("(declare-const X0 Real)(assert (or (>= Y_0 1) (>= X0 0.5)))", "`X0` is not"),
            ("\n(assert (<= X_0 X_1))", "line 2: inputs must lie in a box"),
            ("(assert (<= X_0 Y_0))", "in a box"),
            ("(assert (<= (* X_0 X_0) 1))", "in a box"),
            ("(assert (not (<= X_0 1)))", "in a box"),
            ("(assert (<= X_0 nan))", "`nan` is not a number"),
            ("(assert (<= X_0 (/ 1 0)))", "divides by zero"),
            ("(assert (<= (* 0 X_0) 0))", "divides by zero"),
            ("(assert (<= X_0 1))", "`X_0` has no lower bound"),
            ("(assert (or (= X_0 1) (>= Y_0 1)))", "`X_0` has no lower bound"),
            ("(assert (= X_99999999999 1))", "`X_0` has no lower bound"),
            ("(declare-const X_1 Real)(assert (= X_0 1))", "`X_1` has no lower bound"),
            ("(declare-const X_0 Int)", "the type `Int`"),
            ("(assert (<= X_0 1))(assert (>= X_0 2))", "at least 2 and at most 1"),
            ("(assert (<= X_0 1)", "never closed"),
            ("(declare-network f)", "no `declare-input`"),
            (&two("(assert (== A[0,0] B[0]))"), "`B[1]` is not asserted equal"),
            (&two("(assert (== A[0,0] B[0]))(assert (== A[0,1] B[0]))"), "tied to two"),
            (&two("(assert (<= A[2] 1))"), "whose shape is [1, 2]"),
            (&two("(assert (<= a[0,0] 1))"), "`a` is not declared"),
            (&"(assert (or (= X_0 0) (= X_0 1)))".repeat(40), "limit of 1024 boxes"),
            (&"(".repeat(100_000), "limit of 32"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
