//! A variant's own section: where it strays furthest, and why.

use anyhow::Result;
use rayon::prelude::*;

use super::{
    exhibit::exhibit,
    outline::{Report, badge},
};
use crate::{
    analysis::{
        Outcome, Verdict,
        explain::{Explanation, sample_outputs},
    },
    present::{self, Case},
    repair::{Evidence, Remedy},
    report::{
        figure::{self, BandPoint, ClassRange},
        folder::{self, Folder},
        markup::{markdown, table},
        ranking::Ranked,
    },
    store::Reader,
    text,
};

const JOBS_SHOWN: usize = 5;
const CLASSES_SHOWN: usize = 20;
/// The most regions of the whole image whose worst job is shown.
const REGIONS_SHOWN: usize = 6;
const LAYERS_SHOWN: usize = 40;
/// The images in a one-output model's band, and the inputs that are sampled on each.
const BAND_IMAGES: usize = 40;
const BAND_SAMPLES: usize = 8;

/// What the section needs from the database.
pub(super) struct Study<'a> {
    verdict: Verdict,
    worst: Vec<usize>,
    /// The worst job.
    pub case: Case<'a>,
    outcome: Outcome,
    /// The worst job of each region that changes the whole image.
    exhibits: Vec<(Case<'a>, Outcome)>,
    /// For a one-output model: jobs in the worst one's region, spread over the images.
    band: Vec<(Case<'a>, BandPoint)>,
    /// Given if the variant fails.
    evidence: Option<Evidence<'a>>,
}

impl<'a> Study<'a> {
    pub async fn read(report: &Report<'a>, ranked: &Ranked, reader: &mut Reader) -> Result<Option<Self>> {
        let worst = present::worst_jobs(report.snapshot, ranked.jobs.iter().copied(), JOBS_SHOWN);
        let Some(outcome) = reader.outcome(worst[0]).await? else { return Ok(None) };
        let (case, mut band) = (report.case(worst[0]), Vec::new());
        if outcome.original.len() == 1 {
            let jobs: Vec<_> =
                ranked.jobs.iter().filter(|&&job| report.case(job).job.region == case.job.region).collect();
            for &job in jobs.iter().copied().step_by(jobs.len().div_ceil(BAND_IMAGES)) {
                let point = |outcome: Outcome| BandPoint {
                    original: outcome.original[0],
                    range: outcome.variant_range[0],
                    samples: Vec::new(),
                };
                band.extend(reader.outcome(job).await?.map(|outcome| (report.case(job), point(outcome))));
            }
        }
        let mut exhibits = Vec::new();
        let regions = report.plan.regions.iter().enumerate().filter(|(_, patch)| !patch.is_box());
        for (region, _) in regions.take(REGIONS_SHOWN) {
            let jobs = ranked.jobs.iter().copied().filter(|&job| report.snapshot.listing.jobs[job].region == region);
            for job in present::worst_jobs(report.snapshot, jobs, 1) {
                exhibits.extend(reader.outcome(job).await?.map(|outcome| (report.case(job), outcome)));
            }
        }
        let evidence = match ranked.verdict() {
            Verdict::Fail => Some(Evidence::read(report.plan, report.snapshot, reader, case.job.variant).await?),
            _ => None,
        };
        Ok(Some(Self { verdict: ranked.verdict(), worst, case, outcome, exhibits, band, evidence }))
    }

    pub fn section(&self, report: &Report, figures: &Folder) -> Result<String> {
        let (case, stem) = (&self.case, folder::stem(report.plan, self.case.job.variant));
        let figure =
            |name: &str, description, svg: String| figures.figure(&format!("{stem}.{name}"), description, &svg);
        let row = |&job: &usize| {
            let case = report.case(job);
            let [on_image, witnessed, proved, allowance] = case.bounds();
            [
                markdown(&case.image_name()),
                markdown(&case.patch().name),
                badge(case.verdict()),
                on_image,
                witnessed,
                proved,
                allowance,
            ]
        };
        let mut page = format!("## {}: {}\n\n", markdown(&case.variant().label), present::word(Some(self.verdict)));
        let headings =
            ["Worst images", "Region", "Verdict", "Image alone>", "Witnessed>", "Proved>", "Measured allowance>"];
        page += &table(headings, self.worst.iter().map(row));

        let image = case.image()?;
        let explanation = case.explain(&self.outcome, &image)?;
        page +=
            &format!("The worst job is image {}, {}:\n\n", markdown(&case.image_name()), markdown(&case.patch().name));
        let facts =
            case.facts(Some((&self.outcome, &image))).into_iter().chain(present::causes(report.plan, &explanation));
        // The advice is the one fact with markup of its own, and it holds no user's text.
        page.extend(facts.map(|(label, fact)| {
            format!("- **{label}:** {}.\n", if label == Case::ADVICE { fact } else { markdown(&fact) })
        }));
        page += "\n";

        let classes = case.classes(&self.outcome, CLASSES_SHOWN);
        let mut shown = figure("classes", "The outputs in the worst job", self.whiskers(&classes)?)?;
        if !self.band.is_empty() {
            shown += &figure("band", "The guaranteed band across images", self.band()?)?;
        }
        if let Some(svg) = self.growth(&explanation)? {
            shown += &figure("growth", "The difference at the witness, layer by layer", svg)?;
        }
        let mut folded = self.class_table(&classes);
        if let Some(svg) = self.sets()? {
            folded += &figure("sets", "Sets at each layer", svg)?;
        }
        let (summary, open, folded) = match self.verdict {
            Verdict::Pass => ("Figures and ranges", String::new(), shown + &folded),
            _ => ("Ranges and sets", shown, folded),
        };
        page += &format!("{open}<details><summary>{summary} of this job</summary>\n\n{folded}</details>\n\n");
        for (case, outcome) in &self.exhibits {
            page += &exhibit(case, outcome, figures)?;
        }
        page.extend(self.evidence.as_ref().map(Evidence::remedy).transpose()?.flatten().as_ref().map(layers_to_keep));
        Ok(page)
    }

    fn class_table(&self, classes: &[usize]) -> String {
        let row = |&class: &usize| self.case.class_row(&self.outcome, class).map(|cell| markdown(&cell));
        let [class, numbers @ ..] = Case::CLASS_HEADINGS;
        let [a, b, c, d] = numbers.map(|heading| format!("{heading}>"));
        let all = self.outcome.original.len();
        let rest = (classes.len() < all).then(|| {
            format!("These are the likeliest of the {} classes, and those that differ most.\n\n", text::count(all))
        });
        table([class, &a, &b, &c, &d], classes.iter().map(row)) + &rest.unwrap_or_default()
    }

    fn whiskers(&self, classes: &[usize]) -> Result<String> {
        let range = |&class: &usize| ClassRange {
            name: self.case.plan.class_name(class),
            original: self.outcome.original[class],
            variant: self.outcome.variant_range[class],
            difference: self.outcome.proved[class],
        };
        let ranges: Vec<_> = classes.iter().map(range).collect();
        figure::whiskers(
            &self.case.title(),
            &ranges,
            self.outcome.allowance,
            self.case.variant().require.max_discrepancy,
        )
    }

    fn band(&self) -> Result<String> {
        let variant = self.case.variant();
        let point = |(case, point): &(Case, BandPoint)| {
            let (image, outputs) = (case.image()?, variant.require.outputs);
            let samples = sample_outputs(
                &variant.model.graph,
                &image.input,
                &image.region(case.job.region),
                outputs,
                BAND_SAMPLES,
            );
            Ok(BandPoint { samples: samples.concat(), ..*point })
        };
        let mut points = self.band.par_iter().map(point).collect::<Result<Vec<_>>>()?;
        points.sort_by(|a, b| a.original.total_cmp(&b.original));
        figure::band(&format!("{} across images, over {}", variant.label, self.case.patch().name), &points)
    }

    /// None if only the input and the output line up.
    fn growth(&self, explanation: &Explanation) -> Result<Option<String>> {
        let clamps = explanation.limits.iter().flat_map(|limits| &limits.clamps);
        let clamped: Vec<_> = clamps.map(|clamp| &clamp.layer[..]).collect();
        let every = explanation.layers.len().div_ceil(LAYERS_SHOWN);
        let layers: Vec<_> = explanation.layers.rchunks(every).rev().filter_map(|run| run.last().cloned()).collect();
        let title = format!("{}: the difference at the witness, layer by layer", self.case.variant().label);
        (layers.len() > 2).then(|| figure::growth(&title, &layers, &clamped)).transpose()
    }

    /// None if no layer has anything to count.
    fn sets(&self) -> Result<Option<String>> {
        let layers = present::busiest_layers(&self.outcome.layers, LAYERS_SHOWN);
        let title = format!("{}: sets at each layer", self.case.variant().label);
        (!layers.is_empty()).then(|| figure::sets(&title, &layers)).transpose()
    }
}

fn layers_to_keep(remedy: &Remedy) -> String {
    let [layer, numbers @ ..] = Remedy::HEADINGS;
    let [mean, share, size] = numbers.map(|heading| format!("{heading}>"));
    let rows = remedy.rows().into_iter().map(|row| row.map(|cell| markdown(&cell)));
    format!(
        "### Layers to keep in float or dense\n\n{}\n\n{}{} `auditor repair` may be enough, and costs no bytes.\n\n",
        remedy.introduction(),
        table([layer, &mean, &share, &size], rows),
        remedy.conclusion(markdown)
    )
}
