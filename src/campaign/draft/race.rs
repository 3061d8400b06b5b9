//! Finds which of several readings of a model scores best, on as few labelled images as will tell.

use std::cmp::Reverse;

use anyhow::Result;

use crate::{
    campaign::{Accuracy, Sample, top_classes},
    dataset::{Dataset, Normalisation},
    graph::Graph,
};

/// How many images the entrants have seen after each round.
const ROUNDS: &[usize] = &[12, 25, 50, 100, 200, 400];
/// A photo costs a hundred times as much, and its many classes tell the entrants apart sooner.
const ROUNDS_ON_PHOTOS: &[usize] = &[6, 12, 25];
/// The winner goes on to this many, so that its accuracy is worth quoting. Where the race ends on
/// fewer, a small lead is luck, and the earliest entrant that is not beaten wins.
const FEWEST_IMAGES: usize = 100;
/// An entrant drops out when its loss is this many standard errors above the leader's.
const MARGIN: f64 = 2.5;

#[derive(Clone, Copy)]
pub(super) struct Score {
    /// Its position among the entrants.
    pub entrant: usize,
    /// On the images that it saw before it dropped out.
    pub accuracy: Accuracy,
    mean_loss: f64,
}

/// Every entrant's score, best first. Entrants come likeliest first. The dataset must be labelled.
pub(super) fn race<'a>(
    dataset: &Dataset,
    entrants: impl Iterator<Item = (&'a Graph, &'a Normalisation)>,
) -> Result<Vec<Score>> {
    let rounds = if dataset.holds_photos() { ROUNDS_ON_PHOTOS } else { ROUNDS };
    let sample = Sample::new(dataset, rounds[rounds.len() - 1]);
    let labels = sample.labels().expect("the images have labels");
    let mut running: Vec<_> = entrants.enumerate().map(|(entrant, reading)| (entrant, reading, Vec::new())).collect();
    let (mut scores, mut seen) = (vec![None; running.len()], 0);
    for end in rounds.iter().map(|&end| end.min(labels.len())) {
        if end == seen || (running.len() == 1 && seen >= FEWEST_IMAGES) {
            break;
        }
        let mut losses = Vec::new();
        for (entrant, (graph, normalisation), outputs) in &mut running {
            outputs.extend(sample.part(seen..end).outputs(graph, normalisation)?);
            let (accuracy, own) =
                (Accuracy::between(&top_classes(outputs), &labels), calibrated_losses(outputs, &labels));
            scores[*entrant] = Some(Score { entrant: *entrant, accuracy, mean_loss: mean(&own) });
            losses.push(own);
        }
        let leader = losses.iter().min_by(|a, b| mean(a).total_cmp(&mean(b))).expect("there is an entrant");
        let mut stays = losses.iter().map(|own| !is_beaten(own, leader));
        running.retain(|_| stays.next() == Some(true));
        seen = end;
    }
    let mut scores: Vec<Score> = scores.into_iter().flatten().collect();
    scores.sort_by(|a, b| a.mean_loss.total_cmp(&b.mean_loss));
    scores.sort_by_key(|score| Reverse(score.accuracy.total));
    if seen < FEWEST_IMAGES {
        scores.sort_by_key(|score| score.entrant != running[0].0);
    }
    Ok(scores)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// A paired test, since both saw the same images.
fn is_beaten(own: &[f64], leader: &[f64]) -> bool {
    let excess: Vec<f64> = own.iter().zip(leader).map(|(own, leader)| own - leader).collect();
    let middle = mean(&excess);
    let spread = excess.iter().map(|excess| (excess - middle).powi(2)).sum::<f64>().sqrt();
    middle > MARGIN * spread / excess.len() as f64
}

/// Each image's cross-entropy at the temperature that is best overall. It tells close entrants
/// apart on far fewer images than accuracy does, and rewards none for merely scaling the logits.
fn calibrated_losses(outputs: &[Vec<f64>], labels: &[usize]) -> Vec<f64> {
    let spread = |logits: &Vec<f64>| logits.iter().fold(0.0, |spread, logit| (logit - logits[0]).abs().max(spread));
    let (scale, guessing) = (mean(&outputs.iter().map(spread).collect::<Vec<_>>()), (outputs[0].len() as f64).ln());
    let losses_at = |temperature: f64| {
        let loss = |(logits, &label): (&Vec<f64>, &usize)| match logits.get(label) {
            Some(right) => logits.iter().map(|logit| ((logit - right) / temperature).exp()).sum::<f64>().ln(),
            None => guessing,
        };
        outputs.iter().zip(labels).map(loss).collect::<Vec<f64>>()
    };
    let trials = (-48..16).map(|step| losses_at(scale * (f64::from(step) / 8.0).exp2()));
    trials.fold(vec![guessing; outputs.len()], |best, trial| if mean(&trial) < mean(&best) { trial } else { best })
}
