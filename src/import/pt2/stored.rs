//! Where a program's layers and quantizers have their numbers.

use super::{
    call::Call,
    lowering::Lowering,
    operators::weighted_arguments,
    program::{DEQUANTIZE, Program, QUANTIZE},
    schema::Node,
};
use crate::import::{
    lowering::signal::axis,
    stored::{Bias, Encoding, Grid, Operand, Operands, Place, StoredQuantizer, offset_in},
    torch::Tensor,
};

/// The most operators that a constant is followed back through.
const LONGEST_TRAIL: usize = 16;

impl<'a> Lowering<'_, 'a> {
    /// Gives nothing unless the node is a convolution or a dense layer.
    pub fn operands(&mut self, node: &Node) -> Option<Operands> {
        let (call, operator) = (Call::new(node, self.program), node.operator());
        let [_, weights, bias] = weighted_arguments(operator)?.map(|argument| call.tensor(argument));
        let mut weights = weights.and_then(|name| self.operand(name, LONGEST_TRAIL));
        if !operator.starts_with("conv") && operator != "linear" {
            weights = weights.and_then(Operand::transposed);
        }
        let bias = match bias {
            Some(name) => self.operand(name, LONGEST_TRAIL).map(Bias::Added),
            None => self.mean_after(node),
        };
        Some(Operands { weights, bias, tool_name: None })
    }

    /// The mean of the batch norm that alone reads a node.
    fn mean_after(&mut self, node: &Node) -> Option<Bias> {
        let mean = Call::new(self.program.only_reader(node)?, self.program).tensor("running_mean")?;
        self.operand(mean, LONGEST_TRAIL).map(Bias::Subtracted)
    }

    fn stored_tensor(&mut self, name: &str) -> Option<Tensor<'a>> {
        if let Some(stored) = self.program.stored.get(name) {
            return self.store.tensor(stored).ok();
        }
        let call = Call::new(self.program.maker(name)?, self.program);
        self.store.tensor(self.program.stored.get(*call.subjects().first()?)?).ok()?.part(call.text("attr")?)
    }

    /// An argument that is a stored tensor or a number. One that is left out has no values.
    fn numbers(&mut self, call: &Call, name: &str) -> Option<Vec<f32>> {
        match call.tensor(name) {
            Some(tensor) => self.stored_tensor(tensor)?.floats().ok(),
            None => Some(call.number(name).ok().flatten().iter().map(|&number| number as f32).collect()),
        }
    }

    fn operand(&mut self, name: &str, steps_left: usize) -> Option<Operand> {
        if let Some(tensor) = self.stored_tensor(name) {
            return tensor.operand(self.file);
        }
        let call = Call::new(self.program.maker(name)?, self.program);
        let source = self.operand(call.subjects().first()?, steps_left.checked_sub(1)?)?;
        let shape = &source.place.shape;
        let grid = match call.node.operator() {
            "t" => return source.transposed(),
            "permute" => {
                let order = call.ints("dims").ok()?.into_iter().map(|listed| axis(listed, shape.len()).ok());
                let order = order.collect::<Option<Vec<_>>>()?;
                return source.permuted(&order);
            }
            // torchao multiplies by the codes themselves, and scales the sums.
            "to" | "_to_copy" if source.place.encoding.is_integer() => Grid::along(shape, 0, vec![1.0], Vec::new()),
            "to" | "_to_copy" | QUANTIZE | "quantized_decomposed.quantize_per_channel" => return Some(source),
            DEQUANTIZE => Grid::along(shape, 0, self.numbers(&call, "scale")?, self.numbers(&call, "zero_point")?),
            "quantized_decomposed.dequantize_per_channel" => {
                let axis = call.axis("axis", 0, shape.len()).ok()?;
                Grid::along(shape, axis, self.numbers(&call, "scales")?, self.numbers(&call, "zero_points")?)
            }
            "torchao.dequantize_affine" => {
                let block: Vec<_> = call.ints("block_size").ok()?.into_iter().map(|size| size as usize).collect();
                Grid::in_blocks(shape, &block, self.numbers(&call, "scale")?, self.numbers(&call, "zero_point")?)
            }
            // A pruning mask. The weights that it keeps are stored as they are.
            "mul" if source.grid.is_none() && self.is_mask(&call) => return Some(source),
            _ => None,
        };
        Some(Operand { grid: Some(grid?), ..source })
    }

    fn is_mask(&mut self, call: &Call) -> bool {
        self.numbers(call, "other").is_some_and(|mask| mask.iter().all(|&entry| entry == 0.0 || entry == 1.0))
    }
}

/// The graph's JSON spells out each quantizer's scale, and then its zero point.
pub fn quantizers(file: &[u8], json: &[u8], program: &Program) -> Vec<StoredQuantizer> {
    let scale = |node| Some(Call::new(node, program).quantizer().ok()?.scale);
    let scales: Vec<_> = program.activation_quantizers().filter_map(scale).collect();
    let (Some(start), Ok(json)) = (offset_in(file, json), str::from_utf8(json)) else { return Vec::new() };
    let number_after = |from: usize, tag: &str, is_integer| {
        let first = from + json[from..].find(tag)? + tag.len();
        let length = json[first..].find('}')?;
        let place = Place::new(start + first, Encoding::Text { length, is_integer }, &[]);
        Some((place.get(file, 0)? as f32, place))
    };
    let quantizer = |(at, tag): (usize, &str)| {
        let (scale, place) = number_after(at, tag, false).filter(|(scale, _)| scales.contains(scale))?;
        let zero = number_after(at, "\"as_int\":", true).map(|(_, place)| place);
        Some(StoredQuantizer { scale, scales: Some(vec![place]), zero })
    };
    json.match_indices("\"as_float\":").filter_map(quantizer).collect()
}
