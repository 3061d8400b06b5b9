//! Image shapes, and the windows that slide over them.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    pub const fn new(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width }
    }

    pub const fn vector(len: usize) -> Self {
        Self::new(len, 1, 1)
    }

    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    /// A pixel's row and column.
    #[inline]
    pub fn place(self, pixel: usize) -> [usize; 2] {
        [pixel / self.width, pixel % self.width]
    }

    pub fn len(self) -> usize {
        self.channels * self.pixels()
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Where the value with this index in channel, row, column order is stored.
    pub fn stored_index(self, planar: usize) -> usize {
        planar % self.pixels() * self.channels + planar / self.pixels()
    }

    /// Takes values from channel, row, column order to the order in which they are stored.
    pub fn stored<T: Copy + Default>(self, planar: impl IntoIterator<Item = T>) -> Vec<T> {
        let (mut stored, mut planar) = (vec![T::default(); self.len()], planar.into_iter());
        for channel in 0..self.channels {
            stored[channel..].iter_mut().step_by(self.channels).zip(&mut planar).for_each(|(to, from)| *to = from);
        }
        stored
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.pixels() {
            1 => write!(f, "{}", self.channels),
            _ => write!(f, "{}×{}×{}", self.channels, self.height, self.width),
        }
    }
}

/// Each pair is rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub pad_before: [usize; 2],
    pub pad_after: [usize; 2],
    /// Keeps a last window that overhangs the padded image.
    pub ceil: bool,
}

impl Window {
    /// Stride 1 and no padding.
    pub fn sliding(kernel: [usize; 2]) -> Self {
        Self { kernel, stride: [1; 2], dilation: [1; 2], pad_before: [0; 2], pad_after: [0; 2], ceil: false }
    }

    /// One window over the whole image.
    pub fn covering(shape: Shape) -> Self {
        Self::sliding([shape.height, shape.width])
    }

    pub fn padded(self, padding: [usize; 2]) -> Self {
        Self { pad_before: padding, pad_after: padding, ..self }
    }

    /// The number of kernel positions.
    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    pub fn output(&self, input: Shape, channels: usize) -> Result<Shape> {
        const LARGEST: usize = 1 << 20;
        let steps = [self.kernel, self.stride, self.dilation];
        ensure!(!steps.as_flattened().contains(&0), "the kernel size, stride and dilation must be at least 1");
        let settings = steps.into_iter().chain([self.pad_before, self.pad_after]);
        ensure!(settings.flatten().all(|setting| setting <= LARGEST), "a window setting is over {LARGEST}");
        let count = |axis: usize, size: usize| {
            let (before, stride) = (self.pad_before[axis], self.stride[axis]);
            let span = (self.kernel[axis] - 1) * self.dilation[axis] + 1;
            let padded = size + before + self.pad_after[axis];
            let overhang = if self.ceil { stride - 1 } else { 0 };
            ensure!(span <= padded + overhang, "a window of {span} does not fit its input, which is {input}");
            let steps = (padded + overhang - span) / stride;
            Ok(if self.ceil && steps * stride >= size + before { steps } else { steps + 1 })
        };
        Ok(Shape::new(channels, count(0, input.height)?, count(1, input.width)?))
    }

    /// The input row or column that a kernel offset reads, unless that is padding.
    #[inline]
    fn source(&self, axis: usize, output: usize, offset: usize, size: usize) -> Option<usize> {
        let padded = output * self.stride[axis] + offset * self.dilation[axis];
        padded.checked_sub(self.pad_before[axis]).filter(|&index| index < size)
    }

    /// Each kernel position of an output pixel's window that is not padding, with the input pixel there.
    #[inline]
    pub fn reads(self, input: Shape, output: Shape, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
        self.links([output, input], pixel, Self::source)
    }

    /// The output row or column whose window has this one of the input at this offset.
    #[inline]
    fn target(&self, axis: usize, index: usize, offset: usize, size: usize) -> Option<usize> {
        let start = (index + self.pad_before[axis]).checked_sub(offset * self.dilation[axis])?;
        match self.stride[axis] {
            1 => Some(start),
            // The usual stride is spared a division.
            2 => start.is_multiple_of(2).then_some(start / 2),
            stride => start.is_multiple_of(stride).then_some(start / stride),
        }
        .filter(|&index| index < size)
    }

    /// Each kernel position at which some window holds an input pixel, with that window's output pixel.
    #[inline]
    pub fn feeds(self, input: Shape, output: Shape, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
        self.links([input, output], pixel, Self::target)
    }

    /// For an input pixel's row and column: the output pixel whose window holds it at this kernel position.
    #[inline]
    pub fn reader_through(self, tap: usize, output: Shape) -> impl Fn([usize; 2]) -> Option<usize> {
        let (i, j) = (tap / self.kernel[1], tap % self.kernel[1]);
        move |[row, column]| {
            Some(self.target(0, row, i, output.height)? * output.width + self.target(1, column, j, output.width)?)
        }
    }

    /// Each kernel position that joins a pixel of `from` to one of `to`, as `along` does on each axis.
    #[inline(always)]
    fn links(
        self,
        [from, to]: [Shape; 2],
        pixel: usize,
        along: impl Fn(&Self, usize, usize, usize, usize) -> Option<usize> + Copy,
    ) -> impl Iterator<Item = (usize, usize)> {
        // Nested adapters would cost more than a narrow layer's products do.
        let ([row, column], mut i, mut j) = (from.place(pixel), 0, 0);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while i < self.kernel[0] {
                    if let Some(y) = along(&self, 0, row, i, to.height) {
                        while j < self.kernel[1] {
                            j += 1;
                            if let Some(x) = along(&self, 1, column, j - 1, to.width) {
                                return Some((i * self.kernel[1] + j - 1, y * to.width + x));
                            }
                        }
                    }
                    (i, j) = (i + 1, 0);
                }
                None
            },
        )
    }

    /// The output pixels, in order, whose windows hold any of these input pixels.
    pub fn readers(&self, input: Shape, output: Shape, pixels: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut reached = vec![false; output.pixels()];
        for pixel in pixels {
            self.feeds(input, output, pixel).for_each(|(_, reader)| reached[reader] = true);
        }
        (0..reached.len()).filter(|&pixel| reached[pixel]).collect()
    }

    /// What an average pool divides the sum at this output pixel by.
    pub fn divisor(&self, input: Shape, output: Shape, pixel: usize, count_padding: bool) -> usize {
        if !count_padding {
            return self.reads(input, output, pixel).count();
        }
        let size = |axis: usize, size: usize| size + self.pad_before[axis] + self.pad_after[axis];
        let padded = Shape::new(1, size(0, input.height), size(1, input.width));
        self.padded([0; 2]).reads(padded, output, pixel).count()
    }

    /// The most windows that hold one input pixel.
    pub fn overlap(&self, output: Shape) -> usize {
        let along = |axis: usize, size: usize| match self.dilation[axis] {
            1 => self.kernel[axis].div_ceil(self.stride[axis]).min(size),
            _ => self.kernel[axis].min(size),
        };
        along(0, output.height) * along(1, output.width)
    }
}
