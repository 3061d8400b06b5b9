//! The inputs that a job ranges over.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::numeric::Interval;

/// One free input value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// In channel, row, column order.
    pub index: usize,
    /// Finite and not empty.
    pub range: Interval,
    /// If given, the only values that count, in rising order. Those outside `range` do not.
    pub levels: Option<Arc<[f32]>>,
}

/// A box around an image. Inputs without an axis keep the image's values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// No two have the same index.
    pub axes: Vec<Axis>,
}

impl Axis {
    /// The reals within `radius` of `centre` that are also `valid`. The centre always belongs.
    pub fn around(index: usize, centre: f32, radius: f64, valid: Interval) -> Self {
        let centre = Interval::point(centre.into());
        Self { index, range: centre.widen(radius).meet(valid).hull(centre), levels: None }
    }

    /// Just these values, of which there is at least one.
    pub fn among(index: usize, mut levels: Vec<f32>) -> Self {
        levels.sort_by(f32::total_cmp);
        let range = Interval::new(levels[0].into(), levels[levels.len() - 1].into());
        Self { index, range, levels: Some(levels.into()) }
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

    /// The `f32` of this axis within `range` that is nearest to `target`. If `range` holds none,
    /// the nearest one that the axis does hold.
    pub(crate) fn snap(&self, range: Interval, target: f64) -> f32 {
        let target = range.nearest(target);
        let levels = self.levels_in(range).filter(|levels| !levels.is_empty()).or(self.levels_in(self.range));
        if let Some(levels) = levels {
            let distance = |level: &&f32| (f64::from(**level) - target).abs();
            return *levels.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("an axis has a level");
        }
        let nearest = target as f32;
        let neighbours = [nearest, nearest.next_up(), nearest.next_down()];
        let inside = |range: Interval| neighbours.into_iter().find(|&value| range.contains(value.into()));
        inside(range).or_else(|| inside(self.range)).unwrap_or(nearest)
    }
}
