//! PNG and JPEG files, loose or in a folder for each class.

use std::{
    collections::{BTreeMap, HashSet},
    io::Cursor,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use rayon::prelude::*;

use super::{
    folder::{file_name, visible_entries},
    images::{Dataset, Values},
    layout::to_planar,
    limits::{check_shape, check_size, read_file},
};
use crate::graph::Shape;

/// Also bounds what a PNG's compressed metadata may unpack to.
const MOST_DECODER_BYTES: u64 = 128 << 20;

/// Alpha is dropped, a palette is looked up, and 16 bits are rounded to 8.
pub(super) fn read_one(bytes: &[u8]) -> Result<Dataset> {
    let (mut reader, mut limits) = (ImageReader::new(Cursor::new(bytes)).with_guessed_format()?, Limits::default());
    limits.max_alloc = Some(MOST_DECODER_BYTES);
    reader.limits(limits);
    ensure!(matches!(reader.format(), Some(ImageFormat::Png | ImageFormat::Jpeg)), "it is neither PNG nor JPEG");
    // The JPEG decoder paints whatever is missing grey, and reports nothing.
    let is_cut = reader.format() == Some(ImageFormat::Jpeg) && !ends_its_last_scan(bytes);
    ensure!(!is_cut, "it is truncated: the JPEG has no end marker");
    let decoder = reader.into_decoder().context("it is truncated, damaged or too large")?;
    let ((width, height), has_colour) = (decoder.dimensions(), decoder.color_type().has_color());
    let shape = Shape::new(if has_colour { 3 } else { 1 }, height as usize, width as usize);
    check_shape(shape)?;
    let picture = DynamicImage::from_decoder(decoder).context("it is truncated or damaged")?;
    let pixels = if has_colour { to_planar(&picture.into_rgb8(), shape) } else { picture.into_luma8().into_raw() };
    Dataset::new(shape, Values::Bytes(pixels))
}

fn ends_its_last_scan(jpeg: &[u8]) -> bool {
    let last = |marker: u8| jpeg.windows(2).rposition(|pair| pair == [0xff, marker]);
    last(0xd9) > last(0xda)
}

/// Class folders are read in the order of torchvision's `ImageFolder`, and loose files in natural order.
pub(super) fn read_folder(entries: &[PathBuf]) -> Result<Dataset> {
    let mut loose = pictures_among(entries)?;
    let (mut files, mut labels, mut class_names) = (Vec::new(), Vec::new(), Vec::new());
    for folder in entries.iter().filter(|entry| entry.is_dir()) {
        files.extend(pictures_under(folder)?);
        labels.resize(files.len(), class_names.len());
        class_names.push(file_name(folder));
    }
    ensure!(
        loose.is_empty() || files.is_empty(),
        "it holds both loose pictures and folders of them; name one folder, or move the loose ones into a class"
    );
    if files.is_empty() {
        alphanumeric_sort::sort_path_slice(&mut loose);
        return read_files(&loose);
    }
    let mut dataset = read_files(&files)?.with_labels(labels)?;
    (dataset.class_names, dataset.labelled_by_name) = (class_names, true);
    Ok(dataset)
}

/// A class's pictures at any depth. As in `ImageFolder`, they go by their folder's path as text, and then by name.
fn pictures_under(class: &Path) -> Result<Vec<PathBuf>> {
    let (mut waiting, mut seen, mut found) = (vec![class.to_owned()], HashSet::new(), BTreeMap::new());
    while let Some(folder) = waiting.pop() {
        let place = || folder.display().to_string();
        let real = folder.canonicalize().with_context(place)?;
        ensure!(seen.insert(real), "{} is a link to a folder that its class already holds", place());
        let entries = visible_entries(&folder).with_context(place)?;
        found.insert(folder.into_os_string(), pictures_among(&entries)?);
        waiting.extend(entries.into_iter().filter(|entry| entry.is_dir()));
    }
    Ok(found.into_values().flatten().collect())
}

/// Skipping a kind of picture that `ImageFolder` reads would leave it unaudited, and renumber those after it.
fn pictures_among(entries: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut pictures = Vec::new();
    for path in entries {
        match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "png" | "jpg" | "jpeg" | "jfif" if !path.is_dir() => pictures.push(path.clone()),
            "bmp" | "pgm" | "ppm" | "tif" | "tiff" | "webp" if !path.is_dir() => {
                bail!("{} is a picture, but neither PNG nor JPEG; convert it to PNG, or move it away", path.display())
            }
            _ => {}
        }
    }
    Ok(pictures)
}

fn read_files(files: &[PathBuf]) -> Result<Dataset> {
    let place = |path: &Path| path.display().to_string();
    let read = |path: &PathBuf| read_file(path).and_then(|bytes| read_one(&bytes)).with_context(|| place(path));
    let first = files.first().context("it holds no CIFAR-10 batch, PNG or JPEG, directly or in class folders")?;
    let size = read(first)?.shape();
    check_size(files.len().saturating_mul(size.len()))?;
    let read_like_first = |path| {
        let picture = read(path)?;
        let Shape { height, width, .. } = picture.shape();
        ensure!(
            (height, width) == (size.height, size.width),
            "{} is {height}×{width}, but {} is {}×{}; pictures are never resized",
            place(path),
            place(first),
            size.height,
            size.width
        );
        Ok(picture)
    };
    let pictures: Vec<Dataset> = files.par_iter().map(read_like_first).collect::<Result<_>>()?;
    let has_colour = pictures.iter().any(|picture| picture.shape().channels == 3);
    let mut pictures = pictures.into_iter().map(|picture| match has_colour {
        true => picture.to_colour().unwrap_or(picture),
        false => picture,
    });
    let mut all = pictures.next().expect("the first file was read");
    pictures.try_for_each(|picture| all.append(picture))?;
    Ok(all)
}
