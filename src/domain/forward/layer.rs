//! A layer's forms, pixel by pixel, and the simple linear operators on them.

use super::pixel::{PixelForms, Run};
use crate::{
    domain::{Budget, Halt},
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
    window.readers(input, output, reached(layer))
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

/// The pixels that have forms.
pub fn reached(layer: &LayerForms) -> Vec<usize> {
    (0..layer.len()).filter(|&pixel| layer[pixel].is_some()).collect()
}

/// `shapes` are those of the first input and of the output.
pub fn concat([input, output]: [Shape; 2], [first, second]: [&LayerForms; 2]) -> LayerForms {
    let join = |(first, second): (&Option<PixelForms>, &Option<PixelForms>)| {
        let parts = [(first, 0), (second, input.channels)].into_iter();
        let runs: Vec<_> = parts
            .filter_map(|(forms, to)| forms.as_ref().map(|forms| Run { forms, from: 0, to, len: forms.channels() }))
            .collect();
        (!runs.is_empty()).then(|| PixelForms::gathered(output.channels, &runs))
    };
    first.iter().zip(second).map(join).collect()
}

/// `readers` are the output pixels that may copy from a pixel with forms.
pub fn gather(
    sources: &[Option<u32>],
    [input, output]: [Shape; 2],
    readers: impl IntoIterator<Item = usize>,
    layer: &LayerForms,
    budget: Budget,
) -> Result<LayerForms, Halt> {
    let (mut out, mut numbers) = (vec![None; output.pixels()], 0);
    for pixel in readers {
        let mut runs = Vec::<Run>::new();
        for (to, source) in sources[pixel * output.channels..][..output.channels].iter().enumerate() {
            let Some(source) = source.map(|source| source as usize) else { continue };
            let (Some(forms), from) = (&layer[source / input.channels], source % input.channels) else { continue };
            match runs.last_mut() {
                Some(run)
                    if std::ptr::eq(run.forms, forms) && [run.from, run.to].map(|at| at + run.len) == [from, to] =>
                {
                    run.len += 1;
                }
                _ => runs.push(Run { forms, from, to, len: 1 }),
            }
        }
        if !runs.is_empty() {
            numbers += PixelForms::symbols_of(&runs).len() * output.channels;
            budget.check_numbers(numbers)?;
            out[pixel] = Some(PixelForms::gathered(output.channels, &runs));
        }
    }
    Ok(out)
}
