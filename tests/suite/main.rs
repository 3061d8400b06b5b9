//! Tests through the public library and the real binary, one module a topic.

mod campaigns;
mod commands;
mod images;
mod models;
mod support;
