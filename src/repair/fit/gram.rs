//! The large products of a least-squares problem, through candle.

use candle_core::{Device, Result, Tensor};

/// Heuristic: narrower panels would skip more of a symmetric product, but multiply more slowly.
const PANEL_WIDTH: usize = 256;
/// The most numbers in a Gram matrix.
const LARGEST_GRAM: usize = 1 << 26;

/// How to multiply by `XᵀX`, for a matrix `X` with a row for each observation.
#[derive(Clone, Copy, Debug)]
pub struct Strategy {
    /// `X` is held in panels of this many columns.
    pub panel_width: usize,
    /// In multiply-adds.
    pub work: usize,
    is_formed: bool,
}

impl Strategy {
    /// The cheaper way to multiply a matrix of `width` columns so many `times`. With few rows, that
    /// is by `X` and then by its transpose.
    pub fn new([rows, columns]: [usize; 2], width: usize, times: usize) -> Self {
        let panels = columns.div_ceil(PANEL_WIDTH).max(1);
        let formed = columns * columns * (rows * (panels + 1) / (2 * panels) + times * width);
        let direct = 2 * times * rows * columns * width;
        match formed < direct && columns * columns <= LARGEST_GRAM {
            true => Self { panel_width: columns.div_ceil(panels), work: formed, is_formed: true },
            false => Self { panel_width: columns, work: direct, is_formed: false },
        }
    }
}

pub enum Gram {
    Formed(Tensor),
    /// `X` itself.
    Factored(Tensor),
}

impl Gram {
    pub fn new(strategy: Strategy, panels: &[Tensor]) -> Result<Self> {
        if !strategy.is_formed {
            return Ok(Self::Factored(panels[0].clone()));
        }
        let mut blocks: Vec<Vec<Tensor>> = Vec::new();
        for (row, left) in panels.iter().enumerate() {
            let mirrored = blocks.iter().map(|above| above[row].t()?.contiguous());
            let own = panels[row..].iter().map(|right| left.t()?.matmul(right));
            blocks.push(mirrored.chain(own).collect::<Result<_>>()?);
        }
        let rows = blocks.into_iter().map(|row| Tensor::cat(&row, 1)).collect::<Result<Vec<_>>>()?;
        Tensor::cat(&rows, 0).map(Self::Formed)
    }

    /// The product with a row-major matrix of `width` columns.
    pub fn times(&self, matrix: &[f32], width: usize) -> Result<Vec<f32>> {
        let on = |device: &Device| Tensor::from_slice(matrix, (matrix.len() / width, width), device);
        let product = match self {
            Self::Formed(gram) => gram.matmul(&on(gram.device())?)?,
            Self::Factored(x) => x.t()?.matmul(&x.matmul(&on(x.device())?)?)?,
        };
        product.flatten_all()?.to_vec1()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panels_of_any_width_give_the_plain_product() -> Result<()> {
        let waves = |count: usize, step: f32| (0..count).map(|index| (index as f32 * step).sin()).collect::<Vec<_>>();
        let (x, matrix) = (Tensor::from_vec(waves(77, 1.3), (11, 7), &Device::Cpu)?, waves(14, 0.4));
        let expected = Gram::Factored(x.clone()).times(&matrix, 2)?;
        for panel_width in [2, 3, 7] {
            let panel = |first: usize| x.narrow(1, first, panel_width.min(7 - first))?.contiguous();
            let panels = (0..7).step_by(panel_width).map(panel).collect::<Result<Vec<_>>>()?;
            let found = Gram::new(Strategy { panel_width, work: 0, is_formed: true }, &panels)?.times(&matrix, 2)?;
            assert!(
                found.len() == 14 && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4),
                "{panel_width}"
            );
        }
        Ok(())
    }
}
