//! Content keys: two jobs with the same key ask for the same ranges.

use std::fmt;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Extent, Patch, Plan, Variant};
use crate::analysis;

/// A SHA-256 hash of all that determines a job's true ranges and the method that bounds them. Names,
/// thresholds and limits are left out, so that a change to one of those re-judges what is stored.
/// A margin is part of it, since agreement that is proved under one says nothing under a smaller one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub [u8; 32]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Key {
    /// JSON keeps the parts apart, and does not change when an enum is reordered.
    fn of(parts: &impl Serialize) -> Self {
        Self(Sha256::digest(serde_json::to_vec(parts).expect("the parts of a key are plain data")).into())
    }

    fn joining(keys: [Self; 3]) -> Self {
        Self(Sha256::digest(keys.map(|key| key.0).as_flattened()).into())
    }
}

impl Plan {
    /// Every job's key, in the order of the jobs. Equal images or models give equal keys.
    pub fn keys(&self) -> Vec<Key> {
        let regions: Vec<Key> = self.regions.iter().map(|patch| self.region_key(patch)).collect();
        let variants: Vec<Key> = self.variants.iter().map(|variant| self.variant_key(variant)).collect();
        let of_image = |&digest: &[u8; 32]| {
            let (image, variants) = (Key(digest), &variants);
            let of_region = move |&region| variants.iter().map(move |&variant| Key::joining([image, region, variant]));
            regions.iter().flat_map(of_region)
        };
        self.digests.par_iter().flat_map_iter(of_image).collect()
    }

    /// With an image's digest, this fixes the network's input and the region's set of inputs.
    fn region_key(&self, patch: &Patch) -> Key {
        let shape = self.dataset.shape();
        let normalisation = self.campaign.input.as_ref().map(|input| {
            let of_channel = |channel| [input.divisor(), input.mean(channel), input.std(channel)].map(f32::to_bits);
            (0..shape.channels).map(of_channel).collect::<Vec<_>>()
        });
        let extent = match &patch.extent {
            Extent::Radius(radius) => json!({ "radius": radius }),
            Extent::Levels(levels) => json!({ "levels": levels }),
            Extent::Factors(factors) => {
                factors.iter().map(|(factor, range)| (factor.to_string(), json!([range.low, range.high]))).collect()
            }
            Extent::Directions(directions) => {
                let mut hash = Sha256::new();
                directions.images().flatten().for_each(|value| hash.update(value.to_le_bytes()));
                json!({ "directions": hex::encode(hash.finalize()), "radius": directions.radius })
            }
            Extent::Stuck => json!("stuck"),
        };
        let images = (
            [shape.channels, shape.height, shape.width],
            self.dataset.is_8_bit(),
            self.dataset.framing(),
            normalisation,
        );
        Key::of(&(images, patch.at, patch.size, &patch.channels, extent))
    }

    fn variant_key(&self, variant: &Variant) -> Key {
        let digests = [&self.original.digest, &variant.model.digest];
        Key::of(&(
            analysis::VERSION,
            digests,
            variant.require.outputs,
            variant.require.margin,
            self.campaign.search.method,
        ))
    }
}
