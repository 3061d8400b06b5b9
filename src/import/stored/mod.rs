//! Where a model's numbers lie in its file, so that a copy can be written in which only they differ.
//!
//! Each reader says what it knows, and nothing where a tensor is computed or compressed. No proof
//! rests on this: a copy is loaded afresh before it is audited.

mod operand;
mod place;
mod storage;

pub use super::tensor::Element;
pub use operand::{Grid, Operand};
pub use place::{Encoding, Place, offset_in};
pub use storage::{Bias, Operands, Storage, StoredLayer, StoredQuantizer};
