//! Holds the skeleton's proofs against rational arithmetic, on cases where a bound is exact but for
//! rounding. There a missing error term shows, which no sampling in `f64` can see.

use num_rational::BigRational;
use num_traits::{Signed, Zero};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Budget,
    backward::{Query, Tuning},
    corners::{Cuboid, Narrowed},
    skeleton::{Curve, Form, Pair, Skeleton},
    tighten::{Candidate, Partner, Restricted, Tightening},
};
use crate::numeric::Interval;

const TIGHT: Tightening = Tightening { steps: Some(4), work: 1e9, ..Tightening::AFFINE };

fn exactly(value: f64) -> BigRational {
    BigRational::from_float(value).unwrap()
}

fn form(coefficients: Vec<f64>) -> Form {
    Form { symbols: (0..coefficients.len() as u32).collect(), coefficients, error: 0.0 }
}

fn random_form(random: &mut ChaCha8Rng, symbols: usize) -> Form {
    form((0..symbols).map(|_| random.random_range(-1.0..1.0)).collect())
}

fn relu(form: Form) -> Candidate {
    Candidate { form, curve: Curve::Relu, bounds: Interval::ALL, partner: None }
}

fn add(skeleton: &mut Skeleton, candidates: Vec<Candidate>) {
    skeleton.add_stage(candidates, 0, TIGHT, Budget::UNLIMITED).unwrap();
}

fn value(symbols: &[u32], coefficients: &[f64], values: &[BigRational]) -> BigRational {
    symbols.iter().zip(coefficients).map(|(&symbol, &weight)| exactly(weight) * &values[symbol as usize]).sum()
}

fn symbol(slope: f64, z: &BigRational) -> BigRational {
    z.clone().max(BigRational::zero()) - exactly(slope) * z
}

/// Every symbol, and every unit's argument, of a skeleton whose forms are exact.
fn run(skeleton: &Skeleton, inputs: &[f64]) -> (Vec<BigRational>, Vec<BigRational>) {
    let (mut values, mut arguments): (Vec<_>, _) =
        ([1.0].iter().chain(inputs).map(|&x| exactly(x)).collect(), Vec::new());
    for (index, unit) in skeleton.units.iter().enumerate() {
        let (symbols, coefficients) = skeleton.argument(index);
        arguments.push(value(symbols, coefficients, &values));
        values.push(symbol(unit.slope, &arguments[index]));
    }
    (values, arguments)
}

/// On one input, a sum of ReLUs with positive weights is largest at an end, where each chord is
/// exact. The input lies far from zero, so the arguments are sums of large terms that cancel.
#[test]
fn a_backward_sweep_is_above_the_exact_maximum() {
    const FAR: f64 = 1048576.0;
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for round in 0..200 {
        let mut skeleton = Skeleton::new(vec![0.0], vec![Interval::new(FAR, FAR + 1.0)]);
        let candidates = [1.0, -1.0].map(|sign| {
            let (slope, kink) =
                (sign * f64::from(random.random_range(3..99)), f64::from(random.random_range(1..64)) / 64.0);
            let bounds = Interval::point(-slope * kink).hull(Interval::point(slope * (1.0 - kink)));
            Candidate { bounds, ..relu(form(vec![-slope * (FAR + kink), slope])) }
        });
        add(&mut skeleton, candidates.into());
        // Slopes far from the chords give the units large multipliers, which cancel on the input.
        skeleton.units.iter_mut().for_each(|unit| unit.slope = 0.0);
        let pull = |unit: usize| skeleton.units[unit].bounds.high;
        let objective = form(vec![0.0, 0.0, 1.0 / pull(0), 1.0 / pull(1)]);
        let top = skeleton.maximise(&[Query::new(&objective, 1.0)], Tuning::quick(round % 3))[0].plane.top;
        let at = |x: f64| value(&objective.symbols, &objective.coefficients, &run(&skeleton, &[x]).0);
        let excess = exactly(top) - at(FAR).max(at(FAR + 1.0));
        assert!(!excess.is_negative() && excess < exactly(1e-4), "{round}");
    }
}

#[test]
fn a_restricted_skeleton_is_within_its_errors_of_the_exact_one() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for round in 0..40 {
        let mut parent = Skeleton::new(vec![0.0; 2], vec![Interval::new(-2.0, 2.0); 2]);
        for _ in 0..3 {
            let candidates = (0..4).map(|_| relu(random_form(&mut random, parent.ranges.len()))).collect();
            add(&mut parent, candidates);
        }
        parent.outputs = vec![random_form(&mut random, parent.ranges.len())];
        let point = [(); 2].map(|()| random.random_range(-1.0..1.0));
        let (child, restricted) =
            parent.restrict(&point.map(|x| Interval::point(x).widen(0.5)), &[], TIGHT, Budget::UNLIMITED).unwrap();
        assert_follows(&parent, &child, &restricted, &point, round);
    }
}

/// Holds a smaller skeleton against an exact one, at one input of both.
fn assert_follows(parent: &Skeleton, child: &Skeleton, restricted: &[Restricted], point: &[f64], round: usize) {
    let (exact, arguments) = run(parent, point);
    let (mut values, mut kept) = (exact[..=point.len()].to_vec(), Vec::new());
    let holds = |range: Interval, value: &BigRational| exactly(range.low) <= *value && *value <= exactly(range.high);
    for (z, &restricted) in arguments.iter().zip(restricted) {
        match restricted {
            Restricted::Stable(phase) => assert!(!(z * exactly(phase.sign())).is_negative(), "{round}"),
            Restricted::Unit(index) => {
                let (unit, (symbols, coefficients)) = (child.units[index], child.argument(index));
                assert!((value(symbols, coefficients, &values) - z).abs() <= exactly(unit.form_error), "{round}");
                assert!(holds(unit.bounds, z), "{round}");
                let distance = |pair: Pair| z - exactly(pair.scale) * kept[pair.unit];
                assert!(unit.pair.is_none_or(|pair| holds(pair.distance, &distance(pair))), "{round}");
                values.push(symbol(unit.slope, z));
                kept.push(z);
            }
        }
    }
    let [old, new] = [&parent.outputs[0], &child.outputs[0]];
    let gap = value(&old.symbols, &old.coefficients, &exact) - value(&new.symbols, &new.coefficients, &values);
    assert!(gap.abs() <= exactly(new.error) && new.error < 1e-10, "{round}");
}

/// Three stages of four units on three inputs, a near copy of them, and the difference of an output of each.
fn near_copies(random: &mut ChaCha8Rng) -> Skeleton {
    let mut skeleton = Skeleton::new(vec![0.0; 3], vec![Interval::new(-4.0, 4.0); 3]);
    // The inputs outweigh the rest, so that every neuron is unstable.
    let mut weight = |symbol: usize| random.random_range(-1.0..1.0) * if (1..4).contains(&symbol) { 1.0 } else { 0.05 };
    let forms: Vec<_> = (0..13).map(|index| form((0..4 + index / 4 * 4).map(&mut weight).collect())).collect();
    forms[..12].chunks(4).for_each(|forms| add(&mut skeleton, forms.iter().cloned().map(relu).collect()));
    let mut copy = |form: &Form| {
        let mut noisy: Vec<_> =
            form.coefficients.iter().map(|weight| weight + random.random_range(-1e-3..1e-3)).collect();
        noisy.splice(4..4, [0.0; 12]);
        self::form(noisy)
    };
    for first in [0, 4, 8] {
        let paired = |unit: usize| Candidate { partner: Some((Partner::Unit(unit), 1.0)), ..relu(copy(&forms[unit])) };
        add(&mut skeleton, (first..first + 4).map(paired).collect());
    }
    let mut difference = copy(&forms[12]);
    difference.coefficients.iter_mut().zip(&forms[12].coefficients).for_each(|(weight, other)| *weight -= other);
    Skeleton { outputs: vec![difference], ..skeleton }
}

/// It follows one input down through oblique splits, so it also shows that the halves leave none out.
#[test]
fn a_narrowed_skeleton_is_within_its_errors_of_the_exact_one() {
    let (mut random, mut splits) = (ChaCha8Rng::seed_from_u64(4), 0);
    for round in 0..25 {
        let root = near_copies(&mut random);
        assert!(root.units.iter().filter(|unit| unit.pair.is_some()).count() > 6, "{round}");
        let (point, mut skeleton) = ([(); 3].map(|()| random.random_range(-4.0..4.0)), root.clone());
        let mut restricted: Vec<_> = (0..root.units.len()).map(Restricted::Unit).collect();
        let exact = value(&root.outputs[0].symbols, &root.outputs[0].coefficients, &run(&root, &point).0);
        for _ in 0..10 {
            let cuboid = Cuboid::of(&skeleton, &skeleton.region, &skeleton.slabs).unwrap();
            let Some(halves) = cuboid.halves(&skeleton) else { break };
            let faces = halves.iter().find(|faces| faces.iter().all(|face| face.holds(&root.centre, &point))).unwrap();
            let half = Cuboid::of(&skeleton, &skeleton.region, faces).unwrap();
            let objectives = [1.0, -1.0].map(|sign| (&skeleton.outputs[0], sign));
            let Narrowed { skeleton: child, restricted: next, peaks } =
                skeleton.narrow(&half, &objectives, Budget::UNLIMITED).unwrap();
            restricted.iter_mut().for_each(|unit| *unit = unit.unit().map_or(*unit, |unit| next[unit]));
            assert_follows(&root, &child, &restricted, &point, round);
            assert!(-exactly(peaks[1].top) <= exact && exact <= exactly(peaks[0].top), "{round}");
            assert!(child.region.iter().zip(point).all(|(range, input)| range.contains(input)), "{round}");
            (skeleton, splits) = (child, splits + 1);
        }
    }
    assert!(splits > 150);
}

/// A sum of ReLUs with positive weights is largest at a corner, where its envelope is exact and its
/// chords are not. The inputs lie far from zero, so the arguments are sums of large terms that cancel.
#[test]
fn envelopes_are_above_the_exact_maximum_by_rounding_alone() {
    let (mut random, ends) = (ChaCha8Rng::seed_from_u64(5), [1048576.0, 1048577.0]);
    for round in 0..100 {
        let mut skeleton = Skeleton::new(vec![0.0; 2], vec![Interval::new(ends[0], ends[1]); 2]);
        let candidates = [(); 5].map(|()| {
            let [a, b] = [(); 2].map(|()| random.random_range(-1.0..1.0));
            relu(form(vec![-(a + b) * (ends[0] + 0.5), a, b]))
        });
        add(&mut skeleton, candidates.into());
        skeleton.units.iter_mut().for_each(|unit| unit.slope = 0.0);
        let objective = form([0.0; 3].into_iter().chain([(); 5].map(|()| random.random())).collect());
        let cuboid = Cuboid::of(&skeleton, &skeleton.region, &[]).unwrap();
        let top = skeleton.narrow(&cuboid, &[(&objective, 1.0)], Budget::UNLIMITED).unwrap().peaks[0].top;
        let at = |corner: usize| run(&skeleton, &[ends[corner & 1], ends[corner >> 1]]).0;
        let largest = (0..4).map(|corner| value(&objective.symbols, &objective.coefficients, &at(corner))).max();
        let excess = exactly(top) - largest.unwrap();
        assert!(!excess.is_negative() && excess < exactly(1e-6), "{round}");
    }
}

/// Each partner's argument is a multiple of the first's but for rounding, which is then all of the error.
#[test]
fn paired_symbols_are_within_their_error_of_each_other() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for round in 0..100 {
        let mut skeleton = Skeleton::new(vec![0.0; 3], vec![Interval::new(-9.0, 9.0); 3]);
        let (first, scale) = (random_form(&mut random, 4), random.random_range(-3.0..3.0));
        let second = form(first.coefficients.iter().map(|weight| scale * weight).collect());
        add(&mut skeleton, vec![relu(first)]);
        add(&mut skeleton, vec![Candidate { partner: Some((Partner::Unit(0), scale)), ..relu(second) }]);
        let pair = skeleton.units[1].pair.unwrap();
        let (values, arguments) = run(&skeleton, &[(); 3].map(|()| random.random_range(-9.0..9.0)));
        let gap = &values[5] - exactly(pair.scale.abs()) * &values[4];
        assert!(exactly(pair.gap.low) <= gap && gap <= exactly(pair.gap.high) && pair.gap.width() < 1e-12, "{round}");
        let distance = &arguments[1] - exactly(pair.scale) * &arguments[0];
        let [below, above] = pair.lines.map(|(slope, intercept)| exactly(slope) * &distance + exactly(intercept));
        assert!(below <= gap && gap <= above, "{round}");
    }
}
