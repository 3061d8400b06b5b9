//! Convolutions and dense layers on [`Signal`]s, for every format.

use anyhow::{Result, bail, ensure};
use ndarray::Axis;

use super::{
    network::Network,
    signal::{Array, Layout, Signal},
};
use crate::{
    graph::{Conv, Filter, IntConv, NodeId, Quantizer, Scale, Shape, Window},
    import::stored::StoredLayer,
};

/// How a layer's weights meet its input. They come in PyTorch's order: output channel, input
/// channel of its group, and then a convolution's rows and columns, or its one axis of length.
#[derive(Clone, Copy)]
pub enum Geometry {
    /// A window over a sequence has one row.
    Conv { layout: Layout, window: Window, groups: usize },
    /// Over the last axis.
    Dense(Summation),
}

/// Whether a dense layer's result depends on the order of its products, as it does where pairs saturate.
#[derive(Clone, Copy, PartialEq)]
pub enum Summation {
    AnyOrder,
    ListedOrder,
}

/// `factor · Σ weight · input + bias`.
pub struct FloatLayer {
    pub weights: Array<f32>,
    pub factor: f64,
    /// One for each output channel.
    pub bias: Option<Vec<f64>>,
}

/// Weights as codes. Unsigned ones are stored less 128.
pub struct IntegerLayer {
    pub weights: Array<i8>,
    /// Whether the file has a bias, which then counts among its parameters.
    pub has_bias: bool,
}

impl Network {
    pub fn float_layer(&mut self, name: &str, input: &Signal, geometry: Geometry, layer: FloatLayer) -> Result<Signal> {
        let reals = self.reals(input)?;
        let (from, filter, columns) = self.arrange(&reals, geometry, layer.weights)?;
        let has_bias = layer.bias.is_some();
        self.storage.layers.push(StoredLayer { has_bias, ..StoredLayer::new(name, input.codes, columns) });
        let shifts = layer.bias.unwrap_or_else(|| vec![0.0; filter.outputs]);
        let scale = Scale::exact(vec![layer.factor; shifts.len()], shifts);
        let node = self.conv(name, Conv { filter, scale }, has_bias, from)?;
        Ok(self.output_of(node, input, geometry))
    }

    /// `kernel` gives an engine's arithmetic for the weights and the input's quantizer.
    pub fn integer_layer(
        &mut self,
        name: &str,
        input: &Signal,
        geometry: Geometry,
        layer: IntegerLayer,
        kernel: impl FnOnce(Filter<i8>, Quantizer) -> Result<IntConv>,
    ) -> Result<Signal> {
        let (from, filter, columns) = self.arrange(input, geometry, layer.weights)?;
        self.storage
            .layers
            .push(StoredLayer { has_bias: layer.has_bias, ..StoredLayer::new(name, input.codes, columns) });
        let conv = kernel(filter, input.quantizer()?)?;
        let reach = Quantizer { low: conv.requantize.low as i32, high: conv.requantize.high as i32, ..conv.output };
        let node = self.int_conv(name, conv, layer.has_bias, from)?;
        Ok(Signal { codes: Some(reach), ..self.output_of(node, input, geometry) })
    }

    /// Returns the node to read, the filter, and [`StoredLayer::columns`].
    fn arrange<T: Copy + Default>(
        &mut self,
        input: &Signal,
        geometry: Geometry,
        mut weights: Array<T>,
    ) -> Result<(NodeId, Filter<T>, Vec<usize>)> {
        let mut moved = Vec::new();
        let (dims, shape) = (input.dims(), weights.shape().to_vec());
        let misfit = || format!("its weights have the shape {shape:?}, which does not fit its input of {dims:?}");
        let (from, window, groups) = match (geometry, &shape[..]) {
            (Geometry::Conv { layout, window, groups }, [_, _, kernel @ ..]) => {
                ensure!(shape.len() == dims.len() && window.kernel.ends_with(kernel), misfit());
                (self.as_image(input, layout)?, window, groups)
            }
            (Geometry::Dense(summation), &[_, columns]) if dims.last() == Some(&columns) => {
                let stored = self.shape(input.node);
                if summation == Summation::AnyOrder && columns == input.view.len() && input.is_permutation(stored) {
                    // Moving the weights' columns saves a node that would move the values.
                    let columns = columns_of(input, stored);
                    if !columns.is_sorted() {
                        (weights, moved) = (weights.select(Axis(1), &columns).into_shared(), columns);
                    }
                    (input.node, Window::covering(stored), 1)
                } else {
                    (self.stored_along(input, dims.len() - 1)?, Window::sliding([1; 2]), 1)
                }
            }
            _ => bail!(misfit()),
        };
        let weights = weights.as_standard_layout();
        Ok((from, Filter::new(window, groups, shape[0], weights.as_slice().unwrap_or_default())?, moved))
    }

    fn output_of(&self, node: NodeId, input: &Signal, geometry: Geometry) -> Signal {
        let (shape, mut dims) = (self.shape(node), input.dims().to_vec());
        if let Geometry::Conv { layout, .. } = geometry {
            return Signal::image(node, shape, layout, dims.len());
        }
        let last = dims.len() - 1;
        dims[last] = shape.channels;
        Signal::along(node, &dims, last)
    }
}

/// For each value of a node in channel, row, column order, its place in a view that holds them all.
fn columns_of(input: &Signal, stored: Shape) -> Vec<usize> {
    let mut column_of = vec![0; stored.len()];
    input.view.iter().enumerate().for_each(|(column, &index)| column_of[index as usize] = column);
    (0..stored.len()).map(|planar| column_of[stored.stored_index(planar)]).collect()
}

/// The padding that a window needs in all, on each axis, to give `size / stride` outputs, rounded
/// up. It is negative where the last window ends short of the image.
pub fn same_padding(window: Window, input: Shape) -> [isize; 2] {
    [(0, input.height), (1, input.width)].map(|(axis, size)| {
        let span = window.kernel[axis].saturating_sub(1) * window.dilation[axis] + 1;
        (size.saturating_sub(1) / window.stride[axis] * window.stride[axis] + span) as isize - size as isize
    })
}

/// The window with [`same_padding`], of which an odd value goes at the end.
pub fn padded_same(window: Window, input: Shape) -> Window {
    let total = same_padding(window, input).map(|total| total.max(0) as usize);
    Window { pad_before: total.map(|total| total / 2), pad_after: total.map(|total| total.div_ceil(2)), ..window }
}
