//! The variants in the order in which one would ship them.

use crate::{
    analysis::Verdict,
    campaign::{Accuracy, Plan},
    present::{CompressedSizes, ImageStanding, Standing, statistics::median},
    store::{Snapshot, Summary},
};

pub struct Ranked {
    /// Its place in the plan.
    pub variant: usize,
    pub standing: Standing,
    /// Its jobs that have ranges, in the campaign's order.
    pub jobs: Vec<usize>,
    /// Of those jobs' witnessed discrepancies.
    pub median: Option<f64>,
    pub images: Vec<ImageStanding>,
    pub accuracy: Accuracy,
    pub compressed_bytes: u64,
}

impl Ranked {
    pub fn verdict(&self) -> Verdict {
        self.standing.tally.verdict()
    }
}

/// Those that pass come first, smallest first. The others follow by how near they come to passing.
pub fn rank(plan: &Plan, snapshot: &Snapshot, compressed: &CompressedSizes) -> Vec<Ranked> {
    let listing = &snapshot.listing;
    let mut jobs = vec![Vec::new(); plan.variants.len()];
    measured(snapshot).for_each(|job| jobs[listing.jobs[job].variant].push(job));
    let entry = |(variant, ((standing, images), jobs)): (usize, (_, Vec<usize>))| {
        let witnessed = |job: &usize| summary(snapshot, *job).map_or(0.0, |summary| summary.witnessed);
        let median = (!jobs.is_empty()).then(|| median(&sorted(jobs.iter().map(witnessed))));
        let accuracy = accuracy(snapshot, jobs.iter().copied(), |summary| summary.variant_class);
        Ranked { variant, standing, jobs, median, images, accuracy, compressed_bytes: compressed.variants[variant] }
    };
    let standings = Standing::of_variants(snapshot).into_iter().zip(ImageStanding::of_variants(snapshot));
    let mut ranked: Vec<Ranked> = standings.zip(jobs).enumerate().map(entry).collect();
    ranked.sort_by_key(|entry| {
        let (images, bytes) = (entry.standing.tally.images, plan.variants[entry.variant].model.file_bytes);
        let order = match entry.verdict() {
            Verdict::Pass => (0, bytes, entry.compressed_bytes),
            Verdict::Undecided => (1, (images.total() - images.pass) as u64, 0),
            Verdict::Error => (2, images.error as u64, 0),
            Verdict::Fail => (3, images.fail as u64, 0),
        };
        (order, entry.standing.worst_witnessed.abs().to_bits())
    });
    ranked
}

/// On the labelled images that have a result.
pub fn original_accuracy(snapshot: &Snapshot) -> Accuracy {
    accuracy(snapshot, measured(snapshot), |summary| summary.original_class)
}

fn summary(snapshot: &Snapshot, job: usize) -> Option<&Summary> {
    snapshot.records[job].as_ref()?.summary.as_ref()
}

fn measured(snapshot: &Snapshot) -> impl Iterator<Item = usize> {
    (0..snapshot.records.len()).filter(|&job| summary(snapshot, job).is_some())
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// Counts each image once. `jobs` are in the campaign's order.
fn accuracy(snapshot: &Snapshot, jobs: impl Iterator<Item = usize>, class: fn(&Summary) -> usize) -> Accuracy {
    let (listing, mut accuracy, mut last) = (&snapshot.listing, Accuracy::default(), None);
    for job in jobs {
        let image = listing.jobs[job].image;
        if let Some(label) = listing.images[image].label.filter(|_| last.replace(image) != Some(image)) {
            accuracy.total += 1;
            accuracy.right += usize::from(summary(snapshot, job).map(class) == Some(label));
        }
    }
    accuracy
}
