//! Tells a file's format from its first bytes.

use anyhow::{Result, bail};

use super::archive::Archive;

/// The entry that tells an exported program from any other zip archive.
pub const PT2_MARK: &str = "archive_format";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Onnx,
    Tflite,
    /// `torch.export.save`'s.
    Pt2,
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

impl Format {
    pub fn of(bytes: &[u8]) -> Result<Self> {
        const MISTAKES: [(&[u8], &str); 7] = [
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
            [b'P', b'K', 3, 4, ..] if Archive::open(bytes, PT2_MARK).is_ok() => Self::Pt2,
            [b'P', b'K', 3, 4, ..] => Self::Weights(Container::Zip),
            [_, _, _, _, _, _, 0, 0, b'{', ..] => Self::Weights(Container::Safetensors),
            [0x80, 2..=5, ..] => Self::Weights(Container::Legacy),
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Self::Tflite,
            [_, _, _, _, b'E', b'T', b'0'..=b'9', b'0'..=b'9', ..] => bail!(
                "it is an ExecuTorch program: save the program that it was lowered from with `torch.export.save`, and \
                 give that the engine xnnpack"
            ),
            // Every writer starts with the field `ir_version`.
            [0x08, ..] => Self::Onnx,
            _ => match MISTAKES.iter().find(|(start, _)| text.starts_with(start)) {
                Some((_, what)) => bail!("it is {what}"),
                None => bail!("it is not a PyTorch, safetensors, ONNX or TFLite file"),
            },
        })
    }
}
