//! One image of a plan, as it has been read.

use anyhow::{Result, ensure};

use super::Plan;
use crate::analysis::Region;

pub struct Image<'a> {
    plan: &'a Plan,
    /// What the networks are given, in channel, row, column order.
    pub input: Vec<f32>,
    /// The pixels of an 8-bit image, in the same order.
    pub bytes: Option<Vec<u8>>,
}

impl Plan {
    /// Reads an image, by its index in the dataset. Its results are stored under the digest that
    /// it had when the plan was loaded, so a picture that has changed since is refused.
    pub fn image(&self, image: usize) -> Result<Image<'_>> {
        let pixels = self.dataset.read(image)?;
        if let (true, Ok(position)) = (self.dataset.has_files(), self.images.binary_search(&image)) {
            let is_unchanged = self.dataset.digest(image)? == self.digests[position];
            ensure!(is_unchanged, "the file of image {image} has changed since the campaign was loaded; run it again");
        }
        let input = pixels.input(&self.campaign.input.clone().unwrap_or_default(), self.dataset.shape());
        Ok(Image { plan: self, input, bytes: pixels.bytes().map(Vec::from) })
    }
}

impl Image<'_> {
    /// The inputs that one of [`Plan::regions`] allows around this image.
    pub fn region(&self, region: usize) -> Region {
        let plan = self.plan;
        plan.regions[region].around(
            &self.input,
            self.bytes.as_deref(),
            plan.dataset.shape(),
            plan.campaign.input.as_ref(),
        )
    }
}
