//! The two containers of `torch.save`: a pickle, and the storages that it refers to.

use std::{borrow::Cow, collections::HashMap, rc::Rc};

use anyhow::{Context, Result, bail, ensure};

use crate::import::{
    archive::Archive,
    pickle::{Pickle, Value},
    tensor::Element,
};

pub type Bytes<'a> = Rc<Cow<'a, [u8]>>;

const TORCHSCRIPT: &str = "it is a TorchScript archive, whose code is never run. In Python, save the state dict of the \
    module that was scripted or traced:\n    torch.save(model.state_dict(), \"model.pth\")\nor, if only this file is \
    left, export it:\n    torch.onnx.export(torch.jit.load(\"model.pt\"), torch.zeros(1, 3, 32, 32), \"model.onnx\", \
    dynamo=False)";

/// Storages by their key in the pickle.
#[derive(Default)]
pub struct Storages<'a> {
    known: HashMap<String, Bytes<'a>>,
    archive: Option<Archive<'a>>,
}

impl<'a> Storages<'a> {
    /// Returns the bytes of the pickle too.
    pub fn of_zip(file: &'a [u8]) -> Result<(Cow<'a, [u8]>, Self)> {
        let mut archive = Archive::open(file, "data.pkl")?;
        ensure!(!archive.has("constants.pkl"), TORCHSCRIPT);
        Ok((archive.entry("data.pkl")?, Self { known: HashMap::new(), archive: Some(archive) }))
    }

    /// Five pickles, of which the fourth is the object and the fifth lists the storages that follow.
    pub fn of_legacy(file: &'a [u8]) -> Result<(Pickle<'a>, Self)> {
        const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];
        ensure!(
            file.windows(MAGIC.len()).take(16).any(|window| window == MAGIC),
            "it is a Python pickle, but not one that `torch.save` wrote"
        );
        let system = Pickle::parse(Pickle::parse(Pickle::parse(file)?.rest())?.rest())?;
        let is_little_endian = system.root().get("little_endian").and_then(Value::int) == Some(1);
        ensure!(is_little_endian, "it was not saved on a little-endian machine");
        let object = Pickle::parse(system.rest())?;
        let keys = Pickle::parse(object.rest())?;
        let references = object.persistent_ids().filter_map(|id| Reference::of(id).ok());
        let elements: HashMap<_, _> = references.map(|reference| (reference.key, reference.element)).collect();
        let (mut rest, mut storages) = (keys.rest(), Self::default());
        for key in keys.root().items() {
            let key = key.text().context("a storage has no name")?;
            let element = elements.get(key).with_context(|| format!("the storage {key} has an unsupported type"))?;
            let bytes = rest.split_first_chunk().and_then(|(&count, after)| {
                after.split_at_checked(usize::from_le_bytes(count).checked_mul(element.size())?)
            });
            let storage;
            (storage, rest) = bytes.context("a storage claims more bytes than there are, so the file is truncated")?;
            storages.known.insert(key.into(), Rc::new(storage.into()));
        }
        drop(elements);
        Ok((object, storages))
    }

    pub fn get(&mut self, key: &str) -> Result<Bytes<'a>> {
        if let (false, Some(archive)) = (self.known.contains_key(key), &mut self.archive) {
            self.known.insert(key.into(), Rc::new(archive.entry(&format!("data/{key}"))?));
        }
        self.known.get(key).cloned().with_context(|| format!("the storage {key} is missing"))
    }
}

/// How the pickle names a storage.
pub struct Reference<'p> {
    pub key: &'p str,
    pub element: Element,
}

impl<'p> Reference<'p> {
    /// Reads `("storage", class, key, device, length)`.
    pub fn of(id: Value<'p>) -> Result<Self> {
        let parts = id.item(1).and_then(Value::global).zip(id.item(2).and_then(Value::text));
        let (class, key) = parts.context("its storage is malformed")?;
        ensure!(id.item(5).is_none_or(Value::is_none), "its storage is a view, as PyTorch wrote before 0.4");
        let element = match class.rsplit('.').next().unwrap_or_default() {
            "DoubleStorage" => Element::F64,
            "FloatStorage" => Element::F32,
            "HalfStorage" => Element::F16,
            "BFloat16Storage" => Element::BF16,
            "LongStorage" => Element::I64,
            "IntStorage" | "QInt32Storage" => Element::I32,
            "ShortStorage" => Element::I16,
            "CharStorage" | "QInt8Storage" => Element::I8,
            "ByteStorage" | "BoolStorage" | "QUInt8Storage" => Element::U8,
            _ => bail!("its type {class} is not supported"),
        };
        Ok(Self { key, element })
    }
}
