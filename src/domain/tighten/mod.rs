//! Adds neurons to a skeleton, with their bounds as tight as backward substitution can make them.
//!
//! These are CROWN's intermediate bounds. Pairing is a differential bound in the spirit of ReluDiff and
//! NeuroDiff (Paulsen et al., 2020). It keeps this true: a neuron is folded away only if its curve is
//! proved to be a line on its bounds, and a pair counts only once its distance is proved. Soundness
//! depends on all but the choice of partners.

mod candidate;
mod matcher;
mod pairing;
mod restrict;
mod softmax;
mod stage;

pub use candidate::{Candidate, Partner, Relaxation, Tightening, merge_equal};
pub use matcher::Matcher;
pub use restrict::Restricted;
