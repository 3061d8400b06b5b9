//! The operators.

use super::{Activation, CodeTable, Conv, IntConv, IntPool, Quantizer, Scale, Shape, Window};

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Input,
    Conv(Conv),
    Scale(Scale),
    Activation(Activation),
    /// Padding never wins.
    MaxPool(Window),
    AvgPool {
        window: Window,
        count_padding: bool,
    },
    /// The sum of two inputs.
    Add,
    /// The product of two inputs. The second may be one pixel, which then meets every pixel of the first.
    Multiply,
    /// The channels of one input, then those of another.
    Concat,
    /// Each stored value copies the input's stored value at this index, or is zero.
    Gather {
        sources: Vec<Option<u32>>,
        shape: Shape,
    },
    /// Over a vector.
    Softmax,
    /// From reals to codes.
    Quantize(Quantizer),
    /// From codes to reals.
    Dequantize(Quantizer),
    IntConv(IntConv),
    IntPool(IntPool),
    /// Any function of the codes of one input, or of two. The second may be one pixel, as in a product.
    Table(CodeTable),
}

impl Op {
    /// The window through which each output pixel reads the input, if the operator has one.
    pub fn window(&self) -> Option<Window> {
        match self {
            Self::Conv(conv) => Some(conv.filter.window),
            Self::IntConv(conv) => Some(conv.filter.window),
            Self::IntPool(pool) => Some(pool.window),
            Self::MaxPool(window) | Self::AvgPool { window, .. } => Some(*window),
            _ => None,
        }
    }
}
