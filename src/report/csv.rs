//! Jobs as rows for a spreadsheet.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::markup::spreadsheet;
use crate::{
    analysis::{Stopped, Verdict},
    campaign::Plan,
    import::Model,
    present::{Case, statistics::upper_confidence_bound},
    store::Snapshot,
};

const HEADER: &str = "variant,engine,image,label,region,verdict,witnessed,proved,max_discrepancy,same_class,\
    original_class,variant_class,stopped,sets,seconds,original_arithmetic,variant_arithmetic,problem,\
    allowance,witness_error,on_image,margin,holds_low,holds_high,sampled_draws,sampled_broken,sampled_bound";

/// The fields are those of [`HEADER`], in its order.
#[derive(Serialize)]
struct Row<'a> {
    variant: String,
    engine: Option<&'a str>,
    image: usize,
    label: Option<String>,
    region: String,
    verdict: Option<Verdict>,
    witnessed: Option<f64>,
    proved: Option<f64>,
    max_discrepancy: Option<f64>,
    same_class: Option<bool>,
    original_class: Option<String>,
    variant_class: Option<String>,
    stopped: Option<Stopped>,
    sets: Option<u64>,
    seconds: Option<f64>,
    original_arithmetic: &'a str,
    variant_arithmetic: &'a str,
    problem: String,
    allowance: Option<f64>,
    witness_error: Option<f64>,
    on_image: Option<f64>,
    margin: f64,
    holds_low: Option<f64>,
    holds_high: Option<f64>,
    sampled_draws: Option<u32>,
    sampled_broken: Option<u32>,
    sampled_bound: Option<f64>,
}

/// Writes a row for each job that has a result, in the campaign's order.
pub fn write(plan: &Plan, snapshot: &Snapshot, out: &mut dyn Write) -> Result<()> {
    let arithmetic = |model: &Model| model.arithmetic.engine().map_or("real", |engine| engine.name());
    let mut writer = csv::WriterBuilder::new().has_headers(false).buffer_capacity(1 << 16).from_writer(out);
    writer.write_record(HEADER.split(','))?;
    let cases = (0..snapshot.records.len()).map(|number| Case::new(plan, snapshot, number));
    for case in cases.filter(|case| case.record.is_some()) {
        let (variant, summary) = (case.variant(), case.summary());
        let (holds, sampled) = (case.holds(), case.record.and_then(|record| record.sampled));
        let class = |class| spreadsheet(&plan.class_name(class));
        writer.serialize(Row {
            variant: spreadsheet(&variant.name),
            engine: variant.engine().map(|engine| engine.name()),
            image: case.job.image,
            label: plan.label_name(case.job.image).map(|label| spreadsheet(&label)),
            region: spreadsheet(&case.patch().name),
            verdict: case.verdict(),
            witnessed: summary.map(|summary| summary.witnessed),
            proved: summary.map(|summary| summary.proved),
            max_discrepancy: variant.require.max_discrepancy,
            same_class: summary.and_then(|summary| summary.same_class),
            original_class: summary.map(|summary| class(summary.original_class)),
            variant_class: summary.map(|summary| class(summary.variant_class)),
            stopped: summary.map(|summary| summary.stopped),
            sets: summary.map(|summary| summary.sets),
            seconds: summary.map(|summary| summary.seconds),
            original_arithmetic: arithmetic(&plan.original),
            variant_arithmetic: arithmetic(&variant.model),
            problem: spreadsheet(&case.problem()),
            allowance: summary.map(|summary| summary.allowance),
            witness_error: summary.map(|summary| summary.witness_error),
            on_image: summary.map(|summary| summary.on_image),
            margin: variant.require.margin,
            holds_low: holds.map(|range| range.low),
            holds_high: holds.map(|range| range.high),
            sampled_draws: sampled.map(|draws| draws.all),
            sampled_broken: sampled.map(|draws| draws.broken),
            sampled_bound: sampled.map(|draws| upper_confidence_bound(draws.broken, draws.all)),
        })?;
    }
    Ok(writer.flush()?)
}
