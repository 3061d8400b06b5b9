//! Runs a deep network at a point or along a line, in as many words of precision as each layer needs.
//!
//! A layer's rounding error reaches the output multiplied by all later Lipschitz bounds, which comes to
//! over 10⁴⁰ in a network like DenseNet-121. So early layers compute with many digits, and late ones with none.
//! Along a line each neuron is a spline: a Taylor model (Berz and Makino, 1998) with a knot wherever a
//! ReLU switches. No relaxation is made, since its error would be multiplied as well.
//!
//! It keeps true what `forward` does: the stored numbers are a run with a small local error at each
//! layer, and those errors are carried by Lipschitz bounds. Soundness depends on all but `plan`.

mod activation;
mod conv;
mod line;
mod linear;
mod pass;
mod plan;
mod rectify;
mod smooth;
mod spline;

pub use line::{Line, evaluate};
pub use plan::Plan;
