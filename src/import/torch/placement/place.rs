//! What is found out about each step.

use crate::graph::Quantizer;

/// Which form of its inputs a step takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reads {
    /// What their quantizers give. A converted model then runs the step on codes.
    Quantized,
    /// What the steps before it computed, as floats.
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub reads: Reads,
    /// The quantizer of its result. After a step that reads floats, only quantized readers see it.
    pub quantizer: Option<Quantizer>,
}

impl Place {
    pub const PLAIN: Self = Self { reads: Reads::Quantized, quantizer: None };
    pub const FLOAT: Self = Self { reads: Reads::Float, quantizer: None };

    pub fn with(self, quantizer: Option<Quantizer>) -> Self {
        Self { quantizer, ..self }
    }

    /// Whether a quantized step can read its result.
    pub fn is_quantized(self) -> bool {
        self.reads == Reads::Quantized || self.quantizer.is_some()
    }
}
