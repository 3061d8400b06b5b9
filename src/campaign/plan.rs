//! A campaign with its models and images in memory.

use std::{collections::HashSet, iter, sync::Arc};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::{Campaign, ModelEntry, Patch, Search, share_input_order};
use crate::{
    analysis::{Outputs, Requirement, Settings},
    dataset::{Dataset, Layout, Normalisation},
    graph::Shape,
    import::{self, Engine, Model, ModelSpec},
    numeric::device::Device,
    text,
};

/// The most jobs in one campaign.
const MOST_JOBS: usize = 50_000_000;

pub struct Plan {
    pub campaign: Campaign,
    /// The whole source, selected or not.
    pub dataset: Dataset,
    /// The selected images' indices in the dataset, in rising order.
    pub images: Vec<usize>,
    /// The digest of each selected image.
    pub(super) digests: Vec<[u8; 32]>,
    pub regions: Vec<Patch>,
    pub original: Model,
    /// In the order of [`Campaign::variants`].
    pub variants: Vec<Variant>,
}

/// A variant under one engine.
pub struct Variant {
    pub name: String,
    /// The name, with the engine where the variant lists several. No two are the same.
    pub label: String,
    pub model: Model,
    pub require: Requirement,
    /// The share of images that must pass, if not all.
    pub share: Option<f64>,
}

impl Variant {
    pub fn engine(&self) -> Option<Engine> {
        self.model.arithmetic.engine()
    }
}

/// Indices into the dataset, [`Plan::regions`] and [`Plan::variants`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Job {
    pub image: usize,
    pub region: usize,
    pub variant: usize,
}

impl Plan {
    /// Reads the images and the models, and refuses whatever does not fit together.
    pub fn load(campaign: Campaign) -> Result<Self> {
        let document = &campaign.document;
        let dataset = document.at("images.source", campaign.source.load())?;
        let (mut dataset, mut models) = dataset.fit(|shape| campaign.load_models(shape))?;
        let original = models.remove(0);
        let outputs = original.graph.output_count();
        match &campaign.class_names {
            Some(names) => {
                let message = format_args!("there are {} names for the model's {outputs} outputs", names.count());
                document.ensure(names.count() == outputs || outputs == 1, "images.class_names", message)?;
                document.at("images.class_names", dataset.name_classes(names))?;
            }
            None => dataset.fit_classes(outputs),
        }
        campaign.check_normalisation(&dataset)?;
        let images = document.at("images.select", campaign.selection.apply(&dataset))?;
        let regions = campaign.place_regions(&dataset, &images)?;
        let variants = campaign.pair_variants(&original, models)?;
        let jobs = images.len().saturating_mul(regions.len()).saturating_mul(variants.len());
        let [count, limit] = [jobs, MOST_JOBS].map(text::count);
        document.ensure(jobs <= MOST_JOBS, "images", format_args!("that makes {count} jobs; the limit is {limit}"))?;
        let digests = document.at("images.source", try_each(images.iter(), |&image| dataset.digest(image)))?;
        Ok(Self { campaign, dataset, images, digests, regions, original, variants })
    }

    /// Lets large work on every model go to `device`.
    pub fn place_on(&self, device: &Arc<Device>) {
        self.models().for_each(|(.., model)| model.graph.place_on(device));
    }

    /// The original and then each variant, with how messages name it.
    pub(super) fn models(&self) -> impl Iterator<Item = (String, &ModelEntry, &Model)> {
        let models = iter::once(&self.original).chain(self.variants.iter().map(|variant| &variant.model));
        self.campaign.entries().zip(models).map(|((name, entry), model)| (name, entry, model))
    }

    pub fn jobs_per_image(&self) -> usize {
        self.regions.len() * self.variants.len()
    }

    pub fn job_count(&self) -> usize {
        self.images.len() * self.jobs_per_image()
    }

    /// Jobs are numbered in the order image, region, variant: the variant moves fastest.
    pub fn job(&self, number: usize) -> Job {
        Job {
            image: self.images[number / self.jobs_per_image()],
            region: number / self.variants.len() % self.regions.len(),
            variant: number % self.variants.len(),
        }
    }

    /// A job's number, if its image is selected.
    pub fn number(&self, job: Job) -> Option<usize> {
        let position = self.images.binary_search(&job.image).ok()?;
        Some((position * self.regions.len() + job.region) * self.variants.len() + job.variant)
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = Job> {
        (0..self.job_count()).map(|number| self.job(number))
    }

    /// Its `memory` is that of the whole process, which the caller shares out.
    pub fn settings(&self, variant: usize) -> Settings {
        let Search { method, tolerance, stop, time, memory } = self.campaign.search;
        Settings { require: self.variants[variant].require, method, tolerance, stop, time, memory }
    }

    /// The name of one of the models' outputs, or its number where the classes are not the outputs.
    pub fn class_name(&self, output: usize) -> String {
        let is_named = self.dataset.class_names().len() == self.original.graph.output_count();
        if is_named { self.dataset.class_name(output) } else { output.to_string() }
    }

    /// The name of an image's class, if it has a label.
    pub fn label_name(&self, image: usize) -> Option<String> {
        self.dataset.label(image).map(|label| self.dataset.class_name(label))
    }
}

impl Campaign {
    fn entries(&self) -> impl Iterator<Item = (String, &ModelEntry)> {
        let variants = self.variants.iter().map(|variant| (format!("the variant `{}`", variant.label), &variant.model));
        iter::once(("the original".into(), &self.original)).chain(variants)
    }

    /// The original and then each variant.
    fn load_models(&self, input: Shape) -> Result<Vec<Model>> {
        let load = |(name, entry): (String, &ModelEntry), input| {
            let model = import::load(&ModelSpec { input: Some(input), ..entry.spec.clone() }).context(name);
            self.document.at(&format!("{}.file", entry.table), model)
        };
        // Flat rows also fit an original that takes an image, whose shape the variants must then share.
        let input = match self.entries().next().filter(|_| input.pixels() == 1) {
            Some(original) => load(original, input)?.graph.input_shape(),
            None => input,
        };
        let mut models = try_each(self.entries(), |entry| load(entry, input))?;
        let specs: Vec<_> = self.entries().map(|(_, entry)| entry.spec.clone()).collect();
        self.document.at("original.file", share_input_order(&mut models, &specs))?;
        Ok(models)
    }

    fn check_normalisation(&self, dataset: &Dataset) -> Result<()> {
        match &self.input {
            Some(input) => self.document.at("input", input.check_fits(dataset.shape())),
            None => self.document.ensure(
                !dataset.is_8_bit(),
                "images.source",
                "8-bit images need an [input] table with the `mean` and `std` that the models were trained with; \
                 for pixels from 0 to 1 these are 0 and 1, and for pixels from 0 to 255 it is `raw = true`",
            ),
        }
    }

    fn place_regions(&self, dataset: &Dataset, images: &[usize]) -> Result<Vec<Patch>> {
        let (mut patches, mut names) = (Vec::new(), HashSet::new());
        for (index, region) in self.regions.iter().enumerate() {
            let table = format!("region.{index}");
            let key = format!("{table}.{}", region.extent.key());
            self.document.at(&key, region.extent.check_fits(dataset, self.input.as_ref()))?;
            if let (true, Some(input)) = (region.extent.needs_pixels() && !dataset.is_8_bit(), &self.input) {
                self.document.at(&key, check_valid_pixels(dataset, images, input))?;
            }
            let layout = self.source.layout.unwrap_or(Layout::Chw);
            let placed = self.document.at(&table, region.place(index, dataset.shape(), layout))?;
            for patch in placed {
                let message = format_args!("`{}` is there twice; names must differ", patch.name);
                self.document.ensure(names.insert(patch.name.clone()), &table, message)?;
                patches.push(patch);
            }
        }
        Ok(patches)
    }

    fn pair_variants(&self, original: &Model, models: Vec<Model>) -> Result<Vec<Variant>> {
        let paired = self.variants.iter().zip(models).map(|(entry, model)| {
            let (name, table) = (&entry.name, &entry.model.table);
            let fits = original.check_comparable(&model).with_context(|| format!("the variant `{name}`"));
            self.document.at(&format!("{table}.file"), fits)?;
            self.document.ensure(
                entry.require.outputs == Outputs::Probabilities || !original.graph.gives_probabilities(),
                &format!("{table}.outputs"),
                "the original ends in a quantized softmax, so all variants must compare the same `outputs`",
            )?;
            self.document.ensure(
                entry.require.margin == 0.0 || !original.graph.gives_probabilities(),
                "require.margin",
                "a `margin` is in logits, but the original ends in a quantized softmax: leave out `outputs`",
            )?;
            for graph in [&original.graph, &model.graph] {
                self.document.at("search.method", self.search.method.check(graph, entry.require.outputs))?;
            }
            self.document.ensure(
                entry.label == *name || model.arithmetic.engine().is_some(),
                &format!("{table}.engine"),
                format_args!("the variant `{name}` lists several engines, but its activations are not quantized"),
            )?;
            let (require, share) = (entry.require, entry.share);
            Ok(Variant { name: name.clone(), label: entry.label.clone(), model, require, share })
        });
        paired.collect()
    }
}

/// Float images must be what the normalisation makes of pixels. Otherwise a factor of 1 would clip them into other images.
fn check_valid_pixels(dataset: &Dataset, images: &[usize], normalisation: &Normalisation) -> Result<()> {
    /// As a share of the way from black to white: far above float32's rounding, and far below a level.
    const SLACK: f64 = 1e-5;
    for &image in images {
        for (channel, plane) in dataset.input(image, normalisation)?.chunks(dataset.shape().pixels()).enumerate() {
            let valid = normalisation.valid(channel);
            if let Some(value) = plane.iter().find(|&&value| !valid.widen(SLACK * valid.width()).contains(value.into()))
            {
                let [black, white] = [valid.low, valid.high].map(text::short);
                bail!("image {image} holds {value}, but under [input] black is {black} and white is {white}");
            }
        }
    }
    Ok(())
}

/// Works in parallel. Of several errors it always gives the first, which rayon alone would not.
pub(super) fn try_each<T: Send, U: Send>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    items.collect::<Vec<_>>().into_par_iter().map(&work).collect::<Vec<_>>().into_iter().collect()
}
