//! Looks for witnesses: by projected gradient ascent (Madry et al., 2018) with the step rule of Rprop,
//! and by simulated annealing over an integer model's cells, or by random points.
//!
//! It keeps this true: each point that it offers lies in the region. Soundness does not depend on it,
//! since the job replays a witness before it counts.

pub mod annealing;
pub mod ascent;
pub mod sampling;
pub mod tournament;
