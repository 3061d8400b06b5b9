//! The runtimes whose integer arithmetic a model can be given.

use std::{borrow::Cow, fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub enum Engine {
    FbgemmAvx2,
    FbgemmVnni,
    OnednnAvx2,
    OnednnVnni,
    Qnnpack,
    OnnxruntimeAvx2,
    OnnxruntimeVnni,
    /// Quantizers round in `f32`, with real arithmetic between them.
    Simulated,
}

impl Engine {
    pub const ALL: [Self; 8] = [
        Self::FbgemmAvx2,
        Self::FbgemmVnni,
        Self::OnednnAvx2,
        Self::OnednnVnni,
        Self::Qnnpack,
        Self::OnnxruntimeAvx2,
        Self::OnnxruntimeVnni,
        Self::Simulated,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::FbgemmAvx2 => "fbgemm-avx2",
            Self::FbgemmVnni => "fbgemm-vnni",
            Self::OnednnAvx2 => "onednn-avx2",
            Self::OnednnVnni => "onednn-vnni",
            Self::Qnnpack => "qnnpack",
            Self::OnnxruntimeAvx2 => "onnxruntime-avx2",
            Self::OnnxruntimeVnni => "onnxruntime-vnni",
            Self::Simulated => "simulated",
        }
    }

    /// Whether it adds pairs of products in 16 bits.
    pub fn saturates(self) -> bool {
        matches!(self, Self::FbgemmAvx2 | Self::OnednnAvx2 | Self::OnnxruntimeAvx2)
    }

    /// The user's choice, which must be one of those that can run the model.
    pub(super) fn choose(choice: Option<Self>, possible: &[Self]) -> Result<Self> {
        let names = Self::list(possible);
        match choice {
            Some(engine) if possible.contains(&engine) => Ok(engine),
            Some(engine) => bail!("the engine {engine} cannot run it: set `engine` to one of {names}"),
            None => bail!(
                "its activations are quantized, and the file does not determine the arithmetic: set `engine` to one \
                 of {names}"
            ),
        }
    }

    /// The names, with commas between them.
    pub fn list(engines: &[Self]) -> String {
        engines.iter().map(|engine| engine.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Engine {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().replace('_', "-");
        let found = Self::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(&name));
        found.with_context(|| format!("unknown engine {text:?}: the engines are {}", Self::list(&Self::ALL)))
    }
}

impl TryFrom<String> for Engine {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Engine> for &'static str {
    fn from(engine: Engine) -> Self {
        engine.name()
    }
}

impl JsonSchema for Engine {
    fn schema_name() -> Cow<'static, str> {
        "Engine".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": Self::ALL.map(Self::name) })
    }
}

/// What a model is taken to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Real,
    /// Bit for bit what this runtime computes.
    Integer(Engine),
    /// As `Integer`, but some layers stay in floating point.
    Mixed(Engine),
    Simulated,
}

impl Arithmetic {
    /// The engine that the function depends on.
    pub fn engine(self) -> Option<Engine> {
        match self {
            Self::Real => None,
            Self::Integer(engine) | Self::Mixed(engine) => Some(engine),
            Self::Simulated => Some(Engine::Simulated),
        }
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Real => f.write_str("real arithmetic on the stored weights"),
            Self::Integer(engine) => write!(f, "bit for bit as {engine}"),
            Self::Mixed(engine) => write!(f, "integer layers bit for bit as {engine}, float layers in real arithmetic"),
            Self::Simulated => f.write_str("simulated: quantizers round in float32, with real arithmetic between"),
        }
    }
}
