//! The inner loops of a product: tiles of sums that fill the vector registers.

use fearless_simd::{Level, dispatch, f64x2, prelude::*};

use super::operands::Product;
use crate::numeric::kernel::{Rows, prefetch};

/// The height of the tallest tile.
pub(super) const MOST_ROWS: usize = 6;

/// One pass over a run of a product's terms, which are not none.
pub(super) struct Sweep<'a, T> {
    pub product: Product<'a, T>,
    pub out: &'a mut [f64],
    pub stride: usize,
    /// The sums between two runs, tile after tile.
    pub partial: &'a mut [f64],
    pub is_first: bool,
    /// The next run, to be brought into cache meanwhile. The last run has none, and adds to `out`.
    pub next: Rows<'a, T>,
    pub next_width: usize,
}

#[derive(Clone, Copy, Default)]
struct Progress<'a> {
    /// The first column that is not yet covered.
    column: usize,
    unfetched: &'a [u32],
    /// Grows with each tile, and pays for fetching a row. This spreads the fetches evenly.
    credit: usize,
}

impl<'a, T: Copy + Into<f64>> Sweep<'a, T> {
    pub fn whole(product: Product<'a, T>, out: &'a mut [f64], stride: usize) -> Self {
        let next = Rows { chosen: &[], ..product.right };
        Self { product, out, stride, partial: &mut [], is_first: true, next, next_width: 0 }
    }

    pub fn run(self) {
        self.run_at(Level::new());
    }

    pub fn run_at(self, level: Level) {
        dispatch!(level, simd => self.cover(simd));
    }

    /// Fewer rows leave room for more columns.
    #[inline(always)]
    fn cover<S: Simd>(mut self, simd: S) {
        let (height, progress) =
            (self.product.targets.len(), &mut Progress { unfetched: self.next.chosen, ..Progress::default() });
        if height == 1 {
            self.panels::<S, S::f64s, 1, 8, false>(simd, progress);
        }
        if S::f64s::LEN == 8 || cfg!(target_arch = "aarch64") {
            self.panels::<S, S::f64s, MOST_ROWS, 4, false>(simd, progress);
        } else if height <= 2 {
            self.panels::<S, S::f64s, 2, 4, false>(simd, progress);
        }
        self.panels::<S, S::f64s, MOST_ROWS, 2, false>(simd, progress);
        self.panels::<S, S::f64s, MOST_ROWS, 1, false>(simd, progress);
        self.panels::<S, f64x2<S>, MOST_ROWS, 1, true>(simd, progress);
    }

    /// Covers as many more whole panels as fit, in tiles of up to `ROWS`. A vector holds one column if `IS_SCALAR`.
    #[inline(always)]
    fn panels<
        S: Simd,
        V: SimdFloat<S, Element = f64>,
        const ROWS: usize,
        const VECTORS: usize,
        const IS_SCALAR: bool,
    >(
        &mut self,
        simd: S,
        progress: &mut Progress,
    ) {
        let (height, width) = (self.product.targets.len(), self.product.width);
        let lanes = || if IS_SCALAR { 1 } else { V::LEN };
        if progress.column + VECTORS * lanes() > width {
            return;
        }
        apart(
            simd,
            #[inline(always)]
            || {
                let (Progress { mut unfetched, mut credit, mut column }, lanes) = (*progress, lanes());
                let row_credit = width * height.div_ceil(ROWS);
                while column + VECTORS * lanes <= width {
                    let mut row = 0;
                    while row < height {
                        credit += self.next.chosen.len() * VECTORS * lanes;
                        while let (true, [chosen, rest @ ..]) = (credit >= row_credit, unfetched) {
                            prefetch(self.next.data, *chosen as usize * self.next.stride, self.next_width);
                            (unfetched, credit) = (rest, credit - row_credit);
                        }
                        // The last two tiles share their rows, since a low one waits on its own sums.
                        let left = height - row;
                        let rows = if (ROWS + 1..2 * ROWS).contains(&left) { left / 2 } else { left }.min(ROWS);
                        match rows {
                            1 => self.tile::<S, V, 1, VECTORS>(simd, row, column, lanes),
                            2 => self.tile::<S, V, 2, VECTORS>(simd, row, column, lanes),
                            3 => self.tile::<S, V, 3, VECTORS>(simd, row, column, lanes),
                            4 => self.tile::<S, V, 4, VECTORS>(simd, row, column, lanes),
                            5 => self.tile::<S, V, 5, VECTORS>(simd, row, column, lanes),
                            _ => self.tile::<S, V, 6, VECTORS>(simd, row, column, lanes),
                        }
                        row += rows;
                    }
                    column += VECTORS * lanes;
                }
                *progress = Progress { unfetched, credit, column };
            },
        );
    }

    /// Uses the first `lanes` of each vector.
    #[inline(always)]
    fn tile<S: Simd, V: SimdFloat<S, Element = f64>, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        row: usize,
        column: usize,
        lanes: usize,
    ) {
        let Product { left, left_steps: (row_step, depth_step), right, targets, .. } = self.product;
        let (left, data, targets) = (&left[row * row_step..], &right.data[column..], &targets[row..][..ROWS]);
        assert!((ROWS - 1) * row_step + (right.chosen.len() - 1) * depth_step < left.len());
        let last_start = data.len().checked_sub(VECTORS * lanes).expect("a row is as wide as the product");
        let place = column * self.product.targets.len() + row * VECTORS * lanes;
        let mut sums = [[V::splat(simd, 0.0); VECTORS]; ROWS];
        if !self.is_first {
            let partial = &self.partial[place..][..ROWS * VECTORS * lanes];
            for r in 0..ROWS {
                sums[r] = load(simd, &partial[r * VECTORS * lanes..], lanes);
            }
        }
        for (depth, &chosen) in right.chosen.iter().enumerate() {
            let start = chosen as usize * right.stride;
            assert!(start <= last_start);
            // SAFETY: the tile's width was taken from the length to give `last_start`.
            let entries = unsafe { data.get_unchecked(start..start + VECTORS * lanes) };
            let vectors: [V; VECTORS] = load(simd, entries, lanes);
            for (r, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the assertion on `left` covers the largest index that this loop forms.
                let factor = V::splat(simd, unsafe { *left.get_unchecked(r * row_step + depth * depth_step) });
                for v in 0..VECTORS {
                    sums[v] = factor.mul_add(vectors[v], sums[v]);
                }
            }
        }
        if !self.next.chosen.is_empty() {
            let partial = &mut self.partial[place..][..ROWS * VECTORS * lanes];
            for r in 0..ROWS {
                store(sums[r], &mut partial[r * VECTORS * lanes..], lanes);
            }
            return;
        }
        for r in 0..ROWS {
            let out = &mut self.out[targets[r] as usize * self.stride + column..];
            let mut totals: [V; VECTORS] = load(simd, out, lanes);
            for v in 0..VECTORS {
                totals[v] += sums[r][v];
            }
            store(totals, out, lanes);
        }
    }
}

/// In a function of its own, a tile's loop has the registers to itself.
#[inline(never)]
fn apart<S: Simd>(simd: S, work: impl FnOnce()) {
    simd.vectorize(work);
}

#[inline(always)]
fn store<S: Simd, V: SimdFloat<S, Element = f64>, const VECTORS: usize>(
    vectors: [V; VECTORS],
    out: &mut [f64],
    lanes: usize,
) {
    let out = &mut out[..VECTORS * lanes];
    for v in 0..VECTORS {
        out[v * lanes..][..lanes].copy_from_slice(&vectors[v].as_slice()[..lanes]);
    }
}

#[inline(always)]
fn load<S: Simd, V: SimdFloat<S, Element = f64>, T: Copy + Into<f64>, const VECTORS: usize>(
    simd: S,
    entries: &[T],
    lanes: usize,
) -> [V; VECTORS] {
    let (entries, mut vectors) = (&entries[..VECTORS * lanes], [V::splat(simd, 0.0); VECTORS]);
    for v in 0..VECTORS {
        vectors[v] = V::from_fn(simd, |lane| entries[v * lanes + lane % lanes].into());
    }
    vectors
}
