//! The cells along a line of images. Where several values cross a step at nearly the same coordinate,
//! exact arithmetic puts them in order, so that no cell is missed however narrow it is.

use std::cmp::Ordering;

use super::grid::{Levels, Piece, pieces};
use crate::{
    analysis::question::{Axis, Space},
    graph::Quantizer,
    numeric::{
        Interval,
        rounding::{gamma, two_sum},
    },
};

/// A crossing's coordinate takes a subtraction, a division and an addition.
const COORDINATE_ROUNDINGS: usize = 4;

/// The steps of the input quantizers, along one generator.
pub struct LineCells<'a> {
    space: &'a Space,
    /// They cover every value that an input takes.
    pieces: Vec<Piece>,
}

/// One cell of a line.
pub struct LineCell {
    /// Holds its coordinates, and may overlap its neighbours by rounding.
    pub range: Interval,
    /// Coordinates whose witnesses lie in it. A very narrow cell has none, unless it is one point.
    pub inside: Interval,
    /// The inputs whose codes differ from the last cell's, each with a value that has its new codes.
    pub changes: Vec<(usize, f32)>,
}

/// One input passing from one piece to the next.
struct Crossing {
    index: usize,
    /// The input's value on the image, its slope, and the value at which it crosses.
    start: f64,
    slope: f64,
    edge: f64,
    /// Whether the edge itself has the new codes.
    is_early: bool,
    after: f32,
    /// `(edge - start) / slope`, rounded.
    offset: f64,
}

impl Crossing {
    fn order(&self, other: &Self) -> Ordering {
        self.order_by_place(other).then(other.is_early.cmp(&self.is_early))
    }

    fn order_by_place(&self, other: &Self) -> Ordering {
        match self.offset - other.offset {
            _ if (self.start, self.slope, self.edge) == (other.start, other.slope, other.edge) => Ordering::Equal,
            gap if gap.abs() > gamma(COORDINATE_ROUNDINGS) * (self.offset.abs() + other.offset.abs()) => {
                gap.total_cmp(&0.0)
            }
            _ => {
                let [ours, theirs] = [other.slope.abs().copysign(self.slope), self.slope.abs().copysign(other.slope)];
                exact_sign([(self.edge, ours), (-self.start, ours), (-other.edge, theirs), (other.start, theirs)])
            }
        }
    }
}

impl<'a> LineCells<'a> {
    pub fn new(space: &'a Space, quantizers: &[Quantizer]) -> Self {
        let all = space.input_ranges(&space.whole).into_iter().fold(Interval::EMPTY, Interval::hull);
        let all = all.meet(Interval::new(f32::MIN.into(), f32::MAX.into()));
        Self { space, pieces: pieces(&Axis::within(0, all), all, quantizers, Levels::ByCodes) }
    }

    /// The piece that an input lies in at a coordinate.
    fn piece_at(&self, index: usize, slope: f64, coordinate: f64) -> usize {
        let (start, valid) =
            (f64::from(self.space.image[index]), self.space.inputs.valid(index, self.space.image.len()));
        let is_past = |piece: &Piece| {
            let edge = piece.range.high;
            let side = exact_sign([(start, 1.0), (coordinate, slope), (-self.space.centre[0], slope), (-edge, 1.0)]);
            // The clip's ends are `f32`, and an edge lies between two.
            edge < valid.low || edge < valid.high && side.then(f64::from(edge as f32).total_cmp(&edge)).is_gt()
        };
        self.pieces[..self.pieces.len() - 1].partition_point(is_past)
    }

    /// The cells that meet a range, in rising order. The first lists every input that moves.
    pub fn within(&self, range: Interval) -> Vec<LineCell> {
        let (mut first, mut crossings) = (Vec::new(), Vec::new());
        for (index, slope) in self.space.inputs.generators[0].terms() {
            let [from, to] = [range.low, range.high].map(|coordinate| self.piece_at(index, slope, coordinate));
            first.push((index, self.pieces[from].inside));
            crossings.extend((from.min(to)..from.max(to)).map(|lower| {
                let (start, edge) = (f64::from(self.space.image[index]), self.pieces[lower].range.high);
                let (is_early, after) = (
                    (f64::from(edge as f32) > edge) == (slope > 0.0),
                    self.pieces[lower + usize::from(slope > 0.0)].inside,
                );
                Crossing { index, start, slope, edge, is_early, after, offset: (edge - start) / slope }
            }));
        }
        crossings.sort_by(Crossing::order);
        let mut cells = vec![LineCell { range, inside: range, changes: first }];
        let mut previous: Option<&Crossing> = None;
        for together in crossings.chunk_by(|a, b| a.order(b).is_eq()) {
            let (origin, offset) = (self.space.centre[0], together[0].offset);
            let error = gamma(COORDINATE_ROUNDINGS) * (origin.abs() + offset.abs());
            let at = Interval::point(origin + offset).widen(error);
            // A witness's input must not be taken to lie on the edge either.
            let doubt = |crossing: &Crossing| {
                self.space.doubt(crossing.slope, origin + offset, crossing.edge) / crossing.slope.abs()
            };
            let clearance = 2.0 * together.iter().map(doubt).fold(error, f64::max);
            let last = cells.last_mut().expect("there is a first cell");
            (last.range.high, last.inside.high) = (range.nearest(at.high), at.low - clearance);
            if previous.replace(&together[0]).is_some_and(|previous| previous.order_by_place(&together[0]).is_eq()) {
                last.inside = Interval::point(range.nearest(origin + offset));
            }
            let changes = together.iter().map(|crossing| (crossing.index, crossing.after)).collect();
            cells.push(LineCell {
                range: Interval::new(range.nearest(at.low), range.high),
                inside: Interval::new(at.high + clearance, range.high),
                changes,
            });
        }
        cells
    }
}

/// The sign of a sum of products, which is exact short of underflow (Shewchuk, 1997).
pub fn exact_sign<const N: usize>(products: [(f64, f64); N]) -> Ordering {
    let (sum, size) = products.iter().fold((0.0, 0.0), |(sum, size), (a, b)| (sum + a * b, size + f64::abs(a * b)));
    if f64::abs(sum) > gamma(N + 2) * size {
        return sum.total_cmp(&0.0);
    }
    // The parts never overlap, and rise in size, so the last that is not zero decides.
    let mut parts: Vec<f64> = Vec::with_capacity(2 * N);
    for mut carry in products.into_iter().flat_map(|(a, b)| [a.mul_add(b, -(a * b)), a * b]) {
        parts.iter_mut().for_each(|part| (carry, *part) = two_sum(carry, *part));
        parts.push(carry);
    }
    parts.into_iter().rfind(|&part| part != 0.0).map_or(Ordering::Equal, |part| part.total_cmp(&0.0))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{analysis::Region, graph::Rounding};

    #[test]
    fn a_sign_survives_any_cancellation() {
        let almost = 1.0 + f64::EPSILON;
        assert_eq!(exact_sign([(almost, almost), (-1.0, 1.0), (-2.0, f64::EPSILON)]), Ordering::Greater);
        assert_eq!(exact_sign([(1e30, 3.0), (-1e-30, 1.0), (-3.0, 1e30)]), Ordering::Less);
        assert_eq!(exact_sign([(0.1, 0.3), (-0.3, 0.1)]), Ordering::Equal);
    }

    /// Two values meet the same edge from opposite sides, and the edge has the codes of one side.
    #[test]
    fn a_cell_of_one_point_is_not_missed_and_has_a_witness() {
        let quantizer = Quantizer { scale: 1.0, zero: 0, low: 0, high: 9, rounding: Rounding::Divide };
        let edge = f64::midpoint(0.5, 0.5f32.next_up().into());
        let direction: Arc<[f64]> = [edge - 0.25, edge - 0.75].map(|step| 49.0 * step).into();
        let space = Space::new(&Region::along(&[direction], 0.03, None), &[0.25, 0.75]);
        let (mut codes, mut seen) = ([0; 2], Vec::new());
        for cell in LineCells::new(&space, &[quantizer]).within(Interval::new(0.0, 0.03)) {
            cell.changes.iter().for_each(|&(index, value)| codes[index] = quantizer.code(value));
            for coordinate in [cell.inside.low, cell.inside.high] {
                assert!(space.values_at(&[coordinate]).into_iter().map(|value| quantizer.code(value)).eq(codes));
            }
            seen.push((codes, cell.inside.width() == 0.0));
        }
        assert_eq!(seen, [([0, 1], false), ([0, 0], true), ([1, 0], false)]);
    }
}
