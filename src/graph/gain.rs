//! How much each operator can stretch the Euclidean distance between two inputs.

use std::sync::OnceLock;

use ndarray::{Array2, ArrayView2};

use super::{Conv, Graph, Node, Op, Shape};
use crate::numeric::{norm::spectral, rounding::inflate};

/// Proved bounds for one node.
#[derive(Clone, Copy, Debug)]
pub struct Gain {
    /// Bounds `‖f(x) - f(y)‖ / ‖x - y‖`. It is infinite for an operator that jumps.
    pub lipschitz: f64,
    /// For a convolution, bounds the norm of the operator with every weight made positive.
    pub absolute: f64,
}

pub(super) type Cache = OnceLock<Gain>;

impl Gain {
    /// The distance after the node, given that before it. Equal inputs give equal outputs.
    pub fn stretch(self, distance: f64) -> f64 {
        if distance == 0.0 { 0.0 } else { self.lipschitz * distance }
    }
}

impl Graph {
    /// Computed on first use.
    pub fn gain(&self, node: &Node) -> Gain {
        if let Some(&gain) = node.gains.get() {
            return gain;
        }
        // Not inside `get_or_init`: a thread that waits there for its matrix product can be handed
        // other work that needs the same gain.
        let gain = compute(node, self.shape_before(node));
        *node.gains.get_or_init(|| gain)
    }
}

fn compute(node: &Node, input: Shape) -> Gain {
    let lipschitz = match &node.op {
        Op::Conv(conv) => return conv_gain(conv, node.shape),
        Op::Input | Op::Add => 1.0,
        Op::Scale(scale) => scale.largest_factor(),
        Op::Activation(activation) => activation.steepest_slope(),
        Op::MaxPool(window) => (window.overlap(node.shape) as f64).sqrt(),
        Op::AvgPool { window, count_padding } => {
            let divisors =
                (0..node.shape.pixels()).map(|pixel| window.divisor(input, node.shape, pixel, *count_padding));
            (window.overlap(node.shape) as f64 / divisors.min().unwrap_or(1) as f64).sqrt()
        }
        Op::Gather { sources, .. } => {
            let mut copies = vec![0u32; input.len()];
            sources.iter().flatten().for_each(|&source| copies[source as usize] += 1);
            f64::from(copies.into_iter().max().unwrap_or(0)).sqrt()
        }
        Op::Softmax => 0.5,
        // Codes differ by whole steps, and rounding their values to `f32` adds under 2% of one.
        Op::Dequantize(quantizer) => 1.02 * f64::from(quantizer.scale),
        Op::Quantize(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => f64::INFINITY,
    };
    Gain { lipschitz: inflate(lipschitz), absolute: 0.0 }
}

/// A convolution multiplies each window by one matrix, and a pixel lies in `overlap` windows.
/// Groups act on their own channels, so the largest of them decides.
fn conv_gain(conv: &Conv, output: Shape) -> Gain {
    let filter = &conv.filter;
    let (depth, width) = (filter.depth(), filter.width());
    let (mut norm, mut frobenius) = (0.0f64, 0.0f64);
    for group in 0..filter.groups {
        let factors = &conv.scale.factor[group * width..][..width];
        let mut matrix = Array2::zeros((filter.window.taps() * depth, width));
        for (index, mut row) in matrix.rows_mut().into_iter().enumerate() {
            let (_, weights) = filter.row(index / depth, group * depth + index % depth);
            for ((entry, &weight), factor) in row.iter_mut().zip(weights).zip(factors) {
                *entry = (f64::from(weight) * factor) as f32;
            }
        }
        let (group_norm, group_frobenius) = rounded_norms(matrix.view());
        (norm, frobenius) = (norm.max(group_norm), frobenius.max(group_frobenius));
    }
    let overlap = (filter.window.overlap(output) as f64).sqrt();
    Gain { lipschitz: inflate(overlap * norm), absolute: inflate(overlap * frobenius) }
}

/// The spectral and Frobenius norms of any matrix that rounds to this one.
fn rounded_norms(matrix: ArrayView2<f32>) -> (f64, f64) {
    let frobenius = spectral(matrix, 0);
    let rounding = 2.0 * f64::from(f32::EPSILON) * frobenius + 1e-36;
    (spectral(matrix, 4) + rounding, frobenius + rounding)
}
