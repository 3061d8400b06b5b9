//! What a runtime's own rounding may add, and what that does to verdicts.

use auditor::{
    analysis::{Agreement, Method, Obstacle, Outcome, Requirement, Settings, Stop, Stopped, Verdict},
    eval::Trace,
    graph::{Activation, Graph, Op, Precision, Quantizer, Rounding, Shape},
};
use half::f16;
use rand::RngExt;

use super::{
    around, audit,
    graphs::{self, Family, INPUT, Maker},
    settings,
};

fn maker(inputs: usize, precision: Precision) -> Maker {
    let mut maker = Maker::new(Shape::vector(inputs), 1, 0.0);
    maker.builder.compute_in(precision);
    maker
}

fn requiring(require: Requirement) -> Settings {
    Settings { require, ..settings(Method::Auto, 1e-6) }
}

fn within(limit: f64) -> Requirement {
    Requirement { max_discrepancy: Some(limit), ..Requirement::default() }
}

#[test]
fn bit_true_models_have_none_and_float_models_a_little() {
    let image = graphs::image(&mut graphs::random(0), INPUT.len());
    let allowance = |seed| {
        audit(&graphs::pair(Family::Integer, seed), &image, &around(&image, [3], 0.05), &Settings::default()).allowance
    };
    assert_eq!(allowance(2), 0.0);
    assert!((1e-8..1e-4).contains(&allowance(1)), "{}", allowance(1));
}

/// The reference rounds after every single operation, in its own order.
#[test]
fn it_covers_a_plain_float16_run_without_being_far_larger() {
    let mut random = graphs::random(3);
    let mut rows = |count: usize, len: usize| -> Vec<Vec<f32>> {
        (0..count).map(|_| (0..len).map(|_| f16::from_f32(random.random_range(-1.0..1.0)).into()).collect()).collect()
    };
    let (hidden, last) = (rows(24, 8), rows(5, 24));
    let pair = [Precision::Float32, Precision::Float16]
        .map(|precision| maker(8, precision).given(&hidden, &[0.0; 24]).relu().given(&last, &[0.0; 5]).finish());
    let layer = |rows: &[Vec<f32>], input: &[f32]| -> Vec<f32> {
        let sum = |row: &Vec<f32>| row.iter().zip(input).rev().map(|(w, &x)| w * f16::from_f32(x).to_f32()).sum();
        rows.iter().map(|row| f16::from_f32(sum(row)).into()).collect()
    };
    for seed in 0..20 {
        let image = graphs::image(&mut graphs::random(seed), 8);
        let outcome = audit(&pair, &image, &around(&image, [], 0.0), &Settings::default());
        let outputs = layer(&last, &layer(&hidden, &image).iter().map(|x| x.max(0.0)).collect::<Vec<_>>());
        let moved = outputs.iter().zip(&outcome.original).map(|(&a, b)| (f64::from(a) - b).abs()).fold(0.0, f64::max);
        assert_eq!(outcome.proved_discrepancy(), 0.0);
        assert!(moved <= outcome.allowance && outcome.allowance < 40.0 * moved, "{seed}: {moved} {outcome:?}");
    }
}

#[test]
fn a_pass_needs_room_for_it() {
    let model = |precision, bias| maker(2, precision).given(&[vec![0.75, 0.5]], &[bias]).finish();
    let (pair, image) = ([model(Precision::Float32, 0.0), model(Precision::Bfloat16, 0.25)], [0.3, 0.7]);
    for stop in [Stop::Tolerance, Stop::Verdict] {
        let run =
            |limit| audit(&pair, &image, &around(&image, [0], 0.1), &Settings { stop, ..requiring(within(limit)) });
        let (tight, loose) = (run(0.2501), run(0.5));
        assert_eq!((tight.verdict(&within(0.2501)), tight.obstacle), (Verdict::Undecided, Some(Obstacle::Allowance)));
        assert_eq!(loose.verdict(&within(0.5)), Verdict::Pass);
    }
}

#[test]
fn a_class_needs_room_for_it() {
    let require = Requirement { same_class: true, ..Requirement::default() };
    let agreement = |lead: f32| {
        let pair = [Precision::Float32, Precision::Bfloat16]
            .map(|precision| maker(1, precision).given(&[vec![1.0], vec![1.0]], &[0.0, lead]).finish());
        let outcome = audit(&pair, &[0.9], &around(&[0.9], [0], 0.05), &requiring(require));
        (outcome.agreement, outcome.obstacle)
    };
    assert_eq!(agreement(0.5), (Agreement::Proved, None));
    assert_eq!(agreement(0.001), (Agreement::Unknown, Some(Obstacle::Allowance)));
}

/// The two inputs must move apart to overflow, which neither the image nor an even corner shows.
#[test]
fn an_overflow_anywhere_in_the_region_leaves_no_bound() {
    let pair = [Precision::Float32, Precision::Float16].map(|precision| {
        maker(2, precision).given(&[vec![4e4, -4e4]], &[0.0]).push(Op::Activation(Activation::Sigmoid)).finish()
    });
    let run = |radius| audit(&pair, &[0.0; 2], &around(&[0.0; 2], 0..2, radius), &requiring(within(100.0)));
    assert_eq!((run(1.0).allowance, run(1.0).verdict(&within(100.0))), (f64::INFINITY, Verdict::Undecided));
    assert_eq!(run(0.1).verdict(&within(100.0)), Verdict::Pass);
}

#[test]
fn a_code_next_to_a_step_counts_as_tipped() {
    let quantizer = Quantizer { scale: 0.25, zero: 0, low: 0, high: 255, rounding: Rounding::Divide };
    let model = |bias| {
        let mut maker = maker(2, Precision::Float32);
        maker.given(&[vec![1.0, 1.0]], &[0.0]).push(Op::Quantize(quantizer)).push(Op::Dequantize(quantizer));
        maker.given(&[vec![1.0]], &[bias]).finish()
    };
    let pair = [maker(2, Precision::Float32).given(&[vec![1.0, 1.0]], &[0.0]).finish(), model(0.0)];
    let allowance = |image: [f32; 2]| audit(&pair, &image, &around(&image, [], 0.0), &Settings::default()).allowance;
    assert!(allowance([1.0, 0.125 + 1e-7]) >= 0.25 && allowance([1.0, 0.05]) < 1e-5);
}

#[test]
fn with_nothing_required_only_a_closed_job_passes() {
    let (pair, image) = (graphs::pair(Family::Piecewise, 2), [0.1; 50]);
    let run =
        |method, stop| audit(&pair, &image, &around(&image, 0..3, 0.3), &Settings { stop, ..settings(method, 1e-3) });
    let judged = |outcome: Outcome| (outcome.verdict(&Requirement::default()), outcome.stopped);
    for stop in [Stop::Tolerance, Stop::Verdict] {
        assert_eq!(judged(run(Method::Interval, stop)), (Verdict::Undecided, Stopped::Stalled));
        assert_eq!(judged(run(Method::Auto, stop)), (Verdict::Pass, Stopped::Tolerance));
    }
}

#[test]
fn a_very_deep_network_shows_the_outputs_that_it_gives() {
    let pair: [Graph; 2] = [0.0, 0.01].map(|noise| {
        let mut maker = Maker::new(Shape::vector(16), 4, noise);
        (0..150).for_each(|_| _ = maker.dense(16).relu());
        maker.dense(3).finish()
    });
    let image = graphs::image(&mut graphs::random(4), 16);
    let outcome = audit(&pair, &image, &around(&image, [], 0.0), &Settings::default());
    let [original, variant] = pair.each_ref().map(|graph| Trace::new(graph, &image).output().to_vec());
    assert!(outcome.original.iter().zip(&original).all(|(a, b)| (a - b).abs() < 1e-12), "{outcome:?}");
    let seen = original.iter().zip(&variant).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(seen > 1e-4 && (outcome.witnessed_discrepancy - seen).abs() < 0.1 * seen, "{seen} {outcome:?}");
}
