//! A network on many inputs that each differ from one image in a few values.
//!
//! Each neuron's base is its value on the image, and each input is one cause.

use super::{
    deviations::{Deviations, LayerDeviations, Term},
    propagate::{Causes, Error, propagate, total_reach},
};
use crate::{
    domain::{Budget, Halt, skeleton::places},
    eval::Trace,
    graph::{Activation, NodeId, Window},
    numeric::{
        rounding::{gamma, inflate, length, sum_by},
        vectorised,
    },
};

/// The outputs on each input in turn, and a bound on the Euclidean error of each one's. An input lists
/// the values in which it differs from the trace's, by index in channel, row, column order.
pub fn run_scenarios(trace: &Trace, inputs: &[Vec<(usize, f64)>], budget: Budget) -> Result<(Vec<f64>, f64), Halt> {
    let (graph, shape) = (trace.graph(), trace.graph().input_shape());
    let mut layer = vec![Deviations::default(); shape.pixels()];
    for (cause, values) in (1..).zip(inputs) {
        for &(planar, value) in values {
            let deviations = &mut layer[planar % shape.pixels()];
            if deviations.causes.last() != Some(&cause) {
                deviations.channels = (0..shape.channels as u32).collect();
                deviations.causes.push(cause);
                deviations.values.resize(deviations.causes.len() * shape.channels, 0.0);
            }
            let place = (deviations.causes.len() - 1) * shape.channels + planar / shape.pixels();
            deviations.values[place] = value - trace.values(0)[shape.stored_index(planar)];
        }
    }
    let mut scenarios = Scenarios { traces: [trace] };
    let input_error = Error::of_rounding(inflate(gamma(2) * total_reach(&scenarios, &layer)));
    let (deviations, error) = propagate(graph, &mut scenarios, (layer, input_error), budget)?;
    let mut outputs = trace.output().repeat(inputs.len());
    for (&cause, row) in deviations.causes.iter().zip(deviations.rows()) {
        let outputs = &mut outputs[(cause as usize - 1) * graph.output_count()..];
        deviations.channels.iter().zip(row).for_each(|(&class, deviation)| outputs[class as usize] += deviation);
    }
    let error = inflate(error.total() + gamma(2) * (length(trace.output()) + scenarios.reach(&deviations)));
    if error.is_finite() && outputs.iter().all(|output| output.is_finite()) {
        Ok((outputs, error))
    } else {
        Err(Halt::Overflow)
    }
}

struct Scenarios<'a> {
    traces: [&'a Trace<'a>; 1],
}

impl<'a> Scenarios<'a> {
    fn base(&self, id: NodeId, pixel: usize) -> &'a [f64] {
        let channels = self.traces[0].graph().nodes()[id].shape.channels;
        &self.traces[0].values(id)[pixel * channels..][..channels]
    }
}

impl Causes for Scenarios<'_> {
    fn traces(&self) -> &[&Trace<'_>] {
        &self.traces
    }

    fn reach(&self, deviations: &Deviations) -> f64 {
        if deviations.is_empty() { 0.0 } else { inflate(longest_row(deviations).sqrt()) }
    }

    fn activate(&mut self, id: NodeId, activation: Activation, mut layer: LayerDeviations) -> (LayerDeviations, Error) {
        let (source, mut squares) = (self.traces[0].graph().nodes()[id].inputs[0], 0.0);
        for (pixel, deviations) in layer.iter_mut().enumerate().filter(|(_, deviations)| !deviations.is_empty()) {
            let [before, after] = [source, id].map(|node| {
                Vec::from_iter(deviations.channels.iter().map(|&channel| self.base(node, pixel)[channel as usize]))
            });
            let argument = length(&before) + self.reach(deviations);
            let mut moves = vec![false; before.len()];
            apply_to_rows(activation, deviations, [&before, &after], &mut moves);
            if moves.contains(&false) {
                let moving = deviations.channels.iter().enumerate().filter(|&(column, _)| moves[column]);
                let entries = moving.map(|(column, &channel)| (column, channel, 1.0)).collect();
                *deviations = Deviations::sum(&[Term { source: deviations, entries }]);
            }
            *deviations = std::mem::take(deviations).pruned();
            // The argument rounds once, then the function errs, and then taking off the base rounds.
            let result = length(&after) + self.reach(deviations);
            let own = (activation.relative_error() + gamma(2)) * result
                + activation.absolute_error() * (before.len() as f64).sqrt();
            squares += (gamma(2) * activation.slopes().magnitude() * argument + own).powi(2);
        }
        (layer, Error::of_rounding(squares.sqrt()))
    }

    fn max_pool(&mut self, id: NodeId, window: Window, input: &[Deviations]) -> (LayerDeviations, Error) {
        let graph = self.traces[0].graph();
        let (node, mut squares) = (&graph.nodes()[id], 0.0);
        let mut pooled = |pixel: usize| {
            let sources = || window.reads(graph.shape_before(node), node.shape, pixel).map(|(_, source)| source);
            let mut channels: Vec<_> = sources().flat_map(|source| &input[source].channels).copied().collect();
            channels.sort_unstable();
            channels.dedup();
            let mut out = Deviations::zeros(sources().map(|source| &input[source].causes[..]), channels);
            out.values.fill(f64::NEG_INFINITY);
            for source in sources().filter(|_| !out.is_empty()).collect::<Vec<_>>() {
                // Each cell is taken as its distance from the largest base, which rounds twice.
                let (own, largest) = (self.base(node.inputs[0], source), self.base(id, pixel));
                let gaps: Vec<_> =
                    out.channels.iter().map(|&channel| own[channel as usize] - largest[channel as usize]).collect();
                raise_to(&mut out, &gaps, &input[source]);
                squares += (gamma(3) * (length(&gaps) + self.reach(&input[source]))).powi(2);
            }
            out.pruned()
        };
        let layer = (0..node.shape.pixels()).map(&mut pooled).collect();
        (layer, Error::of_rounding(squares.sqrt()))
    }

    /// By `(a + x)(b + y) - ab = xb + ay + xy`.
    fn multiply(&mut self, id: NodeId, inputs: [&[Deviations]; 2]) -> (LayerDeviations, Error) {
        let (node, mut squares) = (&self.traces[0].graph().nodes()[id], 0.0);
        let mut product = |pixel: usize| {
            let pixels = [pixel, pixel % inputs[1].len()];
            let ([x, y], [a, b]) = (
                [0, 1].map(|side| &inputs[side][pixels[side]]),
                [0, 1].map(|side| self.base(node.inputs[side], pixels[side])),
            );
            let (mut both, columns) =
                (x.clone(), Vec::from_iter(x.channels.iter().map(|&channel| y.column_of(channel as usize))));
            for (cause, row) in x.causes.iter().zip(both.rows_mut()) {
                let other = y.causes.binary_search(cause).ok().and_then(|place| y.rows().nth(place));
                row.iter_mut().zip(&columns).for_each(|(value, column)| {
                    *value *= other.zip(*column).map_or(0.0, |(other, column)| other[column])
                });
            }
            // A term meets a product and two additions.
            squares += (gamma(4) * (self.reach(x) * (length(b) + self.reach(y)) + length(a) * self.reach(y))).powi(2);
            Deviations::sum(&[x.times(|channel| b[channel]), y.times(|channel| a[channel]), both.times(|_| 1.0)])
        };
        let layer = (0..node.shape.pixels()).map(&mut product).collect();
        (layer, Error::of_rounding(f64::sqrt(squares)))
    }

    fn check(&self) -> Result<(), Halt> {
        Ok(())
    }
}

vectorised!(
    /// Its square, which is infinite if any value is NaN.
    fn longest_row(deviations: &Deviations) -> f64 {
        let mut longest = 0.0f64;
        for row in deviations.rows() {
            let square = sum_by(row, |value| value * value);
            longest = if square.is_nan() { f64::INFINITY } else { longest.max(square) };
        }
        longest
    }
);

vectorised!(
    /// Also marks the columns that still deviate.
    fn apply_to_rows(activation: Activation, deviations: &mut Deviations, bases: [&[f64]; 2], moves: &mut [bool]) {
        for row in deviations.rows_mut() {
            let cells = row.iter_mut().zip(bases[0].iter().zip(bases[1]));
            match activation {
                // With the function spelled out, the common loop vectorises.
                Activation::Clip { low, high } => cells.for_each(|(value, (before, after))| {
                    *value = Activation::Clip { low, high }.apply(before + *value) - after
                }),
                other => cells.for_each(|(value, (before, after))| *value = other.apply(before + *value) - after),
            }
            moves.iter_mut().zip(&*row).for_each(|(moves, &value)| *moves |= value != 0.0);
        }
    }
);

vectorised!(
    /// Raises each of `out` to its column's gap, plus the cell's deviation there if it has one.
    fn raise_to(out: &mut Deviations, gaps: &[f64], cell: &Deviations) {
        let columns: Vec<_> = places(&cell.channels, &out.channels).collect();
        let (mut own, mut values) = (cell.causes.iter().zip(cell.rows()).peekable(), gaps.to_vec());
        for (cause, row) in out.causes.iter().zip(out.values.chunks_exact_mut(gaps.len())) {
            values.copy_from_slice(gaps);
            if let Some((_, deviations)) = own.next_if(|(own, _)| *own == cause) {
                columns.iter().zip(deviations).for_each(|(&column, deviation)| values[column as usize] += deviation);
            }
            row.iter_mut()
                .zip(&values)
                .for_each(|(largest, &value)| *largest = if value > *largest { value } else { *largest });
        }
    }
);
