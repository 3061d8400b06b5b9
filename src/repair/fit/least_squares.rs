//! Ridge regression in which some weights are held, and the rest must end on a grid.
//!
//! It minimises `‖XW + b − Y‖² + λ‖W − W₀‖²` by conjugate gradients, with all columns in one product.
//! Holding a weight only masks its gradient, so zeros cost nothing to keep.

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

use super::{
    allowed::Allowed,
    columns::{centred, centred_squares, weighted_means},
    descent::{Descent, Validation},
    gram::{Gram, Strategy},
};
use crate::repair::workshop::Workshop;

/// Heuristic: `λ`, as a share of the mean of the diagonal of `XᵀX`.
const RIDGE: f32 = 0.002;
/// Heuristic: an input whose entry on that diagonal is under so many times `λ` would hardly move its
/// weights, so it is left out.
const IDLE: f32 = 5.0;
/// Heuristic: the most steps of the descent, and as many as it usually takes.
const MOST_STEPS: usize = 40;
const USUAL_STEPS: usize = 10;
/// Heuristic: a step is worth taking for one hundredth of the error for each so many multiply-adds that
/// it takes. It always is for the larger of these shares, and never for less than the smaller.
const WORK_A_HUNDREDTH: f32 = 6e8;
const LEAST_GAIN: f32 = 0.001;
const SURE_GAIN: f32 = 0.25;
/// Heuristic: the most steps after some weights have been rounded.
const STEPS_TO_MAKE_UP: usize = 2;
/// Heuristic: one observation in so many validates the fit, up to so many.
const ONE_VALIDATES_IN: usize = 8;
const MOST_VALIDATING: usize = 256;

/// A layer's weights, in rows of `width`.
#[derive(Clone, Copy)]
pub struct Unknowns<'a> {
    pub width: usize,
    /// The layer's own weights, and the original's where they are free. `W₀` lies between the two.
    pub starts: [&'a [f32]; 2],
    pub is_free: &'a [bool],
    pub allowed: &'a Allowed,
    pub has_bias: bool,
}

pub struct Observations<'a> {
    /// For each column of `inputs`, the row of weights that it meets.
    pub rows: &'a [usize],
    pub inputs: Vec<f32>,
    pub targets: Vec<f32>,
    /// How much each observation counts.
    pub weights: &'a [f32],
}

/// Returns the rows of weights that the observations meet, and the bias.
pub fn solve(unknowns: Unknowns, seen: Observations, workshop: &Workshop) -> Result<(Vec<f32>, Vec<f64>)> {
    let (width, rows) = (unknowns.width, seen.rows);
    let means = [(&seen.inputs, rows.len()), (&seen.targets, width)].map(|(matrix, columns)| match unknowns.has_bias {
        true => weighted_means(matrix, seen.weights, columns),
        false => vec![0.0; columns],
    });
    let mut fitted = rows.iter().map(|row| &unknowns.starts[1][row * width..][..width]).collect::<Vec<_>>().concat();
    let (moved, weights) = descend(unknowns, seen, &means, workshop)?;
    for (column, weights) in moved.into_iter().zip(weights.chunks(width)) {
        fitted[column * width..][..width].copy_from_slice(weights);
    }
    // The bias comes last, so that it makes up for the rounding too.
    let mut bias: Vec<f64> = means[1].iter().map(|&mean| mean.into()).collect();
    for ((weights, row), &mean) in fitted.chunks_mut(width).zip(rows).zip(&means[0]) {
        for ((weight, index), bias) in weights.iter_mut().zip(row * width..).zip(&mut bias) {
            if unknowns.is_free[index] {
                *weight = unknowns.allowed.nearest(index, *weight).0;
            }
            *bias -= f64::from(mean) * f64::from(*weight);
        }
    }
    Ok((fitted, bias))
}

/// Returns the columns of the inputs whose weights it has moved, and those weights.
fn descend(
    unknowns: Unknowns,
    Observations { rows, inputs, targets, weights }: Observations,
    [input_means, target_means]: &[Vec<f32>; 2],
    workshop: &Workshop,
) -> Result<(Vec<usize>, Vec<f32>)> {
    let (width, count, squares) = (unknowns.width, weights.len(), centred_squares(&inputs, weights, input_means));
    let ridge = RIDGE * squares.iter().sum::<f32>() / squares.len() as f32;
    let moving: Vec<_> = (0..rows.len()).filter(|&column| squares[column] > IDLE * ridge).collect();
    let indices: Vec<_> = moving.iter().flat_map(|&column| rows[column] * width..(rows[column] + 1) * width).collect();
    let kept = count - (count / ONE_VALIDATES_IN).min(MOST_VALIDATING);
    if kept == count || !indices.iter().any(|&index| unknowns.is_free[index]) {
        return Ok(Default::default());
    }
    let (strategy, channels) = (Strategy::new([kept, moving.len()], width, USUAL_STEPS), Vec::from_iter(0..width));
    let [fitting, validating] = [0..kept, kept..count];
    let panel = |columns: &[usize]| centred(&inputs, weights, input_means, &fitting, columns);
    let panels = moving.par_chunks(strategy.panel_width).map(panel).collect::<Result<Vec<_>, _>>()?;
    let unseen = centred(&inputs, weights, input_means, &validating, &moving)?;
    let wanted = centred(&targets, weights, target_means, &validating, &channels)?.flatten_all()?.to_vec1()?;
    let targets = centred(&targets, weights, target_means, &fitting, &channels)?;
    drop(inputs);
    let least_gain = (0.01 * (moving.len().pow(2) * width) as f32 / WORK_A_HUNDREDTH).clamp(LEAST_GAIN, SURE_GAIN);
    let weights = workshop.multiply([strategy.work, count * moving.len()], |device| {
        let panels = panels.iter().map(|panel| panel.to_device(device)).collect::<Result<Vec<_>, _>>()?;
        let validation = Validation { inputs: unseen.to_device(device)?, targets: wanted.clone(), width };
        let [own, original] =
            unknowns.starts.map(|start| indices.iter().map(|&index| start[index]).collect::<Vec<_>>());
        let (start, targets) = (validation.best_between(own, &original)?, targets.to_device(device)?);
        let pulls = panels.iter().map(|panel| panel.t()?.matmul(&targets)).collect::<Result<Vec<_>, _>>()?;
        let mut pull: Vec<f32> = Tensor::cat(&pulls, 0)?.flatten_all()?.to_vec1()?;
        pull.iter_mut().zip(&start).for_each(|(pull, start)| *pull += ridge * start);
        let mut descent = Descent {
            gram: Gram::new(strategy, &panels)?,
            validation,
            ridge,
            preconditioner: moving.iter().map(|&column| (squares[column] + ridge).recip()).collect(),
            pull,
            mask: indices.iter().map(|&index| u8::from(unknowns.is_free[index]).into()).collect(),
            weights: start,
        };
        descent.run(MOST_STEPS, least_gain)?;
        for &one_in in unknowns.allowed.stages() {
            if descent.hold(unknowns.allowed, &indices, one_in) {
                descent.run(STEPS_TO_MAKE_UP, least_gain)?;
            }
        }
        Ok(descent.weights)
    })?;
    Ok((moving, weights))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::{
        import::stored::{Element, Encoding},
        numeric::device::Device,
    };

    const WIDTH: usize = 3;

    /// Fits `count` observations of known weights with the bias 2, from zeros. Every fifth weight is
    /// zero and held. Returns the mean squared error of the weights, the weights and the bias.
    fn recover(count: usize, columns: usize, allowed: &Allowed, workshop: &Workshop) -> (f32, Vec<f32>, Vec<f64>) {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let is_free: Vec<_> = (0..columns * WIDTH).map(|index| index % 5 != 0).collect();
        let truth: Vec<f32> =
            is_free.iter().map(|&is_free| if is_free { random.random_range(-1.0..1.0) } else { 0.0 }).collect();
        let inputs: Vec<f32> = (0..count * columns).map(|_| random.random()).collect();
        let target = |row: &[f32], channel: usize| {
            2.0 + row.iter().zip(truth[channel..].iter().step_by(WIDTH)).map(|(x, w)| x * w).sum::<f32>()
        };
        let targets = inputs.chunks(columns).flat_map(|row| (0..WIDTH).map(|channel| target(row, channel))).collect();
        let zeros = vec![0.0; truth.len()];
        let unknowns = Unknowns { width: WIDTH, starts: [&zeros; 2], is_free: &is_free, allowed, has_bias: true };
        let seen = Observations { rows: &Vec::from_iter(0..columns), inputs, targets, weights: &vec![1.0; count] };
        let (weights, bias) = solve(unknowns, seen, workshop).unwrap();
        assert!(weights.iter().step_by(5).all(|&weight| weight == 0.0));
        (weights.iter().zip(&truth).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / truth.len() as f32, weights, bias)
    }

    #[test]
    fn known_weights_are_found_on_the_cpu_and_on_a_device() {
        let (floats, device) = (Allowed::Floats(Encoding::Plain(Element::F32)), Device::stand_in());
        let (error, weights, bias) = recover(400, 20, &floats, &Workshop::default());
        assert!(error < 1e-4 && bias.iter().all(|bias| (bias - 2.0).abs() < 0.05), "{error} {bias:?}");
        let placed = Workshop { device: Some(device.clone()), ..Workshop::default() };
        assert_eq!((recover(400, 20, &floats, &placed).1, device.completed()), (weights, 1));
    }

    #[test]
    fn weights_end_on_their_grid_and_within_its_codes() {
        let grid = Allowed::Grid { steps_and_zeros: vec![[0.125, 1.0]; 20 * WIDTH], codes: [-5.0, 7.0] };
        let (error, weights, _) = recover(400, 20, &grid, &Workshop::default());
        assert!(
            error < 0.02 && weights.iter().all(|weight| (weight * 8.0).fract() == 0.0 && weight.abs() <= 0.75),
            "{error}"
        );
    }
}
