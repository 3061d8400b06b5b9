//! The loop over a network's nodes.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    conv::Convolution,
    linear::{self, Affine},
    spline::Spline,
};
use crate::{
    domain::{Budget, Halt},
    graph::{Graph, NodeId, Op, ProductSizes},
    heuristics,
    numeric::{
        multiword::{Precision, reciprocal},
        rounding::{inflate, length},
    },
};

/// One spline for each pixel.
type Layer = Vec<Spline>;

pub struct Pass<'a> {
    pub graph: &'a Graph,
    /// One for each node.
    pub precisions: &'a [Precision],
    pub budget: Budget<'a>,
}

impl Pass<'_> {
    /// Returns the outputs, and a bound on their Euclidean distance from the true ones.
    pub fn run(&self, mut input: Layer) -> Result<(Spline, f64), Halt> {
        let (graph, last_readers) = (self.graph, self.graph.last_readers());
        let (mut errors, mut layers) = (vec![take_error(&mut input)], vec![input]);
        // Of each error, what was made inside the block that the node may be part of.
        let mut inner_errors = errors.clone();
        for (id, node) in graph.nodes().iter().enumerate().skip(1) {
            let sizes = || {
                let [first, second] = [0, 1].map(|side| layers[node.inputs[side]].iter().flat_map(Spline::magnitudes));
                ProductSizes::new(first, second)
            };
            let carried = graph.carry(node, |input| errors[input], sizes);
            let by_block = |gains: &[(NodeId, f64)]| {
                let inner = graph.lipschitz(node).constant * inner_errors[node.inputs[0]];
                inner + gains.iter().map(|&(read, gain)| gain * errors[read]).sum::<f64>()
            };
            let carried = graph.block_gains(node).map_or(carried, |gains| carried.min(by_block(gains)));
            let inner = graph.carry(
                node,
                |input| if graph.shares_block(node, input) { inner_errors[input] } else { 0.0 },
                sizes,
            );
            let held = AtomicUsize::new(layers.iter().flatten().map(Spline::numbers).sum());
            let is_spent = last_readers[node.inputs[0]] == id && !node.inputs[1..].contains(&node.inputs[0]);
            let spent = is_spent.then(|| std::mem::take(&mut layers[node.inputs[0]]));
            let first = spent.map_or(Cow::Borrowed(&layers[node.inputs[0]][..]), Cow::Owned);
            let step = Step { pass: self, id, held };
            let mut layer = step.apply(first, &layers[node.inputs[node.inputs.len() - 1]])?;
            if layer.iter().any(|spline| spline.sections().count() > heuristics::multiword::MOST_KNOTS) {
                return Err(Halt::Crowded);
            }
            let local = take_error(&mut layer);
            errors.push(inflate(carried + local));
            inner_errors.push(inflate(inner + local));
            node.inputs
                .iter()
                .filter(|&&input| last_readers[input] == id)
                .for_each(|&input| layers[input] = Vec::new());
            layers.push(layer);
        }
        let (outputs, error) = (layers.pop().and_then(|mut layer| layer.pop()), errors[graph.output()]);
        outputs.filter(|_| error.is_finite()).map(|outputs| (outputs, error)).ok_or(Halt::Overflow)
    }
}

/// Bounds the Euclidean length of a layer's local error. From here on, its numbers count as exact.
fn take_error(layer: &mut Layer) -> f64 {
    let errors = layer.iter_mut().map(|spline| std::mem::take(spline.error()) * (spline.channels() as f64).sqrt());
    length(&errors.collect::<Vec<_>>())
}

/// One node of a pass.
struct Step<'a> {
    pass: &'a Pass<'a>,
    id: NodeId,
    /// The numbers that are in memory.
    held: AtomicUsize,
}

impl Step<'_> {
    /// `second` means nothing unless the node has two inputs.
    fn apply(&self, first: Cow<[Spline]>, second: &[Spline]) -> Result<Layer, Halt> {
        let (id, precision, node) = (self.id, self.pass.precisions[self.id], &self.pass.graph.nodes()[self.id]);
        let [from, to] = [self.pass.graph.shape_before(node), node.shape];
        let affine = || Affine::of(node, precision).expect("the node has a scale");
        match &node.op {
            Op::Conv(conv) => {
                let (sliced, affine) = (node.sliced_filter().ok_or(Halt::Unsupported)?, affine());
                let precision = precision.finer(conv.scale.largest_factor());
                let convolution =
                    Convolution { filter: &conv.filter, sliced, shapes: [from, to], input: &first, precision };
                let runs = self.share(convolution.runs(), |pixels| {
                    convolution.run(pixels).into_iter().map(|sums| self.keep(affine.apply(sums, 0))).collect()
                });
                Ok(runs?.into_iter().flat_map(|run: Layer| run).collect())
            }
            Op::Scale(_) => {
                let affine = affine();
                self.replace(first, |pixel, spline| Ok(affine.apply(spline.into_owned(), pixel)))
            }
            &Op::Activation(activation) => {
                self.replace(first, |_, spline| spline.into_owned().activated(activation, id, precision))
            }
            Op::Add => self.replace(first, |pixel, spline| Ok(spline.plus(&second[pixel], precision))),
            Op::Multiply => {
                self.replace(first, |pixel, spline| Ok(spline.times(&second[pixel % second.len()], precision)))
            }
            Op::Concat => self.replace(first, |pixel, spline| Ok(linear::concat([&spline, &second[pixel]], precision))),
            Op::MaxPool(window) => self.make(|pixel| {
                let mut cells = window.reads(from, to, pixel).map(|(_, source)| &first[source]);
                let start = cells.next().expect("a pool's window holds a pixel").clone();
                cells.fold(start, |largest, cell| largest.max(cell, id, precision))
            }),
            Op::AvgPool { window, count_padding } => self.make(|pixel| {
                let cells = window.reads(from, to, pixel).map(|(_, source)| &first[source]);
                linear::mean(
                    cells,
                    to.channels,
                    &reciprocal(window.divisor(from, to, pixel, *count_padding)),
                    precision,
                )
            }),
            Op::Gather { sources, .. } => {
                self.make(|pixel| linear::gather(&sources[pixel * to.channels..][..to.channels], &first, precision))
            }
            Op::Input
            | Op::Softmax
            | Op::Quantize(_)
            | Op::Dequantize(_)
            | Op::IntConv(_)
            | Op::IntPool(_)
            | Op::Table(_) => Err(Halt::Unsupported),
        }
    }

    fn share<T: Send, U: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<U, Halt> + Sync,
    ) -> Result<Vec<U>, Halt> {
        let budget = self.pass.budget;
        let checked = |item| budget.check_numbers(self.held.load(Relaxed)).and_then(|()| work(item));
        budget.map(items, self.held.load(Relaxed), checked)?.into_iter().collect()
    }

    fn keep(&self, spline: Spline) -> Result<Spline, Halt> {
        self.pass.budget.check_numbers(self.held.fetch_add(spline.numbers(), Relaxed)).map(|()| spline)
    }

    /// Makes each pixel of the node.
    fn make(&self, pixel: impl Fn(usize) -> Spline + Sync) -> Result<Layer, Halt> {
        self.share(0..self.pass.graph.nodes()[self.id].shape.pixels(), |index| self.keep(pixel(index)))
    }

    /// Makes each pixel from the same one of an input, and frees that at once if it is spent.
    fn replace(
        &self,
        input: Cow<[Spline]>,
        work: impl Fn(usize, Cow<Spline>) -> Result<Spline, Halt> + Sync,
    ) -> Result<Layer, Halt> {
        match input {
            Cow::Borrowed(input) => {
                self.share(input.iter().enumerate(), |(pixel, spline)| self.keep(work(pixel, Cow::Borrowed(spline))?))
            }
            Cow::Owned(input) => self.share(input.into_iter().enumerate(), |(pixel, spline)| {
                self.held.fetch_sub(spline.numbers(), Relaxed);
                self.keep(work(pixel, Cow::Owned(spline))?)
            }),
        }
    }
}
