//! Bounds the difference between two models over a region of inputs.
//!
//! Everything here is synchronous, and knows no files or terminals.

mod agreement;
mod allowance;
mod anneal;
mod bounding;
mod branch;
mod cells;
mod curve;
pub mod explain;
mod findings;
mod frame;
mod frontier;
mod grid;
mod hunt;
mod job;
mod ledger;
mod monitor;
mod node;
mod one_pass;
mod outcome;
mod probe;
mod region;
mod relaxation;
mod resume;
mod search;
mod settings;
mod space;
mod star;
mod subject;

pub use curve::{FactorCurve, Segment};
pub use monitor::{Checkpoint, LayerSets, Monitor, Progress, Unwatched};
pub use outcome::{Agreement, Evidence, Obstacle, Outcome, Sampled, Stopped, Verdict, Witness};
pub use region::{Axis, Region};
pub use settings::{Method, Outputs, Requirement, Settings, Stop};
pub use subject::{Subject, output_ranges};

/// Part of every stored result's key. Raise it when a change makes stored results untrustworthy.
pub const VERSION: u32 = 2;
