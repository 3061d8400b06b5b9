//! Why two models differ on one input. These are measurements for people to read, not proofs.

use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::question::{Outputs, Region, Space};
use crate::{
    eval::{Trace, softmax},
    graph::{Builder, Graph, Node, NodeId, Op, Pairing, Quantizer},
};

/// Two layers line up if their values correlate at least this well.
const LEAST_CORRELATION: f64 = 0.5;
/// How many codes a lifted clamp allows on each side of the zero point.
const LIFTED_CODES: i32 = 8000;

/// How far apart the models are after a layer that both have.
#[derive(Clone, Debug)]
pub struct LayerGap {
    /// As the original names it.
    pub layer: String,
    pub variant_layer: String,
    pub largest: f64,
    /// The length of the difference, as a share of the length of the original's values.
    pub relative: f64,
}

/// A layer of the variant whose quantizer clamps some values.
#[derive(Clone, Debug)]
pub struct Clamp {
    pub layer: String,
    pub clamped: usize,
    pub values: usize,
    /// The value that overshoots most, and the end of the range that it is clamped to.
    pub wanted: f64,
    pub limit: f64,
}

/// What remains of the discrepancy when the variant's quantizers are relieved of their limits.
#[derive(Clone, Debug)]
pub struct Limits {
    /// With sums that never saturate. None if the engine's never do.
    pub unsaturated: Option<f64>,
    /// With neither saturation nor clamps.
    pub unclamped: f64,
    /// The largest overshoot first.
    pub clamps: Vec<Clamp>,
}

#[derive(Clone, Debug)]
pub struct Explanation {
    /// The output that differs most.
    pub class: usize,
    /// The original's and the variant's outputs.
    pub outputs: [Vec<f64>; 2],
    /// The hidden layers that line up, in order, and last the output.
    pub layers: Vec<LayerGap>,
    /// None if the variant has no quantizers.
    pub limits: Option<Limits>,
}

impl Explanation {
    pub fn new(original: &Graph, variant: &Graph, input: &[f32], kind: Outputs) -> Result<Self> {
        let traces = [Trace::new(original, input), Trace::new(variant, input)];
        let outputs = traces.each_ref().map(|trace| compared(trace.output(), kind.after(trace.graph())));
        let gap = |class: &usize| (outputs[0][*class] - outputs[1][*class]).abs();
        let class = (0..outputs[0].len()).max_by(|a, b| gap(a).total_cmp(&gap(b))).unwrap_or(0);
        let mut layers = hidden_gaps(&traces);
        let last = stages(variant).last().map_or(0, |stage| stage[0]);
        layers.push(LayerGap::between(["output", &variant.nodes()[last].name], &outputs[0], &outputs[1]));
        let limits = variant.has_quantizers().then(|| Limits::new(variant, input, &outputs[0], kind)).transpose()?;
        Ok(Self { class, outputs, layers, limits })
    }

    pub fn discrepancy(&self) -> f64 {
        largest_gap(&self.outputs[0], &self.outputs[1])
    }
}

/// The outputs that jobs compare, given a model's logits.
pub fn compared(logits: &[f64], kind: Outputs) -> Vec<f64> {
    let mut outputs = logits.to_vec();
    if kind == Outputs::Probabilities {
        softmax(&mut outputs);
    }
    outputs
}

/// A model's outputs on inputs drawn evenly from a region, the same ones on every call.
pub fn sample_outputs(model: &Graph, image: &[f32], region: &Region, kind: Outputs, count: usize) -> Vec<Vec<f64>> {
    let (mut trace, mut random) = (Trace::new(model, image), ChaCha8Rng::seed_from_u64(0));
    let space = Space::new(region, image);
    let sample = |_| {
        trace.update(space.indices.iter().copied().zip(space.values_at(&space.draw(&mut random))));
        compared(trace.output(), kind.after(model))
    };
    (0..count).map(sample).collect()
}

fn length(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt()
}

fn largest_gap(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

impl LayerGap {
    fn between([layer, variant_layer]: [&str; 2], original: &[f64], variant: &[f64]) -> Self {
        let difference: Vec<_> = original.iter().zip(variant).map(|(a, b)| a - b).collect();
        let relative = length(&difference) / length(original).max(f64::MIN_POSITIVE);
        Self {
            layer: layer.into(),
            variant_layer: variant_layer.into(),
            largest: largest_gap(original, variant),
            relative,
        }
    }
}

/// A layer as people count them: the input, a convolution, a sum or a product, with the functions of
/// one value that follow it. Models agree on these however their activations are fused.
fn stages(graph: &Graph) -> Vec<Vec<NodeId>> {
    let mut stages: Vec<Vec<NodeId>> = Vec::new();
    for (id, node) in graph.nodes().iter().enumerate() {
        match (&node.op, &node.inputs[..]) {
            (Op::Concat, _) => {}
            (Op::Input | Op::Conv(_) | Op::IntConv(_), _) | (_, [_, _]) => stages.push(vec![id]),
            (Op::Scale(_) | Op::Activation(_) | Op::Quantize(_) | Op::Dequantize(_) | Op::Table(_), [input]) => {
                stages.iter_mut().filter(|stage| stage.last() == Some(input)).for_each(|stage| stage.push(id));
            }
            _ => {}
        }
    }
    stages
}

/// The quantizer whose codes a node holds, or none if it holds reals.
fn coding(graph: &Graph, id: NodeId) -> Option<Quantizer> {
    let node = &graph.nodes()[id];
    match &node.op {
        Op::Quantize(quantizer) => Some(*quantizer),
        Op::IntConv(conv) => Some(conv.output),
        Op::IntPool(pool) => Some(pool.output),
        Op::Table(table) => Some(table.output),
        Op::Activation(_) | Op::MaxPool(_) | Op::Gather { .. } | Op::Concat => coding(graph, node.inputs[0]),
        _ => None,
    }
}

fn real_values(trace: &Trace, id: NodeId) -> Vec<f64> {
    match coding(trace.graph(), id) {
        Some(quantizer) => trace.values(id).iter().map(|&code| quantizer.value(code as i32).into()).collect(),
        None => trace.values(id).into(),
    }
}

fn correlation(a: &[f64], b: &[f64]) -> f64 {
    let [a, b] = [a, b].map(|values| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| value - mean).collect::<Vec<_>>()
    });
    a.iter().zip(&b).map(|(a, b)| a * b).sum::<f64>() / (length(&a) * length(&b))
}

/// Pairs layers by their values: names differ between file formats, and a retrained model can keep
/// both names and shapes while its units mean something else.
fn hidden_gaps(traces: &[Trace; 2]) -> Vec<LayerGap> {
    let [original, mut variant] = traces.each_ref().map(|trace| {
        let graph = trace.graph();
        let ends = stages(graph).into_iter().map(|stage| (&graph.nodes()[stage[0]], stage[stage.len() - 1]));
        let hidden = ends.filter(|&(_, end)| end != graph.output());
        hidden.map(|(node, end)| (node, real_values(trace, end))).collect::<Vec<_>>()
    });
    let pair = |(node, values): &(&Node, Vec<f64>)| {
        let alike = variant.iter().enumerate().filter(|(_, (other, _))| other.shape == node.shape);
        let scored =
            alike.map(|(place, (_, other))| (place, if values == other { 1.0 } else { correlation(values, other) }));
        let (place, _) = scored.filter(|&(_, score)| score >= LEAST_CORRELATION).min_by(|a, b| b.1.total_cmp(&a.1))?;
        let (partner, partner_values) = variant.remove(place);
        Some(LayerGap::between([&node.name, &partner.name], values, &partner_values))
    };
    original.iter().filter_map(pair).collect()
}

impl Limits {
    fn new(variant: &Graph, input: &[f32], target: &[f64], kind: Outputs) -> Result<Self> {
        let remaining = |trace: &Trace| largest_gap(target, &compared(trace.output(), kind.after(variant)));
        let saturates =
            variant.nodes().iter().any(|node| matches!(&node.op, Op::IntConv(conv) if conv.pairing != Pairing::None));
        let unsaturated = saturates.then(|| altered(variant, stop_saturating)).transpose()?;
        let unclamped = altered(variant, |op| {
            stop_saturating(op);
            lift_clamp(op);
        })?;
        let trace = Trace::new(&unclamped, input);
        let mut clamps: Vec<_> =
            stages(variant).iter().filter_map(|stage| Clamp::find(variant, &trace, stage)).collect();
        clamps.sort_by(|a, b| (b.wanted - b.limit).abs().total_cmp(&(a.wanted - a.limit).abs()));
        let unsaturated = unsaturated.map(|graph| remaining(&Trace::new(&graph, input)));
        Ok(Self { unsaturated, unclamped: remaining(&trace), clamps })
    }
}

impl Clamp {
    /// Looks after the stage's activation, where a clamp that a ReLU hides no longer counts.
    fn find(variant: &Graph, unclamped: &Trace, stage: &[NodeId]) -> Option<Self> {
        let before_tables = stage.iter().take_while(|&&id| !matches!(variant.nodes()[id].op, Op::Table(_)));
        let (id, quantizer) = before_tables.filter_map(|&id| Some((id, coding(variant, id)?))).last()?;
        let codes = unclamped.values(id).iter().map(|&code| code as i32);
        let kept = |code: i32| code.clamp(quantizer.low, quantizer.high);
        let outside: Vec<_> = codes.filter(|&code| code != kept(code)).collect();
        let worst = *outside.iter().max_by_key(|&&code| code.abs_diff(kept(code)))?;
        Some(Self {
            layer: variant.nodes()[stage[0]].name.clone(),
            clamped: outside.len(),
            values: unclamped.values(id).len(),
            wanted: quantizer.value(worst).into(),
            limit: quantizer.value(kept(worst)).into(),
        })
    }
}

/// A copy of a graph with the same nodes in the same places, each passed through `change`.
fn altered(graph: &Graph, change: impl Fn(&mut Op)) -> Result<Graph> {
    let mut builder = Builder::new(graph.input_shape())?;
    for node in &graph.nodes()[1..] {
        let mut op = node.op.clone();
        change(&mut op);
        builder.push(&node.name, op, &node.inputs)?;
    }
    builder.finish(graph.output())
}

fn stop_saturating(op: &mut Op) {
    if let Op::IntConv(conv) = op {
        conv.pairing = Pairing::None;
    }
}

/// A lower clamp at the zero point is a ReLU, so it stays.
fn lift_clamp(op: &mut Op) {
    let lifted =
        |low: i32, zero: i32| (if low < zero { low.min(zero - LIFTED_CODES) } else { low }, zero + LIFTED_CODES);
    match op {
        Op::Quantize(quantizer) if quantizer.high - quantizer.low < LIFTED_CODES => {
            (quantizer.low, quantizer.high) = lifted(quantizer.low, quantizer.zero);
        }
        Op::IntConv(conv) => {
            let (low, high) = lifted(conv.requantize.low as i32, conv.output.zero);
            (conv.requantize.low, conv.requantize.high) = (low as f32, high as f32);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::Axis,
        graph::{Activation, Conv, Filter, Rounding, Shape, Window},
        numeric::Interval,
    };

    const HIDDEN: [f32; 8] = [1.0, 0.0, 0.0, 1.0, 2.0, 2.0, -1.0, -1.0];

    /// Two inputs, four hidden units and their sum, with the hidden units quantized up to `range`.
    fn model(hidden: [f32; 8], range: Option<f32>) -> Graph {
        let dense = |outputs, weights: &[f32]| {
            Op::Conv(Conv::new(Filter::new(Window::sliding([1, 1]), 1, outputs, weights).unwrap(), None))
        };
        let quantizer =
            range.map(|top| Quantizer { scale: top / 255.0, zero: 0, low: 0, high: 255, rounding: Rounding::Divide });
        let quantized =
            quantizer.into_iter().flat_map(|quantizer| [Op::Quantize(quantizer), Op::Dequantize(quantizer)]);
        let ops = [dense(4, &hidden), Op::Activation(Activation::RELU)].into_iter().chain(quantized);
        let mut builder = Builder::new(Shape::vector(2)).unwrap();
        let last = ops.fold(Builder::INPUT, |last, op| builder.push("hidden", op, &[last]).unwrap());
        let output = builder.push("sum", dense(1, &[1.0; 4]), &[last]).unwrap();
        builder.finish(output).unwrap()
    }

    fn explain(variant: &Graph) -> Explanation {
        Explanation::new(&model(HIDDEN, None), variant, &[1.0, 2.0], Outputs::Logits).unwrap()
    }

    #[test]
    fn lifting_a_narrow_clamp_removes_the_difference() {
        let explanation = explain(&model(HIDDEN, Some(4.0)));
        assert!((explanation.discrepancy() - 2.0).abs() < 0.02);
        assert_eq!(
            explanation.layers.iter().map(|gap| &gap.layer[..]).collect::<Vec<_>>(),
            ["input", "hidden", "output"]
        );
        assert!((explanation.layers[1].largest - 2.0).abs() < 1e-6);
        let limits = explanation.limits.unwrap();
        let [clamp] = &limits.clamps[..] else { panic!("{limits:?}") };
        assert_eq!((&clamp.layer[..], clamp.clamped, clamp.values), ("hidden", 1, 4));
        assert!(limits.unclamped < 0.02 && (clamp.wanted - 6.0).abs() < 0.02 && (clamp.limit - 4.0).abs() < 1e-6);
    }

    #[test]
    fn coarse_rounding_is_not_blamed_on_a_clamp() {
        let explanation = explain(&model(HIDDEN, Some(200.0)));
        let limits = explanation.limits.as_ref().unwrap();
        assert!(limits.clamps.is_empty() && limits.unclamped == explanation.discrepancy() && limits.unclamped > 0.1);
    }

    #[test]
    fn unrelated_units_do_not_line_up() {
        let explanation = explain(&model([2.0, 2.0, -1.0, -1.0, 0.0, 0.0, 1.0, 0.0], None));
        assert!(explanation.layers.iter().all(|gap| gap.layer != "hidden") && explanation.limits.is_none());
    }

    #[test]
    fn samples_spread_over_the_region() {
        let region = Region::of(vec![Axis::around(0, 1.0, 0.5, Interval::ALL)]);
        let samples = sample_outputs(&model(HIDDEN, None), &[1.0, 2.0], &region, Outputs::Logits, 50).concat();
        let range = samples.iter().fold(Interval::EMPTY, |range, &sample| range.hull(Interval::point(sample)));
        assert!((7.5..8.0).contains(&range.low) && (10.0..=10.5).contains(&range.high), "{range:?}");
    }
}
