//! Proves how far a compressed neural network can stray from its original.
//!
//! Each module uses only those declared above it. `docs/architecture.md` is the map.

pub mod text;

pub mod file;

pub mod heuristics;

pub mod numeric;

pub mod graph;

pub mod import;

pub mod dataset;

pub mod lp;

pub mod eval;

pub mod domain;

pub mod analysis;

pub mod campaign;

pub mod store;

pub mod runner;

pub mod present;

pub mod repair;

pub mod tui;

pub mod report;

pub mod cli;
