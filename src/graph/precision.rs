//! The floating-point types in which runtimes compute.

use std::fmt;

use half::{bf16, f16};

/// The type in which a runtime holds a float layer's results. Proofs take real arithmetic instead,
/// and a job's allowance measures what that leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    Float64,
    #[default]
    Float32,
    Float16,
    Bfloat16,
}

impl Precision {
    /// The nearest number of this type, which is infinite past its range.
    #[inline]
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::Float64 => value,
            Self::Float32 => (value as f32).into(),
            Self::Float16 => f16::from_f64(value).into(),
            Self::Bfloat16 => bf16::from_f64(value).into(),
        }
    }

    /// Whether the type has 16 bits.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Float16 | Self::Bfloat16)
    }

    /// The largest relative error of one rounding, short of underflow and overflow.
    pub fn unit_roundoff(self) -> f64 {
        0.5 * match self {
            Self::Float64 => f64::EPSILON,
            Self::Float32 => f32::EPSILON.into(),
            Self::Float16 => f16::EPSILON.into(),
            Self::Bfloat16 => bf16::EPSILON.into(),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Float64 => "float64",
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
        })
    }
}
