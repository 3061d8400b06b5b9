//! What a campaign file says, once it is checked.

use std::{path::PathBuf, time::Duration};

use super::{document::Document, region::RegionSpec};
use crate::{
    analysis::{Method, Requirement, Stop},
    dataset::{ClassNames, Normalisation, Selection, Source},
    import::ModelSpec,
};

/// A campaign's settings, with its paths resolved.
#[derive(Clone, Debug)]
pub struct Campaign {
    pub path: PathBuf,
    /// The file's name, less its extension.
    pub name: String,
    /// The folder of the database and the report.
    pub output: PathBuf,
    pub input: Option<Normalisation>,
    pub source: Source,
    pub selection: Selection,
    /// In place of those that the images bring.
    pub class_names: Option<ClassNames>,
    pub original: ModelEntry,
    /// One for each variant and engine.
    pub variants: Vec<VariantEntry>,
    pub regions: Vec<RegionSpec>,
    pub search: Search,
    pub(super) document: Document,
}

/// A model as the campaign describes it.
#[derive(Clone, Debug)]
pub struct ModelEntry {
    pub spec: ModelSpec,
    /// Whether an accuracy near chance is expected.
    pub allow_chance: bool,
    /// Outputs recorded from the real runtime.
    pub recorded: Option<PathBuf>,
    pub recorded_tolerance: Option<f64>,
    /// Its table in the file, such as `variant.0`.
    pub(super) table: String,
}

#[derive(Clone, Debug)]
pub struct VariantEntry {
    pub name: String,
    /// The name, with the engine where the variant lists several. No two are the same.
    pub label: String,
    pub model: ModelEntry,
    pub require: Requirement,
    /// The share of images that must pass, if not all.
    pub share: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub method: Method,
    pub tolerance: f64,
    pub stop: Stop,
    /// For one job.
    pub time: Duration,
    /// The bytes that the whole process may use.
    pub memory: usize,
}
