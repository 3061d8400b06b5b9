//! What the anytime search promises beyond soundness.

use std::sync::Mutex;

use auditor::{
    analysis::{
        Agreement, Axis, Checkpoint, Method, Monitor, Obstacle, Outcome, Region, Requirement, Settings, Stop, Stopped,
        Subject, Unwatched, Verdict,
    },
    graph::{Graph, Op, Quantizer, Rounding, Shape, Window},
};
use rand::RngExt;

use super::{
    around, audit,
    graphs::{self, Family, INPUT, Maker},
    settings,
    soundness::{Ration, assert_true},
};

fn dense_pair(inputs: usize, width: usize, noise: f32) -> [Graph; 2] {
    [0.0, noise].map(|noise| {
        Maker::new(Shape::vector(inputs), 3, noise).dense(width).relu().dense(width).relu().dense(2).finish()
    })
}

#[test]
fn units_pair_up_whatever_their_order_scale_and_number() {
    let mut random = graphs::random(1);
    let mut rows = |count: usize, len: usize| -> Vec<Vec<f32>> {
        (0..count).map(|_| (0..len).map(|_| random.random_range(-1.0..1.0)).collect()).collect()
    };
    let (hidden, last, bias) = (rows(30, 12), rows(2, 30), rows(1, 30).concat());
    let original = Maker::new(Shape::vector(12), 0, 0.0).given(&hidden, &bias).relu().given(&last, &[0.0; 2]).finish();
    let twice =
        |values: &[f32], factor: f32| values.iter().rev().flat_map(|value| [value * factor; 2]).collect::<Vec<_>>();
    let hidden: Vec<Vec<_>> =
        hidden.iter().rev().flat_map(|row| vec![row.iter().map(|weight| 4.0 * weight).collect(); 2]).collect();
    let last: Vec<_> = last.iter().map(|row| twice(row, 0.125)).collect();
    let variant = Maker::new(Shape::vector(12), 0, 0.0)
        .given(&hidden, &twice(&bias, 4.0))
        .relu()
        .given(&last, &[0.0; 2])
        .finish();
    let outcome =
        audit(&[original, variant], &[0.0; 12], &around(&[0.0; 12], 0..12, 1.0), &settings(Method::Auto, 1e-8));
    assert!(outcome.stopped == Stopped::Tolerance && outcome.sets < 5, "{outcome:?}");
}

#[test]
fn a_search_cut_short_holds_the_exact_extremes() {
    for seed in 0..12 {
        let network =
            |noise| Maker::new(Shape::vector(7), seed, noise).dense(7).relu().dense(5).relu().dense(2).finish();
        let (pair, mut random) = ([0.0, 0.5].map(network), graphs::random(seed));
        let image = graphs::image(&mut random, 7);
        // The box is not centred on the image.
        let region = around(&image.iter().map(|value| value + 0.1).collect::<Vec<_>>(), 0..7, 0.25);
        let exact = audit(&pair, &image, &region, &settings(Method::Star, 1e-6));
        for looks in [40, 80, 160, 10_000] {
            let (settings, ration) = (settings(Method::Auto, 1e-6), Ration(looks.into()));
            let outcome = Subject::new(&pair[0], &image).audit(&pair[1], &region, &settings, None, &ration).unwrap();
            for (proved, attained) in outcome.proved.iter().zip(&exact.witnessed) {
                assert_eq!(proved.widen(1e-11).hull(*attained), proved.widen(1e-11), "{seed} {looks}");
            }
        }
    }
}

#[test]
fn a_near_copy_needs_no_splitting() {
    let (pair, image) = (dense_pair(30, 40, 1e-5), [0.0; 30]);
    let outcome = audit(&pair, &image, &around(&image, 0..30, 0.3), &settings(Method::Auto, 1e-2));
    assert!(outcome.stopped == Stopped::Tolerance && outcome.sets < 5, "{outcome:?}");
}

/// On a flat image the cells of each window nearly tie, so each model alone would order them its own way.
#[test]
fn a_near_copy_keeps_its_pairs_through_max_pools() {
    let (shape, kernel) = (Shape::new(1, 8, 8), Window::sliding([3, 3]).padded([1, 1]));
    let pool = Op::MaxPool(Window { stride: [2, 2], ..Window::sliding([2, 2]) });
    let pair = [0.0, 1e-4].map(|noise| {
        let mut maker = Maker::new(shape, 4, noise);
        maker.conv(kernel, 1, 6).relu().push(pool.clone()).conv(kernel, 1, 6).relu().push(pool.clone());
        maker.dense(2).finish()
    });
    let image: Vec<_> = graphs::image(&mut graphs::random(4), shape.len()).iter().map(|x| 0.3 + 1e-4 * x).collect();
    let region = around(&image, 0..shape.len(), 0.1);
    let outcome = audit(&pair, &image, &region, &settings(Method::Auto, 2e-2));
    assert!(outcome.stopped == Stopped::Tolerance && outcome.sets < 5, "{outcome:?}");
    assert_true(&outcome, &pair, &image, &region, Requirement::default(), "pools");
}

#[test]
fn stopping_at_the_verdict_decides_with_less_work() {
    let (pair, image) = (dense_pair(4, 16, 0.2), [0.0; 4]);
    let region = around(&image, 0..4, 1.0);
    let full = audit(&pair, &image, &region, &settings(Method::Auto, 1e-6));
    for (share, verdict) in [(0.9, Verdict::Fail), (1.5, Verdict::Pass)] {
        let require =
            Requirement { max_discrepancy: Some(share * full.witnessed_discrepancy), ..Requirement::default() };
        let outcome =
            audit(&pair, &image, &region, &Settings { require, stop: Stop::Verdict, ..settings(Method::Auto, 1e-6) });
        assert_eq!((outcome.verdict(&require), outcome.stopped), (verdict, Stopped::Verdict));
        assert!(outcome.sets < full.sets);
    }
}

/// Its sets would fill this memory many times, if those with the largest bounds always came first.
#[test]
fn a_job_that_needs_only_its_verdict_closes_in_little_memory() {
    let network = |noise| {
        let mut maker = Maker::new(Shape::vector(4), 3, noise);
        maker.dense(30).relu().dense(30).relu().dense(30).relu().dense(1).finish()
    };
    let (pair, image) = ([0.0, 1e-3].map(network), [0.0; 4]);
    let region = around(&image, 0..4, 2.0);
    let reached = audit(&pair, &image, &region, &settings(Method::Auto, 1e-2)).witnessed_discrepancy;
    let require = Requirement { max_discrepancy: Some(2.0 * reached), ..Requirement::default() };
    let settings = Settings { require, stop: Stop::Verdict, memory: 4 << 20, ..settings(Method::Auto, 1e-6) };
    let outcome = audit(&pair, &image, &region, &settings);
    assert!(outcome.verdict(&require) == Verdict::Pass && outcome.sets > 200, "{outcome:?}");
    assert_true(&outcome, &pair, &image, &region, require, "little memory");
}

#[test]
fn classes_that_flip_together_agree_on_levels_but_not_between_them() {
    let flipping_at =
        |edge: f32| Maker::new(Shape::vector(1), 0, 0.0).given(&[vec![0.0], vec![1.0]], &[0.0, -edge]).finish();
    let pair = [flipping_at(0.3), flipping_at(0.3001)];
    let require = Requirement { same_class: true, ..Requirement::default() };
    let agreement =
        |region| audit(&pair, &[0.0], &region, &Settings { require, ..settings(Method::Auto, 1e-3) }).agreement;
    assert_eq!(agreement(Region::of(vec![Axis::among(0, vec![-0.25, 0.0, 0.25, 0.5, 0.75])])), Agreement::Proved);
    assert_eq!(agreement(around(&[0.0], [0], 0.25)), Agreement::Proved);
    assert!(matches!(agreement(around(&[0.0], [0], 0.75)), Agreement::Refuted { original: 1, variant: 0, .. }));
}

#[test]
fn too_many_cells_are_named_as_the_obstacle() {
    let (pair, image) = (graphs::pair(Family::Integer, 5), [0.1; 50]);
    let region = around(&image, 0..INPUT.len(), 0.05);
    let outcome = Subject::new(&pair[0], &image)
        .audit(&pair[1], &region, &settings(Method::Auto, 1e-3), None, &Ration(3000.into()))
        .unwrap();
    assert!(matches!(outcome.obstacle, Some(Obstacle::Cells { log10_count }) if log10_count > 30.0), "{outcome:?}");
    assert_true(&outcome, &pair, &image, &region, Requirement::default(), "cells");
}

/// Stops a job early, and keeps its checkpoint.
pub struct Interrupter(pub Ration, pub Mutex<Option<Checkpoint>>);

impl Monitor for Interrupter {
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }

    fn save(&self, _outcome: &Outcome, checkpoint: Checkpoint) {
        *self.1.lock().unwrap() = Some(checkpoint);
    }
}

#[test]
fn a_job_stopped_again_and_again_finishes_from_its_checkpoints() {
    let integer = (graphs::pair(Family::Integer, 5), vec![0.1; 50], 4, 0.07);
    let cases = [
        (Method::Auto, 1500, (dense_pair(4, 10, 0.2), vec![0.0; 4], 4, 0.5)),
        (Method::Star, 150, (dense_pair(2, 6, 0.2), vec![0.0; 2], 2, 1.0)),
        (Method::Auto, 800, integer),
    ];
    for (method, ration, (pair, image, free, radius)) in cases {
        let (region, settings) = (around(&image, 0..free, radius), settings(method, 1e-6));
        let (whole, mut checkpoint, mut stops) = (audit(&pair, &image, &region, &settings), None, 0);
        let outcome = loop {
            let monitor = Interrupter(Ration(ration.into()), Mutex::default());
            let outcome = Subject::new(&pair[0], &image)
                .audit(&pair[1], &region, &settings, checkpoint.as_ref(), &monitor)
                .unwrap();
            assert!(
                outcome.proved.iter().zip(&whole.witnessed).all(|(&proved, &seen)| proved.meet(seen) == seen),
                "{method}"
            );
            if outcome.stopped != Stopped::Time {
                break outcome;
            }
            (checkpoint, stops) = (monitor.1.into_inner().unwrap(), stops + 1);
            assert!(stops < 300, "{method} makes no progress");
        };
        assert!(stops > 0 && outcome.stopped == Stopped::Tolerance, "{method}: {stops} stops, {outcome:?}");
    }
}

#[test]
fn threads_and_sharing_change_no_result() {
    let image = graphs::image(&mut graphs::random(0), INPUT.len());
    let (original, region) = (graphs::network(Family::Piecewise, 6, 0.0), around(&image, [6, 7, 8, 31], 0.08));
    let variants = [graphs::network(Family::Integer, 6, 0.0), graphs::network(Family::Piecewise, 6, 0.2)];
    let run = |threads: usize, shares: bool| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let mut subject = Subject::new(&original, &image);
            variants.each_ref().map(|variant| {
                if !shares {
                    subject = Subject::new(&original, &image);
                }
                Outcome {
                    seconds: 0.0,
                    ..subject.audit(variant, &region, &settings(Method::Auto, 1e-6), None, &Unwatched).unwrap()
                }
            })
        })
    };
    assert_eq!(run(1, false), run(3, true));
}

#[test]
fn a_margin_excuses_only_where_the_original_is_unsure() {
    let flipping_at =
        |edge: f32| Maker::new(Shape::vector(1), 0, 0.0).given(&[vec![0.0], vec![1.0]], &[0.0, -edge]).finish();
    let pair = [flipping_at(0.3), flipping_at(0.4)];
    let agreement = |margin| {
        let require = Requirement { same_class: true, margin, ..Requirement::default() };
        audit(&pair, &[0.0], &around(&[0.0], [0], 0.75), &Settings { require, ..settings(Method::Auto, 1e-3) })
            .agreement
    };
    assert_eq!(agreement(0.11), Agreement::Proved);
    let Agreement::Refuted { witness, original: 1, variant: 0 } = agreement(0.09) else { panic!("it is not refuted") };
    assert!((0.39..=0.4).contains(&witness.values[0]), "{witness:?}");
}

/// Both round the same input, so a bound on a box of cells is loose only by their small difference.
#[test]
fn a_quantizer_on_the_input_alone_closes_with_few_of_its_cells() {
    let quantizer = Quantizer { scale: 1.0, zero: 0, low: 0, high: 255, rounding: Rounding::Divide };
    let pair = [0.0, 0.01].map(|noise| {
        Maker::new(Shape::vector(4), 1, noise)
            .push(Op::Quantize(quantizer))
            .push(Op::Dequantize(quantizer))
            .dense(2)
            .finish()
    });
    let (image, region) = ([120.0; 4], around(&[120.0; 4], 0..4, 30.0));
    let outcome = audit(&pair, &image, &region, &settings(Method::Auto, 1e-6));
    assert!(outcome.stopped == Stopped::Tolerance && outcome.sets < 61u64.pow(4) / 100, "{outcome:?}");
    assert_true(&outcome, &pair, &image, &region, Requirement::default(), "boxes of cells");
}

/// Its weights are off by one part in a thousand, and most neurons are unstable.
#[test]
fn a_near_copy_passes_on_a_wide_box_with_few_sets() {
    let pair = [0.0, 1e-3].map(|noise| {
        let mut maker = Maker::new(Shape::vector(5), 2, noise);
        (0..5).for_each(|_| _ = maker.dense(24).relu());
        maker.dense(1).finish()
    });
    let (image, require) = ([0.0; 5], Requirement { max_discrepancy: Some(0.05), ..Requirement::default() });
    let (region, settings) =
        (around(&image, 0..5, 0.5), Settings { require, stop: Stop::Verdict, ..settings(Method::Auto, 1e-3) });
    let outcome =
        Subject::new(&pair[0], &image).audit(&pair[1], &region, &settings, None, &Ration(300_000.into())).unwrap();
    assert!(outcome.verdict(&require) == Verdict::Pass && outcome.sets < 1000, "{outcome:?}");
    assert_true(&outcome, &pair, &image, &region, require, "near copy");
}
