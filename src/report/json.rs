//! Jobs as JSON.

use std::io::{BufWriter, Write};

use anyhow::Result;
use serde::Serialize;

use crate::{
    analysis::{Agreement, Obstacle, Outcome, Stopped, Verdict, Witness},
    numeric::Interval,
    store::Reader,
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

/// Writes `{"jobs": [...]}` with each job that has a result, in the campaign's order.
pub async fn write(reader: &mut Reader, out: &mut dyn Write) -> Result<()> {
    let listing = reader.listing().clone();
    let mut lines = vec![String::new(); listing.jobs.len()];
    reader
        .for_each(|number, record, outcome| {
            let job = listing.job(number);
            let variant = &listing.variants[job.variant];
            lines[number] = serde_json::to_string(&Job {
                variant: &variant.name,
                engine: variant.engine.as_deref(),
                image: job.image,
                region: &listing.regions[job.region],
                verdict: record.verdict(&variant.require),
                error: record.error.as_deref(),
                findings: outcome.map(Findings::from),
            })?;
            Ok(())
        })
        .await?;
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write!(out, "{{\"jobs\": [")?;
    for (index, line) in lines.iter().filter(|line| !line.is_empty()).enumerate() {
        write!(out, "{}\n{line}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}
