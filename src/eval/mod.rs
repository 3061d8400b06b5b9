//! Runs a graph on one input, with a bound on the rounding error of the result.

mod conv;
mod float;
mod gradient;
mod integer;
mod single;
mod trace;

pub use float::softmax;
pub use gradient::gradient;
pub use integer::{SAFE_CODE, hot_pairs};
pub use single::single_precision;
pub use trace::{Precision, Trace};
