//! The campaign file, and the jobs that it stands for.
//!
//! [`Campaign::read`] parses and checks the file alone. [`Plan::load`] then reads the models and
//! images, and [`Plan::verify`] tests that they were read as their owner meant.

mod accuracy;
mod document;
mod draft;
mod file;
mod image;
mod key;
mod memory;
mod plan;
mod region;
mod settings;
mod together;
mod verify;

pub use accuracy::{Accuracy, Sample, top_classes};
pub use draft::{Draft, Given};
pub use file::{schema, time_limit};
pub use image::Image;
pub use key::Key;
pub use plan::{Job, Plan, Variant};
pub use region::{Directions, Extent, Patch, RegionSpec, Sweep};
pub use settings::{Campaign, ModelEntry, Search, VariantEntry};
pub use together::share_input_order;
pub use verify::Matched;
