//! The factors of sums of rows, cut up so that their products can be added in 16 bits.

use std::ops::Range;

/// Two weights, each raised by 128 to at most 255, times factors this large stay within 16 bits.
const LARGEST_FACTOR: i16 = 64;
/// Weights times factors whose magnitudes add up to this fit 16 bits.
const LARGEST_TOTAL: u16 = 255;

/// Two terms. A large factor takes several, and an odd one out has a factor of zero beside it.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub rows: [u32; 2],
    pub factors: [i8; 2],
}

/// Pairs whose sum fits 16 bits.
#[derive(Clone)]
pub(super) struct Batch {
    pub pairs: Range<usize>,
    pub factor_sum: i16,
    total: u16,
}

/// The terms of several sums.
#[derive(Default)]
pub struct Terms {
    pub(super) pairs: Vec<Pair>,
    pub(super) batches: Vec<Batch>,
}

/// Which of them make one sum.
#[derive(Clone)]
pub struct Span {
    pub(super) batches: Range<usize>,
    pub(super) terms: usize,
}

impl Terms {
    /// Adds the sum of these rows times these factors.
    pub fn push(&mut self, rows: &[u32], factors: &[i16]) -> Span {
        let (first_batch, first_pair) = (self.batches.len(), self.pairs.len());
        let (mut batch, mut waiting) = (Batch { pairs: first_pair..first_pair, factor_sum: 0, total: 0 }, None);
        for (&row, &factor) in rows.iter().zip(factors) {
            let mut rest = factor;
            while rest != 0 {
                let piece = rest.clamp(-LARGEST_FACTOR, LARGEST_FACTOR);
                rest -= piece;
                match waiting.take() {
                    Some((other, factor)) => {
                        self.add(&mut batch, Pair { rows: [other, row], factors: [factor, piece as i8] })
                    }
                    None => waiting = Some((row, piece as i8)),
                }
            }
        }
        if let Some((row, factor)) = waiting {
            self.add(&mut batch, Pair { rows: [row; 2], factors: [factor, 0] });
        }
        self.batches.push(batch);
        Span { batches: first_batch..self.batches.len(), terms: rows.len() }
    }

    #[inline(always)]
    fn add(&mut self, batch: &mut Batch, pair: Pair) {
        let [first, second] = pair.factors.map(i16::from);
        let total = first.unsigned_abs() + second.unsigned_abs();
        if batch.total + total > LARGEST_TOTAL {
            let fresh = Batch { pairs: batch.pairs.end..batch.pairs.end, factor_sum: 0, total: 0 };
            self.batches.push(std::mem::replace(batch, fresh));
        }
        self.pairs.push(pair);
        (batch.pairs.end, batch.total) = (batch.pairs.end + 1, batch.total + total);
        batch.factor_sum += first + second;
    }
}
