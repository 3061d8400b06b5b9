//! Proved upper bounds on the spectral norm of a matrix.

use candle_core::{Device, Tensor};
use ndarray::ArrayView2;

use super::rounding::{gamma, inflate};

/// An upper bound on the largest singular value, by Gram iteration.
///
/// `σ(A)² = σ(AᵀA)`, and the Frobenius norm bounds `σ`, so after `k` squarings the excess is at
/// most the `2ᵏ⁺¹`-th root of the rank. Gives infinity if the products cannot be formed.
pub fn spectral(matrix: ArrayView2<f32>, squarings: usize) -> f64 {
    let entries = matrix.as_standard_layout();
    let bound = Tensor::from_slice(entries.as_slice().unwrap_or_default(), matrix.dim(), &Device::Cpu)
        .and_then(|tensor| gram_bound(&tensor, squarings));
    inflate(bound.unwrap_or(f64::INFINITY))
}

/// The products run in `f32` for speed: their error only widens the bound by a few percent.
fn gram_bound(matrix: &Tensor, squarings: usize) -> candle_core::Result<f64> {
    const F32_UNIT: f64 = f32::EPSILON as f64 / 2.0;
    let entries = matrix.flatten_all()?.to_vec1::<f32>()?;
    let (chunks, rest) = entries.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for chunk in chunks {
        (0..8).for_each(|lane| lanes[lane] += f64::from(chunk[lane]).powi(2));
    }
    let squares = lanes.iter().sum::<f64>() + rest.iter().map(|&entry| f64::from(entry).powi(2)).sum::<f64>();
    let frobenius = squares.sqrt() * (1.0 + gamma(entries.len() + 2));
    let (rows, columns) = matrix.dims2()?;
    let depth = (rows.max(columns) + 2) as f64 * F32_UNIT;
    if squarings == 0 || !(1e-30..1e30).contains(&frobenius) || depth > 0.1 {
        return Ok(frobenius);
    }
    // A power of two scales exactly, and brings the Frobenius norm to at most 1.
    let scale = frobenius.log2().ceil().exp2();
    let scaled = matrix.affine(scale.recip(), 0.0)?;
    let gram = if rows <= columns { scaled.matmul(&scaled.t()?)? } else { scaled.t()?.matmul(&scaled)? };
    let product_error = depth / (1.0 - depth) * (frobenius / scale).powi(2) + 1e-20;
    Ok(frobenius.min(scale * (gram_bound(&gram, squarings - 1)? + product_error).sqrt()))
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, Array2};
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn the_bound_lies_just_above_power_iteration() {
        let mut random = ChaCha8Rng::seed_from_u64(3);
        for shape in [(1, 1), (5, 40), (60, 30)] {
            let matrix = Array2::from_shape_fn(shape, |_| random.random_range(-1.0f32..1.0));
            let wide = matrix.mapv(f64::from);
            let (mut vector, mut attained) = (Array1::<f64>::ones(shape.1), 0.0);
            for _ in 0..300 {
                vector /= vector.dot(&vector).sqrt();
                let image = wide.dot(&vector);
                attained = image.dot(&image).sqrt();
                vector = wide.t().dot(&image);
            }
            let bound = spectral(matrix.view(), 5);
            assert!(attained <= bound && bound <= 1.05 * attained, "{attained} {bound}");
        }
    }
}
