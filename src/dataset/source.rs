//! Where images come from, and which reader a path needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::{
    cifar::{self, Split},
    folder::visible_entries,
    images::Dataset,
    layout::Layout,
    limits::read_file,
    npy::{self, Array},
    pictures::{
        decode,
        folders::{self, Found},
        framing::Framing,
    },
    rows::Stated,
    store::Store,
    table,
};
use crate::graph::Shape;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// Files or folders, whose images are numbered on from one to the next.
    pub paths: Vec<PathBuf>,
    pub split: Option<Split>,
    /// For arrays and CSV rows, which may not say.
    pub shape: Option<Shape>,
    pub layout: Option<Layout>,
    pub framing: Framing,
    /// A `.npy` file with a label for each image.
    pub labels: Option<PathBuf>,
}

impl Source {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { paths: vec![path.into()], ..Self::default() }
    }

    pub fn load(&self) -> Result<Dataset> {
        let (first, others) = self.paths.split_first().context("no file of images is named")?;
        let mut dataset = self.read_framed(first).with_context(|| first.display().to_string())?;
        for path in others {
            self.read_framed(path).and_then(|more| dataset.append(more)).with_context(|| path.display().to_string())?;
        }
        let Some(path) = &self.labels else { return Ok(dataset) };
        let labels = Array::read(path).and_then(Array::into_labels);
        dataset.labelled_by_name = false;
        labels.and_then(|labels| dataset.with_labels(labels)).with_context(|| path.display().to_string())
    }

    /// `shape` describes an array or a table as it is stored, and pictures as they are framed.
    fn read_framed(&self, path: &Path) -> Result<Dataset> {
        let shaped = |dataset: Dataset| match self.shape {
            Some(shape) => dataset.with_shape(shape),
            None => Ok(dataset),
        };
        match self.read(path)? {
            pictures if pictures.has_files() => shaped(pictures.framed(self.framing)?),
            stored => shaped(stored)?.framed(self.framing),
        }
    }

    fn read(&self, path: &Path) -> Result<Dataset> {
        let split = self.split.unwrap_or_default();
        if path.is_dir() {
            let entries = visible_entries(path)?;
            return match cifar::read_folder(&entries, split)? {
                Some(dataset) => Ok(dataset),
                None => self.without_split().and_then(|()| folders::find(&entries)).and_then(of_class_folders),
            };
        }
        let bytes = read_file(path)?;
        if bytes.starts_with(b"\x1f\x8b") {
            return cifar::read_archive(&bytes, split);
        }
        self.without_split()?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let stated = Stated { shape: self.shape, layout: self.layout };
        match (&bytes[..], &*extension) {
            ([0x93, b'N', b'U', b'M', ..], _) | (_, "npy") => npy::read_images(bytes, stated),
            _ if decode::is_picture(&bytes) || matches!(&*extension, "png" | "jpg" | "jpeg") => {
                Dataset::new(decode::decode(&bytes)?.shape, Store::Files(vec![path.into()]))
            }
            ([b'P', b'K', 3, 4, ..], _) => bail!(
                "it is a zip archive, such as a model, a workbook or an .npz file; \
                 unpack it, or save the images with `numpy.save` or as CSV"
            ),
            (_, "csv" | "tsv" | "txt") => table::read(path, &bytes, stated),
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
}

/// The first picture gives the size. The pictures are grey only if all of them are.
fn of_class_folders(Found { files, labels, class_names }: Found) -> Result<Dataset> {
    let measure = |path: &PathBuf| read_file(path).and_then(|bytes| decode::measure(&bytes));
    let first = files.first().context("it holds no CIFAR-10 batch, PNG or JPEG, directly or in class folders")?;
    let mut shape = measure(first).with_context(|| first.display().to_string())?;
    if shape.channels == 1 && files.par_iter().any(|path| measure(path).is_ok_and(|shape| shape.channels == 3)) {
        shape.channels = 3;
    }
    let dataset = Dataset::new(shape, Store::Files(files))?;
    let Some(labels) = labels else { return Ok(dataset) };
    let mut dataset = dataset.with_labels(labels)?;
    (dataset.class_names, dataset.labelled_by_name) = (class_names, true);
    Ok(dataset)
}
