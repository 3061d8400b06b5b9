//! The best that real inputs have been seen to attain.

use serde::{Deserialize, Serialize};

use crate::{
    analysis::question::{Logits, Point},
    eval::top_class,
    numeric::Interval,
};

/// One end of one class's range. Each is maximised, the lower one through its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct End(pub usize);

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
pub fn ranges_of(ends: &[f64]) -> Vec<Interval> {
    ends.chunks(2).map(|ends| Interval::new(-ends[1], ends[0])).collect()
}

/// A point, with what the models do there.
pub struct Sample {
    pub point: Point,
    pub differences: Vec<f64>,
    /// Each model's logits, if the job asks about classes.
    pub logits: Option<[Logits; 2]>,
}

/// The most numbers that the kept points of one job may hold together.
const MOST_KEPT_NUMBERS: usize = 1 << 20;

/// For each end, the best value so far and where it is attained.
#[derive(Clone, Serialize, Deserialize)]
pub struct BestPoints {
    pub values: Vec<f64>,
    /// Distinct points. The first is where the job started.
    points: Vec<Point>,
    /// For each end, its point. Where points are large, the smaller ends fall back on the first.
    places: Vec<usize>,
}

impl BestPoints {
    pub fn new(start: &Point, classes: usize) -> Self {
        Self { values: vec![f64::NEG_INFINITY; 2 * classes], points: vec![start.clone()], places: vec![0; 2 * classes] }
    }

    pub fn point(&self, end: End) -> &Point {
        &self.points[self.places[end.0]]
    }

    /// Whether these could be the best points of the same job as `other`.
    pub fn fits(&self, other: &Self) -> bool {
        [self.values.len(), self.places.len()] == [other.values.len(); 2]
            && self.places.iter().all(|&place| place < self.points.len())
            && self.points.iter().all(|point| point.len() == other.points[0].len())
    }

    fn gains<'a>(values: &'a [f64], differences: &'a [f64]) -> impl Iterator<Item = (End, f64)> {
        let ends = End::all(differences.len()).map(|end| (end, end.sign() * differences[end.class()]));
        ends.filter(|&(end, value)| value.is_finite() && value > values[end.0])
    }

    pub fn is_beaten_by(&self, differences: &[f64]) -> bool {
        Self::gains(&self.values, differences).next().is_some()
    }

    pub fn offer(&mut self, point: &Point, differences: &[f64]) {
        let gains: Vec<_> = Self::gains(&self.values, differences).collect();
        if !gains.is_empty() {
            self.offer_ends(point, gains);
        }
    }

    /// Takes in a point at which these ends have better values than before.
    pub fn offer_ends(&mut self, point: &Point, gains: impl IntoIterator<Item = (End, f64)>) {
        for (end, value) in gains {
            (self.values[end.0], self.places[end.0]) = (value, self.points.len());
        }
        self.points.push(point.clone());
        let most_points = (MOST_KEPT_NUMBERS / point.len().max(1)).clamp(4, 4 * self.values.len());
        if self.points.len() > most_points {
            self.keep_points(most_points / 2);
        }
    }

    /// Keeps the points of the largest ends, up to this many.
    fn keep_points(&mut self, count: usize) {
        let mut kept = vec![0];
        for end in self.ranking() {
            let place = &mut self.places[end.0];
            if !kept.contains(place) && kept.len() <= count {
                kept.push(*place);
            }
            *place = kept.iter().position(|kept| kept == place).unwrap_or(0);
        }
        self.points = kept.into_iter().map(|place| self.points[place].clone()).collect();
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
