//! A pass in plain `f64`. Each neuron's base is its value on the image, and its form says how it moves.

use std::borrow::Cow;

use super::{
    arithmetic::{Arithmetic, Site},
    conv::{Aids, Screen, convolve},
    inputs::Generator,
    layer::{self, LayerForms, convolve_inputs, scale_all},
};
use crate::{
    domain::Halt,
    eval::Trace,
    graph::{Conv, NodeId, Scale},
    heuristics::Shortcut,
    numeric::rounding::gamma,
};

/// One rounding, as a share of the rounded result.
const ONE_ROUNDING: usize = 2;

pub struct Float64;

impl Arithmetic for Float64 {
    fn base<'t>(&self, trace: &'t Trace, node: NodeId, pixel: usize) -> Cow<'t, [f64]> {
        let channels = trace.graph().nodes()[node].shape.channels;
        trace.values(node)[pixel * channels..][..channels].into()
    }

    fn base_error(&self, trace: &Trace, node: NodeId) -> f64 {
        trace.local_error(node)
    }

    fn input(&self, _trace: &Trace, moves: LayerForms) -> LayerForms {
        moves
    }

    fn complete(&self, _forms: &mut LayerForms, _channels: usize) {}

    fn error_share(&self) -> f64 {
        1.0
    }

    fn convolve(&self, site: &Site, conv: &Conv, forms: LayerForms) -> Result<(LayerForms, f64), Halt> {
        if site.node().inputs == [0] && site.inputs.is_box() {
            let indices = site.inputs.generators.iter().flat_map(Generator::index);
            let mut forms = convolve_inputs(&conv.filter, site.shapes(), indices, site.budget)?;
            scale_all(&mut forms, &conv.scale.factor);
            let error = (gamma(ONE_ROUNDING) + conv.scale.factor_error) * site.reach(&forms);
            return Ok((forms, error));
        }
        let aids = Aids { placement: site.node().placement(), screen: screen(site) };
        let (mut forms, load) = convolve(&conv.filter, aids, site.shapes(), forms, &site.skeleton.ranges, site.budget)?;
        if conv.scale.factor.iter().any(|&factor| factor != 1.0) {
            scale_all(&mut forms, &conv.scale.factor);
        }
        Ok((forms, conv.relative_error(load.depth) * site.lipschitz().window_norm * load.reach))
    }

    fn rescale(&self, site: &Site, scale: &Scale, forms: &mut LayerForms) -> f64 {
        for (pixel, forms) in forms.iter_mut().enumerate() {
            forms.iter_mut().for_each(|forms| forms.scale(scale.at(pixel, site.node().shape.channels).0));
        }
        (gamma(ONE_ROUNDING) + scale.factor_error) * site.reach(forms)
    }

    fn add(&self, site: &Site, first: &LayerForms, second: &LayerForms) -> (LayerForms, f64) {
        let sum = layer::add(first, second, site.node().shape.channels);
        let error = gamma(ONE_ROUNDING) * site.reach(&sum);
        (sum, error)
    }

    fn add_constant(&self, _site: &Site, _forms: &mut LayerForms, _constant: f64) -> f64 {
        0.0
    }

    fn take_knee(&self, _forms: &mut LayerForms, knee: f64) -> f64 {
        knee
    }
}

/// A screen for a convolution whose only reader is flat below some point.
fn screen<'a>(site: &Site<'a>) -> Option<Screen<'a>> {
    let (graph, shortcuts) = (site.trace.graph(), &*site.skeleton.shortcuts);
    let floor = graph.floor_after(site.id).filter(|_| shortcuts.allows(Shortcut::ChannelScreening))?;
    Some(Screen { base: site.trace.values(site.id), floor, filter_norm: site.lipschitz().filter_norm, shortcuts })
}
