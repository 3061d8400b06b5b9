//! One image of a plan, as it has been read.

use anyhow::Result;

use super::Plan;
use crate::{analysis::Region, dataset::Pixels};

pub struct Image<'a> {
    plan: &'a Plan,
    /// What the networks are given, in channel, row, column order.
    pub input: Vec<f32>,
    /// The pixels of an 8-bit image, in the same order.
    pub bytes: Option<Vec<u8>>,
}

impl Plan {
    /// Reads an image, by its index in the dataset.
    pub fn image(&self, image: usize) -> Result<Image<'_>> {
        let bytes = match self.dataset.pixels(image) {
            Pixels::Bytes(bytes) => Some(bytes.into()),
            Pixels::Floats(_) => None,
        };
        Ok(Image { plan: self, input: self.input(image), bytes })
    }
}

impl Image<'_> {
    /// The inputs that one of [`Plan::regions`] allows around this image.
    pub fn region(&self, region: usize) -> Region {
        let (plan, pixels) = (self.plan, self.bytes.as_deref().map_or(Pixels::Floats(&self.input), Pixels::Bytes));
        plan.regions[region].around(pixels, plan.dataset.shape(), plan.campaign.input.as_ref())
    }
}
