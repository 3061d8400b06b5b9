//! From the file as written to checked settings.

use std::{collections::HashSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::syntax::{self, Either, OneOrMany, Scalar};
use crate::{
    analysis::{Requirement, Settings},
    campaign::{Campaign, Extent, ModelEntry, RegionSpec, Search, Sweep, VariantEntry, document::Document},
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
        let original = document.original(&file)?;
        Ok(Self {
            path: path.into(),
            name,
            output,
            input: file.input.as_ref().map(|input| document.normalisation(input)).transpose()?,
            source: document.source(&file.images)?,
            selection: document.selection(&file.images)?,
            class_names: document.class_names(&file.images)?,
            variants: document.variants(&file, &original)?,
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
    fn amount(&self, key: &str, value: Option<f64>) -> Result<Option<f64>> {
        let name = key.rsplit('.').next().unwrap_or(key);
        let is_valid = value.is_none_or(|value| value >= 0.0 && value.is_finite());
        self.ensure(is_valid, key, format_args!("`{name}` must be a finite number from 0 up"))?;
        Ok(value)
    }

    fn tuple<T: Copy, const N: usize>(&self, key: &str, list: Option<&[T]>, form: &str) -> Result<Option<[T; N]>> {
        list.map(|list| list.try_into().map_err(|_| self.error(key, format_args!("expected {form}")))).transpose()
    }

    fn sample(&self, table: &str, size: Option<usize>, seed: Option<u64>) -> Result<(Option<usize>, u64)> {
        self.ensure(size != Some(0), &format!("{table}.sample"), "a sample needs a size of at least 1")?;
        self.ensure(size.is_some() || seed.is_none(), &format!("{table}.seed"), "`seed` needs a `sample`")?;
        Ok((size, seed.unwrap_or(0)))
    }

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
        let share = self.share("require.share", common.share)?;
        let (mut entries, mut names, mut labels) = (Vec::new(), HashSet::new(), HashSet::new());
        for (index, variant) in file.variant.iter().enumerate() {
            let table = format!("variant.{index}");
            let key = |name: &str| format!("{table}.{name}");
            let models = self.models(&table, &variant.model(), &file.images)?;
            let stem = || models[0].spec.file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let name = self.unique_name(&key("name"), variant.name.clone().unwrap_or_else(stem), &mut names)?;
            let require = Requirement {
                max_discrepancy: self.amount(&key("max_discrepancy"), variant.max_discrepancy)?.or(max_discrepancy),
                same_class: variant.same_class.or(common.same_class).unwrap_or_default(),
                margin: 0.0,
                outputs: variant.outputs.or(common.outputs).unwrap_or_default(),
            };
            let share = self.share(&key("share"), variant.share)?.or(share);
            let has_several = models.len() > 1;
            for mut model in models {
                model.spec.layers = model.spec.layers.or_else(|| original.spec.layers.clone());
                let engine = model.spec.engine.filter(|_| has_several);
                let label = engine.map_or_else(|| name.clone(), |engine| format!("{name} ({engine})"));
                let label = self.unique_name(&key("engine"), label, &mut labels)?;
                entries.push(VariantEntry { name: name.clone(), label, model, require, share });
            }
        }
        Ok(entries)
    }

    fn unique_name(&self, key: &str, name: String, taken: &mut HashSet<String>) -> Result<String> {
        self.ensure(!name.trim().is_empty(), key, "the name is empty")?;
        self.ensure(taken.insert(name.clone()), key, format_args!("`{name}` is there twice; names must differ"))?;
        Ok(name)
    }

    fn regions(&self, regions: &[syntax::Region]) -> Result<Vec<RegionSpec>> {
        self.ensure(!regions.is_empty(), "region", "a campaign needs at least one [[region]]")?;
        let mut names = HashSet::new();
        let checked = regions.iter().enumerate().map(|(index, region)| {
            let key = |name: &str| format!("region.{index}.{name}");
            let name = region.name.clone().unwrap_or_else(|| format!("region{}", index + 1));
            let extent = match (self.amount(&key("radius"), region.radius)?, region.levels) {
                (Some(radius), None) => Extent::Radius(radius),
                (None, Some(levels)) => {
                    Extent::Levels(self.at(&key("levels"), levels.try_into().ok().context("`levels` is at most 255"))?)
                }
                _ => return Err(self.error(&key("levels"), "a region takes either `radius` or `levels`")),
            };
            let sweep = region.sweep.as_ref().map(|sweep| self.sweep(&key("sweep"), sweep)).transpose()?;
            self.ensure(sweep.is_none() || region.at.is_none(), &key("at"), "a swept region takes no `at`")?;
            self.ensure(sweep.is_none() || region.size.is_some(), &key("sweep"), "a swept region needs a `size`")?;
            let size = self.tuple(&key("size"), region.size.as_deref(), "[rows, columns]")?;
            self.ensure(size.is_none_or(|size| !size.contains(&0)), &key("size"), "the region is empty")?;
            let channels = region.channels.as_ref().map(|channels| channels.as_slice().iter().copied().collect());
            self.ensure(channels != Some([].into()), &key("channels"), "the list of channels is empty")?;
            let at = self.tuple(&key("at"), region.at.as_deref(), "[row, column]")?.unwrap_or_default();
            Ok(RegionSpec {
                name: self.unique_name(&key("name"), name, &mut names)?,
                at,
                size,
                channels,
                extent,
                sweep,
            })
        });
        checked.collect()
    }

    fn sweep(&self, table: &str, sweep: &Either<syntax::Everywhere, syntax::Sweep>) -> Result<Sweep> {
        let Either::Nested(sweep) = sweep else { return Ok(Sweep { stride: 1, sample: None, seed: 0 }) };
        self.ensure(sweep.stride != Some(0), &format!("{table}.stride"), "the stride must be at least 1")?;
        let (sample, seed) = self.sample(table, sweep.sample, sweep.seed)?;
        Ok(Sweep { stride: sweep.stride.unwrap_or(1), sample, seed })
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
