//! How PyTorch lays a tensor out in memory. That picks the kernel of some operators, and so how they round.

use super::steps::Step;
use crate::import::{
    engine::Engine,
    layers::{Layer, Word},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Planar,
    ChannelsLast,
    /// It depends on how `forward` is written.
    Unknown,
}

impl Memory {
    /// That of a concatenation of these, which has the channels last only if they all do.
    pub fn shared(inputs: &[Self]) -> Self {
        let is = |memory: Self| inputs.contains(&memory);
        if is(Self::Planar) || inputs.is_empty() {
            Self::Planar
        } else if is(Self::Unknown) {
            Self::Unknown
        } else {
            Self::ChannelsLast
        }
    }

    /// That of a step's result. `engine` is given if it runs on codes, and `rank` counts its input's axes.
    pub fn after(step: &Step, engine: Option<Engine>, inputs: &[Self], rank: usize) -> Self {
        let kept = Self::shared(inputs);
        match step.layer {
            // A ReLU keeps a sequence's layout only if it is fused or works in place.
            Some(Layer::Conv { .. }) if engine.is_some() && rank == 3 && step.has_relu => Self::Unknown,
            Some(Layer::Conv { .. }) if engine.is_some() => Self::ChannelsLast,
            Some(
                Layer::MaxPool { .. }
                | Layer::AvgPool { .. }
                | Layer::AdaptiveAvgPool(_)
                | Layer::Word(Word::GlobalAvgPool | Word::Dropout),
            ) => kept,
            Some(Layer::Concat { .. } | Layer::Residual { .. } | Layer::Multiply { .. }) if rank == 3 => Self::Planar,
            Some(Layer::Concat { .. }) => kept,
            // A product has the layout of its full operand, and a sum that of whichever `forward` names first.
            Some(Layer::Multiply { .. }) => inputs[0],
            Some(Layer::Residual { .. }) if inputs[0] != inputs[1] => Self::Unknown,
            _ if kept == Self::Planar => kept,
            Some(Layer::Split { .. } | Layer::ChannelShuffle(_) | Layer::Subsample { .. }) => Self::Unknown,
            _ if rank == 3 => Self::Unknown,
            _ => kept,
        }
    }
}
