//! Arithmetic with known rounding error, and the kernels that do the heavy work.

mod columns;
pub mod device;
mod interval;
mod kernel;
mod lanes;
pub mod norm;
pub mod rounding;

pub use columns::Columns;
pub use interval::Interval;
pub(crate) use kernel::vectorised;
pub use kernel::{Product, Rows, add_integer_rows, multiply_adds, parts};
pub use lanes::{LANES, Lanes, Wide};
