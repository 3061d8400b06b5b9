//! The layers that a list can hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each pair is rows, then columns, and a 1-D model has only columns. The options and their defaults are PyTorch's.
#[derive(Clone, Debug, PartialEq)]
pub enum Layer {
    Word(Word),
    Conv {
        name: String,
        stride: [usize; 2],
        padding: Padding,
        dilation: [usize; 2],
        groups: usize,
        eps: f64,
    },
    Linear {
        name: String,
        eps: f64,
    },
    BatchNorm {
        name: String,
        eps: f64,
    },
    LeakyRelu(f64),
    Hardtanh([f64; 2]),
    MaxPool {
        pool: Pool,
        dilation: [usize; 2],
    },
    AvgPool {
        pool: Pool,
        count_include_pad: bool,
    },
    AdaptiveAvgPool([usize; 2]),
    /// `add` names the quantized addition, where the names in the file do not show it.
    Residual {
        body: Vec<Layer>,
        shortcut: Vec<Layer>,
        add: Option<String>,
    },
    /// `x * gate(x)`, where the gate may give one pixel. `mul` is as a residual's `add`.
    Multiply {
        gate: Vec<Layer>,
        mul: Option<String>,
    },
    /// The channels of each branch in turn. `cat` is as a residual's `add`.
    Concat {
        branches: Vec<Vec<Layer>>,
        cat: Option<String>,
    },
    /// One of the runs into which the channels are cut.
    Split {
        parts: Parts,
        part: usize,
    },
    /// The number of groups.
    ChannelShuffle(usize),
    /// How often each row and column is repeated.
    Upsample([usize; 2]),
    /// The sides are left, right, top and bottom.
    Pad {
        sides: [usize; 4],
        value: f64,
    },
    /// The shortcut of a CIFAR ResNet: every `stride`-th pixel, with zero channels on both sides.
    Subsample {
        stride: usize,
        pad_channels: usize,
    },
}

impl Layer {
    /// The lists that it runs on its input and then joins. An empty one gives the input itself.
    pub fn branches(&self) -> Vec<&[Layer]> {
        match self {
            Self::Residual { body, shortcut, .. } => vec![body, shortcut],
            Self::Multiply { gate, .. } => vec![&[], gate],
            Self::Concat { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            _ => Vec::new(),
        }
    }

    /// The prefix of its weights, if it has any.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Conv { name, .. } | Self::Linear { name, .. } | Self::BatchNorm { name, .. } => Some(name),
            _ => None,
        }
    }
}

/// A number of parts, as `torch.chunk` takes, or the size of each, as `torch.split` does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of parts, or a list of their sizes")]
pub enum Parts {
    Count(usize),
    Sizes(Vec<usize>),
}

/// A layer that has no options.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    Relu,
    Relu6,
    Tanh,
    Sigmoid,
    Hardswish,
    Hardsigmoid,
    Silu,
    Gelu,
    GeluTanh,
    Dropout,
    Flatten,
    GlobalAvgPool,
    GlobalMaxPool,
    Softmax,
    LogSoftmax,
    /// Where a quantized model goes on in floating point.
    Dequantize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub ceil_mode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    Each([usize; 2]),
    Same,
}

/// PyTorch's default for a batch norm.
pub const EPS: f64 = 1e-5;
