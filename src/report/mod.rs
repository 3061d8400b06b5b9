//! Reports on stored results: Markdown with figures for people, and JSON, CSV and JUnit for programs.

mod against;
pub mod csv;
mod figure;
mod folder;
pub mod json;
pub mod junit;
pub mod markdown;
mod markup;
mod models;
mod ranking;
mod witnesses;

pub use against::Changes;
