//! Runs a graph on one input, with a bound on the rounding error of the result.

mod float;
mod integer;
mod trace;

pub use float::softmax;
pub use trace::Trace;
