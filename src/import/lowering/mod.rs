//! The layer through which every format builds its graph, so that an operator is written once.
//!
//! A reader holds each tensor as a [`Signal`](signal::Signal), and calls the operators of a
//! [`Network`](network::Network) on it. Those check shapes and sizes, and know nothing of files.

pub mod arithmetic;
pub mod families;
pub mod filters;
pub mod input;
pub mod kernels;
pub mod network;
pub mod operators;
pub mod signal;
