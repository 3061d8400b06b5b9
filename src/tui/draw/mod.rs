//! Paints the dashboard. Each screen only formats the rows that it shows.

mod curve;
mod grid;
mod help;
mod jobs;
mod overview;
mod page;
mod picture;
mod scene;
mod screen;
mod sets;
mod summary;
mod theme;
mod workers;

pub use scene::Scene;
