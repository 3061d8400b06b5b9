//! Where a graph's layers and quantizers have their numbers.

use super::{
    lowering::Lowering,
    node::Node,
    value::{self, Value, precision},
};
use crate::import::{
    lowering::signal::axis,
    stored::{Bias, Encoding, Grid, Operand, Operands, Place, StoredQuantizer},
};

/// The most nodes that a constant is followed back through.
const LONGEST_TRAIL: usize = 16;

impl<'a> Lowering<'a> {
    /// `used` is what the layer takes for its weights, which have their output channels on `output_axis`.
    pub fn operands(&self, node: &Node<'a>, used: &Value, output_axis: usize) -> Operands {
        let [weights, bias] = match node.operator() {
            "QLinearConv" => [3, 8],
            "QGemm" => [3, 6],
            "QLinearMatMul" => [3, usize::MAX],
            "MatMulIntegerToFloat" => [1, usize::MAX],
            "MatMulNBits" => [1, 5],
            _ => [usize::from(self.outline.has_variable_input(node, 0)), 2],
        };
        let weights = self.traced(node, weights).and_then(|weights| match used {
            Value::Packed(packed) if node.is_integer() => on_grid(weights, &packed.grid),
            // The optimiser has drawn a grid from the weights themselves, which would move with them.
            Value::Packed(_) if weights.grid.is_none() => None,
            _ if node.is("MatMulNBits") => self.unpacked(node, weights),
            _ => Some(weights),
        });
        let bias = match node.input(bias) {
            Some(_) => self.traced(node, bias).map(Bias::Added),
            None => self.shift_after(node),
        };
        let is_unscaled = !node.operator().ends_with("Gemm")
            || ["alpha", "beta"].into_iter().all(|name| node.float(name, 1.0).is_ok_and(|x| x == 1.0));
        // ONNX Runtime's quantizer adds this to the name of the node that it replaces.
        let name = node.proto.name.as_deref().map(|name| name.trim_end_matches("_quant"));
        Operands {
            weights: if output_axis == 0 { weights } else { weights.and_then(Operand::transposed) },
            bias: bias.filter(|_| is_unscaled),
            tool_name: name.filter(|name| !name.is_empty()).map(String::from),
        }
    }

    /// The constant of the addition, or the mean of the batch norm, that alone reads a float layer.
    fn shift_after(&self, node: &Node<'a>) -> Option<Bias> {
        let is_plain = !node.is_integer() && !node.operator().starts_with("Fused");
        let reader = self.outline.only_reader(node).filter(|_| is_plain && !self.is_optimised())?;
        match reader.operator() {
            "BatchNormalization" => self.traced(reader, 3).map(Bias::Subtracted),
            "Add" => self.traced(reader, usize::from(self.outline.has_variable_input(reader, 0))).map(Bias::Added),
            _ => None,
        }
    }

    /// `MatMulNBits` has rows of whole blocks, with several codes to a byte.
    fn unpacked(&self, node: &Node<'a>, bytes: Operand) -> Option<Operand> {
        let size = |name| usize::try_from(node.needed_int(name).ok()?).ok();
        let (shape, block, width) = ([size("N")?, size("K")?], size("block_size")?, size("bits").unwrap_or(4));
        let (encoding, blocks) = (Encoding::Bits { width, is_signed: false }, shape[1].div_ceil(block));
        let zeros = match self.optional(node, 3).ok()? {
            None => vec![(1 << (width - 1)) as f32],
            Some(zeros) => {
                let (packed, strides) =
                    (Place::new(0, encoding, &[shape[0], blocks]), blocks.next_multiple_of(8 / width));
                let packed = Place { strides: vec![strides, 1], ..packed };
                let bytes: Vec<_> = zeros.values.iter().map(|&byte| byte as u8).collect();
                packed
                    .indices()
                    .into_iter()
                    .map(|index| Some(packed.get(&bytes, index)? as f32))
                    .collect::<Option<_>>()?
            }
        };
        let grid = Grid::in_blocks(&shape, &[1, block], self.constant(node, 2).ok()?.floats().ok()?, zeros)?;
        let place = Place { encoding, shape: shape.into(), strides: vec![blocks * block, 1], ..bytes.place };
        Some(Operand { place, grid: Some(grid) })
    }

    /// The stored tensor behind one input of a node.
    fn traced(&self, node: &Node<'a>, index: usize) -> Option<Operand> {
        self.traced_back(node.input(index)?, LONGEST_TRAIL)
    }

    fn traced_back(&self, name: &'a str, steps_left: usize) -> Option<Operand> {
        let (name, steps_left) = (self.outline.original(name), steps_left.checked_sub(1)?);
        if let Some(Value::Stored(tensor)) = self.named(name) {
            return self.locator.place(name, tensor).map(Operand::from);
        }
        let maker = self.outline.producer(name).filter(|maker| !self.outline.is_variable(maker))?;
        let source = self.traced_back(maker.input(0)?, steps_left)?;
        match maker.operator() {
            "Cast" | "QuantizeLinear" => Some(source),
            "Transpose" => match maker.ints("perm").ok()? {
                Some(order) => source.permuted(&order.into_iter().map(|axis| axis as usize).collect::<Vec<_>>()),
                None => source.transposed(),
            },
            "DequantizeLinear" => {
                let mut operand = on_grid(source, &self.stated_grid(maker).ok()?)?;
                operand.grid.as_mut()?.place_of_scales = self.plain_place(maker, 1, steps_left);
                Some(operand)
            }
            _ => None,
        }
    }

    fn plain_place(&self, node: &Node<'a>, index: usize, steps_left: usize) -> Option<Place> {
        self.traced_back(node.input(index)?, steps_left).filter(|found| found.grid.is_none()).map(|found| found.place)
    }

    /// The quantizer of an output of codes stays, since the model's caller applies it.
    pub fn quantizers(&self) -> Vec<StoredQuantizer> {
        let outline = self.outline;
        let gives_codes = outline.kind(outline.output).and_then(precision).is_none();
        let last = outline.trunk().find(|node| node.output_scale().is_some()).filter(|_| gives_codes);
        let mut quantizers = Vec::new();
        for node in outline.nodes.iter().filter(|node| outline.is_variable(node)) {
            let inputs: Vec<_> = match node.operator() {
                "MatMulIntegerToFloat" => vec![[2, 4]],
                _ if node.is_integer() || node.is("DequantizeLinear") => {
                    let codes = (0..node.proto.input.len()).filter(|&index| outline.has_variable_input(node, index));
                    codes.map(|index| [index + 1, index + 2]).collect()
                }
                _ => Vec::new(),
            };
            for [scale, zero] in inputs.into_iter().chain(node.output_scale().map(|scale| [scale, scale + 1])) {
                let Ok(value) = self.constant(node, scale).and_then(|scale| scale.scalar()) else { continue };
                let is_callers =
                    last.is_some_and(|last| last.index == node.index) && node.output_scale() == Some(scale);
                let [scale, zero] = [scale, zero].map(|index| self.plain_place(node, index, LONGEST_TRAIL));
                let scales = scale.filter(|_| !is_callers).map(|place| vec![place]);
                quantizers.push(StoredQuantizer { scale: value as f32, scales, zero });
            }
        }
        quantizers
    }
}

fn on_grid(operand: Operand, stated: &value::Grid) -> Option<Operand> {
    let (shape, scales) = (&operand.place.shape, stated.scale.floats().ok()?);
    let zeros = stated.zero.as_ref().map_or(Some(Vec::new()), |zeros| zeros.floats().ok())?;
    let along = if scales.len() == 1 { 0 } else { axis(stated.axis, shape.len()).ok()? };
    let grid = if stated.block == 0 || scales.len() == 1 {
        Grid::along(shape, along, scales, zeros)?
    } else {
        let block: Vec<_> = (0..shape.len()).map(|axis| if axis == along { stated.block } else { 1 }).collect();
        Grid::in_blocks(shape, &block, scales, zeros)?
    };
    Some(Operand { grid: Some(grid), ..operand })
}
