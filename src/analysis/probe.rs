//! The real models, run on chosen points of a region.

use super::Outputs;
use crate::{
    eval::{Precision, Trace, gradient, softmax, top_class},
    graph::{Graph, Quantizer},
    numeric::{Interval, rounding::inflate},
};

/// The sign with which the original, and the variant, enter a difference.
pub(super) const SIGNS: [f64; 2] = [1.0, -1.0];

/// One model on an input that differs from the image in a few places.
#[derive(Clone)]
pub(super) struct Probe<'a> {
    pub trace: Trace<'a>,
    /// If the model is constant on the cells of its input quantizers: those.
    pub quantizers: Option<Vec<Quantizer>>,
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
    pub fn ranges(&self) -> impl Iterator<Item = Interval> {
        self.outputs.iter().map(|&value| Interval::point(value).widen(self.error))
    }
}

impl<'a> Probe<'a> {
    /// Raises the precision if the plain one would use up much of the tolerance.
    pub fn new(graph: &'a Graph, image: &'a [f32], tolerance: f64) -> Self {
        let mut trace = Trace::new(graph, image);
        if trace.error(graph.output()) > tolerance / 5.0 {
            trace = Trace::with_precision(graph, image, Precision::Compensated);
        }
        Self { trace, quantizers: graph.input_quantizers(), image, moved: Vec::new() }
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
        let (logits, mut error) = (self.trace.output(), self.trace.error(self.graph().output()));
        let (class, ranges) = (top_class(logits.iter().copied()), self.trace.output_ranges());
        let is_sure = error == 0.0
            || ranges.iter().enumerate().all(|(other, range)| other == class || range.high < ranges[class].low);
        let mut outputs = logits.to_vec();
        if compared == Outputs::Probabilities {
            error = inflate(0.5 * error + softmax(&mut outputs));
        }
        Reading { outputs, error, class: is_sure.then_some(class) }
    }

    /// The slope of one compared output along each of these inputs.
    pub fn slopes(&self, compared: Outputs, class: usize, indices: &[usize]) -> Vec<f64> {
        let mut seed: Vec<_> = (0..self.graph().output_count()).map(|other| f64::from(other == class)).collect();
        if compared == Outputs::Probabilities {
            let probabilities = self.read(compared).outputs;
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
