//! What the shapes of the weights say about windows, and about the model's input.

use anyhow::{Result, bail, ensure};

use super::state::StateDict;
use crate::{
    graph::{Shape, Window},
    import::layers::{Layer, Padding},
};

/// The window and the groups of a layer whose weights have this shape.
pub fn window(layer: &Layer, shape: &[usize], input: Shape) -> Result<(Window, usize)> {
    match (layer, shape) {
        (&Layer::Conv { stride, padding, dilation, groups, .. }, &[_, depth, rows, columns]) => {
            ensure!(
                depth.checked_mul(groups) == Some(input.channels),
                "its weights have the shape {shape:?}, which with groups = {groups} does not fit {} channels",
                input.channels
            );
            let window = Window { stride, dilation, ..Window::sliding([rows, columns]) };
            let overhang = [0, 1].map(|axis| window.kernel[axis].saturating_sub(1).saturating_mul(dilation[axis]));
            let (pad_before, pad_after) = match padding {
                Padding::Each(each) => (each, each),
                Padding::Same => (overhang.map(|total| total / 2), overhang.map(|total| total.div_ceil(2))),
            };
            Ok((Window { pad_before, pad_after, ..window }, groups))
        }
        (Layer::Linear { .. }, &[_, inputs]) => {
            ensure!(
                inputs == input.len(),
                "its weights have the shape {shape:?}, so it takes {inputs} values and not {}: check the images' size, \
                 and the padding, strides and pools before it",
                input.len()
            );
            Ok((Window::covering(input), 1))
        }
        _ => bail!("its weights have the shape {shape:?}: a convolution's have four axes and a linear layer's two"),
    }
}

/// A vector becomes a square image if the model starts with a convolution.
pub fn input_shape(state: &StateDict, given: Option<Shape>, layers: &[Layer], first: &str) -> Result<Shape> {
    let weight = state.weighted_layers().find(|&(layer, _)| layer == first).map(|(_, weight)| &weight.shape[..]);
    match (given, weight) {
        (Some(given), Some(&[_, channels, _, _]))
            if given.pixels() == 1 && !matches!(layers[0], Layer::Conv { groups: 2.., .. }) =>
        {
            square(given, channels)
        }
        (Some(given), _) => Ok(given),
        (None, Some(&[_, inputs])) => Ok(Shape::vector(inputs)),
        (None, _) => bail!("a state dict does not give the size of its input"),
    }
}

pub fn square(vector: Shape, channels: usize) -> Result<Shape> {
    let side = (vector.len() / channels.max(1)).isqrt();
    let square = Shape::new(channels, side, side);
    ensure!(square.len() == vector.len(), "{vector} inputs do not make a square image of {channels} channels");
    Ok(square)
}
