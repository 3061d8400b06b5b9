//! Cases whose answer is known: worked by hand, or by exact rational arithmetic.

use auditor::{
    analysis::{Method, Stopped},
    eval::Trace,
    graph::{Graph, Op, Shape, Window},
};
use num_rational::BigRational;
use num_traits::{Signed, Zero};
use rand::RngExt;

use super::{
    around, audit, differences,
    graphs::{self, Maker},
    outputs, settings,
};

fn zero(input: Shape) -> Graph {
    Maker::new(input, 0, 0.0).given(&[vec![0.0; input.len()]], &[0.0]).finish()
}

/// Checks that one split makes two sets, and gives the point where they meet: the output is lowest
/// on one of them, and rises from that point across the other.
fn meeting_point(model: Graph, image: &[f32], low: f64, high: f64) -> f64 {
    let (input, region) = (model.input_shape(), around(image, [0], 2.0));
    let outcome = audit(&[model, zero(input)], image, &region, &settings(Method::Star, 1e-9));
    assert_eq!(outcome.layers.iter().skip(1).map(|layer| layer.split).collect::<Vec<_>>(), [2]);
    assert!((outcome.proved[0].low - low).abs() < 1e-9 && (outcome.proved[0].high - high).abs() < 1e-9, "{outcome:?}");
    assert_eq!((outcome.stopped, outcome.witness.values[0]), (Stopped::Tolerance, image[0] + 2.0));
    2.0 - outcome.proved[0].width()
}

#[test]
fn a_pool_of_five_plus_alpha_and_four_splits_at_minus_one() {
    let pool = Maker::new(Shape::new(1, 1, 2), 0, 0.0)
        .push(Op::MaxPool(Window { stride: [1, 2], ..Window::sliding([1, 2]) }))
        .finish();
    assert!((meeting_point(pool, &[5.0, 4.0], 4.0, 7.0) + 1.0).abs() < 1e-8);
}

#[test]
fn a_relu_of_alpha_less_one_splits_at_one() {
    let relu = Maker::new(Shape::vector(1), 0, 0.0).given(&[vec![1.0]], &[-1.0]).relu().finish();
    assert!((meeting_point(relu, &[0.0], 0.0, 1.0) - 1.0).abs() < 1e-8);
}

/// Mo and Xiang's small experiment: the top-left 2×2 of a 6×6 input moves by 0.05.
#[test]
fn two_small_random_convolutional_networks() {
    let (input, kernel) = (Shape::new(1, 6, 6), Window::sliding([3, 3]));
    for seed in 0..4 {
        let network = |seed| {
            let mut maker = Maker::new(input, seed, 0.0);
            maker
                .conv(kernel, 1, 6)
                .relu()
                .conv(kernel, 1, 16)
                .relu()
                .push(Op::MaxPool(Window { stride: [2, 2], ..Window::sliding([2, 2]) }))
                .dense(1)
                .finish()
        };
        let (pair, mut random) = ([network(seed), network(seed + 50)], graphs::random(seed));
        let image = graphs::image(&mut random, 36);
        let region = around(&image, [0, 1, 6, 7], 0.05);
        let outcome = audit(&pair, &image, &region, &settings(Method::Star, 1e-6));
        assert_eq!(outcome.stopped, Stopped::Tolerance, "the ends are attained: {outcome:?}");
        for _ in 0..200 {
            let sampled = differences(&outputs(&pair, &graphs::point(&mut random, &image, &region)));
            assert!(outcome.proved[0].contains(sampled[0]));
        }
    }
}

type Layers = Vec<(Vec<Vec<f32>>, Vec<f32>)>;
/// A vertex of a polygon in the input plane: the two inputs, then the current layer's values.
type Vertex = Vec<BigRational>;

fn exactly(value: impl Into<f64>) -> BigRational {
    BigRational::from_float(value.into()).unwrap()
}

/// The part of a convex polygon where one coordinate has this sign.
fn clip(polygon: &[Vertex], coordinate: usize, sign: f64) -> Vec<Vertex> {
    let mut kept = Vec::new();
    for (a, b) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
        let (at_a, at_b) = (&a[coordinate] * exactly(sign), &b[coordinate] * exactly(sign));
        if !at_a.is_negative() {
            kept.push(a.clone());
        }
        if (&at_a * &at_b).is_negative() {
            let share = &at_a / (&at_a - &at_b);
            kept.push(a.iter().zip(b).map(|(a, b)| a + (b - a) * &share).collect());
        }
    }
    kept
}

/// Cuts polygons into the pieces on which a network is linear, and appends its outputs to each
/// vertex, whose first two coordinates are its input.
fn pieces(mut polygons: Vec<Vec<Vertex>>, layers: &Layers) -> Vec<Vec<Vertex>> {
    let kept = polygons[0][0].len();
    for (depth, (rows, bias)) in layers.iter().enumerate() {
        for vertex in polygons.iter_mut().flatten() {
            let inputs = if depth == 0 { vertex[..2].to_vec() } else { vertex.split_off(kept) };
            let neuron = |(row, &bias): (&Vec<f32>, &f32)| {
                row.iter().zip(&inputs).fold(exactly(bias), |sum, (&weight, x)| sum + exactly(weight) * x)
            };
            vertex.extend(rows.iter().zip(bias).map(neuron));
        }
        for coordinate in (kept..kept + rows.len()).filter(|_| depth + 1 < layers.len()) {
            let halves = polygons.iter().flat_map(|polygon| [1.0, -1.0].map(|sign| clip(polygon, coordinate, sign)));
            polygons = halves.filter(|polygon| polygon.len() > 2).collect();
            polygons
                .iter_mut()
                .flatten()
                .filter(|vertex| vertex[coordinate].is_negative())
                .for_each(|vertex| vertex[coordinate].set_zero());
        }
    }
    polygons
}

fn network(layers: &Layers) -> Graph {
    let mut maker = Maker::new(Shape::vector(2), 0, 0.0);
    layers[..layers.len() - 1].iter().for_each(|(rows, bias)| _ = maker.given(rows, bias).relu());
    maker.given(&layers[layers.len() - 1].0, &layers[layers.len() - 1].1).finish()
}

/// The least and the largest difference over the square from -1 to 1.
fn extremes([original, variant]: &[Layers; 2]) -> [BigRational; 2] {
    let square = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(|corner| corner.map(exactly).to_vec());
    let polygons = pieces(pieces(vec![square.into()], original), variant);
    let values = || polygons.iter().flatten().map(|vertex| &vertex[2] - &vertex[3]);
    [values().min().unwrap(), values().max().unwrap()]
}

/// Each network lifts its input by a large number and takes it off again, so plain `f64` loses
/// the input's last digits, and the layers after that multiply the loss.
#[test]
fn twice_the_precision_closes_what_rounding_would_ruin() {
    const LIFT: f32 = 1e14;
    for seed in 0..4 {
        let mut random = graphs::random(seed);
        let layers = [(); 2].map(|()| -> Layers {
            let mut row = |len: usize| (0..len).map(|_| random.random_range(-1.0..1.0)).collect::<Vec<f32>>();
            let (first, second, mix) = (row(2), row(2), row(2));
            let lifted = vec![first.clone(), first.iter().map(|weight| weight * 1e-3).collect(), second];
            let lowered = vec![vec![mix[0], -mix[0], 0.0], vec![0.0, -mix[1], mix[1]]];
            vec![(lifted, vec![LIFT; 3]), (lowered, row(2)), (vec![row(2)], row(1))]
        });
        let (pair, [least, most]) = (layers.each_ref().map(network), &extremes(&layers));
        let image = [0.3, -0.7];
        assert!(Trace::new(&pair[0], &image).error(pair[0].output()) > 1e-3);
        let outcome = audit(&pair, &image, &around(&[0.0; 2], 0..2, 1.0), &settings(Method::Auto, 1e-6));
        let (below, above) = (least - exactly(outcome.proved[0].low), exactly(outcome.proved[0].high) - most);
        assert!(!below.is_negative() && !above.is_negative(), "{seed} is unsound");
        assert!(exactly(outcome.witnessed_discrepancy) <= least.abs().max(most.abs()), "{seed} has a false witness");
        assert_eq!(outcome.stopped, Stopped::Tolerance, "{seed}: {outcome:?}");
    }
}

#[test]
fn tiny_pairs_match_exact_rational_arithmetic() {
    for seed in 0..8 {
        let mut random = graphs::random(seed);
        let layers = [&[2, 3, 1][..], &[2, 2, 2, 1]].map(|widths| -> Layers {
            let mut row = |len: usize| (0..len).map(|_| random.random_range(-1.0..1.0)).collect::<Vec<f32>>();
            widths.windows(2).map(|pair| ((0..pair[1]).map(|_| row(pair[0])).collect(), row(pair[1]))).collect()
        });
        let (pair, [least, most]) = (layers.each_ref().map(network), &extremes(&layers));
        for method in [Method::Star, Method::Auto, Method::Affine, Method::Separated, Method::Interval, Method::Milp] {
            let outcome = audit(&pair, &[0.0; 2], &around(&[0.0; 2], 0..2, 1.0), &settings(method, 1e-6));
            let (below, above) = (least - exactly(outcome.proved[0].low), exactly(outcome.proved[0].high) - most);
            assert!(!below.is_negative() && !above.is_negative(), "{seed} {method} is unsound");
            let largest = least.abs().max(most.abs());
            assert!(exactly(outcome.witnessed_discrepancy) <= largest, "{seed} {method} has a false witness");
            match method {
                Method::Star => assert!(below.max(above) < exactly(1e-9), "{seed} is not exact"),
                Method::Auto => assert!(below.max(above) < exactly(1e-6), "{seed} is not closed"),
                Method::Milp => {
                    assert!((exactly(outcome.unchecked_bound.unwrap()) - largest).abs() < exactly(1e-5), "{seed}")
                }
                _ => {}
            }
        }
    }
}
