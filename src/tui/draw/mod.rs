//! Paints the dashboard. Each screen only formats the rows that it shows.

mod grid;
mod help;
mod jobs;
mod overview;
mod page;
mod picture;
mod scene;
mod screen;
mod sets;
mod theme;
mod workers;

pub use scene::Scene;
