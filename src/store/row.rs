//! A row of the `results` table, to and from its Rust form.

use anyhow::{Context, Result, bail, ensure};
use flate2::Crc;
use serde::{Deserialize, Serialize, de::value::StrDeserializer};
use sqlx::{
    Row as _, Sqlite,
    query::Query,
    sqlite::{SqliteArguments, SqliteRow},
};

use super::{
    checksum::Checksummed,
    record::{Effort, Entry, Record, Summary, Synopsis},
};
use crate::{
    analysis::{Agreement, FactorCurve, LayerSets, Outcome, Requirement, Sampled, Witness},
    campaign::Key,
    numeric::Interval,
};

macro_rules! placeholder {
    ($column:ident) => {
        "?, "
    };
}

/// Lists the columns once for the struct, its SQL and its checksum, so that none can be left out.
macro_rules! columns {
    ($($name:ident: $type:ty,)*) => {
        pub(super) struct Row {
            $($name: $type,)*
        }

        impl Row {
            /// All but `revision`, which is the database's own.
            pub const COLUMNS: &str = concat!($(stringify!($name), ", ",)* "checksum");

            /// The row, and the checksum that is stored with it.
            fn decode(row: &SqliteRow) -> sqlx::Result<(Self, Option<u32>)> {
                let mut column = 0..;
                let mut next = || column.next().unwrap_or(0);
                Ok((Self { $($name: row.try_get(next())?,)* }, row.try_get(next())?))
            }

            fn checksum(&self) -> u32 {
                let mut checksum = Crc::new();
                $(self.$name.add_to(&mut checksum);)*
                checksum.sum()
            }

            /// Writes the row under a new revision, in place of any with its key.
            pub fn replace(self) -> Query<'static, Sqlite, SqliteArguments> {
                let checksum = self.checksum();
                let statement = concat!(
                    "REPLACE INTO results (", $(stringify!($name), ", ",)* "checksum) VALUES (",
                    $(placeholder!($name),)* "?)"
                );
                sqlx::query(statement)$(.bind(self.$name))*.bind(checksum)
            }
        }
    };
}

columns! {
    key: Vec<u8>,
    error: Option<String>,
    finished: bool,
    outdated: bool,
    tried_seconds: f64,
    tried_tolerance: f64,
    tried_memory: i64,
    tried_stop: String,
    tried_max_discrepancy: Option<f64>,
    tried_same_class: bool,
    witnessed: Option<f64>,
    witness_error: Option<f64>,
    witnessed_less_error: Option<f64>,
    proved: Option<f64>,
    allowance: Option<f64>,
    proved_with_allowance: Option<f64>,
    on_image: Option<f64>,
    gap: Option<f64>,
    same_class: Option<bool>,
    original_class: Option<i64>,
    variant_class: Option<i64>,
    stopped: Option<String>,
    obstacle: Option<String>,
    sets: Option<i64>,
    seconds: Option<f64>,
    holds_low: Option<f64>,
    holds_high: Option<f64>,
    sampled_draws: Option<i64>,
    sampled_broken: Option<i64>,
    ranges: Option<String>,
    details: Option<Vec<u8>>,
    extras: Option<Vec<u8>>,
}

impl Row {
    /// Reads [`Self::COLUMNS`] from the start of a query's row. Gives nothing if they are damaged.
    pub fn checked(row: &SqliteRow) -> Option<Self> {
        let (row, checksum) = Self::decode(row).ok()?;
        // Format 1 had no checksums, so all that can be asked of its rows is that they make sense.
        checksum.map_or_else(|| row.outdated && row.entry().is_ok(), |stored| stored == row.checksum()).then_some(row)
    }

    pub fn key(&self) -> Result<Key> {
        key(&self.key)
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated
    }

    /// The bytes of its vectors, which make up most of it.
    pub fn size(&self) -> usize {
        self.ranges.as_ref().map_or(0, String::len) + self.details.as_ref().map_or(0, Vec::len)
    }

    pub fn new(key: &Key, entry: &Entry) -> Result<Self> {
        let (effort, outcome) = (&entry.effort, entry.outcome.as_ref());
        let summary = outcome.map(Summary::of);
        let Effort { max_discrepancy, same_class, .. } = *effort;
        // The rest of a requirement is in the key.
        let tried = |rest: Requirement| Requirement { max_discrepancy, same_class, ..rest };
        let holds = outcome
            .and_then(|outcome| outcome.curve.as_ref()?.holds(&tried(Requirement::default()), outcome.allowance));
        let sampled = outcome.and_then(|outcome| outcome.sampled.filter(|drawn| drawn.require == tried(drawn.require)));
        let (details, extras) = outcome.map(blobs).transpose()?.unzip();
        Ok(Self {
            key: key.0.into(),
            error: entry.error.clone(),
            finished: entry.finished,
            outdated: entry.outdated,
            tried_seconds: effort.seconds,
            tried_tolerance: effort.tolerance,
            tried_memory: saturated(effort.memory),
            tried_stop: to_word(effort.stop)?,
            tried_max_discrepancy: max_discrepancy,
            tried_same_class: same_class,
            witnessed: summary.map(|summary| summary.witnessed),
            witness_error: summary.map(|summary| summary.witness_error),
            witnessed_less_error: summary.map(|summary| summary.witnessed_less_error()),
            proved: summary.map(|summary| summary.proved),
            allowance: summary.map(|summary| summary.allowance),
            proved_with_allowance: summary.map(|summary| summary.proved_with_allowance()),
            on_image: summary.map(|summary| summary.on_image),
            gap: summary.map(|summary| summary.gap),
            same_class: summary.and_then(|summary| summary.same_class),
            original_class: summary.map(|summary| summary.original_class as i64),
            variant_class: summary.map(|summary| summary.variant_class as i64),
            stopped: summary.map(|summary| to_word(summary.stopped)).transpose()?,
            obstacle: summary.and_then(|summary| summary.obstacle).as_ref().map(serde_json::to_string).transpose()?,
            sets: summary.map(|summary| saturated(summary.sets)),
            seconds: summary.map(|summary| summary.seconds),
            holds_low: holds.map(|range| range.low),
            holds_high: holds.map(|range| range.high),
            sampled_draws: sampled.map(|sampled| sampled.draws.into()),
            sampled_broken: sampled.map(|sampled| sampled.broken.into()),
            ranges: outcome.map(ranges).transpose()?,
            details,
            extras,
        })
    }

    /// The same as the entry's, without decoding the vectors.
    pub fn synopsis(&self) -> Result<Synopsis> {
        if self.outdated {
            return Ok(self.entry()?.synopsis());
        }
        let (error, finished, effort, summary) = (self.error.clone(), self.finished, self.effort()?, self.summary()?);
        let record = Record { summary, error, finished, effort, outdated: false, holds: None, sampled: None };
        let Extras { curve, sampled, .. } = self.extras()?;
        Ok(Synopsis { record, curve, sampled })
    }

    /// The entry comes without its checkpoint.
    pub fn entry(&self) -> Result<Entry> {
        Ok(Entry {
            outcome: self.summary()?.map(|summary| self.outcome(summary)).transpose()?,
            error: self.error.clone(),
            finished: self.finished,
            effort: self.effort()?,
            outdated: self.outdated,
            checkpoint: None,
        })
    }

    fn effort(&self) -> Result<Effort> {
        Ok(Effort {
            seconds: self.tried_seconds,
            tolerance: self.tried_tolerance,
            memory: self.tried_memory as u64,
            stop: from_word(&self.tried_stop)?,
            max_discrepancy: self.tried_max_discrepancy,
            same_class: self.tried_same_class,
        })
    }

    /// The table's own constraint keeps the columns of a result with a witnessed value from being null.
    fn summary(&self) -> Result<Option<Summary>> {
        let Some(witnessed) = self.witnessed else { return Ok(None) };
        let unless_unknown = |value: Option<f64>| value.unwrap_or(f64::INFINITY);
        Ok(Some(Summary {
            witnessed,
            witness_error: self.witness_error.unwrap_or(0.0),
            proved: unless_unknown(self.proved),
            allowance: unless_unknown(self.allowance),
            on_image: unless_unknown(self.on_image),
            gap: unless_unknown(self.gap),
            same_class: self.same_class,
            original_class: self.original_class.unwrap_or(0) as usize,
            variant_class: self.variant_class.unwrap_or(0) as usize,
            stopped: from_word(self.stopped.as_deref().unwrap_or_default())?,
            obstacle: self.obstacle.as_deref().map(serde_json::from_str).transpose()?,
            sets: self.sets.unwrap_or(0) as u64,
            seconds: self.seconds.unwrap_or(0.0),
        }))
    }

    fn extras(&self) -> Result<Extras> {
        Ok(self.extras.as_deref().map(postcard::from_bytes).transpose()?.unwrap_or_default())
    }

    fn outcome(&self, summary: Summary) -> Result<Outcome> {
        let ranges: Vec<ClassRange> = serde_json::from_str(self.ranges.as_deref().unwrap_or_default())?;
        let details: Details = postcard::from_bytes(self.details.as_deref().unwrap_or_default())?;
        let Extras { coordinates, class_coordinates, curve, sampled } = self.extras()?;
        let lengths = [details.original.len(), details.variant.len(), details.variant_range.len()];
        ensure!(lengths == [ranges.len(); 3], "its vectors differ in length");
        let proved = |&(low, _, _, high): &ClassRange| {
            Interval::new(low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY))
        };
        let witness = |(indices, values): Values, coordinates| Witness { indices, values, coordinates };
        Ok(Outcome {
            original: details.original,
            variant: details.variant,
            variant_range: details.variant_range,
            proved: ranges.iter().map(proved).collect(),
            witnessed: ranges.iter().map(|&(_, low, high, _)| Interval::new(low, high)).collect(),
            witness: witness(details.witness, coordinates),
            witnessed_discrepancy: summary.witnessed,
            witness_error: summary.witness_error,
            allowance: summary.allowance,
            agreement: match details.agreement {
                StoredAgreement::Unknown => Agreement::Unknown,
                StoredAgreement::Proved => Agreement::Proved,
                StoredAgreement::Refuted(values, original, variant) => {
                    Agreement::Refuted { witness: witness(values, class_coordinates), original, variant }
                }
            },
            unchecked_bound: details.unchecked_bound,
            curve,
            sampled,
            stopped: summary.stopped,
            obstacle: summary.obstacle,
            sets: summary.sets,
            layers: details.layers,
            seconds: summary.seconds,
        })
    }
}

/// Proved low, witnessed low, witnessed high, proved high. JSON writes an infinite end as `null`.
type ClassRange = (Option<f64>, f64, f64, Option<f64>);

/// A witness's indices and values.
type Values = (Vec<usize>, Vec<f32>);

/// The vectors that SQL has no use for. A change to this, or to a type in it, needs a migration.
#[derive(Serialize, Deserialize)]
struct Details {
    original: Vec<f64>,
    variant: Vec<f64>,
    variant_range: Vec<Interval>,
    witness: Values,
    agreement: StoredAgreement,
    unchecked_bound: Option<f64>,
    layers: Vec<LayerSets>,
}

#[derive(Serialize, Deserialize)]
enum StoredAgreement {
    Unknown,
    Proved,
    /// With the original's class and the variant's.
    Refuted(Values, usize, usize),
}

/// What only some jobs have. It is kept apart because a record needs it, but none of the details.
/// A change to this, or to a type in it, needs a migration.
#[derive(Default, Serialize, Deserialize)]
struct Extras {
    coordinates: Vec<f64>,
    class_coordinates: Vec<f64>,
    curve: Option<FactorCurve>,
    sampled: Option<Sampled>,
}

fn ranges(outcome: &Outcome) -> serde_json::Result<String> {
    let classes = outcome.proved.iter().zip(&outcome.witnessed);
    let ends = classes.map(|(proved, witnessed)| [proved.low, witnessed.low, witnessed.high, proved.high]);
    serde_json::to_string(&ends.collect::<Vec<_>>())
}

/// The columns `details` and `extras`.
fn blobs(outcome: &Outcome) -> postcard::Result<(Vec<u8>, Vec<u8>)> {
    let Outcome {
        original, variant, variant_range, witness, agreement, unchecked_bound, layers, curve, sampled, ..
    } = outcome.clone();
    let split = |Witness { indices, values, coordinates }| ((indices, values), coordinates);
    let (agreement, class_coordinates) = match agreement {
        Agreement::Unknown => (StoredAgreement::Unknown, Vec::new()),
        Agreement::Proved => (StoredAgreement::Proved, Vec::new()),
        Agreement::Refuted { witness, original, variant } => {
            let (values, coordinates) = split(witness);
            (StoredAgreement::Refuted(values, original, variant), coordinates)
        }
    };
    let (witness, coordinates) = split(witness);
    let details = Details { original, variant, variant_range, witness, agreement, unchecked_bound, layers };
    let extras = Extras { coordinates, class_coordinates, curve, sampled };
    Ok((postcard::to_stdvec(&details)?, postcard::to_stdvec(&extras)?))
}

fn saturated(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(super) fn key(bytes: &[u8]) -> Result<Key> {
    bytes.try_into().map(Key).context("a key has the wrong length")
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
