//! The jobs that have no answer, grouped by why.

use std::collections::BTreeMap;

use super::outline::Report;
use crate::{
    analysis::Verdict,
    present::{self, Case, statistics::upper_confidence_bound},
    report::{
        markup::{markdown, table},
        ranking::Ranked,
    },
    text,
};

/// The most groups in a table, and the most jobs that are named in a group.
const GROUPS_SHOWN: usize = 30;
const JOBS_SHOWN: usize = 5;

impl<'a> Report<'a> {
    pub(super) fn undecided(&self) -> String {
        let cells = |advice: &present::Advice| [advice.cause.clone(), advice.remedy.into()];
        let row = |([variant, count, jobs], [cause, remedy]): ([String; 3], [String; 2])| {
            [variant, count, cause, remedy, jobs]
        };
        let headings = ["Variant", "Jobs>", "What stopped them", "What to change", "Image and region"];
        self.grouped("Undecided jobs", headings, |case| case.advice().as_ref().map(cells), row) + &self.sampled()
    }

    /// For each variant, the undecided job whose samples leave most of its region in doubt.
    fn sampled(&self) -> String {
        let row = |ranked: &Ranked| {
            let undecided =
                ranked.jobs.iter().map(|&job| self.case(job)).filter(|case| case.verdict() == Some(Verdict::Undecided));
            let sampled: Vec<_> = undecided.filter_map(|case| Some((case, case.record?.sampled?))).collect();
            let bounds =
                sampled.iter().map(|&(case, draws)| (upper_confidence_bound(draws.broken, draws.all), case, draws));
            let (bound, case, draws) = bounds.max_by(|a, b| a.0.total_cmp(&b.0))?;
            Some([
                markdown(&case.variant().label),
                text::count(sampled.len()),
                markdown(&format!("{} {}", case.image_name(), case.patch().name)),
                format!("{} of {}", text::count(draws.broken), text::count(draws.all)),
                format!("{}%", text::at_most(100.0 * bound)),
            ])
        };
        let rows: Vec<_> = self.ranked.iter().filter_map(row).collect();
        if rows.is_empty() {
            return String::new();
        }
        table(
            [
                "Variant",
                "Jobs sampled>",
                "The worst",
                "Inputs that break the requirement>",
                "Share of its region, at most>",
            ],
            rows,
        ) + "These figures are sampled, and no proof. The bound is Clopper and Pearson's, at 95% confidence.\n\n"
    }

    pub(super) fn errors(&self) -> String {
        let row = |([variant, count, jobs], error): ([String; 3], &str)| {
            [variant, count, markdown(&text::clipped(error, 300)), jobs]
        };
        let headings = ["Variant", "Jobs>", "Error", "Image and region"];
        self.grouped("Jobs that could not run", headings, |case| case.error(), row)
    }

    /// A section with a row for each variant and reason, the commonest first. `row` is given the
    /// cells for the variant, the number of jobs and their names.
    fn grouped<Reason: Ord, const N: usize>(
        &self,
        title: &str,
        headings: [&str; N],
        reason: impl Fn(&Case<'a>) -> Option<Reason>,
        row: impl Fn(([String; 3], Reason)) -> [String; N],
    ) -> String {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for case in (0..self.snapshot.records.len()).map(|job| self.case(job)) {
            if let Some(reason) = reason(&case) {
                groups.entry((case.job.variant, reason)).or_default().push(case);
            }
        }
        if groups.is_empty() {
            return String::new();
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, cases)| std::cmp::Reverse(cases.len()));
        let is_cut = groups.len() > GROUPS_SHOWN || groups[0].1.len() > JOBS_SHOWN;
        let rows = groups.into_iter().take(GROUPS_SHOWN).map(|((_, reason), cases)| {
            let names =
                cases.iter().take(JOBS_SHOWN).map(|case| format!("{} {}", case.image_name(), case.patch().name));
            let names: Vec<_> = names.chain((cases.len() > JOBS_SHOWN).then(|| "…".into())).collect();
            row(([markdown(&cases[0].variant().label), text::count(cases.len()), markdown(&names.join(", "))], reason))
        });
        let rest =
            if is_cut { "`auditor report --format csv` gives this for every job, under `problem`.\n\n" } else { "" };
        format!("## {title}\n\n{}{rest}", table(headings, rows))
    }
}
