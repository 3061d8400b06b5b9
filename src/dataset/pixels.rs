//! The values of images.

use super::normalise::Normalisation;
use crate::graph::Shape;

/// In channel, row, column order.
#[derive(Clone, Debug, PartialEq)]
pub enum Pixels {
    Bytes(Vec<u8>),
    /// Network input as it stands.
    Floats(Vec<f32>),
}

impl Pixels {
    /// What the network is given for one image. Float images are not normalised.
    pub fn input(&self, normalisation: &Normalisation, shape: Shape) -> Vec<f32> {
        match self {
            Self::Bytes(pixels) => normalisation.apply(pixels, shape),
            Self::Floats(values) => values.clone(),
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(pixels) => Some(pixels),
            Self::Floats(_) => None,
        }
    }
}
