//! The methods that visit all of a region with no search: a line of images, and a finite set.
//!
//! On a line this is exact reachability, as in ExactLine (Sotoudeh and Thakur, 2019). The region is cut
//! into parts that are surveyed one by one, each on its own. It keeps this true: a part counts only
//! once all of it is surveyed, and intervals stand for the others. Soundness depends on all of it.

mod driver;
mod image;
mod line;
mod stuck;
mod survey;
mod window;

pub use driver::SharedRuns;
pub use image::run_image;
pub use line::{can_walk_line, coarse_curve, walk_line};
pub use stuck::{Runs, run_stuck_pixels};
