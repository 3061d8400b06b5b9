//! Matrix products over chosen rows.
//!
//! Most neurons are off, so each product needs only some rows of a weight matrix, and other rows
//! each time. A library GEMM would first copy them together, which costs more than a thin product.

use std::cell::Cell;

use multiversion::target::match_target;

use super::Columns;

/// Compiles a function for each vector instruction set, and picks one at run time.
macro_rules! vectorised {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq+avx2+fma", "x86_64+avx2+fma"))]
        $function
    };
}
pub(crate) use vectorised;

/// Chosen rows of a row-major matrix.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub data: &'a [T],
    pub stride: usize,
    pub chosen: &'a [u32],
}

/// `out[targets[i]] += Σⱼ left[i, j] · right[j]`, on the first `width` entries of each row.
///
/// The sum is formed in at most [`parts`] runs, each of which is then added.
pub struct Product<'a, T> {
    pub left: &'a [f64],
    /// The steps in `left` for `i` and for `j`.
    pub left_steps: (usize, usize),
    pub right: Rows<'a, T>,
    pub targets: &'a [u32],
    pub width: usize,
}

thread_local! {
    static MULTIPLY_ADDS: Cell<u64> = const { Cell::new(0) };
}

/// The multiply-adds that these kernels have done on this thread, for benchmarks.
pub fn multiply_adds() -> u64 {
    MULTIPLY_ADDS.get()
}

#[inline(always)]
fn count(multiply_adds: usize) {
    MULTIPLY_ADDS.set(MULTIPLY_ADDS.get() + multiply_adds as u64);
}

/// A thin product of long rows waits on memory. It takes this many rows at a time, from end to
/// end, and fetches the next as it goes.
const STREAMED_ROWS: usize = 24;
const STREAMED_WIDTH: usize = 128;

/// The most runs in which a product over `depth` rows of this width is summed.
pub fn parts(depth: usize, width: usize) -> usize {
    if width < STREAMED_WIDTH { 1 } else { depth.div_ceil(STREAMED_ROWS) }
}

impl<T: Copy + Into<f64>> Product<'_, T> {
    /// Adds the product to `out`, whose rows are `stride` apart.
    pub fn add_to(&self, out: &mut [f64], stride: usize) {
        // A band of `left` stays in cache while the panels of `right` pass by.
        const BAND: usize = 96;
        count(self.targets.len() * self.right.chosen.len() * self.width);
        let is_streamed = self.targets.len() <= BAND / 3 && self.width >= STREAMED_WIDTH;
        let (chosen, run) = (self.right.chosen, if is_streamed { STREAMED_ROWS } else { usize::MAX });
        for (band, targets) in self.targets.chunks(BAND).enumerate() {
            for first in (0..chosen.len()).step_by(run) {
                let (chosen, next) = chosen[first..].split_at(run.min(chosen.len() - first));
                let left = &self.left[band * BAND * self.left_steps.0 + first * self.left_steps.1..];
                add_product(
                    &Product { left, targets, right: Rows { chosen, ..self.right }, ..*self },
                    (Rows { chosen: next, ..self.right }, 1),
                    out,
                    stride,
                );
            }
        }
    }
}

impl Product<'_, f32> {
    /// The product on these columns of `right` alone, side by side at the start of each row of `out`.
    pub fn add_columns_to(&self, columns: &Columns, out: &mut [f64], stride: usize) {
        const RUN: usize = 2 * STREAMED_ROWS;
        count(self.targets.len() * self.right.chosen.len() * columns.width());
        let (mut packed, places): (_, [u32; RUN]) =
            (vec![0.0; RUN * columns.stride()], std::array::from_fn(|place| place as u32));
        for first in (0..self.right.chosen.len()).step_by(RUN) {
            let (chosen, next) = self.right.chosen[first..].split_at(RUN.min(self.right.chosen.len() - first));
            columns.pack(Rows { chosen, ..self.right }, &mut packed);
            let right = Rows { data: &packed, stride: columns.stride(), chosen: &places[..chosen.len()] };
            let product =
                Product { left: &self.left[first * self.left_steps.1..], right, width: columns.width(), ..*self };
            add_product(&product, (Rows { chosen: next, ..self.right }, 2), out, stride);
        }
    }
}

/// The rows that the next product will read, and how many of their columns stand for one of ours.
type Next<'a, T> = (Rows<'a, T>, usize);

/// Asks for `count` values from `first` on to be brought into cache. They need not exist.
#[inline(always)]
fn prefetch<T>(data: &[T], first: usize, count: usize) {
    for offset in (0..count).step_by(64 / size_of::<T>()) {
        let _address = data.as_ptr().wrapping_add(first + offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is a hint. It reads nothing, and cannot fault at any address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast())
        };
    }
}

vectorised!(
    fn add_product<T: Copy + Into<f64>>(product: &Product<T>, next: Next<T>, out: &mut [f64], stride: usize) {
        let mut work = Work { product, next, out, stride };
        // Each tile fills the vector registers: fewer rows leave room for more columns.
        match_target! {
            "x86_64+avx512f" => work.run::<8, 4, true>(),
            "x86_64+avx2+fma" => work.run::<4, 2, true>(),
            _ => work.run::<2, 2, { cfg!(target_arch = "aarch64") }>(),
        }
    }
);

struct Work<'a, T> {
    product: &'a Product<'a, T>,
    next: Next<'a, T>,
    out: &'a mut [f64],
    stride: usize,
}

impl<T: Copy + Into<f64>> Work<'_, T> {
    #[inline(always)]
    fn run<const LANES: usize, const VECTORS: usize, const FUSED: bool>(&mut self) {
        let mut column = 0;
        while self.product.targets.len() == 1 && column + 8 * LANES <= self.product.width {
            self.tile::<1, 8, LANES, FUSED>(0, column);
            column += 8 * LANES;
        }
        column = self.panels::<VECTORS, LANES, FUSED>(column);
        if VECTORS > 2 {
            column = self.panels::<2, LANES, FUSED>(column);
        }
        column = self.panels::<1, LANES, FUSED>(column);
        self.panels::<1, 1, FUSED>(column);
    }

    /// Covers whole panels from `column` on, and returns the first column left over.
    #[inline(always)]
    fn panels<const VECTORS: usize, const LANES: usize, const FUSED: bool>(&mut self, mut column: usize) -> usize {
        let height = self.product.targets.len();
        while column + VECTORS * LANES <= self.product.width {
            let mut row = 0;
            while row + 6 <= height {
                self.tile::<6, VECTORS, LANES, FUSED>(row, column);
                row += 6;
            }
            if row + 3 <= height {
                self.tile::<3, VECTORS, LANES, FUSED>(row, column);
                row += 3;
            }
            match height - row {
                2 => self.tile::<2, VECTORS, LANES, FUSED>(row, column),
                1 => self.tile::<1, VECTORS, LANES, FUSED>(row, column),
                _ => {}
            }
            column += VECTORS * LANES;
        }
        column
    }

    #[inline(always)]
    fn tile<const ROWS: usize, const VECTORS: usize, const LANES: usize, const FUSED: bool>(
        &mut self,
        row: usize,
        column: usize,
    ) {
        let Product { left, left_steps: (row_step, depth_step), right, targets, .. } = *self.product;
        let (left, (next, spread)) = (&left[row * row_step..], self.next);
        let coming = if row == 0 { next.chosen } else { &[] };
        assert!((ROWS - 1) * row_step + (right.chosen.len() - 1) * depth_step < left.len());
        let mut sums = [[[0.0; LANES]; VECTORS]; ROWS];
        for (depth, &chosen) in right.chosen.iter().enumerate() {
            if let Some(&coming) = coming.get(depth) {
                let first = coming as usize * next.stride + column * spread;
                prefetch(next.data, first, VECTORS * LANES);
                if spread > 1 {
                    prefetch(next.data, first + VECTORS * LANES, VECTORS * LANES);
                }
            }
            let entries = &right.data[chosen as usize * right.stride + column..][..VECTORS * LANES];
            let mut vectors = [[0.0; LANES]; VECTORS];
            for v in 0..VECTORS {
                for lane in 0..LANES {
                    vectors[v][lane] = entries[v * LANES + lane].into();
                }
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the assertion above covers the largest index that this loop forms.
                let factor = unsafe { *left.get_unchecked(r * row_step + depth * depth_step) };
                for v in 0..VECTORS {
                    for lane in 0..LANES {
                        let (entry, sum) = (vectors[v][lane], sums[v][lane]);
                        sums[v][lane] = if FUSED { factor.mul_add(entry, sum) } else { factor * entry + sum };
                    }
                }
            }
        }
        for r in 0..ROWS {
            let out = &mut self.out[targets[row + r] as usize * self.stride + column..][..VECTORS * LANES];
            for v in 0..VECTORS {
                for lane in 0..LANES {
                    out[v * LANES + lane] += sums[r][v][lane];
                }
            }
        }
    }
}

vectorised!(
    /// `out += Σⱼ factors[j] · rows[j]`, wrapping as an engine's 32-bit accumulator does.
    pub fn add_integer_rows(factors: &[i16], rows: Rows<i8>, out: &mut [i32]) {
        #[inline(always)]
        fn panels<const WIDTH: usize>(factors: &[i16], rows: Rows<i8>, mut column: usize, out: &mut [i32]) -> usize {
            while let Some(out) = out[column..].first_chunk_mut::<WIDTH>() {
                let mut sums = *out;
                for (&factor, &chosen) in factors.iter().zip(rows.chosen) {
                    let first = chosen as usize * rows.stride + column;
                    prefetch(rows.data, first + 2 * WIDTH, WIDTH);
                    for (sum, &weight) in sums.iter_mut().zip(&rows.data[first..][..WIDTH]) {
                        // A difference of two codes times a weight fits 16 bits.
                        *sum = sum.wrapping_add(factor.wrapping_mul(weight.into()).into());
                    }
                }
                *out = sums;
                column += WIDTH;
            }
            column
        }
        count(factors.len() * out.len());
        let column = panels::<64>(factors, rows, 0, out);
        let column = panels::<16>(factors, rows, column, out);
        panels::<1>(factors, rows, column, out);
    }
);

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn every_tiling_matches_the_plain_sum() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for round in 0..60 {
            let (height, depth, width) = (
                random.random_range(1..15),
                random.random_range(1..60),
                if round % 2 == 0 { 8 * random.random_range(1..25) } else { random.random_range(1..200) },
            );
            let left: Vec<f64> = (0..height * depth).map(|_| random.random_range(-9..9).into()).collect();
            let right: Vec<f32> = (0..12 * width).map(|_| random.random_range(-9i8..9).into()).collect();
            let chosen: Vec<u32> = (0..depth).map(|_| random.random_range(0..12)).collect();
            let targets: Vec<u32> = (0..height as u32).rev().collect();
            let mut expected = vec![1.0; height * width];
            for (i, j, n) in ndarray::indices((height, depth, width)) {
                expected[targets[i] as usize * width + n] +=
                    left[j * height + i] * f64::from(right[chosen[j] as usize * width + n]);
            }
            let right = Rows { data: &right, stride: width, chosen: &chosen };
            let product = Product { left: &left, left_steps: (1, height), right, targets: &targets, width };
            let mut outs = [(); 3].map(|()| vec![1.0; height * width]);
            product.add_to(&mut outs[0], width);
            Work { product: &product, next: (right, 1), out: &mut outs[1], stride: width }.run::<4, 2, true>();
            Work { product: &product, next: (right, 1), out: &mut outs[2], stride: width }.run::<2, 2, false>();
            assert!(outs.iter().all(|out| *out == expected));

            let is_chosen: Vec<bool> = (0..width).map(|_| random.random_bool(0.4)).collect();
            if let Some(columns) = Columns::new(&is_chosen) {
                let mut out = vec![1.0; height * width];
                product.add_columns_to(&columns, &mut out, width);
                out.chunks_mut(width).for_each(|row| columns.unpack(row, &mut Vec::new()));
                let kept = expected
                    .iter()
                    .zip(is_chosen.iter().cycle())
                    .map(|(&sum, &is_chosen)| if is_chosen { sum } else { 0.0 });
                assert!(out.into_iter().eq(kept));
            }
        }
    }

    #[test]
    fn integer_rows_match_the_plain_sum() {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        for width in [1, 10, 16, 83, 256] {
            let data: Vec<i8> = (0..4 * width).map(|_| random.random()).collect();
            let (factors, chosen) = ([255, -255, 3], [3, 0, 1]);
            let mut out = vec![7; width];
            add_integer_rows(&factors, Rows { data: &data, stride: width, chosen: &chosen }, &mut out);
            for (n, &sum) in out.iter().enumerate() {
                let term = |j: usize| i32::from(factors[j]) * i32::from(data[chosen[j] as usize * width + n]);
                assert_eq!(sum, 7 + term(0) + term(1) + term(2));
            }
        }
    }
}
