//! The small graph that every model file lowers to.
//!
//! A tensor is an image, stored row by row with the channels of a pixel side by side. A vector is
//! an image of one pixel, and a dense layer is a convolution whose window covers its whole input.
//! In an integer model, the values between `Quantize` and `Dequantize` are the codes themselves.
//!
//! A graph defines the function that is proved about, and soundness depends on each fact stated here.

mod activation;
mod blocks;
mod builder;
mod integer;
mod linear;
mod lipschitz;
mod network;
mod op;
mod precision;
mod real_counterpart;
mod scale;
mod shape;
mod sliced;

pub use activation::{Activation, Hinges};
pub use builder::Builder;
pub use integer::{
    CodeTable, FixedPoint, IntConv, IntPool, Pairing, PoolRule, Quantizer, Requantize, Rescale, Rounding, Ties, code_of,
};
pub(crate) use linear::add_compensated;
pub use linear::{Conv, Filter};
pub use lipschitz::{Lipschitz, ProductSizes};
pub use network::{Graph, Node, NodeId};
pub use op::Op;
pub use precision::Precision;
pub use real_counterpart::RealCounterpart;
pub use scale::Scale;
pub use shape::{Shape, Window};
pub use sliced::SlicedFilter;
