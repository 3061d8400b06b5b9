//! The first screen: which variant to ship, and how all of them stand.

use super::outline::{Report, badge};
use crate::{
    analysis::Verdict,
    campaign::Accuracy,
    import::Model,
    present::{self},
    report::{
        markup::{markdown, table},
        models::sparsity,
        ranking::{self, Ranked},
        statistics::confidence_interval,
    },
    text,
};

const NONE: &str = "–";

impl Report<'_> {
    /// The report's answer, in plain text.
    pub fn conclusion(&self) -> String {
        let best = &self.ranked[0];
        let (variant, images) = (self.variant(best), best.standing.tally.images);
        let (name, passing) =
            (&variant.label, self.ranked.iter().filter(|ranked| ranked.verdict() == Verdict::Pass).count());
        let share = format!("{} of {}", text::count(images.pass), text::counted(images.total(), "image"));
        let size = format!("{:.0}%", 100.0 * variant.model.file_bytes as f64 / self.plan.original.file_bytes as f64);
        match (best.verdict(), passing) {
            (Verdict::Pass, 1) => format!("Only {name} passes, at {size} of the original's size."),
            (Verdict::Pass, _) => format!(
                "Of the {passing} variants that pass, {name} is the smallest, at {size} of the original's size."
            ),
            (Verdict::Fail, _) => format!("No variant passes. The nearest is {name}, which passes on {share}."),
            _ => format!("No variant is proved to pass yet. The nearest is {name}, which has passed on {share}."),
        }
    }

    /// What keeps the results from being the whole story, in plain text.
    pub fn caveats(&self) -> Vec<String> {
        let records = &self.snapshot.records;
        let open = records.iter().filter(|record| !record.as_ref().is_some_and(|record| record.finished)).count();
        let unfinished = (open > 0).then(|| {
            let (open, all) = (text::count(open), text::counted(records.len(), "job"));
            format!("The audit is not finished: {open} of {all} still to run. The figures cover only what is stored.")
        });
        let doubtful: usize = self.ranked.iter().map(|ranked| ranked.standing.doubtful).sum();
        let doubtful = (doubtful > 0).then(|| {
            let jobs = text::counted(doubtful, "job");
            format!("In {jobs}, marked ≈, the error of evaluating the witness could not be bounded.")
        });
        unfinished.into_iter().chain(doubtful).chain(self.snapshot.notices()).collect()
    }

    pub(super) fn summary(&self) -> String {
        let mut page =
            format!("# Audit: {}\n\n**{}**\n\n", markdown(&self.plan.campaign.name), markdown(&self.conclusion()));
        page.extend(self.caveats().iter().map(|caveat| {
            format!("> [!WARNING]\n> {}\n\n", markdown(caveat).replace(r"\`auditor run\`", "`auditor run`"))
        }));
        page += &self.ranking();
        page += "Discrepancies are the largest difference of any output. The worst on an unchanged image is under \
                 *image alone*, a real input of a region attains *worst*, and none exceeds *proved*. A pass needs that \
                 bound plus the *allowance*, which is measured, for the runtime's own rounding. *Class changes* counts \
                 the jobs with an input that the two models classify differently; *found* means that there may be more, \
                 which `same_class` would settle.\n\n";
        page + &self.shares() + &self.sizes()
    }

    fn ranking(&self) -> String {
        let row = |ranked: &Ranked| {
            let (variant, standing) = (self.variant(ranked), &ranked.standing);
            let changes = match (standing.class_changes, standing.class_unknown) {
                _ if variant.model.graph.output_count() == 1 => NONE.into(),
                (0, 1..) => "none found".into(),
                (found, 1..) => format!("{} found", text::count(found)),
                (all, 0) => format!("{} of {}", text::count(all), text::count(standing.measured)),
            };
            // A job with no ranges has no bound.
            let is_bounded = standing.measured == standing.tally.jobs.total();
            let doubt = if standing.doubtful > 0 { "≈" } else { "" };
            let [on_image, worst, proved, allowance, median, changes] = match ranked.median {
                Some(median) => [
                    format!("{doubt}{}", text::at_least(standing.worst_on_image)),
                    format!("{doubt}{}", text::at_least(standing.worst_witnessed)),
                    if is_bounded { text::at_most(standing.worst_proved) } else { NONE.into() },
                    text::at_most(standing.worst_allowance),
                    text::number(median),
                    changes,
                ],
                None => [NONE; 6].map(String::from),
            };
            let (name, limit) = (markdown(&variant.label), present::threshold(variant.require.max_discrepancy));
            [name, badge(Some(ranked.verdict())), on_image, worst, proved, allowance, limit, median, changes]
        };
        let headings = [
            "Variant",
            "Verdict",
            "Image alone>",
            "Worst>",
            "Proved>",
            "Allowance>",
            "Threshold>",
            "Median>",
            "Class changes>",
        ];
        table(headings, self.ranked.iter().map(row))
    }

    fn sizes(&self) -> String {
        let row = |name: String, model: &Model, accuracy: Accuracy| {
            let has_accuracy = accuracy.total > 0 && model.graph.output_count() > 1;
            [
                name,
                present::file_size(model).replace(' ', "\u{a0}"),
                text::percent(sparsity(model)),
                if has_accuracy { text::percent(accuracy.share()) } else { NONE.into() },
            ]
        };
        let variants = self.ranked.iter().map(|ranked| {
            let variant = self.variant(ranked);
            row(markdown(&variant.label), &variant.model, ranked.accuracy)
        });
        let original = row("*original*".into(), &self.plan.original, ranking::original_accuracy(self.snapshot));
        table(["Model", "Size>", "Sparsity>", "Accuracy on these images>"], variants.chain([original]))
    }

    fn shares(&self) -> String {
        let row = |ranked: &Ranked| {
            let (tally, variant) = (ranked.standing.tally, self.variant(ranked));
            let (passing, judged) = (tally.images.pass, tally.images.total() - tally.images.pending);
            let [share, interval] = match judged {
                0 => [NONE; 2].map(String::from),
                _ => {
                    let interval = confidence_interval(passing, judged);
                    let share = Accuracy { right: passing, total: judged }.to_string();
                    [share, format!("{} to {}", text::percent(interval.low), text::percent(interval.high))]
                }
            };
            [markdown(&variant.label), share, interval, present::counts(tally.jobs), present::requirement(variant)]
        };
        table(["Variant", "Images that pass>", "95% interval>", "Jobs", "Required"], self.ranked.iter().map(row))
            + "An image passes if it passes in every region. The interval is Wilson's, and holds for new images if \
               these are a random sample of them.\n\n"
    }
}
