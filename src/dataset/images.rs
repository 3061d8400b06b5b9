//! A set of images, with their labels and class names.

use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    limits::{LARGEST_DATASET, check_shape, check_size},
    normalise::Normalisation,
};
use crate::graph::Shape;

pub const CIFAR10_CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];

/// Images of one shape, each in channel, row, column order.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    shape: Shape,
    values: Values,
    labels: Option<Vec<usize>>,
    pub(super) class_names: Vec<String>,
    /// Whether the labels are only the alphabetical order of class folders.
    pub(super) labelled_by_name: bool,
    /// What was made of a CSV file's columns, for when no model fits them.
    pub(super) rows_read_as: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Values {
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

/// One image, in channel, row, column order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pixels<'a> {
    Bytes(&'a [u8]),
    /// Network input as it stands.
    Floats(&'a [f32]),
}

impl Dataset {
    pub(super) fn new(shape: Shape, values: Values) -> Result<Self> {
        check_shape(shape)?;
        let dataset =
            Self { shape, values, labels: None, class_names: Vec::new(), labelled_by_name: false, rows_read_as: None };
        ensure!(dataset.count() > 0, "it holds no images");
        if let Values::Floats(values) = &dataset.values
            && let Some(index) = values.iter().position(|value| !value.is_finite())
        {
            bail!("image {} holds a value that is NaN, infinite or too large for float32", index / shape.len());
        }
        Ok(dataset)
    }

    pub(super) fn with_labels(mut self, labels: Vec<usize>) -> Result<Self> {
        ensure!(labels.len() == self.count(), "there are {} labels for {} images", labels.len(), self.count());
        self.labels = Some(labels);
        Ok(self)
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn count(&self) -> usize {
        let values = match &self.values {
            Values::Bytes(values) => values.len(),
            Values::Floats(values) => values.len(),
        };
        values / self.shape.len()
    }

    /// Whether the images are 8-bit pixels, which need a normalisation.
    pub fn is_8_bit(&self) -> bool {
        matches!(self.values, Values::Bytes(_))
    }

    pub fn is_labelled(&self) -> bool {
        self.labels.is_some()
    }

    pub fn label(&self, image: usize) -> Option<usize> {
        self.labels.as_ref().map(|labels| labels[image])
    }

    /// Empty where the source names no classes.
    pub fn class_names(&self) -> &[String] {
        &self.class_names
    }

    /// A label's name, or else its number.
    pub fn class_name(&self, label: usize) -> String {
        self.class_names.get(label).cloned().unwrap_or_else(|| label.to_string())
    }

    fn span(&self, image: usize) -> Range<usize> {
        image * self.shape.len()..(image + 1) * self.shape.len()
    }

    pub fn pixels(&self, image: usize) -> Pixels<'_> {
        match &self.values {
            Values::Bytes(values) => Pixels::Bytes(&values[self.span(image)]),
            Values::Floats(values) => Pixels::Floats(&values[self.span(image)]),
        }
    }

    /// What the network is given for an image. Float images are not normalised.
    pub fn input(&self, image: usize, normalisation: &Normalisation) -> Vec<f32> {
        match self.pixels(image) {
            Pixels::Bytes(pixels) => normalisation.apply(pixels, self.shape),
            Pixels::Floats(values) => values.to_vec(),
        }
    }

    /// Loads models for these images. Grey images become colour ones if only those fit.
    pub fn fit<T>(self, load: impl Fn(Shape) -> Result<T>) -> Result<(Self, T)> {
        let error = match load(self.shape) {
            Ok(models) => return Ok((self, models)),
            Err(error) => error,
        };
        if let Some(fitted) = self.to_colour().and_then(|colour| load(colour.shape).ok().map(|models| (colour, models)))
        {
            return Ok(fitted);
        }
        let Some(reading) = &self.rows_read_as else { return Err(error) };
        let len = self.shape.len();
        let fits = |&len: &usize| len > 0 && load(Shape::vector(len)).is_ok();
        match [len + 1, len - 1, len.saturating_sub(2)].into_iter().find(fits) {
            Some(taken) if taken > len => bail!(
                "{reading}, but the models take {taken}: a column is missing. \
                 If the rows have no labels, give the file a header such as `pixel0,pixel1,…`"
            ),
            Some(taken) => bail!(
                "{reading}, but the models take {taken}. \
                 If a column is an index, remove it, or name it `index` in a header"
            ),
            None => Err(anyhow!("{error:#}\nNote that {reading}.")),
        }
    }

    /// Grey 8-bit images with their channel repeated three times.
    pub(super) fn to_colour(&self) -> Option<Self> {
        let Values::Bytes(values) = &self.values else { return None };
        (self.shape.channels == 1 && values.len() <= LARGEST_DATASET / 3).then(|| Self {
            shape: Shape { channels: 3, ..self.shape },
            values: Values::Bytes(values.chunks(self.shape.len()).flat_map(|grey| grey.repeat(3)).collect()),
            labels: self.labels.clone(),
            class_names: self.class_names.clone(),
            labelled_by_name: self.labelled_by_name,
            rows_read_as: self.rows_read_as.clone(),
        })
    }

    /// Names the classes in the model's order. Class folders are matched to them by name.
    pub fn name_classes(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        let names: Vec<String> = names.iter().map(|name| name.as_ref().into()).collect();
        let labels = self.labels.as_deref_mut().unwrap_or_default();
        if self.labelled_by_name {
            let position = |folder: &String| match names.iter().position(|name| name.eq_ignore_ascii_case(folder)) {
                Some(position) => Ok(position),
                None => bail!("the class folder `{folder}` is not among the class names"),
            };
            let positions = self.class_names.iter().map(position).collect::<Result<Vec<_>>>()?;
            labels.iter_mut().for_each(|label| *label = positions[*label]);
        } else if let Some(label) = labels.iter().find(|&&label| label >= names.len()) {
            bail!("an image has the label {label}, but there are only {} class names", names.len());
        }
        (self.class_names, self.labelled_by_name) = (names, false);
        Ok(())
    }

    /// Where class folders hold just some of CIFAR-10's classes and the model has ten outputs,
    /// gives them CIFAR-10's labels: their alphabetical positions would be wrong.
    pub fn fit_classes(&mut self, outputs: usize) {
        if self.labelled_by_name && outputs == CIFAR10_CLASSES.len() && self.class_names.len() < outputs {
            // Folders with other names keep their labels.
            self.name_classes(&CIFAR10_CLASSES).ok();
        }
    }

    pub(super) fn append(&mut self, other: Self) -> Result<()> {
        ensure!(self.shape == other.shape, "its images are {}, but those before it are {}", other.shape, self.shape);
        let bytes = match (&mut self.values, other.values) {
            (Values::Bytes(values), Values::Bytes(more)) => extend(values, more),
            (Values::Floats(values), Values::Floats(more)) => extend(values, more),
            _ => bail!("8-bit and float images cannot be mixed"),
        };
        check_size(bytes)?;
        ensure!(self.class_names == other.class_names, "its classes are not those of the images before it");
        match (&mut self.labels, other.labels) {
            (Some(labels), Some(more)) => labels.extend(more),
            (None, None) => {}
            _ => bail!("labelled and unlabelled images cannot be mixed"),
        }
        Ok(())
    }
}

/// Returns the new size in bytes.
fn extend<T>(values: &mut Vec<T>, more: Vec<T>) -> usize {
    values.extend(more);
    size_of_val(&values[..])
}

pub(super) fn as_label(number: f64) -> Option<usize> {
    (number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as usize)
}
