//! How far a runtime's own rounding may move a model's outputs from those of real arithmetic.
//!
//! This is measured, not proved: the model runs in the precision that it ships in, and the largest
//! move of an output is multiplied by a safety factor.

use crate::{
    eval::{Tipping, bit_true_nodes, run_as_shipped},
    graph::{Graph, Op, Precision},
};

/// How many runs are measured, and what the largest move is multiplied by.
#[derive(Clone, Copy)]
struct Protocol {
    /// Runs are made until they give this many outputs in all.
    outputs: usize,
    least_runs: usize,
    factor: f64,
}

/// Plain float32 moves an output by millionths, so a large factor costs less than a second run.
const FLOAT32: Protocol = Protocol { outputs: 8, least_runs: 1, factor: 8.0 };
/// With 16-bit types or tipped quantizers the allowance counts. The largest of twenty normal
/// errors is under one standard deviation once in 2,000 times, so four times it covers four.
const COARSE: Protocol = Protocol { outputs: 20, least_runs: 2, factor: 4.0 };

/// In a region, a float16 layer within this factor of overflowing is taken to overflow.
const FLOAT16_HEADROOM: f64 = 2.0;

/// The largest move seen so far in one model's logits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Allowance {
    /// With the safety factor.
    pub logits: f64,
}

impl Allowance {
    /// `exact` are the model's logits on `input` in real arithmetic.
    pub fn measure(graph: &Graph, input: &[f32], exact: &[f64], tipping: Tipping) -> Self {
        let (nodes, is_bit_true) = (graph.nodes(), bit_true_nodes(graph));
        if is_bit_true[graph.output()] {
            return Self::default();
        }
        let can_tip = |id: usize| matches!(nodes[id].op, Op::Quantize(_)) && !is_bit_true[id];
        let is_coarse = (0..nodes.len()).any(|id| can_tip(id) || nodes[id].precision.is_narrow());
        let Protocol { outputs, least_runs, factor } = if is_coarse { COARSE } else { FLOAT32 };
        let last = &nodes[graph.output()];
        // The last rounding can hide by luck. So can a tipped code, between two steps of the output.
        let (mut moved, mut least) = match last.op {
            Op::Dequantize(_) => (0.0f64, 0.0f64),
            _ => (last.precision.unit_roundoff() * exact.iter().fold(0.0f64, |most, x| x.abs().max(most)), 0.0),
        };
        for run in 0..outputs.div_ceil(exact.len()).max(least_runs) {
            let shipped = run_as_shipped(graph, input, run as u64, tipping);
            moved = shipped.outputs.iter().zip(exact).fold(moved, |most, (a, b)| (a - b).abs().max(most));
            if let (Op::Dequantize(quantizer), true) = (&last.op, shipped.has_tipped) {
                least = 2.0 * f64::from(quantizer.scale);
            }
            if tipping == Tipping::AlsoNearest
                && Precision::Float16.round(FLOAT16_HEADROOM * shipped.float16_peak).is_infinite()
            {
                least = f64::INFINITY;
                break;
            }
        }
        Self { logits: least.max(factor * moved) }
    }

    pub fn max(self, other: Self) -> Self {
        Self { logits: self.logits.max(other.logits) }
    }

    /// A softmax moves no probability by more than half of the largest move of a logit.
    pub fn on_probabilities(self) -> f64 {
        if self.logits.is_finite() { (0.5 * self.logits).min(1.0) } else { f64::INFINITY }
    }
}
