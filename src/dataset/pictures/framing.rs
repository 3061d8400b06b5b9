//! torchvision's `Resize` and then `CenterCrop`.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use super::resample::Interpolation;
use super::resample::Taps;
use crate::{dataset::layout::Layout, graph::Shape};

/// The most pixels along a side of a resized or cropped picture.
const LONGEST_SIDE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Resize {
    /// The other side keeps its proportion, rounded down.
    ShorterSide(usize),
    /// Rows and columns.
    Exactly([usize; 2]),
}

/// How 8-bit images are brought to the models' size. The default leaves them as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Framing {
    pub resize: Option<Resize>,
    pub interpolation: Interpolation,
    /// Rows and columns around the centre. What a smaller picture lacks is black.
    pub crop: Option<[usize; 2]>,
}

impl Framing {
    /// Each list is as torchvision takes it: one number, or rows and columns.
    pub fn new(resize: Option<&[usize]>, interpolation: Option<Interpolation>, crop: Option<&[usize]>) -> Result<Self> {
        for (name, sides) in [("resize", resize), ("crop", crop)] {
            let sides = sides.unwrap_or(&[1]);
            ensure!(matches!(sides.len(), 1 | 2), "`{name}` takes one number, or rows and columns");
            let are_usable = sides.iter().all(|side| (1..=LONGEST_SIDE).contains(side));
            ensure!(are_usable, "`{name}` must be from 1 to {LONGEST_SIDE} pixels");
        }
        ensure!(resize.is_some() || interpolation.is_none(), "`interpolation` needs `resize`");
        let pair = |sides: &[usize]| [sides[0], sides[sides.len() - 1]];
        let resize = resize
            .map(|sides| if let [side] = *sides { Resize::ShorterSide(side) } else { Resize::Exactly(pair(sides)) });
        Ok(Self { resize, interpolation: interpolation.unwrap_or_default(), crop: crop.map(pair) })
    }

    /// The usual way to bring photos to a model's size: ImageNet's, which keeps the middle seven eighths.
    pub fn usual(Shape { height, width, .. }: Shape) -> Self {
        const SMALLEST_CROPPED: usize = 128;
        let side = if height >= SMALLEST_CROPPED { height * 8 / 7 } else { height };
        let resize = if height == width { Resize::ShorterSide(side) } else { Resize::Exactly([height, width]) };
        Self { resize: Some(resize), crop: (height == width).then_some([height, width]), ..Self::default() }
    }

    pub fn is_none(&self) -> bool {
        self.resize.is_none() && self.crop.is_none()
    }

    /// Its keys under `[images]`, a line each.
    pub fn to_toml(&self) -> String {
        let resize = self.resize.map(|resize| match resize {
            Resize::ShorterSide(side) => format!("resize = {side}\n"),
            Resize::Exactly(size) => format!("resize = {size:?}\n"),
        });
        let interpolation =
            (self.interpolation == Interpolation::Bicubic).then(|| "interpolation = \"bicubic\"\n".into());
        let crop = self.crop.map(|size| {
            if size[0] == size[1] { format!("crop = {}\n", size[0]) } else { format!("crop = {size:?}\n") }
        });
        [resize, interpolation, crop].into_iter().flatten().collect()
    }

    fn resized(&self, Shape { height, width, .. }: Shape) -> [usize; 2] {
        match self.resize {
            None => [height, width],
            Some(Resize::Exactly(size)) => size,
            Some(Resize::ShorterSide(side)) => [height, width].map(|length| side * length / height.min(width)),
        }
    }

    pub(crate) fn output(&self, input: Shape) -> Shape {
        let [height, width] = self.crop.unwrap_or(self.resized(input));
        Shape { height, width, ..input }
    }

    /// The framed image in channel, row, column order. Only what the crop keeps is resampled: first
    /// along the rows and then down the columns, with a rounding to 8 bits between, as Pillow does.
    pub(crate) fn apply(&self, pixels: &[u8], input: Shape, layout: Layout) -> Vec<u8> {
        let (output, resized) = (self.output(input), self.resized(input));
        let ([top, left], [down, across]) = {
            let sizes = [[input.height, output.height], [input.width, output.width]];
            let windows = [0, 1].map(|axis| centred(resized[axis], sizes[axis][1]));
            let taps = |axis: usize| -> Vec<Taps> {
                let of_place = |place| Taps::new(self.interpolation, [sizes[axis][0], resized[axis]], place);
                windows[axis].1.clone().map(of_place).collect()
            };
            ([windows[0].0, windows[1].0], [taps(0), taps(1)])
        };
        let (channel_step, pixel_step) = match layout {
            Layout::Chw => (input.pixels(), 1),
            Layout::Hwc => (1, input.channels),
        };
        let rows = down[0].sources().start..down[down.len() - 1].sources().end;
        let (mut framed, mut narrowed) = (vec![0; output.len()], Vec::new());
        for (channel, plane) in framed.chunks_mut(output.pixels()).enumerate() {
            narrowed.clear();
            for row in rows.clone() {
                let line = &pixels[channel * channel_step + row * input.width * pixel_step..];
                narrowed.extend(across.iter().map(|taps| taps.apply(|column| line[column * pixel_step])));
            }
            for (line, taps) in plane.chunks_mut(output.width).skip(top).zip(&down) {
                for (column, pixel) in line[left..][..across.len()].iter_mut().enumerate() {
                    *pixel = taps.apply(|row| narrowed[(row - rows.start) * across.len() + column]);
                }
            }
        }
        framed
    }
}

/// Along one axis: the black pixels that come first in a crop, and the pixels that it keeps.
fn centred(length: usize, crop: usize) -> (usize, Range<usize>) {
    let Some(spare) = length.checked_sub(crop) else { return ((crop - length) / 2, 0..length) };
    // Python's `round` takes a half to the even side.
    let first = (spare as f64 / 2.0).round_ties_even() as usize;
    (0, first..first + crop)
}
