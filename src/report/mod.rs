//! Reports on stored results.

pub mod json;
