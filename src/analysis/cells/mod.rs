//! The cells into which input quantizers cut a region. An integer model is constant on each.
//!
//! So it needs no bound, only one bit-true run for each cell: this is plain enumeration. It keeps this
//! true: the cells cover the region, and each has the codes of its point. Soundness depends on both.

mod grid;
mod runs;

pub use grid::{Grid, Levels};
pub use runs::{CellRunner, Visit};
