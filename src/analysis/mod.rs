//! Bounds the difference between two models over a region of inputs.
//!
//! This is merged reachability (Mo and Xiang, 2024): both models are taken over one shared input. The
//! default method is a branch and bound around the CROWN bounds of `domain`. It keeps this true: at
//! every moment, a job's proved ranges hold and its witnesses replay.
//!
//! Everything here is synchronous, and knows no files or terminals. Each module uses only those
//! declared above it.

mod question;

mod job;

mod merged;

mod cells;

mod attack;

mod star;

mod search;

mod exhaustive;

mod one_pass;

mod subject;

pub mod explain;

pub use crate::domain::forward::Generator;
pub use job::{
    Agreement, Checkpoint, Evidence, FactorCurve, LayerSets, Monitor, Obstacle, Outcome, Progress, Sampled, Segment,
    Stopped, Unwatched, Verdict,
};
pub use question::{Axis, Factor, Method, Movers, Outputs, Picture, Region, Requirement, Settings, Stop, Witness};
pub use subject::{Subject, output_ranges};

/// Part of every stored result's key. Raise it when a change makes stored results untrustworthy.
pub const VERSION: u32 = 2;
