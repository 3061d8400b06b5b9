//! What a name in the graph stands for.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use ndarray::ArrayD;
use rten_onnx::onnx::{DataType, TensorProto};

use crate::{
    graph::{Precision, Quantizer},
    import::{
        lowering::signal::{Array, Signal, axis},
        tensor,
    },
};

#[derive(Clone)]
pub enum Value<'a> {
    /// Decoded on use, so that only one layer's weights are in `f64` at a time.
    Stored(&'a TensorProto),
    Constant(Constant),
    /// A dequantized constant, whose codes an integer kernel may want.
    Packed(Rc<Packed<'a>>),
    /// One of an integer type has codes of scale 1, so that its values are those integers.
    Signal(Signal),
}

impl Value<'_> {
    pub fn packed(codes: Self, grid: Grid) -> Result<Self> {
        ensure!(codes.kind().and_then(integer_range).is_some(), "its constant is not of a supported integer type");
        Ok(Self::Packed(Packed { codes, grid }.into()))
    }

    /// The type of a dequantized constant's codes.
    pub fn code_kind(&self) -> Option<DataType> {
        if let Self::Packed(packed) = self { packed.codes.kind() } else { None }
    }

    /// The type of a plain constant.
    pub fn kind(&self) -> Option<DataType> {
        match self {
            Self::Stored(tensor) => tensor.data_type,
            Self::Constant(constant) => Some(constant.kind),
            _ => None,
        }
    }
}

/// An `f64` holds every supported type exactly, but for integers that only mean "to the end".
#[derive(Clone)]
pub struct Constant {
    pub kind: DataType,
    pub values: Array<f64>,
}

impl Constant {
    pub fn vector(kind: DataType, values: impl IntoIterator<Item = f64>) -> Self {
        Self { kind, values: ndarray::Array1::from_iter(values).into_dyn().into_shared() }
    }

    /// Rounds as an operator that gives this type does.
    pub fn rounded(kind: DataType, mut values: ArrayD<f64>) -> Result<Self> {
        match (precision(kind), integer_range(kind)) {
            (Some(precision), _) => values.mapv_inplace(|x| precision.round(x)),
            (_, Some([low, high])) => {
                values.mapv_inplace(f64::trunc);
                ensure!(values.iter().all(|x| (low as f64..=high as f64).contains(x)), "a result does not fit {kind}");
            }
            _ => bail!("the type {kind} is not supported"),
        }
        Ok(Self { kind, values: values.into_shared() })
    }

    pub fn number(kind: DataType, value: f64) -> Self {
        Self { kind, values: Array::from_elem(&[][..], value) }
    }

    pub fn scalar(&self) -> Result<f64> {
        let only = self.values.first().copied().filter(|_| self.values.len() == 1);
        only.with_context(|| format!("it needs a single number where it has the shape {:?}", self.values.shape()))
    }

    pub fn ints(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    /// The values in order.
    pub fn floats(&self) -> Result<Vec<f32>> {
        tensor::narrow(self.values.as_standard_layout().as_slice().unwrap_or_default())
    }

    /// One value for each of `count` channels, from as many or from one.
    pub fn per_channel(&self, count: usize) -> Result<Vec<f64>> {
        let len = self.values.len();
        ensure!(len == 1 || len == count, "it has {len} biases, scales or zero points for {count} channels");
        Ok(self.values.iter().copied().cycle().take(count).collect())
    }
}

/// The lowest and highest value of an integer type.
pub fn integer_range(kind: DataType) -> Option<[i64; 2]> {
    let (bits, is_signed) = match kind {
        DataType::INT64 => return Some([i64::MIN, i64::MAX]),
        DataType::INT32 => (32, true),
        DataType::INT16 | DataType::UINT16 => (16, kind == DataType::INT16),
        DataType::INT8 | DataType::UINT8 => (8, kind == DataType::INT8),
        DataType::INT4 | DataType::UINT4 => (4, kind == DataType::INT4),
        _ => return None,
    };
    let low = if is_signed { -(1 << (bits - 1)) } else { 0 };
    Some([low, low + (1 << bits) - 1])
}

/// Given for a floating-point type.
pub fn precision(kind: DataType) -> Option<Precision> {
    match kind {
        DataType::DOUBLE => Some(Precision::Float64),
        DataType::FLOAT => Some(Precision::Float32),
        DataType::FLOAT16 => Some(Precision::Float16),
        DataType::BFLOAT16 => Some(Precision::Bfloat16),
        _ => None,
    }
}

pub struct Packed<'a> {
    /// Stored or constant.
    pub codes: Value<'a>,
    pub grid: Grid,
}

/// The scales and zero points of a constant: one, one for each index of an axis, or one a block.
pub struct Grid {
    pub scale: Constant,
    pub zero: Option<Constant>,
    pub axis: i64,
    pub block: usize,
}

impl Grid {
    /// Rounds float32 values to codes of an integer type.
    pub fn quantize(&self, values: &Array<f64>, kind: DataType) -> Result<Constant> {
        let [low, high] = integer_range(kind).with_context(|| format!("codes of the type {kind} are not supported"))?;
        ensure!(self.scale.kind == DataType::FLOAT, "its scale is {}, and only float32 is supported", self.scale.kind);
        let code = |x: f64, scale: f64, zero: f64| {
            (f64::from((x as f32 / scale as f32).round_ties_even()) + zero).clamp(low as f64, high as f64)
        };
        Constant::rounded(kind, self.apply(values, code)?)
    }

    /// Maps each value with its scale and zero point.
    pub fn apply(&self, values: &Array<f64>, map: impl Fn(f64, f64, f64) -> f64) -> Result<ArrayD<f64>> {
        let scales = self.spread(&self.scale, values.shape())?;
        let zeros = match &self.zero {
            Some(zero) => self.spread(zero, values.shape())?,
            None => ArrayD::zeros(&[][..]),
        };
        let zipped = ndarray::Zip::from(values).and_broadcast(&scales).and_broadcast(&zeros);
        Ok(zipped.map_collect(|&value, &scale, &zero| map(value, scale, zero)))
    }

    /// Shapes the numbers so that they broadcast over a tensor.
    fn spread(&self, numbers: &Constant, shape: &[usize]) -> Result<ArrayD<f64>> {
        let numbers = &numbers.values;
        if numbers.len() == 1 {
            return Ok(numbers.to_shape(&[][..])?.into_owned());
        }
        let axis = axis(self.axis, shape.len())?;
        let mut wanted = if self.block == 0 { vec![1; shape.len()] } else { shape.to_vec() };
        wanted[axis] = shape[axis].div_ceil(self.block.max(1));
        let fits = if self.block == 0 { numbers.shape() == [shape[axis]] } else { numbers.shape() == wanted };
        ensure!(fits, "its scales or zero points have the shape {:?}, which does not fit {shape:?}", numbers.shape());
        let numbers = numbers.to_shape(wanted)?;
        let blocks: Vec<_> = (0..shape[axis]).map(|index| index / self.block.max(1)).collect();
        Ok(numbers.select(ndarray::Axis(axis), &blocks))
    }
}

/// A quantizer of activations, with the type of its codes in the file.
#[derive(Clone, Copy, PartialEq)]
pub struct Target {
    /// Its codes are the file's plus `shift`.
    pub quantizer: Quantizer,
    pub kind: DataType,
    pub shift: i32,
}

impl Target {
    pub fn shifted(self, shift: i32) -> Self {
        let Quantizer { zero, low, high, .. } = self.quantizer;
        let quantizer = Quantizer { zero: zero + shift, low: low + shift, high: high + shift, ..self.quantizer };
        Self { quantizer, shift, ..self }
    }

    /// As ONNX Runtime's optimiser turns int8 into uint8.
    pub fn unsigned(self) -> Self {
        if self.runtime_kind() == DataType::INT8 { self.shifted(128) } else { self }
    }

    /// The type of the codes with their shift.
    pub fn runtime_kind(self) -> DataType {
        if self.shift == 0 { self.kind } else { DataType::UINT8 }
    }
}

pub fn is_byte(kind: DataType) -> bool {
    matches!(kind, DataType::INT8 | DataType::UINT8)
}

/// A signed or unsigned 8-bit code.
pub fn byte(code: f64) -> i32 {
    (code as i32).clamp(-128, 255)
}
