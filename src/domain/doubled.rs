//! The parts of a pass that differ in twice the precision, which deep networks need.
//!
//! There a neuron is its form alone, with no value on the image beside it. So every pixel has a
//! patch, and each layer's shifts join the constants.

use super::{
    Halt,
    convolve::{Aids, convolve},
    field::{self, Field},
    pass::{Layer, Walk},
    patch::Patch,
};
use crate::{
    eval::Trace,
    graph::{Activation, Graph, Node, Op, Scale},
    numeric::{
        FINER,
        rounding::{gamma, length},
    },
};

/// A quantizer ends the growth of the error anyway, and a hidden smooth function keeps its own.
pub fn gains_from_doubling(graph: &Graph) -> bool {
    let is_smooth = |node: &Node| matches!(node.op, Op::Activation(Activation::Sigmoid | Activation::Tanh));
    !graph.has_quantizers() && !graph.nodes()[..graph.output()].iter().any(is_smooth)
}

/// Gives every pixel a patch, and every coefficient a rest.
pub(super) fn complete(field: &mut Field, channels: usize) {
    field.iter_mut().for_each(|patch| patch.get_or_insert_with(|| Patch::zeros(vec![0], channels)).fill_rests());
}

/// The input that a trace is at, plus one symbol for each free input.
pub(super) fn input_field(trace: &Trace, indices: &[usize]) -> Field {
    let shape = trace.graph().input_shape();
    let mut field = field::input_field(shape, indices);
    complete(&mut field, shape.channels);
    for (patch, values) in field.iter_mut().flatten().zip(trace.values(0).chunks(shape.channels)) {
        patch.constants().copy_from_slice(values);
    }
    field
}

pub(super) fn shift(field: &mut Field, by: f64) {
    field.iter_mut().flatten().for_each(|patch| patch.shift_doubled(vec![by.into(); patch.channels()]));
}

impl Walk<'_> {
    /// The share of an operator's `f64` error bound that it makes, if it only adds and scales patches.
    pub fn fineness(&self) -> f64 {
        if self.pass.is_doubled { FINER } else { 1.0 }
    }

    /// Takes a field through a convolution or a scale.
    pub fn map_doubled(&self, node: &Node, mut field: Field) -> Result<Layer, Halt> {
        let (graph, channels) = (self.pass.trace.graph(), node.shape.channels);
        let (scale, noise) = match &node.op {
            Op::Conv(conv) => {
                let load;
                let shapes = [graph.shape_before(node), node.shape];
                (field, load) =
                    convolve(&conv.filter, Aids::default(), shapes, field, &self.skeleton.ranges, self.budget())?;
                complete(&mut field, channels);
                // At each kernel position, the rests gather what `depth` sums lose, and round in turn.
                let (depth, taps) = (load.depth.min(conv.filter.depth()), conv.filter.window.taps() as f64);
                (
                    &conv.scale,
                    taps * gamma(depth + 3) * gamma(2 * depth + 3) * graph.gain(node).window_norm * load.reach,
                )
            }
            Op::Scale(scale) => (scale, 0.0),
            _ => return Err(Halt::Unsupported),
        };
        let noise = noise + self.rescale(scale, &mut field, channels);
        Ok(Layer { field, known: Vec::new(), noise })
    }

    /// Returns the rounding error.
    fn rescale(&self, scale: &Scale, field: &mut Field, channels: usize) -> f64 {
        for (pixel, patch) in field.iter_mut().flatten().enumerate() {
            let entries = (scale.first_of(pixel, channels)..).take(channels).map(|index| scale.entry(index));
            let (factors, shifts): (Vec<_>, Vec<_>) = entries.map(Into::into).unzip();
            patch.scale_doubled(&factors);
            patch.shift_doubled(shifts);
        }
        let count = (field.len() * channels) as f64;
        let shifts = length(&scale.shift) * (count / scale.shift.len() as f64).sqrt();
        FINER
            * ((gamma(3) + scale.factor_error) * (self.reach(field) + 2.0 * shifts) + scale.shift_error * count.sqrt())
    }
}
