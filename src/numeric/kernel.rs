//! Matrix products over chosen rows.
//!
//! Most neurons are off, so each product needs only some rows of a weight matrix, and other rows
//! each time. A library GEMM would first copy them together, which costs more than a thin product.

use multiversion::target::match_target;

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
/// The sum is formed first and then added, so a term passes `right.chosen.len() + 1` roundings.
pub struct Product<'a, T> {
    pub left: &'a [f64],
    /// The steps in `left` for `i` and for `j`.
    pub left_steps: (usize, usize),
    pub right: Rows<'a, T>,
    pub targets: &'a [u32],
    pub width: usize,
}

impl<T: Copy + Into<f64>> Product<'_, T> {
    /// Adds the product to `out`, whose rows are `stride` apart.
    pub fn add_to(&self, out: &mut [f64], stride: usize) {
        // A band of `left` stays in cache while the panels of `right` pass by.
        const BAND: usize = 96;
        if !self.right.chosen.is_empty() {
            for (band, targets) in self.targets.chunks(BAND).enumerate() {
                let left = &self.left[band * BAND * self.left_steps.0..];
                add_product(&Product { left, targets, ..*self }, out, stride);
            }
        }
    }
}

vectorised! {
    fn add_product<T: Copy + Into<f64>>(product: &Product<T>, out: &mut [f64], stride: usize) {
        // Each tile fills the vector registers: fewer rows leave room for more columns.
        match_target! {
            "x86_64+avx512f" => tiled::<T, 8, 4, true>(product, out, stride),
            "x86_64+avx2+fma" => tiled::<T, 4, 2, true>(product, out, stride),
            _ => tiled::<T, 2, 2, { cfg!(target_arch = "aarch64") }>(product, out, stride),
        }
    }
}

#[inline(always)]
fn tiled<T: Copy + Into<f64>, const LANES: usize, const VECTORS: usize, const FUSED: bool>(
    product: &Product<T>,
    out: &mut [f64],
    stride: usize,
) {
    let mut column = 0;
    if product.targets.len() == 1 {
        while column + 8 * LANES <= product.width {
            tile::<T, 1, 8, LANES, FUSED>(product, 0, column, out, stride);
            column += 8 * LANES;
        }
    }
    column = panels::<T, VECTORS, LANES, FUSED>(product, column, out, stride);
    column = panels::<T, 2, LANES, FUSED>(product, column, out, stride);
    column = panels::<T, 1, LANES, FUSED>(product, column, out, stride);
    panels::<T, 1, 1, FUSED>(product, column, out, stride);
}

/// Covers whole panels from `column` on, and returns the first column left over.
#[inline(always)]
fn panels<T: Copy + Into<f64>, const VECTORS: usize, const LANES: usize, const FUSED: bool>(
    product: &Product<T>,
    mut column: usize,
    out: &mut [f64],
    stride: usize,
) -> usize {
    let height = product.targets.len();
    while column + VECTORS * LANES <= product.width {
        let mut row = 0;
        while row + 6 <= height {
            tile::<T, 6, VECTORS, LANES, FUSED>(product, row, column, out, stride);
            row += 6;
        }
        if row + 3 <= height {
            tile::<T, 3, VECTORS, LANES, FUSED>(product, row, column, out, stride);
            row += 3;
        }
        match height - row {
            2 => tile::<T, 2, VECTORS, LANES, FUSED>(product, row, column, out, stride),
            1 => tile::<T, 1, VECTORS, LANES, FUSED>(product, row, column, out, stride),
            _ => {}
        }
        column += VECTORS * LANES;
    }
    column
}

#[inline(always)]
fn tile<T: Copy + Into<f64>, const ROWS: usize, const VECTORS: usize, const LANES: usize, const FUSED: bool>(
    product: &Product<T>,
    row: usize,
    column: usize,
    out: &mut [f64],
    stride: usize,
) {
    let Product { left, left_steps: (row_step, depth_step), right, targets, .. } = *product;
    let left = &left[row * row_step..];
    assert!((ROWS - 1) * row_step + (right.chosen.len() - 1) * depth_step < left.len());
    let mut sums = [[[0.0; LANES]; VECTORS]; ROWS];
    for (depth, &chosen) in right.chosen.iter().enumerate() {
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
        let out = &mut out[targets[row + r] as usize * stride + column..][..VECTORS * LANES];
        for v in 0..VECTORS {
            for lane in 0..LANES {
                out[v * LANES + lane] += sums[r][v][lane];
            }
        }
    }
}

vectorised! {
    /// `out += Σⱼ factors[j] · rows[j]`, wrapping as an engine's 32-bit accumulator does.
    pub fn add_integer_rows(factors: &[i16], rows: Rows<i8>, out: &mut [i32]) {
        #[inline(always)]
        fn panels<const WIDTH: usize>(factors: &[i16], rows: Rows<i8>, mut column: usize, out: &mut [i32]) -> usize {
            while let Some(out) = out[column..].first_chunk_mut::<WIDTH>() {
                let mut sums = *out;
                for (&factor, &chosen) in factors.iter().zip(rows.chosen) {
                    let weights = &rows.data[chosen as usize * rows.stride + column..][..WIDTH];
                    for (sum, &weight) in sums.iter_mut().zip(weights) {
                        // A difference of two codes times a weight fits 16 bits.
                        *sum = sum.wrapping_add(factor.wrapping_mul(weight.into()).into());
                    }
                }
                *out = sums;
                column += WIDTH;
            }
            column
        }
        let column = panels::<64>(factors, rows, 0, out);
        let column = panels::<16>(factors, rows, column, out);
        panels::<1>(factors, rows, column, out);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn every_tiling_matches_the_plain_sum() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..200 {
            let (height, depth, width) =
                (random.random_range(1..15), random.random_range(1..9), random.random_range(1..150));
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
            tiled::<f32, 4, 2, true>(&product, &mut outs[1], width);
            tiled::<f32, 2, 2, false>(&product, &mut outs[2], width);
            assert!(outs.iter().all(|out| *out == expected));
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
