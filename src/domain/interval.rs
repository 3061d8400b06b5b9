//! Interval arithmetic. It carries every operator, so it is also the bound of last resort.

use super::{Budget, Halt};
use crate::{
    eval::{SAFE_CODE, hot_pairs},
    graph::{Filter, Graph, IntConv, Node, NodeId, Op, Pairing, Scale, Shape},
    numeric::{
        Interval,
        rounding::{gamma, inflate},
        vectorised,
    },
};

/// Ranges that hold the outputs, for inputs within these ranges in channel, row, column order.
pub fn bound(graph: &Graph, input: &[Interval], budget: Budget) -> Result<Vec<Interval>, Halt> {
    Ok(bound_until(graph, input, budget, |_, _| false)?.1)
}

/// The first node whose ranges meet a condition, or else the output, with its ranges.
pub fn bound_until(
    graph: &Graph,
    input: &[Interval],
    budget: Budget,
    is_sought: impl Fn(&Node, &[Interval]) -> bool,
) -> Result<(NodeId, Vec<Interval>), Halt> {
    let (mut layers, last_readers) = (vec![graph.input_shape().stored(input.iter().copied())], graph.last_readers());
    for (id, node) in graph.nodes().iter().enumerate().skip(1) {
        budget.check_time()?;
        let inputs = [&layers[node.inputs[0]][..], &layers[node.inputs[node.inputs.len() - 1]]];
        let ranges = apply(node, graph.shape_before(node), inputs);
        if is_sought(node, &ranges) {
            return Ok((id, ranges));
        }
        node.inputs.iter().filter(|&&input| last_readers[input] == id).for_each(|&input| layers[input] = Vec::new());
        layers.push(ranges);
    }
    Ok((graph.output(), layers.pop().unwrap_or_default()))
}

/// One node's ranges. An operator of one input ignores the second.
pub fn apply(node: &Node, shape: Shape, [first, second]: [&[Interval]; 2]) -> Vec<Interval> {
    let output = node.shape;
    let each = |function: &dyn Fn(Interval) -> Interval| first.iter().map(|&x| function(x)).collect();
    let rising = |function: &dyn Fn(f64) -> f64| each(&|x| Interval::new(function(x.low), function(x.high)));
    let pooled = |function: &dyn Fn(usize, &[Interval]) -> Interval| {
        let window = node.op.window().expect("a pool has a window");
        let value = |(pixel, channel): (usize, usize)| {
            let cells: Vec<_> = window
                .reads(shape, output, pixel)
                .map(|(_, source)| first[source * shape.channels + channel])
                .collect();
            function(pixel, &cells)
        };
        ndarray::indices((output.pixels(), output.channels)).into_iter().map(value).collect()
    };
    match &node.op {
        Op::Input => first.into(),
        Op::Conv(conv) => scaled(&conv.scale, &convolve(&conv.filter, &[], [shape, output], first)),
        Op::Scale(scale) => scaled(scale, first),
        Op::Activation(activation) => each(&|x| activation.range(x)),
        Op::MaxPool(_) => {
            pooled(&|_, cells| cells.iter().fold(cells[0], |a, b| Interval::new(a.low.max(b.low), a.high.max(b.high))))
        }
        Op::AvgPool { window, count_padding } => pooled(&|pixel, cells| {
            let sum = cells.iter().fold(Interval::point(0.0), |sum, &cell| sum + cell);
            let divisor = window.divisor(shape, output, pixel, *count_padding) as f64;
            Interval::new((sum.low / divisor).next_down(), (sum.high / divisor).next_up())
        }),
        Op::Add => first.iter().zip(second).map(|(&a, &b)| a + b).collect(),
        Op::Multiply => first.iter().zip(second.iter().cycle()).map(|(&a, &b)| a * b).collect(),
        Op::Concat => {
            let pixels = first.chunks(shape.channels).zip(second.chunks(output.channels - shape.channels));
            pixels.flat_map(|(first, second)| first.iter().chain(second)).copied().collect()
        }
        Op::Gather { sources, .. } => {
            sources.iter().map(|source| source.map_or(Interval::point(0.0), |source| first[source as usize])).collect()
        }
        Op::Softmax => softmax(first),
        Op::Quantize(quantizer) => rising(&|x| quantizer.code(x as f32).into()),
        Op::Dequantize(quantizer) => rising(&|code| quantizer.value(code.clamp(-1e6, 1e6) as i32).into()),
        Op::IntConv(conv) => convolve_codes(conv, [shape, output], first),
        Op::IntPool(pool) => pooled(&|pixel, cells| {
            let divisor = pool.window.divisor(shape, output, pixel, pool.count_padding);
            let end =
                |end: fn(&Interval) -> f64| pool.average(cells.iter().map(|cell| end(cell) as i32), divisor).into();
            Interval::new(end(|cell| cell.low), end(|cell| cell.high))
        }),
        Op::Table(table) if table.arity() == 1 => each(&|x| {
            let codes = x.low.max(-128.0) as i32..=x.high.min(255.0) as i32;
            codes.fold(Interval::EMPTY, |range, code| range.hull(Interval::point(table.get(code.into(), 0.0))))
        }),
        Op::Table(table) => first
            .iter()
            .zip(second.iter().cycle())
            .map(|(a, b)| {
                let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
                corners.into_iter().fold(Interval::EMPTY, |range, (a, b)| range.hull(Interval::point(table.get(a, b))))
            })
            .collect(),
    }
}

/// Ranges of the probabilities, given ranges of the logits.
pub fn softmax(logits: &[Interval]) -> Vec<Interval> {
    let probability = |(class, &own): (usize, &Interval)| {
        let others = logits.iter().enumerate().filter(|&(other, _)| other != class).map(|(_, &other)| other - own);
        let (least, most) =
            others.fold((1.0, 1.0), |(least, most), excess| (least + excess.low.exp(), most + excess.high.exp()));
        // Each power is within 16 roundings, and there is one for each addition, the reciprocal and the excess.
        Interval::new(1.0 / most, 1.0 / least).widen(gamma(logits.len() + 20)).meet(Interval::new(0.0, 1.0))
    };
    logits.iter().enumerate().map(probability).collect()
}

fn scaled(scale: &Scale, values: &[Interval]) -> Vec<Interval> {
    let entries = scale.factor.iter().zip(&scale.shift).cycle();
    let apply = |(&x, (&factor, &shift)): (&Interval, (&f64, &f64))| {
        let product = x.times(factor);
        (product + Interval::point(shift)).widen(inflate(scale.factor_error * product.magnitude() + scale.shift_error))
    };
    values.iter().zip(entries).map(apply).collect()
}

/// The convolution without its scale. `zeros`, if given, is taken from each output channel's weights.
pub fn convolve<T: Copy + Default + Into<f64>>(
    filter: &Filter<T>,
    zeros: &[i32],
    [input, output]: [Shape; 2],
    values: &[Interval],
) -> Vec<Interval> {
    // A term meets an addition for each weight, its product, the zero point, and two roundings of its ball.
    let share = gamma(filter.depth() * filter.window.taps() + 4);
    // Widening each input by its share of the rounding error makes the sums below rigorous.
    let balls: Vec<_> = values.iter().map(|x| (x.middle(), x.radius() + 2.0 * share * x.magnitude())).collect();
    let zeros: Vec<f64> =
        (0..filter.outputs).map(|channel| zeros.get(channel).map_or(0.0, |&zero| zero.into())).collect();
    let mut out = Vec::with_capacity(output.len());
    for pixel in 0..output.pixels() {
        let (mut middles, mut radii) = (vec![0.0; filter.outputs], vec![0.0; filter.outputs]);
        for (tap, source) in filter.window.reads(input, output, pixel) {
            add_balls(
                filter,
                tap,
                &zeros,
                &balls[source * input.channels..][..input.channels],
                &mut middles,
                &mut radii,
            );
        }
        out.extend(
            middles
                .into_iter()
                .zip(radii)
                .map(|(middle, radius)| Interval::point(middle).widen(radius * (1.0 + share) + f64::MIN_POSITIVE)),
        );
    }
    out
}

vectorised!(
    fn add_balls<T: Copy + Default + Into<f64>>(
        filter: &Filter<T>,
        tap: usize,
        zeros: &[f64],
        balls: &[(f64, f64)],
        middles: &mut [f64],
        radii: &mut [f64],
    ) {
        for (channel, &(middle, radius)) in balls.iter().enumerate().filter(|&(_, &ball)| ball != (0.0, 0.0)) {
            let (first, weights) = filter.row(tap, channel);
            for (((sum, spread), &weight), zero) in
                middles[first..].iter_mut().zip(&mut radii[first..]).zip(weights).zip(&zeros[first..])
            {
                let weight = weight.into() - zero;
                (*sum, *spread) = (*sum + weight * middle, *spread + weight.abs() * radius);
            }
        }
    }
);

fn convolve_codes(conv: &IntConv, [input, output]: [Shape; 2], codes: &[Interval]) -> Vec<Interval> {
    let centred: Vec<_> = codes.iter().map(|&code| code - Interval::point(conv.input_zero.into())).collect();
    let mut sums = convolve(&conv.filter, &conv.weight_zero, [input, output], &centred);
    let (saturation, rule, mut out) =
        (Saturation::new(conv, [input, output], codes), &conv.requantize, Vec::with_capacity(sums.len()));
    for (pixel, sums) in sums.chunks_mut(output.channels).enumerate() {
        saturation.widen(pixel, sums);
        let end = |end: fn(&Interval) -> f64| {
            let mut codes = vec![0.0; sums.len()];
            rule.apply(&sums.iter().map(|sum| end(sum) as i32).collect::<Vec<_>>(), &mut codes);
            codes
        };
        let ends = end(|sum| sum.low.ceil()).into_iter().zip(end(|sum| sum.high.floor()));
        out.extend(ends.zip(sums.iter()).zip(&rule.integer_bias).map(|(((low, high), sum), &bias)| {
            let may_wrap = sum.magnitude() + f64::from(bias).abs() > i32::MAX.into();
            if may_wrap { Interval::new(rule.low.into(), rule.high.into()) } else { Interval::new(low, high) }
        }));
    }
    out
}

/// What an engine's 16-bit pairs can lose, for input codes within given ranges.
pub struct Saturation<'a> {
    conv: &'a IntConv,
    shapes: [Shape; 2],
    codes: &'a [Interval],
    highest: Vec<i16>,
    is_hot: Vec<bool>,
}

impl<'a> Saturation<'a> {
    pub fn new(conv: &'a IntConv, shapes: [Shape; 2], codes: &'a [Interval]) -> Self {
        let highest: Vec<i16> = codes.iter().map(|code| code.high as i16).collect();
        let is_hot =
            highest.chunks(shapes[0].channels).map(|pixel| pixel.iter().any(|&code| code > SAFE_CODE)).collect();
        Self { conv, shapes, codes, highest, is_hot }
    }

    /// Widens the whole-number sums of one output pixel.
    pub fn widen(&self, pixel: usize, sums: &mut [Interval]) {
        if self.conv.pairing != Pairing::None {
            let reads = self.conv.filter.window.reads(self.shapes[0], self.shapes[1], pixel);
            hot_pairs(self.conv, reads, &self.highest, &self.is_hot, |first, weights, pair| {
                let pair = pair
                    .map(|(index, padding)| index.map_or(Interval::point(padding.into()), |index| self.codes[index]));
                add_saturation(&mut sums[first..], weights, pair);
            });
        }
    }
}

vectorised!(
    /// Widens each sum by what its pair of products can lose to 16 bits. All of this is exact.
    fn add_saturation(sums: &mut [Interval], weights: [&[i8]; 2], codes: [Interval; 2]) {
        let [(first, first_radius), (second, second_radius)] = codes.map(|code| (code.middle(), code.radius()));
        let loss = |pair: f64| pair.clamp(i16::MIN.into(), i16::MAX.into()) - pair;
        for ((sum, &a), &b) in sums.iter_mut().zip(weights[0]).zip(weights[1]) {
            let (a, b) = (f64::from(a), f64::from(b));
            let (middle, radius) = (a * first + b * second, a.abs() * first_radius + b.abs() * second_radius);
            *sum = Interval {
                low: sum.low.ceil() + loss(middle + radius),
                high: sum.high.floor() + loss(middle - radius),
            };
        }
    }
);
