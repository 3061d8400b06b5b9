//! Runs a graph on one input, with a bound on the rounding error of the result.
//!
//! This is running error analysis, with the error carried as one Euclidean length. Witnesses and the
//! forward pass rely on [`Trace`]. No proof rests on `gradient`, `batch` or `shipped`.

mod batch;
mod class;
mod conv;
mod float;
mod float32;
mod gradient;
mod integer;
mod layer;
mod shipped;
mod trace;

pub use batch::on_device;
pub use class::top_class;
pub use conv::Summation;
pub use float::softmax;
pub use gradient::{gradient, gradient_at};
pub use integer::{SAFE_CODE, hot_pairs};
pub use shipped::{Tipping, bit_true_nodes, run_as_shipped, run_node};
pub use trace::Trace;
