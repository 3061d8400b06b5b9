//! Linear forms for the neurons of a layer, pixel by pixel, and the linear operators on them.
//!
//! A pixel lists only the symbols that reach it, and a pixel that none reaches has no patch.

use super::{
    Budget, Form, Halt,
    form::{places, union},
};
use crate::{
    graph::{Filter, Shape, Window},
    numeric::{
        Interval,
        rounding::{gamma, sum_by},
        vectorised,
    },
};

/// The forms of one pixel's channels.
#[derive(Clone, Debug)]
pub(super) struct Patch {
    /// Rising, and starting with 0.
    pub symbols: Vec<u32>,
    /// A row over the channels for each symbol.
    pub coefficients: Vec<f64>,
}

/// A layer's patches, by pixel.
pub(super) type Field = Vec<Option<Patch>>;

/// For each channel of a patch: the ends of its range, and the sum of its terms' magnitudes.
pub(super) struct Spread {
    low: Vec<f64>,
    high: Vec<f64>,
    pub reach: Vec<f64>,
    share: f64,
}

impl Spread {
    #[inline]
    pub fn range(&self, channel: usize) -> Interval {
        // The margin also covers its own subtraction and addition.
        let margin = self.share * self.reach[channel];
        Interval::new(self.low[channel] - margin, self.high[channel] + margin)
    }

    /// The range of each channel plus its base.
    pub fn around(&self, base: &[f64]) -> Vec<Interval> {
        let mut ranges = vec![Interval::ALL; base.len()];
        shift_ranges(self, base, &mut ranges);
        ranges
    }

    pub fn squared_reach(&self) -> f64 {
        sum_by(&self.reach, |reach| reach * reach)
    }
}

impl Patch {
    pub fn zeros(symbols: Vec<u32>, channels: usize) -> Self {
        Self { coefficients: vec![0.0; symbols.len() * channels], symbols }
    }

    pub fn channels(&self) -> usize {
        self.coefficients.len() / self.symbols.len()
    }

    pub fn constants(&mut self) -> &mut [f64] {
        let channels = self.channels();
        &mut self.coefficients[..channels]
    }

    pub fn column(&self, channel: usize) -> impl Iterator<Item = f64> {
        self.coefficients[channel..].iter().step_by(self.channels()).copied()
    }

    /// One form for each channel, plus `base`.
    pub fn forms(&self, base: &[f64], slop: f64, ranges: &[Interval]) -> Vec<Form> {
        let symbols: std::sync::Arc<[u32]> = self.symbols[..].into();
        let forms = base.iter().enumerate().map(|(channel, &base)| {
            let own = Form { symbols: symbols.clone(), coefficients: self.column(channel).collect(), slop };
            Form::combine(&[(1.0, &own), (1.0, &Form::constant(Interval::point(base)))], ranges)
        });
        forms.collect()
    }

    pub fn from_forms(forms: &[Form]) -> Self {
        let mut patch = Self::zeros(union(forms.iter().map(|form| &form.symbols[..])), forms.len());
        for (channel, form) in forms.iter().enumerate() {
            for (place, &coefficient) in places(&form.symbols, &patch.symbols).zip(&form.coefficients) {
                patch.coefficients[place as usize * forms.len() + channel] = coefficient;
            }
        }
        patch
    }

    /// Adds each new symbol to its channel.
    pub fn add_symbols(&mut self, units: &[(usize, u32)]) {
        let (channels, start) = (self.channels(), self.coefficients.len());
        self.coefficients.resize(start + units.len() * channels, 0.0);
        for (row, &(channel, symbol)) in self.coefficients[start..].chunks_mut(channels).zip(units) {
            row[channel] = 1.0;
            self.symbols.push(symbol);
        }
    }

    pub fn scale(&mut self, factors: &[f64]) {
        scale_rows(&mut self.coefficients, factors);
    }

    /// The sum of patches, each times a factor for each channel.
    pub fn combine(terms: &[(&Self, &[f64])], channels: usize) -> Self {
        let mut sum = Self::zeros(union(terms.iter().map(|(patch, _)| &patch.symbols[..])), channels);
        terms.iter().for_each(|(patch, factors)| add_scaled(&mut sum, patch, factors));
        sum
    }

    pub fn spread(&self, ranges: &[Interval]) -> Spread {
        let blank = || vec![0.0; self.channels()];
        let mut spread = Spread { low: blank(), high: blank(), reach: blank(), share: gamma(self.symbols.len() + 6) };
        add_spread(&mut spread, self, ranges);
        spread
    }
}

vectorised!(
    fn shift_ranges(spread: &Spread, base: &[f64], ranges: &mut [Interval]) {
        let count = spread.reach.len();
        assert!([spread.low.len(), spread.high.len(), base.len(), ranges.len()] == [count; 4]);
        for channel in 0..count {
            ranges[channel] = Interval::point(base[channel]) + spread.range(channel);
        }
    }
);

vectorised!(
    fn scale_rows(rows: &mut [f64], factors: &[f64]) {
        for row in rows.chunks_mut(factors.len()) {
            row.iter_mut().zip(factors).for_each(|(coefficient, factor)| *coefficient *= factor);
        }
    }
);

vectorised!(
    fn add_scaled(sum: &mut Patch, patch: &Patch, factors: &[f64]) {
        for (place, row) in places(&patch.symbols, &sum.symbols).zip(patch.coefficients.chunks(factors.len())) {
            let sums = &mut sum.coefficients[place as usize * factors.len()..];
            sums.iter_mut().zip(row).zip(factors).for_each(|((sum, coefficient), factor)| *sum += coefficient * factor);
        }
    }
);

vectorised!(
    fn add_spread(spread: &mut Spread, patch: &Patch, ranges: &[Interval]) {
        for (&symbol, row) in patch.symbols.iter().zip(patch.coefficients.chunks(patch.channels())) {
            let range = ranges[symbol as usize];
            for (((low, high), reach), &coefficient) in
                spread.low.iter_mut().zip(&mut spread.high).zip(&mut spread.reach).zip(row)
            {
                let (a, b) = (coefficient * range.low, coefficient * range.high);
                *low += if a < b { a } else { b };
                *high += if a < b { b } else { a };
                *reach += coefficient.abs() * range.magnitude();
            }
        }
    }
);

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
    field.iter().flatten().map(|patch| patch.coefficients.len()).sum()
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
        let mut out = Patch::zeros(symbols, output.channels);
        for &(channel, patch, source) in &origins {
            for (place, coefficient) in places(&patch.symbols, &out.symbols).zip(patch.column(source)) {
                out.coefficients[place as usize * output.channels + channel] = coefficient;
            }
        }
        Ok((!origins.is_empty()).then_some(out))
    };
    sources.chunks(output.channels).map(pixel).collect()
}
