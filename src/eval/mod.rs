//! Runs a graph on one input, with a bound on the rounding error of the result.

mod batch;
mod conv;
mod float;
mod gradient;
mod integer;
mod layer;
mod shipped;
mod trace;

pub use batch::on_device;
pub use conv::Summation;
pub use float::softmax;
pub use gradient::{gradient, gradient_at};
pub use integer::{SAFE_CODE, hot_pairs};
pub use shipped::{Tipping, bit_true_nodes, run_as_shipped};
pub use trace::Trace;

/// The index of the largest value. A tie goes to the lower index.
pub fn top_class(values: impl IntoIterator<Item = f64>) -> usize {
    let keep_larger = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    values.into_iter().enumerate().fold((0, f64::NEG_INFINITY), keep_larger).0
}
