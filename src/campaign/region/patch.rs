//! Where a region lies on an image, and the inputs that it allows there.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};

use super::extent::Extent;
use crate::{
    analysis::{Axis, Factor, Picture, Region},
    dataset::{Layout, Normalisation, seeded_sample},
    graph::Shape,
    numeric::Interval,
};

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

/// A region at one position. One that is no box covers the whole image.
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
    pub(crate) fn place(&self, spec: usize, shape: Shape, layout: Layout) -> Result<Vec<Patch>> {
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
        let extent = match &self.extent {
            Extent::Directions(directions) => Extent::Directions(directions.fitted(shape, layout)?),
            other => other.clone(),
        };
        let patch = |name, at| Patch { name, spec, at, size, channels: channels.clone(), extent: extent.clone() };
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

    /// Whether its values move independently, within `at`, `size` and `channels`.
    pub fn is_box(&self) -> bool {
        self.extent.is_box()
    }

    /// Its factors and their ranges, in the order of a witness's coordinates. Other kinds have none.
    pub fn factors(&self) -> &[(Factor, Interval)] {
        if let Extent::Factors(factors) = &self.extent { factors } else { &[] }
    }

    /// How many numbers can move at once.
    pub fn free_values(&self) -> usize {
        match &self.extent {
            Extent::Radius(_) | Extent::Levels(_) => self.channels.len() * self.size[0] * self.size[1],
            Extent::Factors(factors) => factors.len(),
            Extent::Directions(directions) => directions.count(),
            Extent::Stuck => self.channels.len(),
        }
    }

    /// About how many bytes a job holds for its region alone, whatever the models.
    pub fn job_bytes(&self, shape: Shape) -> usize {
        /// Heuristic: the axis, its copies in the search, and its value in a few points and witnesses.
        const BYTES_AN_AXIS: usize = 384;
        match self.extent {
            Extent::Radius(_) | Extent::Levels(_) => BYTES_AN_AXIS * self.free_values(),
            Extent::Stuck => BYTES_AN_AXIS * shape.len(),
            Extent::Factors(_) | Extent::Directions(_) => size_of::<f64>() * shape.len() * self.free_values(),
        }
    }

    /// The inputs that it allows around an image. They are clipped to valid pixels where there is a normalisation.
    ///
    /// # Panics
    /// If the extent does not fit the image, which a plan checks as it loads.
    pub fn around(
        &self,
        input: &[f32],
        bytes: Option<&[u8]>,
        shape: Shape,
        normalisation: Option<&Normalisation>,
    ) -> Region {
        const UNFIT: &str = "the region fits the image";
        let ends_of = |input: &Normalisation| -> Vec<[f32; 2]> {
            (0..shape.channels).map(|channel| [0, u8::MAX].map(|pixel| input.value(channel, pixel))).collect()
        };
        let ends = normalisation.map(ends_of);
        let picture = ends.as_deref().map(|black_and_white| Picture { input, shape, black_and_white });
        match &self.extent {
            &Extent::Radius(radius) => self.box_of(shape, |channel, index| {
                let valid = normalisation.map_or(Interval::ALL, |normalisation| normalisation.valid(channel));
                Axis::around(index, input[index], radius, valid)
            }),
            &Extent::Levels(levels) => self.box_of(shape, |channel, index| {
                let (pixels, normalisation) = bytes.zip(normalisation).expect(UNFIT);
                let reach = pixels[index].saturating_sub(levels)..=pixels[index].saturating_add(levels);
                Axis::among(index, reach.map(|pixel| normalisation.value(channel, pixel)).collect())
            }),
            Extent::Factors(factors) => picture.expect(UNFIT).under_factors(factors).expect(UNFIT),
            Extent::Directions(directions) => {
                let widened = |image: &[f32]| image.iter().map(|&value| f64::from(value)).collect();
                let images: Vec<Arc<[f64]>> = directions.images().map(widened).collect();
                Region::along(&images, directions.radius, picture.map(Picture::valid))
            }
            Extent::Stuck => picture.expect(UNFIT).with_a_stuck_pixel(),
        }
    }

    /// `axis` is given each value's channel and index.
    fn box_of(&self, shape: Shape, axis: impl Fn(usize, usize) -> Axis) -> Region {
        let mut axes = Vec::with_capacity(self.free_values());
        for &channel in &self.channels {
            for row in self.at[0]..self.at[0] + self.size[0] {
                let start = channel * shape.pixels() + row * shape.width + self.at[1];
                axes.extend((start..start + self.size[1]).map(|index| axis(channel, index)));
            }
        }
        Region::of(axes)
    }
}
