//! The cells of a box: each axis is cut into pieces, and a cell is one piece of each.

use crate::{
    analysis::question::{Axis, Space},
    eval::top_class,
    graph::Quantizer,
    numeric::Interval,
};

/// One axis's part of a cell.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// The reals that round to one of its `f32`, and its boundary.
    pub range: Interval,
    /// An `f32` with the piece's codes. It lies outside `range` only if no `f32` lies inside.
    pub inside: f32,
}

/// How the levels of an axis are grouped into pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Levels {
    ByCodes,
    OneByOne,
}

pub struct Grid {
    pub axes: Vec<Vec<Piece>>,
    /// How far an integer model's input moves from one piece to the next.
    step: f64,
}

/// Numbers the `f32` in rising order, and takes such a number back to its bits.
fn order(bits: i32) -> i32 {
    bits ^ (((bits >> 31) as u32) >> 1) as i32
}

/// The last `f32` from `first` to `last` that `is_same` as `first`. Those come before the others.
fn last_same(first: f32, last: f32, is_same: impl Fn(f32) -> bool) -> f32 {
    let value = |number: i32| f32::from_bits(order(number) as u32);
    let (mut low, mut high) = (order(first.to_bits() as i32), order(last.to_bits() as i32));
    if is_same(last) {
        return last;
    }
    while low.abs_diff(high) > 1 {
        let middle = low.midpoint(high);
        if is_same(value(middle)) { low = middle } else { high = middle }
    }
    value(low)
}

/// The pieces of a range of one value, in rising order.
pub fn pieces(axis: &Axis, range: Interval, quantizers: &[Quantizer], separation: Levels) -> Vec<Piece> {
    let is_same = |a: f32, b: f32| quantizers.iter().all(|quantizer| quantizer.code(a) == quantizer.code(b));
    if let Some(levels) = axis.levels_in(range) {
        let piece = |levels: &[f32]| Piece {
            range: Interval::new(levels[0].into(), levels[levels.len() - 1].into()),
            inside: levels[0],
        };
        return levels.chunk_by(|&a, &b| separation == Levels::ByCodes && is_same(a, b)).map(piece).collect();
    }
    let (mut pieces, mut first, mut low, end) = (Vec::new(), range.low as f32, range.low, range.high as f32);
    loop {
        let last = last_same(first, end, |value| is_same(first, value));
        let high = if last == end { range.high } else { f64::midpoint(last.into(), last.next_up().into()) };
        pieces.push(Piece {
            range: Interval::new(low, high),
            inside: (f64::midpoint(low, high) as f32).clamp(first, last),
        });
        if last == end {
            return pieces;
        }
        (first, low) = (last.next_up(), high);
    }
}

impl Grid {
    pub fn new(space: &Space, part: &[Interval], quantizers: &[Quantizer], separation: Levels) -> Self {
        Self {
            axes: space
                .axes
                .iter()
                .zip(part)
                .map(|(axis, &range)| pieces(axis, range, quantizers, separation))
                .collect(),
            step: quantizers.iter().map(|quantizer| quantizer.scale.into()).fold(0.0, f64::max),
        }
    }

    /// The piece of an axis, and the edge of it, at which a real and an integer model with these slopes add up to most.
    pub fn summit(&self, axis: usize, [real, integer]: [f64; 2]) -> (usize, f64) {
        let (pieces, edge) =
            (&self.axes[axis], |piece: &Piece| if real > 0.0 { piece.range.high } else { piece.range.low });
        let digit = top_class(
            (0..).zip(pieces).map(|(digit, piece)| real * edge(piece) + integer * self.step * f64::from(digit)),
        );
        (digit, edge(&pieces[digit]))
    }

    pub fn log10_count(&self) -> f64 {
        self.axes.iter().map(|pieces| (pieces.len() as f64).log10()).sum()
    }

    pub fn count(&self) -> Option<u64> {
        self.axes.iter().try_fold(1u64, |count, pieces| count.checked_mul(pieces.len() as u64))
    }

    /// The cell with this number. Consecutive cells are neighbours, so few activations change.
    pub fn cell(&self, mut number: u64) -> impl Iterator<Item = &Piece> {
        self.axes.iter().map(move |pieces| {
            let digit = (number % pieces.len() as u64) as usize;
            number /= pieces.len() as u64;
            &pieces[if number.is_multiple_of(2) { digit } else { pieces.len() - 1 - digit }]
        })
    }
}

/// About how many cells a region of generator images has: `n` planes cut `d` dimensions into `nᵈ / d!`.
pub fn log10_cells_of_images(space: &Space, quantizers: &[Quantizer]) -> f64 {
    let steps = |range: Interval| {
        quantizers.iter().map(move |quantizer| quantizer.code(range.high as f32) - quantizer.code(range.low as f32))
    };
    let planes: f64 = space.input_ranges(&space.whole).into_iter().flat_map(steps).map(f64::from).sum();
    (1..=space.axes.len()).map(|dimension| (planes / dimension as f64).max(1.0).log10()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Rounding;

    const QUANTIZER: Quantizer = Quantizer { scale: 0.25, zero: 3, low: 0, high: 7, rounding: Rounding::Divide };

    fn axis_pieces(low: f64, high: f64) -> Vec<Piece> {
        let range = Interval::new(low, high);
        pieces(&Axis::within(0, range), range, &[QUANTIZER], Levels::ByCodes)
    }

    #[test]
    fn pieces_tile_the_axis_and_a_tie_belongs_to_one() {
        let pieces = axis_pieces(-2.0, 2.0);
        assert_eq!(
            pieces.iter().map(|piece| QUANTIZER.code(piece.inside)).collect::<Vec<_>>(),
            [0, 1, 2, 3, 4, 5, 6, 7]
        );
        assert!(pieces.windows(2).all(|pair| pair[0].range.high == pair[1].range.low));
        for tie in [-0.625, -0.375, -0.125, 0.125, 0.375] {
            let owners: Vec<_> = pieces.iter().filter(|piece| piece.range.contains(tie)).collect();
            assert_eq!(owners.len(), 1);
            assert_eq!(QUANTIZER.code(owners[0].inside), QUANTIZER.code(tie as f32));
        }
    }

    #[test]
    fn the_walk_meets_every_cell_once_by_single_steps() {
        let grid = Grid {
            step: 1.0,
            axes: vec![axis_pieces(0.0, 0.5), axis_pieces(0.0, 0.0), axis_pieces(0.0, 0.3), axis_pieces(0.0, 0.5)],
        };
        let codes = |number| grid.cell(number).map(|piece| QUANTIZER.code(piece.inside)).collect::<Vec<_>>();
        let mut cells: Vec<_> = (0..grid.count().unwrap()).map(codes).collect();
        assert!(
            cells.windows(2).all(|pair| pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<u32>() == 1)
        );
        cells.sort();
        cells.dedup();
        assert_eq!(cells.len(), 18);
    }
}
