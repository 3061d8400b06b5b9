//! Takes affine forms (zonotopes) through a network's layers, and adds its unstable neurons to a skeleton.
//!
//! This is affine arithmetic as in DeepZ (Singh et al., 2018), with forms only for the pixels that the
//! region reaches.
//!
//! It keeps this true: the stored forms, read as exact, are a run of the network in which each layer
//! adds a small *local error*. No decision depends on those errors. They are carried to the output as
//! one Euclidean length, which each layer's Lipschitz bound multiplies. Soundness depends on all of it.

mod activation;
mod arithmetic;
mod conv;
mod double_double;
mod float64;
mod inputs;
mod integer_conv;
pub mod layer;
mod max_pool;
mod pass;
mod pixel;
mod product;
mod propagation;
mod radii;

pub use conv::{Aids, convolve};
pub use double_double::DoubleDouble;
pub use float64::Float64;
pub use inputs::{FreeInputs, Generator};
pub use layer::LayerForms;
pub use pixel::PixelForms;
pub use propagation::{ErrorTracking, Pass};
