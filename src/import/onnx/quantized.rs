//! Quantizers, and the operators that the file itself runs on codes.

use anyhow::{Context, Result, ensure};
use rten_onnx::onnx::DataType;

use super::{
    layer::{Kernel, Layer, Product, Side},
    lowering::{Lowering, dequantized, integers},
    node::Node,
    value::{Constant, Grid, Target, Value, is_byte},
};
use crate::{
    graph::{Activation, Scale},
    import::lowering::signal::{Layout, Signal},
};

impl<'a> Lowering<'a> {
    /// The grid of a `QuantizeLinear` or `DequantizeLinear`.
    pub fn stated_grid(&self, node: &Node) -> Result<Grid> {
        self.grid(node, 1, node.int("axis", 1)?, usize::try_from(node.int("block_size", 0)?)?)
    }

    pub fn quantize_linear(&mut self, node: &Node<'a>) -> Result<Value<'a>> {
        let (grid, value) = (self.stated_grid(node)?, self.value(node, 0)?);
        node.ignore(&["saturate", "output_dtype"]);
        node.require("precision", 0)?;
        if let Value::Signal(signal) = value {
            return self.quantized(&signal, self.runtime_target(node)?).map(Value::Signal);
        }
        let kind = self.outline.kind(node.output()).context("the type of its codes is not known")?;
        grid.quantize(&self.resolve(&value)?.values, kind).map(Value::Constant)
    }

    pub fn dequantize_linear(&mut self, node: &Node) -> Result<Value<'a>> {
        let grid = self.stated_grid(node)?;
        let stated = node.int("output_dtype", 0)?;
        ensure!(
            stated == 0 || stated == i64::from(grid.scale.kind.0),
            "its `output_dtype` is not the type of its scale"
        );
        match self.value(node, 0)? {
            Value::Signal(_) => self.dequantized_input(node, 0).map(Value::Signal),
            codes => Value::packed(codes, grid),
        }
    }

    /// A tensor's codes, as a tensor of integers.
    fn quantized(&mut self, signal: &Signal, target: Target) -> Result<Signal> {
        integers(&self.network.codes(signal, target.quantizer)?, target)
    }

    /// The codes that are a node's input `first`, with the scale and zero point that follow it.
    pub fn dequantized_input(&self, node: &Node, first: usize) -> Result<Signal> {
        dequantized(&self.signal(node, first)?, self.input_target(node, first)?)
    }

    /// Like [`Self::dequantized_input`], but it may be a constant, with its channels along `axis`.
    fn operand(&self, node: &Node, first: usize, axis: i64) -> Result<Value<'a>> {
        match self.value(node, first)? {
            Value::Signal(_) => self.dequantized_input(node, first).map(Value::Signal),
            codes => Value::packed(codes, self.grid(node, first + 1, axis, 0)?),
        }
    }

    /// Lowers an operator on codes as its float twin between quantizers, fused unless simulated.
    pub fn integer_operator(&mut self, node: &Node<'a>) -> Result<Signal> {
        match node.operator() {
            "MatMulIntegerToFloat" => return self.scaled_matmul(node),
            "QGemm" if node.output_scale().is_none() => return self.stated_layer(node, None),
            _ => {}
        }
        let target = self.output_target(node)?;
        ensure!(is_byte(target.kind), "its output is not of 8 bits");
        let output = self.is_optimised().then_some(target);
        let signal = match node.operator() {
            "QLinearConcat" => {
                let parts = (2..node.proto.input.len()).step_by(3).map(|first| self.dequantized_input(node, first));
                self.joined(node, parts.collect::<Result<_>>()?, Some(target))?
            }
            "QLinearLeakyRelu" => {
                let activation = Activation::LeakyRelu(node.float("alpha", 0.01)?.into());
                self.activated(&self.dequantized_input(node, 0)?, activation, output)?
            }
            "QLinearSigmoid" => self.activated(&self.dequantized_input(node, 0)?, Activation::Sigmoid, output)?,
            "QLinearSoftmax" => self.softmax(node, &self.dequantized_input(node, 0)?, output)?,
            "QLinearAveragePool" | "QLinearGlobalAveragePool" => {
                self.averaged(node, &self.dequantized_input(node, 0)?, output)?
            }
            operator @ ("QLinearAdd" | "QLinearMul") => {
                let operands = [&self.operand(node, 0, 0)?, &self.operand(node, 3, 0)?];
                self.combined(operator.trim_start_matches("QLinear"), operands, output)?
            }
            _ => self.stated_layer(node, Some(target))?,
        };
        self.quantized(&signal, target)
    }

    /// `QLinearConv`, `QLinearMatMul` or `QGemm`.
    fn stated_layer(&mut self, node: &Node<'a>, output: Option<Target>) -> Result<Signal> {
        let input = self.dequantized_input(node, 0)?;
        let unit = f64::from(input.quantizer()?.scale);
        let ((product, input), bias_place) = match node.operator() {
            "QLinearConv" if node.flag("channels_last")? => ((Product::Conv(Layout::ChannelsLast), input), 8),
            "QLinearConv" => ((Product::Conv(Layout::ChannelsFirst), input), 8),
            "QGemm" => (Product::dense(node, input, Side::Left)?, 6),
            _ => (Product::dense(node, input, Side::Left)?, usize::MAX),
        };
        ensure!(product.is_plain(), "only an `alpha` of 1 is supported");
        let bias = self.optional(node, bias_place)?.map(|codes| {
            let scale = Constant::rounded(DataType::FLOAT, self.constant(node, 4)?.values.mapv(|scale| scale * unit))?;
            Value::packed(Value::Constant(codes), Grid { scale, zero: None, axis: -1, block: 0 })
        });
        let weights = self.operand(node, 3, product.output_axis() as i64)?;
        let layer = Layer { input, weights, bias: bias.transpose()?, product };
        self.layer(node, &layer, self.stated_kernel(self.input_target(node, 0)?, output)?)
    }

    /// `MatMulIntegerToFloat`, whose inputs are two matrices, their scales, their zero points and a float bias.
    fn scaled_matmul(&mut self, node: &Node<'a>) -> Result<Signal> {
        let target = self.target(node, [2, 4], self.outline.input_kind(node, 0))?;
        let (product, input) = Product::dense(node, dequantized(&self.signal(node, 0)?, target)?, Side::Left)?;
        let grid = Grid { scale: self.constant(node, 3)?, zero: self.optional(node, 5)?, axis: 1, block: 0 };
        let layer = Layer { input, weights: Value::packed(self.value(node, 1)?, grid)?, bias: None, product };
        let sums = self.layer(node, &layer, self.stated_kernel(target, None)?)?;
        let Some(bias) = self.optional(node, 6)? else { return Ok(sums) };
        self.network.scale(&sums, &bias.values, "shift", Scale::shifting)
    }

    fn stated_kernel(&self, input: Target, output: Option<Target>) -> Result<Kernel> {
        ensure!(is_byte(input.kind), "its input is not of 8 bits");
        let output = output.map(|output| output.quantizer);
        Ok(if self.is_optimised() { Kernel::Integer { input: input.kind, output } } else { Kernel::Float })
    }
}
