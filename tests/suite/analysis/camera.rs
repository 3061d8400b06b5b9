//! Regions of generator images, and stuck pixels.

use std::sync::{Arc, Mutex};

use auditor::{
    analysis::{
        Agreement, Factor, Method, Outcome, Outputs, Picture, Region, Requirement, Settings, Stop, Stopped, Subject,
        Unwatched, Verdict,
    },
    graph::{Graph, Op, Shape, Window},
    numeric::Interval,
};
use clap::ValueEnum;
use rand::RngExt;

use super::{
    around, audit, differences,
    graphs::{self, Family, INPUT, Maker},
    outputs,
    search::Interrupter,
    settings,
    soundness::{Ration, assert_true},
};

const COLOUR: Shape = Shape::new(3, 6, 6);
const ENDS: [[f32; 2]; 3] = [[-1.0, 1.0], [-2.0, 2.5], [-0.5, 1.5]];

fn picture(input: &[f32], shape: Shape) -> Picture<'_> {
    Picture { input, shape, black_and_white: &ENDS[..shape.channels] }
}

/// Its pixels are levels of a file, many of them black or white.
fn photo(seed: u64, shape: Shape) -> Vec<f32> {
    let mut random = graphs::random(seed);
    let value = |index: usize| {
        let [black, white] = ENDS[index / shape.pixels()];
        black + random.random_range(-30..285).clamp(0, 255) as f32 / 255.0 * (white - black)
    };
    (0..shape.len()).map(value).collect()
}

fn colour_pair(noise: f32) -> [Graph; 2] {
    [0.0, noise].map(|noise| {
        let (mut maker, kernel) = (Maker::new(COLOUR, 7, noise), Window::sliding([3, 3]).padded([1, 1]));
        maker.conv(kernel, 1, 16).relu().push(Op::MaxPool(Window { stride: [2, 2], ..Window::sliding([2, 2]) }));
        maker.conv(kernel, 1, 40).relu().dense(4).finish()
    })
}

fn under(input: &[f32], shape: Shape, factors: &[(Factor, f64, f64)]) -> Region {
    let factors: Vec<_> = factors.iter().map(|&(factor, low, high)| (factor, Interval::new(low, high))).collect();
    picture(input, shape).under_factors(&factors).unwrap()
}

/// torchvision's `adjust_` functions, written out.
fn adjusted(input: &[f32], factors: &[(Factor, f64)]) -> Vec<f32> {
    let ends = |channel: usize| ENDS[channel].map(f64::from);
    let pixel =
        |c: usize, y: usize, x: usize| (f64::from(input[c * 36 + y * 6 + x]) - ends(c)[0]) / (ends(c)[1] - ends(c)[0]);
    let grey = |y: usize, x: usize| 0.2989 * pixel(0, y, x) + 0.587 * pixel(1, y, x) + 0.114 * pixel(2, y, x);
    let value = |(c, y, x): (usize, usize, usize)| {
        let base = |factor: Factor| match factor {
            Factor::Brightness => 0.0,
            Factor::Contrast => (0..36).map(|place| grey(place / 6, place % 6)).sum::<f64>() / 36.0,
            Factor::Saturation => grey(y, x),
            Factor::Sharpness if y % 5 == 0 || x % 5 == 0 => pixel(c, y, x),
            Factor::Sharpness => {
                (4.0 * pixel(c, y, x) + (0..9).map(|tap| pixel(c, y + tap / 3 - 1, x + tap % 3 - 1)).sum::<f64>())
                    / 13.0
            }
        };
        let change: f64 = factors
            .iter()
            .map(|&(factor, f)| base(factor) + f * (pixel(c, y, x) - base(factor)) - pixel(c, y, x))
            .sum();
        (ends(c)[0] + (pixel(c, y, x) + change).clamp(0.0, 1.0) * (ends(c)[1] - ends(c)[0])) as f32
    };
    ndarray::indices((3, 6, 6)).into_iter().map(value).collect()
}

#[test]
fn torchvisions_formula_lies_inside_what_is_proved() {
    let (pair, mut random) = (colour_pair(0.1), graphs::random(0));
    let alone = [Factor::Brightness, Factor::Contrast, Factor::Saturation, Factor::Sharpness]
        .map(|factor| vec![(factor, 0.0, 1.6)]);
    let together = vec![(Factor::Brightness, 0.95, 1.05), (Factor::Contrast, 0.95, 1.05)];
    for (seed, factors) in (0..).zip(alone.into_iter().chain([together])) {
        let input = photo(seed, COLOUR);
        let outcome = audit(&pair, &input, &under(&input, COLOUR, &factors), &settings(Method::Auto, 1e-4));
        assert_eq!(outcome.stopped, Stopped::Tolerance, "{factors:?}: {outcome:?}");
        for _ in 0..150 {
            let drawn: Vec<_> =
                factors.iter().map(|&(factor, low, high)| (factor, random.random_range(low..=high))).collect();
            let sampled = differences(&outputs(&pair, &adjusted(&input, &drawn)));
            assert!(
                outcome.proved.iter().zip(sampled).all(|(proved, value)| proved.widen(1e-6).contains(value)),
                "{drawn:?}"
            );
        }
        let witness: Vec<_> = factors.iter().map(|factor| factor.0).zip(outcome.witness.coordinates.clone()).collect();
        let attained = differences(&outputs(&pair, &adjusted(&input, &witness)))
            .into_iter()
            .fold(0.0, |most, d| d.abs().max(most));
        assert!((attained - outcome.witnessed_discrepancy).abs() < 1e-6, "{factors:?}");
    }
}

fn random_region(seed: u64, input: &[f32]) -> Region {
    let direction =
        |seed| graphs::image(&mut graphs::random(seed), input.len()).into_iter().map(f64::from).collect::<Arc<[f64]>>();
    match seed / 4 % 5 {
        0 => under(input, INPUT, &[(Factor::Brightness, 0.7, 1.4)]),
        1 => under(input, INPUT, &[(Factor::Sharpness, 0.0, 0.6)]),
        2 => Region::along(&[direction(seed)], 0.3, None),
        3 => under(input, INPUT, &[(Factor::Brightness, 0.98, 1.02), (Factor::Sharpness, 0.99, 1.02)]),
        _ => Region::along(&[1, 2, 3].map(direction), 0.02, Some(picture(input, INPUT).valid())),
    }
}

#[test]
fn every_method_is_true_on_every_family() {
    for (family, seed) in [Family::Piecewise, Family::Smooth, Family::Simulated, Family::Integer]
        .into_iter()
        .flat_map(|family| (0..20).map(move |seed| (family, seed)))
    {
        let (pair, input, mut random) = (graphs::pair(family, seed), photo(seed, INPUT), graphs::random(seed));
        let outputs = if random.random_bool(0.25) { Outputs::Probabilities } else { Outputs::Logits };
        let require = Requirement {
            max_discrepancy: None,
            same_class: true,
            margin: [0.0, 0.2][random.random_range(0..2)],
            outputs,
        };
        let (region, mut subject) = (random_region(seed, &input), Subject::new(&pair[0], &input));
        for &method in Method::value_variants()
            .iter()
            .filter(|method| pair.iter().all(|graph| method.check(graph, outputs).is_ok()))
        {
            let (settings, ration) =
                (Settings { require, ..settings(method, 1e-3) }, Ration(random.random_range(0..3000).into()));
            let outcome = subject.audit(&pair[1], &region, &settings, None, &ration).unwrap();
            assert_true(&outcome, &pair, &input, &region, require, &format!("{family:?} {seed} {method}"));
        }
    }
}

#[test]
fn one_factor_closes_on_real_smooth_and_integer_models() {
    for (family, seed) in [Family::Piecewise, Family::Smooth, Family::Integer]
        .into_iter()
        .flat_map(|family| [1, 2, 5, 7, 10, 11].map(|seed| (family, seed)))
    {
        let (pair, input) = (graphs::pair(family, seed), photo(seed, INPUT));
        let require = Requirement {
            outputs: [Outputs::Logits, Outputs::Probabilities][seed as usize % 2],
            ..Requirement::default()
        };
        let (region, ration) = (random_region(seed, &input), Ration(3_000_000.into()));
        let outcome = Subject::new(&pair[0], &input)
            .audit(&pair[1], &region, &Settings { require, ..settings(Method::Auto, 1e-3) }, None, &ration)
            .unwrap();
        assert_eq!(outcome.stopped, Stopped::Tolerance, "{family:?} {seed}: {outcome:?}");
        assert_true(&outcome, &pair, &input, &region, require, &format!("{family:?} {seed}"));
    }
}

/// The walk along a line against the skeleton, which shares no code with it.
#[test]
fn a_direction_of_one_value_gives_the_ranges_of_its_box() {
    for (family, seed) in
        [Family::Piecewise, Family::Integer].into_iter().flat_map(|family| (0..12).map(move |seed| (family, seed)))
    {
        let (pair, input) = (graphs::pair(family, seed), photo(seed, INPUT));
        let direction: Arc<[f64]> = (0..input.len()).map(|index| f64::from(index == 12)).collect();
        let [line, boxed] = [Region::along(&[direction], 2.0, None), around(&input, [12], 2.0)]
            .map(|region| audit(&pair, &input, &region, &settings(Method::Auto, 1e-6)));
        for (a, b) in line.proved.iter().zip(&boxed.proved) {
            assert!((a.low - b.low).abs().max((a.high - b.high).abs()) < 1e-6, "{family:?} {seed}: {a:?} {b:?}");
        }
    }
}

#[test]
fn holds_passes_alone_and_fails_when_widened() {
    let mut tried = 0;
    for (family, seed) in [Family::Piecewise, Family::Integer]
        .into_iter()
        .flat_map(|family| [0, 1, 4, 5, 8, 9, 12, 13].map(|seed| (family, seed)))
    {
        let (pair, input) = (graphs::pair(family, seed), photo(seed, INPUT));
        let run = |range: Interval, require| {
            audit(
                &pair,
                &input,
                &under(&input, INPUT, &[(Factor::Brightness, range.low, range.high)]),
                &Settings { require, ..settings(Method::Auto, 1e-5) },
            )
        };
        let (whole, free) = (Interval::new(0.2, 2.0), run(Interval::new(0.2, 2.0), Requirement::default()));
        let limit = f64::midpoint(free.image_discrepancy(), free.witnessed_discrepancy);
        let requirements = [
            Requirement { max_discrepancy: Some(limit), ..Requirement::default() },
            Requirement { same_class: true, margin: 0.02, ..Requirement::default() },
        ];
        for require in requirements {
            let outcome = run(whole, require);
            let Some(holds) = outcome.curve.as_ref().unwrap().holds(&require, outcome.allowance) else { continue };
            assert!(
                holds.contains(1.0) && run(holds, require).verdict(&require) == Verdict::Pass,
                "{family:?} {seed} {holds:?}"
            );
            for wider in [Interval::new(holds.low - 2e-3, holds.high), Interval::new(holds.low, holds.high + 2e-3)]
                .into_iter()
                .filter(|wider| whole.meet(*wider) == *wider)
            {
                assert_eq!(
                    run(wider, require).verdict(&require),
                    Verdict::Fail,
                    "{family:?} {seed} {wider:?} {require:?}"
                );
                tried += 1;
            }
        }
    }
    assert!(tried > 12, "{tried}");
}

#[test]
fn a_flat_background_closes() {
    let input: Vec<_> =
        (0..COLOUR.len()).map(|index| ENDS[index / 36][1] - if index % 36 == 14 { 1.0 } else { 0.0625 }).collect();
    for factors in
        [&[(Factor::Brightness, 0.5, 1.5)][..], &[(Factor::Brightness, 0.9, 1.1), (Factor::Contrast, 0.9, 1.1)]]
    {
        let (pair, region) = (colour_pair(0.1), under(&input, COLOUR, factors));
        let outcome = audit(&pair, &input, &region, &settings(Method::Auto, 1e-5));
        assert_eq!(outcome.stopped, Stopped::Tolerance, "{outcome:?}");
        assert_true(&outcome, &pair, &input, &region, Requirement::default(), "flat");
    }
}

#[test]
fn stuck_pixels_give_the_ranges_of_running_each() {
    for (family, seed) in [Family::Piecewise, Family::Smooth, Family::Simulated, Family::Integer]
        .into_iter()
        .flat_map(|family| (0..8).map(move |seed| (family, seed)))
    {
        let (pair, input) = (graphs::pair(family, seed), photo(seed, INPUT));
        let stuck = |number: usize| {
            let mut input = input.clone();
            (0..2).for_each(|channel| input[25 * channel + number / 4] = ENDS[channel][number >> channel & 1]);
            input
        };
        let runs: Vec<_> =
            (0..100).map(stuck).chain([input.clone()]).map(|input| differences(&outputs(&pair, &input))).collect();
        let region = picture(&input, INPUT).with_a_stuck_pixel();
        let outcome = audit(&pair, &input, &region, &settings(Method::Auto, 1e-6));
        for (class, proved) in outcome.proved.iter().enumerate() {
            let attained = runs.iter().fold(Interval::EMPTY, |range, run| range.hull(Interval::point(run[class])));
            // A real value at a quantizer's step leaves its code in doubt.
            let is_tight = proved.width() < attained.width() + 1e-9 || family == Family::Simulated;
            assert!(proved.hull(attained) == *proved && is_tight, "{family:?} {seed}: {proved:?} {attained:?}");
        }
        let witness = region.witness_input(&input, &outcome.witness);
        assert!(witness == input || (0..100).any(|number| stuck(number) == witness), "{family:?} {seed}");
    }
}

#[test]
fn a_line_and_stuck_pixels_resume_and_a_stop_leaves_a_true_range() {
    let (pair, input) = (colour_pair(0.1), photo(3, COLOUR));
    let require = Requirement { max_discrepancy: Some(50.0), ..Requirement::default() };
    let settings = Settings { require, ..settings(Method::Auto, 1e-5) };
    for (region, looks) in [
        (under(&input, COLOUR, &[(Factor::Brightness, 0.5, 1.5)]), 200),
        (picture(&input, COLOUR).with_a_stuck_pixel(), 20),
    ] {
        let (whole, mut checkpoint, mut ranges) = (audit(&pair, &input, &region, &settings), None, Vec::new());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let outcome = loop {
            let monitor = Interrupter(Ration(looks.into()), Mutex::default());
            let outcome = pool
                .install(|| {
                    Subject::new(&pair[0], &input).audit(&pair[1], &region, &settings, checkpoint.as_ref(), &monitor)
                })
                .unwrap();
            if outcome.stopped != Stopped::Time {
                break outcome;
            }
            ranges.push(outcome.curve.map(|curve| curve.holds(&require, outcome.allowance).unwrap()));
            checkpoint = monitor.1.into_inner().unwrap();
            assert!(ranges.len() < 100, "it makes no progress");
        };
        assert!(
            ranges.len() > 1 && ranges.iter().flatten().all(|range| range.contains(1.0) && range.width() < 1.0),
            "{ranges:?}"
        );
        assert_eq!(Outcome { seconds: 0.0, ..outcome }, Outcome { seconds: 0.0, ..whole });
    }
}

#[test]
fn sharing_the_originals_line_changes_no_result() {
    let ([original, first], [_, second], input) = (colour_pair(0.1), colour_pair(0.3), photo(4, COLOUR));
    let (region, settings) = (
        under(&input, COLOUR, &[(Factor::Contrast, 0.8, 1.2)]),
        Settings { stop: Stop::Tolerance, ..Settings::default() },
    );
    let mut subject = Subject::new(&original, &input);
    subject.audit(&first, &region, &settings, None, &Unwatched).unwrap();
    let [shared, alone] = [subject, Subject::new(&original, &input)].map(|mut subject| Outcome {
        seconds: 0.0,
        ..subject.audit(&second, &region, &settings, None, &Unwatched).unwrap()
    });
    assert_eq!(shared, alone);
}

/// The difference is the input itself, from 0 to 1, and intervals bound it by 4.
#[test]
fn an_undecided_job_is_sampled_and_that_makes_no_pass() {
    let twice = |weight: f32| {
        Maker::new(Shape::vector(1), 0, 0.0)
            .given(&[vec![1.0], vec![1.0]], &[0.0; 2])
            .given(&[vec![3.0, weight]], &[0.0])
            .finish()
    };
    let run = |limit: f64, method| {
        let require = Requirement { max_discrepancy: Some(limit), ..Requirement::default() };
        let outcome = audit(
            &[twice(-2.0), twice(-3.0)],
            &[0.5],
            &around(&[0.5], [0], 0.5),
            &Settings { require, ..settings(method, 1e-3) },
        );
        (outcome.verdict(&require), outcome.sampled.map(|sampled| (sampled.draws, sampled.broken)), outcome.agreement)
    };
    assert_eq!(run(1.5, Method::Interval), (Verdict::Undecided, Some((299, 0)), Agreement::Unknown));
    assert_eq!(run(1.5, Method::Auto), (Verdict::Pass, None, Agreement::Unknown));
}
