//! What every method shares while it works on one job: the models, the witnesses and the outcome.
//!
//! It keeps this true: only a point that was run through both models again, with a bound on the error
//! of that run, can fail a job. nnenum (Bak, 2021) treats counterexamples so. Soundness depends on
//! that and on `verdict`. The allowance is measured, not proved.

mod allowance;
mod best_points;
mod factor_curve;
mod model_runner;
mod monitor;
mod outcome;
mod report;
mod saved;
mod set_counts;
mod state;
mod task;
mod verdict;
mod witnesses;

pub use allowance::{Allowance, Allowances};
pub use best_points::{BestPoints, End, Sample, ranges_of};
pub use factor_curve::{FactorCurve, Segment};
pub use model_runner::{ModelRunner, ROLES, Reading, SIGNS, differences, discrepancy};
pub use monitor::{Checkpoint, Monitor, Progress, Unwatched};
pub use outcome::{Agreement, Obstacle, Outcome, Sampled, Stopped};
pub use set_counts::{LayerSets, Origin};
pub use state::Job;
pub use task::Task;
pub use verdict::{Evidence, Verdict};
