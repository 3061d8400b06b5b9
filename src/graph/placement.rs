//! A model's tie to a device, which keeps each layer's weights from their first use on.

use std::sync::{Arc, OnceLock};

use candle_core::{DType, Tensor};

use super::{Filter, Graph, Node};
use crate::numeric::device::Device;

/// One node's place on a device.
#[derive(Debug)]
pub struct Placement {
    pub device: Arc<Device>,
    weights: OnceLock<Tensor>,
}

impl Graph {
    /// Lets large work on this model go to `device`. A model keeps the first device it is given.
    pub fn place_on(&self, device: &Arc<Device>) {
        for node in &self.nodes {
            node.placement.get_or_init(|| Placement { device: device.clone(), weights: OnceLock::new() });
        }
    }
}

impl Node {
    pub fn placement(&self) -> Option<&Placement> {
        self.placement.get()
    }
}

impl Placement {
    /// The weights in `f64`. A node must bring the same filter each time.
    pub fn weights(&self, filter: &Filter<f32>, backend: &candle_core::Device) -> candle_core::Result<&Tensor> {
        if let Some(weights) = self.weights.get() {
            return Ok(weights);
        }
        let weights = filter.to_tensor(backend)?.to_dtype(DType::F64)?;
        Ok(self.weights.get_or_init(|| weights))
    }
}

impl Filter<f32> {
    /// The weights by kernel position, input channel and output channel of its group.
    pub fn to_tensor(&self, backend: &candle_core::Device) -> candle_core::Result<Tensor> {
        Tensor::from_slice(&self.weights, (self.window.taps(), self.inputs, self.width()), backend)
    }
}
