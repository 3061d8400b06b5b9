//! One pass through a network, which adds its nonlinear neurons to a skeleton.
//!
//! Each neuron is its value on the image, from a trace, plus a form for how it moves. The forms
//! are read as an exact run with some noise added at each layer. No decision depends on that noise:
//! it is only carried to the output, as one Euclidean length that each layer's gain multiplies.

use std::sync::Arc;

use super::{
    Budget, Curve, Effort, Form, Halt, Skeleton,
    grow::{Candidate, Fate},
    patch::{self, Field, Patch, numbers_in},
    radii::Radii,
    twin::Matcher,
};
use crate::{
    eval::Trace,
    graph::{Activation, NodeId, Op},
    numeric::{
        Interval,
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
    pub budget: Budget<'a>,
}

/// One pixel on its way through a curve.
pub(super) struct Site {
    pub pixel: usize,
    /// The argument on the image.
    pub before: Vec<f64>,
    /// The result on the image.
    pub after: Vec<f64>,
    pub patch: Patch,
    /// After the curve: what is known of a ReLU's result.
    pub known: Vec<Interval>,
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
    matcher: Option<Matcher>,
    /// The bytes that the layers kept for later take.
    held: usize,
}

impl Pass<'_> {
    /// Returns the forms of the model's outputs.
    pub fn run(&self, skeleton: &mut Skeleton) -> Result<Vec<Form>, Halt> {
        let graph = self.trace.graph();
        let nodes = graph.nodes();
        let mut last_reader = vec![0; nodes.len()];
        nodes.iter().enumerate().for_each(|(id, node)| node.inputs.iter().for_each(|&input| last_reader[input] = id));
        let pairs_units = self.effort.steps.is_some() && !skeleton.units.is_empty() && skeleton.inputs() > 1;
        let mut walk = Walk { pass: self, matcher: pairs_units.then(|| Matcher::new(skeleton)), skeleton, held: 0 };
        let mut layers =
            vec![Layer { field: patch::input_field(graph.input_shape(), self.indices), ..Layer::default() }];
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
            let layer = walk.apply(id, first, second, carried)?;
            let noise = inflate(layer.noise + self.trace.noise(id));
            let carried = if matches!(node.op, Op::Quantize(_)) { 0.0 } else { graph.gain(node).stretch(carried) };
            errors.push(inflate(carried + noise));
            radii.iter_mut().for_each(|radii| radii.push(node, noise, errors[id]));
            layers.push(layer);
        }
        let patch = layers
            .pop()
            .and_then(|mut layer| layer.field.pop()?)
            .unwrap_or_else(|| Patch::zeros(vec![0], graph.output_count()));
        let mut forms = patch.forms(self.trace.output(), 0.0, &skeleton.ranges);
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

    /// `error` is the rounding error that the node's input carries.
    fn apply(&mut self, id: NodeId, input: Layer, second: Option<Field>, error: f64) -> Result<Layer, Halt> {
        let graph = self.pass.trace.graph();
        let node = &graph.nodes()[id];
        let (shapes, channels) = ([graph.shape_before(node), node.shape], node.shape.channels);
        let name = format!("{} {}", self.pass.role, node.name);
        if matches!(node.op, Op::Activation(_) | Op::MaxPool(_) | Op::Quantize(_)) {
            self.skeleton.layers.push(name.as_str().into());
        }
        if !matches!(node.op, Op::Conv(_) | Op::Activation(Activation::RELU)) {
            // The other operators work on a few copies of their input.
            self.budget().check_numbers(4 * numbers_in(&input.field))?;
        }
        let mut field = match node.op {
            Op::MaxPool(window) => return self.max_pool(id, window, input),
            _ => input.field,
        };
        let noise = match &node.op {
            Op::Conv(conv) => {
                let load;
                (field, load) = patch::convolve(&conv.filter, shapes, field, &self.skeleton.ranges, self.budget())?;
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
                let moving = self.sites(id, &field).map(|(_, _, after)| length(after).powi(2)).sum::<f64>().sqrt();
                share * (moving + self.reach(&field))
            }
            Op::Add => {
                field = patch::add(&field, &second.unwrap_or_default(), channels);
                gamma(2) * self.reach(&field)
            }
            &Op::AvgPool { window, count_padding } => {
                let reach = self.reach(&field);
                field = patch::average(window, count_padding, shapes, &field);
                gamma(window.taps() + 3) * graph.gain(node).lipschitz * reach
            }
            Op::Gather { sources, .. } => {
                field = patch::gather(sources, shapes, &field, self.budget())?;
                0.0
            }
            &Op::Activation(activation) => return self.activate(id, activation, field),
            &Op::Quantize(quantizer) => return self.follow(id, Curve::Round { quantizer, doubt: error }, field),
            Op::Softmax => match &mut field[0] {
                None => 0.0,
                Some(patch) => {
                    let logits = patch.forms(self.pass.trace.values(node.inputs[0]), 0.0, &self.skeleton.ranges);
                    let forms = self.skeleton.softmax(&logits, &name, self.pass.effort, self.budget())?;
                    *patch = Patch::from_forms(&forms);
                    patch
                        .constants()
                        .iter_mut()
                        .zip(self.pass.trace.values(id))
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

    /// Each pixel of an elementwise node that has a patch, with its input and output on the image.
    fn sites(&self, id: NodeId, field: &Field) -> impl Iterator<Item = (usize, &'a [f64], &'a [f64])> + use<'a> {
        let (trace, node) = (self.pass.trace, &self.pass.trace.graph().nodes()[id]);
        let at =
            move |id: NodeId, pixel: usize| &trace.values(id)[pixel * node.shape.channels..][..node.shape.channels];
        let pixels: Vec<_> = (0..field.len()).filter(|&pixel| field[pixel].is_some()).collect();
        pixels.into_iter().map(move |pixel| (pixel, at(node.inputs[0], pixel), at(id, pixel)))
    }

    fn activate(&mut self, id: NodeId, activation: Activation, field: Field) -> Result<Layer, Halt> {
        let channels = self.pass.trace.graph().nodes()[id].shape.channels;
        // The function is `straight · z + Σ weight · relu(z - knee)`, plus a constant.
        let (straight, knees) = match activation {
            Activation::Sigmoid => return self.follow(id, Curve::Sigmoid, field),
            Activation::Tanh => return self.follow(id, Curve::Tanh, field),
            Activation::RELU => return self.hinge(id, 0.0, field),
            Activation::LeakyRelu(slope) => (slope, vec![(0.0, 1.0 - slope)]),
            Activation::Clip { low, high } => (
                f64::from(low.is_infinite()),
                [(low, 1.0), (high, -1.0)].into_iter().filter(|(knee, _)| knee.is_finite()).collect(),
            ),
        };
        let scaled = |mut field: Field, factor: f64| {
            field.iter_mut().flatten().for_each(|patch| patch.scale(&vec![factor; channels]));
            field
        };
        let (reach, mut sum) =
            (self.reach(&field), Layer { field: scaled(field.clone(), straight), ..Layer::default() });
        for (knee, weight) in knees {
            let bent = self.hinge(id, knee, field.clone())?;
            sum.noise += weight.abs() * bent.noise
                + gamma(4) * (weight.abs() * self.reach(&bent.field) + (1.0 + straight.abs()) * reach);
            sum.field = patch::add(&sum.field, &scaled(bent.field, weight), channels);
            if let Activation::Clip { low, high } = activation
                && knee == low
            {
                let clipped = |range: &Interval| {
                    Interval::new(low, (range.times(1.0 + gamma(2)) + Interval::point(low)).high.min(high))
                };
                sum.known = bent.known.iter().map(|pixel| pixel.iter().map(clipped).collect()).collect();
            }
        }
        Ok(sum)
    }

    /// How `relu(z - knee)` moves.
    fn hinge(&mut self, id: NodeId, knee: f64, field: Field) -> Result<Layer, Halt> {
        let bases = self.sites(id, &field).map(|(pixel, before, _)| {
            let before: Vec<_> = before.iter().map(|value| value - knee).collect();
            (pixel, before.iter().map(|value| value.max(0.0)).collect(), before)
        });
        self.bend_field(Curve::Relu, bases, field)
    }

    /// How a curve that is the node's whole function moves.
    fn follow(&mut self, id: NodeId, curve: Curve, field: Field) -> Result<Layer, Halt> {
        let bases = self.sites(id, &field).map(|(pixel, before, after)| (pixel, after.into(), before.into()));
        self.bend_field(curve, bases, field)
    }

    fn bend_field(
        &mut self,
        curve: Curve,
        bases: impl Iterator<Item = (usize, Vec<f64>, Vec<f64>)>,
        mut field: Field,
    ) -> Result<Layer, Halt> {
        let site = |(pixel, after, before): (usize, _, _)| {
            Some(Site { pixel, before, after, patch: field[pixel].take()?, known: Vec::new() })
        };
        let mut sites: Vec<_> = bases.filter_map(site).collect();
        let noise = self.bend(curve, &mut sites)?;
        let mut known = vec![Vec::new(); field.len()];
        sites.into_iter().for_each(|site| (field[site.pixel], known[site.pixel]) = (Some(site.patch), site.known));
        Ok(Layer { field, known, noise })
    }

    /// Takes each site's patch through the curve, and returns the rounding error of doing so.
    pub fn bend(&mut self, curve: Curve, sites: &mut [Site]) -> Result<f64, Halt> {
        let budget = self.budget().less(8 * sites.iter().map(|site| site.patch.coefficients.len()).sum::<usize>());
        let (mut candidates, mut lines, mut numbers) = (Vec::new(), Vec::with_capacity(sites.len()), 0);
        for site in sites.iter_mut() {
            let spread = site.patch.spread(&self.skeleton.ranges);
            if !spread.squared_reach().is_finite() {
                return Err(Halt::Overflow);
            }
            let mut symbols: Option<Arc<[u32]>> = None;
            let mut fates = Vec::with_capacity(site.before.len());
            for (channel, &before) in site.before.iter().enumerate() {
                let bounds = Interval::point(before) + spread.range(channel);
                let line = curve.as_line(bounds);
                if line.is_none() {
                    // Its form is held twice while it is stored, and it may add a row to the patch.
                    numbers += 2 * site.patch.symbols.len() + site.before.len() + 32;
                    budget.check_numbers(numbers)?;
                    let symbols = symbols.get_or_insert_with(|| site.patch.symbols[..].into()).clone();
                    let mut form = Form { symbols, coefficients: site.patch.column(channel).collect(), slop: 0.0 };
                    form.coefficients[0] += before;
                    candidates.push(Candidate { form, curve, bounds: Interval::ALL, partner: None });
                }
                if curve == Curve::Relu {
                    site.known.push(Interval::new(bounds.low.max(0.0), bounds.high.max(0.0)));
                }
                fates.push(line.map(Fate::line));
            }
            lines.push((fates, spread.reach));
        }
        if candidates.len() / 4 > self.pass.effort.most_units {
            return Err(Halt::Crowded);
        }
        self.matcher.iter_mut().for_each(|matcher| matcher.propose(self.skeleton, &mut candidates));
        let layer = self.skeleton.layers.len() - 1;
        let mut decided = self.skeleton.add_stage(candidates, layer, self.pass.effort, budget)?.into_iter();
        let mut squares = 0.0;
        for (site, (fates, reach)) in sites.iter_mut().zip(lines) {
            let fates: Vec<Fate> = fates.into_iter().filter_map(|line| line.or_else(|| decided.next())).collect();
            site.patch.scale(&fates.iter().map(|fate| fate.slope).collect::<Vec<_>>());
            for (channel, fate) in fates.iter().enumerate() {
                let (before, after) = (site.before[channel], site.after[channel]);
                site.patch.coefficients[channel] += fate.slope * before + fate.constant - after;
                // A ReLU rounds only where it may switch, and there its base is within its reach.
                squares += if curve == Curve::Relu {
                    reach[channel]
                } else {
                    fate.slope * (reach[channel] + before.abs()) + fate.constant.abs() + after.abs()
                }
                .powi(2);
                if let Some(symbol) = fate.symbol {
                    site.patch.symbols.push(symbol);
                    site.patch.coefficients.extend((0..fates.len()).map(|column| f64::from(column == channel)));
                } else if curve == Curve::Relu && fate.slope == 0.0 {
                    site.known[channel] = Interval::point(0.0);
                }
            }
        }
        Ok(gamma(10) * squares.sqrt())
    }
}
