//! Weights cut into slices of few bits, whose products with digits are exact.

use super::Filter;
use crate::numeric::{
    multiword::{MOST_QUANTA, level_within, quantum, round_to},
    rounding::inflate,
};

/// The share of an exact sum's range that the first slice may take.
const FIRST_SLICE_SHARE: f64 = 0.25;

/// Slices that add up to a filter.
#[derive(Debug)]
pub struct SlicedFilter {
    /// Their levels rise one by one.
    pub slices: Vec<Slice>,
    /// Bounds the magnitudes of one output channel's weights, added up.
    pub weight_sum: f64,
}

#[derive(Debug)]
pub struct Slice {
    /// Each weight is a multiple of this level's quantum.
    pub level: i32,
    pub filter: Filter<f32>,
    /// For each kernel position and input channel, whether its row has any weight. After the second
    /// slice few have, since only tiny weights reach so far.
    pub has_row: Vec<bool>,
}

impl SlicedFilter {
    /// Gives nothing if a window is so large that its sums would not be exact.
    pub(super) fn of(filter: &Filter<f32>) -> Option<Self> {
        let (width, rows) = (filter.width(), filter.window.taps() * filter.inputs);
        let weights = |row: usize| filter.row(row / filter.inputs, row % filter.inputs);
        let mut sums = vec![0.0; filter.outputs];
        for (first, weights) in (0..rows).map(weights) {
            sums[first..].iter_mut().zip(weights).for_each(|(sum, weight)| *sum += f64::from(weight.abs()));
        }
        let weight_sum = inflate(sums.into_iter().fold(f32::MIN_POSITIVE.into(), f64::max));
        if weight_sum > f64::from(f32::MAX).sqrt() {
            return None;
        }
        let first_level = level_within(weight_sum / (FIRST_SLICE_SHARE * MOST_QUANTA)) - 1;
        let (mut slices, mut quanta, mut rest) = (Vec::<Slice>::new(), vec![0.0; filter.outputs], Vec::new());
        for (row, (first, weights)) in (0..rows).map(weights).enumerate() {
            weights.clone_into(&mut rest);
            for (index, level) in (first_level..).enumerate() {
                if rest.iter().all(|&weight| weight == 0.0) {
                    break;
                }
                if index == slices.len() {
                    let filter = Filter { weights: vec![0.0; filter.weights.len()], ..*filter };
                    slices.push(Slice { level, filter, has_row: vec![false; rows] });
                }
                let (Slice { filter, has_row, .. }, step) = (&mut slices[index], quantum(level));
                for ((part, rest), quanta) in
                    filter.weights[row * width..].iter_mut().zip(&mut rest).zip(&mut quanta[first..])
                {
                    // Both the part and what is left are made of the weight's own bits, so they fit an `f32`.
                    let rounded = round_to((*rest).into(), step);
                    (*part, *rest, *quanta) =
                        (rounded as f32, *rest - rounded as f32, *quanta + rounded.abs() * step.recip());
                }
                has_row[row] = filter.weights[row * width..][..width].iter().any(|&part| part != 0.0);
            }
        }
        quanta.iter().all(|&quanta| quanta <= MOST_QUANTA).then_some(Self { slices, weight_sum })
    }
}
