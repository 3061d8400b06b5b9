//! A tensor's bytes in a file, and the reading and writing of its numbers in place.

use half::{bf16, f16};

use crate::import::tensor::Element;

/// How one number is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Little-endian.
    Plain(Element),
    /// Integers of 2, 4 or 8 bits, from the low end of each byte.
    Bits { width: usize, is_signed: bool },
    /// One integer of Protocol Buffers, which may be padded to its `length`.
    Varint { length: usize },
    /// One number of JSON, which is padded with spaces.
    Text { length: usize, is_integer: bool },
}

impl Encoding {
    pub fn is_integer(self) -> bool {
        match self {
            Self::Plain(element) => !element.is_float(),
            Self::Bits { .. } | Self::Varint { .. } => true,
            Self::Text { is_integer, .. } => is_integer,
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Plain(element) => 8 * element.size(),
            Self::Bits { width, .. } => width,
            Self::Varint { length } | Self::Text { length, .. } => 8 * length,
        }
    }

    /// Whether [`Place::set`] can write it.
    pub fn holds(self, number: f64) -> bool {
        Place::new(0, self, &[]).set(&mut vec![0; self.bits().div_ceil(8)], 0, number).is_some()
    }

    /// The nearest number of this type, if it has the range.
    #[inline]
    pub fn nearest(self, number: f64) -> f64 {
        match self {
            _ if self.is_integer() => number.round_ties_even(),
            Self::Plain(element) => element.precision().round(number),
            _ => (number as f32).into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The file of external data that holds it, as the model names that.
    pub external: Option<String>,
    /// In bytes.
    pub offset: usize,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    /// In numbers.
    pub strides: Vec<usize>,
}

impl Place {
    /// A tensor in row-major order, in the model's own file.
    pub fn new(offset: usize, encoding: Encoding, shape: &[usize]) -> Self {
        Self { external: None, offset, encoding, shape: shape.into(), strides: row_major_strides(shape) }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The index of each of its numbers, in row-major order.
    pub fn indices(&self) -> Vec<usize> {
        sums_over(&self.shape, |axis, index| index * self.strides[axis])
    }

    /// Whether the two start at one byte, as tied weights do.
    pub fn is_at(&self, other: &Self) -> bool {
        (self.offset, &self.external) == (other.offset, &other.external)
    }

    /// Gives nothing if `file` is too short, or holds no number there.
    #[inline]
    pub fn get(&self, file: &[u8], index: usize) -> Option<f64> {
        let bits = self.encoding.bits();
        let bytes = file.get(self.offset + index * bits / 8..)?.get(..bits.div_ceil(8))?;
        let raw = || bytes.iter().rev().fold(0, |raw, &byte| raw << 8 | u64::from(byte));
        let signed = |raw: u64| ((raw << (64 - bits)) as i64 >> (64 - bits)) as f64;
        Some(match self.encoding {
            Encoding::Plain(Element::F64) => f64::from_bits(raw()),
            Encoding::Plain(Element::F32) => f32::from_bits(raw() as u32).into(),
            Encoding::Plain(Element::F16) => f16::from_bits(raw() as u16).into(),
            Encoding::Plain(Element::BF16) => bf16::from_bits(raw() as u16).into(),
            Encoding::Plain(Element::U8 | Element::U16) => raw() as f64,
            Encoding::Plain(_) => signed(raw()),
            Encoding::Bits { is_signed, .. } => {
                let raw = raw() >> (index * bits % 8) & ((1 << bits) - 1);
                if is_signed { signed(raw) } else { raw as f64 }
            }
            Encoding::Varint { .. } => {
                bytes.iter().rev().fold(0, |raw, byte| raw << 7 | u64::from(byte & 0x7f)) as i32 as f64
            }
            Encoding::Text { .. } => str::from_utf8(bytes).ok()?.trim().parse().ok()?,
        })
    }

    /// Writes the nearest number of its type. Gives nothing, and changes nothing, if that does not fit.
    #[inline]
    pub fn set(&self, file: &mut [u8], index: usize, number: f64) -> Option<()> {
        let (bits, number) = (self.encoding.bits(), Some(self.encoding.nearest(number)).filter(|n| n.is_finite())?);
        let bytes = file.get_mut(self.offset + index * bits / 8..)?.get_mut(..bits.div_ceil(8))?;
        let whole = number as i64;
        let signed = || (whole << (64 - bits) >> (64 - bits) == whole).then_some(whole as u64);
        let unsigned = || (whole >> bits == 0).then_some(whole as u64);
        let raw = match self.encoding {
            Encoding::Plain(Element::F64) => number.to_bits(),
            Encoding::Plain(Element::F32) => (number as f32).to_bits().into(),
            Encoding::Plain(Element::F16) => f16::from_f64(number).to_bits().into(),
            Encoding::Plain(Element::BF16) => bf16::from_f64(number).to_bits().into(),
            Encoding::Plain(Element::U8 | Element::U16) => unsigned()?,
            Encoding::Plain(_) => signed()?,
            Encoding::Bits { is_signed, .. } => {
                let (code, shift) = (if is_signed { signed()? } else { unsigned()? }, index * bits % 8);
                let mask = ((1 << bits) - 1) << shift;
                u64::from(bytes[0]) & !mask | code << shift & mask
            }
            Encoding::Varint { .. } => return write_varint(bytes, whole as u64),
            Encoding::Text { is_integer: true, .. } => return write_text(bytes, number, 0),
            Encoding::Text { length, .. } => {
                let decimals = length.saturating_sub(format!("{:.0}.", number.trunc()).len());
                return write_text(bytes, number, decimals.max(1));
            }
        };
        bytes.copy_from_slice(&raw.to_le_bytes()[..bytes.len()]);
        Some(())
    }
}

fn write_varint(bytes: &mut [u8], raw: u64) -> Option<()> {
    let group = |index: usize| raw.checked_shr(7 * index as u32).unwrap_or(0);
    let last = bytes.len().checked_sub(1).filter(|&last| group(last + 1) == 0)?;
    for (index, byte) in bytes.iter_mut().enumerate() {
        *byte = group(index) as u8 & 0x7f | u8::from(index < last) << 7;
    }
    Some(())
}

fn write_text(bytes: &mut [u8], number: f64, decimals: usize) -> Option<()> {
    let text = format!("{number:>width$.decimals$}", width = bytes.len());
    let is_faithful = text.len() == bytes.len() && text.trim().parse() == Ok(number as f32);
    is_faithful.then(|| bytes.copy_from_slice(text.as_bytes()))
}

/// Where `part` starts in `file`, if it is borrowed from it.
pub fn offset_in(file: &[u8], part: &[u8]) -> Option<usize> {
    part.as_ptr().addr().checked_sub(file.as_ptr().addr()).filter(|&offset| offset < file.len())
}

pub(super) fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// For each element of a tensor in row-major order, the sum of a term for its index on each axis.
pub(super) fn sums_over(shape: &[usize], term: impl Fn(usize, usize) -> usize) -> Vec<usize> {
    let term = &term;
    shape.iter().enumerate().fold(vec![0], |sums, (axis, &size)| {
        sums.iter().flat_map(|sum| (0..size).map(move |index| sum + term(axis, index))).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_reads_back_and_its_neighbours_stay() {
        let plain = [Element::F64, Element::F32, Element::F16, Element::BF16, Element::I64, Element::I32, Element::I8];
        for encoding in plain.map(Encoding::Plain).into_iter().chain([Encoding::Bits { width: 4, is_signed: true }]) {
            let (place, mut file) = (Place::new(3, encoding, &[3]), [0x11; 32]);
            let neighbours = [0, 2].map(|index| place.get(&file, index));
            place.set(&mut file, 1, -7.0).unwrap();
            assert_eq!(place.get(&file, 1), Some(-7.0), "{encoding:?}");
            assert_eq!([0, 2].map(|index| place.get(&file, index)), neighbours, "{encoding:?}");
        }
    }

    #[test]
    fn a_number_that_does_not_fit_changes_nothing() {
        for (encoding, number) in [
            (Encoding::Plain(Element::F16), 7e4),
            (Encoding::Plain(Element::F32), f64::NAN),
            (Encoding::Plain(Element::I8), 128.0),
            (Encoding::Plain(Element::U8), -1.0),
            (Encoding::Bits { width: 4, is_signed: false }, 16.0),
            (Encoding::Varint { length: 1 }, 128.0),
            (Encoding::Varint { length: 2 }, -1.0),
            (Encoding::Text { length: 2, is_integer: true }, -10.0),
            (Encoding::Text { length: 4, is_integer: false }, 0.123),
        ] {
            let mut file = [1; 8];
            assert_eq!((Place::new(0, encoding, &[]).set(&mut file, 0, number), file), (None, [1; 8]), "{encoding:?}");
        }
    }

    #[test]
    fn varints_and_text_are_padded_to_their_length() {
        let written = |encoding: Encoding, number: f64| {
            let (place, mut file) = (Place::new(0, encoding, &[]), vec![0; encoding.bits() / 8]);
            place.set(&mut file, 0, number).unwrap();
            assert_eq!(place.get(&file, 0).map(|read| read as f32), Some(number as f32));
            file
        };
        assert_eq!(written(Encoding::Varint { length: 2 }, 5.0), [0x85, 0]);
        assert_eq!(written(Encoding::Varint { length: 10 }, -2.0)[8..], [0xff, 1]);
        assert_eq!(written(Encoding::Text { length: 5, is_integer: true }, -12.0), b"  -12");
        assert_eq!(written(Encoding::Text { length: 12, is_integer: false }, 0.1), b"0.1000000015");
    }
}
