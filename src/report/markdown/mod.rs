//! The report for people. However many jobs there are, each section has a bounded length.

mod conditions;
mod exhibit;
mod open;
mod outline;
mod page;
mod scope;
mod summary;
mod variant;

pub use outline::Report;
