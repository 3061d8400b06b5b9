//! The product of codes and integer weights.

use fearless_simd::{Level, dispatch, i8x16, i16x16, i32x8, prelude::*};

use super::{
    Rows,
    kernel::{count, prefetch},
};

const RUN: usize = 16;

/// Weights times factors whose magnitudes add up to this fit 16 bits.
const MOST_NARROW_TOTAL: usize = 255;

/// `out += Σⱼ factors[j] · rows[j]`, wrapping as an engine's 32-bit accumulator does.
pub fn add_integer_rows(factors: &[i16], rows: Rows<i8>, out: &mut [i32]) {
    count(factors.len() * out.len());
    let total: usize = factors.iter().map(|factor| usize::from(factor.unsigned_abs())).sum();
    let column = dispatch!(Level::new(), simd => {
        let mut column = 0;
        if total <= MOST_NARROW_TOTAL {
            column = narrow_panels::<_, 8>(simd, factors, rows, column, out);
            column = narrow_panels::<_, 4>(simd, factors, rows, column, out);
            column = narrow_panels::<_, 2>(simd, factors, rows, column, out);
            column = narrow_panels::<_, 1>(simd, factors, rows, column, out);
        }
        let column = panels::<_, 4>(simd, factors, rows, column, out);
        let column = panels::<_, 2>(simd, factors, rows, column, out);
        panels::<_, 1>(simd, factors, rows, column, out)
    });
    for (column, sum) in out.iter_mut().enumerate().skip(column) {
        for (&factor, &chosen) in factors.iter().zip(rows.chosen) {
            *sum = sum.wrapping_add(i32::from(factor) * i32::from(rows.data[chosen as usize * rows.stride + column]));
        }
    }
}

/// Covers whole panels from `column` on, two rows at a time, and returns the first column left over.
#[inline(always)]
fn panels<S: Simd, const RUNS: usize>(
    simd: S,
    factors: &[i16],
    rows: Rows<i8>,
    mut column: usize,
    out: &mut [i32],
) -> usize {
    while let Some(out) = out.get_mut(column..column + RUNS * RUN) {
        let mut sums = [[i32x8::splat(simd, 0); 2]; RUNS];
        for (factors, chosen) in factors.chunks(2).zip(rows.chosen.chunks(2)) {
            let pair = i32::from(factors[0].cast_unsigned()) | i32::from(*factors.get(1).unwrap_or(&0)) << 16;
            let pair: i16x16<S> = i32x8::splat(simd, pair).bitcast();
            let [first, second] = [chosen[0], chosen[chosen.len() - 1]].map(|row| row as usize * rows.stride + column);
            if RUNS * RUN == 64 {
                prefetch(rows.data, first + 128, 1);
                prefetch(rows.data, second + 128, 1);
            }
            let (first, second) = (&rows.data[first..][..RUNS * RUN], &rows.data[second..][..RUNS * RUN]);
            for (run, sums) in sums.iter_mut().enumerate() {
                let a = i8x16::from_slice(simd, &first[run * RUN..][..RUN]);
                let b = i8x16::from_slice(simd, &second[run * RUN..][..RUN]);
                let (low, high) = a.zip_low(b).combine(a.zip_high(b)).widen();
                sums[0] += simd.pairwise_dot_product_i16x16(low, pair);
                sums[1] += simd.pairwise_dot_product_i16x16(high, pair);
            }
        }
        for (&sums, out) in sums.as_flattened().iter().zip(out.chunks_exact_mut(RUN / 2)) {
            (i32x8::from_slice(simd, out) + sums).store_slice(out);
        }
        column += RUNS * RUN;
    }
    column
}

/// The same for the small steps between neighbouring inputs, whose sums need half the lanes and no shuffles.
#[inline(always)]
fn narrow_panels<S: Simd, const RUNS: usize>(
    simd: S,
    factors: &[i16],
    rows: Rows<i8>,
    mut column: usize,
    out: &mut [i32],
) -> usize {
    while let Some(out) = out.get_mut(column..column + RUNS * RUN) {
        let mut sums = [i16x16::splat(simd, 0); RUNS];
        for (&factor, &row) in factors.iter().zip(rows.chosen) {
            let (factor, row) =
                (i16x16::splat(simd, factor), &rows.data[row as usize * rows.stride + column..][..RUNS * RUN]);
            for (run, sums) in sums.iter_mut().enumerate() {
                *sums += factor * i16x16::from_fn(simd, |lane| row[run * RUN + lane].into());
            }
        }
        for (sums, out) in sums.iter().zip(out.chunks_exact_mut(RUN)) {
            out.iter_mut().zip(sums.as_slice()).for_each(|(out, &sum)| *out = out.wrapping_add(sum.into()));
        }
        column += RUNS * RUN;
    }
    column
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn integer_rows_match_the_plain_sum() {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        for (width, factors) in [1, 10, 16, 83, 115, 256]
            .into_iter()
            .flat_map(|width| [[255, -255, 3], [1, -250, 4]].map(|factors| (width, factors)))
        {
            let data: Vec<i8> = (0..4 * width).map(|_| random.random()).collect();
            let chosen = [3, 0, 1];
            let mut out = vec![7; width];
            add_integer_rows(&factors, Rows { data: &data, stride: width, chosen: &chosen }, &mut out);
            for (n, &sum) in out.iter().enumerate() {
                let term = |j: usize| i32::from(factors[j]) * i32::from(data[chosen[j] as usize * width + n]);
                assert_eq!(sum, 7 + term(0) + term(1) + term(2));
            }
        }
    }
}
