//! How a region's free inputs move the network's input: the generators of an ImageStar.

use std::sync::Arc;

use super::{layer::LayerForms, pixel::PixelForms};
use crate::{graph::Shape, numeric::Interval};

/// What one free input adds to the image, for each unit that it moves.
#[derive(Clone, Debug, PartialEq)]
pub enum Generator {
    /// The network's input at this index, in channel, row, column order. The free input is its value.
    Value(usize),
    /// A whole image in that order, whose numbers count as exact. It adds nothing at `origin`.
    Image { values: Arc<[f64]>, origin: f64 },
}

impl Generator {
    /// The index of the value that it moves, unless it moves a whole image.
    pub fn index(&self) -> Option<usize> {
        match *self {
            Self::Value(index) => Some(index),
            Self::Image { .. } => None,
        }
    }

    /// The network's inputs that it moves, each with its slope.
    pub fn terms(&self) -> impl Iterator<Item = (usize, f64)> {
        let (single, values) = match self {
            Self::Value(index) => (Some((*index, 1.0)), &[][..]),
            Self::Image { values, .. } => (None, &values[..]),
        };
        single.into_iter().chain(values.iter().copied().enumerate().filter(|&(_, slope)| slope != 0.0))
    }

    /// The free input's value on the image itself.
    pub fn origin(&self, image: &[f32]) -> f64 {
        match *self {
            Self::Value(index) => image[index].into(),
            Self::Image { origin, .. } => origin,
        }
    }
}

/// The network's input is the image plus the generators, and then clipped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FreeInputs {
    pub generators: Vec<Generator>,
    /// A range for each channel of the image, which lies inside them.
    pub clip: Option<Arc<[Interval]>>,
}

impl FreeInputs {
    /// Whether each moves one value, and nothing is clipped.
    pub fn is_box(&self) -> bool {
        self.clip.is_none() && self.generators.iter().all(|generator| generator.index().is_some())
    }

    /// The range to which one of `len` inputs is clipped.
    pub fn valid(&self, index: usize, len: usize) -> Interval {
        self.clip.as_ref().map_or(Interval::ALL, |clip| clip[index / (len / clip.len())])
    }

    /// How the input moves before the clip. Each generator is one symbol.
    pub fn forms(&self, shape: Shape) -> LayerForms {
        let mut layer: LayerForms = vec![None; shape.pixels()];
        for (symbol, generator) in (1..).zip(&self.generators) {
            for (planar, slope) in generator.terms() {
                let forms =
                    layer[planar % shape.pixels()].get_or_insert_with(|| PixelForms::zeros(vec![0], shape.channels));
                if forms.symbols.last() != Some(&symbol) {
                    forms.symbols.push(symbol);
                    forms.coefficients.resize(forms.symbols.len() * shape.channels, 0.0);
                }
                forms.coefficients[(forms.symbols.len() - 1) * shape.channels + planar / shape.pixels()] = slope;
            }
        }
        layer
    }
}
