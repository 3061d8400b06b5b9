//! What the dashboard, the reports and `show` all say about results, worded once.
//!
//! Strings here hold users' names as they are. Whoever prints one escapes it for their medium.

mod advice;
mod case;
mod cause;
mod standing;
mod words;

pub use advice::{Advice, stop};
pub use case::{Case, busiest_layers, widest_classes};
pub use cause::causes;
pub use standing::{ImageStanding, Standing, worst_jobs};
pub use words::{
    VERDICTS, channel_name, counts, discrepancy, file_size, findings, movement, proved_range, requirement, threshold,
    unchecked_bound, witnessed_range, word,
};
