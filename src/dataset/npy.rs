//! NumPy's `.npy` arrays.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayViewD, ShapeBuilder};
use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar};

use super::{
    classes::as_label,
    images::Dataset,
    layout::Layout,
    limits::{check_size, read_file},
    pixels::Pixels,
    rows::{Stated, arrange},
};
use crate::graph::{Precision, Shape};

const LONGEST_HEADER: usize = 1024;

/// An array of numbers, with its last index moving fastest.
pub struct Array {
    pub shape: Vec<usize>,
    /// The type in which floats were saved.
    pub precision: Precision,
    numbers: Numbers,
}

enum Numbers {
    Bytes(Vec<u8>),
    Integers(Vec<i64>),
    Floats(Vec<f32>),
}

impl Array {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(read_file(path)?)
    }

    fn parse(mut bytes: Vec<u8>) -> Result<Self> {
        let start = data_start(&bytes)?;
        let header = NpyHeader::from_reader(&bytes[..start]).ok().context("its .npy header is damaged")?;
        let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
        let kind = match header.dtype() {
            DType::Plain(kind) if !header.uses_pickled_array() => kind,
            _ => bail!("it holds Python objects or records; save a plain array of numbers"),
        };
        let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        ensure!(count > 0, "its array is empty");
        let (needed, held) = (count.saturating_mul(kind.size_field() as usize), bytes.len() - start);
        ensure!(needed <= held, "it is truncated: its header claims {shape:?}, or {needed} bytes, and {held} follow");
        ensure!(needed == held, "{} bytes follow its array; save one array to a file", held - needed);
        let order = header.order();
        let file = NpyFile::with_header(header, &bytes[start..]);
        let numbers = match (kind.type_char(), kind.size_field()) {
            (TypeChar::Uint, 1) => {
                bytes.drain(..start);
                Numbers::Bytes(in_row_order(bytes, &shape, order)?)
            }
            (TypeChar::Float, 2) => Numbers::Floats(convert(file, half::f16::to_f32)?),
            (TypeChar::Float, 4) => Numbers::Floats(convert(file, |value: f32| value)?),
            (TypeChar::Float, 8) => Numbers::Floats(convert(file, |value: f64| value as f32)?),
            (TypeChar::Int, 1) => Numbers::Integers(convert::<i8, _>(file, i64::from)?),
            (TypeChar::Int, 2) => Numbers::Integers(convert::<i16, _>(file, i64::from)?),
            (TypeChar::Int, 4) => Numbers::Integers(convert::<i32, _>(file, i64::from)?),
            (TypeChar::Int, 8) => Numbers::Integers(convert::<i64, _>(file, i64::from)?),
            (TypeChar::Uint, 2) => Numbers::Integers(convert::<u16, _>(file, i64::from)?),
            (TypeChar::Uint, 4) => Numbers::Integers(convert::<u32, _>(file, i64::from)?),
            (TypeChar::Uint, 8) => Numbers::Integers(convert(file, u64::cast_signed)?),
            _ => bail!("its type is `{kind}`; save it as uint8 or float32"),
        };
        let precision = if kind.size_field() == 2 { Precision::Float16 } else { Precision::Float32 };
        Ok(Self { shape, precision, numbers })
    }

    pub fn into_floats(self) -> Result<Vec<f32>> {
        match self.numbers {
            Numbers::Floats(values) => Ok(values),
            _ => bail!("it holds integers, where floats are expected"),
        }
    }

    pub(super) fn into_labels(self) -> Result<Vec<usize>> {
        ensure!(matches!(self.shape[..], [_] | [_, 1]), "its shape is {:?}, not one label an image", self.shape);
        let labels: Option<_> = match self.numbers {
            Numbers::Bytes(labels) => Some(labels.into_iter().map(usize::from).collect()),
            Numbers::Integers(labels) => labels.into_iter().map(|label| label.try_into().ok()).collect(),
            Numbers::Floats(labels) => labels.into_iter().map(|label| as_label(label.into())).collect(),
        };
        labels.context("a label is not a whole number from 0 up")
    }
}

/// Where the numbers begin. `npyz` allocates whatever length a header claims, parses nested
/// brackets recursively and multiplies the sizes unchecked, so all three are limited first.
fn data_start(bytes: &[u8]) -> Result<usize> {
    let start = match *bytes.strip_prefix(b"\x93NUMPY").context("it is not a .npy file: it does not start as one")? {
        [1, _, a, b, ..] => 10 + usize::from(u16::from_le_bytes([a, b])),
        [2 | 3, _, a, b, c, d, ..] => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => bail!("it is truncated, or its .npy version is unknown"),
    };
    ensure!(start <= LONGEST_HEADER, "its header claims {start} bytes, and the limit is {LONGEST_HEADER}");
    let header = bytes.get(10..start).context("it is truncated within its header")?;
    let brackets = header.iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= 2, "it holds records or nested types; save a plain array of numbers");
    let digits = header.iter().filter(|byte| byte.is_ascii_digit()).count();
    ensure!(digits < 20, "its header claims a shape far over the limit of 2 GiB");
    Ok(start)
}

fn convert<T: npyz::Deserialize, U: Copy>(file: NpyFile<&[u8]>, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
    let shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
    let (order, count) = (file.order(), shape.iter().product());
    check_size(count * size_of::<U>())?;
    let mut values = Vec::with_capacity(count);
    for value in file.data()? {
        values.push(convert(value?));
    }
    in_row_order(values, &shape, order)
}

pub(super) fn in_row_order<T: Copy>(values: Vec<T>, shape: &[usize], order: Order) -> Result<Vec<T>> {
    Ok(match order {
        Order::C => values,
        Order::Fortran => ArrayViewD::from_shape(shape.f(), &values)?.iter().copied().collect(),
    })
}

pub(super) fn read_images(bytes: Vec<u8>, stated: Stated) -> Result<Dataset> {
    let Array { shape: sizes, numbers, .. } = Array::parse(bytes)?;
    let values = match numbers {
        Numbers::Bytes(values) => Pixels::Bytes(values),
        Numbers::Floats(values) => Pixels::Floats(values),
        Numbers::Integers(values) => {
            let pixels: Result<_, _> = values.into_iter().map(u8::try_from).collect();
            Pixels::Bytes(pixels.ok().context("it holds integers outside 0 to 255; save it as uint8 or float32")?)
        }
    };
    let is_one_image = |sizes: [usize; 3]| match stated.shape {
        Some(shape) => shape.len() == sizes.iter().product::<usize>(),
        None => sizes[0] == 3 || sizes[2] == 3,
    };
    let image = match sizes[..] {
        [width] | [_, width] => return stated.shape_rows(values, width),
        [a, b, c] if !is_one_image([a, b, c]) => return arrange(values, Shape::new(1, b, c), Layout::Chw),
        [a, b, c] | [_, a, b, c] => [a, b, c],
        _ => bail!("its shape is {sizes:?}; images are (count, channels, rows, columns), or have their channels last"),
    };
    let [a, b, c] = image;
    let readings = [(Layout::Chw, Shape::new(a, b, c)), (Layout::Hwc, Shape::new(c, a, b))];
    let likelihood = |(layout, shape): (Layout, Shape)| {
        let is_usual = matches!(shape.channels, 1 | 3);
        (stated.layout == Some(layout), stated.shape == Some(shape), is_usual, shape.height == shape.width)
    };
    let [first, last] = readings.map(likelihood);
    ensure!(
        first != last || !first.2 || (a, c) == (1, 1),
        "its channels could be the first or the last of {image:?}; set `layout` to \"chw\" or \"hwc\""
    );
    let (layout, shape) = readings[usize::from(last > first)];
    arrange(values, shape, layout)
}
