//! Predicts which float operators between quantizers ONNX Runtime turns into integer kernels.
//!
//! An operator is fused if every input comes from a `DequantizeLinear` and only a `QuantizeLinear`
//! reads its output. It stays in floating point if an input plainly does not. Anything between is
//! refused, unless the graph has integer operators and so has been through the optimiser.

use anyhow::{Result, ensure};
use rten_onnx::onnx::DataType;

use super::{
    lowering::Lowering,
    node::Node,
    quantized::{Target, stated_type},
    value::{Form, Signal, Value},
    weighted::Layer,
};

impl Lowering<'_> {
    /// The quantizer of a `QuantizeLinear`. On x86 the optimiser makes int8 codes unsigned where
    /// one `DequantizeLinear`, with one reader, takes them.
    pub fn activation_target(&self, node: &Node) -> Result<Target> {
        let target = self.target(node, 1, stated_type(node)?)?;
        let dequantizer = self.outline.only_reader(node).filter(|reader| reader.operator() == "DequantizeLinear");
        let is_lone_pair = dequantizer.is_some_and(|dequantizer| self.outline.reader_count(dequantizer) == 1);
        Ok(if self.runtime.is_some() && target.kind == DataType::INT8 && is_lone_pair {
            target.shifted(128)
        } else {
            target
        })
    }

    /// The optimiser merges two quantizers in a row into one with a scale of its own.
    pub fn ensure_quantizers_stay(&self, input: &Signal, target: Target) -> Result<()> {
        let Form::Dequantized { quantizer: old, is_direct: true, .. } = input.form else { return Ok(()) };
        let new = target.quantizer;
        self.ensure_predictable(
            old.scale == new.scale && (old.zero - new.zero) % 128 == 0,
            "it follows another quantizer",
        )
    }

    /// The optimiser can move padding into the layer after it, which then meets the quantizer.
    pub fn ensure_padding_stays(&self, node: &Node, input: &Signal) -> Result<()> {
        let has_window = |reader: &Node| matches!(reader.operator(), "Conv" | "MaxPool" | "AveragePool");
        let may_move = input.form.is_direct() && self.outline.only_reader(node).is_some_and(has_window);
        self.ensure_predictable(!may_move, "it pads between a quantizer and a layer")
    }

    /// The quantizer that an operator on these inputs is fused with.
    pub fn fused_output(&mut self, node: &Node, inputs: &[&Signal]) -> Result<Option<Target>> {
        self.fuse(node, inputs, true)
    }

    pub fn fused_layer_output(&mut self, node: &Node, layer: &Layer) -> Result<Option<Target>> {
        let is_packed = matches!(layer.weights, Value::Packed(_));
        let is_direct = layer.input.form.is_direct();
        self.ensure_predictable(
            is_direct || !is_packed || node.operator() != "MatMul",
            "only its weights are quantized",
        )?;
        let kind = |value: &Value| if let Value::Packed(packed) = value { packed.codes.kind() } else { None };
        let has_kernel = matches!(kind(&layer.weights), Some(DataType::INT8 | DataType::UINT8))
            && layer.bias.as_ref().and_then(kind).is_none_or(|kind| kind == DataType::INT32)
            && layer.product.is_plain()
            && !node.operator().starts_with("Fused");
        self.fuse(node, &[&layer.input], has_kernel)
    }

    pub fn fused_arithmetic(&mut self, node: &Node, a: &Value, b: &Value) -> Result<Option<Signal>> {
        let output = match (a, b) {
            (Value::Signal(a), Value::Signal(b)) => self.fused_output(node, &[a, b])?,
            (Value::Signal(signal), Value::Packed(constant)) | (Value::Packed(constant), Value::Signal(signal)) => {
                let kind = constant.codes.kind();
                let has_kernel = self
                    .quantizer_after(node)?
                    .is_some_and(|(output, _)| Some(output.kind) == kind && output.shift == 0);
                self.fuse(node, &[signal], has_kernel)?
            }
            _ => None,
        };
        let kernel = if node.operator() == "Mul" { Self::integer_multiply } else { Self::integer_add };
        output.map(|output| kernel(self, a, b, output)).transpose()
    }

    fn fuse(&mut self, node: &Node, inputs: &[&Signal], has_kernel: bool) -> Result<Option<Target>> {
        if self.runtime.is_none() || !inputs.iter().all(|input| input.form.is_direct()) {
            return Ok(None);
        }
        let is_unsigned_byte = |input: &&Signal| match input.form {
            Form::Dequantized { quantizer, is_signed, .. } => !is_signed && quantizer.high <= 255,
            _ => false,
        };
        let Some((output, activation)) = self.quantizer_after(node)? else {
            return self.ensure_predictable(false, "no quantizer takes its output directly").map(|()| None);
        };
        if !inputs.iter().all(is_unsigned_byte) || (output.quantizer.low, output.quantizer.high) != (0, 255) {
            return self.ensure_predictable(false, "its activations stay signed, or are not of 8 bits").map(|()| None);
        }
        if !has_kernel {
            return self.ensure_predictable(false, "its constants do not suit an integer kernel").map(|()| None);
        }
        self.absorbed.extend(activation);
        Ok(Some(output))
    }

    /// The only quantizer of a node's output, with the place of an activation between them that
    /// the quantizer's clamp makes redundant.
    fn quantizer_after(&self, node: &Node) -> Result<Option<(Target, Option<usize>)>> {
        let first = self.outline.only_reader(node);
        let activation = first.filter(|reader| matches!(reader.operator(), "Relu" | "Clip"));
        let reader = activation.map_or(first, |activation| self.outline.only_reader(activation));
        let Some(reader) = reader.filter(|reader| reader.operator() == "QuantizeLinear") else { return Ok(None) };
        let target = self.activation_target(reader)?;
        if let Some(activation) = activation {
            let ([low, high], quantizer) = (self.clip_range(activation)?, target.quantizer);
            let excess =
                (low as f32 - quantizer.value(quantizer.low)).max(quantizer.value(quantizer.high) - high as f32);
            if excess > f32::EPSILON {
                return Ok(None);
            }
        }
        Ok(Some((target, activation.map(|activation| activation.index))))
    }

    fn ensure_predictable(&self, is_predictable: bool, reason: &str) -> Result<()> {
        ensure!(
            is_predictable || self.runtime.is_none() || self.outline.has_integer_operators,
            "cannot predict how ONNX Runtime fuses it, as {reason}. Save the graph that ONNX Runtime runs, and audit \
             that:\n    options = onnxruntime.SessionOptions()\n    options.graph_optimization_level = \
             onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED\n    options.optimized_model_filepath = \
             \"optimised.onnx\"\n    onnxruntime.InferenceSession(\"model.onnx\", options)\nIf that graph has no \
             integer operator, its engine is `simulated`"
        );
        Ok(())
    }
}
