//! A layer's forms, pixel by pixel, and the simple linear operators on them.

use super::pixel::PixelForms;
use crate::{
    domain::{Budget, Halt, skeleton::union},
    graph::{Filter, Shape, Window},
    numeric::{Interval, rounding::inflate},
};

/// A pixel that no symbol reaches has none.
pub type LayerForms = Vec<Option<PixelForms>>;

/// The convolution of an input in which single values are free. Its coefficients are simply the weights.
pub fn convolve_inputs(
    filter: &Filter<f32>,
    [input, output]: [Shape; 2],
    indices: impl Iterator<Item = usize> + Clone,
    budget: Budget,
) -> Result<LayerForms, Halt> {
    budget.check_numbers(indices.clone().count() * filter.window.overlap(output) * filter.outputs)?;
    let mut layer: LayerForms = vec![None; output.pixels()];
    for (symbol, planar) in (1..).zip(indices) {
        let (channel, pixel) = (planar / input.pixels(), planar % input.pixels());
        for (tap, reader) in filter.window.feeds(input, output, pixel) {
            let forms = layer[reader].get_or_insert_with(|| PixelForms::zeros(vec![0], filter.outputs));
            let ((first, weights), start) = (filter.row(tap, channel), forms.coefficients.len());
            forms.symbols.push(symbol);
            forms.coefficients.resize(start + filter.outputs, 0.0);
            forms.coefficients[start + first..]
                .iter_mut()
                .zip(weights)
                .for_each(|(coefficient, &weight)| *coefficient = weight.into());
        }
    }
    Ok(layer)
}

pub fn numbers_in(layer: &LayerForms) -> usize {
    layer.iter().flatten().map(|forms| forms.numbers()).sum()
}

/// Bounds the Euclidean length of the reaches of all the forms.
pub fn total_reach(layer: &LayerForms, ranges: &[Interval]) -> f64 {
    inflate(layer.iter().flatten().map(|forms| forms.spread(ranges).squared_reach()).sum::<f64>().sqrt())
}

/// Multiplies each channel by its factor.
pub fn scale_all(layer: &mut LayerForms, factors: &[f64]) {
    layer.iter_mut().flatten().for_each(|forms| forms.scale(factors));
}

/// The output pixels whose windows hold some forms.
pub fn readers(window: Window, [input, output]: [Shape; 2], layer: &LayerForms) -> Vec<usize> {
    window.readers(input, output, (0..layer.len()).filter(|&pixel| layer[pixel].is_some()))
}

/// The sum of two layers.
pub fn add(first: &LayerForms, second: &LayerForms, channels: usize) -> LayerForms {
    let ones = vec![1.0; channels];
    let sum = |(a, b): (&Option<PixelForms>, &Option<PixelForms>)| {
        let terms: Vec<_> = a.iter().chain(b).map(|forms| (forms, &ones[..])).collect();
        (!terms.is_empty()).then(|| PixelForms::combine(&terms, channels))
    };
    first.iter().zip(second).map(sum).collect()
}

pub fn average(window: Window, count_padding: bool, shapes: [Shape; 2], layer: &LayerForms) -> LayerForms {
    let [input, output] = shapes;
    let mut out = vec![None; output.pixels()];
    for pixel in readers(window, shapes, layer) {
        let factors = vec![(window.divisor(input, output, pixel, count_padding) as f64).recip(); input.channels];
        let cells = window.reads(input, output, pixel).filter_map(|(_, source)| layer[source].as_ref());
        out[pixel] =
            Some(PixelForms::combine(&cells.map(|forms| (forms, &factors[..])).collect::<Vec<_>>(), input.channels));
    }
    out
}

pub fn gather(
    sources: &[Option<u32>],
    [input, output]: [Shape; 2],
    layer: &LayerForms,
    budget: Budget,
) -> Result<LayerForms, Halt> {
    let mut numbers = 0;
    let pixel = |sources: &[Option<u32>]| {
        let origin = |(channel, source): (usize, &Option<u32>)| {
            let source = (*source)? as usize;
            Some((channel, layer[source / input.channels].as_ref()?, source % input.channels))
        };
        let origins: Vec<_> = sources.iter().enumerate().filter_map(origin).collect();
        let symbols = union(origins.iter().map(|(_, forms, _)| &forms.symbols[..]));
        numbers += symbols.len() * output.channels;
        budget.check_numbers(numbers)?;
        Ok((!origins.is_empty()).then(|| PixelForms::gathered(symbols, output.channels, &origins)))
    };
    sources.chunks(output.channels).map(pixel).collect()
}
