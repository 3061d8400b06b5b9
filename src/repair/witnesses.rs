//! The inputs on which an audit found a variant at its worst.

use std::collections::HashSet;

use anyhow::Result;

use crate::{
    analysis::{Agreement, Verdict},
    campaign::Plan,
    present::worst_jobs,
    store::{Reader, Snapshot},
};

pub struct Witness {
    /// Its number in the campaign's source.
    pub image: usize,
    /// In channel, row, column order.
    pub input: Vec<f32>,
}

/// The worst of these jobs on each image that has a result, the worst image first.
pub fn worst_of_each_image(snapshot: &Snapshot, jobs: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let has_witness = |&job: &usize| snapshot.records[job].as_ref().is_some_and(|record| record.summary.is_some());
    let (mut jobs, mut images) =
        (worst_jobs(snapshot, jobs.into_iter().filter(has_witness), usize::MAX), HashSet::new());
    jobs.retain(|&job| images.insert(snapshot.listing.jobs[job].image));
    jobs
}

/// For each job, the input that strays furthest, or else the one that fails it by changing the class.
pub async fn read(plan: &Plan, snapshot: &Snapshot, reader: &mut Reader, jobs: &[usize]) -> Result<Vec<Witness>> {
    let mut witnesses = Vec::new();
    for &number in jobs {
        let Some(outcome) = reader.outcome(number).await? else { continue };
        let job = snapshot.listing.job(number);
        let (require, image) = (plan.variants[job.variant].require, plan.image(job.image)?);
        let is_near = require.max_discrepancy.is_none_or(|limit| outcome.witnessed_discrepancy <= limit);
        let witness = match &outcome.agreement {
            Agreement::Refuted { witness, .. } if is_near && outcome.verdict(&require) == Verdict::Fail => witness,
            _ => &outcome.witness,
        };
        witnesses
            .push(Witness { image: job.image, input: image.region(job.region).witness_input(&image.input, witness) });
    }
    Ok(witnesses)
}
