//! Reads images, and turns them into network input.

mod cifar;
mod folder;
mod images;
mod layout;
mod limits;
mod normalise;
mod npy;
mod pictures;
mod select;
mod source;
mod table;
mod vnnlib;

pub use cifar::Split;
pub use images::{CIFAR10_CLASSES, Dataset, Pixels};
pub use layout::{Layout, likely_shape};
pub use normalise::Normalisation;
pub use npy::Array;
pub use select::{Indices, Selection, seeded_sample};
pub use source::Source;
pub use vnnlib::Property;
