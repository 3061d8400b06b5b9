//! The operators that add up, scale or copy the channels of some pixels.

use std::ops::Range;

use super::spline::{Spline, SplineSum};
use crate::{
    graph::Node,
    numeric::multiword::{Multiword, Precision, Sum},
};

/// Neighbouring channels of one pixel, and where they go in another.
type Run = (Range<usize>, Range<usize>);

/// A node's factors and shifts.
pub struct Affine {
    /// There are none where all are 1.
    factors: Option<Multiword>,
    shifts: Multiword,
    precision: Precision,
}

impl Affine {
    /// Gives nothing unless the node has a scale.
    pub fn of(node: &Node, precision: Precision) -> Option<Self> {
        let [factors, shifts] = node.multiword_scale()?;
        let is_shift = factors.radius == 0.0
            && factors.levels() == (0..1)
            && factors.rounded().iter().all(|&factor| factor == 1.0)
            && factors.tail_size() == 0.0;
        Some(Self {
            factors: (!is_shift).then(|| factors.clone()),
            shifts: shifts.with_precision(precision),
            precision,
        })
    }

    pub fn apply(&self, spline: Spline, pixel: usize) -> Spline {
        let channels = spline.channels();
        if self.shifts.len() != channels {
            let run = [(pixel * channels..(pixel + 1) * channels, 0..channels)];
            let own = |all: &Multiword, precision| Sum::new(channels, precision).add_runs(all, 1.0, &run).finish();
            let factors = self.factors.as_ref().map(|factors| own(factors, Precision::finest()));
            return Self { factors, shifts: own(&self.shifts, self.precision), ..*self }.apply(spline, 0);
        }
        let scaled = self.factors.as_ref().map(|factors| spline.scaled(factors, self.precision));
        scaled.unwrap_or(spline).shifted(&self.shifts, self.precision)
    }
}

pub fn mean<'a>(
    cells: impl Iterator<Item = &'a Spline>,
    channels: usize,
    weight: &Multiword,
    precision: Precision,
) -> Spline {
    let mut sum = SplineSum::new(channels, precision);
    cells.for_each(|cell| _ = sum.add(cell));
    sum.finish().scaled(weight, precision)
}

pub fn concat(parts: [&Spline; 2], precision: Precision) -> Spline {
    let [first, second] = parts.map(Spline::channels);
    let runs = [(parts[0], vec![(0..first, 0..first)]), (parts[1], vec![(0..second, first..first + second)])];
    copy(&runs, first + second, precision)
}

/// One pixel whose channels copy these stored values of a layer.
pub fn gather(sources: &[Option<u32>], layer: &[Spline], precision: Precision) -> Spline {
    let (channels, mut parts) = (layer[0].channels(), Vec::<(&Spline, Vec<Run>)>::new());
    let mut copies: Vec<_> = sources.iter().enumerate().filter_map(|(to, &from)| Some((from? as usize, to))).collect();
    copies.sort_unstable();
    for of_pixel in copies.chunk_by(|a, b| a.0 / channels == b.0 / channels) {
        let run = |run: &[(usize, usize)]| [run[0].0 % channels, run[0].1].map(|start| start..start + run.len()).into();
        let runs = of_pixel.chunk_by(|a, b| (a.0 + 1, a.1 + 1) == *b).map(run);
        parts.push((&layer[of_pixel[0].0 / channels], runs.collect()));
    }
    copy(&parts, sources.len(), precision)
}

fn copy(parts: &[(&Spline, Vec<Run>)], channels: usize, precision: Precision) -> Spline {
    let mut sum = SplineSum::new(channels, precision);
    for (spline, runs) in parts {
        spline.terms.iter().for_each(|term| _ = sum.at(term.basis.clone()).add_runs(&term.coefficients, 1.0, runs));
    }
    sum.finish()
}
