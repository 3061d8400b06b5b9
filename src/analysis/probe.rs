//! The real models, run on chosen points of a region.

use super::Outputs;
use crate::{
    domain::{Budget, Drift, Effort, Pass, Skeleton, gains_from_doubling},
    eval::{Summation, Trace, gradient, softmax, top_class},
    graph::{Graph, Quantizer},
    numeric::{
        Interval,
        rounding::{inflate, length},
    },
};

/// The sign with which the original, and the variant, enter a difference.
pub(super) const SIGNS: [f64; 2] = [1.0, -1.0];

/// One model on an input that differs from the image in a few places.
#[derive(Clone)]
pub(super) struct Probe<'a> {
    pub trace: Trace<'a>,
    /// If the model is constant on the cells of its input quantizers: those.
    pub quantizers: Option<Vec<Quantizer>>,
    /// Whether the trace is too coarse for the tolerance, so that readings need twice the precision.
    is_doubled: bool,
    image: &'a [f32],
    moved: Vec<usize>,
}

/// A model's answer at one point.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub outputs: Vec<f64>,
    /// Bounds the error of each output.
    pub error: f64,
    /// None if rounding leaves it in doubt.
    pub class: Option<usize>,
}

impl Reading {
    fn new(mut outputs: Vec<f64>, mut error: f64, compared: Outputs) -> Self {
        let (class, range) =
            (top_class(outputs.iter().copied()), |class: usize| Interval::point(outputs[class]).widen(error));
        let is_sure =
            error == 0.0 || (0..outputs.len()).all(|other| other == class || range(other).high < range(class).low);
        if compared == Outputs::Probabilities {
            error = inflate(0.5 * error + softmax(&mut outputs));
        }
        Self { outputs, error, class: is_sure.then_some(class) }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Interval> {
        self.outputs.iter().map(|&value| Interval::point(value).widen(self.error))
    }
}

impl<'a> Probe<'a> {
    /// Raises the precision if the plain one would use up much of the tolerance.
    pub fn new(graph: &'a Graph, image: &'a [f32], tolerance: f64) -> Self {
        let mut trace = Trace::new(graph, image);
        let is_coarse = |trace: &Trace| trace.error(graph.output()) > tolerance / 5.0;
        if is_coarse(&trace) {
            trace = Trace::with_precision(graph, image, Summation::Compensated);
        }
        Self {
            is_doubled: is_coarse(&trace) && gains_from_doubling(graph),
            trace,
            quantizers: graph.input_quantizers(),
            image,
            moved: Vec::new(),
        }
    }

    pub fn graph(&self) -> &'a Graph {
        self.trace.graph()
    }

    pub fn is_stepped(&self) -> bool {
        self.quantizers.is_some()
    }

    /// Moves to the image with these values at these indices.
    pub fn go_to(&mut self, indices: &[usize], values: &[f32]) {
        let back = self.moved.iter().filter(|_| self.moved != indices).map(|&index| (index, self.image[index]));
        self.trace.update(back.chain(indices.iter().copied().zip(values.iter().copied())));
        indices.clone_into(&mut self.moved);
    }

    pub fn read(&self, compared: Outputs) -> Reading {
        self.is_doubled.then(|| self.read_doubled(compared)).flatten().unwrap_or_else(|| self.glance(compared))
    }

    /// Reads the trace as it is, however large its bound on the error.
    pub fn glance(&self, compared: Outputs) -> Reading {
        Reading::new(self.trace.output().into(), self.trace.error(self.graph().output()), compared)
    }

    /// A pass with no free input evaluates the model.
    fn read_doubled(&self, compared: Outputs) -> Option<Reading> {
        let (mut skeleton, budget) = (Skeleton::new(Vec::new(), Vec::new()), Budget::UNLIMITED);
        let pass = Pass {
            trace: &self.trace,
            indices: &[],
            role: "",
            effort: Effort::AFFINE,
            drift: Drift::Ball,
            is_doubled: true,
            budget,
        };
        let ranges: Vec<_> = pass.run(&mut skeleton).ok()?.iter().map(|form| form.range(&skeleton.ranges)).collect();
        // A softmax counts on the error's Euclidean length.
        let error = length(&ranges.iter().map(|range| range.radius()).collect::<Vec<_>>());
        (error < self.trace.error(self.graph().output()))
            .then(|| Reading::new(ranges.iter().map(|range| range.middle()).collect(), error, compared))
    }

    /// The slope of one compared output along each of these inputs.
    pub fn slopes(&self, compared: Outputs, class: usize, indices: &[usize]) -> Vec<f64> {
        let mut seed: Vec<_> = (0..self.graph().output_count()).map(|other| f64::from(other == class)).collect();
        if compared == Outputs::Probabilities {
            let probabilities = self.glance(compared).outputs;
            seed.iter_mut()
                .zip(&probabilities)
                .for_each(|(weight, other)| *weight = probabilities[class] * (*weight - other));
        }
        let all = gradient(&self.trace, &seed);
        indices.iter().map(|&index| all[index]).collect()
    }
}

/// The original's outputs less the variant's, if there is a variant.
pub(super) fn differences(readings: &[Reading]) -> Vec<f64> {
    let difference =
        |class: usize| readings.iter().zip(SIGNS).map(|(reading, sign)| sign * reading.outputs[class]).sum();
    (0..readings[0].outputs.len()).map(difference).collect()
}
