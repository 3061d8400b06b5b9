//! Chooses how to split a subproblem. Any choice is sound.

use super::subproblem::{Decision, Subproblem};
use crate::{
    analysis::question::Space,
    domain::{
        backward::{Answer, BranchingScore, ReluSplit},
        skeleton::{Curve, Phase, Skeleton, Unit},
    },
    eval::top_class,
    heuristics::{self, Shortcut},
};

/// Gives a split for one goal alone, or none if that should stay with the others for an input split.
/// `excess` is how far the goal's bound has to fall.
pub fn choose_relu_split(
    space: &Space,
    subproblem: &Subproblem,
    scores: &[BranchingScore],
    excess: f64,
) -> Option<Decision> {
    use heuristics::{branching::*, inputs::*};
    let skeleton = &subproblem.merged.skeleton;
    let (units, inputs) = (&skeleton.units, space.axes.len());
    let score = |unit: usize| scores[unit].actual + POTENTIAL_FOR_RELU * scores[unit].potential;
    let unstable = (0..scores.len()).filter(|&unit| scores[unit].is_unstable);
    // Splitting a paired ReLU would part it from its partner.
    let (relus, others): (Vec<_>, Vec<_>) =
        unstable.partition(|&unit| units[unit].curve == Curve::Relu && units[unit].pair.is_none());
    let [relu_score, other_score] = [&relus, &others].map(|units| units.iter().map(|&unit| score(unit)).sum::<f32>());
    let usual_weight = scores.iter().map(|scores| scores.weight.abs()).sum::<f32>() / scores.len() as f32;
    let is_few = has_few_relus(skeleton, scores);
    let top = highest(&relus, if is_few { 1 } else { 3 }, score);
    let split = |&unit: &usize| {
        let scale = scores[unit].weight.abs().max(LEAST_MULTIPLIER_SHARE * usual_weight);
        ReluSplit { unit: unit as u32, phase: Phase::On, scale }
    };
    let ranked = |rank: usize| {
        top.get(rank).filter(|&&unit| rank == 0 || score(unit) >= RUNNER_UP_SHARE * score(top[0])).map(split)
    };
    let split = (!top.is_empty()).then(|| Decision::ReluSplit(std::array::from_fn(ranked)));
    if inputs > MOST_FOR_INPUT_SPLITS && !space.has_levels() {
        let stuck = (inputs > MOST_FOR_LAST_RESORT_SPLITS).then_some(Decision::Stuck);
        return split.filter(|_| relu_score >= LEAST_RELU_SHARE * other_score).or(stuck);
    }
    // On a lattice or a line, input splits alone come to an end.
    let needs_splits = inputs > 1 && !space.has_levels();
    // A ReLU split is far cheaper than an input split, but removes the looseness of one unit alone. So
    // they take over once a few would do, where "few" grows with the cost of restricting the skeleton.
    let few =
        (((units.len() as f64).log2() - 3.0) * (inputs as f64 / FEWEST_FOR_ALL_RELU_SPLITS as f64).min(1.0)).max(1.0);
    let count = (few * if subproblem.splits.is_empty() { 1.0 } else { BEGUN_FACTOR }) as usize;
    let actual = |unit: usize| scores[unit].actual;
    let heavy: f32 = highest(&relus, count, actual).into_iter().map(actual).sum();
    let would_do = excess < heavy.into() || heavy > HEAVY_SHARE * relus.iter().copied().map(actual).sum::<f32>();
    let may_go_on = (subproblem.splits.len() as f64) < MOST_SPLITS_FACTOR * few;
    split.filter(|_| relu_score >= other_score && needs_splits && (is_few || would_do && may_go_on))
}

/// Each unit's looseness is shared among the axes and directions that move it, and the one with the most is split.
pub fn choose_input_split(space: &Space, subproblem: &Subproblem, answers: &[Answer]) -> Decision {
    use heuristics::branching::{NEAR_COPY_SHARE, RESTRICT_BELOW, SLOPE_WEIGHT};
    let skeleton = &subproblem.merged.skeleton;
    let widths: Vec<_> = subproblem.part.iter().map(|range| range.width()).collect();
    let shares = widths.iter().zip(&skeleton.region).filter(|(_, whole)| whole.width() > 0.0);
    let volume_share: f64 = shares.map(|(width, whole)| width / whole.width()).product();
    let pairs = skeleton.units.iter().filter(|unit| unit.pair.is_some()).count();
    let (mut axes, directions) = match pairs as f64 > NEAR_COPY_SHARE * skeleton.units.len() as f64 {
        true => (instability(skeleton, &widths), Vec::new()),
        false => looseness(space, subproblem, answers, &widths),
    };
    for (axis, score) in axes.iter_mut().enumerate() {
        *score +=
            SLOPE_WEIGHT * widths[axis] * answers.iter().map(|answer| answer.plane.slopes[axis].abs()).sum::<f64>();
        if !space.can_halve(axis, subproblem.part[axis]) {
            *score = f64::NEG_INFINITY;
        }
    }
    let direction = top_class(directions.iter().copied());
    // A linear goal's bound is exact already, and only the spacing of `f32` keeps it open.
    let has_corners = || subproblem.slabs.is_empty() || subproblem.cuboid().is_some();
    let is_exact = skeleton.units.is_empty() && !space.has_levels() && has_corners();
    match top_class(axes.iter().copied()) {
        _ if is_exact => Decision::Stuck,
        axis if directions.get(direction).is_some_and(|&score| score > axes[axis].max(0.0)) => {
            Decision::DirectionSplit(direction)
        }
        axis if volume_share > RESTRICT_BELOW && axes.get(axis).is_some_and(|&score| score >= 0.0) => {
            if splits_obliquely(space, subproblem) {
                Decision::ObliqueSplit(axis)
            } else {
                Decision::InputSplit(axis)
            }
        }
        _ if subproblem.part[..] != skeleton.region[..] => Decision::Restrict,
        _ => Decision::Stuck,
    }
}

/// A split for a set just narrowed, if it has so many units that tuned slopes or a split on one of them would gain little.
pub fn split_at_once(space: &Space, subproblem: &Subproblem) -> Option<Decision> {
    let (skeleton, part) = (&subproblem.merged.skeleton, &subproblem.part);
    let is_large = skeleton.units.len() >= heuristics::branching::FEWEST_UNITS_TO_SPLIT_AT_ONCE;
    if !(is_large
        && !subproblem.hints.is_empty()
        && subproblem.splits.is_empty()
        && splits_obliquely(space, subproblem))
    {
        return None;
    }
    let axis = top_class(part.iter().zip(&space.whole).map(|(range, whole)| range.width() / whole.width()));
    space.can_halve(axis, part[axis]).then_some(Decision::ObliqueSplit(axis))
}

/// Whether a set's input splits lean towards the kinks.
fn splits_obliquely(space: &Space, subproblem: &Subproblem) -> bool {
    let skeleton = &subproblem.merged.skeleton;
    let is_worth = skeleton.inputs() > 1 && !skeleton.units.is_empty();
    let is_free = subproblem.cell.is_none() && !space.has_levels();
    is_worth && is_free && skeleton.has_few_corners() && skeleton.shortcuts.allows(Shortcut::ObliqueSplits)
}

/// The share of the units' looseness that falls on each axis, and on each principal direction.
fn looseness(space: &Space, subproblem: &Subproblem, answers: &[Answer], widths: &[f64]) -> (Vec<f64>, Vec<f64>) {
    use heuristics::branching::{FEWEST_UNITS_TO_USE_SLABS, POTENTIAL_FOR_INPUT};
    let skeleton = &subproblem.merged.skeleton;
    // Where nothing else tells the axes apart, the widest comes first.
    let mut axes: Vec<_> =
        widths.iter().zip(&space.whole).map(|(width, whole)| 1e-18 * width / whole.width()).collect();
    let uses_slabs = subproblem.cell.is_none() && skeleton.units.len() >= FEWEST_UNITS_TO_USE_SLABS;
    let slabs = if uses_slabs { &subproblem.merged.principal[..] } else { &[] };
    let (mut directions, mut projections) = (vec![0.0; slabs.len()], vec![0.0; slabs.len()]);
    for unit in 0..skeleton.units.len() {
        let weight: f32 = answers
            .iter()
            .map(|answer| answer.scores[unit].actual + POTENTIAL_FOR_INPUT * answer.scores[unit].potential)
            .sum();
        let (mut sum, mut squares) = (f64::MIN_POSITIVE, f64::MIN_POSITIVE);
        projections.fill(0.0);
        for (axis, slope) in skeleton.input_slopes(unit) {
            let moved = slope * widths[axis];
            (sum, squares) = (sum + moved.abs(), squares + moved * moved);
            projections
                .iter_mut()
                .zip(slabs)
                .for_each(|(along, slab)| *along += moved * slab.direction[axis] * widths[axis]);
        }
        skeleton
            .input_slopes(unit)
            .for_each(|(axis, slope)| axes[axis] += f64::from(weight) * slope.abs() * widths[axis] / sum);
        directions
            .iter_mut()
            .zip(&projections)
            .for_each(|(score, along)| *score += f64::from(weight) * along.abs() / squares.sqrt());
    }
    for (index, (score, slab)) in directions.iter_mut().zip(slabs).enumerate() {
        // A direction gains with the cosine of each unit's angle to it, and less as its slab narrows.
        let spans = || slab.direction.iter().zip(widths).map(|(along, width)| along.abs() * width);
        let share = subproblem.extent(index).width() / spans().sum::<f64>();
        *score *= share / spans().map(|span| span * span).sum::<f64>().sqrt();
    }
    (axes, directions)
}

/// The same for a near copy. Its bound falls only as pairs turn stable, and a pair widens all later ones,
/// which its own score does not show. So each counts alike, for the share of its width that an axis makes.
fn instability(skeleton: &Skeleton, widths: &[f64]) -> Vec<f64> {
    let mut axes = vec![0.0; widths.len()];
    for partner in skeleton.units.iter().filter_map(|unit| unit.pair).map(|pair| pair.unit) {
        let width = skeleton.units[partner].bounds.width();
        skeleton.input_slopes(partner).for_each(|(axis, slope)| axes[axis] += slope.abs() * widths[axis] / width);
    }
    axes
}

/// The units with the highest scores, best first.
fn highest(units: &[usize], count: usize, score: impl Fn(usize) -> f32) -> Vec<usize> {
    let (mut units, falling) = (units.to_vec(), |&a: &usize, &b: &usize| score(b).total_cmp(&score(a)));
    if count < units.len() {
        units.select_nth_unstable_by(count, falling);
        units.truncate(count);
    }
    units.sort_by(falling);
    units
}

/// Whether so few ReLUs are left that trying both sides of each is quick, and exact.
pub fn has_few_relus(skeleton: &Skeleton, scores: &[BranchingScore]) -> bool {
    let counts = |(unit, scores): &(&Unit, &BranchingScore)| {
        scores.is_unstable && unit.curve == Curve::Relu && unit.pair.is_none()
    };
    skeleton.units.iter().zip(scores).filter(counts).nth(heuristics::branching::FEW_RELUS).is_none()
}
