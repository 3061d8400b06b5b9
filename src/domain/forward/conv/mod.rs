//! The convolution of a layer's forms, which is where a pass spends its time.

mod offload;
mod operands;

use self::{
    offload::Offload,
    operands::{Packed, Target},
};
use super::{
    layer::{LayerForms, numbers_in, readers},
    pixel::PixelForms,
};
use crate::{
    domain::{Budget, Halt},
    graph::{Filter, Shape},
    heuristics::{self, Shortcut, Shortcuts},
    numeric::{Columns, Interval, device::Placement, rounding::inflate},
};

/// The multiply-adds in a run of pixels that one thread takes.
const RUN_WORK: usize = 1 << 25;

/// What a convolution's rounding error depends on.
pub struct Load {
    /// The most channels that one input pixel brought.
    pub depth: usize,
    /// Bounds the Euclidean length of the magnitudes in all windows together.
    pub reach: f64,
}

/// Shows that some outputs stay below the clip that follows them, so that they need no forms.
#[derive(Clone, Copy)]
pub struct Screen<'a> {
    /// The outputs on the image.
    pub base: &'a [f64],
    pub floor: f64,
    /// The most that an output moves for a unit move of its window.
    pub filter_norm: f64,
    pub shortcuts: &'a Shortcuts,
}

/// How a convolution may be made faster.
#[derive(Clone, Copy, Default)]
pub struct Aids<'a> {
    pub placement: Option<&'a Placement>,
    pub screen: Option<Screen<'a>>,
}

impl Screen<'_> {
    /// The channels of a pixel that are worth computing, if picking them out pays.
    fn live_channels(&self, target: &Target, pixel: usize, filter: &Filter<f32>) -> Option<Columns> {
        let is_large = filter.outputs >= heuristics::forward::FEWEST_SCREENED_CHANNELS
            && target.forms.symbols.len() >= heuristics::forward::FEWEST_SCREENED_SYMBOLS;
        if filter.groups > 1 || !is_large {
            return None;
        }
        // By Cauchy and Schwarz, no output moves by more than its filter's length times its window's.
        let squares: f64 = target.sources.iter().flatten().map(|(_, source)| source.squared_reach).sum();
        let limit = (self.floor - inflate(self.filter_norm * squares.sqrt())).next_down();
        let is_off = self.base[pixel * filter.outputs..][..filter.outputs].iter().map(|&base| base < limit);
        Columns::new(&is_off.map(|is_off| !is_off).collect::<Vec<_>>())
            .inspect(|_| self.shortcuts.note(Shortcut::ChannelScreening))
    }
}

/// In double-double arithmetic there must be no aids.
pub fn convolve(
    filter: &Filter<f32>,
    aids: Aids,
    shapes: [Shape; 2],
    layer: LayerForms,
    ranges: &[Interval],
    budget: Budget,
) -> Result<(LayerForms, Load), Halt> {
    let ([input, output], window) = (shapes, filter.window);
    let size = numbers_in(&layer);
    budget.check_numbers(2 * size)?;
    let pixels = readers(window, shapes, &layer);
    let mut packed: Vec<_> = layer.iter().map(|_| None).collect();
    let sources = packed.iter_mut().zip(layer).filter_map(|(packed, forms)| Some((packed, forms?)));
    budget.map(sources, size, |(packed, forms)| *packed = Some(Packed::new(&forms, ranges)))?;
    let mut numbers: usize = packed.iter().flatten().map(|packed| packed.forms.numbers()).sum();
    let (mut squares, mut work, mut outs) = (0.0, 0, Vec::with_capacity(pixels.len()));
    for &pixel in &pixels {
        let mut sources = vec![None; window.taps()];
        window.reads(input, output, pixel).for_each(|(tap, at)| sources[tap] = Some(at).zip(packed[at].as_ref()));
        let present = || sources.iter().flatten().map(|&(_, source)| source);
        squares += present().map(|source| source.squared_reach).sum::<f64>();
        work += present().map(|source| source.forms.coefficients.len() * filter.width()).sum::<usize>();
        let forms = PixelForms::sums_over(present().map(|source| &source.forms), filter.outputs);
        numbers += forms.numbers();
        budget.check_numbers(numbers)?;
        outs.push(Target { sources, forms });
    }
    let rest = match aids.placement {
        Some(placement) => {
            Offload { placement, filter, sources: &packed }.fill(&mut outs, work, budget.less(8 * numbers))?
        }
        None => &mut outs,
    };
    let live = |(target, &pixel): (&Target, &usize)| aids.screen?.live_channels(target, pixel, filter);
    let live: Vec<_> = rest.iter().zip(&pixels[pixels.len() - rest.len()..]).map(live).collect();
    let fill = |targets: &mut [Target], live: &[Option<Columns>]| {
        // One kernel position at a time, so that its weights stay in cache across the pixels.
        for tap in 0..window.taps() {
            budget.check_time()?;
            targets.iter_mut().zip(live).for_each(|(target, live)| target.add_tap(filter, tap, live.as_ref()));
        }
        let mut scratch = Vec::new();
        for (target, live) in targets.iter_mut().zip(live).filter_map(|(target, live)| Some((target, live.as_ref()?))) {
            target.forms.coefficients.chunks_mut(filter.outputs).for_each(|row| live.unpack(row, &mut scratch));
        }
        Ok(())
    };
    let run = (rest.len() * RUN_WORK / (work + 1)).max(1);
    budget
        .map(rest.chunks_mut(run).zip(live.chunks(run)), work / 64, |(targets, live)| fill(targets, live))?
        .into_iter()
        .collect::<Result<(), Halt>>()?;
    let mut out = vec![None; output.pixels()];
    pixels.into_iter().zip(outs).for_each(|(pixel, target)| out[pixel] = Some(target.forms));
    let depth = packed.iter().flatten().map(|packed| packed.channels.len()).max().unwrap_or(0);
    Ok((out, Load { depth, reach: inflate(squares.sqrt()) }))
}
