//! What `same_class` asks, as linear inequalities in the two models' logits.
//!
//! It breaks where the original's logit of some `class` leads all others by the margin, and the
//! variant prefers a `rival`. For each such pair, any one [`ClassGoal`] rules that out.

use serde::{Deserialize, Serialize};

use crate::{
    eval::top_class,
    numeric::{
        Interval,
        rounding::{add_down, add_up},
    },
};

/// One model's logits at a point, or all over a cell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logits {
    pub values: Vec<f64>,
    /// Bounds the error of each.
    pub error: f64,
}

impl Logits {
    pub fn range(&self, class: usize) -> Interval {
        Interval::point(self.values[class]).widen(self.error)
    }

    pub fn top_class(&self) -> usize {
        top_class(self.values.iter().copied())
    }

    /// None if rounding leaves it in doubt.
    pub fn class(&self) -> Option<usize> {
        let class = self.top_class();
        (self.error == 0.0 || self.lead(class) > 0.0).then_some(class)
    }

    /// A lower bound on how far a class is above all others.
    fn lead(&self, class: usize) -> f64 {
        let others = (0..self.values.len()).filter(|&other| other != class);
        add_down(self.range(class).low, -others.map(|other| self.range(other).high).fold(f64::NEG_INFINITY, f64::max))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    /// The original does not put `class` above `rival` by the margin.
    OriginalUnsure,
    /// The variant puts `class` above `rival`.
    VariantFollows,
    /// The original's lead of `class` over `rival` exceeds the variant's by less than the margin.
    LeadsAreClose,
}

/// A linear function of the logits that must stay at or below its [`ClassRule::level`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClassGoal {
    pub reason: Reason,
    pub class: usize,
    pub rival: usize,
}

impl ClassGoal {
    /// The models that it reads, as 0 for the original and 1 for the variant.
    pub fn sides(self) -> std::ops::Range<usize> {
        match self.reason {
            Reason::OriginalUnsure => 0..1,
            Reason::VariantFollows => 1..2,
            Reason::LeadsAreClose => 0..2,
        }
    }

    /// The logit that a model adds to the function, and the one that it subtracts.
    pub fn terms(self, side: usize) -> [usize; 2] {
        if side == 0 { [self.class, self.rival] } else { [self.rival, self.class] }
    }

    /// An upper bound, from ranges of the logits. A model that has none adds nothing.
    pub fn bound(self, range: impl Fn(usize, usize) -> Option<Interval>) -> f64 {
        let part = |side: usize| {
            let [added, subtracted] = self.terms(side).map(|class| range(side, class));
            Some((added? - subtracted?).high)
        };
        self.sides().filter_map(part).fold(0.0, add_up)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassRule {
    pub margin: f64,
    /// How far each model's runtime may move a logit.
    pub allowances: [f64; 2],
}

impl ClassRule {
    /// The highest bound that proves a goal.
    pub fn level(&self, goal: ClassGoal) -> f64 {
        let margin = if goal.reason == Reason::VariantFollows { 0.0 } else { self.margin };
        goal.sides().fold(margin, |level, side| add_down(level, -2.0 * self.allowances[side])).next_down()
    }

    /// Goals that together prove the rule, chosen to hold with the most room at these logits.
    pub fn goals(&self, logits: [&Logits; 2]) -> Vec<ClassGoal> {
        let top = logits[0].top_class();
        let others = || (0..logits[0].values.len()).filter(move |&other| other != top);
        let room = |goal: &ClassGoal| self.level(*goal) - self.bound_at(*goal, logits);
        let tightest = |goals: &[ClassGoal]| goals.iter().map(room).fold(f64::INFINITY, f64::min);
        let follows: Vec<_> =
            others().map(|rival| ClassGoal { reason: Reason::VariantFollows, class: top, rival }).collect();
        let unsure = others().map(|rival| ClassGoal { reason: Reason::OriginalUnsure, class: top, rival });
        let unsure = unsure.max_by(|a, b| room(a).total_cmp(&room(b)));
        let mut goals = match unsure {
            Some(unsure) if self.margin > 0.0 && room(&unsure) > tightest(&follows) => vec![unsure],
            _ => follows,
        };
        goals.extend(others().map(|class| ClassGoal { reason: Reason::OriginalUnsure, class, rival: top }));
        goals
    }

    /// Whether `bound` proves a goal, or the goal on both leads that can stand in for it.
    pub fn is_proved(&self, goal: ClassGoal, mut bound: impl FnMut(ClassGoal) -> f64) -> bool {
        let close = ClassGoal { reason: Reason::LeadsAreClose, ..goal };
        bound(goal) <= self.level(goal)
            || goal.reason == Reason::VariantFollows && self.margin > 0.0 && bound(close) <= self.level(close)
    }

    fn bound_at(&self, goal: ClassGoal, logits: [&Logits; 2]) -> f64 {
        goal.bound(|side, class| Some(logits[side].range(class)))
    }

    /// Whether a goal that reads only these logits holds. Bit-true logits may tie, and the lower index wins.
    pub fn holds(&self, goal: ClassGoal, logits: [&Logits; 2]) -> bool {
        let (side, bound) = (goal.sides().start, self.bound_at(goal, logits));
        let ([loser, winner], is_bit_true) = (goal.terms(side), logits[side].error + self.allowances[side] == 0.0);
        bound <= self.level(goal) || goal.sides().len() == 1 && is_bit_true && bound == 0.0 && winner < loser
    }

    /// Whether the rule holds at a point, with room for the allowances.
    pub fn holds_at(&self, logits: [&Logits; 2]) -> bool {
        self.goals(logits).into_iter().all(|goal| self.holds(goal, logits))
    }

    /// The two classes, if the rule surely breaks at a point.
    pub fn breach(&self, [original, variant]: [&Logits; 2]) -> Option<[usize; 2]> {
        let classes = [original.class()?, variant.class()?];
        (classes[0] != classes[1] && original.lead(classes[0]) >= self.margin).then_some(classes)
    }

    /// Whether it breaks if the logits are taken as exact.
    pub fn seems_broken(&self, logits: [&Logits; 2]) -> bool {
        self.breach(logits.map(|logits| Logits { error: 0.0, ..logits.clone() }).each_ref()).is_some()
    }

    pub fn without_allowances(self) -> Self {
        Self { allowances: [0.0; 2], ..self }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Whole numbers make ties, and leads that equal the margin, common.
    #[test]
    fn goals_hold_exactly_where_the_rule_does_and_prove_it_anywhere() {
        let mut random = ChaCha8Rng::seed_from_u64(8);
        for _ in 0..3000 {
            let rule = ClassRule { margin: random.random_range(0..3).into(), allowances: [0.0; 2] };
            let [a, b, c, d] = [(); 4]
                .map(|()| Logits { values: (0..3).map(|_| random.random_range(0..5).into()).collect(), error: 0.0 });
            assert_eq!(rule.holds_at([&a, &b]), rule.breach([&a, &b]).is_none(), "{rule:?} {a:?} {b:?}");
            let is_proved = |goal| rule.is_proved(goal, |goal| rule.bound_at(goal, [&c, &d]));
            assert!(!rule.goals([&a, &b]).into_iter().all(is_proved) || rule.breach([&c, &d]).is_none());
        }
    }

    #[test]
    fn a_lead_within_twice_the_allowance_proves_nothing() {
        let logits = Logits { values: vec![1.0, 0.75], error: 0.0 };
        let holds = |allowance| ClassRule { margin: 0.0, allowances: [0.0, allowance] }.holds_at([&logits; 2]);
        assert_eq!([0.12, 0.13].map(holds), [true, false]);
    }
}
