//! The product on AVX2, whose instruction for bytes makes 32 products at once.
//!
//! It takes one side unsigned, so each weight is raised by 128, and each sum starts lower by what that adds.
//! The sums may wrap on the way, since each batch's own result fits.

use std::arch::x86_64::*;

use super::terms::{Batch, Pair};
use crate::numeric::kernel::prefetch;

/// The columns of one vector of 16-bit sums.
const RUN: usize = 16;

/// Covers whole panels of `out`, whose length is that of a row of `weights`. Returns the first column left over.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn add_panels(pairs: &[Pair], batches: &[Batch], weights: &[i8], out: &mut [i32]) -> usize {
    let column = panels::<8>(pairs, batches, weights, 0, out);
    let column = panels::<4>(pairs, batches, weights, column, out);
    let column = panels::<2>(pairs, batches, weights, column, out);
    panels::<1>(pairs, batches, weights, column, out)
}

#[target_feature(enable = "avx2")]
#[inline]
fn panels<const RUNS: usize>(
    pairs: &[Pair],
    batches: &[Batch],
    weights: &[i8],
    mut column: usize,
    out: &mut [i32],
) -> usize {
    let (stride, raise) = (out.len(), _mm256_set1_epi8(i8::MIN));
    while let Some(out) = out.get_mut(column..column + RUNS * RUN) {
        for batch in batches {
            let mut sums = [_mm256_set1_epi16(-128 * batch.factor_sum); RUNS];
            for Pair { rows, factors } in &pairs[batch.pairs.clone()] {
                let factors = _mm256_set1_epi16(i16::from_le_bytes([factors[0] as u8, factors[1] as u8]));
                let first = &weights[rows[0] as usize * stride + column..][..RUNS * RUN];
                let second = &weights[rows[1] as usize * stride + column..][..RUNS * RUN];
                if RUNS == 8 {
                    // The next kernel position follows in memory, and will need the same rows.
                    rows.iter()
                        .for_each(|&row| prefetch(weights, weights.len() + row as usize * stride + column, RUNS * RUN));
                }
                for (run, sums) in sums.iter_mut().enumerate() {
                    let both = _mm256_xor_si256(interleave::<RUNS>(first, second, run), raise);
                    *sums = _mm256_add_epi16(*sums, _mm256_maddubs_epi16(both, factors));
                }
            }
            for (run, &sums) in sums.iter().enumerate() {
                let [low, high] = if RUNS == 1 { [0, 1] } else { [0, 2].map(|half| run / 2 * 4 + run % 2 + half) };
                add_eight(&mut out[8 * low..], _mm256_castsi256_si128(sums));
                add_eight(&mut out[8 * high..], _mm256_extracti128_si256::<1>(sums));
            }
        }
        column += RUNS * RUN;
    }
    column
}

/// Sixteen columns of two rows, each weight beside the other row's. A shuffle stays within each half of
/// a vector, so of 32 columns an even run takes the first and the third eight, and an odd run the others.
#[target_feature(enable = "avx2")]
#[inline]
fn interleave<const RUNS: usize>(first: &[i8], second: &[i8], run: usize) -> __m256i {
    if RUNS == 1 {
        // SAFETY: each slice is as long as the load.
        let (a, b) =
            unsafe { (_mm_loadu_si128(first[..16].as_ptr().cast()), _mm_loadu_si128(second[..16].as_ptr().cast())) };
        return _mm256_set_m128i(_mm_unpackhi_epi8(a, b), _mm_unpacklo_epi8(a, b));
    }
    let (first, second) = (&first[run / 2 * 32..][..32], &second[run / 2 * 32..][..32]);
    // SAFETY: each slice is as long as the load.
    let (a, b) = unsafe { (_mm256_loadu_si256(first.as_ptr().cast()), _mm256_loadu_si256(second.as_ptr().cast())) };
    if run.is_multiple_of(2) { _mm256_unpacklo_epi8(a, b) } else { _mm256_unpackhi_epi8(a, b) }
}

#[target_feature(enable = "avx2")]
#[inline]
fn add_eight(out: &mut [i32], sums: __m128i) {
    let place = out[..8].as_mut_ptr().cast();
    // SAFETY: the slice is as long as the load and the store.
    unsafe { _mm256_storeu_si256(place, _mm256_add_epi32(_mm256_loadu_si256(place), _mm256_cvtepi16_epi32(sums))) };
}
