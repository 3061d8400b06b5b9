//! How the images meet a program's input.

use anyhow::{Result, bail, ensure};

use super::{call::Call, program::Program};
use crate::{
    graph::{Builder, Shape},
    import::signal::{Layout, Signal, ensure_size},
};

pub struct Input {
    /// The images in the example that the program was exported with.
    pub batch: usize,
    /// The sizes for one image.
    dims: Vec<usize>,
    layout: Layout,
    pub shape: Shape,
}

impl Input {
    /// It has the channels last if the first thing that the program does is to move them to the front.
    pub fn of(program: &Program) -> Result<Self> {
        let meta = program.meta(program.input)?;
        ensure!(meta.element()?.is_float(), "its input is not a float tensor");
        let mut dims = meta.sizes()?;
        ensure!(
            (2..=4).contains(&dims.len()) && !dims.contains(&0),
            "its input is {dims:?}, which is no batch of vectors, sequences or images"
        );
        let batch = std::mem::replace(&mut dims[0], 1);
        ensure_size(&dims)?;
        let moves_channels = |node| Call::new(node, program).ints("dims").is_ok_and(|order| order == [0, 3, 1, 2]);
        let is_last =
            program.readers(program.input).iter().all(|node| node.operator() == "permute" && moves_channels(node));
        let (layout, shape) = match dims[1..] {
            [height, width, channels] if is_last => (Layout::ChannelsLast, Shape::new(channels, height, width)),
            [channels, height, width] => (Layout::ChannelsFirst, Shape::new(channels, height, width)),
            [channels, length] => (Layout::ChannelsFirst, Shape::new(channels, 1, length)),
            _ => (Layout::ChannelsFirst, Shape::vector(dims[1])),
        };
        Ok(Self { batch, dims, layout, shape })
    }

    /// Takes the images' shape if they are images, and hold the same values in the same order.
    pub fn fitted(self, given: Option<Shape>) -> Result<Self> {
        let sizes = |shape: Shape| [shape.channels, shape.height, shape.width].into_iter().filter(|&size| size > 1);
        match given {
            None => Ok(self),
            Some(given) if given.pixels() == 1 && given.len() == self.shape.len() => Ok(self),
            Some(shape) if shape == self.shape => Ok(self),
            Some(shape)
                if self.layout == Layout::ChannelsFirst
                    && shape.len() == self.shape.len()
                    && (self.shape.pixels() == 1 || sizes(shape).eq(sizes(self.shape))) =>
            {
                Ok(Self { shape, ..self })
            }
            Some(given) => bail!("it was exported for inputs of {}, but the images are {given}", self.shape),
        }
    }

    pub fn signal(&self) -> Result<Signal> {
        Signal::image(Builder::INPUT, self.shape, self.layout, 4).reshaped(&self.dims)
    }

    /// See [`crate::import::Model::input_order`].
    pub fn order(&self) -> Option<Vec<usize>> {
        let Shape { channels, .. } = self.shape;
        let planar = |stored: usize| stored % channels * self.shape.pixels() + stored / channels;
        (self.layout == Layout::ChannelsLast).then(|| (0..self.shape.len()).map(planar).collect())
    }
}
