//! The fast evaluator aboundst plain loops, and the operator norms aboundst power iteration.

use auditor::{
    eval::{Summation, Trace, gradient},
    graph::{Conv, Filter, IntConv, Op, Pairing, Shape, Window},
    numeric::rounding::length,
};
use num_rational::BigRational;
use num_traits::Signed;
use rand::RngExt;

use super::graphs::{self, Family, INPUT, Maker};

/// Each weight of an output with the stored index that it multiplies, or none in the padding, in
/// the order row, column, channel.
fn terms<T: Copy + Default>(filter: &Filter<T>, [input, output]: [Shape; 2], index: usize) -> Vec<(T, Option<usize>)> {
    let Window { kernel, stride, dilation, pad_before, .. } = filter.window;
    let (pixel, channel) = (index / output.channels, index % output.channels);
    let term = |(i, j, offset): (usize, usize, usize)| {
        let row = (pixel / output.width * stride[0] + i * dilation[0]).wrapping_sub(pad_before[0]);
        let column = (pixel % output.width * stride[1] + j * dilation[1]).wrapping_sub(pad_before[1]);
        let source = channel / filter.width() * filter.depth() + offset;
        let stored = (row < input.height && column < input.width)
            .then(|| (row * input.width + column) * input.channels + source);
        (filter.row(i * kernel[1] + j, source).1[channel % filter.width()], stored)
    };
    ndarray::indices((kernel[0], kernel[1], filter.depth())).into_iter().map(term).collect()
}

fn exact_output(conv: &Conv, shapes: [Shape; 2], input: &[f64], index: usize) -> BigRational {
    let exactly = |value: f64| BigRational::from_float(value).unwrap();
    let products = terms(&conv.filter, shapes, index)
        .into_iter()
        .filter_map(|(weight, source)| Some(exactly(weight.into()) * exactly(input[source?])));
    let channel = index % shapes[1].channels;
    products.sum::<BigRational>() * exactly(conv.scale.factor[channel]) + exactly(conv.scale.shift[channel])
}

fn plain_sum(conv: &IntConv, shapes: [Shape; 2], codes: &[f64], index: usize) -> i32 {
    let code = |source: Option<usize>| source.map_or(conv.input_zero, |source| codes[source] as i32);
    let terms: Vec<_> = terms(&conv.filter, shapes, index)
        .into_iter()
        .map(|(weight, source)| (i32::from(weight), code(source)))
        .collect();
    let zero = conv.weight_zero[index % shapes[1].channels];
    let pairs = terms
        .chunks(if conv.pairing == Pairing::WithinTap { conv.filter.depth() } else { terms.len() })
        .flat_map(|run| run.chunks(2));
    let products = pairs.map(|pair| pair.iter().map(|(weight, code)| weight * code).sum::<i32>());
    let raw: i32 =
        products.map(|pair| if conv.pairing == Pairing::None { pair } else { pair.clamp(-32768, 32767) }).sum();
    raw - terms.iter().map(|(weight, code)| conv.input_zero * weight + zero * (code - conv.input_zero)).sum::<i32>()
}

#[test]
fn convolutions_match_plain_loops_within_their_error_bound() {
    for (seed, family) in (0..16).flat_map(|seed| [(seed, Family::Piecewise), (seed, Family::Integer)]) {
        let (graph, image) =
            (graphs::network(family, seed, 0.0), graphs::image(&mut graphs::random(seed), INPUT.len()));
        let trace =
            Trace::with_summation(&graph, &image, [Summation::Plain, Summation::Compensated][seed as usize % 2]);
        for (id, node) in graph.nodes().iter().enumerate().skip(1) {
            let (shapes, input, values) =
                ([graph.shape_before(node), node.shape], trace.values(node.inputs[0]), trace.values(id));
            match &node.op {
                Op::Conv(conv) => {
                    let error = |index: usize| {
                        (exact_output(conv, shapes, input, index) - BigRational::from_float(values[index]).unwrap())
                            .abs()
                    };
                    assert!(
                        (0..values.len()).map(error).max() <= BigRational::from_float(trace.local_error(id)),
                        "{seed}"
                    );
                }
                Op::IntConv(conv) => {
                    let sums: Vec<_> = (0..values.len()).map(|index| plain_sum(conv, shapes, input, index)).collect();
                    let mut codes = vec![0.0; sums.len()];
                    sums.chunks(node.shape.channels)
                        .zip(codes.chunks_mut(node.shape.channels))
                        .for_each(|(sums, codes)| conv.requantize.apply(sums, codes));
                    assert_eq!(values, codes, "{seed}");
                }
                _ => {}
            }
        }
    }
}

#[test]
fn an_update_equals_a_fresh_run() {
    for family in [Family::Piecewise, Family::Smooth, Family::Simulated, Family::Integer] {
        for seed in 0..10 {
            let (graph, mut random) = (graphs::network(family, seed, 0.0), graphs::random(seed));
            let mut input = graphs::image(&mut random, INPUT.len());
            let mut trace = Trace::new(&graph, &input);
            for _ in 0..10 {
                let changes = [(); 2].map(|()| (random.random_range(0..input.len()), random.random_range(-2.0..2.0)));
                changes.iter().for_each(|&(index, value)| input[index] = value);
                trace.update(changes);
                let [updated, fresh] = [&trace, &Trace::new(&graph, &input)]
                    .map(|trace| (trace.output().to_vec(), trace.error(graph.output())));
                assert_eq!(updated, fresh, "{family:?} {seed}");
            }
        }
    }
}

#[test]
fn gradients_match_differences() {
    for seed in 0..12 {
        let (graph, input) =
            (graphs::network(Family::Smooth, seed, 0.0), graphs::image(&mut graphs::random(seed), INPUT.len()));
        let mut trace = Trace::new(&graph, &input);
        let (slopes, before, moved) = (gradient(&trace, &[0.0, 1.0, 0.0]), trace.output()[1], input[12] + 1e-5);
        trace.update([(12, moved)]);
        assert!(((trace.output()[1] - before) / f64::from(moved - input[12]) - slopes[12]).abs() < 1e-3, "{seed}");
    }
}

#[test]
fn a_convolutions_lipschitz_bound_lies_just_above_power_iteration() {
    let square = Window::sliding([3, 3]).padded([1, 1]);
    let windows = [
        square,
        Window { dilation: [2, 2], ..square },
        Window { stride: [2, 2], ..square },
        Window::sliding([2, 5]).padded([2, 0]),
    ];
    for (index, (window, size)) in windows.into_iter().flat_map(|window| [(window, 7), (window, 20)]).enumerate() {
        let input = Shape::new(4, size, size);
        let graph = Maker::new(input, index as u64, 0.0).conv(window, 1 + index % 2, 6).finish();
        let bias = Trace::new(&graph, &vec![0.0; input.len()]).output().to_vec();
        let (mut vector, mut attained) = (graphs::image(&mut graphs::random(0), input.len()), 0.0);
        for _ in 0..40 {
            let trace = Trace::new(&graph, &vector);
            let image: Vec<_> = trace.output().iter().zip(&bias).map(|(value, bias)| value - bias).collect();
            attained = length(&image) / length(&vector.iter().map(|&value| value.into()).collect::<Vec<_>>());
            let back = gradient(&trace, &image);
            vector = back.iter().map(|value| (value / length(&back)) as f32).collect();
        }
        let (bound, allowed) =
            (graph.lipschitz(&graph.nodes()[1]).constant, if window.stride == [1, 1] { 1.3 } else { 2.0 });
        assert!(attained <= bound && bound <= allowed * attained, "{window:?} {size}: {attained} {bound}");
    }
}
