//! The campaign file: its syntax, and the checks that need no model or image.

mod read;
mod regions;
mod syntax;
mod values;

pub use read::time_limit;
pub use syntax::schema;
