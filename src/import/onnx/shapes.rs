//! The operators that make constants or move values. On a signal they only change its view.

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayD, Axis, Slice};
use rten_onnx::onnx::{AttributeType, DataType};

use super::{
    lowering::Lowering,
    node::{Node, axis},
    value::{Array, Constant, Form, Signal, Value, ZERO, is_float, reshaped},
};
use crate::{graph::Op, import::tensor};

impl<'a> Lowering<'a> {
    pub fn literal(&self, node: &Node<'a>) -> Result<Value<'a>> {
        if let Some(tensor) = node.attribute("value", AttributeType::TENSOR)?.and_then(|value| value.t.as_ref()) {
            return Ok(Value::Stored(tensor));
        }
        let scalar = |kind, value: f64| Constant { kind, values: Array::from_elem(&[][..], value) };
        Ok(Value::Constant(if let Some(ints) = node.ints("value_ints")? {
            Constant::vector(DataType::INT64, ints.iter().map(|&int| int as f64))
        } else if let Some(floats) = node.attribute("value_floats", AttributeType::FLOATS)? {
            Constant::vector(DataType::FLOAT, floats.floats.iter().map(|&float| float.into()))
        } else if let Some(int) = node.optional_int("value_int")? {
            scalar(DataType::INT64, int as f64)
        } else {
            let float =
                node.attribute("value_float", AttributeType::FLOAT)?.context("its kind of value is not supported")?;
            scalar(DataType::FLOAT, float.f.unwrap_or(0.0).into())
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

    /// A float model means real arithmetic, so a cast between float types does nothing to a signal.
    pub fn cast(&self, node: &Node) -> Result<Value<'a>> {
        node.ignore(&["saturate"]);
        let to = DataType(node.needed_int("to")? as i32);
        match self.value(node, 0)? {
            Value::Signal(signal) => {
                let changes_nothing = match signal.form {
                    Form::Codes { kind, .. } => kind == to,
                    _ => is_float(to),
                };
                ensure!(changes_nothing, "casting an activation to {to} is not supported");
                Ok(Value::Signal(signal))
            }
            constant => Ok(Value::Constant(Constant::rounded(to, self.resolve(&constant)?.values.into_owned())?)),
        }
    }

    pub fn rearrange(&mut self, node: &Node) -> Result<Value<'a>> {
        Ok(match self.value(node, 0)? {
            Value::Signal(signal) => {
                let mut form = signal.form;
                // ONNX Runtime carries a quantizer across the others.
                if let (Form::Dequantized { is_direct, .. }, "Flatten" | "Gather" | "Expand") =
                    (&mut form, node.operator())
                {
                    *is_direct = false;
                }
                Value::Signal(Signal {
                    node: signal.node,
                    view: self.rearranged(node, &signal.view, self.batch)?,
                    form,
                })
            }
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
            "Reshape" => dims = target_shape(&dims, self.constant(node, 1)?.ints(), node.flag("allowzero")?, batch)?,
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
                let shape = self.broadcast_shape(&dims, &sizes)?;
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
        let mut signal = self.signal(node, 0)?;
        let &[_, channels, _, _] = signal.dims() else { bail!("its input is not an image") };
        let is_input = node.operator() == "ReorderInput";
        if !is_input {
            node.require("channels", channels as i64)?;
        }
        if node.flag("channels_last")? {
            signal.view = signal.view.permuted_axes(if is_input { &[0, 3, 1, 2][..] } else { &[0, 2, 3, 1] });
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
        let fill =
            self.optional(node, 2)?.map_or(Ok(0.0), |fill| fill.scalar())? + f64::from(node.float("value", 0.0)?);
        let mode = node.text("mode")?.unwrap_or("constant");
        if pads.iter().all(|&pad| pad == 0) {
            return Ok(signal);
        }
        ensure!(fill == 0.0, "padding with {fill} is not supported");
        self.ensure_padding_stays(node, &signal)?;
        let mut signal = self.reals(&signal)?;
        for (index, &axis) in axes.iter().enumerate() {
            let (size, before) = (signal.dims()[axis] as i64, pads[index]);
            let mut dims = signal.dims().to_vec();
            dims[axis] += (before + pads[axes.len() + index]) as usize;
            let dims = self.allowed(dims)?;
            let places = (0..dims[axis] as i64).map(|place| place - before);
            let sources: Vec<_> = match mode {
                "constant" => {
                    let mut padded = ArrayD::from_elem(dims, ZERO);
                    padded
                        .slice_axis_mut(Axis(axis), Slice::from(before as usize..(before + size) as usize))
                        .assign(&signal.view);
                    signal.view = padded.into_shared();
                    continue;
                }
                "edge" => places.map(|place| place.min(size - 1).max(0) as usize).collect(),
                "reflect" if before.max(pads[axes.len() + index]) >= size => {
                    bail!("it pads by more than it can reflect")
                }
                "reflect" => places.map(|place| (size - 1 - (size - 1 - place.abs()).abs()) as usize).collect(),
                _ => bail!("the mode `{mode}` is not supported"),
            };
            ensure!(size > 0, "its input is empty");
            signal.view = signal.view.select(Axis(axis), &sources).into_shared();
        }
        Ok(signal)
    }

    pub fn concat(&mut self, node: &Node) -> Result<Value<'a>> {
        let values = (0..node.proto.input.len()).map(|index| self.value(node, index)).collect::<Result<Vec<_>>>()?;
        if values.iter().any(|value| matches!(value, Value::Signal(_))) {
            let signals = (0..values.len()).map(|index| self.signal(node, index)).collect::<Result<Vec<_>>>()?;
            return self.join(node, &signals).map(Value::Signal);
        }
        let (mut parts, mut total) = (Vec::new(), 0);
        for value in &values {
            let part = self.resolve(value)?;
            total += part.values.len();
            self.reserve(total)?;
            parts.push(part);
        }
        let kind = parts.first().context("it has no inputs")?.kind;
        let values = self.concatenated(node, parts.into_iter().map(|part| part.values).collect())?;
        Ok(Value::Constant(Constant { kind, values }))
    }

    /// Concatenates signals by adding them, each among zeros where the others go.
    pub fn join(&mut self, node: &Node, signals: &[Signal]) -> Result<Signal> {
        self.reserve(signals.iter().map(|signal| signal.view.len()).sum::<usize>().saturating_mul(signals.len()))?;
        let mut sum = None;
        for (index, signal) in signals.iter().enumerate() {
            let place = |(other, part): (usize, &Signal)| {
                if other == index { part.view.clone() } else { Array::from_elem(part.dims(), ZERO) }
            };
            let view = self.concatenated(node, signals.iter().enumerate().map(place).collect())?;
            let part = Signal { view, ..self.reals(signal)? };
            sum = Some(match sum {
                Some(sum) => self.zip(&sum, &part, "concat", Op::Add, Form::Real)?,
                None => part,
            });
        }
        sum.context("it has no inputs")
    }

    fn concatenated<T: Clone>(&self, node: &Node, parts: Vec<Array<T>>) -> Result<Array<T>> {
        let rank = parts[0].ndim();
        ensure!(parts.iter().all(|part| part.ndim() == rank), "its inputs differ in their number of axes");
        let views: Vec<_> = parts.iter().map(|part| part.view()).collect();
        let joined = ndarray::concatenate(Axis(axis(node.needed_int("axis")?, rank)?), &views);
        Ok(joined.context("its inputs differ in shape")?.into_shared())
    }

    pub fn broadcast_shape(&self, a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
        let size = |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
        let sizes = (0..a.len().max(b.len())).rev().map(|from_end| match (size(a, from_end), size(b, from_end)) {
            (1, size) | (size, 1) => Ok(size),
            (first, second) if first == second => Ok(first),
            _ => bail!("the shapes {a:?} and {b:?} do not broadcast"),
        });
        self.allowed(sizes.collect::<Result<_>>()?)
    }

    fn allowed(&self, shape: Vec<usize>) -> Result<Vec<usize>> {
        self.reserve(tensor::count(&shape)?)?;
        Ok(shape)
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

/// The indices of `start:end:step`, which is not 0.
fn slice_indices(size: usize, start: i64, end: i64, step: i64) -> Vec<usize> {
    let (size, stride) = (size as i64, step.unsigned_abs() as usize);
    let [start, end] = [start, end].map(|index| if index < 0 { index + size } else { index });
    match step > 0 {
        true => (start.max(0)..end.min(size)).step_by(stride).map(|index| index as usize).collect(),
        false => (end.clamp(-1, size) + 1..=start.max(0).min(size - 1))
            .rev()
            .step_by(stride)
            .map(|index| index as usize)
            .collect(),
    }
}
