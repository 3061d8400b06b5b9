//! What a pass is given, and what it holds on its way through the layers.

use std::borrow::Cow;

use super::{
    arithmetic::{Arithmetic, Site},
    inputs::FreeInputs,
    layer::{LayerForms, numbers_in, total_reach},
};
use crate::{
    domain::{
        Budget, Halt,
        skeleton::Skeleton,
        tighten::{Matcher, Tightening},
    },
    eval::Trace,
    graph::NodeId,
    numeric::Interval,
};

/// How rounding error is carried from layer to layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorTracking {
    /// As one Euclidean length.
    Ball,
    /// As an interval for each neuron, none wider than that length.
    PerNeuron,
}

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    /// The model on the image.
    pub trace: &'a Trace<'a>,
    /// What the skeleton's inputs move.
    pub inputs: &'a FreeInputs,
    /// Goes before the name of each layer.
    pub role: &'a str,
    pub tightening: Tightening,
    pub error_tracking: ErrorTracking,
    pub arithmetic: &'a dyn Arithmetic,
    pub budget: Budget<'a>,
}

impl<'a> Pass<'a> {
    /// What the forms of one pixel of a node are added to.
    pub fn base(&self, node: NodeId, pixel: usize) -> Cow<'a, [f64]> {
        self.arithmetic.base(self.trace, node, pixel)
    }
}

/// What a pass knows of one node.
#[derive(Clone, Default)]
pub struct NodeForms {
    pub forms: LayerForms,
    /// For each pixel after a ReLU, bounds that the forms do not show. They hold before the local error.
    pub known: Vec<Vec<Interval>>,
    /// Bounds the Euclidean length of the rounding error that the node's forms add.
    pub local_error: f64,
}

impl From<(LayerForms, f64)> for NodeForms {
    fn from((forms, local_error): (LayerForms, f64)) -> Self {
        Self { forms, known: Vec::new(), local_error }
    }
}

/// A pass under way. Each operator adds its own methods.
pub struct Propagation<'a> {
    pub pass: &'a Pass<'a>,
    pub skeleton: &'a mut Skeleton,
    pub matcher: Option<Matcher>,
    /// The bytes that the nodes kept for later take.
    pub held: usize,
}

impl<'a> Propagation<'a> {
    pub fn budget(&self) -> Budget<'a> {
        self.pass.budget.less(self.held + self.skeleton.bytes())
    }

    pub fn site(&self, id: NodeId) -> Site<'_> {
        Site { trace: self.pass.trace, id, inputs: self.pass.inputs, skeleton: self.skeleton, budget: self.budget() }
    }

    pub fn reach(&self, forms: &LayerForms) -> f64 {
        total_reach(forms, &self.skeleton.ranges)
    }

    /// The range of each channel of each pixel of a node that has forms, and their squared reach.
    pub fn bounds(&self, id: NodeId, node: &NodeForms) -> Result<(Vec<Vec<Interval>>, f64), Halt> {
        let (pass, ranges, mut bounds) = (self.pass, &self.skeleton.ranges, vec![Vec::new(); node.forms.len()]);
        let pixels =
            (0..).zip(&mut bounds).filter_map(|(pixel, bounds)| Some((pixel, node.forms[pixel].as_ref()?, bounds)));
        let squares = pass.budget.map(pixels, numbers_in(&node.forms), |(pixel, forms, bounds)| {
            let (spread, known) = (forms.spread(ranges), node.known.get(pixel).map_or(&[][..], |known| known));
            *bounds = spread.around(&pass.base(id, pixel));
            bounds.iter_mut().zip(known).for_each(|(range, &known)| *range = range.meet(known));
            spread.squared_reach()
        })?;
        Ok((bounds, squares.iter().sum()))
    }
}
