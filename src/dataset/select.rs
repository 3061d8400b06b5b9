//! Which images of a dataset are audited.

use std::{ops::RangeInclusive, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::images::Dataset;

/// Inclusive ranges and single indices, such as `0-99, 250`.
#[derive(Clone, Debug, PartialEq)]
pub struct Indices(Vec<RangeInclusive<usize>>);

impl FromStr for Indices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |part: &str| {
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            let (Ok(first), Ok(last)) = (first.trim().parse::<usize>(), last.trim().parse::<usize>()) else {
                bail!("`{part}` is not an index or an inclusive range; write for example \"0-99, 250\"");
            };
            ensure!(first <= last, "the range `{part}` runs backwards");
            Ok(first..=last)
        };
        let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        let ranges: Vec<_> = parts.map(range).collect::<Result<_>>()?;
        ensure!(!ranges.is_empty(), "the selection is empty; leave it out to take every image");
        Ok(Self(ranges))
    }
}

impl Indices {
    /// The indices in rising order, each once.
    pub fn list(&self, count: usize) -> Result<Vec<usize>> {
        let mut ranges = self.0.clone();
        ranges.sort_by_key(|range| *range.start());
        let mut indices: Vec<usize> = Vec::new();
        for (first, last) in ranges.into_iter().map(RangeInclusive::into_inner) {
            ensure!(last < count, "there is no image {last}: the source holds {count}, numbered 0 to {}", count - 1);
            indices.extend(indices.last().map_or(first, |&taken| first.max(taken + 1))..=last);
        }
        Ok(indices)
    }
}

/// Each step narrows the one before it: indices, then classes, then the sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub indices: Option<Indices>,
    /// Names or numbers. Empty for all.
    pub classes: Vec<String>,
    pub sample: Option<usize>,
    pub seed: u64,
}

impl Selection {
    /// The chosen images, in rising order.
    pub fn apply(&self, dataset: &Dataset) -> Result<Vec<usize>> {
        let mut images = match &self.indices {
            Some(indices) => indices.list(dataset.count())?,
            None => (0..dataset.count()).collect(),
        };
        if !self.classes.is_empty() {
            ensure!(dataset.is_labelled(), "the images have no labels, so they cannot be chosen by class");
            let wanted = self.classes.iter().map(|class| label_of(class, dataset)).collect::<Result<Vec<_>>>()?;
            images.retain(|&image| dataset.label(image).is_some_and(|label| wanted.contains(&label)));
            ensure!(!images.is_empty(), "no selected image is of the class {}", self.classes.join(" or "));
        }
        if let Some(size) = self.sample {
            images = seeded_sample(images, size, self.seed);
            images.sort_unstable();
        }
        Ok(images)
    }
}

fn label_of(class: &str, dataset: &Dataset) -> Result<usize> {
    const MOST_NAMES_SHOWN: usize = 20;
    let names = dataset.class_names();
    let named = names.iter().position(|name| name.eq_ignore_ascii_case(class.trim()));
    let numbered = || class.parse().ok().filter(|&label| names.is_empty() || label < names.len());
    named.or_else(numbered).with_context(|| match names {
        [] => format!("there is no class `{class}`: these classes have numbers, and no names"),
        _ if names.len() > MOST_NAMES_SHOWN => {
            let likeness = |name: &&String| strsim::jaro_winkler(&name.to_lowercase(), &class.to_lowercase());
            let nearest = names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            format!("there is no class `{class}`; the nearest name is `{}`", nearest.map_or("", String::as_str))
        }
        _ => format!("there is no class `{class}`; the classes are {}", names.join(", ")),
    })
}

/// Up to `size` of the items, in random order. A larger sample with the same seed starts with the
/// smaller one, so results already stored stay useful.
///
/// It draws on the generator's raw stream, which is fixed, whereas `rand` may change its shuffles.
pub fn seeded_sample<T>(items: impl IntoIterator<Item = T>, size: usize, seed: u64) -> Vec<T> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut ranked: Vec<_> = items.into_iter().map(|item| (random.next_u64(), item)).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(size).map(|(_, item)| item).collect()
}
