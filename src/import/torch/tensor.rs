//! A tensor as PyTorch saves it: plain, quantized, or one of torchao's.

use std::{borrow::Cow, rc::Rc};

use anyhow::{Result, ensure};

use super::storage::Bytes;
use crate::{
    graph::Precision,
    import::{
        stored::{Encoding, Grid, Operand, Place, offset_in},
        tensor::{self, Element},
    },
};

/// A view of a storage. Nothing is decoded until it is asked for.
#[derive(Clone)]
pub struct Tensor<'a> {
    pub element: Element,
    pub shape: Vec<usize>,
    storage: Bytes<'a>,
    offset: usize,
    strides: Vec<usize>,
    pub quantization: Option<Quantization>,
    /// Given for one of torchao's tensors, of which this one holds the codes.
    pub packed: Option<Rc<Packed<'a>>>,
}

/// What makes weights of the codes in one of torchao's tensors.
pub struct Packed<'a> {
    pub scales: Tensor<'a>,
    pub zeros: Option<Tensor<'a>>,
    /// The sizes of the blocks that each have one scale.
    pub block: Vec<usize>,
    /// The type of the model that it belongs to.
    pub precision: Precision,
    pub scaling: Scaling,
}

/// What a layer multiplies by the scales, and so rounds to the model's type.
#[derive(Clone, Copy, PartialEq)]
pub enum Scaling {
    Weights,
    Sums,
}

/// One scale and zero point, or one for each index of the first axis.
#[derive(Clone)]
pub struct Quantization {
    pub scales: Vec<f32>,
    pub zeros: Vec<i32>,
    pub is_per_channel: bool,
}

impl<'a> Tensor<'a> {
    /// The offset and the strides count values. Without strides, the values are in order.
    pub fn new(
        element: Element,
        shape: Vec<usize>,
        storage: Bytes<'a>,
        offset: usize,
        strides: Option<Vec<usize>>,
    ) -> Result<Self> {
        let (count, available) = (tensor::count(&shape)?, storage.len() / element.size());
        let strides = strides.unwrap_or_else(|| packed_strides(&shape));
        ensure!(strides.len() == shape.len(), "its strides do not match its shape");
        let reach = |(&size, &stride): (&usize, &usize)| size.saturating_sub(1).saturating_mul(stride);
        let last = shape.iter().zip(&strides).map(reach).fold(offset, usize::saturating_add);
        ensure!(
            count == 0 || last < available && count <= available.max(1 << 16),
            "its shape {shape:?} claims more values than the {available} that its storage holds"
        );
        Ok(Self { element, shape, storage, offset, strides, quantization: None, packed: None })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The type in which a layer runs if these are its weights.
    pub fn precision(&self) -> Precision {
        self.packed.as_ref().map_or(self.element.precision(), |packed| packed.precision)
    }

    /// One of the tensors inside one of torchao's, by its name there.
    pub fn part(&self, name: &str) -> Option<Self> {
        let packed = self.packed.as_ref()?;
        match name {
            "qdata" => Some(Self { packed: None, ..self.clone() }),
            "scale" => Some(packed.scales.clone()),
            "zero_point" => packed.zeros.clone(),
            _ => None,
        }
    }

    /// A copy that does not borrow from the file.
    pub fn detached(&self) -> Tensor<'static> {
        let packed = self.packed.as_deref().map(|Packed { scales, zeros, block, precision, scaling }| {
            let (scales, zeros) = (scales.detached(), zeros.as_ref().map(Self::detached));
            Rc::new(Packed { scales, zeros, block: block.clone(), precision: *precision, scaling: *scaling })
        });
        let Self { element, shape, offset, strides, quantization, .. } = self.clone();
        Tensor { element, shape, storage: Rc::new(self.storage.to_vec().into()), offset, strides, quantization, packed }
    }

    /// Where its numbers lie in `file`, if it borrows them from that.
    pub fn operand(&self, file: &[u8]) -> Option<Operand> {
        let offset = offset_in(file, self.storage.get(self.offset.checked_mul(self.element.size())?..)?)?;
        let place =
            Place { strides: self.strides.clone(), ..Place::new(offset, Encoding::Plain(self.element), &self.shape) };
        let grid = match (&self.quantization, self.packed.as_deref()) {
            (Some(Quantization { scales, zeros, .. }), _) => {
                Grid::along(&self.shape, 0, scales.clone(), zeros.iter().map(|&zero| zero as f32).collect())?
            }
            (_, Some(Packed { scales, zeros, block, .. })) => {
                let zeros = zeros.as_ref().map_or(Ok(Vec::new()), Self::floats).ok()?;
                Grid::in_blocks(&self.shape, block, scales.floats().ok()?, zeros)?
            }
            _ => return Some(place.into()),
        };
        Some(Operand { place, grid: Some(grid) })
    }

    /// The values in order, whatever the strides.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let size = self.element.size();
        if self.len() == 0 {
            return Cow::default();
        }
        let data = &self.storage[self.offset * size..];
        let mut axes = self.shape.iter().zip(&self.strides).zip(packed_strides(&self.shape));
        if axes.all(|((&size, &stride), packed)| size == 1 || stride == packed) {
            return data[..self.len() * size].into();
        }
        let mut places = vec![0];
        for (&count, &stride) in self.shape.iter().zip(&self.strides).skip(1) {
            places =
                places.iter().flat_map(|first| (0..count).map(move |index| first + index * stride * size)).collect();
        }
        let places: Vec<_> = places.into_iter().flat_map(|first| first..first + size).collect();
        let mut bytes = Vec::with_capacity(self.len() * size);
        for index in 0..self.shape[0] {
            let row = &data[index * self.strides[0] * size..];
            bytes.extend(places.iter().map(|&place| row[place]));
        }
        bytes.into()
    }

    pub fn doubles(&self) -> Result<Vec<f64>> {
        self.element.doubles(&self.bytes())
    }

    /// Finite values, dequantized if need be.
    pub fn floats(&self) -> Result<Vec<f32>> {
        let mut values = self.element.floats(&self.bytes())?;
        if let Some(Quantization { scales, zeros, .. }) = &self.quantization {
            let size = (values.len() / scales.len()).max(1);
            for ((row, scale), &zero) in values.chunks_mut(size).zip(scales).zip(zeros) {
                row.iter_mut().for_each(|code| *code = (*code - zero as f32) * scale);
            }
        }
        if let Some(packed) = &self.packed {
            let round = |values: &mut [f32]| {
                values.iter_mut().for_each(|value| *value = packed.precision.round((*value).into()) as f32)
            };
            let (mut scales, zeros) = (packed.scales.floats()?, packed.zeros.as_ref().map(Self::floats).transpose()?);
            if packed.scaling == Scaling::Sums {
                ensure!(
                    zeros.iter().flatten().all(|&zero| zero == 0.0),
                    "it has zero points, which torchao's layer ignores"
                );
                round(&mut scales);
            }
            values = dequantize_blocks(&self.shape, &packed.block, values, &scales, zeros.as_deref())?;
            if packed.scaling == Scaling::Weights {
                round(&mut values);
            }
        }
        ensure!(values.iter().fold(true, |all, value| all & value.is_finite()), "it holds NaN or infinite values");
        Ok(values)
    }
}

fn packed_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// The codes as `f32`, with each block's zero point taken off and its scale applied. All lie in row-major order.
pub fn dequantize_blocks(
    shape: &[usize],
    block: &[usize],
    mut codes: Vec<f32>,
    scales: &[f32],
    zeros: Option<&[f32]>,
) -> Result<Vec<f32>> {
    let divides = |(&size, &block): (&usize, &usize)| block > 0 && size.is_multiple_of(block);
    ensure!(
        shape.len() == block.len() && shape.iter().zip(block).all(divides),
        "its blocks {block:?} do not fit its shape {shape:?}"
    );
    let count: usize = shape.iter().zip(block).map(|(size, block)| size / block).product();
    ensure!(
        scales.len() == count && zeros.is_none_or(|zeros| zeros.len() == count),
        "its scales do not match its blocks"
    );
    let run = block.last().copied().unwrap_or(1);
    for (index, codes) in codes.chunks_mut(run).enumerate() {
        let (mut rest, mut owner, mut stride) = (index * run, 0, 1);
        for (size, block) in shape.iter().zip(block).rev() {
            owner += rest % size / block * stride;
            (rest, stride) = (rest / size, stride * (size / block));
        }
        let zero = zeros.map_or(0.0, |zeros| zeros[owner]);
        codes.iter_mut().for_each(|code| *code = (*code - zero) * scales[owner]);
    }
    Ok(codes)
}
