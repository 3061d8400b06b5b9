//! Brings the checksums of a zip archive up to date, and moves no byte.

use std::io::Cursor;

use anyhow::{Context, Result};
use flate2::Crc;
use zip::{
    CompressionMethod, ZipArchive,
    read::{ArchiveOffset, Config},
};

// From PKWARE's APPNOTE, sections 4.3.7, 4.3.9 and 4.3.12.
const LOCAL_SIGNATURE: &[u8] = b"PK\x03\x04";
const DESCRIPTOR_SIGNATURE: &[u8] = b"PK\x07\x08";
const LOCAL_FLAGS: usize = 6;
const HAS_DESCRIPTOR: u8 = 1 << 3;
const LOCAL_CHECKSUM: usize = 14;
const CENTRAL_CHECKSUM: usize = 16;

/// Leaves any other file as it is. `changed` says whether a range of its bytes has been written to.
pub fn refresh(file: &mut [u8], changed: &dyn Fn(std::ops::Range<usize>) -> bool) -> Result<()> {
    if !file.starts_with(LOCAL_SIGNATURE) {
        return Ok(());
    }
    let mut zip = ZipArchive::with_config(Config { archive_offset: ArchiveOffset::Known(0) }, Cursor::new(&*file))?;
    let mut entries = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index)?;
        if let (CompressionMethod::Stored, Some(start)) = (entry.compression(), entry.data_start()) {
            let places = [entry.header_start(), entry.central_header_start(), start, start + entry.size()];
            entries.push(places.map(|place| place as usize));
        }
    }
    for [local, central, start, end] in entries.into_iter().filter(|&[.., start, end]| changed(start..end)) {
        let data = file.get_mut(start..end).context("its zip archive is truncated")?;
        // An exported program holds each of torchao's tensors as an archive of its own.
        refresh(data, &|inner| changed(start + inner.start..start + inner.end))?;
        let mut checksum = Crc::new();
        checksum.update(data);
        let own = match file[local + LOCAL_FLAGS] & HAS_DESCRIPTOR {
            0 => local + LOCAL_CHECKSUM,
            _ if file[end..].starts_with(DESCRIPTOR_SIGNATURE) => end + DESCRIPTOR_SIGNATURE.len(),
            _ => end,
        };
        for place in [own, central + CENTRAL_CHECKSUM] {
            let stored = file.get_mut(place..place + 4).context("its zip archive is truncated")?;
            stored.copy_from_slice(&checksum.sum().to_le_bytes());
        }
    }
    Ok(())
}
