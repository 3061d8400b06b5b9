//! From the file as written to checked settings.

use std::{collections::HashSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::syntax::{self, Either, OneOrMany, Scalar};
use crate::{
    analysis::{Outputs, Requirement, Settings},
    campaign::{Campaign, ModelEntry, Search, VariantEntry, document::Document},
    dataset::{ClassNames, Framing, Normalisation, Selection, Source},
    graph::Shape,
    import::{LayerList, ModelSpec},
};

const DEFAULT_MEMORY: ByteSize = ByteSize::gib(4);
const LEAST_MEMORY: ByteSize = ByteSize::mib(16);

impl Campaign {
    /// Reads the campaign and its layer lists, but no model or image.
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let file: syntax::File = document.parse()?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let output = match &file.output {
            Some(output) => document.resolve("output", output)?,
            None => path.with_extension(if path.extension().is_some() { "" } else { "audit" }),
        };
        let mut original = document.original(&file)?;
        let variants = document.variants(&file, &original)?;
        if variants.iter().any(|variant| variant.require.outputs == Outputs::Probabilities) {
            original.spec.outputs = Outputs::Probabilities.into();
        }
        Ok(Self {
            path: path.into(),
            name,
            output,
            input: file.input.as_ref().map(|input| document.normalisation(input)).transpose()?,
            source: document.source(&file.images)?,
            selection: document.selection(&file.images)?,
            class_names: document.class_names(&file.images)?,
            variants,
            original,
            regions: document.regions(&file.region)?,
            search: document.search(&file.search)?,
            document,
        })
    }
}

impl LayerList {
    /// Reads a file that holds `layers = [...]`.
    pub fn read_file(path: &Path) -> Result<Self> {
        Ok(Document::read(path)?.parse::<syntax::LayersFile>()?.layers)
    }
}

/// A number of seconds as a limit. `inf` is one that is never reached.
pub fn time_limit(seconds: f64) -> Result<Duration> {
    const FOREVER: f64 = 1e9;
    ensure!(seconds > 0.0, "the seconds must be more than 0");
    Ok(Duration::from_secs_f64(seconds.min(FOREVER)))
}

impl Document {
    fn normalisation(&self, input: &syntax::Input) -> Result<Normalisation> {
        let [mean, std] = [&input.mean, &input.std].map(|numbers| numbers.as_ref().map(Either::as_slice));
        for (name, numbers) in [("mean", mean), ("std", std)] {
            let message = format_args!("missing key `{name}`; for pixels from 0 to 255 as they are, set `raw = true`");
            self.ensure(input.raw || numbers.is_some(), "input", message)?;
        }
        let normalisation = self.at("input", Normalisation::new(mean.unwrap_or(&[0.0]), std.unwrap_or(&[1.0])))?;
        Ok(if input.raw { normalisation.of_raw_pixels() } else { normalisation })
    }

    fn source(&self, images: &syntax::Images) -> Result<Source> {
        let paths = images.source.as_slice().iter().map(|path| self.resolve("images.source", path));
        let shape = self.tuple("images.shape", images.shape.as_deref(), "[channels, rows, columns]")?;
        let [resize, crop] = [&images.resize, &images.crop].map(|sides| sides.as_ref().map(Either::as_slice));
        Ok(Source {
            framing: self.at("images", Framing::new(resize, images.interpolation, crop))?,
            paths: paths.collect::<Result<_>>()?,
            split: images.split,
            shape: shape.map(|[channels, height, width]| Shape::new(channels, height, width)),
            layout: images.layout,
            labels: images.labels.as_ref().map(|path| self.resolve("images.labels", path)).transpose()?,
        })
    }

    fn selection(&self, images: &syntax::Images) -> Result<Selection> {
        let words = |list: &OneOrMany<Scalar>| list.as_slice().iter().map(Scalar::to_string).collect::<Vec<_>>();
        let select = images.select.as_ref().map(|select| words(select).join(","));
        let indices = select.filter(|select| !select.eq_ignore_ascii_case("all")).map(|select| select.parse());
        let classes = images.classes.as_ref().map(words);
        self.ensure(classes != Some(Vec::new()), "images.classes", "the list of classes is empty")?;
        let (sample, seed) = self.sample("images", images.sample, images.seed)?;
        let indices = self.at("images.select", indices.transpose())?;
        Ok(Selection { indices, classes: classes.unwrap_or_default(), sample, seed })
    }

    fn class_names(&self, images: &syntax::Images) -> Result<Option<ClassNames>> {
        const KEY: &str = "images.class_names";
        Ok(match &images.class_names {
            None => None,
            Some(Either::Nested(names)) => Some(ClassNames::listed(names)),
            Some(Either::Plain(set)) if set.replace('-', "").eq_ignore_ascii_case("cifar10") => {
                Some(ClassNames::cifar10())
            }
            Some(Either::Plain(path)) => {
                let names = ClassNames::read(&self.resolve(KEY, path)?);
                Some(self.at(KEY, names.context("expected a list of names, \"cifar10\", or a text file of names"))?)
            }
        })
    }

    /// One entry for each engine that the table lists.
    fn models(&self, table: &str, model: &syntax::Model, images: &syntax::Images) -> Result<Vec<ModelEntry>> {
        let key = |name: &str| format!("{table}.{name}");
        let layers = match model.layers {
            None => None,
            Some(Either::Nested(list)) => Some(list.clone()),
            Some(Either::Plain(path)) => {
                Some(self.at(&key("layers"), LayerList::read_file(&self.resolve(&key("layers"), path)?))?)
            }
        };
        let spec = ModelSpec {
            file: self.resolve(&key("file"), model.file)?,
            layers,
            key: model.key.map(String::from),
            activation_range: self.tuple(&key("activation_range"), model.activation_range, "[lowest, highest]")?,
            ..ModelSpec::default()
        };
        let entry = ModelEntry {
            spec,
            allow_chance: model.allow_chance || images.allow_chance,
            recorded: model.recorded.map(|path| self.resolve(&key("recorded"), path)).transpose()?,
            recorded_tolerance: self.amount(&key("recorded_tolerance"), model.recorded_tolerance)?,
            table: table.into(),
        };
        let is_idle = entry.recorded.is_none() && entry.recorded_tolerance.is_some();
        self.ensure(!is_idle, &key("recorded_tolerance"), "`recorded_tolerance` needs `recorded`")?;
        let Some(engines) = model.engines else { return Ok(vec![entry]) };
        self.ensure(!engines.is_empty(), &key("engine"), "the list of engines is empty")?;
        let is_clear = engines.len() == 1 || entry.recorded.is_none();
        self.ensure(is_clear, &key("recorded"), "recorded outputs come from one engine; give it a variant of its own")?;
        let under =
            |&engine| ModelEntry { spec: ModelSpec { engine: Some(engine), ..entry.spec.clone() }, ..entry.clone() };
        Ok(engines.iter().map(under).collect())
    }

    fn original(&self, file: &syntax::File) -> Result<ModelEntry> {
        let mut entries = self.models("original", &file.original.model(), &file.images)?;
        self.ensure(entries.len() == 1, "original.engine", "the original takes one engine")?;
        Ok(entries.remove(0))
    }

    fn share(&self, key: &str, share: Option<f64>) -> Result<Option<f64>> {
        let is_valid = share.is_none_or(|share| share > 0.0 && share <= 1.0);
        self.ensure(is_valid, key, "`share` must be above 0 and at most 1; for 99% write 0.99")?;
        Ok(share)
    }

    fn variants(&self, file: &syntax::File, original: &ModelEntry) -> Result<Vec<VariantEntry>> {
        self.ensure(!file.variant.is_empty(), "variant", "a campaign needs at least one [[variant]]")?;
        let common = &file.require;
        let max_discrepancy = self.amount("require.max_discrepancy", common.max_discrepancy)?;
        let margin = self.amount("require.margin", common.margin)?;
        let asks_for_classes = file.variant.iter().any(|variant| variant.same_class.is_some());
        let share = self.share("require.share", common.share)?;
        let (mut entries, mut names, mut labels) = (Vec::new(), HashSet::new(), HashSet::new());
        for (index, variant) in file.variant.iter().enumerate() {
            let table = format!("variant.{index}");
            let key = |name: &str| format!("{table}.{name}");
            let models = self.models(&table, &variant.model(), &file.images)?;
            let stem = || models[0].spec.file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let name = self.unique_name(&key("name"), variant.name.clone().unwrap_or_else(stem), &mut names)?;
            let same_class = variant.same_class.or(common.same_class);
            let margin = self.amount(&key("margin"), variant.margin)?.or(margin);
            let place = if variant.margin.is_some() { key("margin") } else { "require.margin".into() };
            let is_idle = same_class.is_none() && margin.is_some() && (variant.margin.is_some() || !asks_for_classes);
            self.ensure(!is_idle, &place, "`margin` needs `same_class = true`")?;
            let require = Requirement {
                max_discrepancy: self.amount(&key("max_discrepancy"), variant.max_discrepancy)?.or(max_discrepancy),
                same_class: same_class.unwrap_or_default(),
                margin: margin.filter(|_| same_class == Some(true)).map_or(0.0, f64::abs),
                outputs: variant.outputs.or(common.outputs).unwrap_or_default(),
            };
            let share = self.share(&key("share"), variant.share)?.or(share);
            let has_several = models.len() > 1;
            for mut model in models {
                model.spec.layers = model.spec.layers.or_else(|| original.spec.layers.clone());
                model.spec.outputs = require.outputs.into();
                let engine = model.spec.engine.filter(|_| has_several);
                let label = engine.map_or_else(|| name.clone(), |engine| format!("{name} ({engine})"));
                let label = self.unique_name(&key("engine"), label, &mut labels)?;
                entries.push(VariantEntry { name: name.clone(), label, model, require, share });
            }
        }
        Ok(entries)
    }

    fn search(&self, search: &syntax::Search) -> Result<Search> {
        let defaults = Settings::default();
        let memory = search.memory.as_ref().map_or(Some(DEFAULT_MEMORY), |memory| memory.trim().parse().ok());
        let memory = memory.filter(|&memory| memory >= LEAST_MEMORY).ok_or_else(|| {
            self.error("search.memory", format_args!("expected a size such as \"4 GiB\", of at least {LEAST_MEMORY}"))
        })?;
        Ok(Search {
            method: search.method.unwrap_or(defaults.method),
            tolerance: self.amount("search.tolerance", search.tolerance)?.unwrap_or(defaults.tolerance),
            stop: search.stop.unwrap_or(defaults.stop),
            time: self.at("search.seconds", search.seconds.map_or(Ok(defaults.time), time_limit))?,
            memory: memory.as_u64().try_into().unwrap_or(usize::MAX),
        })
    }
}
