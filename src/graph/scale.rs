//! A factor and a shift for each channel, such as a bias or a batch norm.

use std::sync::Arc;

use crate::numeric::{
    Big, Double,
    multiword::{Multiword, Precision},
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
    definition: Arc<Definition>,
}

/// The model's own numbers, from which a scale can be had in any precision.
#[derive(Debug, PartialEq)]
enum Definition {
    /// The factors and shifts are those.
    Stored,
    Divisors(Vec<f64>),
    /// The weight, the variance and the bias of each entry, and epsilon.
    Normalisation(Vec<[f32; 3]>, f64),
    Composition([Scale; 2]),
    Picks(Scale, Vec<usize>),
    ShiftsOf(Scale),
}

/// The errors of a scale in [`Big`] numbers, as a share of those in `f64`. It is far more than they are.
const BIG_ERROR_SHARE: f64 = 1e-150;

impl Scale {
    fn new(entries: impl Iterator<Item = [Double; 2]>, factor_error: f64, definition: Definition) -> Self {
        let ((factor, shift), los) =
            entries.map(|[factor, shift]| ((factor.hi, shift.hi), [factor.lo, shift.lo])).unzip();
        Self { factor, shift, factor_error, shift_error: 0.0, los, definition: definition.into() }
    }

    /// For numbers that are the model's own.
    pub fn exact(factor: Vec<f64>, shift: Vec<f64>) -> Self {
        let (los, definition) = (vec![[0.0; 2]; shift.len()], Definition::Stored.into());
        Self { factor, shift, factor_error: 0.0, shift_error: 0.0, los, definition }
    }

    pub fn shifting(shift: Vec<f64>) -> Self {
        Self::exact(vec![1.0; shift.len()], shift)
    }

    /// Dividing by a power of two stays exact, since a quantizer after it may meet ties that allow no doubt.
    pub fn dividing(divisors: &[f64]) -> Self {
        let is_exact = divisors.iter().all(|divisor| divisor.recip().mul_add(*divisor, -1.0) == 0.0);
        let entries = divisors.iter().map(|&divisor| [Double::from(divisor).recip(), 0.0.into()]);
        Self::new(entries, if is_exact { 0.0 } else { inflate(UNIT) }, Definition::Divisors(divisors.into()))
    }

    /// The four slices have one length.
    pub fn batch_norm(weight: &[f32], bias: &[f32], mean: &[f32], variance: &[f32], epsilon: f64) -> Self {
        let numbers: Vec<_> = (0..weight.len()).map(|index| [weight[index], variance[index], bias[index]]).collect();
        let entry = |[weight, variance, bias]: [f32; 3]| {
            [Double::new(variance.into(), epsilon).sqrt().recip() * f64::from(weight).into(), f64::from(bias).into()]
        };
        let entries = numbers.clone().into_iter().map(entry);
        let normalise = Self::new(entries, 2.0 * UNIT, Definition::Normalisation(numbers, epsilon));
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
        let (factor_error, both) =
            (inflate(self.factor_error + next.factor_error + UNIT), [self.clone(), next.clone()]);
        let scale = Self::new((0..self.shift.len()).map(entry), factor_error, Definition::Composition(both));
        Self { shift_error: inflate(shift_error), ..scale }
    }

    /// The entries at these indices.
    pub fn picked(&self, indices: impl Iterator<Item = usize>) -> Self {
        let indices: Vec<_> = indices.collect();
        let (entries, picks) =
            (indices.clone().into_iter().map(|index| self.entry(index)), Definition::Picks(self.clone(), indices));
        Self { shift_error: self.shift_error, ..Self::new(entries, self.factor_error, picks) }
    }

    pub fn without_factors(&self) -> Self {
        let entries = (0..self.shift.len()).map(|index| [1.0.into(), self.entry(index)[1]]);
        Self { shift_error: self.shift_error, ..Self::new(entries, 0.0, Definition::ShiftsOf(self.clone())) }
    }

    /// A factor and its shift, in twice the precision.
    pub fn entry(&self, index: usize) -> [Double; 2] {
        let [factor, shift] = self.los[index];
        [Double { hi: self.factor[index], lo: factor }, Double { hi: self.shift[index], lo: shift }]
    }

    fn big_entry(&self, index: usize) -> [Big; 2] {
        match &*self.definition {
            Definition::Stored => [self.factor[index], self.shift[index]].map(Big::from),
            Definition::Divisors(divisors) => [Big::from(1.0) / &divisors[index].into(), 0.0.into()],
            Definition::Normalisation(numbers, epsilon) => {
                let [weight, variance, bias] = numbers[index].map(|number| Big::from(f64::from(number)));
                [weight / &(variance + &Big::from(*epsilon)).sqrt(), bias]
            }
            Definition::Composition(both) => {
                let [[factor, shift], [next_factor, next_shift]] = both.each_ref().map(|scale| scale.big_entry(index));
                [factor * &next_factor, shift * &next_factor + &next_shift]
            }
            Definition::Picks(scale, indices) => scale.big_entry(indices[index]),
            Definition::ShiftsOf(scale) => [1.0.into(), scale.big_entry(index)[1].clone()],
        }
    }

    /// The factors and the shifts, in the finest precision.
    pub(super) fn multiwords(&self) -> [Multiword; 2] {
        if *self.definition == Definition::Stored {
            return [&self.factor, &self.shift].map(|numbers| Multiword::new(numbers.clone(), Precision::finest()));
        }
        let entries: Vec<_> = (0..self.shift.len()).map(|index| self.big_entry(index)).collect();
        [(0, self.factor_error * self.largest_factor()), (1, self.shift_error)].map(|(part, error)| {
            let entries = entries.iter().map(|entry| &entry[part]).enumerate();
            let mut numbers = Multiword::from_big(self.shift.len(), entries, Precision::finest());
            numbers.radius += BIG_ERROR_SHARE * error;
            numbers
        })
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
