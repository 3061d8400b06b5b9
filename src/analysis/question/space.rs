//! A region's free inputs, as the search cuts them and picks points from them.

use std::sync::Arc;

use super::region::{Axis, Region};
use crate::{
    heuristics,
    numeric::{Interval, rounding::sum_by},
};

/// A value for each axis of the region.
pub type Point = Arc<[f32]>;

/// A region is wide if it reaches this share of the image's Euclidean length from the image.
const WIDE_SHARE: f64 = 0.01;

pub struct Space {
    pub axes: Vec<Axis>,
    pub indices: Vec<usize>,
    pub whole: Vec<Interval>,
    /// The image's value on each axis.
    pub centre: Vec<f64>,
    /// Whether it reaches inputs on which rounding may differ much from that on the image.
    pub is_wide: bool,
}

impl Space {
    pub fn new(region: &Region, image: &[f32]) -> Self {
        let moves = |axis: &&Axis| axis.range != Interval::point(image[axis.index].into());
        // An axis that holds no `f32` gains the nearest, which stands in for it as a witness.
        let axes: Vec<_> = (region.axes.iter().filter(moves))
            .map(|axis| Axis {
                range: axis.range.hull(Interval::point(axis.snap(axis.range, axis.range.middle()).into())),
                ..axis.clone()
            })
            .collect();
        let reach = |axis: &Axis| (axis.range - Interval::point(image[axis.index].into())).magnitude().powi(2);
        let length = sum_by(image, |value| f64::from(value).powi(2));
        Self {
            is_wide: axes.iter().map(reach).sum::<f64>() > WIDE_SHARE.powi(2) * length,
            indices: axes.iter().map(|axis| axis.index).collect(),
            whole: axes.iter().map(|axis| axis.shrink(axis.range)).collect(),
            centre: axes.iter().map(|axis| image[axis.index].into()).collect(),
            axes,
        }
    }

    /// The network's whole input at a point.
    pub fn input_at(&self, image: &[f32], point: &[f32]) -> Vec<f32> {
        let mut input = image.to_vec();
        self.indices.iter().zip(point).for_each(|(&index, &value)| input[index] = value);
        input
    }

    /// The range of every input of the network.
    pub fn input_ranges(&self, image: &[f32]) -> Vec<Interval> {
        let mut input: Vec<_> = image.iter().map(|&value| Interval::point(value.into())).collect();
        self.indices.iter().zip(&self.whole).for_each(|(&index, &range)| input[index] = range);
        input
    }

    /// The point of the region nearest to `target`, within `part` where that holds one.
    pub fn snap(&self, part: &[Interval], target: impl IntoIterator<Item = f64>) -> Point {
        self.axes.iter().zip(part).zip(target).map(|((axis, &range), target)| axis.snap(range, target)).collect()
    }

    /// Whether enough of an axis's range is left to cut.
    pub fn can_halve(&self, axis: usize, range: Interval) -> bool {
        // Less than the spacing of `f32` holds no new witness.
        let finest = (0.25 * f64::from(f32::EPSILON) * range.magnitude()).max(1e-12 * self.whole[axis].width());
        range.width() > if self.axes[axis].levels.is_some() { 0.0 } else { finest }
    }

    /// The two halves of a box along an axis.
    pub fn halves(&self, part: &[Interval], axis: usize) -> Option<[Vec<Interval>; 2]> {
        let (range, middle) = (part[axis], part[axis].middle());
        let above = if self.axes[axis].levels.is_some() { middle.next_up() } else { middle };
        let half = |range: Interval| [&part[..axis], &[self.axes[axis].shrink(range)], &part[axis + 1..]].concat();
        self.can_halve(axis, range)
            .then(|| [Interval::new(range.low, middle), Interval::new(above, range.high)].map(half))
    }

    pub fn can_be_tiled(&self) -> bool {
        self.axes.len() <= heuristics::inputs::MOST_FOR_TILING
    }

    pub fn has_levels(&self) -> bool {
        self.axes.iter().any(|axis| axis.levels.is_some())
    }
}

pub fn holds(part: &[Interval], point: &[f32]) -> bool {
    part.iter().zip(point).all(|(range, &value)| range.contains(value.into()))
}

/// The corner of a box to which these slopes point.
pub fn corner(part: &[Interval], slopes: &[f64]) -> impl Iterator<Item = f64> {
    part.iter().zip(slopes).map(|(range, &slope)| if slope > 0.0 { range.high } else { range.low })
}
