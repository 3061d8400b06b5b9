//! Cuts a product into bands and runs that fit the caches.

use std::{array::from_fn, cell::RefCell};

use super::{
    columns::{Columns, PADDING},
    operands::Product,
    tile::{MOST_ROWS, Sweep},
};
use crate::numeric::kernel::{Rows, count};

/// This many rows of `left` stay in cache while `right` passes by.
const BAND: usize = 96;
/// Rows this long come from memory. They are taken a few at a time, from end to end, while the
/// next are fetched.
const LONG_ROW: usize = 256;
const LONGEST_ROW: usize = 512;
/// The weights in such a run, if each is read once.
const DIRECT_WEIGHTS: usize = 4096;
/// The rows in one that is first copied together, to be read often.
const COPIED_RUN: usize = 48;
thread_local! {
    /// Room for partial sums, and for a copied run. Clearing fresh room would cost a tenth of a thin product.
    static SCRATCH: RefCell<(Vec<f64>, Vec<f32>)> = RefCell::default();
}

/// Room for `count` numbers, from the start of a cache line.
fn room<T: Copy + Default>(scratch: &mut Vec<T>, count: usize) -> &mut [T] {
    let line = 64 / size_of::<T>();
    scratch.resize(scratch.len().max(count + line), T::default());
    let first = scratch.as_ptr().align_offset(64).min(line);
    &mut scratch[first..][..count]
}

impl<T: Copy + Into<f64>> Product<'_, T> {
    fn bands(self) -> impl Iterator<Item = Self> {
        count(self.targets.len() * self.right.chosen.len() * self.width);
        let bands = self.targets.chunks(BAND).enumerate().filter(move |_| !self.right.chosen.is_empty());
        bands.map(move |(band, targets)| Self { left: &self.left[band * BAND * self.left_steps.0..], targets, ..self })
    }
}

impl Product<'_, f64> {
    /// Adds the product to `out`, whose rows are `stride` apart.
    pub fn add_to(&self, out: &mut [f64], stride: usize) {
        self.bands().for_each(|band| Sweep::whole(band, out, stride).run());
    }
}

impl Product<'_, f32> {
    /// The same for a network's weights, which are seldom in cache.
    pub fn stream_to(&self, out: &mut [f64], stride: usize) {
        if self.width < LONG_ROW {
            return self.bands().for_each(|band| Sweep::whole(band, out, stride).run());
        }
        for first in (0..self.width).step_by(LONGEST_ROW) {
            let (right, width) =
                (Rows { data: &self.right.data[first..], ..self.right }, LONGEST_ROW.min(self.width - first));
            let copy = |rows: Rows<f32>, copy: &mut [f32]| {
                for (&row, copy) in rows.chosen.iter().zip(copy.chunks_mut(width + PADDING)) {
                    copy[..width].copy_from_slice(&rows.data[row as usize * rows.stride..][..width]);
                }
            };
            for band in (Self { right, width, ..*self }).bands() {
                band.add_in_runs(width, (band.targets.len() > MOST_ROWS).then_some(copy), &mut out[first..], stride);
            }
        }
    }

    /// The product on these columns of `right` alone, side by side at the start of each row of `out`.
    pub fn add_columns_to(&self, columns: &Columns, out: &mut [f64], stride: usize) {
        let copy = |rows: Rows<f32>, copy: &mut [f32]| columns.pack(rows, copy);
        let bands = Self { width: columns.width(), ..*self }.bands();
        bands.for_each(|band| band.add_in_runs(self.width, Some(copy), out, stride));
    }

    /// `copy` brings a run of `right` together, and reads `next_width` of each row to do so.
    fn add_in_runs(
        &self,
        next_width: usize,
        copy: Option<impl Fn(Rows<f32>, &mut [f32])>,
        out: &mut [f64],
        stride: usize,
    ) {
        let (places, padded): ([u32; COPIED_RUN], _) = (from_fn(|place| place as u32), self.width + PADDING);
        let run = if copy.is_some() { COPIED_RUN } else { (DIRECT_WEIGHTS / self.width).min(COPIED_RUN) };
        SCRATCH.with_borrow_mut(|(partial, copied)| {
            let (partial, copied) = (room(partial, self.targets.len() * self.width), room(copied, run * padded));
            let mut runs = self.right.chosen.chunks(run).enumerate().peekable();
            while let Some((index, chosen)) = runs.next() {
                let mut right = Rows { chosen, ..self.right };
                if let Some(copy) = &copy {
                    copy(right, copied);
                    right = Rows { data: copied, stride: padded, chosen: &places[..chosen.len()] };
                }
                let product = Product { left: &self.left[index * run * self.left_steps.1..], right, ..*self };
                let next = Rows { chosen: runs.peek().map_or(&[], |&(_, next)| next), ..self.right };
                Sweep { product, out, stride, partial, is_first: index == 0, next, next_width }.run();
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::Level;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn every_tiling_matches_the_plain_sum() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for round in 0..60 {
            let (height, depth, width) = (
                if round % 10 == 9 { 100 } else { random.random_range(1..15) },
                random.random_range(1..60),
                if round % 2 == 0 { 8 * random.random_range(1..70) } else { random.random_range(1..200) },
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
            let mut outs = [(); 2].map(|()| vec![1.0; height * width]);
            product.stream_to(&mut outs[0], width);
            Sweep::whole(product, &mut outs[1], width).run_at(Level::baseline());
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
    fn a_sum_does_not_depend_on_the_other_rows_or_on_zeros() {
        let (mut random, height, depth, width) = (ChaCha8Rng::seed_from_u64(2), 9, 70, 139);
        let left: Vec<f64> = (0..height * depth).map(|_| random.random_range(-1.0..1.0f64).max(0.0)).collect();
        let weights: Vec<f32> = (0..depth * width).map(|_| random.random_range(-1.0..1.0)).collect();
        let first_row = |left: &[f64], chosen: &[u32], height: usize| {
            let (right, mut out) = (Rows { data: &weights, stride: width, chosen }, vec![0.1; height * width]);
            let targets: Vec<u32> = (0..height as u32).collect();
            Product { left, left_steps: (depth, 1), right, targets: &targets, width }.stream_to(&mut out, width);
            out[..width].to_vec()
        };
        let all: Vec<u32> = (0..depth as u32).collect();
        let (chosen, nonzero): (Vec<u32>, Vec<f64>) =
            (0..).zip(&left[..depth]).filter(|(_, value)| **value != 0.0).unzip();
        assert!((1..=height).all(|height| first_row(&left, &all, height) == first_row(&nonzero, &chosen, 1)));
    }
}
