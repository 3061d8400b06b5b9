//! CIFAR-10's binary and Python batches: one file, the extracted folder, or the archive.

use std::{collections::BTreeMap, io::Read, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use npyz::Order;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    classes::{CIFAR10_CLASSES, ClassNames},
    folder::{file_name, visible_entries},
    images::Dataset,
    limits::read_file,
    npy::in_row_order,
    pixels::Pixels,
};
use crate::{
    graph::Shape,
    import::pickle::{Pickle, Value},
};

const SHAPE: Shape = Shape::new(3, 32, 32);
/// The most bytes that an archive may unpack to. CIFAR-10's take 178 MiB.
const LARGEST_ARCHIVE: u64 = 256 << 20;

/// Which part of CIFAR-10's folder or archive is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    #[default]
    Test,
    Train,
}

impl Split {
    fn holds(self, file_name: &str) -> bool {
        let stem = file_name.strip_suffix(".bin").unwrap_or(file_name);
        match self {
            Self::Test => stem == "test_batch",
            Self::Train => stem.strip_prefix("data_batch_").is_some_and(|number| number.parse::<u8>().is_ok()),
        }
    }

    fn missing(self) -> &'static str {
        match self {
            Self::Test => "it holds no `test_batch`; for the training batches, set `split = \"train\"`",
            Self::Train => "it holds no `data_batch_1`, so it has no training split",
        }
    }
}

pub(super) fn read_batch(bytes: Vec<u8>) -> Result<Dataset> {
    // A binary batch starts with a label, which is never a pickle's first byte.
    let (pixels, labels) = if bytes.starts_with(&[0x80]) { unpickle(&bytes)? } else { unpack_records(bytes)? };
    if let Some(image) = labels.iter().position(|&label| label >= CIFAR10_CLASSES.len()) {
        bail!("it is not a CIFAR-10 batch: image {image} has the label {}", labels[image]);
    }
    let mut dataset = Dataset::in_memory(SHAPE, Pixels::Bytes(pixels))?.with_labels(labels)?;
    dataset.name_classes(&ClassNames::cifar10())?;
    Ok(dataset)
}

/// Closes the gaps that the labels leave, so that the file's buffer becomes the pixels.
fn unpack_records(mut bytes: Vec<u8>) -> Result<(Vec<u8>, Vec<usize>)> {
    let record = 1 + SHAPE.len();
    ensure!(
        bytes.len().is_multiple_of(record),
        "it is truncated, or not a CIFAR-10 batch: its {} bytes are not a whole number of {record}-byte records",
        bytes.len()
    );
    let labels: Vec<usize> = bytes.iter().step_by(record).map(|&label| label.into()).collect();
    for image in 0..labels.len() {
        bytes.copy_within(image * record + 1..(image + 1) * record, image * SHAPE.len());
    }
    bytes.truncate(labels.len() * SHAPE.len());
    Ok((bytes, labels))
}

fn unpickle(bytes: &[u8]) -> Result<(Vec<u8>, Vec<usize>)> {
    let pickle = Pickle::parse(bytes).context("it is truncated, or not a CIFAR-10 batch")?;
    let (Some(array), Some(labels)) = (pickle.root().get("data"), pickle.root().get("labels")) else {
        bail!("it is a pickle, but not a CIFAR-10 batch: it has no `data` and `labels`");
    };
    let labels: Option<Vec<usize>> = labels.items().map(|label| label.int()?.try_into().ok()).collect();
    let pixels = batch_pixels(array).context("its `data` is not a uint8 array with rows of 3072 pixels")?;
    Ok((pixels, labels.context("a label is not a whole number from 0 up")?))
}

fn batch_pixels(array: Value) -> Option<Vec<u8>> {
    let (sizes, kind, is_fortran, buffer) = match array.state() {
        Some(state) => (state.item(1)?, state.item(2)?, state.item(3)?.int()? != 0, state.item(4)?),
        // Protocol 5 calls `_frombuffer(buffer, dtype, shape, order)`.
        None => {
            let (_, arguments) = array.call()?;
            (arguments.item(2)?, arguments.item(1)?, arguments.item(3)?.text()? != "C", arguments.item(0)?)
        }
    };
    let sizes: Vec<usize> = sizes.items().map(|size| size.int()?.try_into().ok()).collect::<Option<_>>()?;
    let [count, width] = sizes[..] else { return None };
    let pixels = buffer.bytes()?;
    let fits = kind.call()?.1.item(0)?.text()? == "u1" && width == SHAPE.len();
    if !fits || count.checked_mul(width)? != pixels.len() {
        return None;
    }
    in_row_order(pixels.into_owned(), &sizes, if is_fortran { Order::Fortran } else { Order::C }).ok()
}

/// Batches by name. Where a batch is there in both forms, one is kept.
#[derive(Default)]
struct Batches(BTreeMap<String, Dataset>);

impl Batches {
    fn add(&mut self, name: &str, bytes: Result<Vec<u8>>) -> Result<()> {
        let batch = bytes.and_then(read_batch).with_context(|| name.to_owned())?;
        self.0.insert(name.trim_end_matches(".bin").into(), batch);
        Ok(())
    }

    fn join(self, split: Split) -> Result<Dataset> {
        let mut batches = self.0.into_values();
        let mut all = batches.next().context(split.missing())?;
        batches.try_for_each(|batch| all.append(batch))?;
        Ok(all)
    }
}

/// Reads a folder that holds batches, itself or as torchvision's download folder does.
pub(super) fn read_folder(entries: &[PathBuf], split: Split) -> Result<Option<Dataset>> {
    let is_batch = |path: &PathBuf| [Split::Test, Split::Train].iter().any(|split| split.holds(&file_name(path)));
    let extracted = entries.iter().find(|path| file_name(path).starts_with("cifar-10-batches-") && path.is_dir());
    let entries = match extracted {
        _ if entries.iter().any(is_batch) => entries,
        Some(folder) => &visible_entries(folder)?,
        None => return Ok(None),
    };
    let mut batches = Batches::default();
    for path in entries.iter().filter(|path| split.holds(&file_name(path))) {
        batches.add(&file_name(path), read_file(path))?;
    }
    batches.join(split).map(Some)
}

pub(super) fn read_archive(bytes: &[u8], split: Split) -> Result<Dataset> {
    const DAMAGED: &str = "it is truncated, or not a .tar.gz archive";
    let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(LARGEST_ARCHIVE));
    let mut batches = Batches::default();
    // Raw entries, so that no long name or extended header is gathered in memory unchecked.
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry.context(DAMAGED)?;
        let (name, size) = (file_name(&entry.path()?), entry.size());
        ensure!(
            entry.raw_file_position().saturating_add(size) < LARGEST_ARCHIVE,
            "with `{name}` it would unpack to more than the limit of {} MiB",
            LARGEST_ARCHIVE >> 20
        );
        if split.holds(&name) {
            let mut batch = Vec::with_capacity(size as usize);
            entry.read_to_end(&mut batch).context(DAMAGED)?;
            ensure!(batch.len() as u64 == size, DAMAGED);
            batches.add(&name, Ok(batch))?;
        }
    }
    // The checksum comes last, and is only tested once it has been read.
    std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).context(DAMAGED)?;
    batches.join(split)
}
