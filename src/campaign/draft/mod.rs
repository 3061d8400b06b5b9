//! Drafts a campaign, and guesses what the model files and the images leave out.

mod findings;
mod guess;
mod measure;
mod race;
mod text;

pub use findings::Given;
pub use text::Draft;
