//! Regions as a campaign describes them, and the set of inputs that each puts around an image.

mod directions;
mod extent;
mod patch;

pub use directions::Directions;
pub use extent::Extent;
pub use patch::{Patch, RegionSpec, Sweep};
