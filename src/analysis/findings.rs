//! The best that real inputs have been seen to attain.

use std::sync::Arc;

use crate::eval::top_class;
use crate::numeric::Interval;

/// A value for each axis of the region.
pub(super) type Point = Arc<[f32]>;

/// One end of one class's range. Each is maximised, the lower one through its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct End(pub usize);

impl End {
    pub fn all(classes: usize) -> impl Iterator<Item = Self> + Clone {
        (0..2 * classes).map(Self)
    }

    pub fn class(self) -> usize {
        self.0 / 2
    }

    pub fn sign(self) -> f64 {
        [1.0, -1.0][self.0 % 2]
    }

    /// This end of a range, as a quantity to maximise.
    pub fn of(self, ranges: &[Interval]) -> f64 {
        let range = ranges[self.class()];
        [range.high, -range.low][self.0 % 2]
    }
}

/// The ranges whose ends have these values.
pub(super) fn ranges_of(ends: &[f64]) -> Vec<Interval> {
    ends.chunks(2).map(|ends| Interval::new(-ends[1], ends[0])).collect()
}

/// A point, with what the models do there.
pub(super) struct Sample {
    pub point: Point,
    pub differences: Vec<f64>,
    /// The class of each model, if the job asks for that.
    pub classes: Option<[usize; 2]>,
}

/// For each end, the best value so far and where it is attained.
#[derive(Clone)]
pub(super) struct Findings {
    pub values: Vec<f64>,
    pub points: Vec<Point>,
}

impl Findings {
    pub fn new(start: &Point, classes: usize) -> Self {
        Self { values: vec![f64::NEG_INFINITY; 2 * classes], points: vec![start.clone(); 2 * classes] }
    }

    fn gains<'a>(values: &'a [f64], differences: &'a [f64]) -> impl Iterator<Item = (End, f64)> {
        let ends = End::all(differences.len()).map(|end| (end, end.sign() * differences[end.class()]));
        ends.filter(|&(end, value)| value.is_finite() && value > values[end.0])
    }

    pub fn is_beaten_by(&self, differences: &[f64]) -> bool {
        Self::gains(&self.values, differences).next().is_some()
    }

    pub fn offer(&mut self, point: &Point, differences: &[f64]) {
        for (end, value) in Self::gains(&self.values, differences).collect::<Vec<_>>() {
            (self.values[end.0], self.points[end.0]) = (value, point.clone());
        }
    }

    pub fn best(&self) -> End {
        End(top_class(self.values.iter().copied()))
    }

    pub fn largest(&self) -> f64 {
        self.values[self.best().0]
    }

    /// The ends, from the largest value down.
    pub fn ranking(&self) -> Vec<End> {
        let mut ends: Vec<_> = End::all(self.values.len() / 2).collect();
        ends.sort_by(|a, b| self.values[b.0].total_cmp(&self.values[a.0]));
        ends
    }
}
