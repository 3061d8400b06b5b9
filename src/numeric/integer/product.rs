//! Adds sums of rows of weights to rows of 32-bit sums.

use fearless_simd::{Level, dispatch, i8x16, i16x16, i32x8, prelude::*};

use super::terms::{Pair, Span, Terms};
use crate::numeric::kernel::count;

const RUN: usize = 16;

/// For each of `work`, adds that sum of rows of `weights` to that row of `out`, wrapping as an engine's
/// 32-bit accumulator does. All rows have this `width`.
pub fn add_integer_rows<'t>(
    terms: &Terms,
    work: impl Iterator<Item = (&'t Span, usize)>,
    (weights, width): (&[i8], usize),
    out: &mut [i32],
) {
    add_at(Level::new(), terms, work, (weights, width), out);
}

fn add_at<'t>(
    level: Level,
    terms: &Terms,
    work: impl Iterator<Item = (&'t Span, usize)>,
    (weights, width): (&[i8], usize),
    out: &mut [i32],
) {
    let mut products = 0;
    dispatch!(level, simd => {
        for (span, row) in work {
            let (batches, out) = (&terms.batches[span.batches.clone()], &mut out[row * width..][..width]);
            let pairs = &terms.pairs[batches[0].pairs.start..batches[batches.len() - 1].pairs.end];
            products += span.terms * width;
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the level shows that the processor has AVX2.
            let column = level.as_avx2().map_or(0, |_| unsafe { super::bytes::add_panels(&terms.pairs, batches, weights, out) });
            #[cfg(not(target_arch = "x86_64"))]
            let column = 0;
            if column < width {
                let column = panels::<_, 4>(simd, pairs, weights, column, out);
                let column = panels::<_, 1>(simd, pairs, weights, column, out);
                add_last_columns(pairs, weights, column, out);
            }
        }
    });
    count(products);
}

/// Covers whole panels from `column` on with 16-bit products, which any processor has. Returns the first column left over.
#[inline(always)]
fn panels<S: Simd, const RUNS: usize>(
    simd: S,
    pairs: &[Pair],
    weights: &[i8],
    mut column: usize,
    out: &mut [i32],
) -> usize {
    let stride = out.len();
    while let Some(out) = out.get_mut(column..column + RUNS * RUN) {
        let mut sums = [[i32x8::splat(simd, 0); 2]; RUNS];
        for Pair { rows, factors } in pairs {
            let factors = i32::from(i16::from(factors[0]).cast_unsigned()) | i32::from(factors[1]) << 16;
            let factors: i16x16<S> = i32x8::splat(simd, factors).bitcast();
            let [first, second] = rows.map(|row| &weights[row as usize * stride + column..][..RUNS * RUN]);
            for (run, sums) in sums.iter_mut().enumerate() {
                let a = i8x16::from_slice(simd, &first[run * RUN..][..RUN]);
                let b = i8x16::from_slice(simd, &second[run * RUN..][..RUN]);
                let (low, high) = a.zip_low(b).combine(a.zip_high(b)).widen();
                sums[0] += simd.pairwise_dot_product_i16x16(low, factors);
                sums[1] += simd.pairwise_dot_product_i16x16(high, factors);
            }
        }
        for (&sums, out) in sums.as_flattened().iter().zip(out.chunks_exact_mut(RUN / 2)) {
            (i32x8::from_slice(simd, out) + sums).store_slice(out);
        }
        column += RUNS * RUN;
    }
    column
}

#[inline(always)]
fn add_last_columns(pairs: &[Pair], weights: &[i8], first: usize, out: &mut [i32]) {
    let stride = out.len();
    for (column, sum) in out.iter_mut().enumerate().skip(first) {
        for Pair { rows, factors } in pairs {
            let term =
                |side: usize| i32::from(factors[side]) * i32::from(weights[rows[side] as usize * stride + column]);
            *sum = sum.wrapping_add(term(0) + term(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Some rounds have only the largest weights and factors, which fill the 16-bit sums.
    #[test]
    fn integer_rows_match_the_plain_sum() {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        for round in 0..300 {
            let (width, count) = (random.random_range(1..300), random.random_range(0..40));
            let weight = |_| [random.random(), i8::MIN, i8::MAX][round % 3];
            let weights: Vec<i8> = (0..7 * width).map(weight).collect();
            let range = [-3..4, -255..256, 60..70, -64..-63, 1..256][round % 5].clone();
            let (rows, factors): (Vec<u32>, Vec<i16>) =
                (0..count).map(|_| (random.random_range(0..7u32), random.random_range(range.clone()))).unzip();
            let mut terms = Terms::default();
            let spans = [terms.push(&[1], &[9]), terms.push(&rows, &factors)];
            for level in [Level::new(), Level::baseline()] {
                let mut out = vec![7; 2 * width];
                add_at(level, &terms, spans.iter().zip([1, 0]), (&weights, width), &mut out);
                for column in 0..width {
                    let term = |(&row, &factor): (&u32, &i16)| {
                        i32::from(factor) * i32::from(weights[row as usize * width + column])
                    };
                    assert_eq!(out[column], 7 + rows.iter().zip(&factors).map(term).sum::<i32>(), "{round}");
                    assert_eq!(out[width + column], 7 + term((&1, &9)), "{round}");
                }
            }
        }
    }
}
