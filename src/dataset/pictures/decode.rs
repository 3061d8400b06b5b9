//! From the bytes of a PNG or JPEG file to pixels.

use std::{io::Cursor, panic};

use anyhow::{Context, Result, anyhow, bail, ensure};
use image::{DynamicImage, ImageDecoder, Limits, codecs::png::PngDecoder};
use mozjpeg::{ColorSpace, Decompress};

use crate::graph::Shape;

/// The most pixels in a picture, before it is resized: a photo of 67 megapixels.
const MOST_PIXELS: usize = 1 << 26;
/// Bounds what a PNG's compressed metadata may unpack to.
const MOST_DECODER_BYTES: u64 = 128 << 20;

/// Grey or RGB, with the channels of a pixel side by side.
pub(crate) struct Picture {
    pub shape: Shape,
    pub interleaved: Vec<u8>,
}

pub(crate) fn is_picture(bytes: &[u8]) -> bool {
    is_png(bytes) || is_jpeg(bytes)
}

fn is_png(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x89PNG")
}

fn is_jpeg(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xff\xd8\xff")
}

/// Decodes nothing, but refuses a file that is cut short or too large.
pub(crate) fn measure(bytes: &[u8]) -> Result<Shape> {
    let (has_colour, (width, height)) = if is_png(bytes) {
        ensure!(bytes.windows(4).rev().any(|name| name == b"IEND"), "it is truncated: the PNG has no end chunk");
        let decoder = png_decoder(bytes)?;
        let (width, height) = decoder.dimensions();
        (decoder.color_type().has_color(), (width as usize, height as usize))
    } else if is_jpeg(bytes) {
        // The JPEG decoder paints whatever is missing grey, and reports nothing.
        ensure!(ends_its_last_scan(bytes), "it is truncated: the JPEG has no end marker");
        with_jpeg(bytes, |jpeg| Ok((jpeg.color_space() != ColorSpace::JCS_GRAYSCALE, jpeg.size())))?
    } else {
        bail!("it is neither PNG nor JPEG");
    };
    ensure!(
        (1..=MOST_PIXELS).contains(&width.saturating_mul(height)),
        "a picture of {height}×{width} is outside the limit of 1 to {MOST_PIXELS} pixels"
    );
    Ok(Shape::new(if has_colour { 3 } else { 1 }, height, width))
}

/// Alpha is dropped, a palette is looked up, and 16 bits are rounded to 8.
pub(crate) fn decode(bytes: &[u8]) -> Result<Picture> {
    let shape = measure(bytes)?;
    let interleaved = if is_png(bytes) {
        let picture = DynamicImage::from_decoder(png_decoder(bytes)?).context("it is truncated or damaged")?;
        if shape.channels == 3 { picture.into_rgb8().into_raw() } else { picture.into_luma8().into_raw() }
    } else {
        with_jpeg(bytes, |jpeg| match jpeg.color_space() {
            ColorSpace::JCS_GRAYSCALE => jpeg.grayscale()?.read_scanlines(),
            ColorSpace::JCS_CMYK | ColorSpace::JCS_YCCK => {
                let inks: Vec<[u8; 4]> = jpeg.to_colorspace(ColorSpace::JCS_CMYK)?.read_scanlines()?;
                Ok(inks.into_iter().flat_map(rgb_of_inks).collect())
            }
            _ => jpeg.rgb()?.read_scanlines(),
        })?
    };
    ensure!(interleaved.len() == shape.len(), "it is damaged: it does not hold the {shape} values of its header");
    Ok(Picture { shape, interleaved })
}

fn png_decoder(bytes: &[u8]) -> Result<PngDecoder<Cursor<&[u8]>>> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MOST_DECODER_BYTES);
    PngDecoder::with_limits(Cursor::new(bytes), limits).context("it is truncated, damaged or too large")
}

/// This decoder is libjpeg-turbo's, as Pillow's is, so both give the same pixels. It reports errors by unwinding.
fn with_jpeg<T>(bytes: &[u8], read: impl FnOnce(Decompress<&[u8]>) -> std::io::Result<T>) -> Result<T> {
    match panic::catch_unwind(panic::AssertUnwindSafe(|| Decompress::new_mem(bytes).and_then(read))) {
        Ok(read) => read.context("it is damaged"),
        Err(cause) => {
            Err(anyhow!("it is damaged: {}", cause.downcast_ref().map_or("it cannot be decoded", String::as_str)))
        }
    }
}

fn ends_its_last_scan(jpeg: &[u8]) -> bool {
    let last_marker = jpeg.windows(2).rev().find(|pair| matches!(pair, [0xff, 0xd9 | 0xda]));
    last_marker.is_some_and(|marker| marker[1] == 0xd9)
}

/// As Pillow's `convert("RGB")`. A JPEG stores each ink inverted, so that 255 is none.
fn rgb_of_inks([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 3] {
    [cyan, magenta, yellow].map(|ink| black - ((u32::from(!ink) * u32::from(black) + 127) / 255) as u8)
}
