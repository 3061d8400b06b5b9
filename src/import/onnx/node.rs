//! One node of the file, with a record of which attributes have been read.

use std::{cell::RefCell, fmt};

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::{AttributeProto, AttributeType, NodeProto};

pub struct Node<'a> {
    pub proto: &'a NodeProto,
    /// Its place in the file.
    pub index: usize,
    read: RefCell<Vec<&'static str>>,
}

impl<'a> Node<'a> {
    pub fn new(index: usize, proto: &'a NodeProto) -> Self {
        Self { proto, index, read: RefCell::default() }
    }

    pub fn operator(&self) -> &'a str {
        self.proto.op_type.as_deref().unwrap_or_default()
    }

    /// Whether the operator computes on codes.
    pub fn is_integer(&self) -> bool {
        self.operator().starts_with("QLinear") || matches!(self.operator(), "QGemm" | "MatMulIntegerToFloat")
    }

    /// Which input is the scale of the codes that the operator makes, if it makes any. The zero point follows it.
    pub fn output_scale(&self) -> Option<usize> {
        Some(match self.operator() {
            "QLinearConcat" => 0,
            "QuantizeLinear" => 1,
            "QLinearLeakyRelu" | "QLinearSigmoid" | "QLinearSoftmax" => 3,
            "QLinearAveragePool" | "QLinearGlobalAveragePool" => 3,
            "QLinearConv" | "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => 6,
            "QGemm" if self.input(7).is_some() => 7,
            _ => return None,
        })
    }

    pub fn is(&self, operator: &str) -> bool {
        self.operator() == operator
    }

    pub fn domain(&self) -> &'a str {
        self.proto.domain.as_deref().filter(|&domain| domain != "ai.onnx").unwrap_or_default()
    }

    pub fn input(&self, index: usize) -> Option<&'a str> {
        self.proto.input.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn inputs(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.proto.input.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn output(&self) -> &'a str {
        self.proto.output.first().map_or("", String::as_str)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &'a str> {
        self.proto.output.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The layer's name as its author wrote it: `/layer1/layer1.0/conv1/Conv` is `layer1.0.conv1`.
    pub fn layer_name(&self) -> Option<String> {
        let weights = self.inputs().skip(1).find_map(|name| Some(name.rsplit_once(".weight")?.0.to_owned()));
        let name = self.proto.name.as_deref().filter(|name| !name.is_empty());
        let from_scopes = name.and_then(|name| name.strip_prefix('/')?.rsplit_once('/')).map(|(scopes, _)| {
            let scopes: Vec<_> = scopes.split('/').collect();
            let is_repeated = |index: usize| {
                scopes.get(index + 1).is_some_and(|next| next.starts_with(&format!("{}.", scopes[index])))
            };
            (0..scopes.len())
                .filter(|&index| !is_repeated(index))
                .map(|index| scopes[index])
                .collect::<Vec<_>>()
                .join(".")
        });
        from_scopes.or(weights).or(name.map(String::from))
    }

    /// An attribute of one type. Old files do not state types.
    pub fn attribute(&self, name: &'static str, kind: AttributeType) -> Result<Option<&'a AttributeProto>> {
        self.ignore(&[name]);
        let found = self.proto.attribute.iter().rfind(|attribute| attribute.name.as_deref() == Some(name));
        let has_type = |attribute: &AttributeProto| attribute.r#type.is_none_or(|stated| stated == kind);
        ensure!(found.is_none_or(has_type), "its attribute `{name}` has the wrong type");
        Ok(found)
    }

    pub fn optional_int(&self, name: &'static str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::INT)?.map(|attribute| attribute.i.unwrap_or(0)))
    }

    pub fn int(&self, name: &'static str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn needed_int(&self, name: &'static str) -> Result<i64> {
        self.optional_int(name)?.with_context(|| format!("it lacks the attribute `{name}`"))
    }

    pub fn flag(&self, name: &'static str) -> Result<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    pub fn float(&self, name: &'static str, default: f32) -> Result<f32> {
        Ok(self.attribute(name, AttributeType::FLOAT)?.map_or(default, |attribute| attribute.f.unwrap_or(0.0)))
    }

    pub fn ints(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeType::INTS)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn text(&self, name: &'static str) -> Result<Option<&'a str>> {
        Ok(self.attribute(name, AttributeType::STRING)?.and_then(|attribute| attribute.s.as_deref()))
    }

    /// Refuses any value of an attribute but its default.
    pub fn require(&self, name: &'static str, default: i64) -> Result<()> {
        let value = self.int(name, default)?;
        ensure!(value == default, "its attribute `{name}` is {value}, and only {default} is supported");
        Ok(())
    }

    /// For attributes that do not change the function.
    pub fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    pub fn ensure_all_read(&self) -> Result<()> {
        let mut names = self.proto.attribute.iter().map(|attribute| attribute.name.as_deref().unwrap_or_default());
        match names.find(|name| !self.read.borrow().contains(name)) {
            Some(name) => bail!("its attribute `{name}` is not supported"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.proto.name.as_deref().unwrap_or_default() {
            "" => write!(f, "node {} ({}), which makes `{}`", self.index, self.operator(), self.output()),
            name => write!(f, "node `{name}` ({})", self.operator()),
        }
    }
}
