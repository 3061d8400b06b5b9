//! The orders and shapes in which an image's values may come.

use schemars::JsonSchema;
use serde::Deserialize;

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
