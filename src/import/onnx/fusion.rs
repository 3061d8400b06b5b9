//! Predicts what ONNX Runtime's optimiser does to the quantizers around an operator, on x86.
//!
//! An operator becomes an integer kernel if `DequantizeLinear` nodes make its inputs, only a
//! `QuantizeLinear` reads its output, and all their codes have one 8-bit type. Before it looks, the
//! optimiser carries quantizers across nodes that only move values, and makes some int8 codes
//! unsigned. Whatever else it may rewrite around a quantizer is refused. No test depends on whether
//! the graph has been optimised before, since a session optimises it again.

use anyhow::{Result, ensure};
use rten_onnx::onnx::DataType;

use super::{
    lowering::Lowering,
    node::Node,
    value::{Target, is_byte},
};

/// The most nodes that a quantizer is followed across.
const LONGEST_CARRY: usize = 64;

/// What the optimiser finds after an operator.
#[derive(Clone, Copy, PartialEq)]
pub enum Consumer {
    Quantizer(Target),
    /// A quantizer behind a clip that its own clamp does not replace. The operator stays in floating point.
    ClipAndQuantizer,
    /// A clip, or a quantizer among other readers. The operator stays in floating point.
    Obstacle,
    /// No quantizer, so only a kernel that gives floats can take the operator's place.
    Floats,
}

impl<'a> Lowering<'a> {
    /// The quantizer that an operator without weights is fused with. Its first `inputs` are data.
    pub fn fused_output(&self, node: &Node<'a>, inputs: usize) -> Result<Option<Target>> {
        let kinds = (0..inputs).map(|index| self.codes_before(node, index)).collect::<Result<Option<Vec<_>>>>()?;
        let Some(kinds) = kinds else { return Ok(None) };
        let Consumer::Quantizer(output) = self.consumer(node)? else { return Ok(None) };
        Ok(kinds.iter().all(|&kind| is_byte(kind) && kind == output.runtime_kind()).then_some(output))
    }

    /// The type of the codes that the optimiser sees dequantized at a node's input.
    pub fn codes_before(&self, node: &Node<'a>, index: usize) -> Result<Option<DataType>> {
        if !self.is_optimised() {
            return Ok(None);
        }
        if !self.outline.has_variable_input(node, index) {
            return Ok(self.value(node, index)?.code_kind());
        }
        let (mut passed, mut next) = (Vec::new(), self.outline.before(node, index));
        let dequantizer = loop {
            let Some(producer) = next else { return Ok(None) };
            if producer.is("DequantizeLinear") {
                break producer;
            }
            let pads_window = producer.is("Pad") && matches!(node.operator(), "Conv" | "AveragePool");
            let may_merge = pads_window && producer.text("mode")?.is_none_or(|mode| mode == "constant");
            if !(self.carries_quantizers(producer) || may_merge || self.may_vanish(producer)?) {
                return Ok(None);
            }
            self.ensure_predictable(passed.len() < LONGEST_CARRY, "too many nodes lie between it and a quantizer")?;
            passed.push(producer);
            next = self.outline.before(producer, usize::from(!self.outline.has_variable_input(producer, 0)));
        };
        let shift = self.signal(dequantizer, 0)?.quantizer()?.zero;
        let target = self.input_target(dequantizer, 0)?.shifted(shift);
        for carrier in passed {
            let reason = format!("the {} before it may be merged or removed", carrier.operator());
            self.ensure_predictable(self.carries_quantizers(carrier), &reason)?;
            let readers = self.readers(carrier)?;
            if readers.iter().flatten().any(|reader| reader.is("QuantizeLinear")) {
                return Ok(None);
            }
            // The pair of quantizers that is put after it becomes unsigned if it has one reader.
            let keeps_type = target.kind != DataType::INT8 || (readers.len() == 1) == (shift != 0);
            self.ensure_predictable(keeps_type, "its int8 input may change its type on the way")?;
        }
        Ok(Some(target.runtime_kind()))
    }

    pub fn consumer(&self, node: &Node<'a>) -> Result<Consumer> {
        let Some(clip) = self.outline.only_reader(node).filter(|reader| is_clip(reader)) else {
            return self.consumer_without_clip(node);
        };
        if let Some(next) = self.outline.only_reader(clip) {
            self.ensure_predictable(!is_clip(next), "the two clips after it may be merged")?;
        }
        Ok(match self.consumer_without_clip(clip)? {
            Consumer::Quantizer(target) if self.is_replaced_by(clip, target)? => Consumer::Quantizer(target),
            Consumer::Quantizer(_) => Consumer::ClipAndQuantizer,
            _ if self.outline.only_reader(clip).is_some() => Consumer::Obstacle,
            _ => Consumer::Floats,
        })
    }

    fn consumer_without_clip(&self, node: &Node<'a>) -> Result<Consumer> {
        let mut last = node;
        for passed in 0..LONGEST_CARRY {
            let readers = self.readers(last)?;
            let quantizers = readers.iter().flatten().filter(|reader| reader.is("QuantizeLinear")).count();
            let [Some(reader)] = readers[..] else {
                self.ensure_predictable(quantizers < readers.len(), "the quantizers after it may be merged")?;
                return Ok(if passed == 0 && quantizers > 0 { Consumer::Obstacle } else { Consumer::Floats });
            };
            if reader.is("QuantizeLinear") {
                // A quantizer that is carried back is a new pair with one reader.
                let target =
                    if passed == 0 { self.runtime_target(reader)? } else { self.output_target(reader)?.unsigned() };
                return Ok(Consumer::Quantizer(target));
            }
            let may_swap = last.is("Transpose") && is_clip(reader);
            let reason = format!("the {} after it may be moved or removed", reader.operator());
            self.ensure_predictable(!may_swap && !self.may_vanish(reader)?, &reason)?;
            if !self.carries_quantizers(reader) {
                return Ok(Consumer::Floats);
            }
            last = reader;
        }
        self.ensure_predictable(false, "too many nodes lie between it and a quantizer").map(|()| Consumer::Floats)
    }

    /// Whether only a quantizer reads a clip, and its clamp does the clip's work.
    pub fn is_redundant(&self, clip: &Node<'a>) -> Result<bool> {
        let after = std::iter::successors(self.outline.only_reader(clip), |node| self.outline.only_reader(node));
        match after.take(LONGEST_CARRY).find(|node| !self.carries_quantizers(node)) {
            Some(reader) if reader.is("QuantizeLinear") => self.is_replaced_by(clip, self.output_target(reader)?),
            _ => Ok(false),
        }
    }

    fn is_replaced_by(&self, clip: &Node, Target { quantizer, .. }: Target) -> Result<bool> {
        Ok(self.clip_range(clip)?.map(|end| quantizer.code(end as f32)) == [quantizer.low, quantizer.high])
    }

    /// The quantizer of a `QuantizeLinear`. The optimiser makes int8 codes unsigned where one
    /// `DequantizeLinear`, with one reader, takes them.
    pub fn runtime_target(&self, node: &Node<'a>) -> Result<Target> {
        let target = self.output_target(node)?;
        if !self.is_optimised() {
            return Ok(target);
        }
        let mut last = node;
        for _ in 0..LONGEST_CARRY {
            let Some(dequantizer) = self.outline.only_reader(last).filter(|reader| reader.is("DequantizeLinear"))
            else {
                return Ok(target);
            };
            let Some(next) = self.second_pair(dequantizer, target.kind) else {
                return self.typed_by_readers([last, dequantizer], target);
            };
            // Two pairs in a row become one. It has a scale of its own unless they are equal.
            self.ensure_predictable(self.output_target(next)? == target, "another quantizer follows it directly")?;
            last = next;
        }
        self.ensure_predictable(false, "too many quantizers follow it").map(|()| target)
    }

    /// The quantizer of this type that alone reads a `DequantizeLinear`, if its codes are only dequantized.
    fn second_pair(&self, dequantizer: &Node<'a>, kind: DataType) -> Option<&Node<'a>> {
        let next = self.outline.only_reader(dequantizer).filter(|reader| reader.is("QuantizeLinear"))?;
        let is_dequantizer = |reader: Option<&Node>| reader.is_some_and(|reader| reader.is("DequantizeLinear"));
        let is_pair = self.outline.readers(next.output()).all(is_dequantizer);
        (is_pair && self.outline.kind(next.output()) == Some(kind)).then_some(next)
    }

    fn typed_by_readers(&self, [quantizer, dequantizer]: [&Node<'a>; 2], target: Target) -> Result<Target> {
        let states_zero_points = quantizer.input(2).is_some() && dequantizer.input(2).is_some();
        if target.kind != DataType::INT8 || !states_zero_points {
            return Ok(target);
        }
        let beside = self.outline.readers(quantizer.input(0).unwrap_or_default()).flatten();
        let is_alone = beside.filter(|reader| reader.is("QuantizeLinear")).count() == 1;
        self.ensure_predictable(is_alone, "it may be merged with another quantizer of its input")?;
        let has_same_zero = self.input_target(dequantizer, 0)?.quantizer.zero == target.quantizer.zero;
        Ok(if has_same_zero && self.readers(dequantizer)?.len() == 1 { target.unsigned() } else { target })
    }

    /// The readers of a node, where their number decides what is fused.
    fn readers(&self, node: &Node<'a>) -> Result<Vec<Option<&Node<'a>>>> {
        let readers: Vec<_> = self.outline.readers(node.output()).collect();
        ensure!(
            !readers.iter().flatten().any(|reader| reader.is("Shape")),
            "cannot predict how ONNX Runtime fuses it, as a `Shape` node that may be removed reads `{}`: export the \
             model with a fixed batch size",
            node.output()
        );
        Ok(readers)
    }

    fn carries_quantizers(&self, node: &Node) -> bool {
        match node.operator() {
            "MaxPool" => self.outline.opset >= 12,
            operator => matches!(operator, "Reshape" | "Transpose" | "Squeeze" | "Unsqueeze" | "Slice"),
        }
    }

    /// Whether the optimiser may remove the node, as it does an addition of 0.
    fn may_vanish(&self, node: &Node) -> Result<bool> {
        let neutral = match node.operator() {
            "Expand" => return Ok(true),
            "Add" | "Sub" => 0.0,
            "Mul" | "Div" => 1.0,
            _ => return Ok(false),
        };
        let is_plain = |&index: &usize| {
            !self.outline.has_variable_input(node, index) && !self.outline.has_dequantized_input(node, index)
        };
        let Some(index) = (0..2).find(is_plain) else { return Ok(false) };
        Ok(self.constant(node, index)?.scalar().is_ok_and(|number| number == neutral))
    }

    pub fn ensure_predictable(&self, is_predictable: bool, reason: &str) -> Result<()> {
        ensure!(
            is_predictable,
            "cannot predict how ONNX Runtime fuses it, as {reason}. Save the graph that ONNX Runtime runs, and audit \
             that:\n    options = onnxruntime.SessionOptions()\n    options.graph_optimization_level = \
             onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED\n    options.optimized_model_filepath = \
             \"optimised.onnx\"\n    onnxruntime.InferenceSession(\"model.onnx\", options)"
        );
        Ok(())
    }
}

fn is_clip(node: &Node) -> bool {
    matches!(node.operator(), "Relu" | "Clip")
}
