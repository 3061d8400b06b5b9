//! Drafts a campaign, and guesses what the model files and the images leave out.

mod guess;
mod race;
mod text;

pub use text::Draft;
