//! One node's state in a run.

use crate::numeric::vectorised;

/// What a run keeps of one node.
#[derive(Clone, Default)]
pub(super) struct Layer {
    pub values: Vec<f64>,
    /// Bounds the Euclidean distance from `values` to the model's true values.
    pub error: f64,
    /// The squared rounding error that the node itself adds, for each pixel.
    pub squared_local_errors: Vec<f64>,
    /// The pixels that the last update changed.
    pub changed: Vec<usize>,
}

impl Layer {
    /// Takes in the new values of these pixels, and notes those that differ.
    pub fn store<'v>(&mut self, pixels: &[usize], values: impl Iterator<Item = &'v [f64]>) {
        for (&pixel, fresh) in pixels.iter().zip(values) {
            let stored = &mut self.values[pixel * fresh.len()..][..fresh.len()];
            if replace(stored, fresh) {
                self.changed.push(pixel);
            }
        }
    }
}

vectorised!(
    /// Says whether any value changed.
    fn replace(stored: &mut [f64], fresh: &[f64]) -> bool {
        let mut differs = false;
        for (stored, &fresh) in stored.iter_mut().zip(fresh) {
            differs |= std::mem::replace(stored, fresh) != fresh;
        }
        differs
    }
);
