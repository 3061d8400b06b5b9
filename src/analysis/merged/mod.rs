//! The merged problem: one skeleton for both models over one box, and the goals that are asked of it.
//!
//! This is the merged network of Mo and Xiang (2024). It keeps this true: a goal's objective, plus
//! what a cell adds, bounds that goal. Soundness depends on that, and on the linear program holding
//! every point of its set.

mod goal;
mod linear_program;
mod problem;

pub use goal::{Cell, Goal};
pub use linear_program::{LinearProgram, Relus, SOLVER_TIME, inputs_at, objective};
pub use problem::{MergedProblem, Models, SharedPass};
