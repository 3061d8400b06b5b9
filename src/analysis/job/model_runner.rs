//! The real models, run on chosen points of a region.

use crate::{
    analysis::question::{Logits, Outputs, Space},
    domain::{Budget, Halt, exact::can_follow, multiword},
    eval::{Summation, Trace, bit_true_nodes, gradient, softmax},
    graph::{Graph, Quantizer},
    heuristics,
    numeric::{Interval, rounding::inflate},
};

/// The sign with which the original, and the variant, enter a difference.
pub const SIGNS: [f64; 2] = [1.0, -1.0];

/// How messages name them.
pub const ROLES: [&str; 2] = ["original", "variant"];

/// One model on an input that differs from the image in a few places.
#[derive(Clone)]
pub struct ModelRunner<'a> {
    pub trace: Trace<'a>,
    /// Its input quantizers, if every path from the input starts with one.
    pub quantizers: Option<Vec<Quantizer>>,
    /// What is applied to the model's own outputs.
    pub compared: Outputs,
    /// For a deep model, whose trace has too large a bound on its error: the error to aim for in many words.
    pub multiword_error: Option<f64>,
    /// Its last runs in many words, each with its input: one on the image, and one elsewhere.
    precise_runs: [Option<(Vec<f64>, Logits)>; 2],
    image: &'a [f32],
    moved: Vec<usize>,
}

/// A model's answer at one point.
#[derive(Clone, Debug)]
pub struct Reading {
    /// What the job compares.
    pub outputs: Vec<f64>,
    /// Bounds the error of each output.
    pub error: f64,
    pub logits: Logits,
}

impl Reading {
    /// The error of `logits` must also bound their Euclidean distance from the true ones.
    pub fn new(logits: Logits, compared: Outputs) -> Self {
        let (mut outputs, mut error) = (logits.values.clone(), logits.error);
        if compared == Outputs::Probabilities {
            // A softmax halves Euclidean distances at least.
            error = inflate(0.5 * error + softmax(&mut outputs));
        }
        Self { outputs, error, logits }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Interval> {
        self.outputs.iter().map(|&value| Interval::point(value).widen(self.error))
    }
}

impl<'a> ModelRunner<'a> {
    /// Raises the precision if the plain one would use up much of the tolerance.
    pub fn new(graph: &'a Graph, image: &'a [f32], compared: Outputs, tolerance: f64) -> Self {
        let mut trace = Trace::new(graph, image);
        let bearable = heuristics::forward::ROUNDING_SHARE_OF_POINT * tolerance;
        let excess = |trace: &Trace| trace.error(graph.output()) / bearable;
        if excess(&trace) > 1.0 && (excess(&trace) < heuristics::multiword::MOST_COMPENSATION || !can_follow(graph)) {
            trace = Trace::with_summation(graph, image, Summation::Compensated);
        }
        let is_deep = excess(&trace) > 1.0 && can_follow(graph);
        Self {
            multiword_error: is_deep.then_some(heuristics::multiword::TOLERANCE_SHARE * tolerance),
            precise_runs: [None, None],
            trace,
            quantizers: graph.input_quantizers(),
            compared: compared.after(graph),
            image,
            moved: Vec::new(),
        }
    }

    pub fn graph(&self) -> &'a Graph {
        self.trace.graph()
    }

    pub fn is_bit_true(&self) -> bool {
        bit_true_nodes(self.graph())[self.graph().output()]
    }

    /// Whether the model is constant on the cells of its input quantizers.
    pub fn is_piecewise_constant(&self) -> bool {
        self.quantizers.is_some()
    }

    pub fn go_to(&mut self, space: &Space, point: &[f64]) {
        self.set(&space.indices, &space.values_at(point));
    }

    pub fn go_to_image(&mut self) {
        self.set(&[], &[]);
    }

    /// Moves to the image with these values at these indices.
    pub fn set(&mut self, indices: &[usize], values: &[f32]) {
        let moved = if self.moved == indices { Vec::new() } else { std::mem::replace(&mut self.moved, indices.into()) };
        let back = moved.into_iter().map(|index| (index, self.image[index]));
        self.trace.update(back.chain(indices.iter().copied().zip(values.iter().copied())));
    }

    /// The memory of its trace.
    pub fn bytes(&self) -> usize {
        size_of::<f64>() * self.graph().values()
    }

    pub fn is_deep(&self) -> bool {
        self.multiword_error.is_some()
    }

    /// Reads the model within the tolerance, which takes a deep one a run in many words.
    pub fn read(&mut self, budget: Budget) -> Result<Reading, Halt> {
        let Some(error) = self.multiword_error else { return Ok(self.glance()) };
        let (input, shape) = (self.trace.values(0), self.graph().input_shape());
        let is_moved = self.moved.iter().any(|&index| input[shape.stored_index(index)] != f64::from(self.image[index]));
        let logits = match &mut self.precise_runs[usize::from(is_moved)] {
            Some((known, logits)) if known == input => logits,
            slot => {
                let (values, error) = multiword::evaluate(&self.trace, error, budget)?;
                &slot.insert((input.into(), Logits { values, error })).1
            }
        };
        Ok(Reading::new(logits.clone(), self.compared))
    }

    /// Reads the trace as it is, however large its bound on the error. The error itself is small.
    pub fn glance(&self) -> Reading {
        let logits = Logits { values: self.trace.output().into(), error: self.trace.error(self.graph().output()) };
        Reading::new(logits, self.compared)
    }

    /// How many neurons are flat at one of two points and not at the other.
    pub fn kinks_between(&mut self, space: &Space, points: [&[f64]; 2]) -> usize {
        let [first, second] = points.map(|point| {
            self.go_to(space, point);
            self.trace.phases()
        });
        first.into_iter().zip(second).filter(|(first, second)| first != second).count()
    }

    /// The slope of one compared output along each axis, at the point where the model is.
    pub fn slopes(&self, class: usize, space: &Space, point: &[f64]) -> Vec<f64> {
        let mut seed: Vec<_> = (0..self.graph().output_count()).map(|other| f64::from(other == class)).collect();
        if self.compared == Outputs::Probabilities {
            let probabilities = self.glance().outputs;
            seed.iter_mut()
                .zip(&probabilities)
                .for_each(|(weight, other)| *weight = probabilities[class] * (*weight - other));
        }
        space.along_axes(&gradient(&self.trace, &seed), point)
    }
}

/// The original's outputs less the variant's, if there is a variant.
pub fn differences(readings: &[Reading]) -> Vec<f64> {
    let difference =
        |class: usize| readings.iter().zip(SIGNS).map(|(reading, sign)| sign * reading.outputs[class]).sum();
    (0..readings[0].outputs.len()).map(difference).collect()
}

/// The largest magnitude of those differences.
pub fn discrepancy(readings: &[Reading]) -> f64 {
    differences(readings).into_iter().fold(0.0, |largest, difference| difference.abs().max(largest))
}

/// Reads each model where it is. A deep one that the budget does not allow for is only glanced at.
pub fn read_all(models: &mut [ModelRunner], budget: Budget) -> Vec<Reading> {
    models.iter_mut().map(|model| model.read(budget).unwrap_or_else(|_| model.glance())).collect()
}
