//! Finds the pictures in a folder: loose, or in a folder for each class.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use crate::dataset::folder::{file_name, visible_entries};

pub(crate) struct Found {
    pub files: Vec<PathBuf>,
    /// Each file's class folder, as a position among `class_names`. Loose files have none.
    pub labels: Option<Vec<usize>>,
    pub class_names: Vec<String>,
}

/// Class folders are read in the order of torchvision's `ImageFolder`, and loose files in natural order.
pub(crate) fn find(entries: &[PathBuf]) -> Result<Found> {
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
        return Ok(Found { files: loose, labels: None, class_names: Vec::new() });
    }
    Ok(Found { files, labels: Some(labels), class_names })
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
