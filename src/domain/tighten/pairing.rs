//! Pairs a variant's units with the original's, so that their errors cancel in the difference.
//!
//! A proposed partner counts only once the distance between the two arguments is bounded. The error of
//! the pair then follows that distance, and not the width of either neuron.

use super::candidate::{Candidate, Partner};
use crate::{
    domain::{
        Budget, Halt,
        backward::Query,
        skeleton::{Form, Pair, Skeleton, Unit},
    },
    heuristics::{self, Shortcut},
    numeric::Interval,
};

impl Skeleton {
    /// The slope under which a paired unit's symbol follows its partner's. A negative scale mirrors a ReLU.
    pub(super) fn pair_slope(&self, partner: usize, scale: f64) -> f64 {
        let slope = self.units[partner].slope;
        if scale > 0.0 { slope } else { 1.0 - slope }
    }

    /// A candidate's distance from its partner, and a range that holds the rest of its argument.
    fn distance(&self, candidate: &Candidate) -> Option<(Form, Interval)> {
        let (partner, scale) = candidate.partner.as_ref()?;
        let less = |form: &Form| Form::combine(&[(1.0, &candidate.form), (-scale, form)], &self.ranges);
        Some(match *partner {
            Partner::Unit(unit) => {
                let ((symbols, coefficients), Unit { form_error, bounds, .. }) =
                    (self.argument(unit), self.units[unit]);
                let form = Form { symbols: symbols.into(), coefficients: coefficients.into(), error: form_error };
                (less(&form), bounds.times(*scale))
            }
            Partner::Stable(ref form, phase) => (less(form), Interval::at_least(0.0).times(phase.sign() * scale)),
        })
    }

    /// A rounding can jump however small the distance is, so it pairs only with one of the very same argument.
    fn equal_rounding(&self, Candidate { form, curve, partner, .. }: &Candidate) -> Option<Pair> {
        let &Some((Partner::Unit(unit), _)) = partner else { return None };
        let (symbols, coefficients) = self.argument(unit);
        let theirs = symbols.iter().map(|&symbol| symbol as usize).zip(coefficients.iter().copied());
        let is_used = |term: &(usize, f64)| term.1 != 0.0;
        let is_exact = curve.rounds_exact_argument() && form.error + self.units[unit].form_error == 0.0;
        (is_exact && form.terms().filter(is_used).eq(theirs.filter(is_used))).then(|| Pair::equal_to(unit))
    }

    /// Bounds each candidate's distance from its partner, which also bounds the candidate, and keeps the
    /// pairs that are close enough to help.
    pub(super) fn pair_up(&self, candidates: &mut [Candidate], budget: Budget) -> Result<Vec<Option<Pair>>, Halt> {
        let mut pairs: Vec<_> = candidates.iter().map(|candidate| self.equal_rounding(candidate)).collect();
        let is_open = |candidate: &Candidate| {
            candidate.partner.is_some()
                && candidate.curve.slopes().is_finite()
                && candidate.curve.as_line(candidate.bounds).is_none()
        };
        let mut open: Vec<_> =
            candidates.iter_mut().zip(&mut pairs).filter(|(candidate, _)| is_open(candidate)).collect();
        for open in open.chunks_mut(heuristics::pairing::AT_ONCE) {
            let steps = open.len() * self.ranges.len();
            let forms =
                budget.map(&*open, steps, |(candidate, _)| self.distance(candidate).expect("it has a partner"))?;
            // The original's units have little weight in a distance, so their slopes need no tuning.
            let queries = forms.iter().flat_map(|(form, _)| [1.0, -1.0].map(|sign| Query::new(form, sign)));
            let tops = self.upper_bounds(&queries.collect::<Vec<_>>(), 0, budget)?;
            let distances = tops.chunks(2).map(|ends| Interval::new(-ends[1], ends[0]));
            for (((candidate, pair), (_, rest)), distance) in open.iter_mut().zip(forms).zip(distances) {
                candidate.bounds = candidate.bounds.meet(rest + distance);
                if let Some((Partner::Unit(unit), scale)) = candidate.partner.as_ref().filter(|_| distance.is_finite())
                {
                    let new = Pair::new(*unit, *scale, candidate.curve, self.pair_slope(*unit, *scale), distance);
                    **pair = new.helps(candidate.curve, candidate.bounds).then_some(new);
                    pair.inspect(|_| self.shortcuts.note(Shortcut::Pairing));
                }
            }
        }
        Ok(pairs)
    }
}
