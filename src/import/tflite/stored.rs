//! Where a TFLite file's layers and quantizers have their numbers.

use super::{
    file::{File, Operator, Tensor},
    kernels::LayerKind,
    lowering::Lowering,
};
use crate::import::{
    stored::{Bias, Encoding, Grid, Operand, Operands, Place, StoredQuantizer, offset_in},
    tensor::Element,
};

impl Lowering<'_> {
    pub fn operands(&self, operator: &Operator, kind: LayerKind) -> Operands {
        let order: &[usize] = match kind {
            LayerKind::Conv => &[0, 3, 1, 2],
            LayerKind::Depthwise => &[3, 0, 1, 2],
            LayerKind::Dense => &[0, 1],
        };
        Operands {
            weights: self.operand(operator, 1).and_then(|weights| weights.permuted(order)),
            bias: self.operand(operator, 2).map(Bias::Added),
            tool_name: Some(self.output(operator).name.to_string()),
        }
    }

    /// An input that is a constant, or that a `DEQUANTIZE` makes of one.
    fn operand(&self, operator: &Operator, place: usize) -> Option<Operand> {
        let index = operator.input(place)?;
        let tensor = &self.file.tensors[self.producers[index].map_or(Some(index), |maker| maker.input(0))?];
        let encoding = Encoding::Plain(tensor.element().ok()?);
        let place = Place::new(offset_in(self.file.bytes, tensor.data)?, encoding, &tensor.dims);
        let stated = tensor.grid().ok().filter(|grid| encoding.is_integer() && !grid.scales.is_empty());
        let Some(stated) = stated else { return Some(place.into()) };
        let (count, zeros) = (stated.scales.len(), stated.zeros.iter().map(|&zero| zero as f32).collect());
        // A depthwise layer's bias may name the axis of its weights.
        let axis = if tensor.dims.len() == 1 { 0 } else { stated.axis };
        let mut grid = Grid::along(&tensor.dims, axis, stated.scales, zeros)?;
        grid.place_of_scales = places_of_grid(tensor, count).map(|[scales, _]| scales);
        Some(Operand { place, grid: Some(grid) })
    }
}

fn places_of_grid(tensor: &Tensor, count: usize) -> Option<[Place; 2]> {
    let [scales, zeros] = tensor.offsets_of_grid()?;
    let place = |offset, element| Place::new(offset, Encoding::Plain(element), &[count]);
    Some([place(scales, Element::F32), place(zeros, Element::I64)])
}

/// The quantizers of an input or output of codes stay, since the model's caller applies them.
pub fn quantizers(file: &File) -> Vec<StoredQuantizer> {
    let quantizer = |(index, tensor): (usize, &Tensor)| {
        let [scale] = tensor.grid().ok().filter(|_| tensor.data.is_empty())?.scales[..] else { return None };
        let places = places_of_grid(tensor, 1).filter(|_| ![file.input, file.output].contains(&index));
        let (scales, zero) = places.map(|[scale, zero]| (vec![scale], zero)).unzip();
        Some(StoredQuantizer { scale, scales, zero })
    };
    file.tensors.iter().enumerate().filter_map(quantizer).collect()
}
