//! Reads images, and turns them into network input.

mod cifar;
mod classes;
mod folder;
mod images;
mod layout;
mod limits;
mod normalise;
mod npy;
mod pictures;
mod pixels;
mod rows;
mod select;
mod source;
mod store;
mod table;
mod vnnlib;

pub use cifar::Split;
pub use classes::ClassNames;
pub use images::Dataset;
pub use layout::{Layout, likely_shape};
pub use normalise::Normalisation;
pub use npy::Array;
pub use pictures::framing::{Framing, Interpolation, Resize};
pub use pixels::Pixels;
pub use select::{Indices, Selection, seeded_sample};
pub use source::Source;
pub use vnnlib::Property;
