//! A network's input as a picture.

use crate::{campaign::Plan, graph::Shape};

pub struct Picture {
    pub shape: Shape,
    /// In channel, row, column order.
    pub pixels: Vec<u8>,
}

impl Picture {
    /// The nearest 8-bit pixels. Where the campaign has no `[input]`, the values are stretched from
    /// black to white.
    pub fn of(plan: &Plan, input: &[f32]) -> Self {
        let shape = plan.dataset.shape();
        let [low, high] = [f32::min, f32::max].map(|pick| input.iter().copied().reduce(pick).unwrap_or(0.0));
        let pixel = |(index, &value): (usize, &f32)| match &plan.campaign.input {
            Some(normalisation) => normalisation.pixel(index / shape.pixels(), value),
            None => (255.0 * (value - low) / (high - low)) as u8,
        };
        Self { shape, pixels: input.iter().enumerate().map(pixel).collect() }
    }

    /// The red, green and blue at a row and column of the picture when it is scaled to `size`.
    /// With fewer than three channels it is grey.
    pub fn colour(&self, [row, column]: [usize; 2], size: [usize; 2]) -> [u8; 3] {
        let shape = self.shape;
        let pixel = row * shape.height / size[0] * shape.width + column * shape.width / size[1];
        [0, 1, 2].map(|channel| self.pixels[if shape.channels >= 3 { channel } else { 0 } * shape.pixels() + pixel])
    }
}
