//! Where the images of one file or folder are kept until they are needed.

use std::{ops::Range, path::PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::{
    layout::{Layout, to_planar},
    limits::read_file,
    pictures::{
        decode::{decode, measure},
        framing::Framing,
    },
    pixels::Pixels,
};
use crate::graph::Shape;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Store {
    /// Images of one shape, one after another.
    Memory(Shape, Pixels),
    /// PNG and JPEG files of any size, which stay on disk.
    Files(Vec<PathBuf>),
}

impl Store {
    pub fn count(&self) -> usize {
        match self {
            Self::Memory(shape, Pixels::Bytes(values)) => values.len() / shape.len(),
            Self::Memory(shape, Pixels::Floats(values)) => values.len() / shape.len(),
            Self::Files(paths) => paths.len(),
        }
    }

    pub fn bytes_in_memory(&self) -> usize {
        match self {
            Self::Memory(_, Pixels::Bytes(values)) => values.len(),
            Self::Memory(_, Pixels::Floats(values)) => size_of_val(&values[..]),
            Self::Files(_) => 0,
        }
    }

    /// An image, framed to the `expected` rows and columns. A grey one stays grey.
    pub fn read(&self, image: usize, framing: &Framing, expected: Shape) -> Result<Pixels> {
        Ok(match self {
            Self::Memory(shape, Pixels::Floats(values)) => Pixels::Floats(values[span(image, *shape)].into()),
            Self::Memory(shape, Pixels::Bytes(values)) => Pixels::Bytes(match &values[span(image, *shape)] {
                pixels if framing.is_none() => pixels.into(),
                pixels => framing.apply(pixels, *shape, Layout::Chw),
            }),
            Self::Files(paths) => {
                let read = || {
                    let picture = decode(&read_picture(&paths[image], framing, expected)?)?;
                    anyhow::Ok(match framing.is_none() {
                        true => to_planar(&picture.interleaved, picture.shape),
                        false => framing.apply(&picture.interleaved, picture.shape, Layout::Hwc),
                    })
                };
                Pixels::Bytes(read().with_context(|| paths[image].display().to_string())?)
            }
        })
    }

    /// A hash of an image as it is stored. A picture's header is checked on the way, but it is not decoded.
    pub fn digest(&self, image: usize, framing: &Framing, expected: Shape) -> Result<[u8; 32]> {
        let of_shape = |shape: Shape| Sha256::new_with_prefix(format!("{shape}\n"));
        let hash = match self {
            Self::Memory(shape, Pixels::Bytes(values)) => of_shape(*shape).chain_update(&values[span(image, *shape)]),
            Self::Memory(shape, Pixels::Floats(values)) => {
                let bytes: Vec<u8> = values[span(image, *shape)].iter().flat_map(|value| value.to_le_bytes()).collect();
                of_shape(*shape).chain_update(bytes)
            }
            Self::Files(paths) => Sha256::new_with_prefix(
                read_picture(&paths[image], framing, expected).with_context(|| paths[image].display().to_string())?,
            ),
        };
        Ok(hash.finalize().into())
    }
}

fn span(image: usize, shape: Shape) -> Range<usize> {
    image * shape.len()..(image + 1) * shape.len()
}

/// The bytes of a picture that frames to the expected size.
fn read_picture(path: &std::path::Path, framing: &Framing, expected: Shape) -> Result<Vec<u8>> {
    let bytes = read_file(path)?;
    let Shape { channels, height, width } = framing.output(measure(&bytes)?);
    let (state, remedy) = if framing.is_none() { ("", "`resize` and `crop`") } else { (" once resized", "`crop`") };
    ensure!(
        (height, width) == (expected.height, expected.width),
        "it is {height}×{width}{state}, but the first picture is {}×{}; set {remedy} under [images]",
        expected.height,
        expected.width
    );
    ensure!(channels <= expected.channels, "it has colour, but the other pictures are grey");
    Ok(bytes)
}
