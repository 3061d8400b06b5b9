//! Abstract domains: ways to hold every value that a network takes over a region.
//!
//! The main one is the [`Skeleton`]. One [`Pass`] through a network builds it, and everything
//! after that works on it alone.

mod backward;
mod batch;
mod bend;
mod budget;
mod convolve;
mod curve;
mod doubled;
mod facets;
mod field;
mod form;
mod grow;
pub mod interval;
mod offload;
mod pass;
mod patch;
mod pool;
mod radii;
mod restrict;
mod rounded;
pub mod separated;
mod skeleton;
mod slab;
mod softmax;
mod sweep;
mod twin;

pub use backward::{Answer, Blame, Query, Split, Tuning};
pub use budget::{Budget, Halt};
pub use curve::Curve;
pub use doubled::gains_from_doubling;
pub use form::{Form, Plane};
pub use grow::Effort;
pub use pass::{Drift, Pass};
pub use restrict::Moved;
pub use skeleton::{Skeleton, Unit};
pub use slab::Slab;
