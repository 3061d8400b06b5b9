//! How far a runtime's own rounding may move a model's outputs from those of real arithmetic.
//!
//! This is measured, not proved: the model runs in the precision that it ships in, and the largest
//! move of an output is multiplied by a safety factor.

use super::{model_runner::ModelRunner, task::Task};
use crate::{
    analysis::question::{Outputs, Point, corner},
    domain::interval,
    eval::{Tipping, bit_true_nodes, gradient_at, run_as_shipped, top_class},
    graph::{Graph, Node, Op, Precision},
    numeric::Interval,
};

/// How many runs are measured, and what the largest move is multiplied by.
#[derive(Clone, Copy)]
struct Protocol {
    /// Runs are made until they give this many outputs in all.
    outputs: usize,
    least_runs: usize,
    factor: f64,
}

/// Plain float32 moves an output by millionths, so a large factor costs less than a second run.
const FLOAT32: Protocol = Protocol { outputs: 8, least_runs: 1, factor: 8.0 };
/// With 16-bit types or tipped quantizers the allowance counts. The largest of twenty normal
/// errors is under one standard deviation once in 2,000 times, so four times it covers four.
const COARSE: Protocol = Protocol { outputs: 20, least_runs: 2, factor: 4.0 };

/// In a region, a float16 layer within this factor of overflowing is taken to overflow.
const FLOAT16_HEADROOM: f64 = 2.0;

/// The largest move seen so far in one model's logits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allowance {
    /// With the safety factor.
    pub logits: f64,
    /// Without it.
    moved: f64,
}

impl Allowance {
    /// `exact` are the model's logits on `input` in real arithmetic.
    pub fn measure(graph: &Graph, input: &[f32], exact: &[f64], tipping: Tipping) -> Self {
        let (nodes, is_bit_true) = (graph.nodes(), bit_true_nodes(graph));
        if is_bit_true[graph.output()] {
            return Self::default();
        }
        let can_tip = |id: usize| matches!(nodes[id].op, Op::Quantize(_)) && !is_bit_true[id];
        let is_coarse = (0..nodes.len()).any(|id| can_tip(id) || nodes[id].precision.is_narrow());
        let Protocol { outputs, least_runs, factor } = if is_coarse { COARSE } else { FLOAT32 };
        let last = &nodes[graph.output()];
        // The last rounding can hide by luck. So can a tipped code, between two steps of the output.
        let last_rounding = match last.op {
            Op::Dequantize(_) => 0.0,
            _ => last.precision.unit_roundoff() * exact.iter().fold(0.0f64, |most, x| x.abs().max(most)),
        };
        // In float32 it also counts as a move, which keeps the allowance steady from one input to the next.
        let (mut moved, mut least) = (if is_coarse { 0.0 } else { last_rounding }, 0.0f64);
        for run in 0..outputs.div_ceil(exact.len()).max(least_runs) {
            let shipped = run_as_shipped(graph, input, run as u64, tipping);
            moved = shipped.outputs.iter().zip(exact).fold(moved, |most, (a, b)| (a - b).abs().max(most));
            if let (Op::Dequantize(quantizer), true) = (&last.op, shipped.has_tipped) {
                least = 2.0 * f64::from(quantizer.scale);
            }
            if tipping == Tipping::AlsoNearest
                && Precision::Float16.round(FLOAT16_HEADROOM * shipped.float16_peak).is_infinite()
            {
                least = f64::INFINITY;
                break;
            }
        }
        Self { logits: least.max(factor * moved + last_rounding), moved: moved.max(least / factor) }
    }

    /// The allowance at another point, if the move there takes more than half of this one. A smaller
    /// rise is chance, and would make the allowance differ between two audits of the same image.
    fn exceeded_by(self, other: Self) -> Option<Self> {
        (2.0 * other.moved > self.logits).then_some(other)
    }

    /// A softmax moves no probability by more than half of the largest move of a logit.
    fn on_probabilities(self) -> f64 {
        if self.logits.is_finite() { (0.5 * self.logits).min(1.0) } else { f64::INFINITY }
    }
}

/// The original's and the variant's, over one region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowances(pub [Allowance; 2]);

impl Allowances {
    /// How far the runtimes' own rounding may move a difference.
    pub fn on_difference(self, models: &[ModelRunner]) -> f64 {
        let of_model = |(model, allowance): (&ModelRunner, Allowance)| match model.compared {
            Outputs::Logits => allowance.logits,
            Outputs::Probabilities => allowance.on_probabilities(),
        };
        models.iter().zip(self.0).map(of_model).sum()
    }

    /// Rounding grows with the values, so a wide region is also measured at its extremes.
    pub fn widen_over_region(&mut self, task: Task, models: &mut [ModelRunner]) {
        let space = task.space;
        let corner = |end: fn(&Interval) -> f64| space.snap(&space.whole, space.whole.iter().map(end));
        for (allowance, model) in self.0.iter_mut().zip(models).filter(|(_, model)| !model.is_bit_true()) {
            let points = [corner(|range| range.low), corner(|range| range.high)]
                .into_iter()
                .chain(towards_overflow(task, model));
            for point in points.take_while(|_| task.budget.check_time().is_ok()) {
                *allowance = allowance.exceeded_by(measure_at(task, model, &point)).unwrap_or(*allowance);
            }
        }
    }

    /// The allowances with those at a point in their place, if one of those exceeds them.
    pub fn exceeded_at(self, task: Task, models: &mut [ModelRunner], point: &Point) -> Option<Self> {
        let mut exceeded = None;
        for (side, model) in models.iter_mut().enumerate().filter(|(_, model)| !model.is_bit_true()) {
            if let Some(allowance) = self.0[side].exceeded_by(measure_at(task, model, point)) {
                exceeded.get_or_insert(self).0[side] = allowance;
            }
        }
        exceeded
    }
}

fn measure_at(task: Task, model: &mut ModelRunner, point: &Point) -> Allowance {
    model.go_to(task.space, point);
    Allowance::measure(model.graph(), &task.space.input_at(point), model.trace.output(), Tipping::AlsoNearest)
}

/// The corner that most drives the first float16 neuron that intervals cannot keep from overflowing.
fn towards_overflow(Task { space, budget, .. }: Task, model: &ModelRunner) -> Option<Point> {
    let is_half = |node: &Node| node.precision == Precision::Float16;
    model.graph().nodes().iter().find(|node| is_half(node))?;
    let overflows = |range: &Interval| Precision::Float16.round(range.magnitude()).is_infinite();
    let may_overflow = |node: &Node, ranges: &[Interval]| is_half(node) && ranges.iter().any(overflows);
    let (node, ranges) =
        interval::bound_until(model.graph(), &space.input_ranges(&space.whole), budget, may_overflow).ok()?;
    let neuron =
        Some(top_class(ranges.iter().map(|range| range.magnitude()))).filter(|&neuron| overflows(&ranges[neuron]))?;
    let mut seed = vec![0.0; ranges.len()];
    seed[neuron] = 1f64.copysign(ranges[neuron].middle());
    let slopes = space.along_axes(&gradient_at(&model.trace, node, &seed), &space.centre);
    Some(space.snap(&space.whole, corner(&space.whole, &slopes)))
}
