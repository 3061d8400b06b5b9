//! The loop over a network's nodes, which a line and a list of scenarios share.

use super::{
    deviations::{Deviations, LayerDeviations},
    linear::{self, Convolution},
};
use crate::{
    domain::{Budget, Halt},
    eval::Trace,
    graph::{Activation, Graph, NodeId, Op, ProductSizes, Window},
    numeric::rounding::{UNIT, gamma, inflate, length},
};

/// A bound on the Euclidean distance from the true run, by its source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Error {
    pub rounding: f64,
    /// From taking a smooth function for a line. It falls with the square of a span's length.
    pub curvature: f64,
}

impl Error {
    pub fn of_rounding(rounding: f64) -> Self {
        Self { rounding, curvature: 0.0 }
    }

    pub fn total(self) -> f64 {
        inflate(self.rounding + self.curvature)
    }
}

/// What the rows of the deviations stand for.
pub trait Causes {
    /// The runs that give the bases. At each input, a base is a mean of theirs.
    fn traces(&self) -> &[&Trace<'_>];

    /// Bounds the Euclidean length of the magnitudes of a pixel's deviations, at any one input.
    fn reach(&self, deviations: &Deviations) -> f64;

    /// Each returns the local error that its deviations add.
    fn activate(&mut self, id: NodeId, activation: Activation, input: LayerDeviations) -> (LayerDeviations, Error);

    fn max_pool(&mut self, id: NodeId, window: Window, input: &[Deviations]) -> (LayerDeviations, Error);

    fn multiply(&mut self, id: NodeId, inputs: [&[Deviations]; 2]) -> (LayerDeviations, Error);

    /// Gives up if there are too many of them.
    fn check(&self) -> Result<(), Halt>;
}

/// Whether each of the model's operators has a rule here.
pub fn can_follow(graph: &Graph) -> bool {
    graph.nodes().iter().all(|node| match node.op {
        Op::Input | Op::Conv(_) | Op::Scale(_) | Op::Add | Op::AvgPool { .. } | Op::Gather { .. } => true,
        Op::Activation(_) | Op::MaxPool(_) | Op::Concat | Op::Multiply => true,
        Op::Softmax | Op::Quantize(_) | Op::Dequantize(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => false,
    })
}

pub fn total_reach(causes: &impl Causes, layer: &[Deviations]) -> f64 {
    length(&layer.iter().map(|deviations| causes.reach(deviations)).collect::<Vec<_>>())
}

/// Takes the input's deviations, and their error, to the output's.
pub fn propagate(
    graph: &Graph,
    causes: &mut impl Causes,
    input: (LayerDeviations, Error),
    budget: Budget,
) -> Result<(Deviations, Error), Halt> {
    let (mut layers, mut errors, last_readers) = (vec![input.0], vec![input.1], graph.last_readers());
    for (id, node) in graph.nodes().iter().enumerate().skip(1) {
        budget.check_time()?;
        causes.check()?;
        let held = layers.iter().flatten().map(|deviations| deviations.values.len()).sum::<usize>();
        budget.check_numbers(2 * held)?;
        let (first, shapes) = (node.inputs[0], [graph.shape_before(node), node.shape]);
        let (lipschitz, input) = (graph.lipschitz(node), &layers[first]);
        // A term meets the product with its factor, and one addition for each of the others.
        let summed = |layer: LayerDeviations, terms: usize, share: f64| {
            let reach: f64 = node.inputs.iter().map(|&input| total_reach(causes, &layers[input])).sum();
            (layer, Error::of_rounding((gamma(terms + 1) + share) * lipschitz.constant * reach))
        };
        let (layer, local) = match &node.op {
            Op::Conv(conv) => {
                let convolution = Convolution { conv, shapes, input };
                convolve(graph, id, &convolution, causes, budget.less(size_of::<f64>() * held))?
            }
            Op::Scale(scale) => summed(linear::scale(scale, node.shape.channels, input), 1, scale.factor_error),
            Op::Add => summed(linear::add(input, &layers[node.inputs[1]]), 2, 0.0),
            &Op::AvgPool { window, count_padding } => {
                summed(linear::average(window, count_padding, shapes, input), window.taps(), UNIT)
            }
            Op::Gather { sources, .. } => (linear::gather(sources, shapes, input), Error::default()),
            Op::Concat => (linear::concat(input, shapes[0].channels, &layers[node.inputs[1]]), Error::default()),
            Op::Multiply => causes.multiply(id, [input, &layers[node.inputs[1]]]),
            &Op::Activation(activation) => {
                let input = if last_readers[first] == id { std::mem::take(&mut layers[first]) } else { input.clone() };
                causes.activate(id, activation, input)
            }
            &Op::MaxPool(window) => causes.max_pool(id, window, input),
            Op::Input
            | Op::Softmax
            | Op::Quantize(_)
            | Op::Dequantize(_)
            | Op::IntConv(_)
            | Op::IntPool(_)
            | Op::Table(_) => {
                return Err(Halt::Unsupported);
            }
        };
        let sizes = || {
            let [first, second] = [0, 1].map(|side| magnitudes(causes, node.inputs[side], &layers[node.inputs[side]]));
            ProductSizes::new(first, second)
        };
        let [rounding, total] = [|error: Error| error.rounding, Error::total]
            .map(|part| graph.carry(node, |input| part(errors[input]), sizes));
        let curvature =
            if node.inputs.iter().any(|&input| errors[input].curvature > 0.0) { total - rounding } else { 0.0 };
        let base_error = causes.traces().iter().map(|trace| trace.local_error(id)).fold(0.0, f64::max);
        errors.push(Error {
            rounding: inflate(rounding + base_error + local.rounding),
            curvature: inflate(curvature + local.curvature),
        });
        node.inputs.iter().filter(|&&input| last_readers[input] == id).for_each(|&input| layers[input] = Vec::new());
        layers.push(layer);
    }
    Ok((layers.pop().and_then(|mut layer| layer.pop()).unwrap_or_default(), errors[graph.output()]))
}

/// Bounds the magnitude of each of a node's values.
fn magnitudes(causes: &impl Causes, id: NodeId, layer: &[Deviations]) -> Vec<f64> {
    let reaches: Vec<_> = layer.iter().map(|deviations| causes.reach(deviations)).collect();
    let (traces, count) = (causes.traces(), causes.traces()[0].values(id).len());
    let largest = |index: usize| traces.iter().map(|trace| trace.values(id)[index].abs()).fold(0.0, f64::max);
    (0..count).map(|index| largest(index) + reaches[index / (count / layer.len())]).collect()
}

/// Leaves out the channels that stay below the point where the activation after them turns flat.
fn convolve(
    graph: &Graph,
    id: NodeId,
    convolution: &Convolution,
    causes: &impl Causes,
    budget: Budget,
) -> Result<(LayerDeviations, Error), Halt> {
    let (node, lipschitz) = (&graph.nodes()[id], graph.lipschitz(&graph.nodes()[id]));
    let floor = graph.floor_after(id).unwrap_or(f64::NEG_INFINITY);
    let reaches: Vec<_> = convolution.input.iter().map(|deviations| causes.reach(deviations)).collect();
    let (mut layer, mut squares, mut numbers) = (Vec::with_capacity(node.shape.pixels()), 0.0, 0);
    for pixel in 0..node.shape.pixels() {
        let window: f64 = convolution.sources(pixel).map(|(_, source)| reaches[source].powi(2)).sum();
        // By Cauchy and Schwarz, no output deviates by more than its filter's length times its window's.
        let limit = (floor - inflate(lipschitz.filter_norm * window.sqrt())).next_down();
        let is_off = |channel: usize| {
            causes.traces().iter().all(|trace| trace.values(id)[pixel * node.shape.channels + channel] < limit)
        };
        layer.push(convolution.pixel(pixel, |channel| !is_off(channel)));
        (squares, numbers) = (squares + window, numbers + layer[pixel].values.len());
        budget.check_numbers(numbers)?;
    }
    let depth = convolution.input.iter().map(|deviations| deviations.channels.len()).max().unwrap_or(0);
    Ok((layer, Error::of_rounding(convolution.conv.relative_error(depth) * lipschitz.window_norm * squares.sqrt())))
}
