//! Regions: where they lie on an image, and the box that each puts around it.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, ensure};

use crate::{
    analysis::{Axis, Region},
    dataset::{Normalisation, seeded_sample},
    graph::Shape,
    numeric::Interval,
    text,
};

/// How far each value of a region may move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// In the network's input units.
    Radius(f64),
    /// Whole 8-bit levels, up and down.
    Levels(u8),
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Radius(radius) => write!(f, "±{radius}"),
            Self::Levels(levels) => write!(f, "±{}", text::counted(levels.into(), "level")),
        }
    }
}

/// The positions of a swept region: a grid, or a sample of it. Every image gets the same ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sweep {
    pub stride: usize,
    pub sample: Option<usize>,
    pub seed: u64,
}

/// A region as the campaign describes it. Pairs are rows, then columns.
#[derive(Clone, Debug, PartialEq)]
pub struct RegionSpec {
    pub name: String,
    pub at: [usize; 2],
    /// `None` for the whole image.
    pub size: Option<[usize; 2]>,
    /// `None` for all.
    pub channels: Option<BTreeSet<usize>>,
    pub extent: Extent,
    pub sweep: Option<Sweep>,
}

/// A region at one position.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    /// The region's name, followed by `@row,column` if it is swept.
    pub name: String,
    /// Which of the campaign's regions it comes from.
    pub spec: usize,
    pub at: [usize; 2],
    pub size: [usize; 2],
    /// In rising order.
    pub channels: Vec<usize>,
    pub extent: Extent,
}

impl RegionSpec {
    /// Each position of this region, which is the campaign's number `spec`.
    pub(super) fn place(&self, spec: usize, shape: Shape) -> Result<Vec<Patch>> {
        let image = [shape.height, shape.width];
        let (at, size) = (self.at, self.size.unwrap_or(image));
        ensure!(
            (0..2).all(|axis| at[axis].saturating_add(size[axis]) <= image[axis]),
            "the region `{}` leaves the image: it is {}×{} at row {}, column {}, and the image is {}×{}{}",
            self.name,
            size[0],
            size[1],
            at[0],
            at[1],
            image[0],
            image[1],
            if self.size.is_none() { "; give it a `size`" } else { "" }
        );
        let channels: Vec<usize> = self.channels.clone().map_or_else(|| (0..shape.channels).collect(), Vec::from_iter);
        if let Some(channel) = channels.iter().find(|&&channel| channel >= shape.channels) {
            let last = shape.channels - 1;
            anyhow::bail!("the region `{}` names channel {channel}, but the channels are 0 to {last}", self.name);
        }
        let patch = |name, at| Patch { name, spec, at, size, channels: channels.clone(), extent: self.extent };
        let Some(sweep) = self.sweep else { return Ok(vec![patch(self.name.clone(), at)]) };
        let steps = |axis: usize| (0..=image[axis] - size[axis]).step_by(sweep.stride);
        let grid = steps(0).flat_map(|row| steps(1).map(move |column| [row, column]));
        let mut positions = seeded_sample(grid, sweep.sample.unwrap_or(usize::MAX), sweep.seed);
        positions.sort_unstable();
        Ok(positions.into_iter().map(|at| patch(format!("{}@{},{}", self.name, at[0], at[1]), at)).collect())
    }
}

impl Patch {
    /// The whole image, with each value free to move by `radius`.
    pub fn whole(shape: Shape, radius: f64) -> Self {
        let (size, channels) = ([shape.height, shape.width], (0..shape.channels).collect());
        Self { name: "image".into(), spec: 0, at: [0; 2], size, channels, extent: Extent::Radius(radius) }
    }

    pub fn free_values(&self) -> usize {
        self.channels.len() * self.size[0] * self.size[1]
    }

    /// The box around an image. It is clipped to valid pixels where there is a normalisation.
    ///
    /// # Panics
    /// If the patch is in levels, and the image has no `bytes` or no normalisation.
    pub fn around(
        &self,
        input: &[f32],
        bytes: Option<&[u8]>,
        shape: Shape,
        normalisation: Option<&Normalisation>,
    ) -> Region {
        let mut axes = Vec::with_capacity(self.free_values());
        for &channel in &self.channels {
            let valid = normalisation.map_or(Interval::ALL, |normalisation| normalisation.valid(channel));
            for row in self.at[0]..self.at[0] + self.size[0] {
                let start = channel * shape.pixels() + row * shape.width + self.at[1];
                axes.extend((start..start + self.size[1]).map(|index| match self.extent {
                    Extent::Radius(radius) => Axis::around(index, input[index], radius, valid),
                    Extent::Levels(levels) => {
                        let (pixels, normalisation) = bytes.zip(normalisation).expect("levels need 8-bit images");
                        let reach = pixels[index].saturating_sub(levels)..=pixels[index].saturating_add(levels);
                        Axis::among(index, reach.map(|pixel| normalisation.value(channel, pixel)).collect())
                    }
                }));
            }
        }
        Region { axes }
    }
}
