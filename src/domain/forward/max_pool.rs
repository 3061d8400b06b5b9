//! A max pool as ReLUs: each cell that can beat the leader joins by `max(a, b) = a + relu(b - a)`.

use std::borrow::Cow;

use super::{
    activation::Neurons,
    layer::{numbers_in, readers},
    pixel::PixelForms,
    propagation::{NodeForms, Propagation},
};
use crate::{
    domain::{Halt, tighten::Matcher},
    graph::{NodeId, Window},
    heuristics,
    numeric::{
        Interval,
        rounding::{add_up, gamma, inflate},
    },
};

/// A difference or a sum of two neurons rounds once in the forms and once in the bases, each time
/// by a share of both.
const DIFFERENCE_ROUNDINGS: usize = 4;

/// One input pixel of a window.
struct Cell<'a> {
    base: Cow<'a, [f64]>,
    forms: Option<&'a PixelForms>,
    bounds: &'a [Interval],
}

impl Cell<'_> {
    fn bounds(&self, channel: usize) -> Interval {
        self.bounds.get(channel).copied().unwrap_or(Interval::point(self.base[channel]))
    }
}

/// One output pixel: the running maximum of its window.
struct Maximum<'a> {
    cells: Vec<Cell<'a>>,
    /// For each channel, the cell that the maximum starts from.
    leaders: Vec<u32>,
    /// Each cell that can beat its channel's leader: its round, its channel and its index.
    rivals: Vec<(usize, usize, usize)>,
    /// The maximum so far, on the image and as it moves.
    base: Vec<f64>,
    forms: PixelForms,
}

impl<'a> Maximum<'a> {
    /// `earlier` are the original's leaders here, if any. A near copy's units pair with the original's only
    /// if both start from the same cell, so a near tie goes to that one.
    fn new(cells: Vec<Cell<'a>>, channels: usize, earlier: &[u32]) -> Self {
        let (mut leaders, mut rivals) = (Vec::with_capacity(channels), Vec::new());
        for channel in 0..channels {
            let bounds = |cell: usize| cells[cell].bounds(channel);
            let key = |cell: usize| (bounds(cell).low, bounds(cell).high);
            let best = (1..cells.len()).fold(0, |best, cell| if key(cell) > key(best) { cell } else { best });
            let tie = bounds(best).low - heuristics::pairing::POOL_TIE * bounds(best).width();
            let is_tied =
                |&cell: &usize| cell < cells.len() && bounds(cell).low >= tie && bounds(cell).high > bounds(best).low;
            let leader = earlier.get(channel).map(|&cell| cell as usize).filter(is_tied).unwrap_or(best);
            let able = (0..cells.len()).filter(|&cell| cell != leader && bounds(cell).high > bounds(leader).low);
            rivals.extend(able.enumerate().map(|(round, cell)| (round, channel, cell)));
            leaders.push((channel, leader));
        }
        let base = leaders.iter().map(|&(channel, cell)| cells[cell].base[channel]).collect();
        let forms = select(&cells, &leaders, None, channels);
        Self { forms, leaders: leaders.into_iter().map(|(_, cell)| cell as u32).collect(), cells, rivals, base }
    }

    /// How far each channel's rival of this round is above the maximum so far. `error` bounds how far that
    /// maximum, or a rival, can be outside what the cells' bounds allow.
    fn excess_of_rivals(&mut self, round: usize, pixel: usize, error: f64) -> Option<Neurons> {
        let chosen: Vec<_> =
            self.rivals.iter().filter(|rival| rival.0 == round).map(|&(_, channel, cell)| (channel, cell)).collect();
        if chosen.is_empty() {
            return None;
        }
        let (mut before, mut upper_bounds) = (vec![0.0; self.base.len()], vec![f64::INFINITY; self.base.len()]);
        for &(channel, cell) in &chosen {
            let rival = self.cells[cell].base[channel];
            (before[channel], self.base[channel]) = (rival - self.base[channel], rival.max(self.base[channel]));
            // The forms of ReLUs reach below zero, so only the bounds show that a rival near zero gains little.
            let leader = &self.cells[self.leaders[channel] as usize];
            upper_bounds[channel] =
                add_up((self.cells[cell].bounds(channel) - leader.bounds(channel)).high, inflate(2.0 * error));
        }
        let forms = select(&self.cells, &chosen, Some(&self.forms), before.len());
        Some(Neurons { upper_bounds, ..Neurons::of_relu(pixel, before, forms) })
    }
}

/// For each chosen channel, the form of its chosen cell, less that of `less`.
fn select(cells: &[Cell], chosen: &[(usize, usize)], less: Option<&PixelForms>, channels: usize) -> PixelForms {
    let mut factors = vec![0.0; (cells.len() + 1) * channels];
    for &(channel, cell) in chosen {
        (factors[cell * channels + channel], factors[cells.len() * channels + channel]) = (1.0, -1.0);
    }
    let patches = cells.iter().map(|cell| cell.forms).chain([less]).zip(factors.chunks(channels));
    let used = patches
        .filter_map(|(forms, factors)| Some((forms?, factors)))
        .filter(|(_, factors)| factors.iter().any(|&factor| factor != 0.0));
    PixelForms::combine(&used.collect::<Vec<_>>(), channels)
}

impl Propagation<'_> {
    pub fn max_pool(&mut self, id: NodeId, window: Window, input: NodeForms) -> Result<NodeForms, Halt> {
        let graph = self.pass.trace.graph();
        let node = &graph.nodes()[id];
        let (shape, channels) = (graph.shape_before(node), node.shape.channels);
        let pass = self.pass;
        let base = |id: NodeId, pixel: usize| pass.base(id, pixel);
        let (bounds, squares) = self.bounds(node.inputs[0], &input)?;
        let size = numbers_in(&input.forms);
        let pixels = readers(window, [shape, node.shape], &input.forms);
        let cell = |(_, source): (usize, usize)| Cell {
            base: base(node.inputs[0], source),
            forms: input.forms[source].as_ref(),
            bounds: &bounds[source],
        };
        let earlier = self.matcher.as_mut().and_then(Matcher::next_pool_leaders);
        let maximum = |&pixel: &usize| {
            let earlier = earlier.as_ref().and_then(|leaders| leaders.get(pixel)).map_or(&[][..], |leaders| leaders);
            Maximum::new(window.reads(shape, node.shape, pixel).map(cell).collect(), channels, earlier)
        };
        let mut maxima = pass.budget.map(&pixels, size, maximum)?;
        if self.matcher.is_none() && pass.may_pair(self.skeleton) && pass.tightening.rests_on_pairs() {
            let mut leaders = vec![Vec::new(); node.shape.pixels()];
            pixels.iter().zip(&maxima).for_each(|(&pixel, maximum)| leaders[pixel].clone_from(&maximum.leaders));
            self.skeleton.pool_leaders.push(leaders.into());
        }
        // Known bounds hold before the input's local error. Leaving a cell out on their word can be
        // wrong by that error in the cell and in the leader, and twice that is spare.
        let known_error = if input.known.is_empty() { 0.0 } else { 4.0 * input.local_error };
        let selection_error = graph.lipschitz(node).constant
            * (known_error + self.pass.arithmetic.error_share() * gamma(DIFFERENCE_ROUNDINGS) * squares.sqrt());
        let (mut error, ones) = (selection_error, vec![1.0; channels]);
        for round in 0.. {
            let excesses = pass.budget.map(maxima.iter_mut().enumerate(), size, |(index, maximum)| {
                maximum.excess_of_rivals(round, index, error)
            })?;
            let mut excesses: Vec<_> = excesses.into_iter().flatten().collect();
            if excesses.is_empty() {
                break;
            }
            if !pass.tightening.rests_on_pairs() {
                // Tightening finds these bounds too, except in a variant that gets little of it.
                excesses.iter_mut().for_each(|excess| excess.upper_bounds.clear());
            }
            // The error of a ReLU enters this maximum, and the comparison with the next rival.
            error += 2.0 * self.relax(&mut excesses)?;
            let ranges = &self.skeleton.ranges;
            let leaders = pass.budget.map(excesses, size, |excess| {
                let leader =
                    PixelForms::combine(&[(&maxima[excess.pixel].forms, &ones), (&excess.forms, &ones)], channels);
                (excess.pixel, leader.spread(ranges).squared_reach(), leader)
            })?;
            error += self.pass.arithmetic.error_share()
                * gamma(DIFFERENCE_ROUNDINGS)
                * leaders.iter().map(|(_, squares, _)| squares).sum::<f64>().sqrt();
            leaders.into_iter().for_each(|(index, _, leader)| maxima[index].forms = leader);
        }
        let mut layer = vec![None; node.shape.pixels()];
        for (pixel, mut maximum) in pixels.into_iter().zip(maxima) {
            let largest = base(id, pixel);
            // The winner on the image may have been left out, if the box does not hold the image.
            let shifts = maximum.base.iter().zip(&*largest).map(|(chosen, largest)| chosen - largest);
            maximum.forms.constants().iter_mut().zip(shifts).for_each(|(constant, shift)| *constant += shift);
            layer[pixel] = Some(maximum.forms);
        }
        Ok((layer, error).into())
    }
}
