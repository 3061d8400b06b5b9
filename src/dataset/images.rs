//! A set of images, with their labels and class names.

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    classes::{CIFAR10_CLASSES, ClassNames},
    limits::{check_shape, check_size},
    normalise::Normalisation,
    pictures::framing::Framing,
    pixels::Pixels,
    store::Store,
};
use crate::graph::Shape;

/// Images that are read at one shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    shape: Shape,
    /// Each with the index of its first image. There is at least one.
    stores: Vec<(usize, Store)>,
    framing: Framing,
    /// Whether the source holds no image with more than one channel.
    is_grey: bool,
    labels: Option<Vec<usize>>,
    pub(super) class_names: Vec<String>,
    /// Whether the labels are only the alphabetical order of class folders.
    pub(super) labelled_by_name: bool,
    /// What was made of a CSV file's columns, for when no model fits them.
    pub(super) rows_read_as: Option<String>,
}

impl Dataset {
    /// Images that lie one after another in `values`.
    pub(super) fn in_memory(shape: Shape, values: Pixels) -> Result<Self> {
        check_shape(shape)?;
        if let Pixels::Floats(values) = &values
            && let Some(index) = values.iter().position(|value| !value.is_finite())
        {
            bail!("image {} holds a value that is NaN, infinite or too large for float32", index / shape.len());
        }
        Self::new(shape, Store::Memory(shape, values))
    }

    pub(super) fn new(shape: Shape, store: Store) -> Result<Self> {
        ensure!(store.count() > 0, "it holds no images");
        Ok(Self {
            shape,
            stores: vec![(0, store)],
            framing: Framing::default(),
            is_grey: shape.channels == 1,
            labels: None,
            class_names: Vec::new(),
            labelled_by_name: false,
            rows_read_as: None,
        })
    }

    pub(super) fn with_labels(mut self, labels: Vec<usize>) -> Result<Self> {
        ensure!(labels.len() == self.count(), "there are {} labels for {} images", labels.len(), self.count());
        self.labels = Some(labels);
        Ok(self)
    }

    /// Resizes and crops each image as it is read.
    pub(super) fn framed(self, framing: Framing) -> Result<Self> {
        if !framing.is_none() {
            ensure!(self.is_8_bit(), "`resize` and `crop` need 8-bit images; float images are network input already");
            ensure!(
                self.shape.pixels() > 1 || self.has_files(),
                "`resize` and `crop` need images; give flat rows a `shape`"
            );
        }
        let shape = framing.output(self.shape);
        check_shape(shape).map(|()| Self { shape, framing, ..self })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn framing(&self) -> Framing {
        self.framing
    }

    pub fn count(&self) -> usize {
        self.stores.last().map_or(0, |(first, store)| first + store.count())
    }

    /// Whether the images are 8-bit pixels, which need a normalisation.
    pub fn is_8_bit(&self) -> bool {
        !matches!(self.stores[0].1, Store::Memory(_, Pixels::Floats(_)))
    }

    /// Whether the source is grey, even if its channel is repeated for the models.
    pub fn is_grey(&self) -> bool {
        self.is_grey
    }

    /// Whether some images are read from disk each time.
    pub fn has_files(&self) -> bool {
        self.stores.iter().any(|(_, store)| matches!(store, Store::Files(_)))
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

    /// An image's store, and its index there.
    fn locate(&self, image: usize) -> (&Store, usize) {
        let (first, store) = &self.stores[self.stores.partition_point(|&(first, _)| first <= image) - 1];
        (store, image - first)
    }

    /// An error names the picture's file.
    pub fn read(&self, image: usize) -> Result<Pixels> {
        let (store, index) = self.locate(image);
        Ok(match store.read(index, &self.framing, self.shape)? {
            Pixels::Bytes(grey) if grey.len() < self.shape.len() => Pixels::Bytes(grey.repeat(self.shape.channels)),
            pixels => pixels,
        })
    }

    /// What the network is given for an image.
    pub fn input(&self, image: usize, normalisation: &Normalisation) -> Result<Vec<f32>> {
        Ok(self.read(image)?.input(normalisation, self.shape))
    }

    /// With the shape and the framing, this determines an image's pixels. It costs far less than
    /// reading a picture, and refuses one that is missing, cut short or of the wrong size.
    pub fn digest(&self, image: usize) -> Result<[u8; 32]> {
        let (store, index) = self.locate(image);
        store.digest(index, &self.framing, self.shape)
    }

    /// Whether the images are of ImageNet's order of size, at which a forward pass takes a good part of a second.
    pub fn holds_photos(&self) -> bool {
        self.shape.pixels() >= 128 * 128
    }

    /// Loads models for these images. Grey images become colour ones if only those fit.
    pub fn fit<T>(self, load: impl Fn(Shape) -> Result<T>) -> Result<(Self, T)> {
        let error = match load(self.shape) {
            Ok(models) => return Ok((self, models)),
            Err(error) => error,
        };
        if let Some((shape, Ok(models))) = self.colour_shape().map(|shape| (shape, load(shape))) {
            return Ok((Self { shape, ..self }, models));
        }
        if self.has_files() && self.framing.is_none() {
            bail!(
                "{error:#}\nNote that the first picture is {}; `resize` and `crop` bring pictures to another size.",
                self.shape
            );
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

    /// The shape of grey 8-bit images with their channel repeated three times.
    fn colour_shape(&self) -> Option<Shape> {
        (self.shape.channels == 1 && self.is_8_bit()).then_some(Shape { channels: 3, ..self.shape })
    }

    /// Takes a stated shape, which may make grey images colour ones.
    pub(super) fn with_shape(self, shape: Shape) -> Result<Self> {
        let fits = shape == self.shape || Some(shape) == self.colour_shape();
        ensure!(fits, "`shape` is {shape}, but the images are {}", self.shape);
        Ok(Self { shape, ..self })
    }

    /// Names the classes in the model's order. Class folders are matched to them by name.
    pub fn name_classes(&mut self, names: &ClassNames) -> Result<()> {
        let labels = self.labels.as_deref_mut().unwrap_or_default();
        if self.labelled_by_name {
            let positions = names.positions(&self.class_names)?;
            labels.iter_mut().for_each(|label| *label = positions[*label]);
        } else if let Some(label) = labels.iter().find(|&&label| label >= names.count()) {
            bail!("an image has the label {label}, but there are only {} class names", names.count());
        }
        (self.class_names, self.labelled_by_name) = (names.shown(), false);
        Ok(())
    }

    /// Where class folders hold just some of CIFAR-10's classes and the model has ten outputs,
    /// gives them CIFAR-10's labels: their alphabetical positions would be wrong.
    pub fn fit_classes(&mut self, outputs: usize) {
        if outputs == CIFAR10_CLASSES.len() && self.lacks_class_folders(outputs) {
            // Folders with other names keep their labels.
            self.name_classes(&ClassNames::cifar10()).ok();
        }
    }

    /// Whether the labels are the order of class folders that are too few to be the model's classes.
    pub fn lacks_class_folders(&self, outputs: usize) -> bool {
        self.labelled_by_name && self.class_names.len() < outputs
    }

    pub(super) fn append(&mut self, other: Self) -> Result<()> {
        let shape = [self.shape, other.shape].into_iter().find(|&shape| {
            [&*self, &other].iter().all(|part| shape == part.shape || Some(shape) == part.colour_shape())
        });
        let Some(shape) = shape else {
            bail!("its images are {}, but those before it are {}", other.shape, self.shape)
        };
        ensure!(self.is_8_bit() == other.is_8_bit(), "8-bit and float images cannot be mixed");
        ensure!(self.class_names == other.class_names, "its classes are not those of the images before it");
        match (&mut self.labels, other.labels) {
            (Some(labels), Some(more)) => labels.extend(more),
            (None, None) => {}
            _ => bail!("labelled and unlabelled images cannot be mixed"),
        }
        let count = self.count();
        self.stores.extend(other.stores.into_iter().map(|(first, store)| (count + first, store)));
        (self.shape, self.is_grey) = (shape, self.is_grey && other.is_grey);
        check_size(self.stores.iter().map(|(_, store)| store.bytes_in_memory()).sum())
    }
}
