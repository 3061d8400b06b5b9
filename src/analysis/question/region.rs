//! The inputs that a job ranges over.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{domain::forward::Generator, graph::Shape, numeric::Interval};

/// One free input: the coordinate on one generator.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub generator: Generator,
    /// Finite and not empty.
    pub range: Interval,
    /// If given, the only values that count, in rising order. Those outside `range` do not.
    pub levels: Option<Arc<[f32]>>,
}

/// Which axes may leave the image at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Movers {
    #[default]
    All,
    /// None, or the channels of one pixel of an image of this shape. There is an axis for each value,
    /// in order, with two levels.
    OnePixel(Shape),
}

/// An ImageStar: the image plus a multiple of each axis's generator, and then clipped. A box is the
/// case in which each generator is a single value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    /// No two move the same single value.
    pub axes: Vec<Axis>,
    /// A range for each channel, which holds the image's values.
    pub clip: Option<Arc<[Interval]>>,
    pub movers: Movers,
}

impl Region {
    /// With no clip.
    pub fn of(axes: Vec<Axis>) -> Self {
        Self { axes, ..Self::default() }
    }

    /// The image plus any sum of these images, each times at most `radius` either way.
    pub fn along(directions: &[Arc<[f64]>], radius: f64, clip: Option<Arc<[Interval]>>) -> Self {
        let axis = |values: &Arc<[f64]>| Axis {
            generator: Generator::Image { values: values.clone(), origin: 0.0 },
            range: Interval::new(-radius, radius),
            levels: None,
        };
        Self { axes: directions.iter().map(axis).collect(), clip, movers: Movers::All }
    }
}

/// An input: the image, with these values at these indices in channel, row, column order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub indices: Vec<usize>,
    pub values: Vec<f32>,
    /// Its place on each of the region's generator images, such as a brightness factor. The values
    /// that these move are not listed: the region gives them.
    pub coordinates: Vec<f64>,
}

impl Witness {
    /// Leaves the coordinates out, which need [`Region::witness_input`].
    pub fn input(&self, image: &[f32]) -> Vec<f32> {
        let mut input = image.to_vec();
        self.indices.iter().zip(&self.values).for_each(|(&index, &value)| input[index] = value);
        input
    }
}

impl Axis {
    /// One value, by its index in channel, row, column order, anywhere in a range.
    pub fn within(index: usize, range: Interval) -> Self {
        Self { generator: Generator::Value(index), range, levels: None }
    }

    /// The reals within `radius` of `centre` that are also `valid`. The centre always belongs.
    pub fn around(index: usize, centre: f32, radius: f64, valid: Interval) -> Self {
        let centre = Interval::point(centre.into());
        Self::within(index, centre.widen(radius).meet(valid).hull(centre))
    }

    /// Just these values, of which there is at least one.
    pub fn among(index: usize, mut levels: Vec<f32>) -> Self {
        levels.sort_by(f32::total_cmp);
        let range = Interval::new(levels[0].into(), levels[levels.len() - 1].into());
        Self { levels: Some(levels.into()), ..Self::within(index, range) }
    }

    /// The index of the value that it moves, unless it moves a whole image.
    pub fn index(&self) -> Option<usize> {
        self.generator.index()
    }

    /// The levels that lie in `range`, if the axis has levels.
    pub(crate) fn levels_in(&self, range: Interval) -> Option<&[f32]> {
        let levels = self.levels.as_ref()?;
        let start = levels.partition_point(|&level| f64::from(level) < range.low);
        Some(&levels[start..levels.partition_point(|&level| f64::from(level) <= range.high).max(start)])
    }

    /// The smallest range that keeps all of this axis that lies in `range`. It may be empty.
    pub(crate) fn shrink(&self, range: Interval) -> Interval {
        match self.levels_in(range) {
            None => range,
            Some([]) => Interval::EMPTY,
            Some(levels) => Interval::new(levels[0].into(), levels[levels.len() - 1].into()),
        }
    }

    /// The point of this axis within `range` that is nearest to `target`. A single value must be an
    /// `f32`, and if `range` holds none, this is the nearest one that the axis does hold.
    pub(crate) fn snap(&self, range: Interval, target: f64) -> f64 {
        let target = range.nearest(target);
        let levels = self.levels_in(range).filter(|levels| !levels.is_empty()).or(self.levels_in(self.range));
        if let Some(levels) = levels {
            let distance = |level: &&f32| (f64::from(**level) - target).abs();
            return (*levels.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("an axis has a level"))
                .into();
        }
        if self.index().is_none() {
            return target;
        }
        let nearest = target as f32;
        let neighbours = [nearest, nearest.next_up(), nearest.next_down()];
        let inside = |range: Interval| neighbours.into_iter().find(|&value| range.contains(value.into()));
        inside(range).or_else(|| inside(self.range)).unwrap_or(nearest).into()
    }
}
