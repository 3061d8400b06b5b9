//! Linear operators, which map deviations as they map values but for their shifts.

use super::deviations::{Deviations, LayerDeviations, Term};
use crate::{
    domain::skeleton::places,
    graph::{Conv, Scale, Shape, Window},
    heuristics,
    numeric::{Columns, Product, vectorised},
};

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
    pub fn pixel(&self, pixel: usize, is_live: impl Fn(usize) -> bool) -> Deviations {
        let filter = &self.conv.filter;
        let most_rows = self.sources(pixel).map(|(_, source)| self.input[source].causes.len()).max().unwrap_or(0);
        let picks = filter.groups == 1 && most_rows >= heuristics::exact::FEWEST_SCREENED_ROWS;
        let columns = picks.then(|| Columns::new(&padded(filter.outputs, is_live))).flatten();
        let channels =
            columns.as_ref().map_or_else(|| (0..filter.outputs as u32).collect(), |columns| columns.chosen().into());
        let mut out =
            Deviations::zeros(self.sources(pixel).map(|(_, source)| &self.input[source].causes[..]), channels);
        if out.is_empty() {
            return Deviations::default();
        }
        for (tap, source) in self.sources(pixel).map(|(tap, source)| (tap, &self.input[source])) {
            let targets: Vec<_> = places(&source.causes, &out.causes).collect();
            let Some(columns) = &columns else {
                filter.add_product(tap, &source.channels, &source.values, &targets, &mut out.values);
                continue;
            };
            let (left_steps, right) = ((source.channels.len(), 1), filter.rows(tap, &source.channels));
            Product { left: &source.values, left_steps, right, targets: &targets, width: filter.outputs }
                .add_columns_to(columns, &mut out.values, columns.width());
        }
        let factors: Vec<_> = out.channels.iter().map(|&channel| self.conv.scale.factor[channel as usize]).collect();
        if factors.iter().any(|&factor| factor != 1.0) {
            scale_rows(&mut out, &factors);
        }
        out
    }
}

/// The live channels, with as many others as fill the last vector.
fn padded(count: usize, is_live: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut is_chosen: Vec<_> = (0..count).map(is_live).collect();
    let spare = is_chosen.iter().filter(|&&is_live| is_live).count().wrapping_neg() % Columns::RUN;
    is_chosen.iter_mut().filter(|is_live| !**is_live).take(spare).for_each(|is_chosen| *is_chosen = true);
    is_chosen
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
