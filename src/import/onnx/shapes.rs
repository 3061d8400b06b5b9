//! The operators that make constants or move values. On a signal they only change its view.

use anyhow::{Context, Result, bail, ensure};
use ndarray::Axis;
use rten_onnx::onnx::{AttributeType, DataType};

use super::{
    lowering::Lowering,
    node::Node,
    value::{Constant, Target, Value, precision},
};
use crate::{
    graph::Precision,
    import::{
        engine::Engine,
        lowering::{
            operators::Fill,
            signal::{Array, Signal, axis, broadcast_dims, reshaped, slice_indices},
        },
        tensor,
    },
};

impl<'a> Lowering<'a> {
    pub fn literal(&self, node: &Node<'a>) -> Result<Value<'a>> {
        if let Some(tensor) = node.attribute("value", AttributeType::TENSOR)?.and_then(|value| value.t.as_ref()) {
            return Ok(Value::Stored(tensor));
        }
        Ok(Value::Constant(if let Some(ints) = node.ints("value_ints")? {
            Constant::vector(DataType::INT64, ints.iter().map(|&int| int as f64))
        } else if let Some(floats) = node.attribute("value_floats", AttributeType::FLOATS)? {
            Constant::vector(DataType::FLOAT, floats.floats.iter().map(|&float| float.into()))
        } else if let Some(int) = node.optional_int("value_int")? {
            Constant::number(DataType::INT64, int as f64)
        } else {
            let float =
                node.attribute("value_float", AttributeType::FLOAT)?.context("its kind of value is not supported")?;
            Constant::number(DataType::FLOAT, float.f.unwrap_or(0.0).into())
        }))
    }

    pub fn filled(&self, node: &Node<'a>) -> Result<Value<'a>> {
        let fill = match node.attribute("value", AttributeType::TENSOR)?.and_then(|value| value.t.as_ref()) {
            Some(tensor) => self.resolve(&Value::Stored(tensor))?,
            None => Constant::vector(DataType::FLOAT, [0.0]),
        };
        let shape = self.allowed(self.constant(node, 0)?.ints().into_iter().map(|size| size as usize).collect())?;
        Ok(Value::Constant(Constant { kind: fill.kind, values: Array::from_elem(shape, fill.scalar()?) }))
    }

    pub fn shape_of(&self, node: &Node) -> Result<Value<'a>> {
        let dims = match self.value(node, 0)? {
            Value::Signal(signal) => signal.dims().to_vec(),
            constant => self.resolve(&constant)?.values.shape().to_vec(),
        };
        let chosen = slice_indices(dims.len(), node.int("start", 0)?, node.int("end", i64::MAX)?, 1);
        Ok(Value::Constant(Constant::vector(DataType::INT64, chosen.into_iter().map(|axis| dims[axis] as f64))))
    }

    pub fn dropout(&self, node: &Node) -> Result<Value<'a>> {
        node.ignore(&["ratio", "seed", "is_test", "consumed_inputs"]);
        let is_training = self.optional(node, 2)?.is_some_and(|mode| mode.values.iter().any(|&on| on != 0.0));
        ensure!(!is_training, "it is in training mode: export the model after `model.eval()`");
        self.value(node, 0)
    }

    /// A signal keeps its real values. A cast that may round it is a layer of its own, so that the allowance covers it.
    pub fn cast(&mut self, node: &Node) -> Result<Value<'a>> {
        // These concern only the 8-bit float types, which are refused.
        node.ignore(&["saturate", "round_mode", "to"]);
        let to = self.outline.kind(node.output()).context("it does not state a type")?;
        let (from, value) = (self.outline.input_kind(node, 0), self.value(node, 0)?);
        if from == Some(to) {
            return Ok(value);
        }
        let Value::Signal(signal) = value else {
            return Ok(Value::Constant(Constant::rounded(to, self.resolve(&value)?.values.into_owned())?));
        };
        let is_exact = match precision(to).with_context(|| format!("casting an activation to {to} is not supported"))? {
            Precision::Float64 => true,
            Precision::Float32 => from != Some(DataType::DOUBLE),
            Precision::Float16 | Precision::Bfloat16 => self.engine == Some(Engine::Float32),
        };
        Ok(Value::Signal(if is_exact { signal } else { self.network.cast(&signal)? }))
    }

    pub fn rearrange(&mut self, node: &Node) -> Result<Value<'a>> {
        Ok(match self.value(node, 0)? {
            Value::Signal(signal) => Value::Signal(signal.viewed(self.rearranged(node, &signal.view, self.batch)?)),
            constant => {
                let Constant { kind, values } = self.resolve(&constant)?;
                Value::Constant(Constant { kind, values: self.rearranged(node, &values, 1)? })
            }
        })
    }

    fn rearranged<T: Clone>(&self, node: &Node, array: &Array<T>, batch: usize) -> Result<Array<T>> {
        let (mut dims, rank) = (array.shape().to_vec(), array.ndim());
        let axes = |list: Vec<i64>, rank: usize| distinct_axes(&list, rank);
        match node.operator() {
            "Reshape" => {
                dims = target_shape(&dims, self.constant(node, 1)?.ints(), node.flag("allowzero")?, batch)?;
                ensure!(
                    batch == 1 || tensor::count(&dims)? == array.len(),
                    "it mixes the {batch} rows of the model's input, which are taken to be a batch: export the model \
                     with a batch axis of 1 in front"
                );
            }
            "Flatten" => {
                let at = node.int("axis", 1)?;
                let (before, after) = dims.split_at(if at == rank as i64 { rank } else { axis(at, rank)? });
                dims = vec![before.iter().product(), after.iter().product()];
            }
            "Squeeze" => {
                let listed = self.list(node, "axes", 1)?.map(|list| axes(list, rank)).transpose()?;
                let goes = |axis: usize| listed.as_ref().map_or(dims[axis] == 1, |listed| listed.contains(&axis));
                dims = (0..rank).filter(|&axis| !goes(axis)).map(|axis| dims[axis]).collect();
            }
            "Unsqueeze" => {
                let listed = self.list(node, "axes", 1)?.context("it names no axes")?;
                let mut listed = distinct_axes(&listed, rank + listed.len())?;
                listed.sort_unstable();
                listed.into_iter().for_each(|axis| dims.insert(axis, 1));
            }
            "Transpose" => {
                let order =
                    node.ints("perm")?.map_or_else(|| Ok((0..rank).rev().collect()), |list| axes(list, rank))?;
                ensure!(order.len() == rank, "its `perm` does not list each of {rank} axes");
                return Ok(array.clone().permuted_axes(order));
            }
            "Expand" => {
                let sizes: Vec<_> = self.constant(node, 1)?.ints().into_iter().map(|size| size as usize).collect();
                let shape = self.allowed(broadcast_dims(&dims, &sizes)?)?;
                return Ok(array.broadcast(shape).context("it cannot expand its input")?.to_shared());
            }
            "Gather" => {
                let (along, indices) = (axis(node.int("axis", 0)?, rank)?, self.constant(node, 1)?);
                let chosen = indices
                    .ints()
                    .into_iter()
                    .map(|index| axis(index, dims[along]).context("an index is out of range"));
                let chosen = chosen.collect::<Result<Vec<_>>>()?;
                dims.splice(along..=along, indices.values.shape().iter().copied());
                let dims = self.allowed(dims)?;
                return reshaped(&array.select(Axis(along), &chosen).into_shared(), &dims);
            }
            _ => return self.slice(node, array),
        }
        reshaped(array, &dims)
    }

    fn slice<T: Clone>(&self, node: &Node, array: &Array<T>) -> Result<Array<T>> {
        let (starts, ends) =
            self.list(node, "starts", 1)?.zip(self.list(node, "ends", 2)?).context("it lacks its starts or ends")?;
        let axes = distinct_axes(
            &self.list(node, "axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()),
            array.ndim(),
        )?;
        let steps = self.optional(node, 4)?.map_or_else(|| vec![1; starts.len()], |steps| steps.ints());
        ensure!(
            [ends.len(), axes.len(), steps.len()] == [starts.len(); 3] && !steps.contains(&0),
            "its ranges are malformed"
        );
        let mut array = array.clone();
        for (index, &axis) in axes.iter().enumerate() {
            let chosen = slice_indices(array.shape()[axis], starts[index], ends[index], steps[index]);
            array = array.select(Axis(axis), &chosen).into_shared();
        }
        Ok(array)
    }

    /// Blocks of channels are only a way to store an image, so a view ignores them.
    pub fn reorder(&self, node: &Node) -> Result<Signal> {
        let signal = self.signal(node, 0)?;
        let &[_, channels, _, _] = signal.dims() else { bail!("its input is not an image") };
        let is_input = node.operator() == "ReorderInput";
        if !is_input {
            node.require("channels", channels as i64)?;
        }
        if node.flag("channels_last")? {
            return signal.permuted(if is_input { &[0, 3, 1, 2] } else { &[0, 2, 3, 1] });
        }
        Ok(signal)
    }

    pub fn pad(&mut self, node: &Node) -> Result<Signal> {
        let signal = self.signal(node, 0)?;
        let pads = self.list(node, "pads", 1)?.context("it lacks its pads")?;
        let rank = signal.dims().len();
        let axes = self
            .optional(node, 3)?
            .map_or_else(|| Ok((0..rank).collect()), |axes| distinct_axes(&axes.ints(), rank))?;
        let fits = pads.len() == 2 * axes.len() && pads.iter().all(|&pad| (0..1 << 20).contains(&pad));
        ensure!(fits, "its pads are negative, or do not fit its input");
        let value =
            self.optional(node, 2)?.map_or(Ok(0.0), |fill| fill.scalar())? + f64::from(node.float("value", 0.0)?);
        let fill = match node.text("mode")?.unwrap_or("constant") {
            "constant" => Fill::Constant(value),
            "edge" => Fill::Edge,
            "reflect" => Fill::Reflect,
            mode => bail!("the mode `{mode}` is not supported"),
        };
        let mut amounts = vec![[0; 2]; rank];
        for (index, &axis) in axes.iter().enumerate() {
            amounts[axis] = [pads[index] as usize, pads[axes.len() + index] as usize];
        }
        self.network.pad(&signal, &amounts, fill)
    }

    /// By nearest neighbours, which only repeats or drops values.
    pub fn resize(&self, node: &Node) -> Result<Signal> {
        let mut signal = self.signal(node, 0)?;
        let mode = node.text("mode")?.unwrap_or("nearest");
        ensure!(mode == "nearest", "the operator {} is supported only in the mode `nearest`", node.operator());
        // These concern only the other modes.
        node.ignore(&["cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"]);
        let policy = node.text("keep_aspect_ratio_policy")?.unwrap_or("stretch");
        ensure!(policy == "stretch", "its `keep_aspect_ratio_policy` {policy} is not supported");
        let rank = signal.dims().len();
        let axes = node.ints("axes")?.map_or_else(|| Ok((0..rank).collect()), |axes| distinct_axes(&axes, rank))?;
        let is_old = node.is("Upsample") || self.outline.opset < 11;
        let scales = match node.attribute("scales", AttributeType::FLOATS)? {
            Some(scales) => scales.floats.clone(),
            None => {
                self.optional(node, if is_old { 1 } else { 2 })?.map_or(Ok(Vec::new()), |scales| scales.floats())?
            }
        };
        let sizes = self.optional(node, 3)?.map(|sizes| sizes.ints()).unwrap_or_default();
        ensure!(scales.len() + sizes.len() == axes.len(), "it needs a scale or a size for each axis");
        let (transform, rounding) = match is_old {
            true => ("asymmetric", "floor"),
            false => (
                node.text("coordinate_transformation_mode")?.unwrap_or("half_pixel"),
                node.text("nearest_mode")?.unwrap_or("round_prefer_floor"),
            ),
        };
        let round = rounding_rule(rounding)?;
        for (index, &axis) in axes.iter().enumerate() {
            let old = signal.dims()[axis];
            let (new, scale) = match (scales.get(index), sizes.get(index)) {
                (Some(&scale), None) => ((scale * old as f32) as usize, scale),
                // One image stands for a batch of the exported size.
                (None, Some(&size)) if axis == 0 && size == self.batch as i64 => (old, 1.0),
                (None, Some(&size)) => (usize::try_from(size).context("a size is negative")?, size as f32 / old as f32),
                _ => bail!("it has both scales and sizes"),
            };
            ensure!(scale >= 1.0 || !is_old, "it shrinks its input, which is supported from operator set 11");
            let position = source_position(transform, [old, new].map(|size| size as f32), scale)?;
            if scale != 1.0 {
                signal = signal.resized(axis, new, |index| round(position(index as f32)) as usize)?;
            }
        }
        Ok(signal)
    }

    pub fn split(&self, node: &Node) -> Result<Vec<Signal>> {
        let (signal, count) = (self.signal(node, 0)?, node.proto.output.len());
        let along = axis(node.int("axis", 0)?, signal.dims().len())?;
        node.require("num_outputs", count as i64)?;
        let sizes: Vec<_> = match self.list(node, "split", 1)? {
            Some(sizes) => sizes.into_iter().map(|size| size as usize).collect(),
            None => {
                let (size, part) = (signal.dims()[along], signal.dims()[along].div_ceil(count));
                (0..count).map(|index| part.min(size.saturating_sub(index * part))).collect()
            }
        };
        ensure!(sizes.len() == count, "it has {count} outputs for {} parts", sizes.len());
        signal.split(along, &sizes)
    }

    pub fn concat(&mut self, node: &Node<'a>) -> Result<Value<'a>> {
        let values = (0..node.proto.input.len()).map(|index| self.value(node, index)).collect::<Result<Vec<_>>>()?;
        if values.iter().any(|value| matches!(value, Value::Signal(_))) {
            let parts = (0..values.len()).map(|index| self.signal(node, index)).collect::<Result<Vec<_>>>()?;
            let quantizer = self.outline.only_reader(node).filter(|reader| reader.is("QuantizeLinear"));
            let output = quantizer.map(|quantizer| self.runtime_target(quantizer)).transpose()?;
            return self.joined(node, parts, output).map(Value::Signal);
        }
        let (mut parts, mut total) = (Vec::new(), 0);
        for value in &values {
            let part = self.resolve(value)?;
            total += part.values.len();
            self.reserve(total)?;
            parts.push(part);
        }
        let first = parts.first().context("it has no inputs")?;
        let rank = first.values.ndim();
        ensure!(parts.iter().all(|part| part.values.ndim() == rank), "its inputs differ in their number of axes");
        let views: Vec<_> = parts.iter().map(|part| part.values.view()).collect();
        let joined = ndarray::concatenate(Axis(axis(node.needed_int("axis")?, rank)?), &views);
        let values = joined.context("its inputs differ in shape")?.into_shared();
        Ok(Value::Constant(Constant { kind: first.kind, values }))
    }

    /// Quantizing the parts is the same as quantizing the whole, and keeps an integer model on codes.
    pub fn joined(&mut self, node: &Node, mut parts: Vec<Signal>, output: Option<Target>) -> Result<Signal> {
        if let Some(output) = output {
            parts = parts.iter().map(|part| self.network.codes(part, output.quantizer)).collect::<Result<_>>()?;
        }
        let rank = parts.first().context("it has no inputs")?.dims().len();
        self.network.concat(&parts, axis(node.needed_int("axis")?, rank)?)
    }
}

pub fn distinct_axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(list.len() <= rank.min(16), "it lists too many axes");
    let axes = list.iter().map(|&listed| axis(listed, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|index| !axes[..index].contains(&axes[index])), "it lists an axis twice");
    Ok(axes)
}

/// Resolves the 0 and -1 of a `Reshape`. One image stands for a batch of the exported size.
fn target_shape(dims: &[usize], mut target: Vec<i64>, allow_zero: bool, batch: usize) -> Result<Vec<usize>> {
    if dims.first() == Some(&1) && target.len() > 1 && target[0] == batch as i64 {
        target[0] = 1;
    }
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if !allow_zero => dims.get(axis).copied().unwrap_or(0),
        -1 => 1,
        _ => size as usize,
    };
    let mut shape: Vec<_> = target.iter().enumerate().map(size).collect();
    if let Some(free) = target.iter().position(|&size| size == -1) {
        shape[free] = dims.iter().product::<usize>() / tensor::count(&shape)?.max(1);
    }
    Ok(shape)
}

/// Where each new index lies among the old ones, in `f32` as ONNX Runtime computes it.
fn source_position(transform: &str, [old, new]: [f32; 2], scale: f32) -> Result<Box<dyn Fn(f32) -> f32>> {
    Ok(match transform {
        "pytorch_half_pixel" | "align_corners" if new <= 1.0 => Box::new(|_| 0.0),
        "asymmetric" => Box::new(move |index| index / scale),
        "half_pixel" | "pytorch_half_pixel" => Box::new(move |index| (index + 0.5) / scale - 0.5),
        "tf_half_pixel_for_nn" => Box::new(move |index| (index + 0.5) / scale),
        "align_corners" => Box::new(move |index| index * (old - 1.0) / (new - 1.0)),
        other => bail!("its `coordinate_transformation_mode` {other} is not supported"),
    })
}

fn rounding_rule(mode: &str) -> Result<fn(f32) -> f32> {
    Ok(match mode {
        "floor" => f32::floor,
        "ceil" => f32::ceil,
        "round_prefer_floor" => |position| (position - 0.5).ceil(),
        "round_prefer_ceil" => f32::round,
        other => bail!("its `nearest_mode` {other} is not supported"),
    })
}
