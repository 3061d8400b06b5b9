//! What a forward pass leaves of one or two networks over a region, once every stable neuron is folded away.
//!
//! It keeps this true: for each input of the region there are values of the symbols, each within its
//! range, at which every unit's argument and every output is within its form's error of that form.
//!
//! It is an ImageStar (Tran et al., 2020) whose predicate is kept exact, and a zonotope as in DeepZ
//! (Singh et al., 2018) once each symbol may move freely. Soundness depends on it, but for `evaluation`
//! and `directions`, which only suggest points and splits.

mod block;
mod curve;
mod directions;
mod evaluation;
mod form;
mod image_star;
mod slab;
mod substitution;
mod unit;

pub use block::{Block, Extent, Hull};
pub use curve::Curve;
pub use evaluation::Evaluation;
pub use form::{Form, Plane, places, union};
pub use image_star::{PoolLeaders, Skeleton};
pub use slab::Slab;
pub use substitution::Substitution;
pub use unit::{Pair, Phase, Unit};
