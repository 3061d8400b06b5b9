//! What all the sections of the report are written from.

use anyhow::Result;

use crate::{
    analysis::Verdict,
    campaign::{Plan, Variant},
    present::{self, Case, CompressedSizes},
    report::ranking::{self, Ranked},
    store::Snapshot,
};

/// The most variants in a figure, and the most that get a section.
pub(super) const VARIANTS_SHOWN: usize = 12;

/// A cell with nothing to say.
pub(super) const NONE: &str = "–";

pub struct Report<'a> {
    pub(super) plan: &'a Plan,
    pub(super) snapshot: &'a Snapshot,
    pub(super) ranked: Vec<Ranked>,
    pub(super) compressed: CompressedSizes,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, snapshot: &'a Snapshot) -> Result<Self> {
        let compressed = CompressedSizes::of(plan)?;
        Ok(Self { plan, snapshot, ranked: ranking::rank(plan, snapshot, &compressed), compressed })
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

pub(super) fn sign(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Pass) => "✅",
        Some(Verdict::Fail) => "❌",
        Some(Verdict::Undecided) | None => "❔",
        Some(Verdict::Error) => "❗",
    }
}

pub(super) fn badge(verdict: Option<Verdict>) -> String {
    format!("{}\u{a0}{}", sign(verdict), present::word(verdict))
}
