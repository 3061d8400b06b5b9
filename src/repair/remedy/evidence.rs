//! The witnesses on which a remedy is measured.

use anyhow::Result;

use crate::{
    analysis::Verdict,
    campaign::Plan,
    repair::witnesses::{self, Witness, worst_of_each_image},
    store::{Reader, Snapshot},
};

/// Heuristic: the multiply-adds that one run for each layer and image may take together.
const WORK: usize = 40_000_000_000;
const FEWEST_IMAGES: usize = 4;
const MOST_IMAGES: usize = 100;

pub struct Evidence<'a> {
    pub(super) plan: &'a Plan,
    pub(super) variant: usize,
    /// One for each image, the worst first.
    pub(super) witnesses: Vec<Witness>,
    /// How many of them may break the requirement, under the variant's `share`.
    pub(super) excused: usize,
}

impl<'a> Evidence<'a> {
    /// Takes the worst images, or an even spread of the failing ones where those are too many.
    pub async fn read(plan: &'a Plan, snapshot: &Snapshot, reader: &mut Reader, variant: usize) -> Result<Self> {
        let (model, share) = (&plan.variants[variant].model, plan.variants[variant].share.unwrap_or(1.0));
        let work = model.graph.multiply_adds().saturating_mul(model.storage.layers.len());
        let count = (WORK / work.max(1)).clamp(FEWEST_IMAGES, MOST_IMAGES);
        let all = snapshot.listing.jobs.iter().enumerate().filter(|(_, job)| job.variant == variant);
        let jobs = worst_of_each_image(snapshot, all.map(|(number, _)| number));
        let failing = jobs.partition_point(|&job| snapshot.verdict(job) == Some(Verdict::Fail)).max(count);
        let jobs: Vec<_> = (0..count).filter_map(|place| jobs.get(place * failing / count).copied()).collect();
        let images = snapshot.listing.images.len();
        let excused = (images - (share * images as f64).ceil() as usize) * count / failing;
        Ok(Self { plan, variant, witnesses: witnesses::read(plan, snapshot, reader, &jobs).await?, excused })
    }
}
