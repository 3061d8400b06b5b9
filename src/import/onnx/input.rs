//! Matches the input that a graph declares to the images' shape.

use anyhow::{Context, Result, bail, ensure};

use super::{
    node::Node,
    outline::Outline,
    value::{is_byte, precision},
};
use crate::{
    graph::{Builder, Shape},
    import::{
        signal::{Layout, Signal},
        tensor,
    },
};

impl Outline<'_> {
    pub fn input(&self, images: Option<Shape>) -> Result<Input> {
        let declared = self
            .input
            .r#type
            .as_ref()
            .and_then(|kind| kind.tensor_type.as_ref())
            .context("its input is not a tensor")?;
        let is_supported = declared.elem_type.is_some_and(|kind| precision(kind).is_some() || is_byte(kind));
        ensure!(is_supported, "its input is neither of a floating-point type nor of 8-bit integers");
        let declared = declared.shape.iter().flat_map(|shape| &shape.dim);
        let mut sizes: Vec<_> =
            declared.map(|dim| dim.dim_value.filter(|&size| size > 0).map(|size| size as usize)).collect();
        if sizes.is_empty() {
            sizes = vec![None; 4];
        }
        tensor::count(&sizes.iter().map(|size| size.unwrap_or(1)).collect::<Vec<_>>())?;
        let has_batch = match sizes[..] {
            [_] | [Some(2..), Some(1)] => false,
            [Some(a), Some(b), Some(c)] => a == 1 || images != Some(Shape::new(a, b, c)),
            _ => true,
        };
        let batch = if has_batch { sizes.remove(0).unwrap_or(1) } else { 1 };
        let fits = |shape: [usize; 3]| {
            sizes.len() == 3 && sizes.iter().zip(shape).all(|(size, n)| size.is_none_or(|size| size == n))
        };
        let image = images.filter(|images| images.pixels() > 1);
        let channels_last = has_batch
            && match image.map(|i| [fits([i.channels, i.height, i.width]), fits([i.height, i.width, i.channels])]) {
                Some([first, last]) if first != last => last,
                _ => self.suggests_channels_last(&sizes),
            };
        let wanted = match (images, sizes.len()) {
            (Some(i), 3) if channels_last => vec![i.height, i.width, i.channels],
            (Some(i), 3) => vec![i.channels, i.height, i.width],
            (Some(i), 2) if i.height == 1 => vec![i.channels, i.width],
            (Some(i), 2) => vec![i.height, i.width],
            (Some(i), 1) => vec![i.len()],
            _ => Vec::new(),
        };
        let filled = sizes.iter().enumerate().map(|(axis, size)| size.or(wanted.get(axis).copied()));
        let mut dims: Vec<_> = filled.collect::<Option<_>>().context("it does not state the size of its input")?;
        let len = tensor::count(&dims)?;
        let own = match dims[..] {
            [height, width, channels] if channels_last => Shape::new(channels, height, width),
            [channels, height, width] => Shape::new(channels, height, width),
            [channels, length] if self.starts_with_window() => Shape::new(channels, 1, length),
            [height, width] if height > 1 && width > 1 => Shape::new(1, height, width),
            _ => Shape::vector(len),
        };
        let is_flat = dims.iter().filter(|&&size| size > 1).count() <= 1;
        // A sequence may come as one row of several channels, or as one channel of several rows.
        let is_sequence =
            |images| matches!(dims[..], [a, b] if [Shape::new(a, 1, b), Shape::new(1, a, b)].contains(&images));
        let shape = match images {
            None => own,
            Some(images) if images == own || is_sequence(images) || is_flat && images.len() == len => images,
            Some(images) if images.pixels() == 1 && images.len() == len => own,
            Some(images) => bail!("its input is {own}, but the images are {images}"),
        };
        if has_batch {
            dims.insert(0, 1);
        }
        Ok(Input { shape, dims, channels_last: channels_last && shape == own, batch })
    }

    /// Whether the first step that is not elementwise, or else the sizes, put the channels last.
    fn suggests_channels_last(&self, sizes: &[Option<usize>]) -> bool {
        match self.first_step().map(|node| (node.operator(), node.ints("perm"))) {
            Some(("Transpose", Ok(Some(order)))) if order == [0, 3, 1, 2] => sizes.len() == 3,
            _ if self.starts_with_window() => false,
            _ => matches!(sizes, [Some(5..), Some(2..), Some(1..=4)]),
        }
    }

    fn starts_with_window(&self) -> bool {
        self.first_step()
            .is_some_and(|node| matches!(node.operator(), "Conv" | "QLinearConv" | "MaxPool" | "AveragePool"))
    }

    /// The first node on the input's way that is not elementwise.
    fn first_step(&self) -> Option<&Node<'_>> {
        const ELEMENTWISE: [&str; 8] =
            ["Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Add", "Sub", "Mul", "Div"];
        self.nodes.iter().find(|node| self.is_variable(node) && !ELEMENTWISE.contains(&node.operator()))
    }
}

pub struct Input {
    pub shape: Shape,
    /// The tensor's shape in the file, for one image.
    dims: Vec<usize>,
    channels_last: bool,
    /// The batch size that the file was exported with.
    pub batch: usize,
}

impl Input {
    pub fn signal(&self) -> Result<Signal> {
        let layout = if self.channels_last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
        Signal::image(Builder::INPUT, self.shape, layout, 4).reshaped(&self.dims)
    }

    /// See [`crate::import::Model::input_order`].
    pub fn order(&self) -> Option<Vec<usize>> {
        let planar = |stored: usize| stored % self.shape.channels * self.shape.pixels() + stored / self.shape.channels;
        self.channels_last.then(|| (0..self.shape.len()).map(planar).collect())
    }
}
