//! Abstract domains: ways to hold every value that a network takes over a region.
//!
//! The main one is the [`skeleton`]. A [`forward`] pass builds it, with help from [`tighten`], and
//! [`backward`] bounds functions on it. Over a few inputs, [`corners`] narrows it to a smaller box. Each
//! folder uses only those declared above it. Whatever a domain returns holds in real arithmetic, its own
//! rounding included, so soundness depends on all of it.

mod budget;

pub mod interval;

pub mod skeleton;

pub mod backward;

pub mod tighten;

pub mod corners;

pub mod forward;

pub mod separated;

pub mod exact;

pub mod multiword;

#[cfg(test)]
mod rational;

pub use budget::{Budget, Halt};
