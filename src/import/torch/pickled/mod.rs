//! Whole pickled modules, which state some or all of their structure.

mod agreement;
mod module;

pub use self::{
    agreement::ensure_agreement,
    module::{Module, attributes},
};
