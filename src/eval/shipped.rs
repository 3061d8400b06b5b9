//! Runs a model in the precision that it ships in, to measure what real arithmetic leaves out.
//!
//! Convolutions are summed in float32, and each layer's results are rounded to its own type. A
//! runtime rounds in an order of its own, so later runs dither those roundings. Any order can tip a
//! quantizer whose argument is next to a step, so those codes are tipped on purpose. Nothing here
//! is proved.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{float, float32::spread, integer::Sums, layer::Layer};
use crate::{
    graph::{Activation, Conv, Graph, Node, Op, Precision, Quantizer, Shape},
    numeric::{rounding::sum_by, vectorised},
};

/// How far another order of summation may move a float32 value, in roundings of the value and of its
/// layer's usual size. A sum of `n` terms strays by about `√n / 2` of them, and few layers sum over
/// 4,096 terms without blocking.
const ORDER_ROUNDINGS: f64 = 32.0;
/// The same for a 16-bit type, whose sums are held in float32 and rounded once or twice.
const NARROW_ROUNDINGS: f64 = 1.0;

/// Which codes of a quantizer that reads a float layer are tipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tipping {
    /// Those that rounding can tip on this very input.
    InDoubt,
    /// Also the one nearest to a step, which some input nearby brings into doubt.
    AlsoNearest,
}

pub struct ShippedRun {
    /// They are infinite if any layer overflowed.
    pub outputs: Vec<f64>,
    pub has_tipped: bool,
    /// The largest magnitude that a float16 layer held, or 0.
    pub float16_peak: f64,
}

/// For each node, whether every runtime computes the very same bits there.
pub fn bit_true_nodes(graph: &Graph) -> Vec<bool> {
    let mut is_bit_true = Vec::with_capacity(graph.nodes().len());
    for node in graph.nodes() {
        is_bit_true.push(!rounds(node) && node.inputs.iter().all(|&input| is_bit_true[input]));
    }
    is_bit_true
}

/// Whether the node itself may round in a way that the model does not define.
fn rounds(node: &Node) -> bool {
    let is_narrow = node.precision.is_narrow();
    match node.op {
        Op::Input | Op::Quantize(_) | Op::Dequantize(_) => is_narrow,
        Op::Activation(Activation::Clip { low, high }) => {
            [low, high].iter().any(|&end| node.precision.round(end) != end)
        }
        Op::MaxPool(_) | Op::Gather { .. } | Op::Concat | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => false,
        Op::Conv(_) | Op::Scale(_) | Op::Activation(_) | Op::AvgPool { .. } | Op::Add | Op::Multiply | Op::Softmax => {
            true
        }
    }
}

/// Run 0 rounds to nearest and tips every code in doubt. Later runs dither, and tip about half.
pub fn run_as_shipped(graph: &Graph, input: &[f32], run: u64, tipping: Tipping) -> ShippedRun {
    let (nodes, last_readers) = (graph.nodes(), graph.last_readers());
    let mut dither = (run > 0).then(|| ChaCha8Rng::seed_from_u64(run));
    let mut result = ShippedRun { outputs: Vec::new(), has_tipped: false, float16_peak: 0.0 };
    let (mut layers, mut is_finite) = (Vec::<Layer>::new(), true);
    // Whether a node holds rounded reals, and not codes or the values that codes stand for.
    let mut is_rounded = Vec::new();
    for (id, node) in nodes.iter().enumerate() {
        let mut values = match node.op {
            Op::Input => graph.input_shape().stored(input.iter().map(|&value| value.into())),
            _ => compute(graph, node, [&layers[node.inputs[0]], &layers[node.inputs[node.inputs.len() - 1]]]),
        };
        let reads_rounded = node.inputs.iter().any(|&input| is_rounded[input]);
        match node.op {
            Op::Quantize(quantizer) if reads_rounded || rounds(node) => {
                let (source, dither) = (&layers[node.inputs[0]].values, dither.as_mut());
                result.has_tipped |=
                    tip(quantizer, nodes[node.inputs[0]].precision, source, &mut values, tipping, dither);
            }
            _ if rounds(node) => {
                round(node.precision, &mut values, dither.as_mut().filter(|_| id > 0));
                let peak = largest_magnitude(&values);
                is_finite &= peak.is_finite();
                if node.precision == Precision::Float16 {
                    result.float16_peak = result.float16_peak.max(peak);
                }
            }
            _ => {}
        }
        is_rounded.push(!matches!(node.op, Op::Quantize(_)) && (reads_rounded || rounds(node)));
        node.inputs
            .iter()
            .filter(|&&input| last_readers[input] == id)
            .for_each(|&input| layers[input] = Layer::default());
        layers.push(Layer { values, changed: (0..node.shape.pixels()).collect(), ..Layer::default() });
    }
    result.outputs = layers.pop().unwrap_or_default().values;
    if !is_finite {
        result.outputs.fill(f64::INFINITY);
    }
    result
}

/// One node's values from those of its first and last input. Codes are exact, and reals are in `f32`.
pub fn run_node(graph: &Graph, node: &Node, inputs: [&[f32]; 2]) -> Vec<f32> {
    if let Op::Activation(Activation::Clip { low, high }) = node.op {
        return inputs[0].iter().map(|value| value.clamp(low as f32, high as f32)).collect();
    }
    let changed = Vec::from_iter(0..graph.shape_before(node).pixels());
    let layer =
        |values: &[f32]| Layer { values: values.iter().map(|&value| value.into()).collect(), ..Layer::default() };
    let (first, last) = (Layer { changed, ..layer(inputs[0]) }, (node.inputs.len() > 1).then(|| layer(inputs[1])));
    compute(graph, node, [&first, last.as_ref().unwrap_or(&first)]).into_iter().map(|value| value as f32).collect()
}

fn compute(graph: &Graph, node: &Node, inputs: [&Layer; 2]) -> Vec<f64> {
    let (shape, pixels) = (graph.shape_before(node), Vec::from_iter(0..node.shape.pixels()));
    let mut values = vec![0.0; node.shape.len()];
    match &node.op {
        Op::Conv(conv) if node.precision == Precision::Float64 => {
            super::conv::Convolution::plain(conv, &inputs[0].values, [shape, node.shape]).compute(
                &pixels,
                &mut values,
                &mut vec![0.0; pixels.len()],
            );
        }
        Op::Conv(conv) => convolve(conv, node.precision, &inputs[0].values, [shape, node.shape], &mut values),
        Op::IntConv(conv) => Sums::default().convolve(conv, inputs[0], shape, node.shape, &pixels, &mut values),
        _ => float::compute(graph, node, inputs, &pixels, &mut values, &mut vec![0.0; pixels.len()]),
    }
    values
}

vectorised!(
    fn round(precision: Precision, values: &mut [f64], dither: Option<&mut ChaCha8Rng>) {
        if let Some(random) = dither {
            let mut noise = vec![0i8; values.len()];
            random.fill(&mut noise[..]);
            let step = precision.unit_roundoff() / 256.0;
            values.iter_mut().zip(noise).for_each(|(value, noise)| *value *= 1.0 + step * f64::from(noise));
        }
        match precision {
            // With the type spelled out, the common loop vectorises.
            Precision::Float32 => values.iter_mut().for_each(|value| *value = Precision::Float32.round(*value)),
            _ => values.iter_mut().for_each(|value| *value = precision.round(*value)),
        }
    }
);

vectorised!(
    /// A NaN counts as infinite.
    fn largest_magnitude(values: &[f64]) -> f64 {
        let bits = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
        f64::from_bits(bits.min(f64::INFINITY.to_bits()))
    }
);

/// Moves each code in doubt across its step, and says whether any moved.
fn tip(
    quantizer: Quantizer,
    precision: Precision,
    arguments: &[f64],
    codes: &mut [f64],
    tipping: Tipping,
    mut dither: Option<&mut ChaCha8Rng>,
) -> bool {
    let usual = (sum_by(arguments, |x| x * x) / arguments.len() as f64).sqrt();
    let share = precision.unit_roundoff() * if precision.is_narrow() { NARROW_ROUNDINGS } else { ORDER_ROUNDINGS };
    let (scale, mut has_tipped, mut nearest) = (f64::from(quantizer.scale), false, None::<(f64, usize, f64)>);
    for (index, (&x, code)) in arguments.iter().zip(&mut *codes).enumerate() {
        let offset = x - (*code - f64::from(quantizer.zero)) * scale;
        let (distance, other) = (0.5 * scale - offset.abs(), *code + 1f64.copysign(offset));
        if !(f64::from(quantizer.low)..=f64::from(quantizer.high)).contains(&other) {
            continue;
        }
        if distance <= share * (x.abs() + usual) {
            if dither.as_mut().is_none_or(|random| random.random()) {
                (*code, has_tipped) = (other, true);
            }
        } else if nearest.is_none_or(|(least, ..)| distance < least) {
            nearest = Some((distance, index, other));
        }
    }
    match nearest {
        Some((_, index, other)) if tipping == Tipping::AlsoNearest && !has_tipped => {
            codes[index] = other;
            true
        }
        _ => has_tipped,
    }
}

/// A folded batch norm is a layer of its own in the runtime, so the sums are rounded before it.
fn convolve(conv: &Conv, precision: Precision, input: &[f64], [shape, output]: [Shape; 2], out: &mut [f64]) {
    let (input, mut sums): (Vec<_>, _) = (input.iter().map(|&value| value as f32).collect(), vec![0f32; output.len()]);
    spread(&conv.filter, &input, |pixel| conv.filter.window.feeds(shape, output, pixel), &mut sums);
    scale_sums(conv, precision, &sums, out);
}

vectorised!(
    fn scale_sums(conv: &Conv, precision: Precision, sums: &[f32], out: &mut [f64]) {
        let Conv { filter, scale } = conv;
        out.iter_mut().zip(sums).for_each(|(out, &sum)| *out = sum.into());
        if precision.is_narrow() && scale.factor.iter().any(|&factor| factor != 1.0) {
            round(precision, out, None);
        }
        for out in out.chunks_mut(filter.outputs) {
            let entries = scale.factor.iter().zip(&scale.shift);
            out.iter_mut().zip(entries).for_each(|(out, (factor, shift))| *out = *out * factor + shift);
        }
    }
);
