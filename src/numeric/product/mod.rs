//! Matrix products over chosen rows.
//!
//! Most neurons are off, so each product needs only some rows of a weight matrix, and other rows
//! each time. A library GEMM would first copy them together, which costs more than a thin product.
//! The rounding bounds rely on the order of summation that [`Product`] states.

mod blocking;
mod columns;
mod operands;
mod tile;

pub use columns::Columns;
pub use operands::Product;
