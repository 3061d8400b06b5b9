//! Jobs as JSON.

use std::io::{BufWriter, Write};

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    analysis::{Agreement, Obstacle, Outcome, Stopped, Verdict, Witness},
    campaign::Plan,
    numeric::Interval,
    runner::Tally,
    store::{Entry, Listing, Reader, Record, Snapshot},
};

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
    witness: &'a Witness,
    #[serde(skip_serializing_if = "Option::is_none")]
    class_witness: Option<&'a Witness>,
    sets: u64,
    seconds: f64,
}

#[derive(Serialize)]
struct Known<T> {
    witnessed: T,
    proved: T,
}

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
            witness: &outcome.witness,
            class_witness: match &outcome.agreement {
                Agreement::Refuted { witness, .. } => Some(witness),
                _ => None,
            },
            sets: outcome.sets,
            seconds: outcome.seconds,
        }
    }
}

impl<'a> Job<'a> {
    /// `number` is the job's position in the listing.
    pub fn new(listing: &'a Listing, number: usize, record: &'a Record, outcome: Option<&'a Outcome>) -> Self {
        let job = listing.job(number);
        let variant = &listing.variants[job.variant];
        Self {
            variant: &variant.name,
            engine: variant.engine.as_deref(),
            image: job.image,
            region: &listing.regions[job.region],
            verdict: record.verdict(&variant.require),
            error: record.error.as_deref(),
            findings: outcome.map(Findings::from),
        }
    }
}

/// Writes the models, the class names and each job that has a result, in the campaign's order.
pub async fn write(plan: &Plan, snapshot: &Snapshot, reader: &mut Reader, out: &mut dyn Write) -> Result<()> {
    let (listing, models) = (&snapshot.listing, models(plan, &Tally::of_variants(snapshot)));
    let classes: Vec<_> = (0..plan.original.graph.output_count()).map(|class| plan.class_name(class)).collect();

    let mut out = BufWriter::with_capacity(1 << 16, out);
    writeln!(out, "{{\"original\": {},\n\"variants\": {},", models[0], json!(models[1..]))?;
    write!(out, "\"classes\": {},\n\"jobs\": [", json!(classes))?;
    let line = |(number, entry): &(usize, Entry)| {
        let record = entry.synopsis().record(listing.requirement(*number));
        serde_json::to_vec(&Job::new(listing, *number, &record, entry.outcome.as_ref()))
    };
    let stored: Vec<_> = (0..listing.jobs.len()).filter(|&job| snapshot.records[job].is_some()).collect();
    let mut separator = "";
    for batch in reader.batches(&stored) {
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
fn models(plan: &Plan, tallies: &[Tally]) -> Vec<Value> {
    let describe = |(_, file, model): (_, _, &crate::import::Model)| {
        let (engine, arithmetic) = (model.arithmetic.engine(), model.arithmetic.to_string());
        json!({ "file": file, "sha256": model.sha256, "bytes": model.file_bytes, "engine": engine, "arithmetic": arithmetic })
    };
    let mut models: Vec<_> = super::models::models(plan).map(describe).collect();
    for ((model, variant), tally) in models[1..].iter_mut().zip(&plan.variants).zip(tallies) {
        model["name"] = json!(variant.name);
        model["verdict"] = json!(tally.verdict());
        model["images"] = json!({ "pass": tally.images.pass, "total": tally.images.total() });
        model["pending"] = json!(tally.jobs.pending);
    }
    models
}
