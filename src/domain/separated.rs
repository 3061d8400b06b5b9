//! Separated bounds (Szász and Bánhelyi, 2024): a lower and an upper linear function of the inputs for each neuron.
//!
//! They are kept as their mean and half their distance, so a convolution is two plain products.
//! Before each operator, the half distance grows by all that the operator can round away.

use super::{
    Budget, Halt,
    forward::{Aids, FreeInputs, LayerForms, PixelForms, convolve, layer::numbers_in},
    interval,
    skeleton::{Curve, Form, Skeleton},
};
use crate::{
    domain::forward::layer,
    graph::{Activation, Graph, Node, Op, Scale, Shape},
    numeric::{
        Interval,
        rounding::{gamma, inflate},
    },
};

/// Beyond its sums, an operator rounds the mean and the half distance at most four times each: two
/// factors, their sum and a shift. Reading the bounds takes as many again.
const OPERATOR_ROUNDINGS: usize = 16;

/// Every pixel has forms in both.
#[derive(Clone, Default)]
struct Band {
    mean: LayerForms,
    half: LayerForms,
}

/// For each output, forms below and above it. `inputs` gives the ranges of the free inputs, and has no units.
pub fn bound(
    graph: &Graph,
    image: &[f32],
    free: &FreeInputs,
    inputs: &Skeleton,
    budget: Budget,
) -> Result<Vec<[Form; 2]>, Halt> {
    let (shape, ranges) = (graph.input_shape(), &inputs.ranges[..]);
    let pixels = shape.stored(image.iter().map(|&value| Interval::point(value.into())));
    let mut input = Band::constant(&pixels, shape);
    input.mean = layer::add(&input.mean, &free.forms(shape), shape.channels);
    if free.clip.is_some() {
        input.pad(gamma(OPERATOR_ROUNDINGS), ranges);
        let valid = |pixel: usize, channel: usize| free.valid(channel * shape.pixels() + pixel, shape.len());
        input = input.activated(
            |pixel, channel| Activation::Clip { low: valid(pixel, channel).low, high: valid(pixel, channel).high },
            ranges,
        );
    }
    let (nodes, mut layers) = (graph.nodes(), vec![input]);
    for (id, node) in nodes.iter().enumerate().skip(1) {
        budget.check_time()?;
        let held: usize = layers.iter().map(|band| numbers_in(&band.mean) + numbers_in(&band.half)).sum();
        budget.check_numbers(4 * held)?;
        let inputs = node.inputs.iter().map(|&input| layers[input].clone()).collect();
        layers.push(apply(node, graph.shape_before(node), inputs, ranges, budget.less(24 * held))?);
        for &input in
            node.inputs.iter().filter(|input| !nodes[id + 1..].iter().any(|later| later.inputs.contains(input)))
        {
            layers[input] = Band::default();
        }
    }
    let Band { mean, half } = layers.pop().unwrap_or_default();
    let outputs = |layer: LayerForms| {
        layer[0].as_ref().map(|forms| forms.forms(&vec![0.0; graph.output_count()], ranges)).unwrap_or_default()
    };
    let ends =
        |(mean, half): (Form, Form)| [-1.0, 1.0].map(|sign| Form::combine(&[(1.0, &mean), (sign, &half)], ranges));
    Ok(outputs(mean).into_iter().zip(outputs(half)).map(ends).collect())
}

fn apply(node: &Node, shape: Shape, mut inputs: Vec<Band>, ranges: &[Interval], budget: Budget) -> Result<Band, Halt> {
    let (shapes, channels) = ([shape, node.shape], node.shape.channels);
    let share = match &node.op {
        Op::Conv(conv) => conv.relative_error(usize::MAX),
        Op::Scale(scale) => scale.factor_error,
        Op::AvgPool { window, .. } => gamma(window.taps()),
        Op::Input | Op::Activation(_) | Op::MaxPool(_) | Op::Add | Op::Gather { .. } | Op::Softmax => 0.0,
        Op::Multiply
        | Op::Concat
        | Op::Quantize(_)
        | Op::Dequantize(_)
        | Op::IntConv(_)
        | Op::IntPool(_)
        | Op::Table(_) => 0.0,
    };
    // The mean and the half distance each err by that share.
    inputs.iter_mut().for_each(|band| band.pad(2.0 * share + gamma(OPERATOR_ROUNDINGS), ranges));
    let band = inputs.swap_remove(0);
    Ok(match &node.op {
        Op::Conv(conv) => {
            let mean = convolve(
                &conv.filter,
                Aids { placement: node.placement(), screen: None },
                shapes,
                band.mean,
                ranges,
                budget,
            )?
            .0;
            let half = convolve(&conv.filter.map(f32::abs), Aids::default(), shapes, band.half, ranges, budget)?.0;
            Band { mean, half }.filled(channels).scaled(&conv.scale)
        }
        Op::Scale(scale) => band.scaled(scale),
        Op::Add => Band {
            mean: layer::add(&band.mean, &inputs[0].mean, channels),
            half: layer::add(&band.half, &inputs[0].half, channels),
        },
        Op::Concat => Band {
            mean: layer::concat(shapes, [&band.mean, &inputs[0].mean]),
            half: layer::concat(shapes, [&band.half, &inputs[0].half]),
        },
        Op::Multiply => band.multiplied(&inputs[0], ranges),
        &Op::AvgPool { window, count_padding } => {
            let [mean, half] =
                [band.mean, band.half].map(|layer| layer::average(window, count_padding, shapes, &layer));
            Band { mean, half }
        }
        Op::Gather { sources, .. } => band.gathered(sources, shapes, budget)?,
        &Op::Activation(activation) => band.activated(|_, _| activation, ranges),
        Op::MaxPool(window) => {
            // A cell that always wins keeps its functions. Any other window keeps only its range.
            let bounds = band.bounds(ranges);
            let mut pooled = interval::apply(node, shape, [&bounds, &bounds]);
            let winner = |(pixel, channel): (usize, usize)| {
                let cells = || window.reads(shape, node.shape, pixel).map(|(_, source)| source * channels + channel);
                cells()
                    .find(|&cell| cells().all(|other| other == cell || bounds[other].high <= bounds[cell].low))
                    .map(|cell| cell as u32)
            };
            let winners: Vec<_> = ndarray::indices((node.shape.pixels(), channels)).into_iter().map(winner).collect();
            pooled
                .iter_mut()
                .zip(&winners)
                .filter(|(_, winner)| winner.is_some())
                .for_each(|(range, _)| *range = Interval::point(0.0));
            let (kept, rest) = (band.gathered(&winners, shapes, budget)?, Band::constant(&pooled, node.shape));
            Band {
                mean: layer::add(&kept.mean, &rest.mean, channels),
                half: layer::add(&kept.half, &rest.half, channels),
            }
        }
        Op::Input
        | Op::Softmax
        | Op::Quantize(_)
        | Op::Dequantize(_)
        | Op::IntConv(_)
        | Op::IntPool(_)
        | Op::Table(_) => {
            // Codes are whole, so the padding can come off again.
            let takes_codes = !matches!(node.op, Op::Softmax | Op::Quantize(_));
            let bounds = |band: &Band| -> Vec<_> {
                let whole = |range: Interval| Interval::new(range.low.ceil().max(-1e6), range.high.floor().min(1e6));
                band.bounds(ranges).into_iter().map(|range| if takes_codes { whole(range) } else { range }).collect()
            };
            Band::constant(
                &interval::apply(node, shape, [&bounds(&band), &bounds(inputs.first().unwrap_or(&band))]),
                node.shape,
            )
        }
    })
}

impl Band {
    fn constant(values: &[Interval], shape: Shape) -> Self {
        let layer = |part: fn(Interval) -> f64| {
            let forms =
                |pixel: &[Interval]| Some(PixelForms::constant(pixel.iter().map(|&value| part(value)).collect()));
            values.chunks(shape.channels).map(forms).collect()
        };
        Self { mean: layer(Interval::middle), half: layer(Interval::radius) }
    }

    /// Gives zeros to the pixels that read nothing.
    fn filled(mut self, channels: usize) -> Self {
        self.mean
            .iter_mut()
            .chain(&mut self.half)
            .for_each(|forms| _ = forms.get_or_insert_with(|| PixelForms::zeros(vec![0], channels)));
        self
    }

    fn pixels(&mut self) -> impl Iterator<Item = (&mut PixelForms, &mut PixelForms)> {
        self.mean.iter_mut().flatten().zip(self.half.iter_mut().flatten())
    }

    fn pad(&mut self, share: f64, ranges: &[Interval]) {
        for (mean, half) in self.pixels() {
            let reaches = mean.spread(ranges).reach.into_iter().zip(half.spread(ranges).reach);
            half.constants()
                .iter_mut()
                .zip(reaches)
                .for_each(|(constant, (a, b))| *constant += inflate(share * (a + b)));
        }
    }

    fn bounds(&self, ranges: &[Interval]) -> Vec<Interval> {
        self.mean
            .iter()
            .flatten()
            .zip(self.half.iter().flatten())
            .flat_map(|(mean, half)| pixel_bounds(mean, half, ranges))
            .collect()
    }

    fn gathered(self, sources: &[Option<u32>], shapes: [Shape; 2], budget: Budget) -> Result<Self, Halt> {
        let gather = |layer| layer::gather(sources, shapes, 0..shapes[1].pixels(), layer, budget);
        Ok(Self { mean: gather(&self.mean)?, half: gather(&self.half)? }.filled(shapes[1].channels))
    }

    /// About the middles `a` and `b` of the two ranges, `xy = bx + ay - ab + (x - a)(y - b)`.
    fn multiplied(mut self, other: &Self, ranges: &[Interval]) -> Self {
        let others = other.mean.iter().flatten().zip(other.half.iter().flatten());
        let others: Vec<_> = others.map(|(mean, half)| (mean, half, pixel_bounds(mean, half, ranges))).collect();
        for ((mean, half), (other_mean, other_half, y)) in self.pixels().zip(others.iter().cycle()) {
            let x = pixel_bounds(mean, half, ranges);
            let sum = |first: &PixelForms, second: &PixelForms, factor: fn(f64) -> f64| {
                let [a, b] = [&x, y].map(|bounds| bounds.iter().map(|z| factor(z.middle())).collect::<Vec<_>>());
                PixelForms::combine(&[(first, &b), (second, &a)], x.len())
            };
            (*mean, *half) = (sum(mean, other_mean, |middle| middle), sum(half, other_half, f64::abs));
            for ((mean, half), (x, y)) in mean.constants().iter_mut().zip(half.constants()).zip(x.iter().zip(y)) {
                // The product and the difference round by a share of the product, and again when the bounds are read.
                let product = x.middle() * y.middle();
                (*mean, *half) = (*mean - product, *half + inflate(x.radius() * y.radius() + gamma(8) * product.abs()));
            }
        }
        self
    }

    fn scaled(mut self, scale: &Scale) -> Self {
        for (pixel, (mean, half)) in self.pixels().enumerate() {
            let (factors, shifts) = scale.at(pixel, mean.channels());
            mean.scale(factors);
            half.scale(&factors.iter().map(|factor| factor.abs()).collect::<Vec<_>>());
            for ((mean, half), shift) in mean.constants().iter_mut().zip(half.constants()).zip(shifts) {
                // The sum rounds by a share of the shift, in the mean and again when the bounds are read.
                (*mean, *half) = (*mean + shift, *half + inflate(gamma(4) * shift.abs() + scale.shift_error));
            }
        }
        self
    }

    /// `activation` gives the function of each pixel and channel.
    fn activated(mut self, activation: impl Fn(usize, usize) -> Activation, ranges: &[Interval]) -> Self {
        for (pixel, (mean, half)) in self.pixels().enumerate() {
            let (bounds, channels) = (pixel_bounds(mean, half, ranges), mean.channels());
            let lines: Vec<_> =
                bounds.iter().enumerate().map(|(channel, &z)| Lines::new(activation(pixel, channel), z)).collect();
            // Each new function is a multiple of the old one on its side, or on the other if it falls.
            let factors = |part: fn(f64, f64) -> f64| {
                lines.iter().map(|lines| part(lines.upper.0, lines.lower.0)).collect::<Vec<_>>()
            };
            let mut new_mean = PixelForms::combine(
                &[(mean, &factors(|u, l| (u + l) / 2.0)), (half, &factors(|u, l| (u.abs() - l.abs()) / 2.0))],
                channels,
            );
            let mut new_half = PixelForms::combine(
                &[(mean, &factors(|u, l| (u - l) / 2.0)), (half, &factors(|u, l| (u.abs() + l.abs()) / 2.0))],
                channels,
            );
            for ((mean, half), lines) in new_mean.constants().iter_mut().zip(new_half.constants()).zip(&lines) {
                // Both sums round by a share of the offsets, and again when the bounds are read.
                let offsets = Interval::new(lines.lower.1, lines.upper.1);
                (*mean, *half) =
                    (*mean + offsets.middle(), *half + offsets.radius() + inflate(gamma(8) * offsets.magnitude()));
            }
            (*mean, *half) = (new_mean, new_half);
        }
        // Where the slopes differ, the padding before this operator reaches only one side.
        self.pad(gamma(OPERATOR_ROUNDINGS), ranges);
        self
    }
}

fn pixel_bounds(mean: &PixelForms, half: &PixelForms, ranges: &[Interval]) -> Vec<Interval> {
    let (channels, ones) = (mean.channels(), vec![1.0; mean.channels()]);
    let [lower, upper] = [-1.0, 1.0]
        .map(|sign| PixelForms::combine(&[(mean, &ones), (half, &vec![sign; channels])], channels).spread(ranges));
    (0..channels).map(|channel| Interval::new(lower.range(channel).low, upper.range(channel).high)).collect()
}

/// The slope and intercept of a line below an activation, and of one above it.
struct Lines {
    lower: (f64, f64),
    upper: (f64, f64),
}

impl Lines {
    fn new(activation: Activation, z: Interval) -> Self {
        let parallel =
            |slope: f64, offsets: Interval| Self { lower: (slope, offsets.low), upper: (slope, offsets.high) };
        let along = |curve: Curve| parallel(curve.slope(z), curve.residual(curve.slope(z), z));
        match activation {
            _ if !z.is_finite() => parallel(0.0, activation.range(z)),
            Activation::Sigmoid | Activation::Tanh | Activation::HardSigmoid | Activation::HardSwish => {
                along(Curve::Smooth(activation))
            }
            Activation::Silu | Activation::Gelu | Activation::GeluTanh => along(Curve::Smooth(activation)),
            Activation::Clip { low, high } if low <= z.low && z.high <= high => parallel(1.0, Interval::point(0.0)),
            Activation::Clip { low: 0.0, high } if z.low < 0.0 && 0.0 < z.high && z.high <= high => {
                Self { lower: (0.0, 0.0), ..along(Curve::Relu) }
            }
            Activation::LeakyRelu(_) if z.low >= 0.0 => parallel(1.0, Interval::point(0.0)),
            Activation::LeakyRelu(slope) => {
                let rise = Interval::new(0.0, z.high.max(0.0));
                parallel(slope, rise.times(1.0 - slope).widen(gamma(2) * (1.0 + slope.abs()) * rise.high))
            }
            Activation::Clip { .. } => parallel(0.0, activation.range(z)),
        }
    }
}
