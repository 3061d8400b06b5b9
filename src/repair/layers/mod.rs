//! A model as a list of layers with weights: their values on many images, and their partners in the original.

mod layer;
mod pairing;
mod product;
mod run;
mod sample;
mod trail;

pub use layer::Layer;
pub use pairing::{Pair, line_up};
pub use product::push_window;
pub use run::{Lone, Run, Runner};
pub use sample::{Examples, Probe, Spots, sample};
pub use trail::{Trail, own_quantizer};
