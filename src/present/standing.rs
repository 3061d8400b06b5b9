//! How each variant stands, and which jobs are the worst.

use crate::{
    analysis::Verdict,
    runner::{Tally, graver},
    store::Snapshot,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub tally: Tally,
    /// The jobs that have ranges. The rest of the fields cover only those.
    pub measured: usize,
    pub worst_witnessed: f64,
    pub worst_proved: f64,
    pub worst_allowance: f64,
    /// The largest discrepancy on an image alone.
    pub worst_on_image: f64,
    /// Jobs whose witnessed discrepancy has an evaluation error with no useful bound.
    pub doubtful: usize,
    /// Jobs with an input on which the models give different classes.
    pub class_changes: usize,
    /// Jobs with neither such an input nor a proof that there is none.
    pub class_unknown: usize,
}

impl Standing {
    /// One for each variant of the listing.
    pub fn of_variants(snapshot: &Snapshot) -> Vec<Self> {
        let tallies = Tally::of_variants(snapshot).into_iter();
        let mut standings: Vec<_> = tallies.map(|tally| Self { tally, ..Self::default() }).collect();
        for (job, record) in snapshot.listing.jobs.iter().zip(&snapshot.records) {
            let Some(summary) = record.as_ref().and_then(|record| record.summary.as_ref()) else { continue };
            let standing = &mut standings[job.variant];
            standing.measured += 1;
            standing.worst_witnessed = standing.worst_witnessed.max(summary.witnessed);
            standing.worst_proved = standing.worst_proved.max(summary.proved);
            standing.worst_allowance = standing.worst_allowance.max(summary.allowance);
            standing.worst_on_image = standing.worst_on_image.max(summary.on_image);
            standing.doubtful += usize::from(summary.witness_error > 0.0);
            standing.class_changes += usize::from(summary.same_class == Some(false));
            standing.class_unknown += usize::from(summary.same_class.is_none());
        }
        standings
    }
}

/// One variant on one image, over all regions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageStanding {
    pub verdict: Option<Verdict>,
    /// The largest witnessed discrepancy. Absent if no job has ranges.
    pub witnessed: Option<f64>,
    /// The lowest threshold that all its jobs meet. Absent until each has a result.
    pub threshold_met: Option<f64>,
}

impl ImageStanding {
    /// For each variant, one for each image.
    pub fn of_variants(snapshot: &Snapshot) -> Vec<Vec<Self>> {
        let listing = &snapshot.listing;
        let (mut standings, mut last_image) = (vec![Vec::new(); listing.variants.len()], None);
        for (number, job) in listing.jobs.iter().enumerate() {
            if last_image != Some(job.image) {
                last_image = Some(job.image);
                let untried = Self { verdict: Some(Verdict::Pass), witnessed: None, threshold_met: Some(0.0) };
                standings.iter_mut().for_each(|images| images.push(untried));
            }
            let (Some(standing), record) = (standings[job.variant].last_mut(), &snapshot.records[number]) else {
                continue;
            };
            let summary = record.as_ref().and_then(|record| record.summary.as_ref());
            let met = record.as_ref().map(|record| match (&record.error, summary) {
                (None, Some(summary)) => summary.proved_with_allowance(),
                _ => f64::INFINITY,
            });
            *standing = Self {
                verdict: graver(standing.verdict, snapshot.verdict(number)),
                witnessed: summary
                    .map(|summary| summary.witnessed)
                    .into_iter()
                    .chain(standing.witnessed)
                    .reduce(f64::max),
                threshold_met: standing.threshold_met.zip(met).map(|(so_far, met)| so_far.max(met)),
            };
        }
        standings
    }
}

/// The percentages of images for which [`thresholds_met`] gives a threshold.
pub const PERCENTAGES: [usize; 3] = [100, 99, 95];

/// The lowest thresholds that a variant is proved to meet, allowance included, on each of the
/// [`PERCENTAGES`] of its images with all their results. None if there is no such image.
pub fn thresholds_met(images: &[ImageStanding]) -> Option<[f64; 3]> {
    let mut met: Vec<_> = images.iter().filter_map(|image| image.threshold_met).collect();
    let count = met.len();
    let threshold = |percent: usize| *met.select_nth_unstable_by((percent * count).div_ceil(100) - 1, f64::total_cmp).1;
    (count > 0).then(|| PERCENTAGES.map(threshold))
}

/// Up to `count` of these jobs: failures, errors, undecided jobs, passes and last those not run,
/// and of each kind the largest witnessed discrepancy first.
pub fn worst_jobs(snapshot: &Snapshot, jobs: impl IntoIterator<Item = usize>, count: usize) -> Vec<usize> {
    let place = |job: usize| {
        let kind = match snapshot.verdict(job) {
            Some(Verdict::Fail) => 0u8,
            Some(Verdict::Error) => 1,
            Some(Verdict::Undecided) => 2,
            Some(Verdict::Pass) => 3,
            None => 4,
        };
        let summary = snapshot.records[job].as_ref().and_then(|record| record.summary.as_ref());
        // The bits of a float that is not negative are in its own order.
        (kind, !summary.map_or(0, |summary| summary.witnessed.abs().to_bits()), job)
    };
    let mut places: Vec<_> = jobs.into_iter().map(place).collect();
    if count < places.len() {
        places.select_nth_unstable(count);
        places.truncate(count);
    }
    places.sort_unstable();
    places.into_iter().map(|(_, _, job)| job).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_met_on_at_least_its_share_of_the_images() {
        let thresholds = |count: u32| {
            let image = |met| ImageStanding { verdict: None, witnessed: None, threshold_met: met };
            let images = (1..=count).rev().map(|met| image(Some(met.into()))).chain([image(None)]);
            thresholds_met(&images.collect::<Vec<_>>())
        };
        assert_eq!([0, 1, 24].map(thresholds), [None, Some([1.0; 3]), Some([24.0, 24.0, 23.0])]);
        assert_eq!(thresholds(200), Some([200.0, 198.0, 190.0]));
    }
}
