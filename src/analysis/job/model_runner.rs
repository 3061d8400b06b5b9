//! The real models, run on chosen points of a region.

use crate::{
    analysis::question::{Logits, Outputs, Space},
    domain::{
        Budget,
        forward::{DoubleDouble, ErrorTracking, FreeInputs, Pass},
        skeleton::Skeleton,
        tighten::Tightening,
    },
    eval::{Summation, Trace, bit_true_nodes, gradient, softmax},
    graph::{Graph, Quantizer},
    heuristics,
    numeric::{
        Interval,
        rounding::{inflate, length},
    },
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
    /// Whether the trace is too coarse for the tolerance, so that readings need twice the precision.
    is_trace_coarse: bool,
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
        let is_coarse =
            |trace: &Trace| trace.error(graph.output()) > heuristics::forward::ROUNDING_SHARE_OF_POINT * tolerance;
        if is_coarse(&trace) {
            trace = Trace::with_summation(graph, image, Summation::Compensated);
        }
        Self {
            is_trace_coarse: is_coarse(&trace) && DoubleDouble::helps(graph),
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

    pub fn read(&self) -> Reading {
        self.is_trace_coarse.then(|| self.read_precisely()).flatten().unwrap_or_else(|| self.glance())
    }

    /// Reads the trace as it is, however large its bound on the error.
    pub fn glance(&self) -> Reading {
        let logits = Logits { values: self.trace.output().into(), error: self.trace.error(self.graph().output()) };
        Reading::new(logits, self.compared)
    }

    /// A pass with no free input evaluates the model.
    fn read_precisely(&self) -> Option<Reading> {
        let mut skeleton = Skeleton::new(Vec::new(), Vec::new());
        let pass = Pass {
            trace: &self.trace,
            inputs: &FreeInputs::default(),
            role: "",
            tightening: Tightening::AFFINE,
            error_tracking: ErrorTracking::Ball,
            arithmetic: &DoubleDouble,
            budget: Budget::UNLIMITED,
        };
        let forms = pass.run(&mut skeleton).ok()?;
        let error = length(&forms.iter().map(|form| form.error).collect::<Vec<_>>());
        let values = forms.iter().map(|form| form.coefficients[0]).collect();
        (skeleton.units.is_empty() && error < self.trace.error(self.graph().output()))
            .then(|| Reading::new(Logits { values, error }, self.compared))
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

/// Runs each model on a point.
pub fn read_all(models: &mut [ModelRunner], space: &Space, point: &[f64]) -> Vec<Reading> {
    let read = |model: &mut ModelRunner| {
        model.go_to(space, point);
        model.read()
    };
    models.iter_mut().map(read).collect()
}
