//! How a run of values makes images.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    images::{Dataset, Values},
    limits::check_shape,
};
use crate::graph::Shape;

/// The order of an image's values in an array or a CSV row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Channel, row, column, as in PyTorch.
    #[serde(alias = "nchw", alias = "CHW", alias = "NCHW")]
    Chw,
    /// Row, column, channel, as in Keras and Pillow.
    #[serde(alias = "nhwc", alias = "HWC", alias = "NHWC")]
    Hwc,
}

/// What the user says of an array or a table, which may not say it itself.
#[derive(Clone, Copy)]
pub(super) struct Stated {
    pub shape: Option<Shape>,
    pub layout: Option<Layout>,
}

impl Stated {
    /// Makes images of rows of `width` values each.
    pub(super) fn shape_rows(&self, values: Values, width: usize) -> Result<Dataset> {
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

pub(super) fn arrange(values: Values, shape: Shape, layout: Layout) -> Result<Dataset> {
    check_shape(shape)?;
    let values = match (layout, values) {
        (Layout::Chw, values) => values,
        (Layout::Hwc, Values::Bytes(values)) => Values::Bytes(to_planar(&values, shape)),
        (Layout::Hwc, Values::Floats(values)) => Values::Floats(to_planar(&values, shape)),
    };
    Dataset::new(shape, values)
}

/// A square grey or colour image if the values make one, or else a vector.
pub fn likely_shape(len: usize) -> Shape {
    const SMALLEST_SIDE: usize = 4;
    let squares = [1, 3].map(|channels| Shape::new(channels, (len / channels).isqrt(), (len / channels).isqrt()));
    let fits = |shape: &Shape| shape.len() == len && shape.width >= SMALLEST_SIDE;
    squares.into_iter().find(fits).unwrap_or(Shape::vector(len))
}

/// Reorders images whose channels lie side by side into channel, row, column order.
pub(super) fn to_planar<T: Copy>(interleaved: &[T], shape: Shape) -> Vec<T> {
    let mut planar = Vec::with_capacity(interleaved.len());
    for image in interleaved.chunks(shape.len()) {
        for channel in 0..shape.channels {
            planar.extend(image.chunks_exact(shape.channels).map(|pixel| pixel[channel]));
        }
    }
    planar
}
