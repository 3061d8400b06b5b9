//! Runs a variant in which some layers are the original's, in float.
//!
//! As in the tools that quantize, such a layer reads and gives real values. Its result is quantized
//! only for the layers that still need codes.

use anyhow::Result;

use crate::{
    eval::run_node,
    graph::{Activation, Graph, Op, Quantizer},
    repair::layers::{Layer, Lone, own_quantizer},
};

/// A layer of the variant, with the original's weights and bias.
pub struct Kept<'a> {
    pub layer: &'a Layer<'a>,
    op: Lone,
    /// The top of a ReLU6, which the variant may have left to its quantizer's clamp.
    ceiling: f32,
}

impl<'a> Kept<'a> {
    /// `weights` are [`Layer::weights_like`] the original's.
    pub fn new(layer: &'a Layer<'a>, original: &Layer, weights: Vec<f32>) -> Result<Self> {
        let bias =
            layer.whole.iter().zip(&original.whole).map(|(ours, theirs)| (theirs.shift - ours.shift) / ours.factor);
        let bias: Vec<_> = bias.map(|bias| if bias.is_finite() { bias } else { 0.0 }).collect();
        let ceiling = if layer.trail.scales.is_empty() { original.trail.clip.high as f32 } else { f32::INFINITY };
        Ok(Self { layer, op: layer.in_float(weights, &bias)?, ceiling })
    }
}

/// What a node holds.
#[derive(Clone, Default)]
pub struct Values {
    /// As in the variant: codes, or reals.
    own: Vec<f32>,
    /// The real values, where a quantizer has rounded those of the input or of a kept layer.
    unrounded: Option<Vec<f32>>,
    /// Given if `own` holds codes for `unrounded`.
    codes: Option<Quantizer>,
    /// Whether only the input or kept layers have made it.
    is_spared: bool,
}

impl Values {
    pub fn best(&self) -> &[f32] {
        self.unrounded.as_ref().unwrap_or(&self.own)
    }

    /// A clamp at the zero point does the work of a ReLU, so it stays.
    fn quantized(reals: Vec<f32>, codes: Quantizer) -> Self {
        let own = reals.iter().map(|&value| codes.code(value) as f32).collect();
        let unrounded = if codes.low == codes.zero { rectified(&reals) } else { reals };
        Self { own, unrounded: Some(unrounded), codes: Some(codes), is_spared: true }
    }
}

fn rectified(values: &[f32]) -> Vec<f32> {
    values.iter().map(|value| value.max(0.0)).collect()
}

/// The values of the nodes from `known.len()` on. Without `known` ones, it starts from `input`.
pub fn run(graph: &Graph, kept: &[&Kept], known: &[Values], input: &[f32]) -> Vec<Values> {
    let mut fresh: Vec<Values> = Vec::new();
    for (id, node) in graph.nodes().iter().enumerate().skip(known.len()) {
        if node.op == Op::Input {
            fresh.push(Values { own: node.shape.stored(input.iter().copied()), is_spared: true, ..Values::default() });
            continue;
        }
        let values_of = |input: usize| known.get(input).unwrap_or_else(|| &fresh[input - known.len()]);
        let inputs = [node.inputs[0], node.inputs[node.inputs.len() - 1]].map(values_of);
        let own = || run_node(graph, node, inputs.map(|input| &input.own[..]));
        let values = match (kept.iter().find(|kept| kept.layer.id == id), &node.op) {
            (Some(Kept { layer, op, ceiling }), _) => {
                let mut reals = match &inputs[0].unrounded {
                    Some(unrounded) => op.run(unrounded),
                    None => op.run(&layer.real_input(&inputs[0].own)),
                };
                reals.iter_mut().for_each(|value| *value = value.min(*ceiling));
                match own_quantizer(&node.op) {
                    Some(codes) => Values::quantized(reals, codes),
                    None => Values { own: reals, is_spared: true, ..Values::default() },
                }
            }
            (_, Op::Conv(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_)) => {
                Values { own: own(), ..Values::default() }
            }
            _ if !inputs.iter().all(|input| input.is_spared) => Values { own: own(), ..Values::default() },
            (_, Op::Quantize(codes)) => Values { own: own(), ..Values::quantized(inputs[0].best().into(), *codes) },
            (_, op) => {
                let unrounded = match (op, inputs[0].codes) {
                    (Op::Dequantize(_), _) => Some(inputs[0].best().into()),
                    (Op::Activation(Activation::Clip { low, .. }), Some(codes)) if *low == f64::from(codes.zero) => {
                        Some(rectified(inputs[0].best()))
                    }
                    (Op::Activation(_), Some(_)) => Some(inputs[0].best().into()),
                    _ if inputs.iter().all(|input| input.unrounded.is_none()) => None,
                    _ => Some(run_node(graph, node, inputs.map(Values::best))),
                };
                let codes = inputs[0].codes.filter(|_| !matches!(op, Op::Dequantize(_)));
                Values { own: own(), unrounded, codes, is_spared: true }
            }
        };
        fresh.push(values);
    }
    fresh
}
