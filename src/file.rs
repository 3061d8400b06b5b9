//! Reads a whole file, and says what it is if it is plainly not what was meant.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

/// Errors leave naming the file to the caller.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    ensure!(!path.is_dir(), "it is a folder, where a file is expected");
    let (file, limit) = (File::open(path).context("cannot open it")?, ByteSize(limit as u64));
    let size = ByteSize(file.metadata()?.len());
    ensure!(size <= limit, "it is {size}, and the limit is {limit}");
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size.0 as usize).ok().with_context(|| format!("its {size} do not fit in memory"))?;
    // A pipe or a device has no size to check.
    file.take(limit.0 + 1).read_to_end(&mut bytes).context("cannot read it")?;
    ensure!(bytes.len() as u64 <= limit.0, "it is over the limit of {limit}");
    refuse_mistaken(&bytes)?;
    Ok(bytes)
}

/// Like [`read`], for UTF-8 text. A byte-order mark is dropped.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    Ok(as_text(&read(path, limit)?)?.into())
}

pub fn as_text(bytes: &[u8]) -> Result<&str> {
    Ok(str::from_utf8(bytes).context("it is not UTF-8 text; save it as UTF-8")?.trim_start_matches('\u{feff}'))
}

fn refuse_mistaken(bytes: &[u8]) -> Result<()> {
    ensure!(!bytes.is_empty(), "it is empty");
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).to_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    if start.starts_with("version https://git-lfs") {
        bail!("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
    }
    if ["<!doctype html", "<html", "<head", "<?xml"].iter().any(|tag| start.starts_with(tag)) {
        bail!("it is an HTML or XML page, perhaps from a download that failed; fetch the raw file");
    }
    Ok(())
}
