//! A set of inputs with the faces and corners of a box, though its faces need not be parallel.

use std::sync::Arc;

use crate::{
    domain::skeleton::{Skeleton, Slab},
    eval::top_class,
    heuristics::{self, inputs::MOST_FOR_CORNERS},
    numeric::{
        Interval,
        rounding::{TINY, gamma, inflate},
    },
};

/// A point in the inputs' symbols, or a direction there. It is zero past the last input.
pub type Vector = [f64; MOST_FOR_CORNERS];

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Each of its inputs is a weighted mean of its corners, to within `margins`.
pub struct Cuboid {
    /// The smallest box around it.
    pub(super) part: Vec<Interval>,
    /// The lower and the upper face of each of its own axes. Each is the upper end of a slab.
    pub(super) faces: Vec<Slab>,
    pub(super) is_box: bool,
    /// Bit `a` of a corner's index tells on which face of axis `a` it lies.
    pub(super) corners: Vec<Vector>,
    pub(super) margins: Vector,
}

impl Cuboid {
    /// The set of a part of a skeleton's box and some slabs, if there are none, or if they alone make a cuboid.
    pub fn of(skeleton: &Skeleton, part: &[Interval], slabs: &[Slab]) -> Option<Self> {
        if slabs.is_empty() {
            return Some(Self::of_box(part, &skeleton.centre));
        }
        let inputs = Some(part.len()).filter(|inputs| slabs.len() == 2 * inputs)?;
        let corners: Vec<_> = (0..1 << inputs).map(|corner| meeting_point(slabs, corner)).collect();
        let (reach, mut margins, mut inner) = (stray(slabs, &corners)?, Vector::default(), Vec::new());
        for (input, (range, &centre)) in part.iter().zip(&skeleton.centre).enumerate() {
            let span = corners.iter().fold(Interval::EMPTY, |span, corner| span.hull(Interval::point(corner[input])));
            margins[input] = inflate(reach * span.width());
            inner.push(range.meet(span.widen(margins[input]) + Interval::point(centre)));
            if inner[input].width() < heuristics::corners::LEAST_SHARE_IN_BOX * span.width() {
                return None;
            }
        }
        Some(Self { part: inner, faces: slabs.into(), is_box: false, corners, margins })
    }

    fn of_box(part: &[Interval], centre: &[f64]) -> Self {
        let (mut faces, mut corners) = (Vec::new(), vec![Vector::default(); 1 << part.len()]);
        for (input, (&range, &centre)) in part.iter().zip(centre).enumerate() {
            let range = range - Interval::point(centre);
            for sign in [-1.0, 1.0] {
                let direction: Arc<[f64]> =
                    (0..part.len()).map(|other| if other == input { sign } else { 0.0 }).collect();
                faces.push(Slab { direction, range: range.times(sign) });
            }
            for (index, corner) in corners.iter_mut().enumerate() {
                corner[input] = [range.low, range.high][index >> input & 1];
            }
        }
        Self { part: part.into(), faces, is_box: true, corners, margins: Vector::default() }
    }

    pub fn inputs(&self) -> usize {
        self.part.len()
    }

    pub fn slabs(&self) -> &[Slab] {
        if self.is_box { &[] } else { &self.faces }
    }

    pub fn middle(&self) -> Vector {
        let share = (self.corners.len() as f64).recip();
        std::array::from_fn(|input| self.corners.iter().map(|corner| corner[input] * share).sum())
    }

    /// For each axis, the gradient of a coordinate that runs from about -1 on its lower face to about 1 on its upper.
    pub(super) fn coordinates(&self) -> Vec<Vector> {
        let (middle, mut gradients) = (self.middle(), vec![Vector::default(); self.inputs()]);
        for (index, face) in self.faces.iter().enumerate() {
            let scale = [-0.5, 0.5][index % 2] / (face.range.high - dot(&face.direction, &middle) + TINY);
            gradients[index / 2].iter_mut().zip(&*face.direction).for_each(|(sum, along)| *sum += scale * along);
        }
        gradients
    }
}

/// Where one face of each axis meets the others, by Gaussian elimination. No proof rests on it.
fn meeting_point(faces: &[Slab], corner: usize) -> Vector {
    let (inputs, mut rows) = (faces.len() / 2, [(Vector::default(), 0.0); MOST_FOR_CORNERS]);
    for (axis, (row, end)) in rows[..inputs].iter_mut().enumerate() {
        let face = &faces[2 * axis + (corner >> axis & 1)];
        row[..inputs].copy_from_slice(&face.direction);
        *end = face.range.high;
    }
    for column in 0..inputs {
        let largest = column + top_class(rows[column..inputs].iter().map(|row| row.0[column].abs()));
        rows.swap(column, largest);
        let (pivot, pivot_end) = rows[column];
        for (row, end) in &mut rows[column + 1..inputs] {
            let factor = row[column] / pivot[column];
            *row = std::array::from_fn(|input| row[input] - factor * pivot[input]);
            *end -= factor * pivot_end;
        }
    }
    let mut point = Vector::default();
    for (column, (row, end)) in rows[..inputs].iter().enumerate().rev() {
        point[column] = (end - dot(row, &point)) / row[column];
    }
    point
}

/// Proves that the faces bound a cuboid, and gives how far its true corners can be from these, as a
/// share of their span along each input.
///
/// Let each face miss its own corners by at most `ρ` of its least distance from the others, and its
/// greatest distance be at most `κ` times that. Reach a true corner from a given one along its `n` edges.
/// The equations for those steps have a dominant diagonal, so no step is over `ρ / (1 - 2nρ) ≤ 2ρ` of
/// an edge. That takes under `4nρκ` of the distance from each other face, so the true corner is inside
/// them all. Each edge from it then ends at another of them, and so the polytope has no more corners.
fn stray(faces: &[Slab], corners: &[Vector]) -> Option<f64> {
    let (inputs, mut miss_share, mut spread) = (faces.len() / 2, 0.0f64, 1.0f64);
    let largest = |input: usize| corners.iter().fold(0.0, |largest, corner| corner[input].abs().max(largest));
    let magnitudes: Vector = std::array::from_fn(largest);
    for (index, Slab { direction, range }) in faces.iter().enumerate() {
        let size: f64 = direction.iter().zip(magnitudes).map(|(along, magnitude)| along.abs() * magnitude).sum();
        // A term meets one product, and an addition for each input.
        let error = inflate(gamma(inputs + 1) * (size + range.high.abs()));
        let (mut own, mut others) = (Interval::EMPTY, Interval::EMPTY);
        for (corner, point) in corners.iter().enumerate() {
            let side = if corner >> (index / 2) & 1 == index % 2 { &mut own } else { &mut others };
            *side = side.hull(Interval::point(range.high - dot(direction, point)));
        }
        let (own, others) = (own.widen(error), others.widen(error));
        if others.low <= 0.0 || !own.hull(others).is_finite() {
            return None;
        }
        (miss_share, spread) = (miss_share.max(own.magnitude() / others.low), spread.max(others.high / others.low));
    }
    let reach = 2.0 * inputs as f64 * miss_share;
    (4.0 * reach * spread <= 1.0).then_some(reach)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The square from -1 to 1, with its right face replaced by `x + lean · y ≤ level`.
    fn leaning_square(lean: f64, level: f64) -> Option<Cuboid> {
        let skeleton = Skeleton::new(vec![0.0; 2], vec![Interval::new(-1.0, 1.0); 2]);
        let mut faces = Cuboid::of_box(&skeleton.region, &skeleton.centre).faces;
        faces[1] = Slab { direction: [1.0, lean].into(), range: Interval::new(-9.0, level) };
        Cuboid::of(&skeleton, &skeleton.region, &faces)
    }

    #[test]
    fn the_margins_reach_a_corner_that_no_float_is() {
        let cuboid = leaning_square(0.1, 0.2).unwrap();
        // The floats 0.2 and 0.1 add up to a real that is below their rounded sum.
        assert_eq!(cuboid.corners[1][..2], [0.2 + 0.1, -1.0]);
        let lost = crate::numeric::rounding::two_sum(0.2, 0.1).1;
        assert!(lost != 0.0 && lost.abs() <= cuboid.margins[0] && cuboid.margins[0] < 1e-13);
        assert!(cuboid.part[0].contains(0.2 + 0.1) && cuboid.part[0].high < 0.31);
    }

    #[test]
    fn faces_that_cross_or_leave_the_box_are_refused() {
        assert!(leaning_square(0.6, -0.5).is_none());
        assert!(leaning_square(0.5, -0.5).is_none());
        assert!(leaning_square(0.5, 0.9).is_none());
        assert!(leaning_square(f64::NAN, 0.0).is_none());
    }
}
