//! The convolution of splines. Each digit of each term is a row of an ordinary matrix product.

use std::ops::Range;

use super::spline::{Basis, Spline, Term};
use crate::{
    graph::{Filter, Shape, SlicedFilter},
    heuristics,
    numeric::{
        multiword::{Multiword, Precision},
        rounding::{gamma, inflate},
        vectorised,
    },
};

pub struct Convolution<'a> {
    pub filter: &'a Filter<f32>,
    pub sliced: &'a SlicedFilter,
    pub shapes: [Shape; 2],
    pub input: &'a [Spline],
    /// That of the sums, which are yet to be scaled.
    pub precision: Precision,
}

/// Where one term of an output pixel is summed: a row for its tail, then one for each level, the finest first.
struct Slot<'a> {
    basis: &'a Basis,
    levels: Range<i32>,
    first_row: usize,
    /// The largest tail that it reads.
    tail_size: f64,
}

/// Rows that share a product, each with the row of its sum. That of a digit is the one for a slice of level 0.
type Group<'a> = Vec<(&'a [f64], i32)>;

/// What one kernel position reads.
#[derive(Clone, Default)]
struct Operands<'a> {
    digits: Vec<Group<'a>>,
    tails: Vec<Group<'a>>,
}

impl<'a> Convolution<'a> {
    fn sources(&self, pixel: usize) -> impl Iterator<Item = (usize, &'a Spline)> + use<'a> {
        let input = self.input;
        self.filter.window.reads(self.shapes[0], self.shapes[1], pixel).map(move |(tap, source)| (tap, &input[source]))
    }

    /// Runs of output pixels, each of which is worth one reading of the weights.
    pub fn runs(&self) -> Vec<Range<usize>> {
        let (mut runs, mut numbers) = (Vec::<Range<usize>>::new(), usize::MAX);
        for pixel in 0..self.shapes[1].pixels() {
            if numbers > heuristics::multiword::RUN_NUMBERS {
                runs.push(pixel..pixel);
                numbers = 0;
            }
            let read = self.sources(pixel).map(|(_, source)| source.numbers()).max().unwrap_or(0);
            numbers += read * self.filter.outputs.max(self.filter.inputs) / self.filter.inputs;
            runs.last_mut().expect("a run has begun").end += 1;
        }
        runs
    }

    pub fn run(&self, pixels: Range<usize>) -> Vec<Spline> {
        let (mut rows, width) = (0, self.filter.outputs);
        let slots: Vec<_> = pixels.clone().map(|pixel| self.slots(pixel, &mut rows)).collect();
        let (mut out, mut scratch) = (vec![0.0; rows * width], Scratch::default());
        let mut by_tap = vec![Operands::default(); self.filter.window.taps()];
        for (pixel, slots) in pixels.zip(&slots) {
            self.sources(pixel).for_each(|(tap, source)| self.enlist(source, slots, &mut by_tap[tap]));
        }
        for (tap, Operands { digits, tails }) in by_tap.iter().enumerate() {
            let slices = self.sliced.slices.iter().map(|slice| {
                (&slice.filter, Some(&slice.has_row[tap * self.filter.inputs..][..self.filter.inputs]), slice.level)
            });
            tails.iter().for_each(|group| scratch.multiply(group, tap, [(self.filter, None, 0)], &mut out));
            digits.iter().for_each(|group| scratch.multiply(group, tap, slices.clone(), &mut out));
        }
        slots.iter().map(|slots| self.collect(slots, &out)).collect()
    }

    /// Lays out the sums of one output pixel, from row `rows` on.
    fn slots(&self, pixel: usize, rows: &mut usize) -> Vec<Slot<'a>> {
        let mut terms: Vec<&Term> = self.sources(pixel).flat_map(|(_, source)| &source.terms).collect();
        terms.sort_by(|a, b| a.basis.cmp(&b.basis));
        let slices = self.sliced.slices.first().zip(self.sliced.slices.last());
        let slot = |terms: &[&'a Term]| {
            let levels = terms.iter().map(|term| term.coefficients.levels()).filter(|levels| !levels.is_empty());
            let levels = levels.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).zip(slices);
            let levels = levels.map_or(0..0, |(own, (first, last))| own.start + first.level..own.end + last.level);
            let tail_size = terms.iter().fold(0.0, |most, term| term.coefficients.tail_size().max(most));
            let first_row = std::mem::replace(rows, *rows + 1 + levels.len());
            Slot { basis: &terms[0].basis, levels, first_row, tail_size }
        };
        terms.chunk_by(|a, b| a.basis == b.basis).map(slot).collect()
    }

    /// Adds each of an input pixel's terms to the last groups, or to new ones if those are full.
    fn enlist(&self, source: &'a Spline, slots: &[Slot], operands: &mut Operands<'a>) {
        let [wide, narrow] = heuristics::multiword::GROUP_ROWS;
        let most = if self.filter.depth() < heuristics::multiword::FEWEST_PICKED_CHANNELS { narrow } else { wide };
        let add =
            |groups: &mut Vec<Group<'a>>, rows: &mut dyn Iterator<Item = (&'a [f64], i32)>| match groups.last_mut() {
                Some(group) if group.len() < most => group.extend(rows),
                _ => groups.push(rows.collect()),
            };
        let mut slots = slots.iter();
        for Term { basis, coefficients } in &source.terms {
            let slot = slots.find(|slot| slot.basis == basis).expect("each term has a slot");
            let row = |level: i32| (coefficients.digits(level), slot.first_row as i32 + slot.levels.end - level);
            add(&mut operands.digits, &mut coefficients.levels().map(row));
            add(&mut operands.tails, &mut std::iter::once((coefficients.tail(), slot.first_row as i32)));
        }
    }

    fn collect(&self, slots: &[Slot], out: &[f64]) -> Spline {
        let (width, roundings) = (self.filter.outputs, self.filter.roundings(self.filter.depth()));
        let term = |slot: &Slot| {
            let (tail, digits) = out[slot.first_row * width..][..(1 + slot.levels.len()) * width].split_at(width);
            let radius = inflate(gamma(roundings) * self.sliced.weight_sum * slot.tail_size);
            let coefficients =
                Multiword::from_planes(slot.levels.clone(), digits.into(), tail.into(), radius, self.precision);
            Term { basis: slot.basis.clone(), coefficients }
        };
        // A window of padding alone has no terms.
        if slots.is_empty() {
            Spline::constant(Multiword::zeros(width))
        } else {
            Spline::new(slots.iter().map(term).collect(), self.precision)
        }
    }
}

#[derive(Default)]
struct Scratch {
    /// For each input channel, the bits of all its values together, without their signs.
    bits: Vec<u64>,
    channels: Vec<u32>,
    values: Vec<f64>,
    targets: Vec<u32>,
}

impl Scratch {
    /// Adds the rows times each filter, which comes with the input channels that it has weights for, and its level.
    fn multiply<'a>(
        &mut self,
        rows: &[(&[f64], i32)],
        tap: usize,
        filters: impl IntoIterator<Item = (&'a Filter<f32>, Option<&'a [bool]>, i32)>,
        out: &mut [f64],
    ) {
        let Some(inputs) = rows.first().map(|row| row.0.len()) else { return };
        self.bits.clear();
        self.channels.clear();
        for (filter, has_row, level) in filters {
            if has_row.is_some_and(|has_row| !has_row.contains(&true)) {
                continue;
            }
            let picks = !filter.is_depthwise() && inputs >= heuristics::multiword::FEWEST_PICKED_CHANNELS;
            if self.bits.is_empty() {
                self.bits.resize(inputs, u64::from(!picks));
                rows.iter().filter(|_| picks).for_each(|row| add_bits(row.0, &mut self.bits));
            }
            let is_needed = |&channel: &u32| {
                self.bits[channel as usize] != 0 && (!picks || has_row.is_none_or(|has_row| has_row[channel as usize]))
            };
            let mut channels: Vec<_> = (0..inputs as u32).filter(is_needed).collect();
            // Picking costs more than a few zeros do.
            if 8 * channels.len() > 7 * inputs {
                channels = (0..inputs as u32).collect();
            }
            if channels != self.channels {
                self.values.clear();
                for (row, _) in rows {
                    match channels.len() == inputs {
                        true => self.values.extend_from_slice(row),
                        false => self.values.extend(channels.iter().map(|&channel| row[channel as usize])),
                    }
                }
                self.channels = channels;
            }
            self.targets.clear();
            self.targets.extend(rows.iter().map(|row| (row.1 - level) as u32));
            filter.add_product(tap, &self.channels, &self.values, &self.targets, out);
        }
    }
}

vectorised!(
    fn add_bits(values: &[f64], bits: &mut [u64]) {
        bits.iter_mut().zip(values).for_each(|(bits, value)| *bits |= value.abs().to_bits());
    }
);
