//! Settles all that a draft says about the images and the models.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{guess::Guess, race::Score};
use crate::{
    dataset::{ClassNames, Dataset, Framing, Normalisation, Source, seeded_sample},
    graph::{Quantizer, Shape},
    import::{self, ModelSpec},
    numeric::Interval,
};

/// What the user has said.
pub struct Given {
    pub original: ModelSpec,
    pub variants: Vec<ModelSpec>,
    /// With one path.
    pub source: Source,
    pub class_names: Option<PathBuf>,
}

pub(super) struct Findings {
    pub dataset: Dataset,
    /// Whether the images are 8-bit, or floats that a usual normalisation has made of 8-bit pixels.
    pub has_pixels: bool,
    /// Those that were tried, likeliest first, with their names.
    pub normalisations: Vec<(&'static str, Normalisation)>,
    /// From best to worst. Empty if no labels could rank the normalisations.
    pub ranking: Vec<Score>,
    pub original: Guess,
    pub variants: Vec<Guess>,
}

impl Findings {
    pub fn new(given: &Given) -> Result<Self> {
        // Trying guesses takes seconds, so a variant that cannot be read is refused first.
        for variant in &given.variants {
            import::needs(&variant.file, variant.key.as_deref())?;
        }
        let (mut dataset, mut original) = load_images(given)?.fit(|shape| Guess::first(&given.original, shape))?;
        let (shape, outputs) = (dataset.shape(), original.classes);
        match &given.class_names {
            Some(path) => {
                let names = ClassNames::read(path)?;
                let (path, count) = (path.display(), names.count());
                ensure!(count == outputs || outputs == 1, "{path} has {count} names for the model's {outputs} outputs");
                dataset.name_classes(&names)?;
            }
            None => dataset.fit_classes(outputs),
        }
        let mut normalisations = Normalisation::usual(shape);
        let mut has_pixels = true;
        if !dataset.is_8_bit() {
            let maker = maker_of_floats(&dataset, &normalisations)?;
            (has_pixels, normalisations) = (maker.is_some(), vec![normalisations.swap_remove(maker.unwrap_or(0))]);
        }
        let usual: Vec<_> = normalisations.iter().map(|(_, normalisation)| normalisation.clone()).collect();
        let ranking = original.settle_original(&dataset, &usual)?;
        let inheriting = |variant: &ModelSpec| {
            let layers = original.spec.layers.clone().or(variant.layers.clone());
            Guess::first(&ModelSpec { layers, ..variant.clone() }, shape)
        };
        let mut variants: Vec<Guess> = given.variants.iter().map(inheriting).collect::<Result<_>>()?;
        match ranking.first() {
            Some(best) => {
                variants.iter_mut().try_for_each(|variant| variant.settle_variant(&dataset, &usual[best.entrant]))?
            }
            None => {
                if let Some(quantizer) = variants.iter().chain([&original]).find_map(|guess| guess.input_quantizer) {
                    let misfit = |normalisation| misfit(normalisation, quantizer, shape.channels);
                    let best = (0..usual.len()).min_by(|&a, &b| misfit(&usual[a]).total_cmp(&misfit(&usual[b])));
                    normalisations[..=best.unwrap_or(0)].rotate_right(1);
                }
            }
        }
        Ok(Self { dataset, has_pixels, normalisations, ranking, original, variants })
    }

    pub fn normalisation(&self) -> &Normalisation {
        &self.normalisations[self.ranking.first().map_or(0, |best| best.entrant)].1
    }
}

/// Pictures that are not all of the original's size are framed in the usual way, unless the user has named one.
fn load_images(Given { original, source, .. }: &Given) -> Result<Dataset> {
    let as_they_are = source.load();
    let stated = original.input.or(import::needs(&original.file, original.key.as_deref())?.input);
    let wanted = match &as_they_are {
        _ if !source.framing.is_none() => None,
        Ok(dataset) if !dataset.has_files() => None,
        Ok(dataset) if has_mixed_sizes(dataset) => stated.or(Some(usual_input(dataset))),
        Ok(dataset) => {
            stated.filter(|stated| [stated.height, stated.width] != [dataset.shape().height, dataset.shape().width])
        }
        Err(_) => stated,
    };
    let Some(wanted) = wanted.filter(|wanted| wanted.pixels() > 1) else { return as_they_are };
    let framed = Source { framing: Framing::usual(wanted), ..source.clone() }.load();
    framed.ok().filter(Dataset::has_files).map_or(as_they_are, Ok)
}

fn has_mixed_sizes(pictures: &Dataset) -> bool {
    const SIZES_TRIED: usize = 400;
    seeded_sample(0..pictures.count(), SIZES_TRIED, 0).into_iter().any(|image| pictures.digest(image).is_err())
}

/// For a model that states no size: ImageNet's beside a photo, and CIFAR-10's beside a thumbnail.
fn usual_input(pictures: &Dataset) -> Shape {
    let side = if pictures.holds_photos() { 224 } else { 32 };
    Shape::new(pictures.shape().channels, side, side)
}

/// The first normalisation under which every value of a sample of float images is some 8-bit pixel.
fn maker_of_floats(dataset: &Dataset, normalisations: &[(&str, Normalisation)]) -> Result<Option<usize>> {
    const IMAGES: usize = 100;
    /// As a share of the way from black to white. It allows for another order of float32 operations.
    const SLACK: f64 = 1e-6;
    let read = |image| dataset.input(image, &Normalisation::default());
    let images: Vec<_> = seeded_sample(0..dataset.count(), IMAGES, 0).into_iter().map(read).collect::<Result<_>>()?;
    let makes = |normalisation: &Normalisation, (index, &value): (usize, &f32)| {
        let channel = index / dataset.shape().pixels();
        let nearest = normalisation.value(channel, normalisation.pixel(channel, value));
        f64::from(nearest - value).abs() <= SLACK * normalisation.valid(channel).width()
    };
    let values = || images.iter().flat_map(|image| image.iter().enumerate());
    let found = normalisations.iter().position(|(_, usual)| values().all(|value| makes(usual, value)));
    Ok(found.filter(|_| dataset.shape().pixels() > 1))
}

/// A quantizer of the input was calibrated on real inputs, so its range is about that of valid pixels.
fn misfit(normalisation: &Normalisation, quantizer: Quantizer, channels: usize) -> f64 {
    let valid = (0..channels).fold(Interval::EMPTY, |valid, channel| valid.hull(normalisation.valid(channel)));
    let [low, high] = [quantizer.low, quantizer.high].map(|code| f64::from(quantizer.value(code)));
    (valid.low - low).abs() + (valid.high - high).abs()
}
