//! Writes a copy of a variant that strays less from its original, and audits it.
//!
//! This is the loop of Mo and Xiang (2024): measure, restore, repeat. The restoring is least squares,
//! layer by layer. No proof rests on anything here, since each copy is loaded afresh and audited as
//! any other variant is. Each module uses only those declared above it.

mod workshop;

mod layers;

mod fit;

mod write;

mod copy;

mod images;

mod figures;

mod witnesses;

mod remedy;

mod audit;

mod rounds;

pub use audit::Audit;
pub use copy::Changes;
pub use figures::{Comparison, Figures};
pub use images::ImageChoice;
pub use remedy::{Evidence, Remedy};
pub use rounds::{Ending, Progress, Repair, Request, Round, repair};
pub use workshop::Machine;
