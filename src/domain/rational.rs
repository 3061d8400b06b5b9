//! Holds the skeleton's proofs against rational arithmetic, on cases where a bound is exact but for
//! rounding. There a missing error term shows, which no sampling in `f64` can see.

use num_rational::BigRational;
use num_traits::{Signed, Zero};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Budget,
    backward::{Query, Tuning},
    skeleton::{Curve, Form, Skeleton},
    tighten::{Candidate, Partner, Restricted, Tightening},
};
use crate::numeric::Interval;

const TIGHT: Tightening = Tightening { steps: Some(4), work: 1e9, most_units: usize::MAX };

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
        let (exact, arguments) = run(&parent, &point);
        let mut values = exact[..3].to_vec();
        for (z, restricted) in arguments.iter().zip(restricted) {
            match restricted {
                Restricted::Stable(phase) => assert!(!(z * exactly(phase.sign())).is_negative(), "{round}"),
                Restricted::Unit(index) => {
                    let (unit, (symbols, coefficients)) = (child.units[index], child.argument(index));
                    assert!((value(symbols, coefficients, &values) - z).abs() <= exactly(unit.form_error), "{round}");
                    assert!(exactly(unit.bounds.low) <= *z && *z <= exactly(unit.bounds.high), "{round}");
                    values.push(symbol(unit.slope, z));
                }
            }
        }
        let [old, new] = [&parent.outputs[0], &child.outputs[0]];
        let gap = value(&old.symbols, &old.coefficients, &exact) - value(&new.symbols, &new.coefficients, &values);
        assert!(gap.abs() <= exactly(new.error) && new.error < 1e-11, "{round}");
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
