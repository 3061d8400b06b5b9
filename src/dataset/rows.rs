//! Makes images of the values in an array or a table.

use anyhow::{Result, ensure};

use super::{
    images::Dataset,
    layout::{Layout, likely_shape, to_planar},
    limits::check_shape,
    pixels::Pixels,
};
use crate::graph::Shape;

/// What the user says of an array or a table, which may not say it itself.
#[derive(Clone, Copy)]
pub(super) struct Stated {
    pub shape: Option<Shape>,
    pub layout: Option<Layout>,
}

impl Stated {
    /// Makes images of rows of `width` values each.
    pub(super) fn shape_rows(&self, values: Pixels, width: usize) -> Result<Dataset> {
        let shape = self.shape.unwrap_or_else(|| likely_shape(width));
        check_shape(shape)?;
        ensure!(shape.len() == width, "an image has {width} values, which do not make the `shape` {shape}");
        ensure!(
            self.shape.is_some() || shape.pixels() > 1 || self.layout != Some(Layout::Hwc),
            "`layout` needs a `shape` here, since {width} values make no square image"
        );
        arrange(values, shape, self.layout.unwrap_or(Layout::Chw))
    }
}

pub(super) fn arrange(values: Pixels, shape: Shape, layout: Layout) -> Result<Dataset> {
    check_shape(shape)?;
    let values = match (layout, values) {
        (Layout::Chw, values) => values,
        (Layout::Hwc, Pixels::Bytes(values)) => Pixels::Bytes(to_planar(&values, shape)),
        (Layout::Hwc, Pixels::Floats(values)) => Pixels::Floats(to_planar(&values, shape)),
    };
    Dataset::in_memory(shape, values)
}
