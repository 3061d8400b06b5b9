//! Fits one layer, so that on the inputs which the repaired layers give it, it gives the original's pre-activations.

use anyhow::Result;
use rayon::prelude::*;

use super::{
    allowed::Allowed,
    least_squares::{Observations, Unknowns, solve},
};
use crate::repair::{
    layers::{Layer, Run, Spots, push_window},
    workshop::Workshop,
};

/// Heuristic: a layer is fitted on so many windows for each value that one holds, and on at least so many.
const WINDOWS_A_VALUE: usize = 8;
const FEWEST_WINDOWS: usize = 24_000;
/// Heuristic: the most numbers in a layer's windows, and in its targets, which are all held at once.
const MOST_INPUTS: usize = 24_000_000;
const MOST_TARGETS: usize = 4_000_000;

/// What of a layer can be written.
pub struct Freedom {
    /// None if the weights must stay.
    pub weights: Option<Allowed>,
    pub has_bias: bool,
}

pub struct Fit {
    /// Laid out as the layer's own, and in its units.
    pub weights: Vec<f32>,
    /// What to add to each channel's sum.
    pub bias: Vec<f64>,
}

/// The windows to fit a layer on, from so many examples, if memory has room for so many inputs and targets.
pub fn spots_wanted(layer: &Layer, examples: usize, [inputs, targets]: [usize; 2]) -> Spots {
    let wanted = (WINDOWS_A_VALUE * layer.window_len()).max(FEWEST_WINDOWS);
    let room = (inputs.min(MOST_INPUTS) / layer.window_len()).min(targets.min(MOST_TARGETS) / layer.filter.outputs);
    Spots::about(wanted.min(room).max(1), examples, layer.node().shape)
}

/// `targets` has a row of channels for each spot, and `runs` have reached the layer. `prior` has the
/// original's weights, if they line up. Zeros stay, and so do channels that pruning has removed.
pub fn fit_layer(
    layer: &Layer,
    freedom: &Freedom,
    prior: Option<Vec<f32>>,
    (runs, example_weights, spots): (&[Run], &[f32], Spots),
    targets: &[f32],
    workshop: &Workshop,
) -> Result<Fit> {
    let (filter, is_live) = (layer.filter, layer.live_channels());
    let (width, depth) = (filter.width(), filter.depth());
    let mut is_free = Vec::with_capacity(filter.weights.len());
    for (row, weights) in filter.weights.chunks(width).enumerate() {
        let is_open = |(&weight, &is_live): (&f32, &bool)| weight != 0.0 && is_live && freedom.weights.is_some();
        is_free.extend(weights.iter().zip(&is_live[layer.first_channel(row)..]).map(is_open));
    }
    let mut prior = prior.unwrap_or_else(|| filter.weights.clone());
    for ((prior, &own), &is_free) in prior.iter_mut().zip(&filter.weights).zip(&is_free) {
        *prior = if is_free { *prior } else { own };
    }
    let held = Allowed::Grid { steps_and_zeros: Vec::new(), codes: [0.0; 2] };
    let allowed = freedom.weights.as_ref().unwrap_or(&held);
    let unknowns =
        Unknowns { width, starts: [&filter.weights, &prior], is_free: &is_free, allowed, has_bias: freedom.has_bias };
    let pixels: Vec<_> = (0..spots.examples).map(|example| spots.of(example, layer.node().shape)).collect();
    let weights: Vec<_> =
        example_weights[..spots.examples].iter().flat_map(|&weight| vec![weight; spots.pixels]).collect();
    let of_group = |group: usize| {
        let rows_of_tap = |tap: usize| (tap * filter.inputs + group * depth..).take(depth);
        let rows: Vec<_> = (0..filter.window.taps()).flat_map(rows_of_tap).collect();
        let channels = group * width..(group + 1) * width;
        let sum = |row: &[f32], channel: usize| match is_live[channel] {
            true => ((f64::from(row[channel]) - layer.whole[channel].shift) / layer.whole[channel].factor) as f32,
            false => 0.0,
        };
        let targets =
            targets.chunks(filter.outputs).flat_map(|row| channels.clone().map(move |channel| sum(row, channel)));
        let inputs = windows(layer, group, runs, &pixels);
        let solved = solve(
            unknowns,
            Observations { rows: &rows, inputs, targets: targets.collect(), weights: &weights },
            workshop,
        )?;
        Ok((rows, solved))
    };
    let mut fit = Fit { weights: vec![0.0; prior.len()], bias: Vec::new() };
    for (rows, (weights, bias)) in (0..filter.groups).into_par_iter().map(of_group).collect::<Result<Vec<_>>>()? {
        for (row, weights) in rows.into_iter().zip(weights.chunks(width)) {
            fit.weights[row * width..][..width].copy_from_slice(weights);
        }
        fit.bias.extend(bias);
    }
    fit.bias.iter_mut().zip(is_live).for_each(|(bias, is_live)| *bias = if is_live { *bias } else { 0.0 });
    Ok(fit)
}

/// A row for each chosen pixel of each run: what one group's sums read there.
fn windows(layer: &Layer, group: usize, runs: &[Run], pixels: &[Vec<usize>]) -> Vec<f32> {
    let (node, depth) = (layer.node(), layer.filter.depth());
    let mut rows = Vec::with_capacity(pixels.len() * pixels[0].len() * layer.window_len());
    for (run, pixels) in runs.iter().zip(pixels) {
        let input = (run.values(node.inputs[0]), [layer.input_shape(), node.shape]);
        for &pixel in pixels {
            push_window(layer.filter, input, (pixel, group * depth..(group + 1) * depth), layer.input_zero, &mut rows);
        }
    }
    if layer.input_zero != 0.0 {
        rows.iter_mut().for_each(|code| *code -= layer.input_zero);
    }
    rows
}
