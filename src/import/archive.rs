//! The zip archives that PyTorch writes, whose entries all lie in one folder.

use std::{
    borrow::Cow,
    io::{Cursor, Read},
};

use anyhow::{Context, Result, ensure};
use zip::{
    CompressionMethod, ZipArchive,
    read::{ArchiveOffset, Config},
};

pub struct Archive<'a> {
    file: &'a [u8],
    zip: ZipArchive<Cursor<&'a [u8]>>,
    folder: String,
    /// The bytes that may still be unpacked.
    allowance: u64,
}

impl<'a> Archive<'a> {
    /// `mark` is an entry that every archive of the wanted kind has.
    pub fn open(file: &'a [u8], mark: &str) -> Result<Self> {
        // Left to detect the offset, `zip` mistakes PyTorch's padding for one in some files.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip =
            ZipArchive::with_config(config, Cursor::new(file)).context("its zip archive is truncated or damaged")?;
        let folder =
            zip.file_names_raw().filter_map(|name| name.strip_suffix(mark.as_bytes())).min_by_key(|name| name.len());
        let folder =
            folder.with_context(|| {
            format!("it is a zip archive, but not one that `torch.save` or a current `torch.export.save` wrote: it holds no {mark}")
        })?;
        let folder = String::from_utf8_lossy(folder).into();
        let mut archive = Self { file, zip, folder, allowance: (64 << 20) + 8 * file.len() as u64 };
        if archive.has("byteorder") {
            ensure!(*archive.entry("byteorder")? == *b"little", "it was saved on a big-endian machine");
        }
        Ok(archive)
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.zip.index_for_name_raw(format!("{}{name}", self.folder).as_bytes())
    }

    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    /// Borrows an entry that is not compressed, as none of PyTorch's own is.
    pub fn entry(&mut self, name: &str) -> Result<Cow<'a, [u8]>> {
        let index = self.index(name).with_context(|| format!("its zip archive lacks {name}"))?;
        let damaged = || format!("{name} in its zip archive is truncated or damaged");
        let entry = self.zip.by_index(index).with_context(damaged)?;
        let size = entry.size();
        if let (CompressionMethod::Stored, Some(start)) = (entry.compression(), entry.data_start()) {
            let bytes = self.file.get(start as usize..).and_then(|rest| rest.get(..size as usize));
            return Ok(bytes.with_context(damaged)?.into());
        }
        self.allowance = self.allowance.checked_sub(size).with_context(|| {
            format!("{name} would unpack to {size} bytes, and the limit in all is 64 MiB plus 8 times the file's size")
        })?;
        let mut bytes = Vec::new();
        entry.take(size).read_to_end(&mut bytes).with_context(damaged)?;
        Ok(bytes.into())
    }
}
