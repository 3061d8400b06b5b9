//! Copies chosen columns of chosen rows together, so that a product can skip the others.

use multiversion::target::match_target;

use crate::numeric::kernel::{Rows, vectorised};

const RUN: usize = 8;
/// Keeps the rows of a copy out of one another's cache sets.
pub(super) const PADDING: usize = 16;

/// Some columns of a matrix.
pub struct Columns {
    chosen: Vec<u32>,
    /// For each run of columns: the places in it of those chosen, and where they go.
    runs: Vec<([u32; RUN], usize)>,
}

impl Columns {
    /// A packed row is a whole number of these.
    pub const RUN: usize = RUN;

    /// Gives nothing unless leaving the other columns out saves a good part of the work.
    pub fn new(is_chosen: &[bool]) -> Option<Self> {
        let (runs, []) = is_chosen.as_chunks::<RUN>() else { return None };
        let mut filled = 0;
        let run = |run: &[bool; RUN]| {
            let (mut places, mut count) = ([0; RUN], 0);
            for (place, &is_chosen) in run.iter().enumerate() {
                places[count] = place as u32;
                count += usize::from(is_chosen);
            }
            filled += count;
            (places, filled - count)
        };
        let chosen = (0..is_chosen.len() as u32).filter(|&column| is_chosen[column as usize]).collect();
        Some(Self { chosen, runs: runs.iter().map(run).collect() })
            .filter(|columns| 4 * columns.width() <= 3 * is_chosen.len())
    }

    pub fn chosen(&self) -> &[u32] {
        &self.chosen
    }

    /// The length of a packed row. Past the chosen columns it holds numbers that mean nothing.
    pub fn width(&self) -> usize {
        self.chosen.len().next_multiple_of(RUN)
    }

    pub(super) fn pack(&self, rows: Rows<f32>, packed: &mut [f32]) {
        pack(self, rows, packed);
    }

    /// Moves the start of a row to the chosen columns, and sets the others to zero.
    pub fn unpack(&self, row: &mut [f64], scratch: &mut Vec<f64>) {
        row[..self.chosen.len()].clone_into(scratch);
        row.fill(0.0);
        self.chosen.iter().zip(&*scratch).for_each(|(&column, &value)| row[column as usize] = value);
    }
}

vectorised!(
    fn pack(columns: &Columns, rows: Rows<f32>, packed: &mut [f32]) {
        let (stride, runs) = (columns.width() + PADDING, columns.runs.len());
        let row = |row: u32| &rows.data[row as usize * rows.stride..].as_chunks::<RUN>().0[..runs];
        // Two rows at a time share the loads of the places. An odd one out is packed twice.
        for (pair, packed) in rows.chosen.chunks(2).zip(packed.chunks_exact_mut(2 * stride)) {
            let (first, second) = packed.split_at_mut(stride);
            for ((a, b), (places, start)) in row(pair[0]).iter().zip(row(pair[pair.len() - 1])).zip(&columns.runs) {
                let start = (*start).min(stride - RUN);
                for (run, packed) in [(a, &mut *first), (b, &mut *second)] {
                    let picked: [f32; RUN] = match_target! {
                        // SAFETY: this arm is compiled only into a function that runs where AVX2 is
                        // present, and each array has the size of the vector that it is read as.
                        "x86_64+avx2" => unsafe {
                            use std::{arch::x86_64::*, mem::transmute};
                            let run = transmute::<[f32; RUN], __m256>(*run);
                            let places = transmute::<[u32; RUN], __m256i>(*places);
                            transmute::<__m256, [f32; RUN]>(_mm256_permutevar8x32_ps(run, places))
                        },
                        _ => places.map(|place| run[place as usize % RUN]),
                    };
                    packed[start..start + RUN].copy_from_slice(&picked);
                }
            }
        }
    }
);
