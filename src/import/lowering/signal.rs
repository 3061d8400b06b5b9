//! Tensors of any rank, as views of the images that graph nodes store.
//!
//! Reshaping, transposing, slicing and repeating only change the view. A node that moves values is
//! added only when an operator needs them in an order that their node does not have.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArcArray, Array1, ArrayViewD, Axis, IxDyn};

use crate::{
    graph::{NodeId, Quantizer, Shape},
    import::tensor,
};

pub type Array<T> = ArcArray<T, IxDyn>;

/// In a view, a zero that padding made.
pub const ZERO: u32 = u32::MAX;

/// The most values in a view, which is as many as a layer may hold.
const LARGEST_VIEW: usize = 1 << 24;

/// Where a batch of one image, or of one sequence, has its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

impl Layout {
    pub fn channel_axis(self, rank: usize) -> usize {
        match self {
            Self::ChannelsFirst => 1,
            Self::ChannelsLast => rank - 1,
        }
    }

    /// The layout in which a reduction over these axes, in rising order, is a global pool.
    pub fn reduced_over(rank: usize, axes: &[usize]) -> Result<Self> {
        match (rank, axes) {
            (4, [2, 3]) | (3, [2]) => Ok(Self::ChannelsFirst),
            (4, [1, 2]) | (3, [1]) => Ok(Self::ChannelsLast),
            _ => bail!("it is supported only over the rows and columns of an image, or along a sequence"),
        }
    }
}

/// A tensor that depends on the model's input: some node's values, rearranged.
#[derive(Clone)]
pub struct Signal {
    pub node: NodeId,
    /// For each element of the tensor, where the node stores it. Only reals hold [`ZERO`].
    pub view: Array<u32>,
    /// Given if the node holds codes, which stand for the tensor's values. Its range is what they can reach.
    pub codes: Option<Quantizer>,
}

impl Signal {
    /// A node's real values as a tensor of these sizes, one axis of which runs over its channels.
    pub fn along(node: NodeId, dims: &[usize], channel_axis: usize) -> Self {
        let order = channels_last(dims.len(), channel_axis);
        let stored: Vec<_> = order.iter().map(|&axis| dims[axis]).collect();
        let indices = Array1::from_iter(0..dims.iter().product::<usize>() as u32).into_shared();
        let mut inverse = vec![0; dims.len()];
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        let view = indices.into_shape_with_order(stored).expect("it has that length").permuted_axes(inverse);
        Self { node, view, codes: None }
    }

    /// A node's real values as a batch of one image. With a `rank` of 3, the rows are one sequence.
    pub fn image(node: NodeId, shape: Shape, layout: Layout, rank: usize) -> Self {
        let mut dims = if rank == 3 { vec![1, shape.pixels()] } else { vec![1, shape.height, shape.width] };
        let channel_axis = layout.channel_axis(dims.len() + 1);
        dims.insert(channel_axis, shape.channels);
        Self::along(node, &dims, channel_axis)
    }

    pub fn dims(&self) -> &[usize] {
        self.view.shape()
    }

    /// The same view of another node, which has the shape of this one.
    pub fn with(&self, node: NodeId, codes: Option<Quantizer>) -> Self {
        Self { node, view: self.view.clone(), codes }
    }

    /// Another view of the same node.
    pub fn viewed(&self, view: Array<u32>) -> Self {
        Self { node: self.node, view, codes: self.codes }
    }

    pub fn quantizer(&self) -> Result<Quantizer> {
        self.codes.context("its input is not quantized")
    }

    /// The shape of a batch of one image. A sequence is an image of one row.
    pub fn image_shape(&self, layout: Layout) -> Result<Shape> {
        Ok(match (layout, self.dims()) {
            (Layout::ChannelsFirst, &[1, channels, height, width])
            | (Layout::ChannelsLast, &[1, height, width, channels]) => Shape::new(channels, height, width),
            (Layout::ChannelsFirst, &[1, channels, length]) | (Layout::ChannelsLast, &[1, length, channels]) => {
                Shape::new(channels, 1, length)
            }
            (_, dims) => bail!("it needs one image or one sequence, but its input is {dims:?}"),
        })
    }

    pub fn reshaped(&self, dims: &[usize]) -> Result<Self> {
        Ok(self.viewed(reshaped(&self.view, dims)?))
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permuted(&self, order: &[usize]) -> Result<Self> {
        let rank = self.view.ndim();
        let is_permutation = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "its order {order:?} does not list each of {rank} axes");
        Ok(self.viewed(self.view.clone().permuted_axes(order)))
    }

    /// Takes these indices of one axis, in this order. That slices, splits, reverses or repeats.
    pub fn selected(&self, axis: usize, indices: &[usize]) -> Result<Self> {
        let mut dims = self.dims().to_vec();
        let size = std::mem::replace(dims.get_mut(axis).context("an axis is out of range")?, indices.len());
        ensure!(indices.iter().all(|&index| index < size), "an index is out of range");
        ensure_size(&dims)?;
        Ok(self.viewed(self.view.select(Axis(axis), indices).into_shared()))
    }

    /// Cuts one axis into consecutive parts of these sizes.
    pub fn split(&self, axis: usize, sizes: &[usize]) -> Result<Vec<Self>> {
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
        ensure!(total == self.dims().get(axis).copied(), "it cannot split {:?} into {sizes:?}", self.dims());
        let mut indices = 0..;
        sizes.iter().map(|&size| self.selected(axis, &indices.by_ref().take(size).collect::<Vec<_>>())).collect()
    }

    /// Resizes one axis to `size` by nearest neighbours. `source` gives the index that each new one copies.
    pub fn resized(&self, axis: usize, size: usize, source: impl Fn(usize) -> usize) -> Result<Self> {
        ensure_size(&[size])?;
        let last = self.dims().get(axis).and_then(|old| old.checked_sub(1)).context("its input is empty")?;
        self.selected(axis, &(0..size).map(|index| source(index).min(last)).collect::<Vec<_>>())
    }

    /// Repeats the tensor as NumPy does to combine it with one of these sizes.
    pub fn broadcast(&self, other: &[usize]) -> Result<Self> {
        let dims = broadcast_dims(self.dims(), other)?;
        if dims == self.dims() {
            return Ok(self.clone());
        }
        ensure_size(&dims)?;
        Ok(self.viewed(self.view.broadcast(dims).context("its shapes do not broadcast")?.to_shared()))
    }

    /// The view with one axis moved to the end: the order of a node whose channels that axis runs over.
    pub fn in_order_along(&self, channel_axis: usize) -> ArrayViewD<'_, u32> {
        self.view.view().permuted_axes(channels_last(self.view.ndim(), channel_axis))
    }

    /// Whether the view holds each of a node's values once, and nothing else.
    pub fn is_permutation(&self, node: Shape) -> bool {
        if self.view.len() != node.len() {
            return false;
        }
        if self.view.as_slice_memory_order().is_some_and(counts_up) {
            return true;
        }
        let mut is_seen = vec![false; node.len()];
        for &index in &self.view {
            if let Some(is_seen) = is_seen.get_mut(index as usize) {
                *is_seen = true;
            }
        }
        !is_seen.contains(&false)
    }

    pub fn has_view_of(&self, other: &Self) -> bool {
        let has_same_layout = self.dims() == other.dims() && self.view.strides() == other.view.strides();
        match (self.view.as_slice_memory_order(), other.view.as_slice_memory_order()) {
            (Some(own), Some(others)) if has_same_layout => std::ptr::eq(own, others) || own == others,
            _ => self.view == other.view,
        }
    }
}

/// Lets the signals that a reader keeps share their equal views, which most of a deep network's are.
#[derive(Default)]
pub struct SharedViews(HashMap<Vec<usize>, Signal>);

impl SharedViews {
    pub fn share(&mut self, signal: Signal) -> Signal {
        let first = self.0.entry(signal.dims().to_vec()).or_insert_with(|| signal.clone());
        if first.has_view_of(&signal) { first.with(signal.node, signal.codes) } else { signal }
    }
}

/// Whether these are 0, 1, 2 and so on.
pub fn counts_up(indices: &[u32]) -> bool {
    indices.iter().zip(0..indices.len() as u32).fold(true, |all, (&index, place)| all & (index == place))
}

fn channels_last(rank: usize, channel_axis: usize) -> Vec<usize> {
    (0..rank).filter(|&axis| axis != channel_axis).chain([channel_axis]).collect()
}

pub fn ensure_size(dims: &[usize]) -> Result<()> {
    let count = tensor::count(dims)?;
    ensure!(count <= LARGEST_VIEW, "it holds {count} values, and the limit for a layer is {LARGEST_VIEW}");
    Ok(())
}

/// The sizes of the result of an elementwise operator on two tensors.
pub fn broadcast_dims(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let size = |dims: &[usize], from_end: usize| dims.iter().rev().nth(from_end).copied().unwrap_or(1);
    let sizes = (0..a.len().max(b.len())).rev().map(|from_end| match (size(a, from_end), size(b, from_end)) {
        (1, size) | (size, 1) => Ok(size),
        (first, second) if first == second => Ok(first),
        _ => bail!("the shapes {a:?} and {b:?} do not broadcast"),
    });
    sizes.collect()
}

/// The same values in the same order, in another shape.
pub fn reshaped<T: Clone>(array: &Array<T>, dims: &[usize]) -> Result<Array<T>> {
    ensure!(tensor::count(dims)? == array.len(), "it cannot reshape {:?} to {dims:?}", array.shape());
    Ok(array.to_shape(dims)?.into_owned().into_shared())
}

/// An axis that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&index| index < rank);
    index.with_context(|| format!("it has no axis {axis}, as there are {rank}"))
}

/// The channel that each one of a channel shuffle's results copies.
pub fn shuffled_channels(channels: usize, groups: usize) -> Result<Vec<usize>> {
    ensure!(groups > 0 && channels.is_multiple_of(groups), "{groups} groups do not divide its {channels} channels");
    Ok((0..channels).map(|channel| channel % groups * (channels / groups) + channel / groups).collect())
}

/// The indices of `start:end:step` as Python reads it. The step is not 0.
pub fn slice_indices(size: usize, start: i64, end: i64, step: i64) -> Vec<usize> {
    let (size, stride) = (size as i64, step.unsigned_abs() as usize);
    let [start, end] = [start, end].map(|index| if index < 0 { index + size } else { index });
    match step > 0 {
        true => (start.max(0)..end.min(size)).step_by(stride).map(|index| index as usize).collect(),
        false => (end.clamp(-1, size) + 1..=start.max(0).min(size - 1))
            .rev()
            .step_by(stride)
            .map(|index| index as usize)
            .collect(),
    }
}
