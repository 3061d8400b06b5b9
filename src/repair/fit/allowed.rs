//! What a file can hold for each weight.

use crate::import::stored::Encoding;

/// Heuristic: with fewer codes than this, rounding the weights does more harm than rounding the activations.
const COARSE_CODES: f32 = 32.0;

/// The values that a weight can be stored as.
pub enum Allowed {
    Floats(Encoding),
    /// `(code - zero) · step`, for the codes from the first to the last of these.
    Grid {
        steps_and_zeros: Vec<[f32; 2]>,
        codes: [f32; 2],
    },
}

impl Allowed {
    /// The nearest value, and whether the weight lay beyond all of them.
    #[inline]
    pub fn nearest(&self, index: usize, weight: f32) -> (f32, bool) {
        match self {
            Self::Floats(encoding) => (encoding.nearest(weight.into()) as f32, false),
            Self::Grid { steps_and_zeros, codes: [low, high] } => {
                let [step, zero] = steps_and_zeros[index];
                let code = (weight / step).round_ties_even() + zero;
                ((code.max(*low).min(*high) - zero) * step, code < *low || code > *high)
            }
        }
    }

    /// At each stage, the weights beyond the grid are rounded and held, and so are all but one of every
    /// so many inputs' weights. The others then make up for it.
    pub fn stages(&self) -> &'static [usize] {
        match self {
            Self::Floats(_) => &[],
            Self::Grid { codes: [low, high], .. } if high - low < COARSE_CODES => &[1, 2, 4, 8],
            Self::Grid { .. } => &[1],
        }
    }
}
