//! What a name in the graph stands for.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use ndarray::{ArcArray, ArrayD, IxDyn};
use rten_onnx::onnx::{DataType, TensorProto};

use crate::{
    graph::{NodeId, Quantizer, Shape},
    import::tensor,
};

pub type Array<T> = ArcArray<T, IxDyn>;

#[derive(Clone)]
pub enum Value<'a> {
    /// Decoded on use, so that only one layer's weights are in `f64` at a time.
    Stored(&'a TensorProto),
    Constant(Constant),
    /// A dequantized constant, whose codes an integer kernel may want.
    Packed(Rc<Packed<'a>>),
    Signal(Signal),
}

impl Value<'_> {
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
        match (kind, integer_range(kind)) {
            (DataType::DOUBLE, _) => {}
            (DataType::FLOAT, _) => values.mapv_inplace(|x| (x as f32).into()),
            (DataType::FLOAT16, _) => values.mapv_inplace(|x| f16::from_f64(x).into()),
            (DataType::BFLOAT16, _) => values.mapv_inplace(|x| bf16::from_f64(x).into()),
            (_, Some([low, high])) => {
                values.mapv_inplace(f64::trunc);
                ensure!(values.iter().all(|x| (low as f64..=high as f64).contains(x)), "a result does not fit {kind}");
            }
            _ => bail!("the type {kind} is not supported"),
        }
        Ok(Self { kind, values: values.into_shared() })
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

pub fn is_float(kind: DataType) -> bool {
    matches!(kind, DataType::FLOAT | DataType::DOUBLE | DataType::FLOAT16 | DataType::BFLOAT16)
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
        let axis = super::node::axis(self.axis, shape.len())?;
        let mut wanted = if self.block == 0 { vec![1; shape.len()] } else { shape.to_vec() };
        wanted[axis] = shape[axis].div_ceil(self.block.max(1));
        let fits = if self.block == 0 { numbers.shape() == [shape[axis]] } else { numbers.shape() == wanted };
        ensure!(fits, "its scales or zero points have the shape {:?}, which does not fit {shape:?}", numbers.shape());
        let numbers = numbers.to_shape(wanted)?;
        let blocks: Vec<_> = (0..shape[axis]).map(|index| index / self.block.max(1)).collect();
        Ok(numbers.select(ndarray::Axis(axis), &blocks))
    }
}

/// In a view, a value that padding made.
pub const ZERO: u32 = u32::MAX;

/// A tensor that depends on the input: some node's values, rearranged.
#[derive(Clone)]
pub struct Signal {
    pub node: NodeId,
    /// For each element of the tensor, where the node stores it. Only reals hold [`ZERO`].
    pub view: Array<u32>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Real,
    /// Codes, each stored plus `shift`. They lie in `reach`, as stored.
    Codes {
        kind: DataType,
        shift: i32,
        reach: [i32; 2],
    },
    /// Reals, whose node still holds the codes. The quantizer's range is what they can reach.
    /// It `is_direct` while ONNX Runtime's optimiser would see the `DequantizeLinear`.
    Dequantized {
        quantizer: Quantizer,
        is_signed: bool,
        is_direct: bool,
    },
}

impl Form {
    pub fn is_direct(self) -> bool {
        matches!(self, Self::Dequantized { is_direct: true, .. })
    }

    /// The quantizer of dequantized codes.
    pub fn quantizer(self) -> Option<Quantizer> {
        if let Self::Dequantized { quantizer, .. } = self { Some(quantizer) } else { None }
    }
}

impl Signal {
    pub fn dims(&self) -> &[usize] {
        self.view.shape()
    }

    pub fn with(&self, node: NodeId, form: Form) -> Self {
        Self { node, view: self.view.clone(), form }
    }

    /// Whether the view holds each of a node's values once, and nothing else.
    pub fn is_permutation(&self, node: Shape) -> bool {
        let mut is_seen = vec![false; node.len()];
        let is_new = |&index: &u32| is_seen.get_mut(index as usize).is_some_and(|seen| !std::mem::replace(seen, true));
        self.view.len() == node.len() && self.view.iter().all(is_new)
    }
}

/// A node's values as the tensor `[1, channels, rows, columns]`, or with the channels last.
pub fn image_view(shape: Shape, channels_last: bool) -> Array<u32> {
    let stored = ndarray::Array1::from_iter(0..shape.len() as u32).into_shared();
    let stored = stored
        .into_shape_with_order(IxDyn(&[1, shape.height, shape.width, shape.channels]))
        .expect("it has that length");
    if channels_last { stored } else { stored.permuted_axes(&[0, 3, 1, 2][..]) }
}

/// The same values in the same order, in another shape.
pub fn reshaped<T: Clone>(array: &Array<T>, shape: &[usize]) -> Result<Array<T>> {
    ensure!(tensor::count(shape)? == array.len(), "it cannot reshape {:?} to {shape:?}", array.shape());
    Ok(array.to_shape(shape)?.into_owned().into_shared())
}
