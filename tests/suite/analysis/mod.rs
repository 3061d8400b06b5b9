//! The analysis, on graphs that the tests build themselves.

mod allowance;
mod camera;
mod deep;
mod evaluation;
mod exact;
mod graphs;
mod search;
mod shortcuts;
mod soundness;

use std::time::Duration;

use auditor::{
    analysis::{Axis, Method, Outcome, Region, Settings, Subject, Unwatched},
    eval::Trace,
    graph::Graph,
    numeric::Interval,
};

/// A time limit that no closing job of these tests comes near, even on a loaded machine.
const AMPLE: Duration = Duration::from_secs(600);

fn settings(method: Method, tolerance: f64) -> Settings {
    Settings { method, tolerance, time: AMPLE, ..Settings::default() }
}

fn around(image: &[f32], indices: impl IntoIterator<Item = usize>, radius: f64) -> Region {
    Region::of(indices.into_iter().map(|index| Axis::around(index, image[index], radius, Interval::ALL)).collect())
}

fn audit([original, variant]: &[Graph; 2], image: &[f32], region: &Region, settings: &Settings) -> Outcome {
    Subject::new(original, image).audit(variant, region, settings, None, &Unwatched).unwrap()
}

fn outputs(pair: &[Graph; 2], input: &[f32]) -> [Vec<f64>; 2] {
    pair.each_ref().map(|graph| Trace::new(graph, input).output().to_vec())
}

fn differences([original, variant]: &[Vec<f64>; 2]) -> Vec<f64> {
    original.iter().zip(variant).map(|(a, b)| a - b).collect()
}

fn class_of(outputs: &[f64]) -> usize {
    (0..outputs.len()).fold(0, |best, class| if outputs[class] > outputs[best] { class } else { best })
}
