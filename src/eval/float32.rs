//! Convolutions in float32, for the runs on which no proof rests. They skip every input that is zero.

use crate::{
    graph::Filter,
    numeric::{set_bits, vectorised},
};

/// Rows this long come from memory, which is fastest when they are read from end to end.
const LONG_ROW: usize = 256;

/// Adds each pixel of `values` to those of `sums` that `links` gives for it, through that kernel position.
pub(super) fn spread<L: Iterator<Item = (usize, usize)>>(
    filter: &Filter<f32>,
    values: &[f32],
    links: impl Fn(usize) -> L,
    sums: &mut [f32],
) {
    let (mut terms, mut work) = (Vec::new(), vec![Vec::new(); filter.window.taps()]);
    for (pixel, values) in values.chunks(filter.inputs).enumerate() {
        let start = terms.len();
        if filter.is_depthwise() {
            links(pixel).for_each(|(tap, target)| {
                add_products(&mut sums[target * filter.outputs..], values, filter.rows(tap, &[]).data)
            });
            continue;
        }
        list_nonzero(values, &mut terms);
        if start < terms.len() {
            links(pixel).for_each(|(tap, target)| work[tap].push((target, start..terms.len())));
        }
    }
    // One kernel position at a time, so that its weights stay in cache across the pixels.
    for (tap, work) in work.into_iter().enumerate() {
        for (target, range) in work {
            add_terms(filter, tap, &terms[range], &mut sums[target * filter.outputs..][..filter.outputs]);
        }
    }
}

vectorised!(
    fn add_products(sums: &mut [f32], values: &[f32], weights: &[f32]) {
        for ((sum, value), weight) in sums.iter_mut().zip(values).zip(weights) {
            *sum = value.mul_add(*weight, *sum);
        }
    }
);

vectorised!(
    /// Appends each value that is not zero, with its channel.
    fn list_nonzero(values: &[f32], terms: &mut Vec<(u32, f32)>) {
        for (first, values) in (0..).step_by(64).zip(values.chunks(64)) {
            let mask = values.iter().enumerate().fold(0, |mask, (bit, &value)| mask | u64::from(value != 0.0) << bit);
            terms.reserve(values.len());
            for bit in set_bits(mask) {
                terms.push((first + bit, values[bit as usize]));
            }
        }
    }
);

vectorised!(
    fn add_terms(filter: &Filter<f32>, tap: usize, terms: &[(u32, f32)], sums: &mut [f32]) {
        if filter.groups > 1 {
            return terms.iter().for_each(|&(channel, value)| {
                filter.add_grouped(tap, &[channel], &[value], sums, |sum, value, weight, _| *sum += value * weight)
            });
        }
        let weights = filter.rows(tap, &[]).data;
        let row = |channel: u32| &weights[channel as usize * filter.outputs..][..filter.outputs];
        let (fours, terms) = if sums.len() >= LONG_ROW { terms.as_chunks::<4>() } else { (&[][..], terms) };
        for &[(i, a), (j, b), (k, c), (l, d)] in fours {
            for ((((sum, i), j), k), l) in sums.iter_mut().zip(row(i)).zip(row(j)).zip(row(k)).zip(row(l)) {
                *sum = d.mul_add(*l, c.mul_add(*k, b.mul_add(*j, a.mul_add(*i, *sum))));
            }
        }
        let column = add_panels::<64>(terms, weights, 0, sums);
        let column = add_panels::<32>(terms, weights, column, sums);
        let column = add_panels::<8>(terms, weights, column, sums);
        let column = add_panels::<3>(terms, weights, column, sums);
        add_panels::<1>(terms, weights, column, sums);
    }
);

/// Adds the terms' rows to whole panels of sums from `column` on, each held in registers
/// meanwhile. Returns the first column left over.
#[inline(always)]
fn add_panels<const WIDTH: usize>(terms: &[(u32, f32)], weights: &[f32], mut column: usize, sums: &mut [f32]) -> usize {
    let stride = sums.len();
    while let Some(stored) = sums[column..].first_chunk_mut::<WIDTH>() {
        let mut panel = *stored;
        for &(channel, value) in terms {
            let row = &weights[channel as usize * stride + column..][..WIDTH];
            for lane in 0..WIDTH {
                panel[lane] = value.mul_add(row[lane], panel[lane]);
            }
        }
        (*stored, column) = (panel, column + WIDTH);
    }
    column
}
