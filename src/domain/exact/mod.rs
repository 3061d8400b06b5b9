//! Follows a network exactly, with no relaxation, along a line of inputs or over a list of them.
//!
//! Each neuron is a *base* from plain runs, plus *deviations* that only the pixels and channels which
//! need them carry. On a line this is ExactLine (Sotoudeh and Thakur, 2019), kept as changes of slope
//! so that a kink costs only its cone.
//!
//! It keeps true what `forward` does: the stored numbers are a run with a small local error at each
//! layer, and those errors are carried by Lipschitz bounds. Soundness depends on all of it.

mod deviations;
mod hinge;
mod line;
mod linear;
mod polyline;
mod propagate;
mod scenarios;

pub use line::Line;
pub use polyline::Polyline;
pub use propagate::can_follow;
pub use scenarios::run_scenarios;
