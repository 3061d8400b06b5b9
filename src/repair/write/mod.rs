//! Changes numbers in a copy of a model's files, whatever their format.

mod checksums;
mod files;
mod quantizers;
mod slots;

pub use files::{Files, ensure_free, publish};
pub use quantizers::Mentions;
pub use slots::Slots;
