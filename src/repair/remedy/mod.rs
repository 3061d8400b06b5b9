//! Which layers of a failing variant to keep in float or leave dense. These are measurements, not proofs.

mod evidence;
mod hybrid;
mod search;
mod words;

pub use evidence::Evidence;
pub use search::Remedy;
