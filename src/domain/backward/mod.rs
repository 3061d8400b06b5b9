//! Upper bounds on a linear function of a skeleton's symbols, by backward substitution.
//!
//! This is CROWN (Zhang et al., 2018) with optimised lower slopes (α-CROWN, Xu et al., 2021) and with
//! multipliers for ReLU splits (β-CROWN, Wang et al., 2021). The hull planes are of the family of
//! Anderson et al. (2020).
//!
//! It keeps this true: one backward sweep is a proof for any slopes and multipliers, and counts its own
//! rounding. So soundness depends on `substitute` and on what it calls, and not on `optimise`.

mod batch;
mod hull_planes;
mod maximise;
mod optimise;
mod query;
mod slab_multipliers;
mod substitute;

pub use query::{Answer, BranchingScore, Query, ReluSplit, Tuning};
