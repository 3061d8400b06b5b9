//! Reads a Python pickle as plain data. It calls nothing that the pickle names.
//!
//! Objects lie side by side in one list and refer to each other by index. So a memo reference costs
//! one word, however large its object, and neither parsing nor dropping recurses. Code that walks
//! the result must bound its own depth, since objects can form cycles.

use std::{borrow::Cow, collections::HashMap};

use anyhow::{Context, Result, bail, ensure};

/// The most instructions in one pickle.
const MOST_INSTRUCTIONS: usize = 1 << 21;

type Id = u32;

enum Object<'a> {
    None,
    /// Also a boolean.
    Int(i64),
    Float(f64),
    /// Python 3's text.
    Text(&'a str),
    /// Python 3's bytes, or Python 2's string.
    Bytes(&'a [u8]),
    /// `module.name`.
    Global(Box<str>),
    /// A tuple, list or set.
    Items(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Call(Box<Call>),
    Persistent(Id),
    /// An integer too large to matter.
    Opaque,
}

/// An object that Python would make by a call, and then fill.
struct Call {
    callee: Id,
    arguments: Id,
    state: Option<Id>,
    items: Vec<Id>,
    entries: Vec<Id>,
}

pub struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    root: Id,
    rest: &'a [u8],
}

impl<'a> Pickle<'a> {
    /// Reads the first pickle in `bytes`, which must use a binary protocol.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        for _ in 0..MOST_INSTRUCTIONS {
            let at = bytes.len() - machine.rest.len();
            if let Some(root) = machine.step().with_context(|| format!("bad pickle at byte {at}"))? {
                return Ok(Self { objects: machine.objects, root, rest: machine.rest });
            }
        }
        bail!("the pickle has more than the limit of {MOST_INSTRUCTIONS} instructions")
    }

    pub fn root(&self) -> Value<'_> {
        Value { objects: &self.objects, id: self.root }
    }

    /// The description of each object that is stored outside the pickle.
    pub fn persistent_ids(&self) -> impl Iterator<Item = Value<'_>> {
        (0..self.objects.len()).filter_map(|id| self.root().at(id as Id).persistent())
    }

    /// The bytes after the pickle's end.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

/// One object of a pickle.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    objects: &'a [Object<'a>],
    id: Id,
}

impl<'a> Value<'a> {
    fn object(self) -> &'a Object<'a> {
        &self.objects[self.id as usize]
    }

    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    /// The same for two references to one object.
    pub fn identity(self) -> u32 {
        self.id
    }

    pub fn is_none(self) -> bool {
        matches!(self.object(), Object::None)
    }

    /// An integer or a boolean.
    pub fn int(self) -> Option<i64> {
        if let Object::Int(int) = *self.object() { Some(int) } else { None }
    }

    pub fn float(self) -> Option<f64> {
        if let Object::Float(float) = *self.object() { Some(float) } else { self.int().map(|int| int as f64) }
    }

    /// Text, or bytes that are UTF-8 and short enough to be a name.
    pub fn text(self) -> Option<&'a str> {
        match *self.object() {
            Object::Text(text) => Some(text),
            Object::Bytes(bytes) if bytes.len() <= 4096 => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// Bytes, also as Python 3 spells them for protocol 2: `_codecs.encode(text, "latin1")`.
    pub fn bytes(self) -> Option<Cow<'a, [u8]>> {
        match *self.object() {
            Object::Bytes(bytes) => Some(bytes.into()),
            _ => {
                let (_, arguments) = self.call().filter(|&(name, _)| name == "_codecs.encode")?;
                let letters = arguments.item(0)?.text()?.chars();
                letters.map(|letter| u8::try_from(letter).ok()).collect::<Option<Vec<_>>>().map(Cow::Owned)
            }
        }
    }

    /// The `module.name` of a class or function.
    pub fn global(self) -> Option<&'a str> {
        if let Object::Global(name) = self.object() { Some(name) } else { None }
    }

    /// The `module.name` that Python would call to make this object, and the tuple of arguments.
    pub fn call(self) -> Option<(&'a str, Self)> {
        let Object::Call(call) = self.object() else { return None };
        // Before 1.6, PyTorch stored a module's class as `("module", class, file, source)`.
        let callee = self.at(call.callee);
        let callee = callee.persistent().and_then(|id| id.item(1)).unwrap_or(callee);
        Some((callee.global()?, self.at(call.arguments)))
    }

    /// What Python would pass to the object's `__setstate__`.
    pub fn state(self) -> Option<Self> {
        let Object::Call(call) = self.object() else { return None };
        call.state.map(|state| self.at(state))
    }

    /// The description of an object that is stored outside the pickle.
    pub fn persistent(self) -> Option<Self> {
        if let Object::Persistent(id) = *self.object() { Some(self.at(id)) } else { None }
    }

    /// The members of a tuple, list or set. Anything else has none.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        self.item_ids().iter().map(move |&id| self.at(id))
    }

    pub fn item(self, index: usize) -> Option<Self> {
        self.item_ids().get(index).map(|&id| self.at(id))
    }

    fn item_ids(self) -> &'a [Id] {
        match self.object() {
            Object::Items(items) => items,
            Object::Call(call) => &call.items,
            _ => &[],
        }
    }

    /// The keys and values of a dictionary, in order. Anything else has none.
    pub fn entries(self) -> impl ExactSizeIterator<Item = (Self, Self)> {
        let entries: &[Id] = match self.object() {
            Object::Dict(entries) => entries,
            Object::Call(call) => &call.entries,
            _ => &[],
        };
        entries.chunks_exact(2).map(move |entry| (self.at(entry[0]), self.at(entry[1])))
    }

    /// A dictionary's value for a key that is text or bytes.
    pub fn get(self, key: &str) -> Option<Self> {
        let is_key = |found: Self| match found.call() {
            Some(("_codecs.encode", arguments)) => arguments.item(0).and_then(Self::text) == Some(key),
            _ => found.text() == Some(key),
        };
        self.entries().filter(|&(found, _)| is_key(found)).last().map(|(_, value)| value)
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    /// Follows one instruction, and returns the result if it was the last.
    fn step(&mut self) -> Result<Option<Id>> {
        let code = self.take(1)?[0];
        match code {
            b'.' => return self.pop().map(Some),
            // The protocol's version, and the length of a frame.
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_marked()?,
            b'2' => self.stack.push(self.top()?),
            b'q' | b'r' | 0x94 => {
                let slot = if code == 0x94 { self.memo.len() } else { self.number(if code == b'q' { 1 } else { 4 })? };
                self.memo.insert(slot, self.top()?);
            }
            b'h' | b'j' => {
                let slot = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&slot).context("it refers to an object that it never stored")?);
            }
            b'a' | b'e' | 0x90 | b's' | b'u' => self.fill(code)?,
            b'b' => {
                let state = self.pop()?;
                if let Object::Call(call) = self.top_object()? {
                    call.state = Some(state);
                }
            }
            _ => {
                let object = self.make(code)?;
                self.stack.push(self.objects.len() as Id);
                self.objects.push(object);
            }
        }
        Ok(None)
    }

    fn make(&mut self, code: u8) -> Result<Object<'a>> {
        Ok(match code {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Int((code == 0x88).into()),
            b'K' => Object::Int(self.number(1)? as i64),
            b'M' => Object::Int(self.number(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            b'I' | b'L' => self.line()?.trim_end_matches('L').parse().map_or(Object::Opaque, Object::Int),
            b'G' => Object::Float(f64::from_be_bytes(self.take(8)?.try_into()?)),
            0x8c => text(self.counted(1)?),
            b'X' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            b'U' | b'C' => Object::Bytes(self.counted(1)?),
            b'T' | b'B' => Object::Bytes(self.counted(4)?),
            0x8e | 0x96 => Object::Bytes(self.counted(8)?),
            b')' | b']' | 0x8f => Object::Items(Vec::new()),
            0x85..=0x87 => Object::Items(self.pop_many(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => Object::Items(self.pop_marked()?),
            b'}' => Object::Dict(Vec::new()),
            b'd' => Object::Dict(self.pop_marked()?),
            b'c' => global(self.line()?, self.line()?)?,
            0x93 => {
                let names = self.pop_many(2)?;
                let name = |index: usize| Value { objects: &self.objects, id: names[index] }.text().unwrap_or("");
                global(name(0), name(1))?
            }
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                let (callee, arguments) = (parts[0], parts[1]);
                Object::Call(Box::new(Call { callee, arguments, state: None, items: Vec::new(), entries: Vec::new() }))
            }
            b'Q' => Object::Persistent(self.pop()?),
            _ => bail!("0x{code:02x} is not an instruction of pickle's binary protocols"),
        })
    }

    /// Adds to a list, set or dictionary.
    fn fill(&mut self, code: u8) -> Result<()> {
        let members = match code {
            b'a' => self.pop_many(1)?,
            b's' => self.pop_many(2)?,
            _ => self.pop_marked()?,
        };
        let are_entries = matches!(code, b's' | b'u');
        ensure!(!are_entries || members.len().is_multiple_of(2), "a key has no value");
        match (self.top_object()?, are_entries) {
            (Object::Items(list), false) | (Object::Dict(list), true) => list.extend(members),
            (Object::Call(call), false) => call.items.extend(members),
            (Object::Call(call), true) => call.entries.extend(members),
            _ => bail!("it adds to something that is no container"),
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context("it ends early, so the file is truncated")
    }

    fn number(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self.rest.iter().position(|&byte| byte == b'\n').unwrap_or(self.rest.len());
        Ok(str::from_utf8(&self.take(length + 1)?[..length])?)
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().context("its stack is empty")
    }

    fn top_object(&mut self) -> Result<&mut Object<'a>> {
        let top = self.top()?;
        Ok(&mut self.objects[top as usize])
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().context("its stack is empty")
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).context("its stack is too short")?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.context("it closes a group that it never opened")?))
    }
}

/// Python also pickles text with lone surrogates, as in a file name, which is not UTF-8.
fn text(bytes: &[u8]) -> Object<'_> {
    str::from_utf8(bytes).map_or(Object::Bytes(bytes), Object::Text)
}

fn global(module: &str, name: &str) -> Result<Object<'static>> {
    ensure!(module.len() + name.len() < 256, "a class's name is over 255 bytes long");
    Ok(Object::Global(format!("{module}.{name}").into()))
}

/// Little-endian two's complement.
fn signed(bytes: &[u8]) -> Object<'static> {
    let sign = bytes.last().map_or(0, |&last| i64::from(last as i8 >> 7));
    match bytes.len() {
        0..=8 => Object::Int(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte))),
        _ => Object::Opaque,
    }
}
