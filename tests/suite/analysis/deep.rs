//! Runs in many words of precision, which deep networks need.

use std::sync::Arc;

use auditor::{
    analysis::{Method, Region, Requirement, Settings, Stopped, Verdict},
    domain::{
        Budget,
        exact::{Polyline, can_follow},
        forward::{FreeInputs, Generator},
        multiword::{Line, Plan, evaluate},
    },
    eval::Trace,
    graph::{Activation, Builder, Conv, Filter, Graph, Op, Scale, Shape, Window},
    numeric::Interval,
};

use super::{
    around, audit,
    graphs::{self, Family, INPUT, Maker},
    settings,
    soundness::assert_true,
};

const RANGE: Interval = Interval { low: -0.125, high: 0.25 };

fn cases() -> impl Iterator<Item = (Family, u64, Vec<f32>, Arc<[f64]>)> {
    let seeds =
        [Family::Piecewise, Family::Smooth].into_iter().flat_map(|family| (0..24).map(move |seed| (family, seed)));
    seeds.map(|(family, seed)| {
        let [image, direction] = [seed, !seed].map(|seed| graphs::image(&mut graphs::random(seed), INPUT.len()));
        (family, seed, image, direction.into_iter().map(f64::from).collect())
    })
}

fn follow(graph: &Graph, image: &[f32], direction: &Arc<[f64]>, error: f64) -> Polyline {
    let generators = vec![Generator::Image { values: direction.clone(), origin: 0.0 }];
    let inputs = &FreeInputs { generators, clip: Some([Interval::new(-1.0, 1.0); 2].into()) };
    let plan = &Plan::new(&Trace::new(graph, image));
    Line { plan, image, inputs, error, budget: Budget::UNLIMITED }.follow(RANGE).unwrap()
}

fn coordinates() -> impl Iterator<Item = f64> {
    (0..=24).map(|step| RANGE.low + f64::from(step) / 64.0)
}

#[test]
fn a_line_follows_plain_runs() {
    for (family, seed, image, direction) in cases() {
        let Some(graph) = Some(graphs::network(family, seed, 0.0)).filter(can_follow) else { continue };
        let aim = if family == Family::Smooth { 1e-5 } else { 1e-12 };
        let line = follow(&graph, &image, &direction, aim);
        assert!(line.error < 10.0 * aim, "{family:?} {seed}: {}", line.error);
        for at in coordinates() {
            let moved = image.iter().zip(&*direction).map(|(&x, slope)| (f64::from(x) + at * slope).clamp(-1.0, 1.0));
            let trace = Trace::with_summation(&graph, &moved.collect::<Vec<_>>(), Default::default());
            let (precise, error) = evaluate(&trace, 1e-20, Budget::UNLIMITED).unwrap();
            for ((plain, precise), followed) in trace.output().iter().zip(precise).zip(line.at(at)) {
                assert!((plain - precise).abs() <= trace.error(graph.output()) + error, "{family:?} {seed} {at}");
                assert!((followed - precise).abs() <= line.error + error, "{family:?} {seed} {at}");
            }
        }
    }
}

#[test]
fn errors_stay_within_their_bounds_when_magnified() {
    for (family, seed, image, _) in cases() {
        let graph = graphs::cancelling(family, seed, 10f64.powi(14 + seed as i32));
        let (outputs, error) = evaluate(&Trace::new(&graph, &image), 1e-4, Budget::UNLIMITED).unwrap();
        assert!(
            error < 1e-4 && outputs.iter().all(|value| value.abs() <= error),
            "{family:?} {seed}: {outputs:?} {error}"
        );
    }
}

/// Each part is zero but for rounding, and the convolution magnifies one of them.
#[test]
fn a_convolution_of_concatenated_parts_bounds_the_error_of_each() {
    for magnified in 0..4 {
        let mut maker = Maker::new(Shape::vector(1), 0, 0.0);
        let times = |factor: f64| Op::Scale(Scale::exact(vec![factor], vec![0.0]));
        let parts = [3.0, 7.0, 11.0, 13.0].map(|divisor| {
            maker.last = Builder::INPUT;
            maker.push(Op::Scale(Scale::dividing(&[divisor]))).push(times(-divisor)).join(Op::Add, Builder::INPUT).last
        });
        maker.last = maker.builder.concat("parts", &parts).unwrap();
        let weights = (0..4).map(|part| if part == magnified { 1e9 } else { 1.0 }).collect();
        maker
            .push(Op::Scale(Scale::exact(vec![1e20; 4], vec![0.0; 4])))
            .push(Op::Activation(Activation::LeakyRelu(-2.0)));
        let graph = maker.given(&[weights], &[0.0]).finish();
        let gains = graph.block_gains(&graph.nodes()[graph.output()]).unwrap();
        for (part, &(node, gain)) in gains.iter().enumerate() {
            let exact = if part == magnified { 2e29 } else { 2e20 };
            assert!(node == parts[part] && exact <= gain && gain < 1.001 * exact, "{gains:?}");
        }
        let (outputs, error) = evaluate(&Trace::new(&graph, &[0.7]), 1e-4, Budget::UNLIMITED).unwrap();
        assert!(error < 1e-4 && outputs[0].abs() <= error, "{outputs:?} {error}");
    }
}

/// One channel is large before the depthwise layer, and the other after it.
#[test]
fn a_depthwise_block_has_the_norm_of_both_its_layers_together() {
    let depthwise = Conv::new(Filter::new(Window::sliding([1, 1]), 2, 2, &[0.5, -400.0]).unwrap(), None);
    let mut maker = Maker::new(Shape::vector(1), 0, 0.0);
    let graph = maker.given(&[vec![600.0], vec![1.0]], &[0.0; 2]).relu().push(Op::Conv(depthwise)).finish();
    let gains = graph.block_gains(&graph.nodes()[graph.output()]).unwrap();
    assert!(matches!(gains, [(Builder::INPUT, 500.0..501.0)]), "{gains:?}");
}

/// Each block multiplies the Lipschitz bound by 2²⁰, though it hardly stretches anything.
fn steep_pair(activation: Activation) -> [Graph; 2] {
    [0.0, 0.05].map(|noise| {
        let mut maker = Maker::new(Shape::new(2, 6, 6), 3, noise);
        for _ in 0..6 {
            let source = maker.conv(Window::sliding([3, 3]).padded([1, 1]), 1, 4).push(Op::Activation(activation)).last;
            let factors = vec![f64::from(1 << 20), 1.0, 1.0, 1.0];
            maker.push(Op::Scale(Scale::dividing(&factors))).push(Op::Scale(Scale::exact(factors, vec![0.0; 4])));
            maker.conv(Window::sliding([3, 3]).padded([1, 1]), 4, 4).join(Op::Add, source);
        }
        maker.dense(3).finish()
    })
}

#[test]
fn a_deep_network_closes_at_a_point_and_on_a_line_and_can_fail() {
    let image = graphs::image(&mut graphs::random(1), 72);
    for activation in [Activation::RELU6, Activation::HardSwish, Activation::Silu] {
        let pair = steep_pair(activation);
        assert!(Trace::new(&pair[0], &image).error(pair[0].output()) > 1e20);
        let direction = Region::along(&[vec![1.0; 72].into()], 1e-3, None);
        for region in [around(&image, [], 0.0), around(&image, [14], 0.05), direction] {
            let require = Requirement { max_discrepancy: Some(1e-3), same_class: true, ..Requirement::default() };
            let outcome = audit(&pair, &image, &region, &Settings { require, ..settings(Method::Auto, 1e-4) });
            assert_eq!(
                (outcome.stopped, outcome.verdict(&require)),
                (Stopped::Tolerance, Verdict::Fail),
                "{outcome:?}"
            );
            assert!(outcome.proved_discrepancy() - outcome.witnessed_discrepancy < 1e-4);
            assert_true(&outcome, &pair, &image, &region, require, activation.name());
        }
    }
}
