//! What got better and worse since another audit.

use std::{cmp::Ordering, collections::HashMap};

use super::markup::{markdown, table};
use crate::{
    analysis::Verdict,
    campaign::Plan,
    present::{self, Case, Standing},
    store::{Listing, Snapshot, Summary},
    text,
};

/// The most jobs that are listed in each direction.
const JOBS_SHOWN: usize = 10;

/// Jobs are matched by the names of their variant and region, and the number of their image.
pub struct Changes {
    name: String,
    variants: Vec<VariantChange>,
    /// Variants that only the other audit has.
    gone: Vec<String>,
    better: Vec<JobChange>,
    worse: Vec<JobChange>,
}

struct VariantChange {
    label: String,
    before: Option<Standing>,
    now: Standing,
    worse: usize,
    same: usize,
    better: usize,
}

struct JobChange {
    /// Its position in the present audit.
    job: usize,
    before: (Verdict, Summary),
    is_new_verdict: bool,
    distance: f64,
}

fn by_verdict(before: Verdict, now: Verdict) -> Ordering {
    let merit = |verdict| [Verdict::Undecided, Verdict::Pass].iter().position(|&known| known == verdict);
    merit(now).cmp(&merit(before))
}

/// Equal unless the two ranges of the discrepancy are disjoint.
fn by_range(before: &Summary, now: &Summary) -> Ordering {
    (now.proved < before.witnessed_less_error()).cmp(&(now.witnessed_less_error() > before.proved))
}

fn identity(listing: &Listing, number: usize) -> (&str, usize, &str) {
    let job = listing.job(number);
    (&listing.variants[job.variant].label, job.image, &listing.regions[job.region])
}

fn result(snapshot: &Snapshot, job: usize) -> Option<(Verdict, Summary)> {
    snapshot.verdict(job).filter(|&verdict| verdict != Verdict::Error).zip(snapshot.records[job].as_ref()?.summary)
}

impl Changes {
    /// `name` is how the report calls the other audit.
    pub fn new(name: String, before: &Snapshot, now: &Snapshot) -> Self {
        let labels = |snapshot: &Snapshot| -> Vec<_> {
            snapshot.listing.variants.iter().map(|entry| entry.label.clone()).collect()
        };
        let mut earlier: Vec<_> = labels(before).into_iter().zip(Standing::of_variants(before)).collect();
        let variant = |(label, now): (String, Standing)| {
            let before = earlier.iter().position(|(known, _)| *known == label).map(|place| earlier.remove(place).1);
            VariantChange { label, before, now, worse: 0, same: 0, better: 0 }
        };
        let mut variants: Vec<_> = labels(now).into_iter().zip(Standing::of_variants(now)).map(variant).collect();
        let numbers: HashMap<_, _> =
            (0..before.records.len()).map(|job| (identity(&before.listing, job), job)).collect();
        let (mut better, mut worse) = (Vec::new(), Vec::new());
        for job in 0..now.records.len() {
            let Some(&twin) = numbers.get(&identity(&now.listing, job)) else { continue };
            let (Some(old), Some(new)) = (result(before, twin), result(now, job)) else { continue };
            let distance = (new.1.witnessed - old.1.witnessed).abs();
            let change = JobChange { job, before: old, is_new_verdict: old.0 != new.0, distance };
            let variant = &mut variants[now.listing.jobs[job].variant];
            // An outdated result has ranges to compare, but no verdict of its own.
            let has_verdict = before.records[twin].as_ref().is_some_and(|record| !record.outdated);
            let same_outputs = before.listing.requirement(twin).outputs == now.listing.requirement(job).outputs;
            let orders =
                [has_verdict.then(|| by_verdict(old.0, new.0)), same_outputs.then(|| by_range(&old.1, &new.1))];
            match orders.into_iter().flatten().fold(Ordering::Equal, Ordering::then) {
                Ordering::Equal => variant.same += 1,
                Ordering::Greater => {
                    variant.better += 1;
                    better.push(change);
                }
                Ordering::Less => {
                    variant.worse += 1;
                    worse.push(change);
                }
            }
        }
        for changes in [&mut better, &mut worse] {
            changes.sort_by(|a, b| b.is_new_verdict.cmp(&a.is_new_verdict).then(b.distance.total_cmp(&a.distance)));
        }
        Self { name, variants, gone: earlier.into_iter().map(|(label, _)| label).collect(), better, worse }
    }

    /// A line for each variant of either audit.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let line = |change: &VariantChange| {
            let [worse, better, same] = [change.worse, change.better, change.same].map(text::count);
            format!("{}: {}; jobs: {worse} worse, {better} better, {same} the same", change.label, change.verdicts())
        };
        self.variants.iter().map(line).chain(self.gone.iter().map(|label| format!("{label}: no longer audited")))
    }

    pub(super) fn section(&self, plan: &Plan, now: &Snapshot) -> String {
        let mut page = format!("## Changes since {}\n\n", markdown(&self.name));
        let row = |change: &VariantChange| {
            let worst = change.transition(|standing| text::at_least(standing.worst_witnessed));
            let unmatched = change.now.tally.jobs.total() - change.worse - change.better - change.same;
            let [worse, better, same, unmatched] =
                [change.worse, change.better, change.same, unmatched].map(text::count);
            [markdown(&change.label), change.verdicts(), worst, worse, better, same, unmatched]
        };
        let headings =
            ["Variant", "Verdict", "Worst witnessed>", "Jobs worse>", "Better>", "The same>", "Not in both>"];
        page += &table(headings, self.variants.iter().map(row));
        if !self.gone.is_empty() {
            page += &format!("No longer audited: {}.\n\n", markdown(&self.gone.join(", ")));
        }
        for (heading, changes) in [("Worse", &self.worse), ("Better", &self.better)] {
            let row = |&JobChange { job, before: (verdict, summary), .. }: &JobChange| {
                let case = Case::new(plan, now, job);
                let [_, witnessed, proved, allowance] = case.bounds();
                [
                    markdown(&case.title()),
                    format!("{} → {}", present::word(Some(verdict)), present::word(case.verdict())),
                    format!("{} → {witnessed}", text::at_least(summary.witnessed)),
                    format!("{} → {proved}", text::at_most(summary.proved)),
                    format!("{} → {allowance}", text::at_most(summary.allowance)),
                ]
            };
            if !changes.is_empty() {
                let rest = if changes.len() > JOBS_SHOWN { ", of which these changed most" } else { "" };
                page += &format!("**{heading}:** {}{rest}.\n\n", text::counted(changes.len(), "job"));
                page += &table(
                    ["Job", "Verdict", "Witnessed>", "Proved>", "Measured allowance>"],
                    changes.iter().take(JOBS_SHOWN).map(row),
                );
            }
        }
        page
    }
}

impl VariantChange {
    fn transition(&self, describe: impl Fn(&Standing) -> String) -> String {
        format!("{} → {}", self.before.as_ref().map_or("absent".into(), &describe), describe(&self.now))
    }

    fn verdicts(&self) -> String {
        self.transition(|standing| present::word(Some(standing.tally.verdict())).into())
    }
}
