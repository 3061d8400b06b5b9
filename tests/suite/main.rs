//! Tests through the public library and the real binary, one module a topic.

mod analysis;
mod audit;
mod campaigns;
mod commands;
mod dashboard;
mod database;
mod device;
mod images;
mod models;
mod repair;
mod reports;
mod resuming;
mod shards;
mod steering;
mod support;
mod survival;
