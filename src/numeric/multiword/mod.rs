//! Vectors in as many words of precision as it takes.
//!
//! A number is a sum of *digits* and a *tail*, all stored as `f64`. A digit of level `j` is a multiple of
//! `2^(-20j)` with at most 20 bits, so sums and products of digits are exact, also inside an ordinary
//! matrix product (Ozaki et al., 2012). Only the tail rounds, and it is kept as small as is asked. A number
//! that is that small itself has no digits, and costs what plain `f64` does.
//!
//! It keeps this true: each entry is within its vector's radius of the value that it stands for.

mod functions;
mod number;
mod planes;
mod precision;
mod sum;

pub use functions::reciprocal;
pub use number::Multiword;
pub use precision::{MOST_QUANTA, Precision, level_within, quantum, round_to};
pub use sum::Sum;
