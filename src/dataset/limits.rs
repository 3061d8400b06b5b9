//! The limits that every reader of images keeps.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{file, graph::Shape};

/// The most bytes that a file, or all images that are held in memory, may take.
const LARGEST_DATASET: usize = 2 << 30;
/// The most values in one image.
pub(super) const LARGEST_IMAGE: usize = 1 << 24;

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>> {
    file::read(path, LARGEST_DATASET)
}

pub(super) fn check_shape(shape: Shape) -> Result<()> {
    let Shape { channels, height, width } = shape;
    let len = channels.saturating_mul(height).saturating_mul(width);
    ensure!(
        (1..=LARGEST_IMAGE).contains(&len),
        "an image of {channels}×{height}×{width} is outside the limit of 1 to {LARGEST_IMAGE} values"
    );
    Ok(())
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    let [size, limit] = [bytes, LARGEST_DATASET].map(|bytes| bytesize::ByteSize(bytes as u64));
    ensure!(size <= limit, "the images would take {size}, and the limit is {limit}");
    Ok(())
}
