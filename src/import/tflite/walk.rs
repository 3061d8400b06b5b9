//! Lowers the operators in turn, from the file's input to its logits or quantized probabilities.

use anyhow::{Context, Result, bail, ensure};

use super::{
    file::Operator,
    kernels::LayerKind,
    lowering::{Lowering, quantizer},
};
use crate::{
    graph::Activation,
    import::{
        lowering::{
            arithmetic::Binary,
            families::ensure_supported_family,
            network::{Ending, FinalSoftmax},
            signal::Signal,
        },
        spec::Outputs,
    },
};

impl<'a> Lowering<'a> {
    /// An input of an integer type is quantized as its caller would do.
    pub fn run(&mut self, input: &Signal, outputs: Outputs) -> Result<Ending> {
        let file = self.file;
        let input = match quantizer(&file.tensors[file.input])? {
            Some(quantizer) => self.network.codes(input, quantizer)?,
            None => input.clone(),
        };
        self.define(file.input, input)?;
        let tail = self.softmax_tail();
        let is_quantized = tail.iter().any(|operator| self.output(operator).kind != "float32");
        let is_kept = is_quantized && outputs == Outputs::Probabilities;
        if let Some(softmax) = tail.last().filter(|_| !is_kept) {
            self.compute(softmax.input(0).context("its softmax lacks its input")?)?;
            let signal = self.logits(softmax).with_context(|| self.place(softmax))?;
            return Ok(Ending { signal, softmax: FinalSoftmax::Stripped });
        }
        self.compute(file.output)?;
        let signal = self.defined(file.output).context("its output does not depend on its input")?.clone();
        Ok(Ending { signal, softmax: if is_kept { FinalSoftmax::Quantized } else { FinalSoftmax::Absent } })
    }

    /// From the output back to a final softmax, the operators that only store or reshape its result.
    fn softmax_tail(&self) -> Vec<&'a Operator<'a>> {
        let (mut tail, mut next) = (Vec::new(), self.producers[self.file.output]);
        while let Some(operator) = next {
            tail.push(operator);
            match &*operator.name {
                "SOFTMAX" | "LOG_SOFTMAX" => return tail,
                "QUANTIZE" | "DEQUANTIZE" | "RESHAPE" | "SQUEEZE" => {}
                _ => break,
            }
            next = operator.input(0).and_then(|input| self.producers[input]).filter(|last| last.index < operator.index);
        }
        Vec::new()
    }

    /// Lowers the operators that a tensor depends on.
    fn compute(&mut self, tensor: usize) -> Result<()> {
        let mut is_needed = vec![false; self.file.tensors.len()];
        is_needed[tensor] = true;
        let mut operators = Vec::new();
        for operator in self.file.operators.iter().rev() {
            if operator.outputs.iter().any(|&output| is_needed[output]) {
                let reads_no_sizes = operator.name == "RESHAPE" && self.output(operator).has_known_shape();
                let read = if reads_no_sizes { 1 } else { usize::MAX };
                operator.inputs.iter().take(read).flatten().for_each(|&input| is_needed[input] = true);
                operators.push(operator);
            }
        }
        for operator in operators.iter().rev() {
            ensure_supported_family(&operator.name).with_context(|| self.place(operator))?;
        }
        operators.into_iter().rev().try_for_each(|operator| self.step(operator).with_context(|| self.place(operator)))
    }

    fn place(&self, operator: &Operator) -> String {
        format!("at operator {} ({}), which makes `{}`", operator.index, operator.name, self.output(operator).name)
    }

    fn step(&mut self, operator: &Operator) -> Result<()> {
        let is_made_earlier = |&input: &usize| self.producers[input].is_none_or(|maker| maker.index < operator.index);
        ensure!(operator.inputs.iter().flatten().all(is_made_earlier), "it runs before one of its inputs is made");
        let signals = match &*operator.name {
            // A constant is dequantized by the operator that reads it.
            "DEQUANTIZE" if !self.input(operator, 0)?.data.is_empty() => return Ok(()),
            _ if self.gives_sizes(operator) => return self.compute_sizes(operator),
            "SPLIT" | "SPLIT_V" => self.split(operator)?,
            _ => vec![self.operate(operator)?],
        };
        ensure!(signals.len() == operator.outputs.len(), "it has {} outputs", operator.outputs.len());
        operator.outputs.iter().zip(signals).try_for_each(|(&output, signal)| self.define(output, signal))
    }

    fn operate(&mut self, operator: &Operator) -> Result<Signal> {
        match &*operator.name {
            "CONV_2D" => self.conv(operator, LayerKind::Conv),
            "DEPTHWISE_CONV_2D" => self.conv(operator, LayerKind::Depthwise),
            "FULLY_CONNECTED" => self.dense(operator),
            "AVERAGE_POOL_2D" | "MAX_POOL_2D" => self.pool(operator),
            "MEAN" | "SUM" | "REDUCE_MAX" => self.reduce(operator),
            "ADD" => self.arithmetic(operator, Binary::Add),
            "SUB" => self.arithmetic(operator, Binary::Subtract),
            "MUL" => self.arithmetic(operator, Binary::Multiply),
            "DIV" => self.arithmetic(operator, Binary::Divide),
            "RELU" => self.activation(operator, Activation::RELU),
            "RELU6" => self.activation(operator, Activation::RELU6),
            "RELU_N1_TO_1" => self.activation(operator, Activation::Clip { low: -1.0, high: 1.0 }),
            "RELU_0_TO_1" => self.activation(operator, Activation::Clip { low: 0.0, high: 1.0 }),
            "LEAKY_RELU" => {
                self.activation(operator, Activation::LeakyRelu(operator.options(75)?.get(0, 0f32)?.into()))
            }
            "LOGISTIC" => self.activation(operator, Activation::Sigmoid),
            "TANH" => self.activation(operator, Activation::Tanh),
            "HARD_SWISH" => self.activation(operator, Activation::HardSwish),
            "GELU" if operator.options(116)?.get(0, false)? => self.activation(operator, Activation::GeluTanh),
            "GELU" => self.activation(operator, Activation::Gelu),
            "SOFTMAX" => self.softmax(operator),
            "QUANTIZE" => self.quantize(operator),
            "DEQUANTIZE" => self.network.reals(&self.signal(operator, 0)?),
            "CAST" => self.cast(operator),
            "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => self.reshape(operator),
            "TRANSPOSE" => self.transpose(operator),
            "SLICE" | "STRIDED_SLICE" => self.slice(operator),
            "TILE" | "BROADCAST_TO" => self.repeat(operator),
            "SPACE_TO_BATCH_ND" => self.space_to_batch(operator),
            "BATCH_TO_SPACE_ND" => self.batch_to_space(operator),
            "CONCATENATION" => self.concat(operator),
            "PAD" | "PADV2" | "MIRROR_PAD" => self.pad(operator),
            "RESIZE_NEAREST_NEIGHBOR" => self.resize(operator),
            name => bail!("the operator {name} is not supported"),
        }
    }
}
