//! Proved upper bounds on the spectral norm of a matrix.

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};

use super::{
    rounding::{inflate, sum_by},
    vectorised,
};

const F32_UNIT: f64 = f32::EPSILON as f64 / 2.0;
const MOST_SQUARINGS: usize = 5;

/// A real matrix, or a complex one as its real and imaginary parts side by side.
pub struct Matrix {
    pub entries: Array2<f32>,
    pub is_complex: bool,
}

impl Matrix {
    /// An upper bound on the Frobenius norm.
    pub fn frobenius(&self) -> f64 {
        inflate(sum_of_squares(self.entries.as_slice_memory_order().expect("an owned matrix is contiguous")).sqrt())
    }

    /// An upper bound on the largest singular value, refined no further than to `enough`.
    ///
    /// This is Gram iteration: `σ(A)² = σ(AA*)`, and the Frobenius norm bounds `σ`, more tightly
    /// with each squaring. The products run in `f32` for speed, and their error joins the bound.
    pub fn spectral(self, enough: f64) -> f64 {
        let frobenius = self.frobenius();
        self.refine(frobenius, enough, 0)
    }

    fn refine(mut self, frobenius: f64, enough: f64, squarings: usize) -> f64 {
        let rounding = (self.entries.ncols() + 2) as f64 * F32_UNIT;
        if squarings == MOST_SQUARINGS || frobenius <= enough || !(1e-30..1e30).contains(&frobenius) || rounding > 0.1 {
            return frobenius;
        }
        // A power of two scales exactly, and brings the Frobenius norm to about 1.
        let scale = 2f64.powi(frobenius.log2().ceil() as i32);
        self.entries *= scale.recip() as f32;
        let product_error = 2.0 * rounding * (frobenius / scale).powi(2) + 1e-20;
        let gram = self.gram();
        let mut bound = gram.frobenius();
        // Once a squaring gains little, all later ones together gain about as much at most.
        if (frobenius / scale / bound.sqrt()).powf(0.5f64.powi(squarings as i32)) > 1.04 {
            bound = gram.refine(bound, (enough / scale).powi(2), squarings + 1);
        }
        frobenius.min(inflate(scale * (bound + product_error).sqrt()))
    }

    fn gram(&self) -> Self {
        let entries = &self.entries;
        if !self.is_complex {
            return Self { entries: symmetric_product(entries.view()), is_complex: false };
        }
        let (real, imaginary) = entries.view().split_at(Axis(1), entries.ncols() / 2);
        let cross = imaginary.dot(&real.t());
        let parts = [symmetric_product(entries.view()), &cross - &cross.t()];
        Self { entries: concatenate![Axis(1), parts[0], parts[1]], is_complex: true }
    }
}

vectorised!(
    fn sum_of_squares(entries: &[f32]) -> f64 {
        sum_by(entries, |entry| f64::from(entry).powi(2))
    }
);

/// `AAᵀ`, from the blocks on and above its diagonal.
fn symmetric_product(matrix: ArrayView2<f32>) -> Array2<f32> {
    const BLOCK: usize = 128;
    let size = matrix.nrows();
    let mut product = Array2::zeros((size, size));
    for start in (0..size).step_by(BLOCK) {
        let end = size.min(start + BLOCK);
        let band = matrix.slice(s![start..end, ..]).dot(&matrix.slice(s![start.., ..]).t());
        product.slice_mut(s![start..end, start..]).assign(&band);
        product.slice_mut(s![end.., start..end]).assign(&band.slice(s![.., end - start..]).t());
    }
    product
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn power_iteration(matrix: &Array2<f64>) -> f64 {
        let (mut vector, mut attained) = (Array1::<f64>::ones(matrix.ncols()), 0.0);
        for _ in 0..300 {
            vector /= vector.dot(&vector).sqrt();
            let image = matrix.dot(&vector);
            attained = image.dot(&image).sqrt();
            vector = matrix.t().dot(&image);
        }
        attained
    }

    #[test]
    fn the_bound_lies_just_above_power_iteration() {
        let mut random = ChaCha8Rng::seed_from_u64(3);
        for (shape, is_complex) in [((1, 1), false), ((5, 40), false), ((150, 30), false), ((20, 60), true)] {
            let entries = Array2::from_shape_fn(shape, |_| random.random_range(-1.0f32..1.0));
            let mut real = entries.mapv(f64::from);
            if is_complex {
                let (a, b) = real.view().split_at(Axis(1), shape.1 / 2);
                real = concatenate![Axis(0), real, concatenate![Axis(1), -&b, a]];
            }
            let (attained, bound) = (power_iteration(&real), Matrix { entries, is_complex }.spectral(0.0));
            assert!(attained <= bound && bound <= 1.1 * attained, "{attained} {bound}");
        }
    }
}
