//! What following a network along a line gives.

use std::collections::BTreeMap;

use crate::graph::NodeId;

/// A network's outputs along a line: straight between knots, to within `error`.
#[derive(Clone, Debug, Default)]
pub struct Polyline {
    /// They never fall, and are at least two.
    pub knots: Vec<f64>,
    /// The outputs at each knot in turn.
    values: Vec<f64>,
    /// Bounds the Euclidean distance of [`Self::at`] from the true outputs.
    pub error: f64,
    /// How many kinks each node made.
    pub kinks: BTreeMap<NodeId, u64>,
}

impl Polyline {
    /// The coordinate lies within the knots.
    pub fn at(&self, coordinate: f64) -> Vec<f64> {
        let (next, count) =
            (self.knots.partition_point(|&knot| knot < coordinate).max(1), self.values.len() / self.knots.len());
        let (from, to) = (self.knots[next - 1], self.knots[next]);
        let share = if from < to { (coordinate - from) / (to - from) } else { 0.0 };
        let (before, after) = self.values[(next - 1) * count..][..2 * count].split_at(count);
        before.iter().zip(after).map(|(a, b)| a + share * (b - a)).collect()
    }

    /// Adds a knot, and the outputs there.
    pub fn push(&mut self, knot: f64, outputs: &[f64]) {
        self.knots.push(knot);
        self.values.extend(outputs);
    }

    pub fn numbers(&self) -> usize {
        self.knots.len() + self.values.len()
    }
}
