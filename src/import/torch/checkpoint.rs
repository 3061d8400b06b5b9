//! Finds the state dict in a file, and rebuilds its tensors.

use std::{collections::HashSet, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensors};

use super::{
    names::{is_within, join, last_part, some_of},
    pickled::{Module, attributes},
    state::{StateDict, weight_owner},
    storage::{Reference, Storages},
    tensor::{Packed, Quantization, Scaling, Tensor},
};
use crate::{
    graph::Precision,
    import::{
        format::Container,
        pickle::{Pickle, Value},
        tensor::Element,
    },
};

/// How deep dictionaries and modules may nest.
const DEEPEST: usize = 32;
/// The most dictionary entries that are looked at. Shared references can multiply them.
const MOST_VISITS: usize = 1 << 21;
const LONGEST_NAME: usize = 1024;
const MALFORMED: &str = "its description is malformed";

pub struct Checkpoint<'a> {
    pub state: StateDict<'a>,
    /// Given if a whole module was pickled.
    pub module: Option<Module>,
}

pub fn read<'a>(file: &'a [u8], container: Container, key: Option<&str>) -> Result<Checkpoint<'a>> {
    let key = key.unwrap_or_default();
    let (Checkpoint { state, module }, prefix) = match container {
        Container::Safetensors => (Checkpoint { state: read_safetensors(file)?, module: None }, key),
        Container::Zip => {
            let (pickle, storages) = Storages::of_zip(file)?;
            Reader::new(storages).read(Pickle::parse(&pickle)?.root(), key)?
        }
        Container::Legacy => {
            let (pickle, storages) = Storages::of_legacy(file)?;
            Reader::new(storages).read(pickle.root(), key)?
        }
    };
    let state = if prefix.is_empty() { state } else { state.narrow(prefix)? };
    ensure!(prefix.is_empty() || state.names().next().is_some(), "it holds no tensors under the key `{key}`");
    ensure!(state.weighted_layers().next().is_some(), "it holds no layer's weights");
    Ok(Checkpoint { state, module })
}

/// Reads a file in which `torch.save` wrote one tensor.
pub fn read_tensor(file: &[u8]) -> Result<Tensor<'_>> {
    let (pickle, storages) = Storages::of_zip(file)?;
    Reader::new(storages).rebuild(Pickle::parse(&pickle)?.root(), 0)
}

fn read_safetensors(file: &[u8]) -> Result<StateDict<'_>> {
    let damaged = "its safetensors header is damaged or claims too much, or the file is truncated";
    let archive = SafeTensors::deserialize(file).context(damaged)?;
    let mut views = archive.tensors();
    views.sort_by(|a, b| alphanumeric_sort::compare_str(&a.0, &b.0));
    let mut state = StateDict::default();
    for (name, view) in views {
        let element = match view.dtype() {
            Dtype::F64 => Element::F64,
            Dtype::F32 => Element::F32,
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::BF16,
            Dtype::I64 => Element::I64,
            Dtype::I32 => Element::I32,
            Dtype::I16 => Element::I16,
            Dtype::I8 => Element::I8,
            Dtype::U8 | Dtype::BOOL => Element::U8,
            other => bail!("the tensor `{name}` has the type {other:?}, which is not supported"),
        };
        let tensor = Tensor::new(element, view.shape().into(), Rc::new(view.data().into()), 0, None);
        let tensor = tensor.with_context(|| format!("the tensor `{name}`"))?;
        state.insert(name, tensor)?;
    }
    Ok(state)
}

struct Reader<'a> {
    storages: Storages<'a>,
    state: StateDict<'a>,
    visits: usize,
}

impl<'a> Reader<'a> {
    fn new(storages: Storages<'a>) -> Self {
        Self { storages, state: StateDict::default(), visits: 0 }
    }

    /// Returns what is left of the key too, which is a prefix of names inside the state dict.
    fn read<'k>(mut self, root: Value, key: &'k str) -> Result<(Checkpoint<'a>, &'k str)> {
        let mut found = Vec::new();
        self.search(root, "", 0, &mut HashSet::new(), &mut found)?;
        let paths: Vec<_> = found.iter().map(|(path, _)| path.as_str()).collect();
        let chosen: Vec<_> = found.iter().filter(|(path, _)| is_within(path, key) || is_within(key, path)).collect();
        let (path, value) = match chosen[..] {
            [only] => only,
            _ if found.is_empty() => bail!("it holds no state dict: save `model.state_dict()`"),
            [] => bail!("it has no state dict under the key `{key}`, only under {}", some_of(&paths)),
            _ => bail!("it holds several state dicts: set `key` to one of {}", some_of(&paths)),
        };
        self.collect(*value, "", 0)?;
        let rest = key.get(path.len()..).unwrap_or_default().trim_start_matches('.');
        let metadata = value.state().and_then(|state| state.get("_metadata"));
        for (module, entry) in metadata.map(|metadata| self.members(metadata, "", 0)).transpose()?.unwrap_or_default() {
            self.state.versions.extend(entry.get("version").and_then(Value::int).map(|version| (module, version)));
        }
        let child = |module, name| attributes(module)?.get("_modules")?.get(name);
        let module = rest.split_terminator('.').try_fold(*value, child).filter(|&module| attributes(module).is_some());
        let module = module.map(|module| Module::read(module, "")).transpose()?;
        Ok((Checkpoint { state: self.state, module }, rest))
    }

    /// Lists the state dicts and modules in an object, with the keys that lead to them.
    fn search<'p>(
        &mut self,
        value: Value<'p>,
        path: &str,
        depth: usize,
        seen: &mut HashSet<u32>,
        found: &mut Vec<(String, Value<'p>)>,
    ) -> Result<()> {
        if is_tensor(value) || !seen.insert(value.identity()) {
            return Ok(());
        }
        let mut members = self.members(value, path, depth)?;
        let is_weight = |(name, value): &(String, Value)| {
            weight_owner(name).is_some() && is_tensor(*value) || name.ends_with("_packed_params")
        };
        if attributes(value).is_some() || members.iter().any(is_weight) {
            found.push((path.into(), value));
            return Ok(());
        }
        let nested = value.items().enumerate().filter(|(_, item)| item.entries().len() > 0 || item.state().is_some());
        members.extend(nested.map(|(index, item)| (index.to_string(), item)));
        members
            .into_iter()
            .try_for_each(|(name, member)| self.search(member, &join(path, &name), depth + 1, seen, found))
    }

    /// A dictionary's entries whose keys are text or numbers.
    fn members<'p>(&mut self, value: Value<'p>, path: &str, depth: usize) -> Result<Vec<(String, Value<'p>)>> {
        ensure!(depth <= DEEPEST, "its objects nest deeper than the limit of {DEEPEST}");
        // Python 2 passes an OrderedDict's entries to its constructor.
        let pairs =
            value.call().filter(|&(name, _)| name == "collections.OrderedDict").and_then(|(_, all)| all.item(0));
        let pairs = pairs.into_iter().flat_map(Value::items).filter_map(|pair| pair.item(0).zip(pair.item(1)));
        let mut members = Vec::new();
        for (key, member) in pairs.chain(value.entries()) {
            let length = path.len() + key.text().map_or(0, str::len);
            self.visits += 4 + length / 8;
            ensure!(self.visits <= MOST_VISITS, "its dictionaries are too large to be a checkpoint's");
            if let Some(name) = key.text().map(String::from).or_else(|| key.int().map(|int| int.to_string())) {
                ensure!(length <= LONGEST_NAME, "a name is longer than the limit of {LONGEST_NAME} bytes");
                members.push((name, member));
            }
        }
        Ok(members)
    }

    /// Adds the tensors of a state dict or module, under the names that `state_dict()` gives them.
    fn collect(&mut self, value: Value, prefix: &str, depth: usize) -> Result<()> {
        let members = self.members(attributes(value).unwrap_or(value), prefix, depth)?;
        for (name, member) in members {
            let path = join(prefix, &name);
            match (attributes(value), name.as_str()) {
                (Some(_), "_parameters" | "_buffers" | "_modules") => self.collect(member, prefix, depth + 1)?,
                (Some(_), _) => {}
                (None, _) if attributes(member).is_some() => self.collect(member, &path, depth + 1)?,
                (None, _) if last_part(&name) == "_packed_params" => {
                    let layer = path.trim_end_matches("_packed_params").trim_end_matches("_packed_params.");
                    for (part, tensor) in ["weight", "bias"].into_iter().zip(member.items()) {
                        self.add(format!("{layer}{part}"), tensor)?;
                    }
                }
                (None, _) => self.add(path.replace("_packed_params.", ""), member)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: String, value: Value) -> Result<()> {
        if is_tensor(value) {
            let tensor = self.rebuild(value, 0).with_context(|| format!("the tensor `{name}`"))?;
            self.state.insert(name, tensor)?;
        }
        Ok(())
    }

    fn rebuild(&mut self, value: Value, depth: usize) -> Result<Tensor<'a>> {
        let (mut function, mut arguments) = value.call().filter(|_| depth < 4).context(MALFORMED)?;
        if function == "torch._tensor._rebuild_from_type_v2" {
            if let Some(class) = arguments.item(1).and_then(Value::global).filter(|class| class.starts_with("torchao."))
            {
                return self
                    .rebuild_packed(last_part(class), arguments, depth)
                    .with_context(|| format!("torchao's {}", last_part(class)));
            }
            let inner = arguments.item(0).and_then(Value::global).zip(arguments.item(2));
            (function, arguments) = inner.context(MALFORMED)?;
        }
        let argument = |index: usize| arguments.item(index).context(MALFORMED);
        match last_part(function) {
            "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter" => {
                return self.rebuild(argument(0)?, depth + 1);
            }
            "_rebuild_tensor" | "_rebuild_qtensor" => {}
            "_rebuild_tensor_v2" => {
                ensure!(arguments.item(6).is_none_or(|flags| flags.entries().len() == 0), "it is a negated view");
            }
            "_rebuild_sparse_tensor" => bail!("it is sparse: save it after `.to_dense()`"),
            _ => bail!("it is made by {function}, which is not supported"),
        }
        let sizes = |index: usize| argument(index)?.items().take(64).map(size).collect::<Result<Vec<_>>>();
        let Reference { key, element } = Reference::of(argument(0)?.persistent().context(MALFORMED)?)?;
        let mut tensor =
            Tensor::new(element, sizes(2)?, self.storages.get(key)?, size(argument(1)?)?, Some(sizes(3)?))?;
        if last_part(function) == "_rebuild_qtensor" {
            tensor.quantization = Some(self.quantization(argument(4)?, &tensor.shape, depth)?);
        }
        Ok(tensor)
    }

    /// Reads `(function, class, (class, type, ...), attributes)`.
    fn rebuild_packed(&mut self, class: &str, arguments: Value, depth: usize) -> Result<Tensor<'a>> {
        ensure!(
            ["Int8Tensor", "IntxUnpackedToInt8Tensor"].contains(&class),
            "it is not supported: quantize with Int8WeightOnlyConfig or IntxWeightOnlyConfig"
        );
        let attributes = arguments.item(3).context(MALFORMED)?;
        let attribute = |name: &str| attributes.get(name).filter(|value| !value.is_none());
        ensure!(
            ["act_quant_kwargs", "activation_quantization", "act_pre_scale"]
                .into_iter()
                .all(|name| attribute(name).is_none()),
            "it quantizes or scales its input too, as dynamic quantization does, and only weight-only tensors are supported"
        );
        let mut part = |name: &str| attribute(name).map(|value| self.rebuild(value, depth + 1)).transpose();
        let (mut codes, scales, zeros) =
            (part("qdata")?.context(MALFORMED)?, part("scale")?.context(MALFORMED)?, part("zero_point")?);
        let block =
            attribute("block_size").context(MALFORMED)?.items().take(64).map(size).collect::<Result<Vec<_>>>()?;
        let precision = match arguments.item(2).and_then(|inner| inner.item(1)?.global()) {
            Some("torch.float16") => Precision::Float16,
            Some("torch.bfloat16") => Precision::Bfloat16,
            _ => Precision::Float32,
        };
        let scaling =
            if class == "Int8Tensor" && block.last() == codes.shape.last() { Scaling::Sums } else { Scaling::Weights };
        codes.packed = Some(Rc::new(Packed { scales, zeros, block, precision, scaling }));
        Ok(codes)
    }

    /// Reads `(scheme, scale, zero point)`, or `(scheme, scales, zero points, axis)`.
    fn quantization(&mut self, parameters: Value, shape: &[usize], depth: usize) -> Result<Quantization> {
        let is_per_channel = match parameters.item(0).and_then(Value::global) {
            Some("torch.per_tensor_affine") => false,
            Some("torch.per_channel_affine") if parameters.item(3).and_then(Value::int) == Some(0) => true,
            _ => bail!("it is quantized neither as a whole nor by output channel"),
        };
        let count = if is_per_channel { shape.first().copied().unwrap_or(0) } else { 1 };
        self.visits += count / 8;
        ensure!(self.visits <= MOST_VISITS, "it has too many channels");
        let mut numbers = |index: usize| {
            let numbers = match parameters.item(index) {
                Some(value) if is_tensor(value) => {
                    let tensor = self.rebuild(value, depth + 1)?;
                    if tensor.len() == count { tensor.doubles()? } else { Vec::new() }
                }
                Some(value) => value.float().into_iter().chain(value.items().filter_map(Value::float)).collect(),
                None => Vec::new(),
            };
            ensure!(count > 0 && numbers.len() == count, "its scales and zero points do not match its shape");
            Ok(numbers)
        };
        let scales = numbers(1)?.into_iter().map(|scale| scale as f32).collect();
        let zeros: Vec<_> = numbers(2)?.into_iter().map(|zero| zero as i32).collect();
        ensure!(zeros.iter().all(|zero| (-128..=255).contains(zero)), "a zero point does not fit 8 bits");
        Ok(Quantization { scales, zeros, is_per_channel })
    }
}

fn size(value: Value) -> Result<usize> {
    value.int().and_then(|int| usize::try_from(int).ok()).context(MALFORMED)
}

fn is_tensor(value: Value) -> bool {
    let makes_tensor =
        |name: &str| name.starts_with("torch") && name.contains("._rebuild_") || name.ends_with(".Parameter");
    value.call().is_some_and(|(name, _)| makes_tensor(name))
}
