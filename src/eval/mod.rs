//! Runs a graph on one input, with a bound on the rounding error of the result.

mod conv;
mod float;
mod gradient;
mod integer;
mod trace;

pub use float::softmax;
pub use gradient::gradient;
pub use integer::{SAFE_CODE, hot_pairs};
pub use trace::{Precision, Trace};
