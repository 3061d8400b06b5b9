//! A factor and a shift for each channel, such as a bias or a batch norm.

use crate::numeric::{
    Double,
    rounding::{UNIT, inflate},
};

/// `factor · x + shift`, with one entry for each channel or for each stored value.
#[derive(Clone, Debug, PartialEq)]
pub struct Scale {
    pub factor: Vec<f64>,
    pub shift: Vec<f64>,
    /// How far a factor can be from the model's real one, as a share of it.
    pub factor_error: f64,
    /// How far a shift can be from the model's real one.
    pub shift_error: f64,
    /// What rounding each factor and shift lost. With that, the errors are [`FINER`](crate::numeric::FINER).
    los: Vec<[f64; 2]>,
}

impl Scale {
    fn new(entries: impl Iterator<Item = [Double; 2]>, factor_error: f64) -> Self {
        let ((factor, shift), los) =
            entries.map(|[factor, shift]| ((factor.hi, shift.hi), [factor.lo, shift.lo])).unzip();
        Self { factor, shift, factor_error, shift_error: 0.0, los }
    }

    /// For numbers that are the model's own.
    pub fn exact(factor: Vec<f64>, shift: Vec<f64>) -> Self {
        Self { los: vec![[0.0; 2]; shift.len()], factor, shift, factor_error: 0.0, shift_error: 0.0 }
    }

    pub fn shifting(shift: Vec<f64>) -> Self {
        Self::exact(vec![1.0; shift.len()], shift)
    }

    /// Dividing by a power of two stays exact, since a quantizer after it may meet ties that allow no doubt.
    pub fn dividing(divisors: &[f64]) -> Self {
        let is_exact = divisors.iter().all(|divisor| divisor.recip().mul_add(*divisor, -1.0) == 0.0);
        let entries = divisors.iter().map(|&divisor| [Double::from(divisor).recip(), 0.0.into()]);
        Self::new(entries, if is_exact { 0.0 } else { inflate(UNIT) })
    }

    /// The four slices have one length.
    pub fn batch_norm(weight: &[f32], bias: &[f32], mean: &[f32], variance: &[f32], epsilon: f64) -> Self {
        let entry = |((&weight, &variance), &bias): ((&f32, &f32), &f32)| {
            [Double::new(variance.into(), epsilon).sqrt().recip() * f64::from(weight).into(), f64::from(bias).into()]
        };
        let normalise = Self::new(weight.iter().zip(variance).zip(bias).map(entry), 2.0 * UNIT);
        Self::shifting(mean.iter().map(|&mean| (-mean).into()).collect()).then(&normalise)
    }

    /// This map followed by one of the same length.
    pub fn then(&self, next: &Self) -> Self {
        let mut shift_error = 0.0f64;
        let entry = |index: usize| {
            let ([factor, shift], [next_factor, next_shift]) = (self.entry(index), next.entry(index));
            let rounding = (next.factor_error + 2.0 * UNIT) * ((shift.hi * next_factor.hi).abs() + next_shift.hi.abs());
            shift_error = shift_error.max(rounding + next_factor.hi.abs() * self.shift_error + next.shift_error);
            [factor * next_factor, shift * next_factor + next_shift]
        };
        let scale = Self::new((0..self.shift.len()).map(entry), inflate(self.factor_error + next.factor_error + UNIT));
        Self { shift_error: inflate(shift_error), ..scale }
    }

    /// The entries at these indices.
    pub fn picked(&self, indices: impl Iterator<Item = usize>) -> Self {
        Self { shift_error: self.shift_error, ..Self::new(indices.map(|index| self.entry(index)), self.factor_error) }
    }

    pub fn without_factors(&self) -> Self {
        let entries = (0..self.shift.len()).map(|index| [1.0.into(), self.entry(index)[1]]);
        Self { shift_error: self.shift_error, ..Self::new(entries, 0.0) }
    }

    /// A factor and its shift, in twice the precision.
    pub fn entry(&self, index: usize) -> [Double; 2] {
        let [factor, shift] = self.los[index];
        [Double { hi: self.factor[index], lo: factor }, Double { hi: self.shift[index], lo: shift }]
    }

    pub fn largest_factor(&self) -> f64 {
        self.factor.iter().fold(0.0, |largest, factor| factor.abs().max(largest))
    }

    /// The index of the entry for a pixel's first channel.
    #[inline]
    pub fn first_of(&self, pixel: usize, channels: usize) -> usize {
        if self.factor.len() == channels { 0 } else { pixel * channels }
    }

    /// The factors and shifts of the channels of one pixel.
    #[inline]
    pub fn at(&self, pixel: usize, channels: usize) -> (&[f64], &[f64]) {
        let first = self.first_of(pixel, channels);
        (&self.factor[first..][..channels], &self.shift[first..][..channels])
    }
}
