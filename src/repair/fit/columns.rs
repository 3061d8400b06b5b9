//! The passes over row-major matrices that lie between the large products.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use crate::numeric::vectorised;

/// A column that has converged, or has nothing to move, gives 0.
pub fn ratios(numerators: &[f32], denominators: &[f32]) -> Vec<f32> {
    numerators
        .iter()
        .zip(denominators)
        .map(|(a, b)| if (a / b).is_finite() && *b > 0.0 { a / b } else { 0.0 })
        .collect()
}

vectorised!(
    /// For each column, the sum over the rows of two matrices' products times the row's factor.
    pub fn column_products(first: &[f32], second: &[f32], factors: &[f32]) -> Vec<f32> {
        let width = first.len() / factors.len();
        let mut sums = vec![0.0; width];
        for ((first, second), factor) in first.chunks(width).zip(second.chunks(width)).zip(factors) {
            sums.iter_mut().zip(first).zip(second).for_each(|((sum, a), b)| *sum += a * b * factor);
        }
        sums
    }
);

vectorised!(
    /// Sets a search direction to a share of the last one, plus the residual with each row times its factor.
    pub fn turn(direction: &mut [f32], kept: &[f32], residual: &[f32], factors: &[f32]) {
        for ((direction, residual), factor) in
            direction.chunks_mut(kept.len()).zip(residual.chunks(kept.len())).zip(factors)
        {
            direction
                .iter_mut()
                .zip(kept)
                .zip(residual)
                .for_each(|((way, kept), rest)| *way = *way * kept + rest * factor);
        }
    }
);

vectorised!(
    pub fn add_columns(sums: &mut [f32], factors: &[f32], terms: &[f32]) {
        for (sums, terms) in sums.chunks_mut(factors.len()).zip(terms.chunks(factors.len())) {
            sums.iter_mut().zip(factors).zip(terms).for_each(|((sum, factor), term)| *sum += factor * term);
        }
    }
);

vectorised!(
    pub fn weighted_means(matrix: &[f32], weights: &[f32], columns: usize) -> Vec<f32> {
        let (mut sums, total) = (vec![0f64; columns], weights.iter().map(|&weight| f64::from(weight)).sum::<f64>());
        for (row, &weight) in matrix.chunks(columns).zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sum, &entry)| *sum += f64::from(entry) * f64::from(weight));
        }
        sums.into_iter().map(|sum| (sum / total) as f32).collect()
    }
);

vectorised!(
    pub fn centred_squares(matrix: &[f32], weights: &[f32], means: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; means.len()];
        for (row, weight) in matrix.chunks(means.len()).zip(weights) {
            sums.iter_mut()
                .zip(row)
                .zip(means)
                .for_each(|((sum, entry), mean)| *sum += weight * (entry - mean) * (entry - mean));
        }
        sums
    }
);

/// Some rows and columns of a matrix, less their means, with each row times the root of its weight.
pub fn centred(
    matrix: &[f32],
    weights: &[f32],
    means: &[f32],
    rows: &Range<usize>,
    columns: &[usize],
) -> Result<Tensor> {
    let (matrix, weights) = (&matrix[rows.start * means.len()..], &weights[rows.clone()]);
    let mut entries = Vec::with_capacity(weights.len() * columns.len());
    for (row, weight) in matrix.chunks(means.len()).zip(weights) {
        let root = weight.sqrt();
        entries.extend(columns.iter().map(|&column| (row[column] - means[column]) * root));
    }
    Tensor::from_vec(entries, (weights.len(), columns.len()), &Device::Cpu)
}
