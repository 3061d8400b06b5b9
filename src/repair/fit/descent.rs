//! Conjugate gradients for many columns at once, which stop when they no longer help on rows that they have not seen.
//!
//! The first steps follow the directions in which the inputs vary most. So stopping early keeps a
//! layer with few observations from learning their noise, and saves most of the work.

use candle_core::{Result, Tensor};

use super::{
    allowed::Allowed,
    columns::{add_columns, column_products, ratios, turn},
    gram::Gram,
};

/// Heuristic: the error on the unseen rows need not fall at each step, so only so many idle steps in a row end a descent.
const PATIENCE: usize = 2;

/// Observations that are left out of the fit.
pub struct Validation {
    pub inputs: Tensor,
    pub targets: Vec<f32>,
    pub width: usize,
}

impl Validation {
    fn errors(&self, weights: &[f32]) -> Result<Vec<f32>> {
        let weights = Tensor::from_slice(weights, (weights.len() / self.width, self.width), self.inputs.device())?;
        let mut errors: Vec<f32> = self.inputs.matmul(&weights)?.flatten_all()?.to_vec1()?;
        errors.iter_mut().zip(&self.targets).for_each(|(error, target)| *error -= target);
        Ok(errors)
    }

    fn products(&self, first: &[f32], second: &[f32]) -> Vec<f32> {
        column_products(first, second, &vec![1.0; first.len() / self.width])
    }

    /// For each column, the sum of the squared errors.
    fn losses(&self, weights: &[f32]) -> Result<Vec<f32>> {
        self.errors(weights).map(|errors| self.products(&errors, &errors))
    }

    /// The point between two sets of weights that does best, by the mean of what each column would choose.
    pub fn best_between(&self, mut first: Vec<f32>, second: &[f32]) -> Result<Vec<f32>> {
        let errors = self.errors(&first)?;
        let gaps: Vec<_> = errors.iter().zip(self.errors(second)?).map(|(first, second)| first - second).collect();
        let shares = ratios(&self.products(&errors, &gaps), &self.products(&gaps, &gaps));
        let share = (shares.iter().sum::<f32>() / self.width as f32).clamp(0.0, 1.0);
        first.iter_mut().zip(second).for_each(|(first, second)| *first += share * (second - *first));
        Ok(first)
    }
}

/// Solves `(XᵀX + ridge) · weights = pull`.
pub struct Descent {
    pub gram: Gram,
    pub validation: Validation,
    pub ridge: f32,
    /// One factor for each row.
    pub preconditioner: Vec<f32>,
    pub pull: Vec<f32>,
    /// 1 for a weight that may move, and 0 for one that is held.
    pub mask: Vec<f32>,
    pub weights: Vec<f32>,
}

impl Descent {
    fn times(&self, matrix: &[f32]) -> Result<Vec<f32>> {
        let mut product = self.gram.times(matrix, self.validation.width)?;
        for ((product, entry), mask) in product.iter_mut().zip(matrix).zip(&self.mask) {
            *product = (*product + self.ridge * entry) * mask;
        }
        Ok(product)
    }

    /// A step is idle if it takes less than the share `least_gain` off the least error so far, whose weights are kept.
    pub fn run(&mut self, most_steps: usize, least_gain: f32) -> Result<()> {
        let mut residual = self.times(&self.weights)?;
        residual
            .iter_mut()
            .zip(&self.pull)
            .zip(&self.mask)
            .for_each(|((rest, pull), mask)| *rest = pull * mask - *rest);
        let (mut direction, mut last_energy) = (vec![0.0; residual.len()], vec![0.0; self.validation.width]);
        let (ones, first_losses) = (vec![1.0; self.preconditioner.len()], self.validation.losses(&self.weights)?);
        // Each column is in units of its own, so its loss counts as a share of its first.
        let total = |losses: &[f32]| ratios(losses, &first_losses).iter().sum::<f32>();
        let (mut moved, mut least_loss, mut idle_steps) = (self.weights.clone(), total(&first_losses), 0);
        for _ in 0..most_steps {
            let energy = column_products(&residual, &residual, &self.preconditioner);
            turn(&mut direction, &ratios(&energy, &last_energy), &residual, &self.preconditioner);
            let image = self.times(&direction)?;
            let lengths = ratios(&energy, &column_products(&direction, &image, &ones));
            add_columns(&mut moved, &lengths, &direction);
            let loss = total(&self.validation.losses(&moved)?);
            idle_steps = if loss < (1.0 - least_gain) * least_loss { 0 } else { idle_steps + 1 };
            if loss < least_loss {
                self.weights.copy_from_slice(&moved);
                least_loss = loss;
            }
            if idle_steps == PATIENCE {
                break;
            }
            add_columns(&mut residual, &lengths.iter().map(|length| -length).collect::<Vec<_>>(), &image);
            last_energy = energy;
        }
        Ok(())
    }

    /// One of [`Allowed::stages`], given each weight's index in the layer. Says whether it held any weight.
    pub fn hold(&mut self, allowed: &Allowed, indices: &[usize], one_in: usize) -> bool {
        let mut has_held = false;
        for (place, (weight, mask)) in self.weights.iter_mut().zip(&mut self.mask).enumerate() {
            let (nearest, is_beyond) = allowed.nearest(indices[place], *weight);
            if *mask != 0.0 && (is_beyond || !(place / self.validation.width).is_multiple_of(one_in)) {
                (*weight, *mask, has_held) = (nearest, 0.0, true);
            }
        }
        has_held
    }
}
