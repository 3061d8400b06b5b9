//! What a job is asked: over which inputs, what must hold, and how hard it may work.
//!
//! A region is the input set of an ImageStar (Tran et al., 2020). It keeps this true: the halves of a
//! box cover it, and the class goals together imply `same_class`. Soundness depends on both.

mod camera;
mod class_rule;
mod region;
mod settings;
mod space;

pub use camera::{Factor, Picture};
pub use class_rule::{ClassGoal, ClassRule, Logits};
pub use region::{Axis, Movers, Region, Witness};
pub use settings::{Method, Outputs, Requirement, Settings, Stop};
pub use space::{Point, Space, corner, holds, stuck_count};
