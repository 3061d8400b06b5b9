//! A layer's weights or bias as the file has them.

use super::place::{Place, row_major_strides, sums_over};

/// Integers are codes on the grid. Floats are the values themselves, which the model rounds to any grid.
#[derive(Clone, Debug)]
pub struct Operand {
    pub place: Place,
    pub grid: Option<Grid>,
}

/// A scale and a zero point for each block of a tensor.
#[derive(Clone, Debug)]
pub struct Grid {
    pub scales: Vec<f32>,
    /// One, or as many as there are scales.
    zeros: Vec<f32>,
    /// For each axis, the size of a block and the distance between the scales of neighbouring ones.
    axes: Vec<[usize; 2]>,
    pub place_of_scales: Option<Place>,
    /// For each output channel, what a float is multiplied by before it is rounded. Empty if nothing.
    pub gains: Vec<f32>,
}

impl Grid {
    /// Gives nothing unless there is a scale for each block, in row-major order. No zero points are zeros.
    pub fn in_blocks(shape: &[usize], block: &[usize], scales: Vec<f32>, zeros: Vec<f32>) -> Option<Self> {
        let counts: Vec<_> = shape.iter().zip(block).map(|(size, &block)| size.div_ceil(block.max(1))).collect();
        let zeros = if zeros.is_empty() { vec![0.0] } else { zeros };
        let axes = block.iter().zip(row_major_strides(&counts)).map(|(&block, stride)| [block.max(1), stride]);
        let fits = block.len() == shape.len()
            && scales.len() == counts.iter().product::<usize>()
            && [1, scales.len()].contains(&zeros.len());
        fits.then(|| Self { scales, zeros, axes: axes.collect(), place_of_scales: None, gains: Vec::new() })
    }

    /// One scale, or one for each index of an axis.
    pub fn along(shape: &[usize], axis: usize, scales: Vec<f32>, zeros: Vec<f32>) -> Option<Self> {
        let mut block = shape.to_vec();
        if scales.len() > 1 {
            *block.get_mut(axis)? = 1;
        }
        Self::in_blocks(shape, &block, scales, zeros)
    }

    #[inline]
    pub fn zero(&self, block: usize) -> f32 {
        self.zeros[block.min(self.zeros.len() - 1)]
    }
}

impl From<Place> for Operand {
    fn from(place: Place) -> Self {
        Self { place, grid: None }
    }
}

impl Operand {
    /// Axis `i` of the result is axis `order[i]` of this one. Gives nothing unless that lists each axis.
    pub fn permuted(mut self, order: &[usize]) -> Option<Self> {
        fn picked<T: Copy>(items: &mut Vec<T>, order: &[usize]) {
            *items = order.iter().map(|&axis| items[axis]).collect();
        }
        let rank = self.place.shape.len();
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            return None;
        }
        picked(&mut self.place.shape, order);
        picked(&mut self.place.strides, order);
        self.grid.iter_mut().for_each(|grid| picked(&mut grid.axes, order));
        Some(self)
    }

    /// With its axes in reverse order.
    pub fn transposed(self) -> Option<Self> {
        let order: Vec<_> = (0..self.place.shape.len()).rev().collect();
        self.permuted(&order)
    }

    /// For each element of some neighbouring axes in row-major order, with the others at 0: its index
    /// in the place, and its block. Both add up over the axes.
    pub fn indices(&self, axes: std::ops::Range<usize>) -> Vec<[usize; 2]> {
        let (first, shape) = (axes.start, &self.place.shape[axes]);
        let block = |axis: usize, index: usize| {
            self.grid.as_ref().map_or(0, |grid| index / grid.axes[first + axis][0] * grid.axes[first + axis][1])
        };
        let indices = sums_over(shape, |axis, index| index * self.place.strides[first + axis]);
        indices.into_iter().zip(sums_over(shape, block)).map(Into::into).collect()
    }
}
