//! Matches the input tensor that a file declares to the images' shape.

use anyhow::{Context, Result, bail};

use super::signal::{Layout, Signal};
use crate::{
    graph::{Builder, Shape},
    import::tensor,
};

pub struct Input {
    pub shape: Shape,
    /// The tensor's shape in the file, for one image.
    dims: Vec<usize>,
    channels_last: bool,
    /// The batch size that the file was exported with.
    pub batch: usize,
}

impl Input {
    /// The images give the `sizes` that the file leaves open. Where they fit both layouts, the one
    /// that the model's first layers imply decides, and else the sizes.
    pub fn fit(mut sizes: Vec<Option<usize>>, images: Option<Shape>, implied: Option<Layout>) -> Result<Self> {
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
                _ => match (implied, &sizes[..]) {
                    (Some(Layout::ChannelsLast), &[length, channels]) => {
                        image.is_some_and(|i| (Some(i.channels), i.height, Some(i.width)) == (channels, 1, length))
                    }
                    (Some(layout), _) => layout == Layout::ChannelsLast && sizes.len() == 3,
                    (None, _) => matches!(sizes[..], [Some(5..), Some(2..), Some(1..=4)]),
                },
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
            [length, channels] if channels_last => Shape::new(channels, 1, length),
            [channels, length] if implied == Some(Layout::ChannelsFirst) => Shape::new(channels, 1, length),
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
        Ok(Self { shape, dims, channels_last: channels_last && shape == own, batch })
    }

    pub fn signal(&self) -> Result<Signal> {
        let layout = if self.channels_last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
        Signal::image(Builder::INPUT, self.shape, layout, 4).reshaped(&self.dims)
    }

    /// See [`Model::input_order`](crate::import::Model::input_order).
    pub fn order(&self) -> Option<Vec<usize>> {
        let planar = |stored: usize| stored % self.shape.channels * self.shape.pixels() + stored / self.shape.channels;
        self.channels_last.then(|| (0..self.shape.len()).map(planar).collect())
    }
}
