//! Where images come from, and which reader a path needs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Array, Dataset, Values, check_shape, cifar, npy, pictures, read_file, table, to_planar};
use crate::graph::Shape;

/// Which part of CIFAR-10's folder or archive is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    #[default]
    Test,
    Train,
}

/// The order of an image's values in an array or a CSV row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Channel, row, column, as in PyTorch.
    #[serde(alias = "nchw", alias = "CHW", alias = "NCHW")]
    Chw,
    /// Row, column, channel, as in Keras and Pillow.
    #[serde(alias = "nhwc", alias = "HWC", alias = "NHWC")]
    Hwc,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// Files or folders, whose images are numbered on from one to the next.
    pub paths: Vec<PathBuf>,
    pub split: Option<Split>,
    /// For arrays and CSV rows, which may not say.
    pub shape: Option<Shape>,
    pub layout: Option<Layout>,
    /// A `.npy` file with a label for each image.
    pub labels: Option<PathBuf>,
}

impl Source {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { paths: vec![path.into()], ..Self::default() }
    }

    pub fn load(&self) -> Result<Dataset> {
        let (first, others) = self.paths.split_first().context("no file of images is named")?;
        let mut dataset = self.read(first).with_context(|| first.display().to_string())?;
        for path in others {
            self.read(path).and_then(|more| dataset.append(more)).with_context(|| path.display().to_string())?;
        }
        if let Some(shape) = self.shape.filter(|&shape| shape != dataset.shape) {
            let found = dataset.shape;
            let colour = dataset.to_colour().filter(|colour| colour.shape == shape);
            dataset = colour.with_context(|| format!("`shape` is {shape}, but the images are {found}"))?;
        }
        let Some(path) = &self.labels else { return Ok(dataset) };
        let labels = Array::read(path).and_then(Array::into_labels);
        dataset.labelled_by_name = false;
        labels.and_then(|labels| dataset.with_labels(labels)).with_context(|| path.display().to_string())
    }

    fn read(&self, path: &Path) -> Result<Dataset> {
        let split = self.split.unwrap_or_default();
        if path.is_dir() {
            let entries = visible_entries(path)?;
            return match cifar::read_folder(&entries, split)? {
                Some(dataset) => Ok(dataset),
                None => self.without_split().and_then(|()| pictures::read_folder(&entries)),
            };
        }
        let bytes = read_file(path)?;
        if bytes.starts_with(b"\x1f\x8b") {
            return cifar::read_archive(&bytes, split);
        }
        self.without_split()?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (&bytes[..], &*extension) {
            ([0x93, b'N', b'U', b'M', ..], _) | (_, "npy") => npy::read_images(bytes, self),
            ([0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..], _) | (_, "png" | "jpg" | "jpeg") => {
                pictures::read_one(&bytes)
            }
            ([b'P', b'K', 3, 4, ..], _) => bail!(
                "it is a zip archive, such as a model, a workbook or an .npz file; \
                 unpack it, or save the images with `numpy.save` or as CSV"
            ),
            (_, "csv" | "tsv" | "txt") => table::read(&bytes, self),
            ([0x80, ..], _) | (_, "bin" | "") => cifar::read_batch(bytes),
            _ => {
                bail!("it is in no known format of images: a CIFAR-10 batch, folder or .tar.gz, .npy, PNG, JPEG or CSV")
            }
        }
    }

    fn without_split(&self) -> Result<()> {
        ensure!(self.split.is_none(), "`split` applies only to CIFAR-10's folder and archive");
        Ok(())
    }

    /// Makes images of rows of `width` values each.
    pub(super) fn shape_rows(&self, values: Values, width: usize) -> Result<Dataset> {
        let shape = self.shape.unwrap_or_else(|| likely_shape(width));
        check_shape(shape)?;
        ensure!(shape.len() == width, "an image has {width} values, which do not make the `shape` {shape}");
        arrange(values, shape, self.layout.unwrap_or(Layout::Chw))
    }
}

pub(super) fn arrange(values: Values, shape: Shape, layout: Layout) -> Result<Dataset> {
    check_shape(shape)?;
    let values = match (layout, values) {
        (Layout::Chw, values) => values,
        (Layout::Hwc, Values::Bytes(values)) => Values::Bytes(to_planar(&values, shape)),
        (Layout::Hwc, Values::Floats(values)) => Values::Floats(to_planar(&values, shape)),
    };
    Dataset::new(shape, values)
}

/// A square grey or colour image if the values make one, or else a vector.
pub fn likely_shape(len: usize) -> Shape {
    const SMALLEST_SIDE: usize = 4;
    let squares = [1, 3].map(|channels| Shape::new(channels, (len / channels).isqrt(), (len / channels).isqrt()));
    let fits = |shape: &Shape| shape.len() == len && shape.width >= SMALLEST_SIDE;
    squares.into_iter().find(fits).unwrap_or(Shape::vector(len))
}

/// A folder's entries in order of name, less hidden ones and those that macOS adds to archives.
pub(super) fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "__MACOSX" {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
