//! The convolution of a field of forms, which is where a pass spends its time.

use super::{
    Budget, Halt,
    field::{Field, numbers_in, readers},
    form::{places, union},
    offload::Offload,
    patch::Patch,
};
use crate::{
    graph::{Filter, Placement, Shape, add_compensated},
    numeric::{
        Columns, Interval, Product,
        rounding::{inflate, two_sum},
    },
};

/// The multiply-adds in a run of pixels that one thread takes.
const RUN_WORK: usize = 1 << 25;

/// A patch without its channels and symbols that are all zero.
pub(super) struct Packed {
    pub symbols: Vec<u32>,
    pub channels: Vec<u32>,
    pub coefficients: Vec<f64>,
    rests: Vec<f64>,
    squared_reach: f64,
}

impl Packed {
    fn new(patch: &Patch, ranges: &[Interval]) -> Self {
        let (spread, width) = (patch.spread(ranges), patch.channels());
        let channels: Vec<u32> = (0..width as u32).filter(|&channel| spread.reach[channel as usize] != 0.0).collect();
        let (mut symbols, mut coefficients) = (Vec::new(), Vec::with_capacity(patch.symbols.len() * channels.len()));
        let mut rests = Vec::new();
        for (index, (&symbol, row)) in patch.symbols.iter().zip(patch.coefficients.chunks(width)).enumerate() {
            if row.iter().any(|&coefficient| coefficient != 0.0) {
                symbols.push(symbol);
                coefficients.extend(channels.iter().map(|&channel| row[channel as usize]));
                if patch.is_doubled() {
                    rests.extend(channels.iter().map(|&channel| patch.rests[index * width + channel as usize]));
                }
            }
        }
        Self { symbols, channels, coefficients, rests, squared_reach: spread.squared_reach() }
    }
}

/// One output pixel of a convolution.
pub(super) struct Target<'a> {
    /// For each kernel position: the input pixel there, if it has a patch.
    pub sources: Vec<Option<(usize, &'a Packed)>>,
    pub patch: Patch,
}

/// What a convolution's rounding error depends on.
pub(super) struct Load {
    /// The most channels that one input pixel brought.
    pub depth: usize,
    /// Bounds the Euclidean length of the magnitudes in all windows together.
    pub reach: f64,
}

/// Shows that some outputs stay below the clip that follows them, so that they need no forms.
#[derive(Clone, Copy)]
pub(super) struct Screen<'a> {
    /// The outputs on the image.
    pub base: &'a [f64],
    pub floor: f64,
    /// The most that an output moves for a unit move of its window.
    pub filter_norm: f64,
}

/// How a convolution may be made faster.
#[derive(Clone, Copy, Default)]
pub(super) struct Aids<'a> {
    pub placement: Option<&'a Placement>,
    pub screen: Option<Screen<'a>>,
}

impl Target<'_> {
    /// The channels worth computing, if picking them out pays.
    fn live_channels(&self, pixel: usize, filter: &Filter<f32>, screen: Screen) -> Option<Columns> {
        (filter.groups == 1 && filter.outputs >= 128 && self.patch.symbols.len() >= 5).then_some(())?;
        let squares: f64 = self.sources.iter().flatten().map(|(_, source)| source.squared_reach).sum();
        let limit = (screen.floor - inflate(screen.filter_norm * squares.sqrt())).next_down();
        let is_off = screen.base[pixel * filter.outputs..][..filter.outputs].iter().map(|&base| base < limit);
        Columns::new(&is_off.map(|is_off| !is_off).collect::<Vec<_>>())
    }

    fn add_tap(&mut self, filter: &Filter<f32>, tap: usize, live: Option<&Columns>) {
        let Some((_, Packed { symbols, channels, coefficients, rests, .. })) = self.sources[tap] else { return };
        let (targets, out): (Vec<_>, _) =
            (places(symbols, &self.patch.symbols).collect(), &mut self.patch.coefficients);
        match live {
            None if !rests.is_empty() => {
                filter.add_product(tap, channels, rests, &targets, &mut self.patch.rests);
                for (&target, values) in targets.iter().zip(coefficients.chunks(channels.len())) {
                    let row = target as usize * filter.outputs..(target as usize + 1) * filter.outputs;
                    let (heads, rests) = (&mut out[row.clone()], &mut self.patch.rests[row]);
                    add_compensated(filter, tap, channels, values, heads, rests);
                    heads.iter_mut().zip(rests).for_each(|(head, rest)| (*head, *rest) = two_sum(*head, *rest));
                }
            }
            None => filter.add_product(tap, channels, coefficients, &targets, out),
            Some(live) => {
                let (right, width) = (filter.rows(tap, channels), filter.outputs);
                Product { left: coefficients, left_steps: (channels.len(), 1), right, targets: &targets, width }
                    .add_columns_to(live, out, width);
            }
        }
    }
}

/// In twice the precision there must be no aids.
pub(super) fn convolve(
    filter: &Filter<f32>,
    aids: Aids,
    shapes: [Shape; 2],
    field: Field,
    ranges: &[Interval],
    budget: Budget,
) -> Result<(Field, Load), Halt> {
    let ([input, output], window) = (shapes, filter.window);
    let (size, is_doubled) = (numbers_in(&field), field.iter().flatten().any(Patch::is_doubled));
    budget.check_numbers(2 * size)?;
    let pixels = readers(window, shapes, &field);
    let mut packed: Vec<_> = field.iter().map(|_| None).collect();
    let sources = packed.iter_mut().zip(field).filter_map(|(packed, patch)| Some((packed, patch?)));
    budget.map(sources, size, |(packed, patch)| *packed = Some(Packed::new(&patch, ranges)))?;
    let mut numbers: usize = packed.iter().flatten().map(|packed| packed.coefficients.len()).sum();
    let (mut squares, mut work, mut outs) = (0.0, 0, Vec::with_capacity(pixels.len()));
    for &pixel in &pixels {
        let mut sources = vec![None; window.taps()];
        window.reads(input, output, pixel).for_each(|(tap, at)| sources[tap] = Some(at).zip(packed[at].as_ref()));
        let present = || sources.iter().flatten().map(|&(_, source)| source);
        squares += present().map(|source| source.squared_reach).sum::<f64>();
        work += present().map(|source| source.coefficients.len() * filter.width()).sum::<usize>();
        let symbols = union(present().map(|source| &source.symbols[..]));
        numbers += symbols.len() * filter.outputs * if is_doubled { 3 } else { 1 };
        budget.check_numbers(numbers)?;
        outs.push(Target { sources, patch: Patch::zeros(symbols, filter.outputs).doubled_if(is_doubled) });
    }
    let rest = match aids.placement {
        Some(placement) => {
            Offload { placement, filter, sources: &packed }.fill(&mut outs, work, budget.less(8 * numbers))?
        }
        None => &mut outs,
    };
    let live = |(target, &pixel): (&Target, &usize)| target.live_channels(pixel, filter, aids.screen?);
    let live: Vec<_> = rest.iter().zip(&pixels[pixels.len() - rest.len()..]).map(live).collect();
    let fill = |targets: &mut [Target], live: &[Option<Columns>]| {
        // One kernel position at a time, so that its weights stay in cache across the pixels.
        for tap in 0..window.taps() {
            budget.check_time()?;
            targets.iter_mut().zip(live).for_each(|(target, live)| target.add_tap(filter, tap, live.as_ref()));
        }
        let mut scratch = Vec::new();
        for (target, live) in targets.iter_mut().zip(live).filter_map(|(target, live)| Some((target, live.as_ref()?))) {
            target.patch.coefficients.chunks_mut(filter.outputs).for_each(|row| live.unpack(row, &mut scratch));
        }
        Ok(())
    };
    let run = (rest.len() * RUN_WORK / (work + 1)).max(1);
    budget
        .map(rest.chunks_mut(run).zip(live.chunks(run)), work / 64, |(targets, live)| fill(targets, live))?
        .into_iter()
        .collect::<Result<(), Halt>>()?;
    let mut out = vec![None; output.pixels()];
    pixels.into_iter().zip(outs).for_each(|(pixel, target)| out[pixel] = Some(target.patch));
    let depth = packed.iter().flatten().map(|packed| packed.channels.len()).max().unwrap_or(0);
    Ok((out, Load { depth, reach: inflate(squares.sqrt()) }))
}
