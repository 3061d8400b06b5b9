//! Counts the sets that a job makes, by the layer whose split made them.

use serde::{Deserialize, Serialize};

use crate::domain::skeleton::Skeleton;

/// What became of the sets at one layer that can split them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LayerSets {
    /// The layer's name, after `original ` or `variant `. Splits of the region are under `input`.
    pub layer: String,
    /// Neurons here that can take either side of a kink, or whose curve is relaxed.
    pub unstable: u64,
    /// Sets made here that are still open.
    pub alive: u64,
    /// Sets made here.
    pub split: u64,
    /// Sets made here that were found empty, or unable to move any end.
    pub dropped: u64,
}

/// Which layer's split made a set.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Origin(usize);

impl Origin {
    pub const INPUT: Self = Self(0);

    pub fn of_unit(skeleton: &Skeleton, unit: usize) -> Self {
        Self(1 + skeleton.units[unit].layer)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SetCounts {
    pub layers: Vec<LayerSets>,
}

impl SetCounts {
    pub fn new() -> Self {
        Self { layers: vec![LayerSets { layer: "input".into(), ..LayerSets::default() }] }
    }

    /// Takes the layers and their unstable neurons from the skeleton being worked on.
    pub fn describe(&mut self, skeleton: &Skeleton) {
        self.layers.resize(self.layers.len().max(1 + skeleton.layers.len()), LayerSets::default());
        for (row, name) in self.layers[1..].iter_mut().zip(&skeleton.layers) {
            (row.layer, row.unstable) = (name.to_string(), 0);
        }
        skeleton.units.iter().for_each(|unit| self.layers[1 + unit.layer].unstable += 1);
    }

    /// Takes these to be all the open sets.
    pub fn recount(&mut self, origins: impl Iterator<Item = Origin>) {
        self.layers.iter_mut().for_each(|row| row.alive = 0);
        origins.for_each(|origin| self.layers[origin.0].alive += 1);
    }

    /// Counts sets that are now open.
    pub fn open(&mut self, origin: Origin, count: u64) {
        let row = &mut self.layers[origin.0];
        (row.split, row.alive) = (row.split + count, row.alive + count);
    }

    /// Counts an open set that has been split or finished.
    pub fn close(&mut self, origin: Origin) {
        let row = &mut self.layers[origin.0];
        row.alive = row.alive.saturating_sub(1);
    }

    /// Counts an open set that turned out not to matter.
    pub fn discard(&mut self, origin: Origin) {
        self.close(origin);
        self.layers[origin.0].dropped += 1;
    }

    /// Counts parts of the input that were done with as soon as they were made.
    pub fn count_dropped(&mut self, count: u64) {
        let row = &mut self.layers[0];
        (row.split, row.dropped) = (row.split + count, row.dropped + count);
    }

    /// Counts sets that were finished as soon as they were made: by the input, and by named layers.
    pub fn count_visited(&mut self, by_input: u64, by_layers: Vec<(String, u64)>) {
        self.layers[0].split += by_input;
        for (layer, count) in by_layers {
            let place = self.layers.iter().position(|row| row.layer == layer).unwrap_or(self.layers.len());
            self.layers.resize(self.layers.len().max(place + 1), LayerSets { layer, ..LayerSets::default() });
            let row = &mut self.layers[place];
            (row.split, row.unstable) = (row.split + count, row.unstable + count);
        }
    }

    pub fn sets(&self) -> u64 {
        self.layers.iter().map(|row| row.split).sum::<u64>().max(1)
    }
}
