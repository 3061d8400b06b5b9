//! A model's files in memory, and their way to the disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tempfile::TempPath;

use super::checksums;
use crate::import::{self, Model, stored::Place};

pub struct Files {
    main: Vec<u8>,
    /// By the name that the model gives each.
    external: BTreeMap<String, Vec<u8>>,
    /// Where each tensor starts that has been written to in `main`.
    changed: BTreeSet<usize>,
}

impl Files {
    /// Refuses a file that is no longer the one that `model` was loaded from.
    pub fn read(path: &Path, model: &Model) -> Result<Self> {
        let read = || {
            let main = crate::file::read(path, model.file_bytes as usize)?;
            ensure!(hex::encode(Sha256::digest(&main)) == model.sha256, "it has changed since it was loaded");
            let has_data = !model.external_files.is_empty();
            let external = if has_data { import::external_data(&main, path)? } else { BTreeMap::new() };
            Ok(Self { main, external, changed: BTreeSet::new() })
        };
        read().with_context(|| format!("cannot copy {}", path.display()))
    }

    /// The file that holds a place.
    pub fn holding(&self, place: &Place) -> &[u8] {
        place.external.as_ref().map_or(&self.main[..], |name| self.external.get(name).map_or(&[], Vec::as_slice))
    }

    /// Like [`Self::holding`], to write to that place.
    pub fn edit(&mut self, place: &Place) -> &mut [u8] {
        let Some(name) = &place.external else {
            self.changed.insert(place.offset);
            return &mut self.main;
        };
        self.external.get_mut(name).map_or(&mut [], Vec::as_mut_slice)
    }

    /// Writes the model at `path`, in a folder of its own. External data is named after it, so that
    /// the copy can lie beside the model that it was made from.
    pub fn save(mut self, path: &Path) -> Result<()> {
        checksums::refresh(&mut self.main, &|range| self.changed.range(range).next().is_some())?;
        let paths = data_paths(path, self.external.len());
        if !self.external.is_empty() {
            let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
            let names: Option<Vec<_>> = paths.iter().map(name).collect();
            let names = names.context("a model with external data needs a name in UTF-8")?;
            let renamed: BTreeMap<_, _> = self.external.keys().map(String::as_str).zip(names).collect();
            self.main =
                import::with_data_renamed(&self.main, |old| renamed.get(old).map_or(old, String::as_str).into());
        }
        for (path, bytes) in paths.iter().map(PathBuf::as_path).zip(self.external.values()).chain([(path, &self.main)])
        {
            File::create(path)?.write_all(bytes)?;
        }
        Ok(())
    }
}

fn data_paths(model: &Path, count: usize) -> Vec<PathBuf> {
    let extension = |index: usize| if index == 0 { "data".into() } else { format!("{index}.data") };
    (0..count).map(|index| model.with_added_extension(extension(index))).collect()
}

/// Refuses a path at which a copy of `model` would replace something.
pub fn ensure_free(path: &Path, model: &Model) -> Result<()> {
    for path in [path.into()].into_iter().chain(data_paths(path, model.external_files.len())) {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists, and is never overwritten: choose another name",
            path.display()
        );
    }
    Ok(())
}

/// Moves a saved model and its data beside `to`, whose name it has. Nothing is replaced, and the
/// model appears last, whole or not at all.
pub fn publish(saved: &Path, to: &Path) -> Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(saved.parent().unwrap_or(saved))? {
        files.push(entry?.path());
    }
    files.sort_by_key(|file| file == saved);
    let mut moved = Vec::new();
    for file in files {
        let target = to.with_file_name(file.file_name().unwrap_or_default());
        let synced = File::options().write(true).open(&file).and_then(|file| file.sync_all());
        if let Err(error) = synced.and_then(|()| Ok(TempPath::try_from_path(file)?.persist_noclobber(&target)?)) {
            moved.iter().for_each(|data| _ = fs::remove_file(data));
            return Err(error).with_context(|| format!("cannot write {}", target.display()));
        }
        moved.push(target);
    }
    Ok(())
}
