//! Seeded random networks, each with a variant that is near it.

use auditor::{
    analysis::{Region, Witness},
    graph::{
        Activation, Builder, CodeTable, Conv, Filter, Graph, IntConv, IntPool, NodeId, Op, Pairing, PoolRule,
        Quantizer, Requantize, Rescale, Rounding, Scale, Shape, Window,
    },
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

pub const INPUT: Shape = Shape::new(2, 5, 5);
pub const CLASSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Only what exact splitting can carry.
    Piecewise,
    Smooth,
    /// Quantizers between real layers.
    Simulated,
    /// Integer kernels from the input on.
    Integer,
}

pub fn random(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn image(random: &mut ChaCha8Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// A point of the region, often on its boundary.
pub fn point(random: &mut ChaCha8Rng, image: &[f32], region: &Region) -> Vec<f32> {
    let mut witness = Witness::default();
    for axis in &region.axes {
        let target = axis.range.low + random.random_range(-0.3f64..1.3).clamp(1e-5, 1.0 - 1e-5) * axis.range.width();
        let value = axis.levels.as_ref().map_or(target as f32, |levels| *levels.choose(random).unwrap());
        match axis.index() {
            None => witness.coordinates.push(target),
            Some(index) if axis.range.contains(value.into()) => {
                witness.indices.push(index);
                witness.values.push(value);
            }
            Some(_) => {}
        }
    }
    region.witness_input(image, &witness)
}

/// Builds one network. Two makers with one seed choose the same layers, and `noise` moves the weights.
pub struct Maker {
    pub builder: Builder,
    pub last: NodeId,
    random: ChaCha8Rng,
    noise: (ChaCha8Rng, f32),
}

impl Maker {
    pub fn new(input: Shape, seed: u64, noise: f32) -> Self {
        Self {
            builder: Builder::new(input).unwrap(),
            last: Builder::INPUT,
            random: random(seed),
            noise: (random(!seed), noise),
        }
    }

    pub fn push(&mut self, op: Op) -> &mut Self {
        self.last = self.builder.push("layer", op, &[self.last]).unwrap();
        self
    }

    pub fn relu(&mut self) -> &mut Self {
        self.push(Op::Activation(Activation::RELU))
    }

    pub fn finish(&mut self) -> Graph {
        std::mem::replace(&mut self.builder, Builder::new(INPUT).unwrap()).finish(self.last).unwrap()
    }

    fn shape(&self) -> Shape {
        self.builder.shape(self.last)
    }

    fn numbers(&mut self, count: usize, size: f32) -> Vec<f32> {
        let (noise, share) = &mut self.noise;
        (0..count)
            .map(|_| size * (self.random.random_range(-1.0..1.0) + *share * noise.random_range(-1.0f32..1.0)))
            .collect()
    }

    pub fn conv(&mut self, window: Window, groups: usize, outputs: usize) -> &mut Self {
        let fan_in = window.taps() * self.shape().channels / groups;
        let (weights, bias) =
            (self.numbers(fan_in * outputs, (4.0 / fan_in as f32).sqrt()), self.numbers(outputs, 0.3));
        self.push(Op::Conv(Conv::new(Filter::new(window, groups, outputs, &weights).unwrap(), Some(&bias))))
    }

    pub fn dense(&mut self, outputs: usize) -> &mut Self {
        self.conv(Window::covering(self.shape()), 1, outputs)
    }

    /// A dense layer with these rows of weights.
    pub fn given(&mut self, rows: &[Vec<f32>], bias: &[f32]) -> &mut Self {
        let filter = Filter::new(Window::covering(self.shape()), 1, rows.len(), &rows.concat()).unwrap();
        self.push(Op::Conv(Conv::new(filter, Some(bias))))
    }

    fn window(&mut self, is_pool: bool) -> Window {
        let mut axis = || (self.random.random_range(2..=3), self.random.random_range(1..=2));
        let (rows, columns) = (axis(), axis());
        let window = Window { stride: [rows.1, columns.1], ..Window::sliding([rows.0, columns.0]) }.padded([1, 1]);
        match self.random.random_bool(0.3) {
            true if is_pool => Window { ceil: true, ..window },
            true => Window { dilation: [2, 1], ..window }.padded([2, 1]),
            false => window,
        }
    }

    fn quantizer(&mut self, scale: f32) -> Quantizer {
        let rounding = *[Rounding::Divide, Rounding::Reciprocal].choose(&mut self.random).unwrap();
        Quantizer { scale, zero: self.random.random_range(100..150), low: 0, high: 255, rounding }
    }

    fn activation(&mut self, family: Family) -> &mut Self {
        let piecewise = [
            Activation::RELU,
            Activation::RELU,
            Activation::LeakyRelu(0.1),
            Activation::LeakyRelu(-0.5),
            Activation::Clip { low: 0.0, high: 0.6 },
            Activation::Clip { low: -0.3, high: 0.4 },
            Activation::Clip { low: f64::NEG_INFINITY, high: 0.2 },
            Activation::HardSigmoid,
        ];
        let smooth = [
            Activation::Tanh,
            Activation::Sigmoid,
            Activation::RELU,
            Activation::HardSwish,
            Activation::Silu,
            Activation::Gelu,
            Activation::GeluTanh,
        ];
        let activation =
            *if family == Family::Smooth { &smooth[..] } else { &piecewise }.choose(&mut self.random).unwrap();
        if matches!(activation, Activation::HardSigmoid | Activation::HardSwish) {
            // Their knees lie at ±3.
            let channels = self.shape().channels;
            self.push(Op::Scale(Scale::exact(vec![4.0; channels], vec![0.0; channels])));
        }
        self.push(Op::Activation(activation))
    }

    /// Joins the last node to an earlier one, which is the first input.
    pub fn join(&mut self, op: Op, first: NodeId) -> &mut Self {
        self.last = self.builder.push("join", op, &[first, self.last]).unwrap();
        self
    }

    fn real_layer(&mut self, family: Family) {
        let (shape, source) = (self.shape(), self.last);
        match self.random.random_range(0..if family == Family::Smooth { 12 } else { 9 }) {
            0 => {
                _ = self.conv(Window::sliding([3, 3]).padded([1, 1]), shape.channels, shape.channels).activation(family)
            }
            1 => {
                let window = self.window(true);
                self.push(Op::MaxPool(window));
            }
            2 => {
                let op = Op::AvgPool { window: self.window(true), count_padding: self.random.random() };
                self.push(op);
            }
            3 => {
                let [weight, bias, mean] = [(); 3].map(|()| self.numbers(shape.channels, 1.0));
                self.push(Op::Scale(Scale::batch_norm(&weight, &bias, &mean, &vec![0.7; shape.channels], 1e-5)));
            }
            4 => {
                self.conv(Window::sliding([1, 1]), 1, shape.channels).activation(family);
                self.last = self.builder.push("sum", Op::Add, &[self.last, source]).unwrap();
            }
            5 => {
                let source = |_| self.random.random_bool(0.9).then(|| self.random.random_range(0..shape.len() as u32));
                let sources = (0..shape.len()).map(source).collect();
                self.push(Op::Gather { sources, shape });
            }
            8 => _ = self.conv(Window::sliding([1, 1]), 1, 1).activation(family).join(Op::Concat, source),
            9 => _ = self.conv(Window::sliding([1, 1]), 1, shape.channels).join(Op::Multiply, source),
            10 | 11 => {
                self.push(Op::AvgPool { window: Window::covering(shape), count_padding: false });
                self.dense(shape.channels).activation(family).join(Op::Multiply, source);
            }
            _ => {
                let window = self.window(false);
                self.conv(window, 1, 4).activation(family);
            }
        }
        if family == Family::Simulated {
            let scale = *[0.03, 0.0625, 0.004].choose(&mut self.random).unwrap();
            let quantizer = self.quantizer(scale);
            self.push(Op::Quantize(quantizer)).push(Op::Dequantize(quantizer));
        }
    }

    fn integer_conv(&mut self, window: Window, outputs: usize, input: Quantizer) -> Quantizer {
        let fan_in = window.taps() * self.shape().channels;
        let weights: Vec<i8> = self.numbers(fan_in * outputs, 127.0).into_iter().map(|weight| weight as i8).collect();
        let output = self.quantizer(0.02);
        let requantize = Requantize {
            integer_bias: (0..outputs).map(|_| self.random.random_range(-99..99)).collect(),
            gain: vec![1.0; outputs],
            bias: self.numbers(outputs, 500.0),
            bias_gain: 1.0,
            multiplier: vec![0.01 / (fan_in as f32).sqrt(); outputs],
            zero_inside: 0.0,
            zero_after: output.zero as f32,
            low: if self.random.random() { output.zero as f32 } else { 0.0 },
            high: 255.0,
            rescale: Rescale::Float32,
        };
        let pairing = *[Pairing::None, Pairing::Flattened, Pairing::WithinTap].choose(&mut self.random).unwrap();
        let (filter, weight_zero) =
            (Filter::new(window, 1, outputs, &weights).unwrap(), vec![self.random.random_range(0..2) * 3; outputs]);
        self.push(Op::IntConv(IntConv { filter, weight_zero, input_zero: input.zero, pairing, requantize, output }));
        output
    }

    fn integer_layers(&mut self) {
        let mut codes = self.quantizer(0.02);
        self.push(Op::Quantize(codes));
        let window = self.window(false);
        codes = self.integer_conv(window, 3, codes);
        let (window, source) = (self.window(true), self.last);
        match self.random.random_range(0..8) {
            0 => {
                let rule = *[PoolRule::RoundThenShift, PoolRule::FloatSum].choose(&mut self.random).unwrap();
                self.push(Op::IntPool(IntPool { window, count_padding: false, rule, input: codes, output: codes }));
            }
            1 => {
                self.push(Op::Table(CodeTable::unary(0, codes, |code| (code - 90).abs())));
                let sum = Op::Table(CodeTable::binary(0, codes, |a, b| (a + b) / 2));
                self.last = self.builder.push("sum", sum, &[self.last, source]).unwrap();
            }
            2 | 3 => _ = self.push(Op::MaxPool(window)),
            6 => _ = self.push(Op::Activation(Activation::Clip { low: 110.0, high: 140.0 })).join(Op::Concat, source),
            7 => {
                self.push(Op::MaxPool(Window::covering(self.shape())));
                self.join(Op::Table(CodeTable::binary(0, codes, |a, b| a * b / 255)), source);
            }
            _ => codes = self.integer_conv(Window::sliding([3, 3]).padded([1, 1]), 3, codes),
        }
        codes = self.integer_conv(Window::covering(self.shape()), CLASSES, codes);
        self.push(Op::Dequantize(codes));
    }
}

pub fn network(family: Family, seed: u64, noise: f32) -> Graph {
    let mut maker = Maker::new(INPUT, seed, noise);
    if family == Family::Integer {
        maker.integer_layers();
        return maker.finish();
    }
    (0..3).for_each(|_| maker.real_layer(family));
    if family == Family::Smooth && seed.is_multiple_of(3) {
        maker.dense(4).push(Op::Softmax);
    }
    maker.dense(CLASSES).finish()
}

/// A network less a copy of itself that rounds otherwise, times `gain`. So it is zero, and any error shows.
pub fn cancelling(family: Family, seed: u64, gain: f64) -> Graph {
    let mut maker = Maker::new(INPUT, seed, 0.0);
    let times = |factor: f64, count: usize| Op::Scale(Scale::exact(vec![factor; count], vec![0.0; count]));
    let [first, _] = [(1.0, gain), (7.0, -gain)].map(|(detour, gain)| {
        (maker.last, maker.random) = (Builder::INPUT, random(seed));
        maker.push(times(detour, INPUT.channels)).push(Op::Scale(Scale::dividing(&[detour; INPUT.channels])));
        (0..3).for_each(|_| maker.real_layer(family));
        maker.dense(CLASSES).push(times(gain, CLASSES)).last
    });
    maker.join(Op::Add, first).finish()
}

/// By turns the variant is unrelated, near, or very near; an integer one may face a real original.
pub fn pair(family: Family, seed: u64) -> [Graph; 2] {
    match seed % 4 {
        0 if family == Family::Integer => [network(family, seed, 0.0), network(Family::Piecewise, seed, 0.0)],
        1 if family == Family::Integer => [network(Family::Piecewise, seed, 0.0), network(family, seed, 0.0)],
        0 => [network(family, seed, 0.0), network(family, seed + 1000, 0.0)],
        3 if family != Family::Integer => [network(family, seed, 0.0), network(family, seed, 1e-4)],
        _ => [network(family, seed, 0.0), network(family, seed, 0.1)],
    }
}
