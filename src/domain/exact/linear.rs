//! Linear operators, which map deviations as they map values but for their shifts.

use super::deviations::{Deviations, LayerDeviations, Term};
use crate::{
    domain::skeleton::places,
    graph::{Conv, Scale, Shape, Window},
    heuristics,
    numeric::{Product, Rows, vectorised},
};

/// Products are fastest on rows of whole vectors.
const VECTOR: usize = 8;

/// One convolution of a layer's deviations.
pub struct Convolution<'a> {
    pub conv: &'a Conv,
    pub shapes: [Shape; 2],
    pub input: &'a [Deviations],
}

impl Convolution<'_> {
    /// The kernel positions of an output pixel that read a deviation, with the input pixel there.
    pub fn sources(&self, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
        let reads = self.conv.filter.window.reads(self.shapes[0], self.shapes[1], pixel);
        reads.filter(|&(_, source)| !self.input[source].is_empty())
    }

    /// One output pixel, on the channels that `is_live` picks, and on others where that costs less.
    pub fn pixel(&self, pixel: usize, is_live: impl Fn(usize) -> bool, picked: &mut Vec<f32>) -> Deviations {
        let filter = &self.conv.filter;
        let most_rows = self.sources(pixel).map(|(_, source)| self.input[source].causes.len()).max().unwrap_or(0);
        let picks = filter.groups == 1 && most_rows >= heuristics::exact::FEWEST_SCREENED_ROWS;
        let channels = if picks { padded(filter.outputs, is_live) } else { (0..filter.outputs as u32).collect() };
        let mut out =
            Deviations::zeros(self.sources(pixel).map(|(_, source)| &self.input[source].causes[..]), channels);
        if out.is_empty() {
            return Deviations::default();
        }
        let width = out.channels.len();
        for (tap, source) in self.sources(pixel).map(|(tap, source)| (tap, &self.input[source])) {
            let targets: Vec<_> = places(&source.causes, &out.causes).collect();
            if width == filter.outputs {
                filter.add_product(tap, &source.channels, &source.values, &targets, &mut out.values);
                continue;
            }
            picked.clear();
            for &channel in &source.channels {
                let weights = filter.row(tap, channel as usize).1;
                picked.extend(out.channels.iter().map(|&output| weights[output as usize]));
            }
            let chosen: Vec<_> = (0..source.channels.len() as u32).collect();
            let right = Rows { data: &picked[..], stride: width, chosen: &chosen };
            Product { left: &source.values, left_steps: (chosen.len(), 1), right, targets: &targets, width }
                .stream_to(&mut out.values, width);
        }
        let factors: Vec<_> = out.channels.iter().map(|&channel| self.conv.scale.factor[channel as usize]).collect();
        if factors.iter().any(|&factor| factor != 1.0) {
            scale_rows(&mut out, &factors);
        }
        out
    }
}

/// The live channels, with as many others as fill the last vector.
fn padded(count: usize, is_live: impl Fn(usize) -> bool) -> Vec<u32> {
    let live: Vec<_> = (0..count).map(is_live).collect();
    let mut spare = live.iter().filter(|&&is_live| is_live).count().wrapping_neg() % VECTOR;
    let mut channels = Vec::new();
    for (channel, is_live) in (0..).zip(live) {
        if is_live || spare > 0 {
            spare -= usize::from(!is_live);
            channels.push(channel);
        }
    }
    channels
}

vectorised!(
    fn scale_rows(deviations: &mut Deviations, factors: &[f64]) {
        deviations.rows_mut().for_each(|row| row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor));
    }
);

pub fn scale(scale: &Scale, channels: usize, input: &[Deviations]) -> LayerDeviations {
    let scaled = |(pixel, input): (usize, &Deviations)| {
        Deviations::sum(&[input.times(|channel| scale.at(pixel, channels).0[channel])])
    };
    input.iter().enumerate().map(scaled).collect()
}

pub fn add(first: &[Deviations], second: &[Deviations]) -> LayerDeviations {
    first.iter().zip(second).map(|(a, b)| Deviations::sum(&[a.times(|_| 1.0), b.times(|_| 1.0)])).collect()
}

/// The first input has this many channels.
pub fn concat(first: &[Deviations], channels: usize, second: &[Deviations]) -> LayerDeviations {
    let joined = |(a, b): (&Deviations, &Deviations)| {
        let mut after = b.times(|_| 1.0);
        after.entries.iter_mut().for_each(|entry| entry.1 += channels as u32);
        Deviations::sum(&[a.times(|_| 1.0), after])
    };
    first.iter().zip(second).map(joined).collect()
}

pub fn average(window: Window, count_padding: bool, [from, to]: [Shape; 2], input: &[Deviations]) -> LayerDeviations {
    let pixel = |pixel: usize| {
        let factor = (window.divisor(from, to, pixel, count_padding) as f64).recip();
        Deviations::sum(
            &window.reads(from, to, pixel).map(|(_, source)| input[source].times(|_| factor)).collect::<Vec<_>>(),
        )
    };
    (0..to.pixels()).map(pixel).collect()
}

pub fn gather(sources: &[Option<u32>], [from, to]: [Shape; 2], input: &[Deviations]) -> LayerDeviations {
    let pixel = |sources: &[Option<u32>]| {
        let origin = |(channel, source): (u32, &Option<u32>)| {
            let (pixel, own) = ((*source)? as usize / from.channels, (*source)? as usize % from.channels);
            Some((pixel, (input[pixel].column_of(own)?, channel, 1.0)))
        };
        let mut origins: Vec<_> = (0..).zip(sources).filter_map(origin).collect();
        origins.sort_by_key(|origin| origin.0);
        let term = |run: &[(usize, (usize, u32, f64))]| Term {
            source: &input[run[0].0],
            entries: run.iter().map(|origin| origin.1).collect(),
        };
        Deviations::sum(&origins.chunk_by(|a, b| a.0 == b.0).map(term).collect::<Vec<_>>())
    };
    sources.chunks(to.channels).map(pixel).collect()
}
