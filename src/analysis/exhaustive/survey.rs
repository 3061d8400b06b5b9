//! What is learnt from one part of a region.

use serde::{Deserialize, Serialize};

use crate::{
    analysis::{
        job::{Reading, Segment},
        question::ClassRule,
    },
    numeric::{Interval, rounding::add_up},
};

/// What is known of `same_class` on a set, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ClassStatus {
    Proved,
    /// It is proved in real arithmetic, with too little room for the allowances.
    LacksRoom,
    Unknown,
    Broken,
}

impl ClassStatus {
    pub fn known(self) -> Option<bool> {
        match self {
            Self::Proved => Some(true),
            Self::LacksRoom | Self::Unknown => None,
            Self::Broken => Some(false),
        }
    }
}

/// What is proved on the parts so far.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proofs {
    /// A bound on each end.
    pub ends: Vec<f64>,
    pub variant_range: Vec<Interval>,
    pub class: ClassStatus,
    /// The largest error of any output.
    pub error: f64,
    /// Only on a line.
    pub segments: Vec<Segment>,
}

impl Proofs {
    pub fn none(classes: usize) -> Self {
        let (ends, variant_range) = (vec![f64::NEG_INFINITY; 2 * classes], vec![Interval::EMPTY; classes]);
        Self { ends, variant_range, class: ClassStatus::Proved, error: 0.0, segments: Vec::new() }
    }

    pub fn absorb(&mut self, other: Self) {
        self.ends.iter_mut().zip(other.ends).for_each(|(end, other)| *end = end.max(other));
        self.variant_range.iter_mut().zip(other.variant_range).for_each(|(range, other)| *range = range.hull(other));
        (self.class, self.error) = (self.class.max(other.class), self.error.max(other.error));
        self.segments.extend(other.segments);
    }
}

/// A point of a part is named by one number: its coordinate on a line, or its place in a list.
pub struct Survey {
    pub proofs: Proofs,
    /// For each end, the best value that is surely attained, and where.
    pub best: Vec<(f64, f64)>,
    /// Points at which `same_class` breaks.
    pub breaches: Vec<f64>,
    /// How many sets or points were visited.
    pub sets: u64,
    /// How many of those each layer made, by its name.
    pub splits: Vec<(String, u64)>,
}

impl Survey {
    pub fn new(classes: usize) -> Self {
        Self {
            proofs: Proofs::none(classes),
            best: vec![(f64::NEG_INFINITY, 0.0); 2 * classes],
            breaches: Vec::new(),
            sets: 0,
            splits: Vec::new(),
        }
    }

    /// Takes in one point of a finite set.
    pub fn visit(&mut self, readings: &[Reading; 2], rule: ClassRule, name: f64) {
        self.take(readings, Some(name));
        let logits = readings.each_ref().map(|reading| &reading.logits);
        let class = match rule.breach(logits) {
            Some(_) => ClassStatus::Broken,
            None if rule.holds_at(logits) => ClassStatus::Proved,
            None if rule.without_allowances().holds_at(logits) => ClassStatus::LacksRoom,
            None => ClassStatus::Unknown,
        };
        self.breaches.extend((class > self.proofs.class && class == ClassStatus::Broken).then_some(name));
        (self.proofs.class, self.sets) = (self.proofs.class.max(class), self.sets + 1);
    }

    /// Takes in both models' outputs at a point, which is a witness if it has a name. Returns the
    /// discrepancy there, and a bound on it.
    pub fn take(&mut self, [original, variant]: &[Reading; 2], name: Option<f64>) -> [f64; 2] {
        let (error, mut largest) = (add_up(original.error, variant.error), [0.0f64; 2]);
        self.proofs.error = self.proofs.error.max(error);
        for (class, (&a, &b)) in original.outputs.iter().zip(&variant.outputs).enumerate() {
            let range = (Interval::point(a) - Interval::point(b)).widen(error);
            self.proofs.variant_range[class] =
                self.proofs.variant_range[class].hull(Interval::point(b).widen(variant.error));
            for (end, value, bound) in [(2 * class, range.low, range.high), (2 * class + 1, -range.high, -range.low)] {
                self.proofs.ends[end] = self.proofs.ends[end].max(bound);
                if let Some(name) = name.filter(|_| value > self.best[end].0) {
                    self.best[end] = (value, name);
                }
            }
            largest = [largest[0].max((a - b).abs()), largest[1].max(range.magnitude())];
        }
        largest
    }
}
