//! Arithmetic with known rounding error, and the kernels that do the heavy work.
//!
//! Every proof rests on the bounds here, which follow the standard model of floating point (Higham,
//! *Accuracy and Stability of Numerical Algorithms*).

mod big;
pub mod device;
mod double;
mod integer;
mod interval;
mod kernel;
mod lanes;
pub mod multiword;
pub mod norm;
mod product;
pub mod rounding;

pub use big::Big;
pub use double::{Double, FINER};
pub use integer::{Terms, add_integer_rows};
pub use interval::Interval;
pub use kernel::{Rows, multiply_adds, set_bits};
pub(crate) use kernel::{count, vectorised};
pub use lanes::{LANES, Lanes, Wide, padded};
pub use product::{Columns, Product};
