//! A pass in twice the precision, which deep networks need.
//!
//! Here a neuron is its form alone, with a base of zero. So every pixel has forms, and each layer's
//! shifts join their constants.

use std::borrow::Cow;

use super::{
    arithmetic::{Arithmetic, Site},
    conv::{Aids, convolve},
    layer::{self, LayerForms},
    pixel::PixelForms,
};
use crate::{
    domain::Halt,
    eval::Trace,
    graph::{Conv, Graph, Node, NodeId, Op, Scale},
    numeric::{
        FINER,
        rounding::{gamma, length},
    },
};

pub struct DoubleDouble;

impl DoubleDouble {
    /// A quantizer ends the growth of the error anyway, and a hidden smooth function keeps its own.
    pub fn helps(graph: &Graph) -> bool {
        let is_smooth = |node: &Node| matches!(node.op, Op::Activation(activation) if activation.hinges().is_none());
        if graph.nodes().iter().any(|node| node.op == Op::Multiply) {
            return false;
        }
        !graph.has_quantizers() && !graph.nodes()[..graph.output()].iter().any(is_smooth)
    }
}

impl Arithmetic for DoubleDouble {
    fn base<'t>(&self, trace: &'t Trace, node: NodeId, _pixel: usize) -> Cow<'t, [f64]> {
        vec![0.0; trace.graph().nodes()[node].shape.channels].into()
    }

    fn base_error(&self, _trace: &Trace, _node: NodeId) -> f64 {
        0.0
    }

    fn input(&self, trace: &Trace, mut forms: LayerForms) -> LayerForms {
        let shape = trace.graph().input_shape();
        self.complete(&mut forms, shape.channels);
        for (forms, values) in forms.iter_mut().flatten().zip(trace.values(0).chunks(shape.channels)) {
            forms.shift_doubled(values.iter().map(|&value| value.into()));
        }
        forms
    }

    fn complete(&self, forms: &mut LayerForms, channels: usize) {
        forms
            .iter_mut()
            .for_each(|forms| forms.get_or_insert_with(|| PixelForms::zeros(vec![0], channels)).fill_low_words());
    }

    fn error_share(&self) -> f64 {
        FINER
    }

    fn convolve(&self, site: &Site, conv: &Conv, forms: LayerForms) -> Result<(LayerForms, f64), Halt> {
        let (mut forms, load) =
            convolve(&conv.filter, Aids::default(), site.shapes(), forms, &site.skeleton.ranges, site.budget)?;
        self.complete(&mut forms, conv.filter.outputs);
        // At each kernel position the low words gather what `depth` products and sums lose, with the
        // earlier low word and the input's. That sum rounds twice for each term, and three more times.
        let (depth, taps) = (load.depth.min(conv.filter.depth()), conv.filter.window.taps() as f64);
        let error = taps * gamma(depth + 3) * gamma(2 * depth + 3) * site.lipschitz().window_norm * load.reach;
        let error = error + self.rescale(site, &conv.scale, &mut forms);
        Ok((forms, error))
    }

    fn rescale(&self, site: &Site, scale: &Scale, forms: &mut LayerForms) -> f64 {
        let channels = site.node().shape.channels;
        for (pixel, forms) in forms.iter_mut().flatten().enumerate() {
            let entries = (scale.first_of(pixel, channels)..).take(channels).map(|index| scale.entry(index));
            let (factors, shifts): (Vec<_>, Vec<_>) = entries.map(Into::into).unzip();
            forms.scale_doubled(&factors);
            forms.shift_doubled(shifts);
        }
        // A product and a sum, of terms no larger than the result and two shifts.
        let count = (forms.len() * channels) as f64;
        let shifts = length(&scale.shift) * (count / scale.shift.len() as f64).sqrt();
        FINER
            * ((gamma(3) + scale.factor_error) * (site.reach(forms) + 2.0 * shifts) + scale.shift_error * count.sqrt())
    }

    /// Such a sum errs by a share of its terms, not of its result.
    fn add(&self, site: &Site, first: &LayerForms, second: &LayerForms) -> (LayerForms, f64) {
        let error = FINER * gamma(2) * (site.reach(first) + site.reach(second));
        (layer::add(first, second, site.node().shape.channels), error)
    }

    fn add_constant(&self, site: &Site, forms: &mut LayerForms, constant: f64) -> f64 {
        let error = FINER * gamma(2) * (site.reach(forms) + constant.abs() * (site.node().shape.len() as f64).sqrt());
        shift(forms, constant);
        error
    }

    fn take_knee(&self, forms: &mut LayerForms, knee: f64) -> f64 {
        shift(forms, -knee);
        0.0
    }
}

fn shift(forms: &mut LayerForms, by: f64) {
    forms.iter_mut().flatten().for_each(|forms| forms.shift_doubled(vec![by.into(); forms.channels()]));
}
