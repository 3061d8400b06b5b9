//! Jobs as JSON.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{BufWriter, Write},
};

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use super::models::models;
use crate::{
    analysis::{Agreement, Obstacle, Outcome, Stopped, Verdict, Witness},
    campaign::Plan,
    import::Model,
    numeric::Interval,
    present::{Case, CompressedSizes, ImageStanding, PERCENTAGES, statistics::upper_confidence_bound, thresholds_met},
    runner::Tally,
    store::{Draws, Entry, Reader, Record, Snapshot},
};

/// The most listed values that are held as text at once. A witness under a factor lists a whole image.
const VALUES_AT_ONCE: usize = 1 << 19;

/// One job's object. An end with no finite bound is written as `null`.
#[derive(Serialize)]
pub struct Job<'a> {
    pub variant: &'a str,
    pub engine: Option<&'a str>,
    pub image: usize,
    pub region: &'a str,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a str>,
    #[serde(flatten)]
    pub findings: Option<Findings<'a>>,
}

#[derive(Serialize)]
pub struct Findings<'a> {
    stopped: Stopped,
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<Obstacle>,
    discrepancy: Known<f64>,
    allowance: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    witness_error: Option<f64>,
    on_image: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    unchecked_bound: Option<f64>,
    original: &'a [f64],
    difference: Known<Vec<[f64; 2]>>,
    witness: Input<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    class_witness: Option<Input<'a>>,
    /// Absent but for one factor, where it is `null` if the requirement is proved on no range.
    #[serde(skip_serializing_if = "Option::is_none")]
    holds: Option<Option<[f64; 2]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sampled: Option<Samples>,
    sets: u64,
    seconds: f64,
}

#[derive(Serialize)]
struct Known<T> {
    witnessed: T,
    proved: T,
}

#[derive(Serialize)]
struct Input<'a> {
    indices: Cow<'a, [usize]>,
    values: Cow<'a, [f32]>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    factors: BTreeMap<String, f64>,
    /// Along each of a region's `directions`.
    #[serde(skip_serializing_if = "<[f64]>::is_empty")]
    coordinates: &'a [f64],
}

#[derive(Serialize)]
struct Samples {
    draws: u32,
    broken: u32,
    share: f64,
    /// On the share, at 95% confidence.
    upper_bound: f64,
}

impl<'a> From<&'a Witness> for Input<'a> {
    fn from(Witness { indices, values, coordinates }: &'a Witness) -> Self {
        Self { indices: indices.into(), values: values.into(), factors: BTreeMap::new(), coordinates }
    }
}

impl<'a> Input<'a> {
    /// With the values that its coordinates stand for, and the names of its factors.
    fn listed(case: &Case, witness: &'a Witness) -> Result<Self> {
        if witness.coordinates.is_empty() {
            return Ok(witness.into());
        }
        let image = case.image()?;
        let Witness { indices, values, .. } = image.region(case.job.region).listed(&image.input, witness);
        let names = case.patch().factors().iter().map(|(factor, _)| factor.to_string());
        let factors: BTreeMap<_, _> = names.zip(witness.coordinates.iter().copied()).collect();
        let coordinates = if factors.is_empty() { &witness.coordinates[..] } else { &[] };
        Ok(Self { indices: indices.into(), values: values.into(), factors, coordinates })
    }
}

impl From<Draws> for Samples {
    fn from(Draws { all, broken }: Draws) -> Self {
        let share = f64::from(broken) / f64::from(all);
        Self { draws: all, broken, share, upper_bound: upper_confidence_bound(broken, all) }
    }
}

fn class_witness(outcome: &Outcome) -> Option<&Witness> {
    match &outcome.agreement {
        Agreement::Refuted { witness, .. } => Some(witness),
        _ => None,
    }
}

/// For a job over a box that has just run.
impl<'a> From<&'a Outcome> for Findings<'a> {
    fn from(outcome: &'a Outcome) -> Self {
        let ends = |ranges: &[Interval]| ranges.iter().map(|range| [range.low, range.high]).collect();
        Self {
            stopped: outcome.stopped,
            obstacle: outcome.obstacle,
            discrepancy: Known { witnessed: outcome.witnessed_discrepancy, proved: outcome.proved_discrepancy() },
            allowance: outcome.allowance,
            witness_error: Some(outcome.witness_error).filter(|&error| error > 0.0),
            on_image: outcome.image_discrepancy(),
            unchecked_bound: outcome.unchecked_bound,
            original: &outcome.original,
            difference: Known { witnessed: ends(&outcome.witnessed), proved: ends(&outcome.proved) },
            witness: (&outcome.witness).into(),
            class_witness: class_witness(outcome).map(Input::from),
            holds: None,
            sampled: outcome.sampled.and_then(|drawn| Draws::under(Some(drawn), &drawn.require)).map(Samples::from),
            sets: outcome.sets,
            seconds: outcome.seconds,
        }
    }
}

impl<'a> Job<'a> {
    /// `record` is the case's own, or a later one.
    pub fn new(case: &Case<'a>, record: &'a Record, outcome: Option<&'a Outcome>) -> Result<Self> {
        let (case, variant) = (&Case { record: Some(record), ..*case }, case.variant());
        let findings = |outcome: &'a Outcome| {
            anyhow::Ok(Findings {
                witness: Input::listed(case, &outcome.witness)?,
                class_witness: class_witness(outcome).map(|witness| Input::listed(case, witness)).transpose()?,
                holds: case.factor().map(|_| case.holds().map(|range| [range.low, range.high])),
                sampled: record.sampled.map(Samples::from),
                ..outcome.into()
            })
        };
        Ok(Self {
            variant: &variant.name,
            engine: variant.engine().map(|engine| engine.name()),
            image: case.job.image,
            region: &case.patch().name,
            verdict: record.verdict(&variant.require),
            error: record.error.as_deref(),
            findings: outcome.map(findings).transpose()?,
        })
    }
}

/// Writes the models, the class names and each job that has a result, in the campaign's order.
pub async fn write(plan: &Plan, snapshot: &Snapshot, reader: &mut Reader, out: &mut dyn Write) -> Result<()> {
    let (listing, models) = (&snapshot.listing, describe_models(plan, snapshot)?);
    let classes: Vec<_> = (0..plan.original.graph.output_count()).map(|class| plan.class_name(class)).collect();

    let mut out = BufWriter::with_capacity(1 << 16, out);
    writeln!(out, "{{\"original\": {},\n\"variants\": {},", models[0], json!(models[1..]))?;
    write!(out, "\"classes\": {},\n\"jobs\": [", json!(classes))?;
    let line = |(number, entry): &(usize, Entry)| {
        let record = entry.synopsis().record(listing.requirement(*number));
        let job = Job::new(&Case::new(plan, snapshot, *number), &record, entry.outcome.as_ref())?;
        anyhow::Ok(serde_json::to_vec(&job)?)
    };
    let stored: Vec<_> = (0..listing.jobs.len()).filter(|&job| snapshot.records[job].is_some()).collect();
    let mut separator = "";
    let has_generators = plan.regions.iter().any(|patch| !patch.is_box());
    let at_once = if has_generators { VALUES_AT_ONCE.div_ceil(plan.dataset.shape().len()) } else { usize::MAX };
    for batch in reader.batches(&stored).into_iter().flat_map(|batch| batch.chunks(at_once)) {
        for line in reader.entries(batch).await?.par_iter().map(line).collect::<Vec<_>>() {
            writeln!(out, "{separator}")?;
            out.write_all(&line?)?;
            separator = ",";
        }
    }
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}

/// The original, and then each variant with its verdict.
fn describe_models(plan: &Plan, snapshot: &Snapshot) -> Result<Vec<Value>> {
    let compressed = CompressedSizes::of(plan)?;
    let describe = |((_, file, model), compressed): ((_, _, &Model), u64)| {
        json!({
            "file": file,
            "sha256": model.sha256,
            "bytes": model.file_bytes,
            "compressed_bytes": compressed,
            "engine": model.arithmetic.engine(),
            "arithmetic": model.arithmetic.to_string(),
        })
    };
    let sizes = [compressed.original].into_iter().chain(compressed.variants);
    let mut models: Vec<_> = models(plan).zip(sizes).map(describe).collect();
    let standings = Tally::of_variants(snapshot).into_iter().zip(ImageStanding::of_variants(snapshot));
    for ((model, variant), (tally, images)) in models[1..].iter_mut().zip(&plan.variants).zip(standings) {
        let met = PERCENTAGES.into_iter().zip(thresholds_met(&images).unwrap_or([f64::INFINITY; 3]));
        model["name"] = json!(variant.name);
        model["verdict"] = json!(tally.verdict());
        model["images"] = json!({ "pass": tally.images.pass, "total": tally.images.total() });
        model["pending"] = json!(tally.jobs.pending);
        model["thresholds_met"] = json!(BTreeMap::from_iter(met));
    }
    Ok(models)
}
