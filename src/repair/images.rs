//! The images that a repair is fitted on, and those that it is tested on. Neither are audited.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::{
    campaign::Plan,
    dataset::{Dataset, Indices, Source, seeded_sample},
};

/// Unless the user names them, so many images are held out, or one in so many if there are few.
const MOST_HELD_OUT: usize = 500;
const ONE_HELD_OUT_IN: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct ImageChoice {
    /// Files or folders in place of the campaign's source.
    pub source: Vec<PathBuf>,
    /// The images to choose from for the fit.
    pub select: Option<Indices>,
    pub hold_out: Option<Indices>,
    /// The most images to fit on.
    pub count: usize,
}

pub struct Images<'a> {
    plan: &'a Plan,
    named: Option<Dataset>,
    pub calibration: Vec<usize>,
    pub held_out: Vec<usize>,
    /// The audited images that the calibration holds, by their number in the campaign's source.
    pub audited: Vec<usize>,
}

/// A hash of an image's pixels, which is the same whatever file holds them.
type Fingerprint = [u8; 32];

impl<'a> Images<'a> {
    /// Leaves out copies of audited images, unless the user names a source that holds nothing else.
    pub fn choose(plan: &'a Plan, choice: &ImageChoice) -> Result<Self> {
        let named = (!choice.source.is_empty()).then(|| load(plan, &choice.source).context("--source")).transpose()?;
        let dataset = named.as_ref().unwrap_or(&plan.dataset);
        let listed =
            |indices: &Option<Indices>| indices.as_ref().map(|indices| indices.list(dataset.count())).transpose();
        let (select, hold_out) =
            (listed(&choice.select).context("--select")?, listed(&choice.hold_out).context("--hold-out")?);
        let audited: HashMap<_, _> = fingerprints(&plan.dataset, &plan.images)?.into_iter().zip(&plan.images).collect();
        let mut used: HashSet<_> = audited.keys().copied().collect();
        let mut held_out = unused(dataset, hold_out.as_deref().unwrap_or_default(), usize::MAX, &mut used)?;
        ensure!(hold_out.is_none() || !held_out.is_empty(), "the campaign audits every image of --hold-out");

        let mut candidates = seeded_sample(select.unwrap_or_else(|| (0..dataset.count()).collect()), usize::MAX, 0);
        candidates.retain(|image| named.is_some() || plan.images.binary_search(image).is_err());
        let spare = if hold_out.is_some() { 0 } else { MOST_HELD_OUT };
        let mut calibration = unused(dataset, &candidates, choice.count.saturating_add(spare), &mut used)?;
        let spared =
            (calibration.len() / ONE_HELD_OUT_IN).max(calibration.len().saturating_sub(choice.count)).min(spare);
        held_out.extend(calibration.drain(..spared));
        let mut seen = Vec::new();
        if calibration.is_empty() && named.is_some() {
            let copies = fingerprints(dataset, &candidates)?.into_iter().zip(candidates);
            let copies = copies.filter_map(|(print, image)| Some((image, **audited.get(&print)?)));
            (calibration, seen) = copies.take(choice.count).unzip();
        }
        ensure!(
            !calibration.is_empty(),
            "no image is left to calibrate on, as the campaign audits them all. Name other images with --source, or \
             leave some out with `select` or `sample` under [images]"
        );
        Ok(Self { plan, named, calibration, held_out, audited: seen })
    }

    pub fn dataset(&self) -> &Dataset {
        self.named.as_ref().unwrap_or(&self.plan.dataset)
    }

    /// One of the calibration images. Every second one is a random point of one of the campaign's regions around it.
    pub fn example(&self, position: usize) -> Result<Vec<f32>> {
        let (plan, dataset) = (self.plan, self.dataset());
        let (pixels, normalisation) = (dataset.read(self.calibration[position])?, plan.campaign.input.as_ref());
        let input = pixels.input(&normalisation.cloned().unwrap_or_default(), dataset.shape());
        if position.is_multiple_of(2) {
            return Ok(input);
        }
        let patch = &plan.regions[position / 2 % plan.regions.len()];
        let region = patch.around(&input, pixels.bytes(), dataset.shape(), normalisation);
        Ok(region.draw(&input, &mut ChaCha8Rng::seed_from_u64(position as u64)))
    }
}

/// Reads other images as the campaign reads its own.
fn load(plan: &Plan, paths: &[PathBuf]) -> Result<Dataset> {
    let (campaign, shape) = (&plan.campaign, plan.dataset.shape());
    let source = Source { paths: paths.into(), split: None, labels: None, ..campaign.source.clone() };
    let (mut dataset, ()) = source.load()?.fit(|found| {
        ensure!(found == shape, "its images are {found}, but the campaign's are {shape}");
        Ok(())
    })?;
    let kind = |dataset: &Dataset| if dataset.is_8_bit() { "8-bit pixels" } else { "floats" };
    let [ours, theirs] = [&dataset, &plan.dataset].map(kind);
    ensure!(ours == theirs, "its images are {ours}, but the campaign's are {theirs}");
    match &campaign.class_names {
        Some(names) => dataset.name_classes(names)?,
        None => dataset.fit_classes(plan.original.graph.output_count()),
    }
    Ok(dataset)
}

fn fingerprints(dataset: &Dataset, images: &[usize]) -> Result<Vec<Fingerprint>> {
    let fingerprint = |&image: &usize| {
        let pixels = dataset.read(image)?;
        let floats = || pixels.input(&Default::default(), dataset.shape()).into_iter().flat_map(f32::to_le_bytes);
        Ok(pixels.bytes().map_or_else(|| Sha256::digest(floats().collect::<Vec<_>>()), Sha256::digest).into())
    };
    images.par_iter().map(fingerprint).collect()
}

/// The first so many candidates whose pixels are not `used`, which they then are.
fn unused(
    dataset: &Dataset,
    candidates: &[usize],
    count: usize,
    used: &mut HashSet<Fingerprint>,
) -> Result<Vec<usize>> {
    let (mut chosen, mut rest) = (Vec::new(), candidates);
    while let Some(next) = rest.split_off(..rest.len().min(count - chosen.len())).filter(|next| !next.is_empty()) {
        let fresh = fingerprints(dataset, next)?.into_iter().zip(next).filter(|(print, _)| used.insert(*print));
        chosen.extend(fresh.map(|(_, &image)| image));
    }
    Ok(chosen)
}
