//! The windows and sizes that a layer's options and the shape of its weights give.

use anyhow::{Context, Result, bail, ensure};

use super::state::StateDict;
use crate::{
    graph::{Builder, Shape, Window},
    import::{
        layers::{Layer, Padding, Parts, Pool},
        lowering::signal::{Layout, Signal},
    },
};

/// The window and the groups of a layer whose weights have this shape.
pub fn window(layer: &Layer, shape: &[usize], input: Shape) -> Result<(Window, usize)> {
    match (layer, shape) {
        (&Layer::Conv { stride, padding, dilation, groups, .. }, &[_, depth, ref kernel @ ..])
            if matches!(kernel.len(), 1 | 2) =>
        {
            ensure!(
                depth.checked_mul(groups) == Some(input.channels),
                "its weights have the shape {shape:?}, which with groups = {groups} does not fit {} channels",
                input.channels
            );
            let window = Window { stride, dilation, ..Window::sliding([kernel[0], kernel[kernel.len() - 1]]) };
            let overhang = [0, 1].map(|axis| window.kernel[axis].saturating_sub(1).saturating_mul(dilation[axis]));
            let (pad_before, pad_after) = match padding {
                Padding::Each(each) => (each, each),
                Padding::Same => (overhang.map(|total| total / 2), overhang.map(|total| total.div_ceil(2))),
            };
            Ok((of_rank(Window { pad_before, pad_after, ..window }, shape.len()), groups))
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
        _ => bail!(
            "its weights have the shape {shape:?}: a convolution's have three or four axes, and a linear layer's two"
        ),
    }
}

pub fn pool_window(pool: &Pool, dilation: [usize; 2], rank: usize) -> Result<Window> {
    ensure!((0..2).all(|axis| pool.padding[axis] <= pool.kernel[axis] / 2), "its padding is over half its window");
    let window = Window::sliding(pool.kernel).padded(pool.padding);
    Ok(of_rank(Window { stride: pool.stride, dilation, ceil: pool.ceil_mode, ..window }, rank))
}

/// A batch of sequences has three axes, and its window keeps only the columns' settings.
fn of_rank(mut window: Window, rank: usize) -> Window {
    if rank == 3 {
        (window.kernel[0], window.stride[0], window.dilation[0]) = (1, 1, 1);
        (window.pad_before[0], window.pad_after[0]) = (0, 0);
    }
    window
}

/// The padding before and after each axis of a tensor. Its batch and an image's channels get none.
pub fn sides_of([left, right, top, bottom]: [usize; 4], rank: usize) -> Vec<[usize; 2]> {
    match rank {
        4 => vec![[0; 2], [0; 2], [top, bottom], [left, right]],
        _ => std::iter::repeat_n([0; 2], rank - 1).chain([[left, right]]).collect(),
    }
}

/// The channels in one part of a split.
pub fn part_of(parts: &Parts, part: usize, channels: usize) -> Result<Vec<usize>> {
    let sizes = match parts {
        Parts::Count(count) => chunk_sizes(channels, channels.div_ceil((*count).max(1))),
        Parts::Sizes(sizes) => sizes.clone(),
    };
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
    ensure!(total == Some(channels), "its parts do not add up to {channels} channels");
    ensure!(part < sizes.len(), "it has only {} parts, counted from 0", sizes.len());
    Ok((sizes[..part].iter().sum()..).take(sizes[part]).collect())
}

/// Parts of one size, and a smaller last one if that does not divide the total.
fn chunk_sizes(total: usize, size: usize) -> Vec<usize> {
    (0..total).step_by(size.max(1)).map(|start| size.min(total - start)).collect()
}

pub fn image(input: &Signal) -> Result<Shape> {
    input
        .image_shape(Layout::ChannelsFirst)
        .ok()
        .context("it needs an image, but comes after \"flatten\" or a linear layer")
}

/// A vector becomes an image if the model starts with a convolution: a square one, or one row.
pub fn input_shape(state: &StateDict, given: Option<Shape>, layers: &[Layer], first: &str) -> Result<Shape> {
    let is_vector = |given: Shape| given.pixels() == 1 && !matches!(layers[0], Layer::Conv { groups: 2.., .. });
    match (given, state.weight(first).map(|weight| &weight.shape[..])) {
        (Some(given), Some(&[_, channels, _, _])) if is_vector(given) => square(given, channels),
        (Some(given), Some(&[_, channels, _]))
            if is_vector(given) && channels > 0 && given.len().is_multiple_of(channels) =>
        {
            Ok(Shape::new(channels, 1, given.len() / channels))
        }
        (Some(given), _) => Ok(given),
        (None, Some(&[_, inputs])) => Ok(Shape::vector(inputs)),
        (None, _) => bail!("a state dict does not give the size of its input"),
    }
}

/// The input as a batch of one. Sequences come as images of one row, or of one channel with a row for each.
pub fn input_signal(state: &StateDict, shape: Shape) -> Result<Signal> {
    let image = Signal::image(Builder::INPUT, shape, Layout::ChannelsFirst, 4);
    match shape {
        _ if !state.is_one_dimensional() => Ok(image),
        Shape { channels, height: 1, width } | Shape { channels: 1, height: channels, width } => {
            image.reshaped(&[1, channels, width])
        }
        _ => bail!("its convolutions are 1-D, but its input is {shape}"),
    }
}

pub fn square(vector: Shape, channels: usize) -> Result<Shape> {
    let side = (vector.len() / channels.max(1)).isqrt();
    let square = Shape::new(channels, side, side);
    ensure!(square.len() == vector.len(), "{vector} inputs do not make a square image of {channels} channels");
    Ok(square)
}
