//! Reads a file, and tells its format from its first bytes.

use std::{fs, path::Path};

use anyhow::{Result, bail, ensure};

const LARGEST_FILE: u64 = 2 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Onnx,
    Weights(Container),
}

/// The formats that hold tensors and no structure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    Zip,
    /// PyTorch's format before 1.6.
    Legacy,
    Safetensors,
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a folder, not a file");
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= LARGEST_FILE, "it holds {} bytes, and the limit is 2 GiB", metadata.len());
    Ok(fs::read(path)?)
}

impl Format {
    pub fn of(bytes: &[u8]) -> Result<Self> {
        const MISTAKES: [(&[u8], &str); 9] = [
            (b"version https://git-lfs", "a Git LFS pointer, not the model itself: run `git lfs pull`"),
            (b"<", "an HTML page, not a model: the download probably failed"),
            (b"\x1f\x8b", "compressed with gzip: unpack it first"),
            (b"\x89HDF", "a Keras HDF5 file: convert it to ONNX with tf2onnx"),
            (b"GGUF", "a GGUF file, which is not supported"),
            (b"\x93NUMPY", "a NumPy array, not a model"),
            (b"\x89PNG", "a PNG image, not a model"),
            (b"\xff\xd8\xff", "a JPEG image, not a model"),
            (b"{", "JSON text, not a model"),
        ];
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        Ok(match bytes {
            [] => bail!("the file is empty"),
            [b'P', b'K', 3, 4, ..] => Self::Weights(Container::Zip),
            [_, _, _, _, _, _, 0, 0, b'{', ..] => Self::Weights(Container::Safetensors),
            [0x80, 2..=5, ..] => Self::Weights(Container::Legacy),
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => bail!("it is a TensorFlow Lite file: convert it with tf2onnx"),
            // Every writer starts with the field `ir_version`.
            [0x08, ..] => Self::Onnx,
            _ => match MISTAKES.iter().find(|(start, _)| text.starts_with(start)) {
                Some((_, what)) => bail!("it is {what}"),
                None => bail!("it is not a PyTorch, safetensors or ONNX file"),
            },
        })
    }
}
