//! Narrows a skeleton of ReLUs over a few inputs to a cuboid in its box, with a bound at each corner.
//!
//! Each input of a cuboid is a weighted mean of its corners. A unit's *envelope* is a number for each corner
//! whose same mean is above the unit's argument. Where a chord charges every corner the ReLU's whole
//! height, an envelope charges each only for the range that the argument has there. This is the concave
//! envelope of a convex function over a box (Falk and Hoffman, 1976), taken through the layers.
//!
//! It keeps the skeleton's invariant true. Soundness depends on all of it but `guide`, and how far
//! `oblique` leans.

mod arguments;
mod cuboid;
mod guide;
mod narrow;
mod oblique;
mod sweep;

pub use cuboid::Cuboid;
pub use narrow::Narrowed;
