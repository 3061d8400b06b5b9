//! What all the sections of the report are written from.

use crate::{
    analysis::Verdict,
    campaign::{Plan, Variant},
    present::{self, Case},
    report::ranking::{self, Ranked},
    store::Snapshot,
};

pub struct Report<'a> {
    pub(super) plan: &'a Plan,
    pub(super) snapshot: &'a Snapshot,
    pub(super) ranked: Vec<Ranked>,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, snapshot: &'a Snapshot) -> Self {
        Self { plan, snapshot, ranked: ranking::rank(plan, snapshot) }
    }

    pub(super) fn variant(&self, ranked: &Ranked) -> &'a Variant {
        &self.plan.variants[ranked.variant]
    }

    pub(super) fn case(&self, job: usize) -> Case<'a> {
        Case::new(self.plan, self.snapshot, job)
    }

    /// The variants that have some ranges.
    pub(super) fn measured(&self) -> impl Iterator<Item = &Ranked> {
        self.ranked.iter().filter(|ranked| !ranked.jobs.is_empty())
    }
}

pub(super) fn badge(verdict: Option<Verdict>) -> String {
    let sign = match verdict {
        Some(Verdict::Pass) => "✅",
        Some(Verdict::Fail) => "❌",
        Some(Verdict::Undecided) | None => "❔",
        Some(Verdict::Error) => "❗",
    };
    format!("{sign}\u{a0}{}", present::word(verdict))
}
