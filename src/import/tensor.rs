//! Turns little-endian bytes into numbers.

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device};

use crate::graph::Precision;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F64,
    F32,
    F16,
    BF16,
    I64,
    I32,
    I16,
    U16,
    I8,
    /// Also booleans.
    U8,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::BF16)
    }

    /// The type in which a layer runs if its weights have this one.
    pub fn precision(self) -> Precision {
        match self {
            Self::F16 => Precision::Float16,
            Self::BF16 => Precision::Bfloat16,
            _ => Precision::Float32,
        }
    }

    /// Exact, except for integers beyond 2⁵³.
    pub fn doubles(self, bytes: &[u8]) -> Result<Vec<f64>> {
        Ok(match self {
            Self::F32 => bytes.as_chunks().0.iter().map(|&four| f32::from_le_bytes(four).into()).collect(),
            Self::I8 => bytes.iter().map(|&byte| (byte as i8).into()).collect(),
            Self::U16 => bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair).into()).collect(),
            _ => self.tensor(bytes)?.to_dtype(DType::F64)?.to_vec1()?,
        })
    }

    /// Exact, or an error.
    pub fn floats(self, bytes: &[u8]) -> Result<Vec<f32>> {
        match self {
            Self::F32 => Ok(bytes.as_chunks().0.iter().map(|&four| f32::from_le_bytes(four)).collect()),
            Self::F16 | Self::BF16 => Ok(self.tensor(bytes)?.to_dtype(DType::F32)?.to_vec1()?),
            _ => narrow(&self.doubles(bytes)?),
        }
    }

    fn tensor(self, bytes: &[u8]) -> Result<candle_core::Tensor> {
        let dtype = match self {
            Self::F64 => DType::F64,
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::I64 => DType::I64,
            Self::I32 => DType::I32,
            Self::I16 => DType::I16,
            Self::U8 => DType::U8,
            Self::I8 | Self::U16 => bail!("candle has no {self:?}"),
        };
        let count = bytes.len() / self.size();
        Ok(candle_core::Tensor::from_raw_buffer(&bytes[..count * self.size()], dtype, &[count], &Device::Cpu)?)
    }
}

/// Rounding a weight would change the function, so it is refused.
pub fn narrow(doubles: &[f64]) -> Result<Vec<f32>> {
    let is_exact = doubles.iter().fold(true, |all, &x| all & ((f64::from(x as f32) == x) | x.is_nan()));
    ensure!(is_exact, "it holds float64 numbers that float32 cannot: save the model after `model.float()`");
    Ok(doubles.iter().map(|&x| x as f32).collect())
}

/// The number of values in a tensor of this shape, which must be a sane one.
pub fn count(shape: &[usize]) -> Result<usize> {
    const MOST_AXES: usize = 8;
    const MOST_VALUES: usize = 1 << 28;
    ensure!(shape.len() <= MOST_AXES, "it has {} axes, and the limit is {MOST_AXES}", shape.len());
    let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    let bound = bound.filter(|&bound| bound <= MOST_VALUES);
    bound.with_context(|| format!("its shape {shape:?} claims more than the limit of {MOST_VALUES} values"))?;
    Ok(shape.iter().product())
}
