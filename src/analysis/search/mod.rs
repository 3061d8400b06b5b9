//! The anytime search: a branch and bound over input splits and ReLU splits, as in α,β-CROWN (Wang et
//! al., 2021), with scores in the manner of BaBSR (Bunel et al., 2020).
//!
//! It keeps this true: whenever the clock is read, each input of the region lies in a tile not yet
//! begun, in a subproblem of the frontier, or in a set whose bound has been settled. Soundness depends
//! on that, and not on `branching`, which only chooses among splits that all cover their subproblem.

mod bounding;
mod branching;
mod cell_boxes;
mod cell_walk;
mod checkpoint;
mod exact;
mod frontier;
mod position;
mod rounds;
mod state;
mod subproblem;
mod tiles;

pub use tiles::run;
