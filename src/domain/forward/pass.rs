//! The loop over a network's nodes, and the operators that need no file of their own.

use super::{
    activation::Neurons,
    layer::{self, LayerForms, numbers_in, scale_all},
    pixel::PixelForms,
    propagation::{ErrorTracking, NodeForms, Pass, Propagation},
    radii::Radii,
};
use crate::{
    domain::{
        Halt,
        skeleton::{Curve, Form, Skeleton},
        tighten::Matcher,
    },
    graph::{Activation, NodeId, Op, Quantizer},
    heuristics::Shortcut,
    numeric::rounding::{gamma, inflate, length},
};

/// Most operators work on up to this many copies of their input.
const WORKING_COPIES: usize = 4;

impl Pass<'_> {
    /// Returns the forms of the model's outputs.
    pub fn run(&self, skeleton: &mut Skeleton) -> Result<Vec<Form>, Halt> {
        let graph = self.trace.graph();
        let mut propagation = Propagation { pass: self, matcher: self.matcher(skeleton), skeleton, held: 0 };
        let (moves, input_error) = propagation.input_moves()?;
        let mut nodes = vec![NodeForms::from((self.arithmetic.input(self.trace, moves), input_error))];
        let (mut errors, last_readers) = (vec![input_error], graph.last_readers());
        let mut radii = (self.error_tracking == ErrorTracking::PerNeuron).then(|| Radii::new(graph, input_error));
        for (id, node) in graph.nodes().iter().enumerate().skip(1) {
            self.budget.check_time()?;
            let inputs = take_inputs(&mut nodes, &node.inputs, |input| last_readers[input] == id);
            propagation.held = size_of::<f64>() * nodes.iter().map(|node| numbers_in(&node.forms)).sum::<usize>();
            let carried = graph.carry(node, |input| errors[input], || propagation.product_sizes(id, &inputs));
            let mut result = propagation.apply(id, inputs, errors[node.inputs[0]])?;
            self.arithmetic.complete(&mut result.forms, node.shape.channels);
            let local_error = inflate(result.local_error + self.arithmetic.base_error(self.trace, id));
            let carried = match node.op {
                // Rounding to codes has taken the error in, wherever the forms reach.
                Op::Quantize(_) | Op::IntConv(_) => self.trace.error(id),
                _ => carried,
            };
            errors.push(inflate(carried + local_error));
            radii.iter_mut().for_each(|radii| radii.push(node, local_error, errors[id]));
            nodes.push(result);
        }
        let last = nodes.pop().and_then(|mut node| node.forms.pop()?);
        let last = last.unwrap_or_else(|| PixelForms::zeros(vec![0], graph.output_count()));
        let mut outputs = last.forms(&self.base(graph.output(), 0), &skeleton.ranges);
        for (class, form) in outputs.iter_mut().enumerate() {
            form.error =
                inflate(form.error + radii.as_ref().map_or(errors[graph.output()], |radii| radii.last()[class]));
        }
        if outputs.iter().all(|form| form.range(&skeleton.ranges).is_finite()) {
            Ok(outputs)
        } else {
            Err(Halt::Overflow)
        }
    }

    /// A line is split exactly, so it needs no pairs.
    pub(super) fn may_pair(&self, skeleton: &Skeleton) -> bool {
        self.tightening.steps.is_some() && skeleton.inputs() > 1 && skeleton.shortcuts.allows(Shortcut::Pairing)
    }

    fn matcher(&self, skeleton: &mut Skeleton) -> Option<Matcher> {
        (self.may_pair(skeleton) && !skeleton.layers.is_empty())
            .then(|| Matcher::new(skeleton, self.tightening.largest_miss))
    }
}

/// Moves out the inputs that no later node reads, and copies the others.
fn take_inputs(nodes: &mut [NodeForms], inputs: &[NodeId], is_last_read: impl Fn(NodeId) -> bool) -> Vec<NodeForms> {
    let take = |(place, &input): (usize, &NodeId)| match is_last_read(input) && !inputs[place + 1..].contains(&input) {
        true => std::mem::take(&mut nodes[input]),
        false => nodes[input].clone(),
    };
    inputs.iter().enumerate().map(take).collect()
}

impl Propagation<'_> {
    /// How the network's input moves from the image, and the error of that.
    fn input_moves(&mut self) -> Result<(LayerForms, f64), Halt> {
        let (inputs, shape) = (self.pass.inputs, self.pass.trace.graph().input_shape());
        let terms: usize = inputs.generators.iter().map(|generator| generator.terms().count()).sum();
        self.budget().check_numbers(WORKING_COPIES * terms)?;
        let mut moves = inputs.forms(shape);
        if inputs.clip.is_none() {
            return Ok((moves, 0.0));
        }
        self.skeleton.layers.push(format!("{} clip", self.pass.role).into());
        // The clip is `x - relu(x - high) + relu(low - x)`, and neither ReLU is on for the image.
        let (unclipped, mut error) = (moves.clone(), 0.0);
        for sign in [1.0, -1.0] {
            let beyond = |(pixel, forms): (usize, &Option<PixelForms>)| {
                let (mut forms, values) = (forms.clone()?, &self.pass.trace.values(0)[pixel * shape.channels..]);
                forms.scale(&vec![sign; shape.channels]);
                let edge =
                    |channel: usize| inputs.valid(channel * shape.pixels() + pixel, shape.len()).times(sign).high;
                Some(Neurons::of_relu(
                    pixel,
                    (0..shape.channels).map(|channel| sign * values[channel] - edge(channel)).collect(),
                    forms,
                ))
            };
            let mut pixels: Vec<_> = unclipped.iter().enumerate().filter_map(beyond).collect();
            error += self.relax(&mut pixels)?;
            let mut excess = vec![None; shape.pixels()];
            pixels.into_iter().for_each(|neurons| excess[neurons.pixel] = Some(neurons.forms));
            scale_all(&mut excess, &vec![-sign; shape.channels]);
            moves = layer::add(&moves, &excess, shape.channels);
            // The sum rounds once.
            error += gamma(2) * self.reach(&moves);
        }
        Ok((moves, inflate(error)))
    }

    /// `error` is the rounding error that the node's first input carries.
    fn apply(&mut self, id: NodeId, mut inputs: Vec<NodeForms>, error: f64) -> Result<NodeForms, Halt> {
        let (node, arithmetic) = (&self.pass.trace.graph().nodes()[id], self.pass.arithmetic);
        let (mut input, name) = (inputs.remove(0), format!("{} {}", self.pass.role, node.name));
        if matches!(node.op, Op::Activation(_) | Op::MaxPool(_) | Op::Multiply | Op::Quantize(_) | Op::IntConv(_)) {
            self.skeleton.layers.push(name.as_str().into());
        }
        if !matches!(node.op, Op::Conv(_) | Op::Activation(Activation::RELU)) {
            self.budget().check_numbers(WORKING_COPIES * numbers_in(&input.forms))?;
        }
        match &node.op {
            Op::Conv(conv) => arithmetic.convolve(&self.site(id), conv, input.forms).map(Into::into),
            Op::Scale(scale) => {
                let error = arithmetic.rescale(&self.site(id), scale, &mut input.forms);
                Ok((input.forms, error).into())
            }
            Op::Add => Ok(arithmetic.add(&self.site(id), &input.forms, &inputs[0].forms).into()),
            Op::Multiply => self.multiply(id, [&input.forms, &inputs[0].forms]),
            Op::Concat => Ok((layer::concat(self.site(id).shapes(), [&input.forms, &inputs[0].forms]), 0.0).into()),
            &Op::AvgPool { window, count_padding } => {
                // A term meets a rounded reciprocal, a product, and an addition for each cell.
                let error = gamma(window.taps() + 3) * self.site(id).lipschitz().constant * self.reach(&input.forms);
                Ok((layer::average(window, count_padding, self.site(id).shapes(), &input.forms), error).into())
            }
            Op::Gather { sources, .. } => {
                let readers = self.pass.trace.graph().readers(node, node.inputs[0], &layer::reached(&input.forms));
                Ok((layer::gather(sources, self.site(id).shapes(), readers, &input.forms, self.budget())?, 0.0).into())
            }
            &Op::Activation(activation) => self.activate(id, node.inputs[0], activation, input.forms),
            &Op::MaxPool(window) => self.max_pool(id, window, input),
            Op::Softmax => self.softmax(id, &name, input.forms),
            &Op::Quantize(quantizer) => {
                self.apply_curve(id, node.inputs[0], Curve::Round { quantizer, argument_error: error }, input.forms)
            }
            &Op::Dequantize(quantizer) => Ok(self.dequantize(id, quantizer, input.forms)),
            Op::IntConv(conv) => self.convolve_codes(id, conv, input, error),
            Op::Input | Op::IntPool(_) | Op::Table(_) => Err(Halt::Unsupported),
        }
    }

    fn dequantize(&self, id: NodeId, quantizer: Quantizer, mut forms: LayerForms) -> NodeForms {
        scale_all(&mut forms, &vec![quantizer.scale.into(); self.site(id).node().shape.channels]);
        // The model rounds each value to `f32`, and the base was rounded too, unless the scale is a power of two.
        let is_power_of_two = quantizer.scale.to_bits() << 9 == 0;
        let share = if is_power_of_two { 0.0 } else { f64::from(f32::EPSILON) };
        let moving = (0..forms.len()).filter(|&pixel| forms[pixel].is_some());
        let bases = moving.map(|pixel| length(&self.pass.base(id, pixel)).powi(2)).sum::<f64>().sqrt();
        let error = share * (bases + self.reach(&forms));
        (forms, error).into()
    }

    fn softmax(&mut self, id: NodeId, name: &str, mut forms: LayerForms) -> Result<NodeForms, Halt> {
        let Some(pixel) = &mut forms[0] else { return Ok((forms, 0.0).into()) };
        let logits = pixel.forms(&self.pass.base(self.site(id).node().inputs[0], 0), &self.skeleton.ranges);
        let budget = self.budget();
        let probabilities = self.skeleton.softmax(&logits, name, self.pass.tightening, budget)?;
        *pixel = PixelForms::from_forms(&probabilities);
        pixel.constants().iter_mut().zip(&*self.pass.base(id, 0)).for_each(|(constant, base)| *constant -= base);
        // Taking off a base, which is at most 1, rounds once.
        let error = probabilities.iter().map(|form| form.error + gamma(2) * (1.0 + form.coefficients[0].abs())).sum();
        Ok((forms, error).into())
    }
}
