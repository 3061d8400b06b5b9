//! The file as Protocol Buffers lay it out: where each tensor's bytes are, and what names external data.

use std::collections::HashMap;

use rten_onnx::onnx::{DataLocation, DataType, TensorProto};

use super::proto::{element, external_entry, varint};
use crate::import::{
    stored::{Encoding, Place, offset_in},
    tensor::Element,
};

// The numbers of fields in `onnx.proto`.
const MODEL_GRAPH: u64 = 7;
const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const NODE_OUTPUT: u64 = 2;
const NODE_ATTRIBUTE: u64 = 5;
const ATTRIBUTE_TENSOR: u64 = 5;
const TENSOR_NAME: u64 = 8;
const TENSOR_EXTERNAL_DATA: u64 = 13;
const ENTRY_KEY: u64 = 1;
const ENTRY_VALUE: u64 = 2;
const TENSOR_FLOAT_DATA: u64 = 4;
const TENSOR_INT32_DATA: u64 = 5;
const TENSOR_RAW_DATA: u64 = 9;

const LENGTH_DELIMITED: u64 = 2;

struct Field<'a> {
    tag: u64,
    /// With its tag and length.
    whole: &'a [u8],
    contents: &'a [u8],
}

/// Ends early in a damaged message, which parsing has refused before.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let start = message;
        let tag = varint(&mut message)?;
        let length = match tag & 7 {
            0 => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
            1 => 8,
            LENGTH_DELIMITED => varint(&mut message)? as usize,
            _ => 4,
        };
        let contents = message.split_off(..length)?;
        Some(Field { tag, whole: &start[..start.len() - message.len()], contents })
    })
}

/// The contents of each field with this number.
fn numbered(message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).filter(move |field| field.tag >> 3 == number).map(|field| field.contents)
}

/// Finds stored tensors in the file's bytes.
pub struct Locator<'a> {
    pub file: &'a [u8],
    messages: HashMap<&'a [u8], &'a [u8]>,
}

impl<'a> Locator<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, messages: tensors(file) }
    }

    pub fn place(&self, name: &str, tensor: &TensorProto) -> Option<Place> {
        let shape: Vec<_> = tensor.dims.iter().map(|&size| size as usize).collect();
        let encoding = match tensor.data_type? {
            kind @ (DataType::INT4 | DataType::UINT4) => Encoding::Bits { width: 4, is_signed: kind == DataType::INT4 },
            kind => Encoding::Plain(element(kind).ok()?),
        };
        if tensor.data_location == Some(DataLocation::EXTERNAL) {
            let offset = external_entry(tensor, "offset").map_or(Ok(0), str::parse).ok()?;
            let external = Some(external_entry(tensor, "location")?.into());
            return Some(Place { external, ..Place::new(offset, encoding, &shape) });
        }
        let message = *self.messages.get(name.as_bytes())?;
        let only = |number| {
            let found: Vec<_> = numbered(message, number).take(2).collect();
            found.first().copied().filter(|bytes| found.len() == 1 && !bytes.is_empty())
        };
        let (bytes, encoding) = match (only(TENSOR_RAW_DATA), encoding) {
            (Some(raw), _) => (raw, encoding),
            (None, Encoding::Plain(Element::F32)) => (only(TENSOR_FLOAT_DATA)?, encoding),
            (None, Encoding::Plain(Element::I8 | Element::U8)) if shape.iter().all(|&size| size == 1) => {
                only(TENSOR_INT32_DATA).map(|bytes| (bytes, Encoding::Varint { length: bytes.len() }))?
            }
            _ => return None,
        };
        Some(Place::new(offset_in(self.file, bytes)?, encoding, &shape))
    }
}

/// The message of each initializer and of each node's tensor, by the name that the graph gives it.
fn tensors(file: &[u8]) -> HashMap<&[u8], &[u8]> {
    let mut tensors = HashMap::new();
    for graph in numbered(file, MODEL_GRAPH) {
        for tensor in numbered(graph, GRAPH_INITIALIZER) {
            tensors.extend(numbered(tensor, TENSOR_NAME).last().map(|name| (name, tensor)));
        }
        for node in numbered(graph, GRAPH_NODE) {
            let mut held = numbered(node, NODE_ATTRIBUTE).flat_map(|attribute| numbered(attribute, ATTRIBUTE_TENSOR));
            tensors.extend(numbered(node, NODE_OUTPUT).next().zip(held.next()));
        }
    }
    tensors
}

/// The file with each mention of a file of external data passed through `rename`, and all else as it is.
pub fn with_data_renamed(file: &[u8], mut rename: impl FnMut(&str) -> String) -> Vec<u8> {
    let of_initializers = [MODEL_GRAPH, GRAPH_INITIALIZER, TENSOR_EXTERNAL_DATA];
    let of_nodes = [MODEL_GRAPH, GRAPH_NODE, NODE_ATTRIBUTE, ATTRIBUTE_TENSOR, TENSOR_EXTERNAL_DATA];
    let mut change = |entry: &[u8]| match numbered(entry, ENTRY_KEY).last() {
        Some(b"location") => {
            rewritten(entry, &[ENTRY_VALUE], &mut |name| rename(&String::from_utf8_lossy(name)).into_bytes())
        }
        _ => entry.into(),
    };
    rewritten(&rewritten(file, &of_initializers, &mut change), &of_nodes, &mut change)
}

/// Changes the contents of the fields at the end of a path of field numbers.
fn rewritten(message: &[u8], path: &[u64], change: &mut dyn FnMut(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let [number, deeper @ ..] = path else { return change(message) };
    let mut result = Vec::with_capacity(message.len());
    for field in fields(message) {
        let is_on_path = field.tag == number << 3 | LENGTH_DELIMITED;
        match is_on_path.then(|| rewritten(field.contents, deeper, change)).filter(|new| new != field.contents) {
            Some(contents) => {
                [field.tag, contents.len() as u64].into_iter().for_each(|number| push_varint(&mut result, number));
                result.extend(contents);
            }
            None => result.extend(field.whole),
        }
    }
    result
}

fn push_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
