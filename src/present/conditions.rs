//! How each variant stands under each of the campaign's regions, and as a factor's range widens.

use crate::{
    analysis::{Segment, Verdict},
    campaign::{Patch, Plan},
    numeric::Interval,
    runner::{Counts, graver},
    store::{Record, Snapshot},
    text,
};

/// The factor that leaves an image as it is.
pub const UNCHANGED: f64 = 1.0;

/// One variant under one region, at all the positions of a sweep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Condition {
    pub images: Counts,
    /// The largest witnessed discrepancy, if any job has ranges.
    pub worst: Option<f64>,
}

impl Condition {
    /// For each of the campaign's regions, one for each variant.
    pub fn table(plan: &Plan, snapshot: &Snapshot) -> Vec<Vec<Self>> {
        let (jobs, variants) = (&snapshot.listing.jobs, plan.variants.len());
        let mut table = vec![vec![Self::default(); variants]; plan.campaign.regions.len()];
        let (spec, mut numbers) = (|region: usize| plan.regions[region].spec, 0..);
        let mut verdicts = Vec::new();
        for group in jobs.chunk_by(|a, b| a.image == b.image && spec(a.region) == spec(b.region)) {
            let row = &mut table[spec(group[0].region)];
            verdicts.resize(variants, Some(Verdict::Pass));
            for (job, number) in group.iter().zip(&mut numbers) {
                let summary = snapshot.records[number].as_ref().and_then(|record| record.summary.as_ref());
                let worst = &mut row[job.variant].worst;
                *worst = summary.map(|summary| summary.witnessed).into_iter().chain(*worst).reduce(f64::max);
                verdicts[job.variant] = graver(verdicts[job.variant], snapshot.verdict(number));
            }
            row.iter_mut().zip(verdicts.drain(..)).for_each(|(cell, verdict)| *cell.images.of(verdict) += 1);
        }
        table
    }

    /// The gravest of its images' verdicts, leaving out those not run.
    pub fn verdict(mut self) -> Option<Verdict> {
        let gravest_first = [Verdict::Fail, Verdict::Error, Verdict::Undecided, Verdict::Pass];
        gravest_first.into_iter().find(|&verdict| *self.images.of(Some(verdict)) > 0)
    }

    /// The share that pass, of the images with results.
    pub fn share(self) -> Option<f64> {
        let judged = self.images.total() - self.images.pending;
        (judged > 0).then(|| self.images.pass as f64 / judged as f64)
    }
}

/// How far each image can be taken along a region of one factor.
pub struct Widening {
    /// Its place in the plan's regions.
    pub region: usize,
    pub factor: String,
    pub range: Interval,
    /// For each variant and each image with a result, the range on which the requirement is proved.
    holds: Vec<Vec<Option<Interval>>>,
}

impl Widening {
    /// One for each region of one factor.
    pub fn of_regions(plan: &Plan, snapshot: &Snapshot) -> Vec<Self> {
        let blank = |(region, patch): (usize, &Patch)| match patch.factors() {
            [(factor, range)] => Some(Self {
                region,
                factor: factor.to_string(),
                range: *range,
                holds: vec![Vec::new(); plan.variants.len()],
            }),
            _ => None,
        };
        let mut regions: Vec<_> = plan.regions.iter().enumerate().map(blank).collect();
        for (number, (job, record)) in snapshot.listing.jobs.iter().zip(&snapshot.records).enumerate() {
            if let (Some(widening), Some(record)) = (&mut regions[job.region], record) {
                widening.holds[job.variant].push(holds(record, snapshot.verdict(number), widening.range));
            }
        }
        regions.into_iter().flatten().collect()
    }

    /// The factor that the ranges widen from.
    pub fn anchor(&self) -> f64 {
        self.range.nearest(UNCHANGED)
    }

    /// The share of a variant's images that are proved to pass on all of a range around the anchor.
    pub fn share(&self, variant: usize, range: Interval) -> Option<f64> {
        let images = &self.holds[variant];
        let passing = images.iter().flatten().filter(|holds| holds.contains(range.low) && holds.contains(range.high));
        (!images.is_empty()).then(|| passing.count() as f64 / images.len() as f64)
    }

    /// Ranges from the anchor alone to the whole region, in even steps, each with its name.
    pub fn steps(&self) -> [(String, Interval); 5] {
        let end = |end: f64, part: f64| end + (1.0 - part) * (self.anchor() - end);
        [0.0, 0.25, 0.5, 0.75, 1.0].map(|part| match part {
            0.0 => (text::short(self.anchor()), Interval::point(self.anchor())),
            _ => {
                let range = Interval::new(end(self.range.low, part), end(self.range.high, part));
                (format!("{}–{}", text::short(range.low), text::short(range.high)), range)
            }
        })
    }
}

/// The part of a factor's `range` on which a job's requirement is proved. A method that makes one
/// pass has no curve, but a job that passes holds throughout.
pub fn holds(record: &Record, verdict: Option<Verdict>, range: Interval) -> Option<Interval> {
    match verdict {
        Some(Verdict::Pass) => Some(range),
        Some(Verdict::Fail | Verdict::Undecided) => record.holds,
        Some(Verdict::Error) | None => None,
    }
}

/// The runs of a curve's segments in which the models were run. A job that stopped early has none
/// further out, where a witnessed 0 would be a made-up number.
pub fn seen_runs(segments: &[Segment]) -> impl Iterator<Item = &[Segment]> {
    segments.split(|segment| segment.witnessed == 0.0 && segment.proved > 0.0).filter(|run| !run.is_empty())
}
