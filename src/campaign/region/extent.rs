//! The kinds of change that a region allows, and the images that each needs.

use std::fmt;

use anyhow::{Result, ensure};

use super::directions::Directions;
use crate::{
    analysis::Factor,
    dataset::{Dataset, Normalisation},
    numeric::Interval,
    text,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    /// Each value moves by up to this, in the network's input units.
    Radius(f64),
    /// Each value moves by up to this many whole 8-bit levels.
    Levels(u8),
    /// At least one, each with its range, in the order of a witness's coordinates.
    Factors(Vec<(Factor, Interval)>),
    Directions(Directions),
    /// Any one pixel, with each of its channels black or white.
    Stuck,
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Radius(radius) => write!(f, "±{radius}"),
            Self::Levels(levels) => write!(f, "±{}", text::counted((*levels).into(), "level")),
            Self::Factors(factors) => {
                let ranges = factors.iter().map(|(factor, range)| format!("{factor} {} to {}", range.low, range.high));
                f.write_str(&ranges.collect::<Vec<_>>().join(" and "))
            }
            Self::Directions(directions) => {
                write!(f, "{}, ±{}", text::counted(directions.count(), "direction"), directions.radius)
            }
            Self::Stuck => f.write_str("any one stuck pixel"),
        }
    }
}

impl Extent {
    /// Its key in the campaign, or the first of them.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Radius(_) => "radius".into(),
            Self::Levels(_) => "levels".into(),
            Self::Factors(factors) => factors[0].0.to_string(),
            Self::Directions(_) => "directions".into(),
            Self::Stuck => "stuck".into(),
        }
    }

    pub(crate) fn is_box(&self) -> bool {
        matches!(self, Self::Radius(_) | Self::Levels(_))
    }

    /// Whether it is defined on pixels from black to white, and not on network input.
    pub(crate) fn needs_pixels(&self) -> bool {
        matches!(self, Self::Factors(_) | Self::Stuck)
    }

    /// Refuses images on which it has no meaning.
    pub(crate) fn check_fits(&self, dataset: &Dataset, normalisation: Option<&Normalisation>) -> Result<()> {
        /// A pixel is stuck in two ways for each channel, so the count of cases doubles with each.
        const MOST_STUCK_CHANNELS: usize = 4;
        let (shape, key) = (dataset.shape(), self.key());
        ensure!(
            normalisation.is_some() || !self.needs_pixels(),
            "`{key}` changes pixels, but these images are floats, and there is no [input] table to say which values \
             are black and white; add one with the `mean` and `std` that made them"
        );
        match self {
            Self::Radius(_) | Self::Directions(_) => {}
            Self::Levels(_) => ensure!(dataset.is_8_bit(), "float images have no levels; give a `radius`"),
            Self::Stuck => ensure!(
                shape.channels <= MOST_STUCK_CHANNELS,
                "`stuck` needs images of at most {MOST_STUCK_CHANNELS} channels, and these are {shape}"
            ),
            Self::Factors(factors) => factors.iter().try_for_each(|&(factor, _)| check_factor(factor, dataset))?,
        }
        Ok(())
    }
}

fn check_factor(factor: Factor, dataset: &Dataset) -> Result<()> {
    let shape = dataset.shape();
    ensure!(factor != Factor::Saturation || !dataset.is_grey(), "`saturation` needs colour, and these images are grey");
    ensure!(
        factor != Factor::Sharpness || shape.height.min(shape.width) >= 3,
        "`sharpness` needs images of at least 3×3, and these are {shape}"
    );
    factor.check(shape.channels)
}
