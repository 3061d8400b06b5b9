//! The cells into which input quantizers cut a region. An integer model is constant on each.
//!
//! So it needs no bound, only one bit-true run for each cell: this is plain enumeration. It keeps this
//! true: the cells cover the region, and each has the codes of its point. Soundness depends on both.

mod grid;
mod line;
mod runs;

pub use grid::{Grid, Levels, log10_cells_of_images};
pub use line::{LineCell, LineCells};
pub use runs::{CellRunner, Visit};
