//! One pass through a network, which adds its nonlinear neurons to a skeleton.
//!
//! Each neuron is its value on the image, from a trace, plus a form for how it moves. The forms
//! are read as an exact run with some noise added at each layer. No decision depends on that noise:
//! it is only carried to the output, as one Euclidean length that each layer's gain multiplies.

use std::borrow::Cow;

use super::{
    Budget, Curve, Effort, Form, Halt, Skeleton,
    convolve::{Aids, Screen, convolve},
    doubled,
    field::{self, Field, numbers_in},
    patch::Patch,
    radii::Radii,
    twin::Matcher,
};
use crate::{
    eval::Trace,
    graph::{Activation, NodeId, Op},
    numeric::{
        FINER, Interval,
        rounding::{gamma, inflate, length},
    },
};

/// How rounding error is carried from layer to layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    /// As one Euclidean length.
    Ball,
    /// As an interval for each neuron, none wider than that length.
    PerNeuron,
}

pub struct Pass<'a> {
    /// The model on the image.
    pub trace: &'a Trace<'a>,
    /// Where each of the skeleton's inputs stands, in channel, row, column order.
    pub indices: &'a [usize],
    /// Goes before the name of each layer.
    pub role: &'a str,
    pub effort: Effort,
    pub drift: Drift,
    /// Whether to work in twice the precision. Only for a model that [gains from it](super::gains_from_doubling).
    pub is_doubled: bool,
    pub budget: Budget<'a>,
}

/// A node's forms.
#[derive(Clone, Default)]
pub(super) struct Layer {
    pub field: Field,
    /// For each pixel after a ReLU, bounds that the forms do not show. They hold before `noise`.
    pub known: Vec<Vec<Interval>>,
    /// The rounding error that the node's forms add.
    pub noise: f64,
}

pub(super) struct Walk<'a> {
    pub pass: &'a Pass<'a>,
    pub skeleton: &'a mut Skeleton,
    pub matcher: Option<Matcher>,
    /// The bytes that the layers kept for later take.
    held: usize,
}

impl<'a> Pass<'a> {
    /// What the forms of one pixel of a node are added to: its values on the image, or nothing.
    pub(super) fn base(&self, node: NodeId, pixel: usize) -> Cow<'a, [f64]> {
        let channels = self.trace.graph().nodes()[node].shape.channels;
        let values = &self.trace.values(node)[pixel * channels..][..channels];
        if self.is_doubled { vec![0.0; channels].into() } else { values.into() }
    }

    /// Returns the forms of the model's outputs.
    pub fn run(&self, skeleton: &mut Skeleton) -> Result<Vec<Form>, Halt> {
        let graph = self.trace.graph();
        let nodes = graph.nodes();
        let last_reader = graph.last_readers();
        let pairs_units = self.effort.steps.is_some() && !skeleton.units.is_empty() && skeleton.inputs() > 1;
        let mut walk = Walk { pass: self, matcher: pairs_units.then(|| Matcher::new(skeleton)), skeleton, held: 0 };
        let mut layers = vec![Layer::default()];
        if self.is_doubled {
            layers[0].field = doubled::input_field(self.trace, self.indices);
        } else if nodes.len() == 1
            || nodes.iter().any(|node| node.inputs.contains(&0) && !matches!(node.op, Op::Conv(_)))
        {
            layers[0].field = field::input_field(graph.input_shape(), self.indices);
        }
        let mut errors = vec![0.0];
        let mut radii = (self.drift == Drift::PerNeuron).then(|| Radii::new(graph));
        for (id, node) in nodes.iter().enumerate().skip(1) {
            self.budget.check_time()?;
            let second = node.inputs.get(1).map(|&input| layers[input].field.clone());
            let source = &mut layers[node.inputs[0]];
            let first = if last_reader[node.inputs[0]] == id { std::mem::take(source) } else { source.clone() };
            node.inputs
                .iter()
                .filter(|&&input| last_reader[input] == id)
                .for_each(|&input| layers[input] = Layer::default());
            walk.held = 8 * layers.iter().map(|layer| numbers_in(&layer.field)).sum::<usize>();
            let carried: f64 = node.inputs.iter().map(|&input| errors[input]).sum();
            let mut layer = walk.apply(id, first, second, carried)?;
            if self.is_doubled {
                doubled::complete(&mut layer.field, node.shape.channels);
            }
            let noise = inflate(layer.noise + if self.is_doubled { 0.0 } else { self.trace.noise(id) });
            let carried = match node.op {
                // Rounding to codes has taken the error in, wherever the forms reach.
                Op::Quantize(_) | Op::IntConv(_) => self.trace.error(id),
                _ => graph.gain(node).stretch(carried),
            };
            errors.push(inflate(carried + noise));
            radii.iter_mut().for_each(|radii| radii.push(node, noise, errors[id]));
            layers.push(layer);
        }
        let patch = layers
            .pop()
            .and_then(|mut layer| layer.field.pop()?)
            .unwrap_or_else(|| Patch::zeros(vec![0], graph.output_count()));
        let mut forms = patch.forms(&self.base(graph.output(), 0), 0.0, &skeleton.ranges);
        for (class, form) in forms.iter_mut().enumerate() {
            form.slop = inflate(form.slop + radii.as_ref().map_or(errors[graph.output()], |radii| radii.last()[class]));
        }
        if forms.iter().all(|form| form.range(&skeleton.ranges).is_finite()) { Ok(forms) } else { Err(Halt::Overflow) }
    }
}

impl<'a> Walk<'a> {
    pub fn budget(&self) -> Budget<'a> {
        self.pass.budget.less(self.held + self.skeleton.bytes())
    }

    /// Bounds the Euclidean length of the magnitudes of a field's forms.
    pub fn reach(&self, field: &Field) -> f64 {
        inflate(
            field.iter().flatten().map(|patch| patch.spread(&self.skeleton.ranges).squared_reach()).sum::<f64>().sqrt(),
        )
    }

    /// The range of each channel of each pixel of a node that has a patch, and their squared reach.
    pub fn bounds(&self, node: NodeId, layer: &Layer) -> Result<(Vec<Vec<Interval>>, f64), Halt> {
        let (pass, ranges, mut bounds) = (self.pass, &self.skeleton.ranges, vec![Vec::new(); layer.field.len()]);
        let pixels =
            (0..).zip(&mut bounds).filter_map(|(pixel, bounds)| Some((pixel, layer.field[pixel].as_ref()?, bounds)));
        let squares = pass.budget.map(pixels, numbers_in(&layer.field), |(pixel, patch, bounds)| {
            let (spread, known) = (patch.spread(ranges), layer.known.get(pixel).map_or(&[][..], |known| known));
            *bounds = spread.around(&pass.base(node, pixel));
            bounds.iter_mut().zip(known).for_each(|(range, &known)| *range = range.meet(known));
            spread.squared_reach()
        })?;
        Ok((bounds, squares.iter().sum()))
    }

    /// A screen for a convolution whose only reader clips it from below.
    fn screen(&self, id: NodeId) -> Option<Screen<'a>> {
        let (trace, graph) = (self.pass.trace, self.pass.trace.graph());
        let mut readers = graph.nodes()[id..].iter().filter(|node| node.inputs.contains(&id));
        let (Op::Activation(Activation::Clip { low, .. }), None) = (&readers.next()?.op, readers.next()) else {
            return None;
        };
        Some(Screen { base: trace.values(id), floor: *low, filter_norm: graph.gain(&graph.nodes()[id]).filter_norm })
    }

    /// `error` is the rounding error that the node's input carries.
    fn apply(&mut self, id: NodeId, input: Layer, second: Option<Field>, error: f64) -> Result<Layer, Halt> {
        let graph = self.pass.trace.graph();
        let node = &graph.nodes()[id];
        let (shapes, channels) = ([graph.shape_before(node), node.shape], node.shape.channels);
        let name = format!("{} {}", self.pass.role, node.name);
        if matches!(node.op, Op::Activation(_) | Op::MaxPool(_) | Op::Quantize(_) | Op::IntConv(_)) {
            self.skeleton.layers.push(name.as_str().into());
        }
        if !matches!(node.op, Op::Conv(_) | Op::Activation(Activation::RELU)) {
            // The other operators work on a few copies of their input.
            self.budget().check_numbers(4 * numbers_in(&input.field))?;
        }
        let mut field = match node.op {
            Op::Conv(_) | Op::Scale(_) if self.pass.is_doubled => return self.map_doubled(node, input.field),
            Op::MaxPool(window) => return self.max_pool(id, window, input),
            Op::IntConv(ref conv) => return self.convolve_codes(id, conv, input, error),
            _ => input.field,
        };
        let noise = match &node.op {
            Op::Conv(conv) if node.inputs == [0] => {
                field = field::convolve_inputs(&conv.filter, shapes, self.pass.indices, self.budget())?;
                field.iter_mut().flatten().for_each(|patch| patch.scale(&conv.scale.factor));
                (gamma(2) + conv.scale.factor_error) * self.reach(&field)
            }
            Op::Conv(conv) => {
                let load;
                (field, load) = convolve(
                    &conv.filter,
                    Aids { placement: node.placement(), screen: self.screen(id) },
                    shapes,
                    field,
                    &self.skeleton.ranges,
                    self.budget(),
                )?;
                if conv.scale.factor.iter().any(|&factor| factor != 1.0) {
                    field.iter_mut().flatten().for_each(|patch| patch.scale(&conv.scale.factor));
                }
                conv.relative_error(load.depth) * graph.gain(node).window_norm * load.reach
            }
            Op::Scale(scale) => {
                field.iter_mut().enumerate().for_each(|(pixel, patch)| {
                    patch.iter_mut().for_each(|patch| patch.scale(scale.at(pixel, channels).0))
                });
                (gamma(2) + scale.factor_error) * self.reach(&field)
            }
            Op::Dequantize(quantizer) => {
                field.iter_mut().flatten().for_each(|patch| patch.scale(&vec![quantizer.scale.into(); channels]));
                // The model rounds each value to `f32`, unless the scale is a power of two.
                let share = if quantizer.scale.to_bits() << 9 == 0 { 0.0 } else { f64::from(f32::EPSILON) };
                let moving = (0..field.len())
                    .filter(|&pixel| field[pixel].is_some())
                    .map(|pixel| length(&self.pass.base(id, pixel)).powi(2))
                    .sum::<f64>()
                    .sqrt();
                share * (moving + self.reach(&field))
            }
            Op::Add => {
                let second = second.unwrap_or_default();
                // A sum in twice the precision errs by a share of its terms, not of its result.
                let reach = if self.pass.is_doubled { self.reach(&field) + self.reach(&second) } else { 0.0 };
                field = field::add(&field, &second, channels);
                if self.pass.is_doubled { FINER * gamma(2) * reach } else { gamma(2) * self.reach(&field) }
            }
            &Op::AvgPool { window, count_padding } => {
                let reach = self.reach(&field);
                field = field::average(window, count_padding, shapes, &field);
                gamma(window.taps() + 3) * graph.gain(node).lipschitz * reach
            }
            Op::Gather { sources, .. } => {
                field = field::gather(sources, shapes, &field, self.budget())?;
                0.0
            }
            &Op::Activation(activation) => return self.activate(id, node.inputs[0], activation, field),
            &Op::Quantize(quantizer) => {
                return self.follow(id, node.inputs[0], Curve::Round { quantizer, doubt: error }, field);
            }
            Op::Softmax => match &mut field[0] {
                None => 0.0,
                Some(patch) => {
                    let logits = patch.forms(&self.pass.base(node.inputs[0], 0), 0.0, &self.skeleton.ranges);
                    let forms = self.skeleton.softmax(&logits, &name, self.pass.effort, self.budget())?;
                    *patch = Patch::from_forms(&forms);
                    patch
                        .constants()
                        .iter_mut()
                        .zip(&*self.pass.base(id, 0))
                        .for_each(|(constant, base)| *constant -= base);
                    forms.iter().map(|form| form.slop + gamma(2) * (1.0 + form.coefficients[0].abs())).sum()
                }
            },
            Op::Input | Op::MaxPool(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => {
                return Err(Halt::Unsupported);
            }
        };
        Ok(Layer { field, known: Vec::new(), noise })
    }
}
