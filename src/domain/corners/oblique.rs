//! Halves a cuboid by a plane that leans towards the kinks of the units.
//!
//! Inputs often act together, as two angles or three colours do. A plane along the kinks then narrows the
//! units more than one along a face does. It crosses only the edges of one axis, so each half is a cuboid.

use std::array::from_fn;

use super::cuboid::{Cuboid, Vector, dot};
use crate::{
    domain::skeleton::{Skeleton, Slab},
    eval::top_class,
    heuristics::{self, inputs::MOST_FOR_CORNERS},
    numeric::Interval,
};

impl Cuboid {
    /// The faces of the two halves, which together cover it. It gives none if it is flat, or if no plane fits.
    pub fn halves(&self, skeleton: &Skeleton) -> Option<[Vec<Slab>; 2]> {
        if self.part.iter().any(|range| range.width() == 0.0) {
            return None;
        }
        let moments = slope_moments(skeleton);
        let pull = |edge: &Vector| moments.map(|row| dot(&row, edge));
        let edges: Vec<_> = (0..self.inputs()).map(|axis| self.half_edge(axis)).collect();
        let axis = top_class(edges.iter().map(|edge| dot(edge, &pull(edge))));
        // Of all planes that the axis crosses at this rate, this one tells most about the units' arguments.
        let leaning = pull(&edges[axis]).map(|along| along / dot(&edges[axis], &pull(&edges[axis])));
        let (upright, middle) = (self.coordinates()[axis], self.middle());
        let leans = heuristics::corners::LEANS.iter();
        let mut directions =
            leans.map(|lean| from_fn(|input| upright[input] + lean * (leaning[input] - upright[input])));
        let direction: Vector = directions.find(|direction| self.crosses_well(axis, direction, &middle))?;

        let (direction, level) = (&direction[..self.inputs()], dot(&direction, &middle));
        let offsets = self.part.iter().zip(&skeleton.centre).map(|(&range, &centre)| range - Interval::point(centre));
        let whole = Slab::across(direction, &offsets.collect::<Vec<_>>());
        let halves = [(1, 1.0), (0, -1.0)].map(|(side, sign)| {
            let mut faces = self.faces.clone();
            let range = Interval::new(whole.times(sign).low, sign * level);
            faces[2 * axis + side] = Slab { direction: direction.iter().map(|along| sign * along).collect(), range };
            faces
        });
        Some(halves)
    }

    /// Half the mean of the edges along an axis.
    fn half_edge(&self, axis: usize) -> Vector {
        let share = |corner: usize| [-1.0, 1.0][corner >> axis & 1] / self.corners.len() as f64;
        from_fn(|input| self.corners.iter().enumerate().map(|(index, corner)| share(index) * corner[input]).sum())
    }

    /// Whether the plane through `middle` cuts each edge of the axis well away from its ends. Then each
    /// half lies inside the face that it drops.
    fn crosses_well(&self, axis: usize, direction: &Vector, middle: &Vector) -> bool {
        let height = |corner: usize| dot(direction, &self.corners[corner]) - dot(direction, middle);
        let least_edge = heuristics::corners::LEAST_EDGE_IN_MARGINS * dot(&direction.map(f64::abs), &self.margins);
        (0..self.corners.len()).filter(|corner| corner >> axis & 1 == 0).all(|corner| {
            let (below, above) = (-height(corner), height(corner | 1 << axis));
            below.min(above) > heuristics::corners::LEAST_EDGE_SHARE * (below + above) && below + above > least_edge
        })
    }
}

/// The sum over the units of the outer square of their slopes, each as a share of the unit's range. A unit
/// counts by its chord's height in the same measure, which is least where the kink only grazes the set.
fn slope_moments(skeleton: &Skeleton) -> [Vector; MOST_FOR_CORNERS] {
    let mut moments = [Vector::default(); MOST_FOR_CORNERS];
    for (index, unit) in skeleton.units.iter().enumerate().filter(|(_, unit)| unit.pair.is_none()) {
        let (mut slopes, width) = (Vector::default(), unit.bounds.width());
        let scale = (unit.chord().1 / width).sqrt() / width;
        skeleton.input_slopes(index).for_each(|(input, slope)| slopes[input] = slope * scale);
        moments = from_fn(|i| from_fn(|j| moments[i][j] + slopes[i] * slopes[j]));
    }
    moments
}
