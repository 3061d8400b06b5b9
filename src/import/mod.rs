//! Reads model files, and lowers each to a [`crate::graph::Graph`].
