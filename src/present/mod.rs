//! What the dashboard, the reports and `show` all say about results, worded once.
//!
//! Strings here hold users' names as they are. Whoever prints one escapes it for their medium.

mod advice;
mod case;
mod cause;
mod classes;
mod conditions;
mod picture;
mod size;
mod standing;
pub mod statistics;
mod witness;
mod words;

pub use advice::{Advice, stop};
pub use case::{Case, busiest_layers};
pub use cause::causes;
pub use conditions::{Condition, UNCHANGED, Widening, seen_runs};
pub use picture::Picture;
pub use size::{CompressedSizes, file_size, size};
pub use standing::{ImageStanding, PERCENTAGES, Standing, thresholds_met, worst_jobs};
pub use witness::has_whole_pixels;
pub use words::{
    VERDICTS, channel_name, counts, discrepancy, findings, movement, proved_range, requirement, sampled, threshold,
    unchecked_bound, witnessed_range, word,
};
