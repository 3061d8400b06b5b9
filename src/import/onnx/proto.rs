//! Decodes the file and its tensors.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};
use ndarray::ArrayD;
use rten_onnx::onnx::{DataLocation, DataType, ModelProto, TensorProto};
use sha2::{Digest, Sha256};

use super::value::Constant;
use crate::import::{
    spec::LARGEST_FILE,
    tensor::{self, Element},
};

const DAMAGED: &str = "it starts like an ONNX file, but is truncated or damaged";

pub fn parse(bytes: &[u8]) -> Result<ModelProto> {
    check(bytes, Message::Model, 0, &mut 0)?;
    ModelProto::parse_buf(bytes).context(DAMAGED)
}

/// The messages that the decoder enters.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    Sequence,
    TensorType,
    Shape,
    Leaf,
}

/// The decoder trusts every length and recurses without a limit, so both are checked first.
fn check(mut bytes: &[u8], message: Message, depth: usize, messages: &mut usize) -> Result<()> {
    const DEEPEST: usize = 16;
    const MOST_MESSAGES: usize = 1 << 20;
    ensure!(depth <= DEEPEST, "its messages nest deeper than the limit of {DEEPEST}");
    while !bytes.is_empty() {
        let tag = varint(&mut bytes).context(DAMAGED)?;
        let length = match tag & 7 {
            0 => varint(&mut bytes).map(|_| 0),
            1 => Some(8),
            2 => varint(&mut bytes),
            5 => Some(4),
            _ => None,
        };
        let field = length.and_then(|length| bytes.split_off(..length as usize)).context(DAMAGED)?;
        if tag & 7 != 2 {
            continue;
        }
        *messages += 1;
        ensure!(*messages <= MOST_MESSAGES, "it has more than the limit of {MOST_MESSAGES} fields");
        let inner = match (message, tag >> 3) {
            (Message::Model, 7) | (Message::Attribute, 6) => Message::Graph,
            (Message::Graph, 1) => Message::Node,
            (Message::Node, 5) => Message::Attribute,
            (Message::Graph | Message::Attribute, 5) => Message::Tensor,
            (Message::Graph, 11..=13) => Message::ValueInfo,
            (Message::ValueInfo, 2) | (Message::Sequence, 1) => Message::Type,
            (Message::Type, 1) => Message::TensorType,
            (Message::Type, 4) => Message::Sequence,
            (Message::TensorType, 2) => Message::Shape,
            (Message::Model, 8 | 14) | (Message::Tensor, 13) | (Message::Shape, 1) => Message::Leaf,
            _ => continue,
        };
        check(field, inner, depth + 1, messages)?;
    }
    Ok(())
}

pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// Decodes tensors, and keeps the files of external data that they need.
pub struct Tensors<'a> {
    folder: &'a Path,
    files: RefCell<BTreeMap<String, Rc<Vec<u8>>>>,
    external_bytes: Cell<usize>,
}

impl<'a> Tensors<'a> {
    pub fn beside(model: &'a Path) -> Self {
        let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Self { folder, files: RefCell::default(), external_bytes: Cell::new(0) }
    }

    pub fn external_bytes(&self) -> usize {
        self.external_bytes.get()
    }

    pub fn external_files(&self) -> Vec<PathBuf> {
        self.files.borrow().keys().map(|location| self.folder.join(location)).collect()
    }

    /// The hash of each external file that was read.
    pub fn external_hashes(&self) -> String {
        self.files.borrow().values().map(|bytes| hex::encode(Sha256::digest(&bytes[..]))).collect()
    }

    pub fn decode(&self, tensor: &TensorProto) -> Result<Constant> {
        self.decode_unnamed(tensor)
            .with_context(|| format!("the tensor `{}`", tensor.name.as_deref().unwrap_or_default()))
    }

    fn decode_unnamed(&self, tensor: &TensorProto) -> Result<Constant> {
        let shape: Vec<_> = tensor.dims.iter().map(|&size| size as usize).collect();
        let (count, kind) = (tensor::count(&shape)?, tensor.data_type.unwrap_or(DataType(0)));
        let element = element(kind)?;
        let is_packed = matches!(kind, DataType::INT4 | DataType::UINT4);
        let size = if is_packed { count.div_ceil(2) } else { count * element.size() };
        let from_bytes = |bytes: &[u8]| {
            ensure!(bytes.len() == size, "its shape {shape:?} needs {size} bytes, but it has {}", bytes.len());
            element.doubles(bytes)
        };
        let mut values = match (&tensor.raw_data, element) {
            _ if tensor.data_location == Some(DataLocation::EXTERNAL) => self.external(tensor, size, from_bytes)?,
            (Some(raw), _) if !raw.borrow().is_empty() => from_bytes(&raw.borrow())?,
            (_, Element::F32) => tensor.float_data.iter().map(|&value| value.into()).collect(),
            (_, Element::F64) => tensor.double_data.clone(),
            (_, Element::I64) => tensor.int64_data.iter().map(|&value| value as f64).collect(),
            _ => {
                let low_bytes = |value: &i32| value.to_le_bytes().into_iter().take(element.size());
                from_bytes(&tensor.int32_data.iter().flat_map(low_bytes).collect::<Vec<_>>())?
            }
        };
        if is_packed {
            let sign = if kind == DataType::INT4 { 8 } else { 0 };
            let halves = values.iter().flat_map(|&byte| [byte as i32 & 15, byte as i32 >> 4]);
            values = halves.take(count).map(|half| f64::from((half ^ sign) - sign)).collect();
        }
        ensure!(values.len() == count, "its shape {shape:?} needs {count} values, but it has {}", values.len());
        ensure!(!values.iter().fold(false, |any, value| any | value.is_nan()), "it holds NaN");
        Ok(Constant { kind, values: ArrayD::from_shape_vec(shape, values)?.into_shared() })
    }

    fn external<T>(&self, tensor: &TensorProto, size: usize, read: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let entry = |key: &str| external_entry(tensor, key);
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), str::parse).with_context(|| format!("its {key}"))
        };
        let location = entry("location").context("it does not say where its external data is")?;
        let file = self.file(location).with_context(|| format!("its external data {location}"))?;
        let (offset, length) = (number("offset", 0)?, number("length", size)?);
        let bytes = file.get(offset..).and_then(|rest| rest.get(..length));
        read(bytes.with_context(|| format!("its external data {location} is truncated"))?)
    }

    pub fn file(&self, location: &str) -> Result<Rc<Vec<u8>>> {
        const OUTSIDE: &str = "it lies outside the model's folder, where all external data must be";
        const MOST_FILES: usize = 1 << 12;
        if let Some(bytes) = self.files.borrow().get(location) {
            return Ok(bytes.clone());
        }
        ensure!(self.files.borrow().len() < MOST_FILES, "there are more than the limit of {MOST_FILES} such files");
        ensure!(
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            OUTSIDE
        );
        let path = self.folder.join(location).canonicalize().context("cannot open it; keep it beside the model")?;
        ensure!(path.starts_with(self.folder.canonicalize()?), OUTSIDE);
        ensure!(path.is_file(), "it is not a regular file");
        let bytes = Rc::new(crate::file::read(&path, LARGEST_FILE - self.external_bytes())?);
        self.external_bytes.update(|total| total + bytes.len());
        self.files.borrow_mut().insert(location.into(), bytes.clone());
        Ok(bytes)
    }
}

/// Codes of 4 bits come two to a byte.
pub fn element(kind: DataType) -> Result<Element> {
    Ok(match kind {
        DataType::FLOAT => Element::F32,
        DataType::DOUBLE => Element::F64,
        DataType::FLOAT16 => Element::F16,
        DataType::BFLOAT16 => Element::BF16,
        DataType::INT64 => Element::I64,
        DataType::INT32 => Element::I32,
        DataType::INT16 => Element::I16,
        DataType::UINT16 => Element::U16,
        DataType::INT8 => Element::I8,
        DataType::UINT8 | DataType::BOOL | DataType::INT4 | DataType::UINT4 => Element::U8,
        _ => bail!("its type {kind} is not supported"),
    })
}

pub fn external_entry<'t>(tensor: &'t TensorProto, key: &str) -> Option<&'t str> {
    tensor.external_data.iter().rfind(|entry| entry.key.as_deref() == Some(key))?.value.as_deref()
}
