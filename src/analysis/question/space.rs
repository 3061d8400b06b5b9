//! A region around one image, as a search cuts it and picks points from it.

use std::sync::Arc;

use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::region::{Axis, Movers, Region, Witness};
use crate::{
    domain::forward::{FreeInputs, Generator},
    graph::Shape,
    heuristics,
    numeric::{
        Interval,
        rounding::{gamma, sum_by},
    },
};

/// A value for each axis of the region.
pub type Point = Arc<[f64]>;

/// A region is wide if it reaches this share of the image's Euclidean length from the image.
const WIDE_SHARE: f64 = 0.01;

pub struct Space {
    pub image: Vec<f32>,
    pub axes: Vec<Axis>,
    pub inputs: FreeInputs,
    pub movers: Movers,
    /// The network's inputs that can move.
    pub indices: Vec<usize>,
    pub whole: Vec<Interval>,
    /// The image's value on each axis.
    pub centre: Vec<f64>,
    /// Whether it reaches inputs on which rounding may differ much from that on the image.
    pub is_wide: bool,
}

impl Space {
    pub fn new(region: &Region, image: &[f32]) -> Self {
        let origin = |axis: &Axis| axis.generator.origin(image);
        let moves = |axis: &&Axis| axis.index().is_none() || axis.range != Interval::point(origin(axis));
        let widened = |axis: &Axis| match (region.movers, axis.index(), &axis.levels) {
            // A value that is not stuck keeps the image's.
            (Movers::OnePixel(_), Some(index), Some(levels)) => {
                Axis::among(index, [&levels[..], &[image[index]]].concat())
            }
            // An axis that holds no `f32` gains the nearest, which stands in for it as a witness.
            _ => Axis {
                range: axis.range.hull(Interval::point(axis.snap(axis.range, axis.range.middle()))),
                ..axis.clone()
            },
        };
        let axes: Vec<_> = region.axes.iter().filter(moves).map(widened).collect();
        let inputs = FreeInputs {
            generators: axes.iter().map(|axis| axis.generator.clone()).collect(),
            clip: region.clip.clone(),
        };
        let squared_reach = |axis: &Axis| {
            let squares: f64 = axis.generator.terms().map(|(_, slope)| slope * slope).sum();
            squares * (axis.range - Interval::point(origin(axis))).magnitude().powi(2)
        };
        Self {
            image: image.into(),
            movers: region.movers,
            indices: if inputs.is_box() {
                axes.iter().filter_map(Axis::index).collect()
            } else {
                (0..image.len()).collect()
            },
            whole: axes.iter().map(|axis| axis.shrink(axis.range)).collect(),
            centre: axes.iter().map(origin).collect(),
            is_wide: axes.iter().map(squared_reach).sum::<f64>()
                > WIDE_SHARE.powi(2) * sum_by(image, |value| f64::from(value).powi(2)),
            inputs,
            axes,
        }
    }

    /// Whether the region is one generator image over a range, such as a factor of brightness.
    pub fn is_line_of_images(&self) -> bool {
        matches!(&self.axes[..], [Axis { generator: Generator::Image { .. }, levels: None, .. }])
    }

    /// The network's whole input at a point, before the clip.
    fn unclipped_at(&self, point: &[f64]) -> Vec<f64> {
        let mut input: Vec<f64> = self.image.iter().map(|&value| value.into()).collect();
        for ((generator, coordinate), centre) in self.inputs.generators.iter().zip(point).zip(&self.centre) {
            generator
                .terms()
                .for_each(|(index, slope)| input[index] = (coordinate - centre).mul_add(slope, input[index]));
        }
        input
    }

    /// The float32 values of [`Self::indices`] at a point.
    pub fn values_at(&self, point: &[f64]) -> Vec<f32> {
        if self.inputs.is_box() {
            return point.iter().map(|&value| value as f32).collect();
        }
        let (input, mut doubts) = (self.unclipped_at(point), vec![0.0; self.image.len()]);
        if let ([generator], &[coordinate]) = (&self.inputs.generators[..], point) {
            generator.terms().for_each(|(index, slope)| doubts[index] = self.doubt(slope, coordinate, input[index]));
        }
        // Where the coordinate may stand for one that puts a value right between two `f32`, it does. Several
        // values can meet such ties at one real coordinate, which makes a cell that no `f64` lies in.
        let rounded = |(index, (value, doubt)): (usize, (f64, f64))| {
            let value = self.inputs.valid(index, self.image.len()).nearest(value);
            let [low, high] = [value - doubt, value + doubt].map(|end| f64::from(end as f32));
            self.inputs.valid(index, self.image.len()).nearest(low.midpoint(high)) as f32
        };
        input.into_iter().zip(doubts).enumerate().map(rounded).collect()
    }

    /// On a line, bounds how far an input's value is from the one at the real coordinate that `coordinate` rounds.
    pub fn doubt(&self, slope: f64, coordinate: f64, value: f64) -> f64 {
        let offset = (coordinate - self.centre[0]).abs();
        // The coordinate takes four roundings, its offset one, and the value one. The image itself is exact.
        if offset == 0.0 { 0.0 } else { gamma(6) * (slope.abs() * (self.centre[0].abs() + offset) + value.abs()) }
    }

    /// The network's whole input at a point.
    pub fn input_at(&self, point: &[f64]) -> Vec<f32> {
        let mut input = self.image.clone();
        self.indices.iter().zip(self.values_at(point)).for_each(|(&index, value)| input[index] = value);
        input
    }

    /// The range of every input of the network over a part of the region.
    pub fn input_ranges(&self, part: &[Interval]) -> Vec<Interval> {
        let mut input: Vec<_> = self.image.iter().map(|&value| Interval::point(value.into())).collect();
        if self.inputs.is_box() {
            self.indices.iter().zip(part).for_each(|(&index, &range)| input[index] = range);
            return input;
        }
        for ((generator, &range), &centre) in self.inputs.generators.iter().zip(part).zip(&self.centre) {
            let offset = range - Interval::point(centre);
            generator.terms().for_each(|(index, slope)| input[index] = input[index] + offset.times(slope));
        }
        let clipped = |(index, range): (usize, Interval)| {
            let valid = self.inputs.valid(index, self.image.len());
            Interval::new(valid.nearest(range.low), valid.nearest(range.high))
        };
        input.into_iter().enumerate().map(clipped).collect()
    }

    /// Takes a gradient by the network's inputs to one by the axes, at a point.
    pub fn along_axes(&self, gradient: &[f64], point: &[f64]) -> Vec<f64> {
        let input = self.inputs.clip.as_ref().map(|_| self.unclipped_at(point));
        let moves = |index: usize| {
            input.as_ref().is_none_or(|input| self.inputs.valid(index, input.len()).contains(input[index]))
        };
        let slope = |generator: &Generator| {
            generator.terms().filter(|term| moves(term.0)).map(|(index, slope)| slope * gradient[index]).sum()
        };
        self.inputs.generators.iter().map(slope).collect()
    }

    pub fn witness(&self, point: &[f64]) -> Witness {
        let mut witness = Witness::default();
        for ((axis, &coordinate), &centre) in self.axes.iter().zip(point).zip(&self.centre) {
            match axis.index() {
                Some(_) if self.movers != Movers::All && coordinate == centre => {}
                Some(index) => {
                    witness.indices.push(index);
                    witness.values.push(coordinate as f32);
                }
                None => witness.coordinates.push(coordinate),
            }
        }
        witness
    }

    /// A point drawn evenly from the region.
    pub fn draw(&self, random: &mut ChaCha8Rng) -> Point {
        let mut any = |axis: &Axis| match axis.levels_in(axis.range).and_then(|levels| levels.choose(random)) {
            Some(&level) => level.into(),
            None => axis.snap(axis.range, axis.range.low + random.random::<f64>() * axis.range.width()),
        };
        let Movers::OnePixel(shape) = self.movers else { return self.axes.iter().map(&mut any).collect() };
        self.stuck_point(shape, random.random_range(0..stuck_count(shape)))
    }

    /// The axes and the values of the stuck pixel with this number.
    pub fn stuck_values(&self, shape: Shape, number: u64) -> impl Iterator<Item = (usize, f64)> {
        let pixel = (number >> shape.channels) as usize;
        (0..shape.channels).map(move |channel| {
            let (axis, is_white) = (channel * shape.pixels() + pixel, number >> channel & 1 == 1);
            let levels = self.axes[axis].levels.as_deref().expect("a stuck value has levels");
            let own = levels.iter().position(|&level| f64::from(level) == self.centre[axis]);
            let stuck = (0..levels.len()).filter(|&place| Some(place) != own).nth(is_white.into());
            (axis, levels[stuck.expect("a stuck value has two levels beside its own")].into())
        })
    }

    fn stuck_point(&self, shape: Shape, number: u64) -> Point {
        let mut point = self.centre.clone();
        self.stuck_values(shape, number).for_each(|(axis, value)| point[axis] = value);
        point.into()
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

/// How many ways one pixel can be stuck.
pub fn stuck_count(shape: Shape) -> u64 {
    (shape.pixels() as u64) << shape.channels
}

pub fn holds(part: &[Interval], point: &[f64]) -> bool {
    part.iter().zip(point).all(|(range, &value)| range.contains(value))
}

/// The corner of a box to which these slopes point.
pub fn corner(part: &[Interval], slopes: &[f64]) -> impl Iterator<Item = f64> {
    part.iter().zip(slopes).map(|(range, &slope)| if slope > 0.0 { range.high } else { range.low })
}

impl Region {
    /// The network's input at a point drawn evenly from the region.
    pub fn draw(&self, image: &[f32], random: &mut ChaCha8Rng) -> Vec<f32> {
        let space = Space::new(self, image);
        space.input_at(&space.draw(random))
    }

    /// The network's input at these coordinates on the region's generator images.
    pub fn input_at(&self, image: &[f32], coordinates: &[f64]) -> Vec<f32> {
        self.witness_input(image, &Witness { coordinates: coordinates.into(), ..Witness::default() })
    }

    /// The network's whole input at a witness of a job on this region.
    pub fn witness_input(&self, image: &[f32], witness: &Witness) -> Vec<f32> {
        if witness.coordinates.is_empty() {
            return witness.input(image);
        }
        let images =
            Self { axes: self.axes.iter().filter(|axis| axis.index().is_none()).cloned().collect(), ..self.clone() };
        Space::new(&images, &witness.input(image)).input_at(&witness.coordinates)
    }

    /// The same witness, with the values that its coordinates move listed too.
    pub fn listed(&self, image: &[f32], witness: &Witness) -> Witness {
        if witness.coordinates.is_empty() {
            return witness.clone();
        }
        let (indices, values) = self
            .witness_input(image, witness)
            .into_iter()
            .enumerate()
            .filter(|&(index, value)| value != image[index])
            .unzip();
        Witness { indices, values, coordinates: witness.coordinates.clone() }
    }
}
