//! The generator images of a region, from a `.npy` file.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    dataset::{Array, Layout},
    graph::Shape,
};

/// The most directions in one region.
const MOST_DIRECTIONS: usize = 4096;

/// The image plus any sum of these, each times a real within the radius. They are in the network's input units.
#[derive(Clone, Debug, PartialEq)]
pub struct Directions {
    pub file: PathBuf,
    pub radius: f64,
    /// The array's shape. Once it is fitted to the images, it is the count and then the values of one image.
    sizes: Vec<usize>,
    values: Arc<[f32]>,
}

impl Directions {
    pub(crate) fn read(file: &Path, radius: f64) -> Result<Self> {
        let read = || {
            let array = Array::read(file)?;
            let (sizes, values) = (array.shape.clone(), array.into_floats()?);
            ensure!(values.iter().all(|value| value.is_finite()), "it holds a value that is NaN or infinite");
            Ok(Self { file: file.into(), radius, sizes, values: values.into() })
        };
        read().with_context(|| file.display().to_string())
    }

    pub fn count(&self) -> usize {
        self.sizes.first().copied().unwrap_or(1)
    }

    /// Each direction, in channel, row, column order.
    pub fn images(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.values.len() / self.count())
    }

    /// The array may hold one direction or many, with its channels first or last, or flat. Where
    /// its shape does not tell the order, that is the `layout` of the images.
    pub(super) fn fitted(&self, shape: Shape, layout: Layout) -> Result<Self> {
        let (Shape { channels, height, width }, file) = (shape, self.file.display());
        let has_form = |form: &[usize]| self.sizes == form || self.sizes.get(1..) == Some(form);
        let order = match (has_form(&[channels, height, width]), has_form(&[height, width, channels])) {
            (true, false) => Layout::Chw,
            (false, true) => Layout::Hwc,
            (true, true) => layout,
            (false, false) if has_form(&[shape.len()]) || channels == 1 && has_form(&[height, width]) => layout,
            (false, false) => bail!(
                "the `directions` in {file} have the shape {:?}, but the images need [count, {channels}, {height}, {width}]",
                self.sizes
            ),
        };
        let count = self.values.len() / shape.len();
        ensure!(count <= MOST_DIRECTIONS, "{file} holds {count} `directions`, and the limit is {MOST_DIRECTIONS}");
        let values = match order {
            Layout::Chw => self.values.clone(),
            Layout::Hwc => {
                let images = self.values.chunks(shape.len());
                images.flat_map(|image| (0..shape.len()).map(move |planar| image[shape.stored_index(planar)])).collect()
            }
        };
        Ok(Self { file: self.file.clone(), radius: self.radius, sizes: vec![count, shape.len()], values })
    }
}
