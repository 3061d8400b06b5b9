//! A row of the `results` table, to and from its Rust form.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize, de::value::StrDeserializer};
use sqlx::{Row, Sqlite, query::Query, sqlite::SqliteArguments, sqlite::SqliteRow};

use super::{Effort, Entry, Key, Record, Summary};
use crate::{
    analysis::{Agreement, LayerSets, Outcome, Witness},
    numeric::Interval,
};

/// A query on the columns that [`key`] and [`record`] read, then on those named in `$rest`.
macro_rules! select_record {
    ($rest:literal) => {
        concat!(
            "SELECT key, error, finished, tried_seconds, tried_tolerance, tried_memory, tried_stop, \
             tried_max_discrepancy, tried_same_class, witnessed, proved, gap, same_class, original_class, \
             variant_class, stopped, obstacle, sets, seconds, ",
            $rest
        )
    };
}
pub(super) use select_record;

/// The position of the first column after a record's.
pub(super) const REST: usize = 19;

/// The parts of an outcome that SQL has no use for. A change to this, or to a type in it, needs a
/// migration.
#[derive(Serialize, Deserialize)]
struct Details {
    original: Vec<f64>,
    variant: Vec<f64>,
    variant_range: Vec<Interval>,
    witness: Witness,
    agreement: Agreement,
    unchecked_bound: Option<f64>,
    layers: Vec<LayerSets>,
}

/// Proved low, witnessed low, witnessed high, proved high. JSON writes an infinite end as `null`.
type ClassRange = (Option<f64>, f64, f64, Option<f64>);

pub(super) fn key(row: &SqliteRow, column: usize) -> Result<Key> {
    row.try_get::<&[u8], _>(column)?.try_into().map(Key).context("a key has the wrong length")
}

pub(super) fn record(row: &SqliteRow) -> Result<Record> {
    let effort = Effort {
        seconds: row.try_get(3)?,
        tolerance: row.try_get(4)?,
        memory: row.try_get(5)?,
        stop: from_word(row.try_get(6)?)?,
        max_discrepancy: row.try_get(7)?,
        same_class: row.try_get(8)?,
    };
    let summary = row.try_get::<Option<f64>, _>(9)?.map(|witnessed| {
        anyhow::Ok(Summary {
            witnessed,
            proved: row.try_get(10)?,
            allowance: 0.0,
            gap: row.try_get(11)?,
            same_class: row.try_get(12)?,
            original_class: row.try_get::<u32, _>(13)? as usize,
            variant_class: row.try_get::<u32, _>(14)? as usize,
            stopped: from_word(row.try_get(15)?)?,
            obstacle: row.try_get::<Option<&str>, _>(16)?.map(serde_json::from_str).transpose()?,
            sets: row.try_get(17)?,
            seconds: row.try_get(18)?,
        })
    });
    Ok(Record { summary: summary.transpose()?, error: row.try_get(1)?, finished: row.try_get(2)?, effort })
}

/// Reads a record followed by `ranges, details`. The entry has no checkpoint.
pub(super) fn entry(row: &SqliteRow) -> Result<Entry> {
    let Record { summary, error, finished, effort } = record(row)?;
    let outcome = summary.map(|summary| outcome(summary, row.try_get(REST)?, row.try_get(REST + 1)?));
    let outcome = outcome.transpose().context("a stored result is damaged")?;
    Ok(Entry { outcome, error, finished, effort, checkpoint: None })
}

fn outcome(summary: Summary, ranges: &str, details: &[u8]) -> Result<Outcome> {
    let ranges: Vec<ClassRange> = serde_json::from_str(ranges)?;
    let details: Details = postcard::from_bytes(details)?;
    let lengths = [details.original.len(), details.variant.len(), details.variant_range.len()];
    ensure!(lengths == [ranges.len(); 3], "its vectors differ in length");
    let proved = |&(low, _, _, high): &ClassRange| {
        Interval::new(low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY))
    };
    Ok(Outcome {
        original: details.original,
        variant: details.variant,
        variant_range: details.variant_range,
        proved: ranges.iter().map(proved).collect(),
        witnessed: ranges.iter().map(|&(_, low, high, _)| Interval::new(low, high)).collect(),
        witness: details.witness,
        witnessed_discrepancy: summary.witnessed,
        allowance: summary.allowance,
        curve: None,
        sampled: None,
        agreement: details.agreement,
        unchecked_bound: details.unchecked_bound,
        stopped: summary.stopped,
        obstacle: summary.obstacle,
        sets: summary.sets,
        layers: details.layers,
        seconds: summary.seconds,
    })
}

/// Writes an entry under a new revision, in place of any with its key.
pub(super) fn replace(key: &Key, entry: &Entry) -> Result<Query<'static, Sqlite, SqliteArguments>> {
    let (effort, outcome) = (&entry.effort, entry.outcome.as_ref());
    let summary = outcome.map(Summary::of);
    let query = sqlx::query(
        "INSERT OR REPLACE INTO results VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    );
    Ok(query
        .bind(key.0.to_vec())
        .bind(entry.error.clone())
        .bind(entry.finished)
        .bind(effort.seconds)
        .bind(effort.tolerance)
        .bind(saturated(effort.memory))
        .bind(to_word(effort.stop)?)
        .bind(effort.max_discrepancy)
        .bind(effort.same_class)
        .bind(summary.map(|summary| summary.witnessed))
        .bind(summary.map(|summary| summary.proved))
        .bind(summary.map(|summary| summary.gap))
        .bind(summary.and_then(|summary| summary.same_class))
        .bind(summary.map(|summary| summary.original_class as i64))
        .bind(summary.map(|summary| summary.variant_class as i64))
        .bind(summary.map(|summary| to_word(summary.stopped)).transpose()?)
        .bind(summary.and_then(|summary| summary.obstacle).as_ref().map(serde_json::to_string).transpose()?)
        .bind(summary.map(|summary| saturated(summary.sets)))
        .bind(summary.map(|summary| summary.seconds))
        .bind(outcome.map(ranges).transpose()?)
        .bind(outcome.map(details).transpose()?))
}

fn ranges(outcome: &Outcome) -> serde_json::Result<String> {
    let classes = outcome.proved.iter().zip(&outcome.witnessed);
    let ends = classes.map(|(proved, witnessed)| [proved.low, witnessed.low, witnessed.high, proved.high]);
    serde_json::to_string(&ends.collect::<Vec<_>>())
}

fn details(outcome: &Outcome) -> postcard::Result<Vec<u8>> {
    let Outcome { original, variant, variant_range, witness, agreement, unchecked_bound, layers, .. } = outcome.clone();
    postcard::to_stdvec(&Details { original, variant, variant_range, witness, agreement, unchecked_bound, layers })
}

fn saturated(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// The name of an enum's variant, as campaigns and reports spell it.
pub(super) fn to_word(value: impl Serialize) -> Result<String> {
    match serde_json::to_value(value)? {
        serde_json::Value::String(word) => Ok(word),
        other => bail!("{other} is not a word"),
    }
}

pub(super) fn from_word<'a, T: Deserialize<'a>>(word: &'a str) -> Result<T> {
    Ok(T::deserialize(StrDeserializer::<serde::de::value::Error>::new(word))?)
}
