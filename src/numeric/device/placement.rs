//! A layer's tie to a device, which keeps its weights there from their first use on.

use std::sync::{Arc, OnceLock};

use candle_core::{DType, Tensor};

use super::choice::Device;

/// A convolution's weights: one matrix from input to output channels for each kernel position.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub entries: &'a [f32],
    /// Kernel positions, rows and columns.
    pub shape: (usize, usize, usize),
}

/// A matrix on a device.
pub struct DeviceRows(Tensor);

impl DeviceRows {
    /// The index at which candle gathers a row of zeros.
    pub const NO_ROW: u32 = u32::MAX;
    /// candle's kernels index with 32 bits.
    pub const MOST_NUMBERS: usize = 1 << 31;
}

#[derive(Debug)]
pub struct Placement {
    pub device: Arc<Device>,
    weights: OnceLock<Tensor>,
}

impl Placement {
    pub fn new(device: Arc<Device>) -> Self {
        Self { device, weights: OnceLock::new() }
    }

    /// The weights in `f64`. A layer must bring the same ones each time.
    pub fn weights(&self, weights: Weights, backend: &candle_core::Device) -> candle_core::Result<&Tensor> {
        if let Some(weights) = self.weights.get() {
            return Ok(weights);
        }
        let weights = Tensor::from_slice(weights.entries, weights.shape, backend)?.to_dtype(DType::F64)?;
        Ok(self.weights.get_or_init(|| weights))
    }

    /// Sends up pieces of whole rows, as one matrix. Gives nothing if the device fails.
    pub fn upload(&self, width: usize, pieces: impl Iterator<Item = Vec<f64>>) -> Option<DeviceRows> {
        self.device.attempt(|backend| {
            let pieces = pieces.map(|rows| Tensor::from_slice(&rows, (rows.len() / width, width), backend));
            Tensor::cat(&pieces.collect::<Result<Vec<_>, _>>()?, 0).map(DeviceRows)
        })
    }

    /// For each kernel position in turn, gathers the rows that `reads` lists for it, multiplies
    /// them by its weights, and adds. Gives nothing if the device fails.
    pub fn gathered_product(&self, input: &DeviceRows, reads: Vec<u32>, weights: Weights) -> Option<Vec<f64>> {
        self.device.attempt(|backend| {
            let (taps, rows) = (weights.shape.0, reads.len() / weights.shape.0);
            let (weights, reads) = (self.weights(weights, backend)?, Tensor::from_vec(reads, (taps, rows), backend)?);
            let product = |tap| input.0.index_select(&reads.get(tap)?, 0)?.matmul(&weights.get(tap)?);
            (1..taps).try_fold(product(0)?, |sums, tap| sums + product(tap)?)?.flatten_all()?.to_vec1()
        })
    }
}
