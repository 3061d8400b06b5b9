//! The JSON in which `torch.export.save` writes a graph and lists its tensors.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::import::{archive::Archive, tensor::Element};

/// The most bytes in one JSON entry.
const LARGEST_JSON: usize = 64 << 20;

pub fn read<T: DeserializeOwned>(archive: &mut Archive, name: &str) -> Result<T> {
    let bytes = archive.entry(name)?;
    ensure!(bytes.len() <= LARGEST_JSON, "{name} is larger than the limit of {} MiB", LARGEST_JSON >> 20);
    serde_json::from_slice(&bytes).with_context(|| format!("{name} is malformed"))
}

#[derive(Deserialize)]
pub struct Exported {
    pub graph_module: GraphModule,
    pub schema_version: Version,
}

#[derive(Deserialize)]
pub struct Version {
    pub major: u32,
}

#[derive(Deserialize)]
pub struct GraphModule {
    pub graph: Graph,
    pub signature: Signature,
}

#[derive(Deserialize)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub tensor_values: HashMap<String, TensorMeta>,
    #[serde(default)]
    pub sym_int_values: HashMap<String, Size>,
}

/// Each entry has one key, which says what kind of input or output it is.
#[derive(Deserialize)]
pub struct Signature {
    pub input_specs: Vec<HashMap<String, Value>>,
    pub output_specs: Vec<HashMap<String, Value>>,
}

#[derive(Deserialize)]
pub struct Node {
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
}

impl Node {
    /// `conv2d` for `torch.ops.aten.conv2d.default`, and also for an overload that works in place or
    /// copies. An operator from outside ATen keeps the name of its library.
    pub fn operator(&self) -> &str {
        let name = self.overloaded().trim_end_matches('_');
        name.strip_suffix("_copy").filter(|&name| name != "_to").unwrap_or(name)
    }

    pub fn is_in_place(&self) -> bool {
        self.overloaded().ends_with('_')
    }

    fn overloaded(&self) -> &str {
        let name = self.target.strip_prefix("torch.ops.").unwrap_or(&self.target);
        let name =
            if name.matches('.').count() > 1 { name.rsplit_once('.').map_or(name, |(name, _)| name) } else { name };
        name.strip_prefix("aten.").unwrap_or(name)
    }

    /// The names of the tensors that it reads, in the order of its arguments.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().flat_map(|input| input.arg.tensors())
    }

    pub fn writes(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().flat_map(Argument::tensors)
    }

    pub fn describe(&self) -> String {
        format!("at the operator {} of `{}`", self.overloaded(), self.writes().next().unwrap_or_default())
    }
}

#[derive(Deserialize)]
pub struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

/// An object whose one key gives the type, such as `{"as_ints": [1, 1]}`.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Argument(pub Value);

impl Argument {
    pub fn tensors(&self) -> Vec<&str> {
        let lists =
            ["as_tensors", "as_optional_tensors"].into_iter().filter_map(|key| self.0[key].as_array()).flatten();
        let tensors = lists.map(|item| item.get("as_tensor").unwrap_or(item)).chain(self.0.get("as_tensor"));
        tensors.filter_map(|tensor| tensor["name"].as_str()).collect()
    }
}

#[derive(Deserialize)]
pub struct TensorMeta {
    dtype: u32,
    sizes: Vec<Size>,
    strides: Vec<Size>,
    storage_offset: Size,
}

impl TensorMeta {
    pub fn element(&self) -> Result<Element> {
        Ok(match self.dtype {
            1 | 12 => Element::U8,
            2 => Element::I8,
            3 => Element::I16,
            4 => Element::I32,
            5 => Element::I64,
            6 => Element::F16,
            7 => Element::F32,
            8 => Element::F64,
            13 => Element::BF16,
            other => bail!("its type, number {other} in PyTorch's list, is not supported"),
        })
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.sizes.iter().map(Size::get).collect()
    }

    /// The offset and the strides, in values.
    pub fn layout(&self) -> Result<(usize, Vec<usize>)> {
        Ok((self.storage_offset.get()?, self.strides.iter().map(Size::get).collect::<Result<_>>()?))
    }
}

/// A dynamic size has the one that the example input gave it.
#[derive(Deserialize)]
pub enum Size {
    #[serde(rename = "as_int")]
    Fixed(i64),
    #[serde(rename = "as_expr")]
    Dynamic { hint: Option<Box<Size>> },
}

impl Size {
    pub fn get(&self) -> Result<usize> {
        match self {
            Self::Fixed(size) => usize::try_from(*size).context("a size is negative"),
            Self::Dynamic { hint } => hint.as_ref().context("a size depends on the data")?.get(),
        }
    }
}

/// Where the weights, or the constants, are stored.
#[derive(Deserialize)]
pub struct Payloads {
    pub config: HashMap<String, Payload>,
}

#[derive(Deserialize)]
pub struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}
