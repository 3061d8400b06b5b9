//! A convolution or dense layer, float or integer, as one affine map.

use anyhow::Result;

use super::{
    run::Lone,
    trail::{Trail, own_quantizer},
};
use crate::{
    graph::{Activation, Conv, Filter, Graph, Node, NodeId, Op, Scale, Shape},
    import::{Model, stored::StoredLayer},
};

/// Heuristic: a channel whose weights are this much smaller than the layer's largest has been removed.
const REMOVED: f64 = 1e-4;

/// `factor · x + shift`.
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub factor: f64,
    pub shift: f64,
}

/// Its sums are `Σ (input - input_zero) · weight`, in codes if it is an integer kernel.
#[derive(Clone)]
pub struct Layer<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
    pub stored: &'a StoredLayer,
    /// Codes come less their zero points.
    pub filter: &'a Filter<f32>,
    pub input_zero: f32,
    /// What one unit of its input stands for.
    pub input_unit: f32,
    /// For each channel, from its sum to the real value that the node gives, before any rounding or clamp.
    pub own: Vec<Affine>,
    /// For each channel, from its sum to its pre-activation.
    pub whole: Vec<Affine>,
    pub trail: Trail<'a>,
}

impl<'a> Layer<'a> {
    pub fn all_of(model: &'a Model) -> Vec<Self> {
        let layers = model.storage.layers_of(&model.graph).into_iter();
        layers.filter_map(|(id, stored)| Self::new(&model.graph, id, stored)).collect()
    }

    fn new(graph: &'a Graph, id: NodeId, stored: &'a StoredLayer) -> Option<Self> {
        let node = &graph.nodes()[id];
        let (filter, input_zero, input_unit, own): (_, _, _, Vec<_>) = match &node.op {
            Op::Conv(Conv { filter, scale }) => {
                let own = scale.factor.iter().zip(&scale.shift).map(|(&factor, &shift)| Affine { factor, shift });
                (filter, 0.0, 1.0, own.collect())
            }
            Op::IntConv(conv) => {
                let (rule, step) = (&conv.requantize, own_quantizer(&node.op).map_or(1.0, |codes| codes.scale));
                let own = |channel: usize| {
                    let gain = f64::from(rule.gain[channel]);
                    let bias =
                        f64::from(rule.integer_bias[channel]) * gain + f64::from(rule.bias[channel] * rule.bias_gain);
                    let unit = f64::from(rule.multiplier[channel]) * f64::from(step);
                    Affine { factor: gain * unit, shift: bias * unit }
                };
                let own = (0..conv.filter.outputs).map(own).collect();
                (&node.real_counterpart()?.conv.filter, conv.input_zero as f32, stored.input_scale?, own)
            }
            _ => return None,
        };
        let trail = Trail::after(graph, id);
        let whole = |(channel, &own): (usize, &Affine)| {
            trail.scales.iter().fold(own, |Affine { factor, shift }, scale| Affine {
                factor: factor * scale.factor[channel],
                shift: shift * scale.factor[channel] + scale.shift[channel],
            })
        };
        let whole = own.iter().enumerate().map(whole).collect();
        Some(Self { graph, id, stored, filter, input_zero, input_unit, own, whole, trail })
    }

    pub fn node(&self) -> &'a Node {
        &self.graph.nodes()[self.id]
    }

    pub fn input_shape(&self) -> Shape {
        self.graph.shape_before(self.node())
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.node().op, Op::IntConv(_))
    }

    /// How many values one sum reads.
    pub fn window_len(&self) -> usize {
        self.filter.window.taps() * self.filter.depth()
    }

    /// The output channel of the first weight in a row of the filter.
    pub fn first_channel(&self, row: usize) -> usize {
        row % self.filter.inputs / self.filter.depth() * self.filter.width()
    }

    /// For each channel, what one unit of its weights does to the pre-activation, for a real input of 1.
    pub fn weight_units(&self) -> Vec<f64> {
        self.whole.iter().map(|whole| whole.factor / f64::from(self.input_unit)).collect()
    }

    /// For each channel, the sum of the products of two sets of weights that are laid out as its own.
    pub fn dot(&self, first: &[f32], second: &[f32]) -> Vec<f32> {
        let (mut sums, width) = (vec![0.0; self.filter.outputs], self.filter.width());
        for (row, (first, second)) in first.chunks(width).zip(second.chunks(width)).enumerate() {
            let sums = &mut sums[self.first_channel(row)..];
            sums.iter_mut().zip(first).zip(second).for_each(|((sum, a), b)| *sum += a * b);
        }
        sums
    }

    /// For each channel, whether it does anything. Pruning may have removed it, by its weights or its batch norm.
    pub fn live_channels(&self) -> Vec<bool> {
        let squares = self.dot(&self.filter.weights, &self.filter.weights).into_iter().zip(self.weight_units());
        let lengths: Vec<_> = squares.map(|(square, unit)| f64::from(square).sqrt() * unit.abs()).collect();
        let largest = lengths.iter().copied().fold(0.0, f64::max);
        lengths.into_iter().map(|length| length > REMOVED * largest).collect()
    }

    /// Its weights, with each channel's multiplied by a number.
    fn scaled(&self, mut weights: Vec<f32>, factors: &[f32]) -> Vec<f32> {
        for (row, weights) in weights.chunks_mut(self.filter.width()).enumerate() {
            weights.iter_mut().zip(&factors[self.first_channel(row)..]).for_each(|(weight, factor)| *weight *= factor);
        }
        weights
    }

    /// The weights with which this layer would compute what another does, if the two have one shape.
    pub fn weights_like(&self, other: &Self) -> Option<Vec<f32>> {
        let size = |layer: &Self| (layer.node().shape, layer.filter.groups, layer.filter.weights.len());
        if size(self) != size(other) {
            return None;
        }
        let weights = match (self.dense_sources(), other.dense_sources()) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                let (mut row_of, width) = (vec![0; theirs.len()], self.filter.width());
                theirs.iter().enumerate().for_each(|(row, &source)| row_of[source] = row);
                ours.iter()
                    .flat_map(|&source| &other.filter.weights[row_of[source] * width..][..width])
                    .copied()
                    .collect()
            }
            (Some(_), Some(_)) => other.filter.weights.clone(),
            _ => (self.filter.window.kernel == other.filter.window.kernel).then(|| other.filter.weights.clone())?,
        };
        let ratio = |(theirs, ours): (f64, f64)| Some((theirs / ours) as f32).filter(|ratio| ratio.is_finite());
        let ratios = other.weight_units().into_iter().zip(self.weight_units()).map(|units| ratio(units).unwrap_or(0.0));
        Some(self.scaled(weights, &ratios.collect::<Vec<_>>()))
    }

    /// For each row of a dense layer, where its input was stored before any flattening. One engine
    /// moves the values where another moves the weights.
    fn dense_sources(&self) -> Option<Vec<usize>> {
        let (nodes, len) = (self.graph.nodes(), self.input_shape().len());
        if self.node().shape.pixels() > 1 || self.filter.groups > 1 || self.window_len() != len {
            return None;
        }
        let mut before = &nodes[self.node().inputs[0]];
        while let (
            Op::Quantize(_) | Op::Dequantize(_) | Op::Table(_) | Op::Activation(Activation::Clip { .. }),
            &[input],
        ) = (&before.op, &before.inputs[..])
        {
            before = &nodes[input];
        }
        match &before.op {
            Op::Gather { sources, .. } if self.graph.shape_before(before).len() == len => {
                sources.iter().map(|source| source.map(|source| source as usize)).collect()
            }
            _ => Some((0..len).collect()),
        }
    }

    /// What its input stands for.
    pub fn real_input(&self, input: &[f32]) -> Vec<f32> {
        input.iter().map(|value| (value - self.input_zero) * self.input_unit).collect()
    }

    /// A float layer from [`Self::real_input`] to the node's real values, with other weights, and with
    /// `bias` added to the sums.
    pub fn in_float(&self, weights: Vec<f32>, bias: &[f64]) -> Result<Lone> {
        let entry =
            |(own, bias): (&Affine, &f64)| (own.factor / f64::from(self.input_unit), own.shift + own.factor * bias);
        let (factors, shifts) = self.own.iter().zip(bias).map(entry).unzip();
        let conv = Conv { filter: Filter { weights, ..*self.filter }, scale: Scale::exact(factors, shifts) };
        Lone::new(Op::Conv(conv), self.input_shape())
    }

    /// The layer in its own arithmetic, with other weights, and with `bias` added to the sums.
    pub fn changed(&self, weights: &[f32], bias: &[f64]) -> Result<Lone> {
        let Op::IntConv(conv) = &self.node().op else { return self.in_float(weights.into(), bias) };
        let (mut conv, width) = (conv.clone(), self.filter.width());
        for (row, (codes, weights)) in conv.filter.weights.chunks_mut(width).zip(weights.chunks(width)).enumerate() {
            let zeros = &conv.weight_zero[self.first_channel(row)..];
            codes
                .iter_mut()
                .zip(weights)
                .zip(zeros)
                .for_each(|((code, &weight), zero)| *code = (weight as i32 + zero) as i8);
        }
        for (stored, bias) in conv.requantize.integer_bias.iter_mut().zip(bias) {
            *stored = stored.saturating_add(bias.round() as i32);
        }
        Lone::new(Op::IntConv(conv), self.input_shape())
    }
}
