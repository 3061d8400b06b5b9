//! Softmax as curves of one value: `pᵢ = exp(zᵢ - L)`, where `L` gathers the logits one at a time
//! by `ln(eᵃ + eᵇ) = a + softplus(b - a)`.

use super::candidate::{Candidate, Tightening};
use crate::{
    domain::{
        Budget, Halt,
        skeleton::{Curve, Form, Skeleton},
    },
    numeric::Interval,
};

impl Skeleton {
    pub fn softmax(
        &mut self,
        logits: &[Form],
        name: &str,
        tightening: Tightening,
        budget: Budget,
    ) -> Result<Vec<Form>, Halt> {
        self.layers.push(name.into());
        let mut order: Vec<_> = logits.iter().map(|form| (form.range(&self.ranges).middle(), form)).collect();
        // With the largest first, the later terms are nearly flat.
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut total = order[0].1.clone();
        for (_, logit) in &order[1..] {
            let excess = Form::combine(&[(1.0, logit), (-1.0, &total)], &self.ranges);
            let (slope, symbol) = self.apply(Curve::Softplus, &[excess], Interval::ALL, tightening, budget)?.remove(0);
            total = Form::combine(&[(1.0 - slope, &total), (slope, logit), (1.0, &symbol)], &self.ranges);
        }
        let logs: Vec<_> =
            logits.iter().map(|logit| Form::combine(&[(1.0, logit), (-1.0, &total)], &self.ranges)).collect();
        let relaxations = self.apply(Curve::CappedExp, &logs, Interval::at_most(0.0), tightening, budget)?;
        Ok(logs
            .iter()
            .zip(relaxations)
            .map(|(log, (slope, symbol))| Form::combine(&[(slope, log), (1.0, &symbol)], &self.ranges))
            .collect())
    }

    /// Gives each result as a slope on its argument, and a symbol to add.
    fn apply(
        &mut self,
        curve: Curve,
        arguments: &[Form],
        bounds: Interval,
        tightening: Tightening,
        budget: Budget,
    ) -> Result<Vec<(f64, Form)>, Halt> {
        let candidates = arguments.iter().map(|form| Candidate { form: form.clone(), curve, bounds, partner: None });
        let relaxations = self.add_stage(candidates.collect(), self.layers.len() - 1, tightening, budget)?;
        Ok(relaxations
            .into_iter()
            .map(|relaxation| {
                (relaxation.slope, Form::symbol(relaxation.symbol.expect("a smooth curve is never a line")))
            })
            .collect())
    }
}
