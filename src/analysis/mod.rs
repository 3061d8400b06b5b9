//! Bounds the difference between two models over a region of inputs.
//!
//! Everything here is synchronous, and knows no files or terminals.

mod monitor;
mod outcome;
mod region;
mod settings;
mod subject;

pub use monitor::{Checkpoint, LayerSets, Monitor, Progress, Unwatched};
pub use outcome::{Agreement, Obstacle, Outcome, Stopped, Verdict, Witness};
pub use region::{Axis, Region};
pub use settings::{Method, Outputs, Requirement, Settings, Stop};
pub use subject::{Subject, output_ranges};

/// Part of every stored result's key. Raise it when a change makes stored results untrustworthy.
pub const VERSION: u32 = 1;
