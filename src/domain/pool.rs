//! A max pool as ReLUs: each cell that can beat the leader joins by `max(a, b) = a + relu(b - a)`.

use std::borrow::Cow;

use super::{
    Halt,
    bend::Site,
    field::{numbers_in, readers},
    pass::{Layer, Walk},
    patch::Patch,
};
use crate::{
    graph::{NodeId, Window},
    numeric::{Interval, rounding::gamma},
};

/// One input pixel of a window.
struct Cell<'a> {
    base: Cow<'a, [f64]>,
    patch: Option<&'a Patch>,
    bounds: &'a [Interval],
}

/// One output pixel.
struct Contest<'a> {
    cells: Vec<Cell<'a>>,
    /// Each cell that can beat its channel's leader: its round, its channel and its index.
    rivals: Vec<(usize, usize, usize)>,
    /// The maximum so far, on the image and as it moves.
    base: Vec<f64>,
    patch: Patch,
}

impl<'a> Contest<'a> {
    fn new(cells: Vec<Cell<'a>>, channels: usize) -> Self {
        let (mut leaders, mut rivals) = (Vec::with_capacity(channels), Vec::new());
        for channel in 0..channels {
            let bounds = |cell: usize| {
                cells[cell].bounds.get(channel).copied().unwrap_or(Interval::point(cells[cell].base[channel]))
            };
            let key = |cell: usize| (bounds(cell).low, bounds(cell).high);
            let leader = (1..cells.len()).fold(0, |best, cell| if key(cell) > key(best) { cell } else { best });
            let able = (0..cells.len()).filter(|&cell| cell != leader && bounds(cell).high > bounds(leader).low);
            rivals.extend(able.enumerate().map(|(round, cell)| (round, channel, cell)));
            leaders.push((channel, leader));
        }
        let base = leaders.iter().map(|&(channel, cell)| cells[cell].base[channel]).collect();
        Self { patch: select(&cells, &leaders, None, channels), cells, rivals, base }
    }

    /// How far each channel's rival of this round is above the maximum so far.
    fn challenge(&mut self, round: usize, pixel: usize) -> Option<Site> {
        let chosen: Vec<_> =
            self.rivals.iter().filter(|rival| rival.0 == round).map(|&(_, channel, cell)| (channel, cell)).collect();
        if chosen.is_empty() {
            return None;
        }
        let mut before = vec![0.0; self.base.len()];
        for &(channel, cell) in &chosen {
            let rival = self.cells[cell].base[channel];
            (before[channel], self.base[channel]) = (rival - self.base[channel], rival.max(self.base[channel]));
        }
        let patch = select(&self.cells, &chosen, Some(&self.patch), before.len());
        Some(Site::of_relu(pixel, before, patch))
    }
}

/// For each chosen channel, the form of its chosen cell, less that of `less`.
fn select(cells: &[Cell], chosen: &[(usize, usize)], less: Option<&Patch>, channels: usize) -> Patch {
    let mut factors = vec![0.0; (cells.len() + 1) * channels];
    for &(channel, cell) in chosen {
        (factors[cell * channels + channel], factors[cells.len() * channels + channel]) = (1.0, -1.0);
    }
    let patches = cells.iter().map(|cell| cell.patch).chain([less]).zip(factors.chunks(channels));
    let used = patches
        .filter_map(|(patch, factors)| Some((patch?, factors)))
        .filter(|(_, factors)| factors.iter().any(|&factor| factor != 0.0));
    Patch::combine(&used.collect::<Vec<_>>(), channels)
}

impl Walk<'_> {
    pub fn max_pool(&mut self, id: NodeId, window: Window, input: Layer) -> Result<Layer, Halt> {
        let graph = self.pass.trace.graph();
        let node = &graph.nodes()[id];
        let (shape, channels) = (graph.shape_before(node), node.shape.channels);
        let pass = self.pass;
        let base = |id: NodeId, pixel: usize| pass.base(id, pixel);
        let (bounds, squares) = self.bounds(node.inputs[0], &input)?;
        let size = numbers_in(&input.field);
        let pixels = readers(window, [shape, node.shape], &input.field);
        let cell = |(_, source): (usize, usize)| Cell {
            base: base(node.inputs[0], source),
            patch: input.field[source].as_ref(),
            bounds: &bounds[source],
        };
        let contest =
            |&pixel: &usize| Contest::new(window.reads(shape, node.shape, pixel).map(cell).collect(), channels);
        let mut contests = pass.budget.map(&pixels, size, contest)?;
        // Known bounds hold before the input's own noise, so trusting them can repeat that noise.
        let known_noise = if input.known.is_empty() { 0.0 } else { 4.0 * input.noise };
        let selection_noise = graph.gain(node).lipschitz * (known_noise + self.fineness() * gamma(4) * squares.sqrt());
        let (mut noise, ones) = (selection_noise, vec![1.0; channels]);
        for round in 0.. {
            let sites = pass
                .budget
                .map(contests.iter_mut().enumerate(), size, |(index, contest)| contest.challenge(round, index))?;
            let mut sites: Vec<_> = sites.into_iter().flatten().collect();
            if sites.is_empty() {
                break;
            }
            noise += 2.0 * self.bend(&mut sites)?;
            let ranges = &self.skeleton.ranges;
            let leaders = pass.budget.map(sites, size, |site| {
                let leader = Patch::combine(&[(&contests[site.pixel].patch, &ones), (&site.patch, &ones)], channels);
                (site.pixel, leader.spread(ranges).squared_reach(), leader)
            })?;
            noise += self.fineness() * gamma(4) * leaders.iter().map(|(_, squares, _)| squares).sum::<f64>().sqrt();
            leaders.into_iter().for_each(|(index, _, leader)| contests[index].patch = leader);
        }
        let mut field = vec![None; node.shape.pixels()];
        for (pixel, mut contest) in pixels.into_iter().zip(contests) {
            let largest = base(id, pixel);
            // The winner on the image may have been left out, if the box does not hold the image.
            let shifts = contest.base.iter().zip(&*largest).map(|(chosen, largest)| chosen - largest);
            contest.patch.constants().iter_mut().zip(shifts).for_each(|(constant, shift)| *constant += shift);
            field[pixel] = Some(contest.patch);
        }
        Ok(Layer { field, known: Vec::new(), noise })
    }
}
