//! Tests through the public library and the real binary, one module a topic.

mod campaigns;
mod images;
mod support;
