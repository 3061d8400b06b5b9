//! On random graphs with every operator, under every method: samples lie inside what is proved,
//! and witnesses replay.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use auditor::{
    analysis::{
        Agreement, Axis, Method, Monitor, Outcome, Outputs, Region, Requirement, Settings, Stopped, Subject, Verdict,
        output_ranges,
    },
    eval::{Trace, softmax},
    graph::{Graph, Shape},
    numeric::Interval,
};
use clap::ValueEnum;
use rand::{RngExt, seq::index::sample};
use rand_chacha::ChaCha8Rng;

use super::{
    around, audit, class_of, differences,
    graphs::{self, Family, INPUT, Maker},
    outputs, settings,
};

/// The error of the tests' own evaluation.
const ORACLE: f64 = 1e-11;

/// Stops a job after this many looks at the clock, so that a test's work does not depend on speed.
pub struct Ration(pub AtomicUsize);

impl Monitor for Ration {
    fn should_stop(&self) -> bool {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err()
    }
}

fn region(random: &mut ChaCha8Rng, image: &[f32]) -> Region {
    let (count, radius) =
        [(1, 0.8), (2, 0.2), (3, 0.05), (9, 0.1), (image.len(), 0.02), (4, 0.0)][random.random_range(0..6)];
    let mut region = around(image, sample(random, image.len(), count), radius);
    if random.random_bool(0.2) {
        let levels = |index: usize| [-1.0, 0.0, 1.0].map(|step| image[index] + step * radius as f32).into();
        region
            .axes
            .iter_mut()
            .for_each(|axis| *axis = axis.index().map(|index| Axis::among(index, levels(index))).unwrap());
    }
    region
}

pub fn assert_true(
    outcome: &Outcome,
    pair: &[Graph; 2],
    image: &[f32],
    region: &Region,
    require: Requirement,
    case: &str,
) {
    let run = |input: &[f32]| {
        let mut outputs = outputs(pair, input);
        let classes = outputs.each_ref().map(|logits| class_of(logits));
        let leads = |other: usize| other == classes[0] || outputs[0][classes[0]] - outputs[0][other] >= require.margin;
        let breach = (classes[0] != classes[1] && (0..outputs[0].len()).all(leads)).then_some(classes);
        outputs.iter_mut().filter(|_| require.outputs == Outputs::Probabilities).for_each(|logits| _ = softmax(logits));
        (outputs, breach)
    };
    // Under a generator image, a sample is rounded to float32, off the region.
    let rounding = if region.axes.iter().all(|axis| axis.index().is_some()) { 0.0 } else { 1e-6 };
    let mut random = graphs::random(7);
    for _ in 0..40 {
        let (outputs, breach) = run(&graphs::point(&mut random, image, region));
        for (class, difference) in differences(&outputs).into_iter().enumerate() {
            assert!(
                outcome.proved[class].widen(ORACLE + rounding).contains(difference),
                "{case}: {difference} escapes {outcome:?}"
            );
            assert!(
                outcome.variant_range[class].widen(ORACLE + rounding).contains(outputs[1][class]),
                "{case}: the variant escapes"
            );
        }
        assert!(outcome.agreement != Agreement::Proved || breach.is_none(), "{case}: the classes differ");
    }
    let mut witnesses = vec![&outcome.witness];
    if let Agreement::Refuted { witness, original, variant } = &outcome.agreement {
        assert_eq!(run(&region.witness_input(image, witness)).1, Some([*original, *variant]), "{case}");
        witnesses.push(witness);
    }
    for (index, &value) in witnesses.iter().flat_map(|witness| witness.indices.iter().zip(&witness.values)) {
        let axis = region.axes.iter().find(|axis| axis.index() == Some(*index)).unwrap();
        assert!(
            axis.range.contains(value.into()) && axis.levels.as_ref().is_none_or(|levels| levels.contains(&value)),
            "{case}"
        );
    }
    let largest = |ranges: &[Interval]| ranges.iter().fold(0.0, |largest, range| range.magnitude().max(largest));
    let replayed = differences(&run(&region.witness_input(image, &outcome.witness)).0)
        .into_iter()
        .fold(0.0, |largest, d| d.abs().max(largest));
    assert!(outcome.witnessed_discrepancy <= replayed, "{case}: the witness is overstated");
    // A code in doubt takes its step off a witness.
    let input = region.witness_input(image, &outcome.witness);
    let stepped = pair.iter().filter(|graph| graph.has_quantizers());
    let doubt: f64 = stepped.map(|graph| Trace::new(graph, &input).error(graph.output())).sum();
    assert!(
        (largest(&outcome.witnessed) - replayed).abs() < 1e-9 + rounding + doubt,
        "{case}: {replayed} does not replay {outcome:?}"
    );
}

fn check_family(family: Family) {
    let seeds = std::env::var("AUDITOR_SEEDS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (pair, mut random) = (graphs::pair(family, seed), graphs::random(seed));
        let image = graphs::image(&mut random, INPUT.len());
        let region = region(&mut random, &image);
        let outputs = if random.random_bool(0.25) { Outputs::Probabilities } else { Outputs::Logits };
        let require = Requirement {
            max_discrepancy: None,
            same_class: random.random(),
            margin: [0.0, 0.2][seed as usize / 4 % 2],
            outputs,
        };
        // The tighter one takes twice the precision.
        let (mut subject, tolerance) = (Subject::new(&pair[0], &image), if seed % 3 == 2 { 1e-14 } else { 1e-5 });
        for &method in Method::value_variants()
            .iter()
            .filter(|method| pair.iter().all(|graph| method.check(graph, outputs).is_ok()))
        {
            let (settings, ration) =
                (Settings { require, ..settings(method, tolerance) }, Ration(random.random_range(0..1500).into()));
            let outcome = subject.audit(&pair[1], &region, &settings, None, &ration).unwrap();
            assert_true(&outcome, &pair, &image, &region, require, &format!("{family:?} {seed} {method}"));
        }
    }
}

#[test]
fn piecewise_linear_networks() {
    check_family(Family::Piecewise);
}

#[test]
fn smooth_networks() {
    check_family(Family::Smooth);
}

#[test]
fn networks_with_quantizers_inside() {
    check_family(Family::Simulated);
}

#[test]
fn integer_networks() {
    check_family(Family::Integer);
}

#[test]
fn auto_closes_small_regions_of_every_family() {
    for family in [Family::Piecewise, Family::Smooth, Family::Integer] {
        for seed in 0..12 {
            let (pair, image) = (graphs::pair(family, seed), graphs::image(&mut graphs::random(seed), INPUT.len()));
            let (region, outputs) =
                (around(&image, [6, 12, 37], 0.06), [Outputs::Logits, Outputs::Probabilities][seed as usize / 8]);
            let require = Requirement { max_discrepancy: None, same_class: true, margin: 0.0, outputs };
            let outcome = audit(&pair, &image, &region, &Settings { require, ..settings(Method::Auto, 1e-4) });
            assert_eq!(outcome.stopped, Stopped::Tolerance, "{family:?} {seed}: {outcome:?}");
            assert_true(&outcome, &pair, &image, &region, require, &format!("{family:?} {seed}"));
        }
    }
}

#[test]
fn a_model_against_itself_closes_at_zero() {
    for family in [Family::Piecewise, Family::Smooth, Family::Simulated, Family::Integer] {
        let (pair, image) = ([(); 2].map(|()| graphs::network(family, 5, 0.0)), [0.1; 50]);
        let outcome = audit(&pair, &image, &around(&image, 0..50, 1.0), &settings(Method::Auto, 0.0));
        assert_eq!(
            (outcome.proved_discrepancy(), outcome.stopped, outcome.agreement),
            (0.0, Stopped::Tolerance, Agreement::Proved)
        );
    }
}

#[test]
fn single_networks_stay_inside_their_ranges_and_auto_is_tightest() {
    for seed in 0..6 {
        let (pair, mut random) = (graphs::pair(Family::Piecewise, seed), graphs::random(seed));
        let image = graphs::image(&mut random, INPUT.len());
        let region = around(&image, 10..14, 0.2);
        let ranges = |method| output_ranges(&pair[0], &image, &region, &settings(method, 1e-6)).unwrap();
        let (best, sample) = (ranges(Method::Auto), outputs(&pair, &graphs::point(&mut random, &image, &region)));
        for method in [Method::Interval, Method::Symbolic, Method::Separated, Method::Affine, Method::AffineInterval] {
            for ((range, best), &value) in ranges(method).into_iter().zip(&best).zip(&sample[0]) {
                assert!(
                    range.contains(value) && best.contains(value) && best.width() <= range.width() + 2e-6,
                    "{seed} {method}"
                );
            }
        }
    }
}

#[test]
fn overflow_and_exhausted_limits_never_pass() {
    let steep = |bias: f32| {
        let mut maker = Maker::new(Shape::vector(1), 0, 0.0);
        maker.given(&[vec![1.0]], &[-0.5]).relu();
        (0..9).for_each(|_| _ = maker.given(&[vec![3e38], vec![3e38]], &[0.0; 2]).given(&[vec![1.0, 1.0]], &[0.0]));
        maker.given(&[vec![1.0]], &[bias]).finish()
    };
    let require = Requirement { max_discrepancy: Some(0.5), ..Requirement::default() };
    for &method in Method::value_variants() {
        let outcome = audit(
            &[steep(0.0), steep(0.1)],
            &[0.0],
            &around(&[0.0], [0], 1.0),
            &Settings { require, ..settings(method, 1e-3) },
        );
        assert_ne!(outcome.verdict(&require), Verdict::Pass, "{method}");
    }
    let (pair, image) = (graphs::pair(Family::Piecewise, 2), [0.1; 50]);
    let region = around(&image, 0..50, 0.5);
    for (time, memory, stopped) in [(Duration::ZERO, 1 << 30, Stopped::Time), (super::AMPLE, 1000, Stopped::Memory)] {
        let outcome = audit(&pair, &image, &region, &Settings { time, memory, ..Settings::default() });
        assert_eq!(outcome.stopped, stopped);
        assert_true(&outcome, &pair, &image, &region, Requirement::default(), "limits");
    }
}

#[test]
fn a_method_that_cannot_carry_a_layer_says_so() {
    let pair = graphs::pair(Family::Smooth, 3);
    let refusal = Method::Star.check(&pair[0], Outputs::Logits).unwrap_err().to_string();
    assert!(refusal.contains("`star` cannot carry layer `layer`"), "{refusal}");
}
