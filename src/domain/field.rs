//! A layer's patches, pixel by pixel, and the simple linear operators on them.
//!
//! A pixel that no symbol reaches has no patch.

use super::{
    Budget, Halt,
    form::{places, union},
    patch::Patch,
};
use crate::graph::{Filter, Shape, Window};

pub(super) type Field = Vec<Option<Patch>>;

/// The field of a network's input, less the image. Each free input is one symbol.
pub(super) fn input_field(shape: Shape, indices: &[usize]) -> Field {
    let mut field: Field = vec![None; shape.pixels()];
    for (input, &planar) in indices.iter().enumerate() {
        let patch = field[planar % shape.pixels()].get_or_insert_with(|| Patch::zeros(vec![0], shape.channels));
        patch.symbols.push(1 + input as u32);
        patch.coefficients.extend((0..shape.channels).map(|channel| f64::from(channel == planar / shape.pixels())));
    }
    field
}

/// The convolution of [`input_field`], whose coefficients are simply the weights.
pub(super) fn convolve_inputs(
    filter: &Filter<f32>,
    [input, output]: [Shape; 2],
    indices: &[usize],
    budget: Budget,
) -> Result<Field, Halt> {
    budget.check_numbers(indices.len() * filter.window.overlap(output) * filter.outputs)?;
    let mut field: Field = vec![None; output.pixels()];
    for (symbol, &planar) in (1..).zip(indices) {
        let (channel, pixel) = (planar / input.pixels(), planar % input.pixels());
        for (tap, reader) in filter.window.feeds(input, output, pixel) {
            let patch = field[reader].get_or_insert_with(|| Patch::zeros(vec![0], filter.outputs));
            let ((first, weights), start) = (filter.row(tap, channel), patch.coefficients.len());
            patch.symbols.push(symbol);
            patch.coefficients.resize(start + filter.outputs, 0.0);
            patch.coefficients[start + first..]
                .iter_mut()
                .zip(weights)
                .for_each(|(coefficient, &weight)| *coefficient = weight.into());
        }
    }
    Ok(field)
}

pub(super) fn numbers_in(field: &Field) -> usize {
    field.iter().flatten().map(|patch| patch.coefficients.len() + patch.rests.len()).sum()
}

/// The output pixels whose windows hold a patch.
pub(super) fn readers(window: Window, [input, output]: [Shape; 2], field: &Field) -> Vec<usize> {
    window.readers(input, output, (0..field.len()).filter(|&pixel| field[pixel].is_some()))
}

/// The sum of two fields.
pub(super) fn add(first: &Field, second: &Field, channels: usize) -> Field {
    let ones = vec![1.0; channels];
    let sum = |(a, b): (&Option<Patch>, &Option<Patch>)| {
        let terms: Vec<_> = a.iter().chain(b).map(|patch| (patch, &ones[..])).collect();
        (!terms.is_empty()).then(|| Patch::combine(&terms, channels))
    };
    first.iter().zip(second).map(sum).collect()
}

pub(super) fn average(window: Window, count_padding: bool, shapes: [Shape; 2], field: &Field) -> Field {
    let [input, output] = shapes;
    let mut out = vec![None; output.pixels()];
    for pixel in readers(window, shapes, field) {
        let factors = vec![(window.divisor(input, output, pixel, count_padding) as f64).recip(); input.channels];
        let cells = window.reads(input, output, pixel).filter_map(|(_, source)| field[source].as_ref());
        out[pixel] =
            Some(Patch::combine(&cells.map(|patch| (patch, &factors[..])).collect::<Vec<_>>(), input.channels));
    }
    out
}

pub(super) fn gather(
    sources: &[Option<u32>],
    [input, output]: [Shape; 2],
    field: &Field,
    budget: Budget,
) -> Result<Field, Halt> {
    let mut numbers = 0;
    let pixel = |sources: &[Option<u32>]| {
        let origin = |(channel, source): (usize, &Option<u32>)| {
            let source = (*source)? as usize;
            Some((channel, field[source / input.channels].as_ref()?, source % input.channels))
        };
        let origins: Vec<_> = sources.iter().enumerate().filter_map(origin).collect();
        let symbols = union(origins.iter().map(|(_, patch, _)| &patch.symbols[..]));
        numbers += symbols.len() * output.channels;
        budget.check_numbers(numbers)?;
        let is_doubled = origins.iter().any(|(_, patch, _)| patch.is_doubled());
        let mut out = Patch::zeros(symbols, output.channels).doubled_if(is_doubled);
        for &(channel, patch, source) in &origins {
            for (row, place) in places(&patch.symbols, &out.symbols).enumerate() {
                let (from, to) = (row * input.channels + source, place as usize * output.channels + channel);
                out.coefficients[to] = patch.coefficients[from];
                if is_doubled {
                    out.rests[to] = patch.rests[from];
                }
            }
        }
        Ok((!origins.is_empty()).then_some(out))
    };
    sources.chunks(output.channels).map(pixel).collect()
}
