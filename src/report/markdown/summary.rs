//! The first screen: which variant to ship, and how all of them stand.

use super::outline::{NONE, Report, badge, sign};
use crate::{
    analysis::Verdict,
    campaign::Accuracy,
    import::Model,
    present::{self, PERCENTAGES, statistics::confidence_interval},
    report::{
        markup::{markdown, table},
        models::sparsity,
        ranking::{self, Ranked},
    },
    text,
};

impl Report<'_> {
    /// The report's answer, in plain text.
    pub fn conclusion(&self) -> String {
        let best = &self.ranked[0];
        let (variant, images) = (self.variant(best), best.standing.tally.images);
        let (name, passing) =
            (&variant.label, self.ranked.iter().filter(|ranked| ranked.verdict() == Verdict::Pass).count());
        let share = format!("{} of {}", text::count(images.pass), text::counted(images.total(), "image"));
        let part = |bytes: u64, whole: u64| format!("{:.0}%", 100.0 * bytes as f64 / whole as f64);
        let size = part(variant.model.file_bytes, self.plan.original.file_bytes);
        let smallest = self.ranked.iter().take(passing).min_by_key(|ranked| ranked.compressed_bytes).unwrap_or(best);
        let (packed, packed_size) =
            (&self.variant(smallest).label, part(smallest.compressed_bytes, self.compressed.original));
        match (best.verdict(), passing) {
            (Verdict::Pass, 1) => {
                format!("Only {name} passes, at {size} of the original's size, and {packed_size} with both compressed.")
            }
            (Verdict::Pass, _) if packed == name => format!(
                "Of the {passing} variants that pass, {name} is the smallest, at {size} of the original's size, and \
                 {packed_size} with both compressed."
            ),
            (Verdict::Pass, _) => format!(
                "Of the {passing} variants that pass, {name} is the smallest, at {size} of the original's size. With all \
                 compressed, {packed} is, at {packed_size}."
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
                 the jobs with an input that the two models classify differently, under a `margin` only where the \
                 original leads by that much; *found* means that there may be more.\n\n";
        page + &self.shares() + &self.thresholds()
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

    pub(super) fn sizes(&self) -> String {
        let row = |name: String, model: &Model, compressed: u64, places: [String; 2], accuracy: Accuracy| {
            let has_accuracy = accuracy.total > 0 && model.graph.output_count() > 1;
            let [size, compressed] =
                [model.file_bytes, compressed].map(|bytes| present::size(bytes).replace(' ', "\u{a0}"));
            let accuracy = if has_accuracy { text::percent(accuracy.share()) } else { NONE.into() };
            let [by_size, by_compressed] = places;
            [name, size, by_size, compressed, by_compressed, text::percent(sparsity(model)), accuracy]
        };
        let sizes = |ranked: &Ranked| [self.variant(ranked).model.file_bytes, ranked.compressed_bytes];
        let variants = self.ranked.iter().map(|ranked| {
            let smaller =
                |kind: usize| self.ranked.iter().filter(|other| sizes(other)[kind] < sizes(ranked)[kind]).count();
            let (variant, places) = (self.variant(ranked), [0, 1].map(|kind| (smaller(kind) + 1).to_string()));
            let name = format!("{}\u{a0}{}", sign(Some(ranked.verdict())), markdown(&variant.label));
            row(name, &variant.model, ranked.compressed_bytes, places, ranked.accuracy)
        });
        let accuracy = ranking::original_accuracy(self.snapshot);
        let original =
            row("*original*".into(), &self.plan.original, self.compressed.original, Default::default(), accuracy);
        let headings = ["Model", "Size>", "Rank>", "Compressed>", "Rank>", "Sparsity>", "Accuracy>"];
        table(headings, variants.chain([original]))
            + "*Compressed* is by gzip, and estimated for a file of over 2 MB. Accuracy is on the audited images.\n\n"
    }

    fn thresholds(&self) -> String {
        let row = |ranked: &Ranked| {
            let [all, most, many] = present::thresholds_met(&ranked.images)?.map(text::at_most);
            Some([markdown(&self.variant(ranked).label), all, most, many])
        };
        let rows: Vec<_> = self.ranked.iter().filter_map(row).collect();
        if rows.is_empty() {
            return String::new();
        }
        let [all, most, many] = PERCENTAGES.map(|percent| format!("On {percent}% of the images>"));
        table(["Threshold met by", &all, &most, &many], rows)
            + "Each is the lowest `max_discrepancy` that is proved in every region, allowance included. For less than \
               all images, set `share` too.\n\n"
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
