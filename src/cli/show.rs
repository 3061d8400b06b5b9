//! `auditor show`.

use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::{
    CampaignArgs, Status, output,
    report::{snapshot_with_warnings, with_results},
};
use crate::{
    analysis::Outcome,
    campaign::Plan,
    present::{self, Case},
    report::json,
    store::Snapshot,
    text,
};

const CLASSES_SHOWN: usize = 20;

/// Of the jobs that fit the options, the worst is shown.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
    /// The variant's name [default: that of the worst job]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// The image's index in its source [default: that of the worst job]
    #[arg(long, value_name = "N")]
    image: Option<usize>,
    /// The region's name [default: that of the worst job]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Print the job's JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        with_results(&self.campaign, async |plan, reader| {
            let snapshot = snapshot_with_warnings(reader).await?;
            let job = self.choose(plan, &snapshot)?;
            let (case, outcome) = (Case::new(plan, &snapshot, job), reader.outcome(job).await?);
            let record = case.record.with_context(|| format!("the job has not run yet: {}", case.title()))?;
            if self.json {
                let object = json::Job::new(&case, record, outcome.as_ref())?;
                return Ok(writeln!(out, "{}", serde_json::to_string(&object)?)?);
            }
            print(out, &case, outcome.as_ref())
        })
    }

    fn choose(&self, plan: &Plan, snapshot: &Snapshot) -> Result<usize> {
        let variants = plan.variants.iter().map(|variant| [&variant.name, &variant.label]);
        let variants = fitting("variant", self.variant.as_ref(), variants.collect())?;
        let regions = plan.regions.iter().map(|patch| [&plan.campaign.regions[patch.spec].name, &patch.name]);
        let regions = fitting("region", self.region.as_ref(), regions.collect())?;
        let fits = |number: &usize| {
            let job = snapshot.listing.job(*number);
            variants[job.variant] && regions[job.region] && self.image.is_none_or(|image| image == job.image)
        };
        let worst = present::worst_jobs(snapshot, (0..snapshot.records.len()).filter(fits), 1);
        worst
            .first()
            .copied()
            .with_context(|| format!("the campaign does not select image {}", self.image.unwrap_or(0)))
    }
}

/// Whether each item goes by the wanted name. It has a general one, and one of its own.
fn fitting(kind: &str, wanted: Option<&String>, items: Vec<[&String; 2]>) -> Result<Vec<bool>> {
    let Some(wanted) = wanted else { return Ok(vec![true; items.len()]) };
    let fits: Vec<_> = items.iter().map(|names| names.contains(&wanted)).collect();
    let mut known: Vec<_> = items.iter().map(|[general, _]| &general[..]).collect();
    known.dedup();
    ensure!(fits.contains(&true), "there is no {kind} `{wanted}`: the {kind}s are {}", known.join(", "));
    Ok(fits)
}

fn print(out: &mut dyn Write, case: &Case, outcome: Option<&Outcome>) -> Result<()> {
    let labelled = |out: &mut dyn Write, facts: Vec<(&str, String)>| {
        let rows: Vec<_> = facts.into_iter().map(|(label, fact)| vec![format!("{label:14}"), fact]).collect();
        writeln!(out).and_then(|()| output::table(out, &rows, 2))
    };
    writeln!(out, "{}: {}", present::word(case.verdict()), text::printable(&case.title()))?;
    let setting = vec![
        ("Region", case.region()),
        ("Original", case.plan.original.arithmetic.to_string()),
        ("Variant", case.variant().model.arithmetic.to_string()),
    ];
    let image = case.image()?;
    labelled(out, [setting, case.facts(outcome.map(|outcome| (outcome, &image)))].concat())?;
    let Some(outcome) = outcome else { return Ok(()) };

    let classes = case.classes(outcome, CLASSES_SHOWN).into_iter().map(|class| case.class_row(outcome, class).into());
    let rows: Vec<_> = [Case::CLASS_HEADINGS.map(String::from).into()].into_iter().chain(classes).collect();
    writeln!(out)?;
    output::table(out, &rows, 1)?;
    if outcome.original.len() > CLASSES_SHOWN {
        let all = text::count(outcome.original.len());
        writeln!(out, "  These are the likeliest of the {all} classes, and those that differ most. --json gives all.")?;
    }

    rayon::join(|| case.plan.original.graph.prepare(), || case.variant().model.graph.prepare());
    let explanation = case.explain(outcome, &image)?;
    labelled(out, present::causes(case.plan, &explanation))?;
    let mut rows = vec![["Layer", "Largest difference", "Share of the original"].map(String::from).into()];
    let gaps = explanation.layers.iter();
    rows.extend(
        gaps.map(|gap| vec![gap.layer.clone(), text::number(gap.largest), format!("{:.2}%", 100.0 * gap.relative)]),
    );
    writeln!(out)?;
    Ok(output::table(out, &rows, 1)?)
}
