//! A vector whose digits have been carried.

use std::{ops::Range, sync::OnceLock};

use super::{
    planes::{add_products, carry, largest, multiply},
    precision::{DIGIT_QUANTA, LARGEST, Precision, level_within, quantum},
};
use crate::numeric::{
    Big,
    rounding::{gamma, inflate},
};

/// A vector of one entry can stand for that entry everywhere.
#[derive(Clone, Debug)]
pub struct Multiword {
    pub(super) digits: Digits,
    pub(super) tail: Vec<f64>,
    pub(super) tail_size: f64,
    size: f64,
    /// Bounds the error of each entry.
    pub radius: f64,
    /// Made on first use as a factor.
    suffixes: OnceLock<Vec<f64>>,
}

/// A plane of entries for each of some levels, the finest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Digits {
    pub levels: Range<i32>,
    pub planes: Vec<f64>,
}

impl Digits {
    /// Adds planes of zeros until it has these levels.
    pub fn cover(&mut self, levels: Range<i32>, len: usize) {
        if levels.is_empty() {
            return;
        }
        if self.levels.is_empty() {
            self.levels = levels.end..levels.end;
        }
        let finer = (levels.end - self.levels.end).max(0) as usize;
        self.planes.splice(..0, std::iter::repeat_n(0.0, finer * len));
        self.levels = self.levels.start.min(levels.start)..self.levels.end.max(levels.end);
        self.planes.resize(self.levels.len() * len, 0.0);
    }

    fn place(&self, level: i32, len: usize) -> Range<usize> {
        let start = (self.levels.end - 1 - level) as usize * len;
        start..start + len
    }

    pub fn plane(&self, level: i32, len: usize) -> &[f64] {
        &self.planes[self.place(level, len)]
    }

    pub fn plane_mut(&mut self, level: i32, len: usize) -> &mut [f64] {
        let place = self.place(level, len);
        &mut self.planes[place]
    }

    fn carry_from(&mut self, level: i32, len: usize) {
        let start = self.place(level, len).start;
        let (lower, upper) = self.planes[start..].split_at_mut(len);
        carry(lower, upper, quantum(level - 1));
    }

    /// Brings each digit within its bits, and drops the leading zeros. Returns the largest leading digit.
    fn normalise(&mut self, len: usize) -> f64 {
        self.levels.clone().skip(1).rev().for_each(|level| self.carry_from(level, len));
        while !self.levels.is_empty() {
            let first = self.levels.start;
            match largest(self.plane(first, len)) {
                0.0 => self.levels.start += 1,
                size if size <= DIGIT_QUANTA * quantum(first) || size.is_nan() || size > LARGEST => return size,
                _ => {
                    self.cover(first - 1..first, len);
                    self.carry_from(first, len);
                }
            }
            self.planes.truncate(self.levels.len() * len);
        }
        0.0
    }
}

impl Multiword {
    pub fn zeros(len: usize) -> Self {
        Self::settled(Digits::default(), vec![0.0; len], 0.0, Precision::finest())
    }

    /// Exactly these values.
    pub fn new(values: Vec<f64>, precision: Precision) -> Self {
        Self::settled(Digits::default(), values, 0.0, precision)
    }

    /// Exactly this value, everywhere.
    pub fn scalar(value: f64) -> Self {
        Self::new(vec![value], Precision::finest())
    }

    /// Zeros, but for these entries.
    pub fn from_big<'a>(len: usize, entries: impl IntoIterator<Item = (usize, &'a Big)>, precision: Precision) -> Self {
        let (mut digits, mut tail) = (Digits::default(), vec![0.0; len]);
        for (index, entry) in entries {
            let mut rest = entry.clone();
            while let word = rest.rounded()
                && word.abs() > precision.tail
            {
                if word.abs() > LARGEST {
                    return Self::overflow(len);
                }
                let mut unplaced = [word];
                extract(&mut digits, &mut unplaced, word.abs(), index..index + 1, len, precision);
                rest = rest - &Big::from(word - unplaced[0]);
            }
            tail[index] = rest.rounded();
        }
        let radius = gamma(2) * largest(&tail);
        Self::settled(digits, tail, inflate(radius + f64::MIN_POSITIVE), precision)
    }

    /// Takes the planes of `levels`, the finest first. They must be exact multiples of their quanta.
    pub fn from_planes(
        levels: Range<i32>,
        planes: Vec<f64>,
        tail: Vec<f64>,
        radius: f64,
        precision: Precision,
    ) -> Self {
        Self::settled(Digits { levels, planes }, tail, radius, precision)
    }

    fn overflow(len: usize) -> Self {
        Self { radius: f64::INFINITY, ..Self::zeros(len) }
    }

    /// Carries the digits, and moves the border between them and the tail to where `precision` wants it.
    pub(super) fn settled(mut digits: Digits, mut tail: Vec<f64>, mut radius: f64, precision: Precision) -> Self {
        let (len, mut tail_size) = (tail.len(), largest(&tail));
        if tail_size.is_nan() || tail_size > LARGEST {
            return Self::overflow(len);
        }
        if tail_size > precision.tail {
            extract(&mut digits, &mut tail, tail_size, 0..len, len, precision);
            tail_size = largest(&tail);
        }
        let leading = digits.normalise(len);
        if leading.is_nan() || leading > LARGEST {
            return Self::overflow(len);
        }
        // The digits after one add up to a little over half of its quantum.
        let digit_size = if leading == 0.0 { 0.0 } else { leading + 0.51 * quantum(digits.levels.start) };
        // Digits no larger than a tail may cancel it, so they join it.
        let kept = if digit_size <= 2.0 * precision.tail { digits.levels.start } else { precision.depth() + 1 };
        let (folded, size) = (kept.max(digits.levels.start)..digits.levels.end, inflate(digit_size + tail_size));
        if !folded.is_empty() {
            folded.clone().rev().for_each(|level| add_products(&mut tail, &[1.0], digits.plane(level, len)));
            radius = inflate(radius + gamma(folded.len()) * (tail_size + digit_size.min(quantum(folded.start - 1))));
            tail_size = largest(&tail);
        }
        let is_used = |level: &i32| digits.plane(*level, len).iter().any(|&digit| digit != 0.0);
        let last = (digits.levels.start..digits.levels.end.min(kept)).rfind(is_used);
        let end = last.map_or(digits.levels.start, |last| last + 1);
        digits.planes.drain(..(end..digits.levels.end).len() * len);
        digits.planes.shrink_to_fit();
        digits.levels.end = end;
        let size = if digits.levels.is_empty() { tail_size } else { size };
        Self { digits, tail, tail_size, size, radius, suffixes: OnceLock::new() }
    }

    pub fn with_precision(&self, precision: Precision) -> Self {
        Self::settled(self.digits.clone(), self.tail.clone(), self.radius, precision)
    }

    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.tail.len()
    }

    /// How many `f64` it holds.
    pub fn numbers(&self) -> usize {
        self.digits.planes.len() + self.len()
    }

    /// Bounds the magnitude of each stored entry.
    pub fn size(&self) -> f64 {
        self.size
    }

    /// Bounds the magnitude of each value that it may stand for.
    pub fn reach(&self) -> f64 {
        inflate(self.size + self.radius)
    }

    pub fn levels(&self) -> Range<i32> {
        self.digits.levels.clone()
    }

    pub fn digits(&self, level: i32) -> &[f64] {
        self.digits.plane(level, self.len())
    }

    pub fn tail(&self) -> &[f64] {
        &self.tail
    }

    pub fn tail_size(&self) -> f64 {
        self.tail_size
    }

    /// Bounds the magnitudes of an entry's digits from this level on, added up.
    pub(super) fn size_from(&self, level: i32) -> f64 {
        if level >= self.digits.levels.end { 0.0 } else { self.size.min(0.51 * quantum(level - 1)) }
    }

    /// The rounded sum of the digits from this level on, and the tail.
    pub(super) fn suffix(&self, level: i32) -> &[f64] {
        if level >= self.digits.levels.end {
            return &self.tail;
        }
        let suffixes = self.suffixes.get_or_init(|| {
            let (mut sums, mut suffixes) = (self.tail.clone(), Vec::with_capacity(self.digits.planes.len()));
            for plane in self.digits.planes.chunks_exact(self.len()) {
                add_products(&mut sums, &[1.0], plane);
                suffixes.extend(&sums);
            }
            suffixes
        });
        &suffixes[self.digits.place(level, self.len())]
    }

    /// Each stored entry, to within three roundings of itself and [`Self::rounding_error`].
    pub fn rounded(&self) -> Vec<f64> {
        let mut sums = self.tail.clone();
        self.digits.planes.chunks_exact(self.len()).for_each(|plane| add_products(&mut sums, &[1.0], plane));
        sums
    }

    /// Digits cannot cancel one another, but the tail can cancel them.
    pub fn rounding_error(&self) -> f64 {
        if self.digits.levels.is_empty() { 0.0 } else { gamma(self.digits.levels.len() + 3) * self.tail_size }
    }

    /// One stored entry.
    pub fn entry(&self, index: usize) -> Big {
        let digits = self.digits.planes.iter().skip(index).step_by(self.len()).filter(|&&digit| digit != 0.0);
        digits.fold(self.tail[index].into(), |sum: Big, &digit| sum + &Big::from(digit))
    }

    /// Multiplies each entry by its factor, which is -1, 0 or 1.
    pub fn switch(&mut self, factors: &[f64]) {
        multiply(&mut self.digits.planes, factors);
        multiply(&mut self.tail, factors);
        (self.tail_size, self.suffixes) = (largest(&self.tail), OnceLock::new());
        if self.digits.planes.iter().all(|&digit| digit == 0.0) {
            (self.digits, self.size) = (Digits::default(), self.tail_size);
        }
    }
}

/// Moves all that is too large for a tail from `values`, which are at most `size`, to these entries' digits.
fn extract(digits: &mut Digits, values: &mut [f64], size: f64, at: Range<usize>, len: usize, precision: Precision) {
    let levels = level_within(size)..precision.depth() + 1;
    digits.cover(levels.clone(), len);
    levels.for_each(|level| carry(values, &mut digits.plane_mut(level, len)[at.clone()], quantum(level)));
}
