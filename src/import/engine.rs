//! The runtimes whose arithmetic a model can be given.

use std::{borrow::Cow, fmt, str::FromStr};

use anyhow::{Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::graph::{Activation, Graph, Node, Op, Precision};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub enum Engine {
    FbgemmAvx2,
    FbgemmVnni,
    OnednnAvx2,
    OnednnVnni,
    /// PyTorch's default on Linux with AVX-512 VNNI, which picks fbgemm or onednn for each layer.
    X86Vnni,
    Qnnpack,
    OnnxruntimeAvx2,
    OnnxruntimeVnni,
    /// LiteRT's reference kernels.
    LitertReference,
    /// LiteRT's own optimised kernels, with no delegate.
    LitertBuiltin,
    /// LiteRT as it runs by default.
    LitertXnnpack,
    /// The same from release 2.1.6 to 2.4, for the files that later ones compute differently.
    LitertXnnpack24,
    /// The same from release 2.5.
    LitertXnnpack25,
    /// A PT2E graph that ExecuTorch has lowered to XNNPACK.
    Xnnpack,
    /// Quantizers round in `f32`, with real arithmetic between them.
    Simulated,
    /// Weights that are stored in 16 bits are widened before the model runs.
    Float32,
}

impl Engine {
    pub const ALL: [Self; 16] = [
        Self::FbgemmAvx2,
        Self::FbgemmVnni,
        Self::OnednnAvx2,
        Self::OnednnVnni,
        Self::X86Vnni,
        Self::Qnnpack,
        Self::OnnxruntimeAvx2,
        Self::OnnxruntimeVnni,
        Self::LitertReference,
        Self::LitertBuiltin,
        Self::LitertXnnpack,
        Self::LitertXnnpack24,
        Self::LitertXnnpack25,
        Self::Xnnpack,
        Self::Simulated,
        Self::Float32,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::FbgemmAvx2 => "fbgemm-avx2",
            Self::FbgemmVnni => "fbgemm-vnni",
            Self::OnednnAvx2 => "onednn-avx2",
            Self::OnednnVnni => "onednn-vnni",
            Self::X86Vnni => "x86-vnni",
            Self::Qnnpack => "qnnpack",
            Self::OnnxruntimeAvx2 => "onnxruntime-avx2",
            Self::OnnxruntimeVnni => "onnxruntime-vnni",
            Self::LitertReference => "litert-reference",
            Self::LitertBuiltin => "litert-builtin",
            Self::LitertXnnpack => "litert-xnnpack",
            Self::LitertXnnpack24 => "litert-xnnpack-2.4",
            Self::LitertXnnpack25 => "litert-xnnpack-2.5",
            Self::Xnnpack => "xnnpack",
            Self::Simulated => "simulated",
            Self::Float32 => "float32",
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
        match (found, advice(&name.to_ascii_lowercase())) {
            (Some(engine), _) => Ok(engine),
            (None, Some(advice)) => bail!("unknown engine {text:?}: {advice}"),
            (None, None) => bail!("unknown engine {text:?}: the engines are {}", Self::list(&Self::ALL)),
        }
    }
}

/// What to choose in place of a runtime's own name, which stands for more than one function.
fn advice(name: &str) -> Option<String> {
    let by_processor = |flag: &str, with: Engine, without: Engine| {
        format!(
            "what it computes depends on the processor. Where the model will run, try `grep -c {flag} /proc/cpuinfo`: \
             choose {without} if that prints 0, and {with} if not. A list of both audits both"
        )
    };
    Some(match name {
        "x86" | "x86-avx2" => {
            by_processor("avx512_vnni", Engine::X86Vnni, Engine::FbgemmAvx2) + ". Outside Linux, x86 is always fbgemm"
        }
        "fbgemm" => by_processor("avx512_vnni", Engine::FbgemmVnni, Engine::FbgemmAvx2),
        "onednn" | "mkldnn" | "dnnl" => by_processor("vnni", Engine::OnednnVnni, Engine::OnednnAvx2),
        "onnxruntime" | "onnx-runtime" | "onnx" | "ort" | "cpuexecutionprovider" => {
            by_processor("vnni", Engine::OnnxruntimeVnni, Engine::OnnxruntimeAvx2)
        }
        "litert" | "tflite" | "tf-lite" | "tensorflow-lite" => "choose litert-xnnpack for an interpreter with default \
            settings, litert-builtin for one without delegates, or litert-reference for the BUILTIN_REF kernels"
            .into(),
        "executorch" => "choose xnnpack for a model that ExecuTorch has lowered to that backend".into(),
        "float16" | "fp16" | "half" | "bfloat16" | "bf16" => "a model runs in the type of its weights unless you \
            choose float32, so leave `engine` out"
            .into(),
        _ => return None,
    })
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
    /// As `Real`, for a model whose runtime rounds to this type of 16 bits.
    Narrow(Precision),
    /// As `Real`, for weights of 16 bits that run in `f32`.
    Widened,
    /// Bit for bit what this runtime computes.
    Integer(Engine),
    /// As `Integer`, but some layers stay in floating point.
    Mixed(Engine),
    Simulated,
}

impl Arithmetic {
    /// What a graph computes, given the engine that its reader used.
    pub(super) fn of(graph: &Graph, engine: Option<Engine>) -> Self {
        match engine {
            None => narrow_precision(graph).map_or(Self::Real, Self::Narrow),
            Some(Engine::Float32) => Self::Widened,
            Some(Engine::Simulated) => Self::Simulated,
            Some(engine) if graph.nodes().iter().any(rounds_floats) => Self::Mixed(engine),
            Some(engine) => Self::Integer(engine),
        }
    }

    /// The engine that the function depends on.
    pub fn engine(self) -> Option<Engine> {
        match self {
            Self::Real | Self::Narrow(_) => None,
            Self::Widened => Some(Engine::Float32),
            Self::Integer(engine) | Self::Mixed(engine) => Some(engine),
            Self::Simulated => Some(Engine::Simulated),
        }
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Real => f.write_str("real arithmetic on the stored weights"),
            Self::Narrow(precision) => write!(f, "real arithmetic on the stored weights, which run in {precision}"),
            Self::Widened => f.write_str("real arithmetic on the stored weights, which run in float32"),
            Self::Integer(engine) => write!(f, "bit for bit as {engine}"),
            Self::Mixed(engine) => write!(f, "integer layers bit for bit as {engine}, float layers in real arithmetic"),
            Self::Simulated => f.write_str("simulated: quantizers round in float32, with real arithmetic between"),
        }
    }
}

/// The type of 16 bits in which any layer runs.
pub(super) fn narrow_precision(graph: &Graph) -> Option<Precision> {
    let mut precisions = graph.nodes().iter().map(|node| node.precision);
    precisions.find(|precision| matches!(precision, Precision::Float16 | Precision::Bfloat16))
}

/// Whether a runtime computes a node in floating point. The others work on codes, or only pick among values.
pub(super) fn rounds_floats(node: &Node) -> bool {
    let is_on_codes =
        matches!(node.op, Op::Quantize(_) | Op::Dequantize(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_));
    let picks = matches!(
        node.op,
        Op::Input | Op::Gather { .. } | Op::Concat | Op::MaxPool(_) | Op::Activation(Activation::Clip { .. })
    );
    !is_on_codes && !picks
}
