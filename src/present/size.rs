//! How large a model is, as it is stored and compressed. A pruned file shrinks only when compressed.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    iter,
    path::Path,
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use flate2::{Compression, write::DeflateEncoder};
use rayon::prelude::*;

use crate::{
    campaign::{ModelEntry, Plan},
    import::Model,
};

/// A larger file is judged by this many evenly spread blocks, each as long as deflate looks back.
const BLOCKS: u64 = 64;
const BLOCK: u64 = 32 << 10;

/// The bytes of each model's files under gzip's default setting.
pub struct CompressedSizes {
    pub original: u64,
    pub variants: Vec<u64>,
}

impl CompressedSizes {
    pub fn of(plan: &Plan) -> Result<Self> {
        let campaign = &plan.campaign;
        let entries = iter::once(&campaign.original).chain(campaign.variants.iter().map(|entry| &entry.model));
        let models = iter::once(&plan.original).chain(plan.variants.iter().map(|variant| &variant.model));
        let size = |&(entry, model): &(&ModelEntry, &Model)| {
            let files = iter::once(&entry.spec.file).chain(&model.external_files);
            files.map(|file| compressed(file).with_context(|| format!("cannot read {}", file.display()))).sum()
        };
        let mut variants =
            entries.zip(models).collect::<Vec<_>>().par_iter().map(size).collect::<Result<Vec<u64>>>()?;
        Ok(Self { original: variants.remove(0), variants })
    }
}

fn compressed(path: &Path) -> io::Result<u64> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    let stride = (length / BLOCKS).max(BLOCK);
    let mut read = 0;
    for start in (0..length).step_by(stride as usize) {
        file.seek(SeekFrom::Start(start))?;
        read += io::copy(&mut (&file).take(BLOCK), &mut encoder)?;
    }
    Ok((encoder.finish()?.len() as f64 * length as f64 / read.max(1) as f64) as u64)
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

pub fn file_size(model: &Model) -> String {
    size(model.file_bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn the_estimate_for_a_large_file_is_near_its_true_compressed_size() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        // Each layer is pruned more than the one before.
        let mut weight = |place: u32| if random.random_range(0..10) < place / 150_000 { 0f32 } else { random.random() };
        let bytes: Vec<u8> = (0..1_500_000).flat_map(|place| weight(place).to_le_bytes()).collect();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&bytes).unwrap();
        let mut whole = DeflateEncoder::new(Vec::new(), Compression::default());
        whole.write_all(&bytes).unwrap();
        let ratio = compressed(file.path()).unwrap() as f64 / whole.finish().unwrap().len() as f64;
        assert!((0.97..1.03).contains(&ratio), "{ratio}");
    }
}
