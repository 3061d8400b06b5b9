//! The inputs that a VNN-LIB file allows, in version 1.0 or 2.0. What it asserts about outputs is ignored.

mod boxes;
mod names;
mod property;
mod term;

pub use property::Property;
