//! The one seam between a pass and the precision in which it computes.

use std::borrow::Cow;

use super::{
    inputs::FreeInputs,
    layer::{LayerForms, total_reach},
};
use crate::{
    domain::{Budget, Halt, skeleton::Skeleton},
    eval::Trace,
    graph::{Conv, Lipschitz, Node, NodeId, Scale, Shape},
};

/// One node of a pass, with what its arithmetic needs to know.
pub struct Site<'a> {
    pub trace: &'a Trace<'a>,
    pub id: NodeId,
    pub inputs: &'a FreeInputs,
    pub skeleton: &'a Skeleton,
    pub budget: Budget<'a>,
}

impl<'a> Site<'a> {
    pub fn node(&self) -> &'a Node {
        &self.trace.graph().nodes()[self.id]
    }

    /// Those of its input and its output.
    pub fn shapes(&self) -> [Shape; 2] {
        [self.trace.graph().shape_before(self.node()), self.node().shape]
    }

    pub fn lipschitz(&self) -> Lipschitz {
        self.trace.graph().lipschitz(self.node())
    }

    pub fn reach(&self, forms: &LayerForms) -> f64 {
        total_reach(forms, &self.skeleton.ranges)
    }
}

/// A neuron is its *base* plus its form. Each operation returns a bound on its local error.
pub trait Arithmetic: Sync {
    /// The bases of one pixel of a node.
    fn base<'t>(&self, trace: &'t Trace, node: NodeId, pixel: usize) -> Cow<'t, [f64]>;

    /// The local error of a node's bases.
    fn base_error(&self, trace: &Trace, node: NodeId) -> f64;

    /// The forms of the network's input, given how it moves from the image.
    fn input(&self, trace: &Trace, moves: LayerForms) -> LayerForms;

    /// Brings forms that another operator made into the shape that this arithmetic keeps.
    fn complete(&self, forms: &mut LayerForms, channels: usize);

    /// What becomes of a bound on the error in `f64` of an operator that only adds and scales forms.
    fn error_share(&self) -> f64;

    fn convolve(&self, site: &Site, conv: &Conv, forms: LayerForms) -> Result<(LayerForms, f64), Halt>;

    fn rescale(&self, site: &Site, scale: &Scale, forms: &mut LayerForms) -> f64;

    fn add(&self, site: &Site, first: &LayerForms, second: &LayerForms) -> (LayerForms, f64);

    /// Adds to the forms a constant that the node's bases hold, unless they do.
    fn add_constant(&self, site: &Site, forms: &mut LayerForms, constant: f64) -> f64;

    /// Takes a ReLU's knee off the forms, or returns it to be taken off the bases.
    fn take_knee(&self, forms: &mut LayerForms, knee: f64) -> f64;
}
