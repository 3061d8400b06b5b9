//! Tests through the public library and the real binary, one module a topic.

mod analysis;
mod audit;
mod campaigns;
mod commands;
mod database;
mod images;
mod models;
mod resuming;
mod shards;
mod steering;
mod dashboard;
mod images;
mod models;
mod reports;
mod support;
mod survival;
