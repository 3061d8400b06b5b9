//! A network along a line of images, as a piecewise linear function of the coordinate.
//!
//! Over a *span* of the line, each neuron's base is its chord between two plain runs, and its
//! deviations are its kinks.

use std::collections::BTreeMap;

use super::{
    deviations::{Deviations, LayerDeviations},
    hinge::{Kinks, scan_error},
    polyline::Polyline,
    propagate::{Causes, Error, propagate},
};
use crate::{
    domain::{Budget, Halt, forward::FreeInputs, skeleton::Curve},
    eval::{Summation, Trace, top_class},
    graph::{Activation, Graph, Hinges, NodeId, Window},
    heuristics,
    numeric::{
        Interval,
        rounding::{gamma, inflate, length},
    },
};

/// One network on the line of a region with one generator.
pub struct Line<'a> {
    pub graph: &'a Graph,
    pub image: &'a [f32],
    pub inputs: &'a FreeInputs,
    pub summation: Summation,
    /// A span is halved while its smooth functions add more error than this.
    pub curvature: f64,
    pub budget: Budget<'a>,
}

/// The network at one end of a span.
struct SpanEnd<'a> {
    coordinate: f64,
    /// The input before the clip, in stored order, and a bound on its error.
    unclipped: (Vec<f64>, f64),
    trace: Trace<'a>,
}

impl<'a> Line<'a> {
    pub fn follow(&self, range: Interval) -> Result<Polyline, Halt> {
        let mut polyline = Polyline::default();
        self.cover(
            [&self.end_at(range.low)?, &self.end_at(range.high)?],
            heuristics::exact::MOST_HALVINGS,
            &mut polyline,
        )?;
        Ok(polyline)
    }

    fn end_at(&self, coordinate: f64) -> Result<SpanEnd<'a>, Halt> {
        self.budget.check_time()?;
        let generator = &self.inputs.generators[0];
        let (offset, mut input) = (
            coordinate - generator.origin(self.image),
            Vec::from_iter(self.image.iter().map(|&value| f64::from(value))),
        );
        let mut squares = 0.0;
        for (index, slope) in generator.terms().filter(|_| offset != 0.0) {
            input[index] = offset.mul_add(slope, input[index]);
            // The offset rounds once, and so does the sum.
            squares += (gamma(2) * ((offset * slope).abs() + input[index].abs())).powi(2);
        }
        let clipped: Vec<_> = input
            .iter()
            .enumerate()
            .map(|(index, &value)| self.inputs.valid(index, input.len()).nearest(value))
            .collect();
        let trace = Trace::with_summation(self.graph, &clipped, self.summation);
        Ok(SpanEnd {
            coordinate,
            unclipped: (self.graph.input_shape().stored(input), inflate(f64::sqrt(squares))),
            trace,
        })
    }

    /// Appends a span, or its halves if it has too many kinks or bends too much.
    fn cover(&self, ends: [&SpanEnd; 2], halvings: usize, polyline: &mut Polyline) -> Result<(), Halt> {
        let most_kinks = if halvings == 0 { usize::MAX } else { heuristics::exact::MOST_KINKS };
        let mut span = Span {
            graph: self.graph,
            traces: ends.map(|end| &end.trace),
            kinks: Kinks::new(),
            most_kinks,
            made: BTreeMap::new(),
        };
        let input = span.clip(ends, self.inputs);
        let could_close = |error: Error| error.curvature < self.curvature * 4f64.powi(halvings as i32);
        match propagate(self.graph, &mut span, input, self.budget) {
            Ok((outputs, error)) if error.curvature <= self.curvature || !could_close(error) => {
                span.append(ends, &outputs, error, polyline)
            }
            Ok(_) | Err(Halt::Crowded | Halt::Memory) if halvings > 0 => {
                let middle = self.end_at(f64::midpoint(ends[0].coordinate, ends[1].coordinate))?;
                let values = self.graph.values();
                self.budget.check_numbers(values)?;
                let inner = Self { budget: self.budget.less(size_of::<f64>() * values), ..*self };
                inner.cover([ends[0], &middle], halvings - 1, polyline)?;
                inner.cover([&middle, ends[1]], halvings - 1, polyline)
            }
            result => result.map(drop).and(Err(Halt::Overflow)),
        }
    }
}

/// One pixel of a pool's window: its values at both ends, its deviations, and their reaches.
type PoolCell<'a> = ([&'a [f64]; 2], &'a Deviations, &'a [f64]);

struct Span<'a> {
    graph: &'a Graph,
    traces: [&'a Trace<'a>; 2],
    kinks: Kinks,
    most_kinks: usize,
    /// How many kinks each node made.
    made: BTreeMap<NodeId, u64>,
}

impl<'a> Span<'a> {
    /// One pixel of a node at both ends.
    fn ends(&self, id: NodeId, pixel: usize) -> [&'a [f64]; 2] {
        let channels = self.graph.nodes()[id].shape.channels;
        self.traces.map(|trace| &trace.values(id)[pixel * channels..][..channels])
    }

    /// A ReLU in node `id`.
    fn hinge(&mut self, id: NodeId, ends: [&[f64]; 2], z: Deviations) -> (Deviations, f64) {
        let before = self.kinks.count();
        let result = self.kinks.hinge(ends, z);
        if self.kinks.count() > before {
            *self.made.entry(id).or_default() += (self.kinks.count() - before) as u64;
        }
        result
    }

    /// The kinks of the input, which is `x - relu(x - high) + relu(low - x)`.
    fn clip(&mut self, ends: [&SpanEnd; 2], inputs: &FreeInputs) -> (LayerDeviations, Error) {
        let (shape, mut squares) = (self.graph.input_shape(), 0.0);
        let mut clipped = |pixel: usize| {
            let [above, below] = [1.0, -1.0].map(|sign| {
                let edge =
                    |channel: usize| inputs.valid(channel * shape.pixels() + pixel, shape.len()).times(sign).high;
                let beyond = |end: &SpanEnd| {
                    Vec::from_iter(
                        (0..shape.channels)
                            .map(|channel| sign * end.unclipped.0[pixel * shape.channels + channel] - edge(channel)),
                    )
                };
                let (deviations, square) =
                    self.hinge(0, ends.map(beyond).each_ref().map(Vec::as_slice), Deviations::default());
                squares += square;
                deviations
            });
            Deviations::sum(&[above.times(|_| -1.0), below.times(|_| 1.0)])
        };
        let layer = (0..shape.pixels()).map(&mut clipped).collect();
        // A value can meet both edges, and the two errors then add.
        (layer, Error::of_rounding(inflate(f64::sqrt(2.0 * squares) + ends[0].unclipped.1.max(ends[1].unclipped.1))))
    }

    /// A piecewise linear function of one pixel, and its error.
    fn apply_hinges(&mut self, id: NodeId, hinges: &Hinges, ends: [&[f64]; 2], z: Deviations) -> (Deviations, f64) {
        let (mut parts, mut error) = (Vec::new(), 0.0);
        for &(knee, weight) in &hinges.knees {
            let shifted = ends.map(|values| Vec::from_iter(values.iter().map(|value| value - knee)));
            let (part, square) = self.hinge(id, shifted.each_ref().map(Vec::as_slice), z.clone());
            error += weight.abs() * square.sqrt();
            parts.push((part, weight));
        }
        parts.push((z, hinges.slope));
        // A term meets a rounded weight, a product, and an addition for each of the others.
        error +=
            parts.iter().map(|(part, weight)| gamma(parts.len() + 2) * weight.abs() * self.reach(part)).sum::<f64>();
        (
            Deviations::sum(&parts.iter().map(|(part, weight)| part.times(|_| *weight)).collect::<Vec<_>>()).pruned(),
            error,
        )
    }

    /// A smooth function of one pixel is a line plus a residual, which strays from its own chord by
    /// no more than its range is wide. Returns the square of that error, and of the rounding error.
    fn linearise(&self, activation: Activation, ends: [&[f64]; 2], z: &Deviations) -> (Deviations, [f64; 2]) {
        let (curve, mut slopes, mut squares) =
            (Curve::Smooth(activation), self.kinks.reaches(z, ends[0].len()), [0.0; 2]);
        for (channel, slope) in slopes.iter_mut().enumerate() {
            let (reach, [start, end]) = (*slope, ends.map(|values| Interval::point(values[channel])));
            let range = start.hull(end).widen(reach);
            *slope = curve.slope(range);
            if range.width() > 0.0 {
                squares[0] += curve.residual(*slope, range).width().powi(2);
                squares[1] += (gamma(2) * *slope * reach).powi(2);
            }
        }
        (Deviations::sum(&[z.times(|channel| slopes[channel])]), squares)
    }

    /// The largest of some pixels, by `max(a, b) = a + relu(b - a)` for each that can beat the leader.
    fn maximum(&mut self, id: NodeId, cells: &[PoolCell]) -> (Deviations, f64) {
        let channels = cells[0].0[0].len();
        let height = |cell: usize, channel: usize| cells[cell].0[0][channel] + cells[cell].0[1][channel];
        let leaders: Vec<_> =
            (0..channels).map(|channel| top_class((0..cells.len()).map(|cell| height(cell, channel)))).collect();
        let mut ends =
            [0, 1].map(|end| Vec::from_iter((0..channels).map(|channel| cells[leaders[channel]].0[end][channel])));
        let led = |cell: usize| cells[cell].1.times(|channel| f64::from(leaders[channel] == cell));
        let (mut best, mut error) = (Deviations::sum(&(0..cells.len()).map(led).collect::<Vec<_>>()), 0.0);
        for (cell, &(rival_ends, rival, reaches)) in cells.iter().enumerate() {
            let can_win = |channel: usize| {
                let (leader_ends, _, leader_reaches) = cells[leaders[channel]];
                let excess = (rival_ends[0][channel] - leader_ends[0][channel])
                    .max(rival_ends[1][channel] - leader_ends[1][channel]);
                cell != leaders[channel] && excess > -(reaches[channel] + leader_reaches[channel])
            };
            let contests: Vec<_> = (0..channels).map(|channel| f64::from(can_win(channel))).collect();
            if !contests.contains(&1.0) {
                continue;
            }
            let excess_ends = [0, 1].map(|end| {
                Vec::from_iter(
                    (0..channels).map(|channel| contests[channel] * (rival_ends[end][channel] - ends[end][channel])),
                )
            });
            let excess =
                Deviations::sum(&[rival.times(|channel| contests[channel]), best.times(|channel| -contests[channel])]);
            let (gain, square) = self.hinge(id, excess_ends.each_ref().map(Vec::as_slice), excess);
            if !gain.is_empty() {
                best = Deviations::sum(&[best.times(|_| 1.0), gain.times(|_| 1.0)]);
            }
            // The difference and the sum each round once.
            error += square.sqrt() + gamma(3) * (self.reach(rival) + self.reach(&best) + self.reach(&gain));
            for (ends, rival_ends) in ends.iter_mut().zip(rival_ends) {
                ends.iter_mut().zip(rival_ends).for_each(|(end, rival)| *end = end.max(*rival));
            }
        }
        (best.pruned(), error)
    }

    /// Adds the outputs at each kink, as running sums.
    fn append(
        self,
        ends: [&SpanEnd; 2],
        outputs: &Deviations,
        error: Error,
        polyline: &mut Polyline,
    ) -> Result<(), Halt> {
        let ([start, end], [from, to]) = (self.traces.map(Trace::output), ends.map(|end| end.coordinate));
        let (order, width) = (self.kinks.in_order(outputs), outputs.channels.len());
        let jumps = |row: usize| {
            outputs.channels.iter().map(|&class| class as usize).zip(&outputs.values[row * width..][..width])
        };
        let mut slopes: Vec<_> = start.iter().zip(end).map(|(start, end)| end - start).collect();
        let mut sizes: Vec<_> = slopes.iter().map(|slope| slope.abs()).collect();
        for &(position, row) in &order {
            jumps(row).for_each(|(class, jump)| {
                (slopes[class], sizes[class]) = (slopes[class] - jump * (1.0 - position), sizes[class] + jump.abs())
            });
        }
        if polyline.knots.is_empty() {
            polyline.push(from, start);
        }
        let (mut at, mut values) = (0.0, start.to_vec());
        for &(position, row) in &order {
            values.iter_mut().zip(&slopes).for_each(|(value, slope)| *value += slope * (position - at));
            jumps(row).for_each(|(class, jump)| slopes[class] += jump);
            at = position;
            polyline.push((from + position * (to - from)).min(to), &values);
        }
        polyline.push(to, end);
        // A knot is off by three roundings, which a slope of at most its size in the span multiplies.
        let knot_error =
            if from < to { gamma(4) * (from.abs() + to.abs()) / (to - from) * length(&sizes) } else { 0.0 };
        // Reading between two knots takes six more roundings.
        let scanned = (scan_error(order.len()) + gamma(6)) * (length(&sizes) + length(start) + length(end));
        polyline.error = polyline.error.max(inflate(error.total() + scanned + knot_error));
        self.made.into_iter().for_each(|(id, count)| *polyline.kinks.entry(id).or_default() += count);
        if polyline.error.is_finite() && values.iter().chain(end).all(|value| value.is_finite()) {
            Ok(())
        } else {
            Err(Halt::Overflow)
        }
    }
}

impl Causes for Span<'_> {
    fn traces(&self) -> &[&Trace<'_>] {
        &self.traces
    }

    fn reach(&self, deviations: &Deviations) -> f64 {
        if deviations.is_empty() { 0.0 } else { length(&self.kinks.column_reaches(deviations)) }
    }

    fn activate(&mut self, id: NodeId, activation: Activation, mut layer: LayerDeviations) -> (LayerDeviations, Error) {
        let (source, hinges, mut squares) = (self.graph.nodes()[id].inputs[0], activation.hinges(), [0.0; 2]);
        for (pixel, deviations) in layer.iter_mut().enumerate() {
            let (ends, z, curvature, rounding);
            (ends, z) = (self.ends(source, pixel), std::mem::take(deviations));
            (*deviations, [curvature, rounding]) = match &hinges {
                _ if activation == Activation::RELU => {
                    let (deviations, square) = self.hinge(id, ends, z);
                    (deviations, [0.0, square])
                }
                Some(hinges) => {
                    let (deviations, error) = self.apply_hinges(id, hinges, ends, z);
                    (deviations, [0.0, error * error])
                }
                None => self.linearise(activation, ends, &z),
            };
            squares = [squares[0] + curvature, squares[1] + rounding];
        }
        (layer, Error { curvature: squares[0].sqrt(), rounding: squares[1].sqrt() })
    }

    fn max_pool(&mut self, id: NodeId, window: Window, input: &[Deviations]) -> (LayerDeviations, Error) {
        let node = &self.graph.nodes()[id];
        let reaches: Vec<_> =
            input.iter().map(|deviations| self.kinks.reaches(deviations, node.shape.channels)).collect();
        let (layer, errors): (_, Vec<_>) = (0..node.shape.pixels())
            .map(|pixel| {
                let sources = window.reads(self.graph.shape_before(node), node.shape, pixel);
                let cells: Vec<_> = sources
                    .map(|(_, source)| (self.ends(node.inputs[0], source), &input[source], &reaches[source][..]))
                    .collect();
                self.maximum(id, &cells)
            })
            .unzip();
        (layer, Error::of_rounding(length(&errors)))
    }

    /// Each factor's kinks are taken times the other's middle value. What that leaves out is the
    /// product of the chords, less its own, and each factor's kinks times the other's movement.
    fn multiply(&mut self, id: NodeId, inputs: [&[Deviations]; 2]) -> (LayerDeviations, Error) {
        let (node, mut squares) = (&self.graph.nodes()[id], [0.0; 2]);
        let mut product = |pixel: usize| {
            let pixels = [pixel, pixel % inputs[1].len()];
            let ends = [0, 1].map(|side| self.ends(node.inputs[side], pixels[side]));
            let reaches = [0, 1].map(|side| self.kinks.reaches(&inputs[side][pixels[side]], node.shape.channels));
            for channel in 0..node.shape.channels {
                let [a, b] =
                    ends.map(|[start, end]| Interval::point(start[channel]).hull(Interval::point(end[channel])));
                let [a_reach, b_reach] = reaches.each_ref().map(|reaches| reaches[channel]);
                squares[0] += ((0.5 * a.width() + a_reach) * (0.5 * b.width() + b_reach)).powi(2);
                // A middle, a product and the sum each round once.
                squares[1] += (gamma(4) * (a.magnitude() * b_reach + b.magnitude() * a_reach)).powi(2);
            }
            let middle = |side: usize, channel: usize| f64::midpoint(ends[side][0][channel], ends[side][1][channel]);
            Deviations::sum(&[0, 1].map(|side| inputs[side][pixels[side]].times(|channel| middle(1 - side, channel))))
        };
        let layer = (0..node.shape.pixels()).map(&mut product).collect();
        (layer, Error { curvature: f64::sqrt(squares[0]), rounding: f64::sqrt(squares[1]) })
    }

    fn check(&self) -> Result<(), Halt> {
        if self.kinks.count() > self.most_kinks { Err(Halt::Crowded) } else { Ok(()) }
    }
}
