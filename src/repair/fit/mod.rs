//! The numbers that bring a variant's layers and quantizers nearest to the original's values.

mod allowed;
mod columns;
mod descent;
mod gram;
mod least_squares;
mod ranges;
mod refit;

pub use allowed::Allowed;
pub use ranges::{Widening, ZeroPoint, widen_hidden, widen_logits};
pub use refit::{Fit, Freedom, fit_layer, spots_wanted};
