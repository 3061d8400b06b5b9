//! Walks a program's operators, each on one image.

use anyhow::{Context, Result, bail, ensure};

use super::{
    call::Call,
    constants::{Constant, Store},
    operators,
    program::{DEQUANTIZE, Program, QUANTIZE},
    schema::Node,
    values::{Value, Values},
    views::rearranged,
    xnnpack,
};
use crate::{
    graph::{Precision, Quantizer},
    import::{
        engine::Engine,
        lowering::{
            kernels,
            network::{Ending, FinalSoftmax, Network},
            signal::Signal,
        },
        spec::Outputs,
        tensor::Element,
    },
};

/// The most values that a program's operators may make, constants and views together.
const MOST_VALUES: usize = 1 << 30;

pub struct Lowering<'p, 'a> {
    pub file: &'a [u8],
    pub program: &'p Program<'p>,
    pub store: Store<'a>,
    pub network: Network,
    pub engine: Option<Engine>,
    /// The images in the example input.
    pub batch: usize,
}

impl<'a> Lowering<'_, 'a> {
    /// From the program's input to its logits or quantized probabilities.
    pub fn run(&mut self, input: Signal, outputs: Outputs) -> Result<Ending> {
        let (program, tail) = (self.program, self.program.softmax_tail());
        let is_kept = tail.iter().any(|node| node.operator() == QUANTIZE) && outputs == Outputs::Probabilities;
        let Some(&softmax) = tail.last().filter(|_| !is_kept) else {
            let signal = self.run_up_to(input, &program.nodes, program.output)?;
            return Ok(Ending {
                signal,
                softmax: if is_kept { FinalSoftmax::Quantized } else { FinalSoftmax::Absent },
            });
        };
        let logits = softmax.reads().next().context("its softmax has no input")?;
        let signal = self.run_up_to(input, &program.nodes[..program.nodes.len() - tail.len()], logits)?;
        operators::ensure_over_classes(&Call::new(softmax, program), &signal).with_context(|| softmax.describe())?;
        Ok(Ending { signal, softmax: FinalSoftmax::Stripped })
    }

    /// Runs these operators, and returns the tensor of this name.
    fn run_up_to(&mut self, input: Signal, nodes: &[&Node], output: &str) -> Result<Signal> {
        self.compute_as(self.program.input)?;
        let mut values = Values::default();
        values.0.insert(self.program.input.into(), Value::Reals(input));
        let mut made = 0usize;
        for &node in nodes {
            for name in node.reads() {
                if let (false, Some(stored)) = (values.0.contains_key(name), self.program.stored.get(name)) {
                    let constant = self.store.get(stored)?;
                    made += constant.values.len();
                    values.0.insert(name.into(), Value::Constant(constant));
                }
            }
            let results = self.operator(node, &values).with_context(|| node.describe())?;
            if let Some(operands) = self.operands(node) {
                self.network.storage.locate_last(operands);
            }
            made += results.iter().map(|result| result.dims().iter().product::<usize>()).sum::<usize>();
            ensure!(made <= MOST_VALUES, "its tensors hold more than the limit of {MOST_VALUES} values");
            for name in node.reads().filter(|&name| name != output && self.program.is_last_reader(node, name)) {
                values.0.remove(name);
            }
            values.0.extend(node.writes().map(String::from).zip(results));
        }
        values.get(output).and_then(Value::signal).context("its output is not a float tensor that depends on its input")
    }

    /// Marks the layers from here on as running in the type of this tensor.
    fn compute_as(&mut self, name: &str) -> Result<()> {
        let precision = self.program.meta(name)?.element()?.precision();
        self.network.compute_in(if self.engine == Some(Engine::Float32) { Precision::Float32 } else { precision });
        Ok(())
    }

    fn operator(&mut self, node: &Node, values: &Values<'a>) -> Result<Vec<Value<'a>>> {
        let call = Call::new(node, self.program);
        let varies = node.reads().any(|name| !matches!(values.0.get(name), Some(Value::Constant(_))));
        // A pool's indices and a norm's statistics follow its result. They are made only if they are read.
        let names: Vec<_> =
            if node.outputs.len() > 1 { node.writes().take(1).collect() } else { node.writes().collect() };
        let shapes = names
            .iter()
            .map(|name| self.dims(name, if varies { self.batch } else { 1 }))
            .collect::<Result<Vec<_>>>()?;
        let first = *names.first().context("it has no result")?;
        let element = self.program.meta(first)?.element()?;
        self.compute_as(first)?;
        let moved = match values.subject(&call) {
            Ok(Value::Constant(constant)) => rearranged(&call, &constant.values, &shapes)?
                .map(|parts| parts.into_iter().map(|part| Value::Constant(constant.with(part))).collect()),
            Ok(ref subject @ (Value::Reals(ref signal) | Value::Codes(ref signal))) => {
                let like = if matches!(subject, Value::Codes(_)) { Value::Codes } else { Value::Reals };
                rearranged(&call, &signal.view, &shapes)?
                    .map(|views| views.into_iter().map(|view| like(signal.viewed(view))).collect())
            }
            Err(_) => None,
        };
        let results: Vec<_> = match moved {
            Some(results) => results,
            None if varies => vec![self.compute(&call, values, &shapes[0], element)?],
            None => vec![Value::Constant(fold(&call, values, element)?)],
        };
        call.ensure_all_read()?;
        for (result, dims) in results.iter().zip(&shapes) {
            ensure!(result.dims() == dims, "on one image it gives {:?}, where the file says {dims:?}", result.dims());
        }
        Ok(results)
    }

    /// The sizes of a tensor for one of the images in a batch.
    fn dims(&self, name: &str, batch: usize) -> Result<Vec<usize>> {
        let mut dims = self.program.meta(name)?.sizes()?;
        match dims.first_mut() {
            _ if batch == 1 => {}
            Some(first) if first.is_multiple_of(batch) => *first /= batch,
            _ => bail!("it mixes the images of a batch: export the model with a batch of one"),
        }
        Ok(dims)
    }

    fn compute(&mut self, call: &Call, values: &Values<'a>, dims: &[usize], element: Element) -> Result<Value<'a>> {
        let network = &mut self.network;
        match call.node.operator() {
            QUANTIZE => {
                let quantizer = call.quantizer()?;
                ensure!(
                    self.engine != Some(Engine::Xnnpack)
                        || quantizer == kernels::whole(quantizer) && quantizer.low == -128,
                    "XNNPACK needs int8 activations: quantize with its XNNPACKQuantizer, or choose the engine simulated"
                );
                return Ok(Value::Codes(network.codes(&values.subject(call)?.signal()?, quantizer)?));
            }
            DEQUANTIZE => {
                let Value::Codes(signal) = values.subject(call)? else { bail!("no quantizer made its input") };
                let (Quantizer { scale, zero, .. }, codes) = (call.quantizer()?, signal.quantizer()?);
                ensure!((scale, zero) == (codes.scale, codes.zero), "its scale or zero point is not its quantizer's");
                ensure!(element == Element::F32, "only dequantizing to float32 is supported");
                return Ok(Value::Reals(signal));
            }
            _ => ensure!(element.is_float(), "it is not supported on integers"),
        }
        if let "to" | "_to_copy" | "type_as" = call.node.operator() {
            call.skip(&["other"]);
            let (signal, from) = (values.subject(call)?.signal()?, self.program.meta(call.subjects()[0])?.element()?);
            return Ok(Value::Reals(if from == element { signal } else { network.cast(&signal)? }));
        }
        if self.engine == Some(Engine::Xnnpack)
            && let Some(codes) = xnnpack::apply(network, values, self.program, call)?
        {
            return Ok(Value::Reals(codes));
        }
        operators::apply(network, values, call, dims).map(Value::Reals)
    }
}

/// An operator whose inputs are all constants, and whose result has this type.
fn fold<'a>(call: &Call, values: &Values<'a>, element: Element) -> Result<Constant<'a>> {
    let Value::Constant(constant) = values.subject(call)? else { bail!("it is not supported") };
    let result = match call.node.operator() {
        "export.access_subclass_inner_tensor" => constant.part(call)?,
        "to" | "_to_copy" if element.is_float() => constant,
        "torchao.dequantize_affine" => constant.dequantized_by_blocks(
            call,
            &values.needed(call, "scale")?,
            values.constant(call, "zero_point")?.as_ref(),
        )?,
        QUANTIZE | DEQUANTIZE => constant.through_quantizer(call, [None, None])?,
        "quantized_decomposed.quantize_per_channel" | "quantized_decomposed.dequantize_per_channel" => constant
            .through_quantizer(call, [Some(values.needed(call, "scales")?), values.constant(call, "zero_points")?])?,
        operator @ ("add" | "sub" | "mul" | "div") if element.is_float() => {
            let Value::Constant(other) = values.operand(call, "other")? else { bail!("it is not supported") };
            constant.combined(
                &other,
                match operator {
                    "add" => |a, b| a + b,
                    "sub" => |a, b| a - b,
                    "mul" => |a, b| a * b,
                    _ => |a, b| a / b,
                },
            )?
        }
        _ => bail!("it is not supported on constants"),
    };
    Ok(result.rounded(element.precision()))
}
