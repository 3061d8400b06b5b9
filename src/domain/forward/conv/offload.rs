//! The products of a convolution of linear forms, on a device.
//!
//! The layer's input goes up once, as a row for each pixel and symbol. For each kernel position,
//! the device gathers the row that each output row reads, multiplies by that position's weights,
//! and adds. Zeros add no rounding, so in whatever order a product is summed, a term meets at most
//! one rounding for each channel that is not zero and one for each position. That is within
//! `Conv::relative_error`.

use super::operands::{Packed, Target};
use crate::{
    domain::{Budget, Halt, skeleton::places},
    graph::Filter,
    numeric::device::{DeviceRows, Placement},
};

/// About how many numbers cross the bus at a time. Pieces of this size reuse their host memory.
const PIECE: usize = if cfg!(test) { 1 << 9 } else { 1 << 20 };

/// One layer's convolution.
pub struct Offload<'a> {
    pub placement: &'a Placement,
    pub filter: &'a Filter<f32>,
    /// By input pixel.
    pub sources: &'a [Option<Packed>],
}

impl Offload<'_> {
    /// Fills as many of `targets` as the device can, from the first on, and returns the others
    /// untouched. `work` counts the multiply-adds for them all.
    pub fn fill<'t, 's>(
        &self,
        targets: &'t mut [Target<'s>],
        work: usize,
        budget: Budget,
    ) -> Result<&'t mut [Target<'s>], Halt> {
        let device = &self.placement.device;
        let mut first_rows = vec![0];
        for source in self.sources {
            first_rows.push(
                first_rows[first_rows.len() - 1] + source.as_ref().map_or(0, |source| source.forms.symbols.len()),
            );
        }
        let inputs = first_rows[self.sources.len()] * self.filter.inputs;
        let outputs: usize = targets.iter().map(|target| target.forms.coefficients.len()).sum();
        let largest_piece = PIECE + targets.iter().map(|target| self.size(target)).max().unwrap_or(0);
        // A grouped convolution is many thin products, which the CPU does as fast.
        let suits = self.filter.groups == 1 && work > 0 && inputs.max(largest_piece) < DeviceRows::MOST_NUMBERS;
        if !(suits && device.takes(work, inputs + outputs)) {
            return Ok(targets);
        }
        budget.check_numbers(3 * largest_piece.min(inputs + outputs))?;
        let Some(input) = self.upload() else { return Ok(targets) };
        let mut rest = targets;
        while !rest.is_empty() {
            budget.check_time()?;
            let count = piece_length(rest.iter().map(|target| self.size(target)));
            let reads = self.reads(&rest[..count], &first_rows);
            let Some(sums) = self.placement.gathered_product(&input, reads, self.filter.for_device()) else { break };
            let (filled, mut sums) = (rest.split_off_mut(..count).expect("a piece is part of the rest"), &sums[..]);
            for Target { forms, .. } in filled {
                let own = sums.split_off(..forms.coefficients.len()).expect("each symbol has a row of sums");
                forms.coefficients.copy_from_slice(own);
            }
        }
        Ok(rest)
    }

    /// Bounds the numbers in a target's rows at each step.
    fn size(&self, target: &Target) -> usize {
        target.forms.symbols.len() * self.filter.inputs.max(self.filter.outputs).max(self.filter.window.taps())
    }

    /// Every source's rows, over all the input channels.
    fn upload(&self) -> Option<DeviceRows> {
        let sources: Vec<_> = self.sources.iter().flatten().filter(|source| !source.forms.symbols.is_empty()).collect();
        let (width, mut rest) = (self.filter.inputs, &sources[..]);
        let pieces = std::iter::from_fn(|| {
            let count = piece_length(rest.iter().map(|source| source.forms.symbols.len() * width));
            let mut rows = Vec::new();
            for Packed { channels, forms, .. } in rest.split_off(..count)? {
                let start = rows.len();
                rows.resize(start + forms.symbols.len() * width, 0.0);
                for (row, values) in
                    rows[start..].chunks_mut(width).zip(forms.coefficients.chunks(channels.len().max(1)))
                {
                    channels.iter().zip(values).for_each(|(&channel, &value)| row[channel as usize] = value);
                }
            }
            (count > 0).then_some(rows)
        });
        self.placement.upload(width, pieces)
    }

    /// For each kernel position, the input row that each row of these targets reads.
    fn reads(&self, targets: &[Target], first_rows: &[usize]) -> Vec<u32> {
        let mut reads = Vec::new();
        for tap in 0..self.filter.window.taps() {
            for Target { sources, forms } in targets {
                let start = reads.len();
                reads.resize(start + forms.symbols.len(), DeviceRows::NO_ROW);
                if let Some((pixel, source)) = sources[tap] {
                    for (row, place) in (first_rows[pixel]..).zip(places(&source.forms.symbols, &forms.symbols)) {
                        reads[start + place as usize] = row as u32;
                    }
                }
            }
        }
        reads
    }
}

/// How many of the first items, of these sizes, make up a piece. That is at least one.
fn piece_length(sizes: impl Iterator<Item = usize>) -> usize {
    let starts = sizes.scan(0, |total, size| Some(std::mem::replace(total, *total + size)));
    starts.take_while(|&start| start < PIECE).count()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::{
        super::{Aids, LayerForms, PixelForms, convolve},
        *,
    };
    use crate::{
        graph::{Builder, Conv, Op, Shape, Window},
        numeric::{Interval, device::Device},
    };

    const SYMBOLS: u32 = 12;
    const INPUT: Shape = Shape { channels: 7, height: 6, width: 5 };

    /// Some pixels have no forms, and some pixels, rows and channels are all zero.
    fn sparse_layer(random: &mut ChaCha8Rng) -> LayerForms {
        let forms = |_| {
            let symbols = (0..SYMBOLS).filter(|&symbol| symbol == 0 || random.random_bool(0.5)).collect();
            let (mut forms, density) = (PixelForms::zeros(symbols, INPUT.channels), random.random_range(0..4));
            for coefficient in &mut forms.coefficients {
                *coefficient = if random.random_ratio(density, 4) { random.random_range(-1.0..1.0) } else { 0.0 };
            }
            random.random_bool(0.8).then_some(forms)
        };
        (0..INPUT.pixels()).map(forms).collect()
    }

    /// Holds a device against the CPU kernel. With `breaks`, its weights have a shape that fails.
    fn compare(window: Window, groups: usize, breaks: bool) -> std::sync::Arc<Device> {
        const OUTPUTS: usize = 14;
        let (mut random, device) = (ChaCha8Rng::seed_from_u64(5), Device::stand_in());
        let count = window.taps() * INPUT.channels / groups * OUTPUTS;
        let weights: Vec<f32> = (0..count).map(|_| random.random_range(-1.0..1.0)).collect();
        let conv = Conv::new(Filter::new(window, groups, OUTPUTS, &weights).unwrap(), None);
        let mut builder = Builder::new(INPUT).unwrap();
        let id = builder.push("conv", Op::Conv(conv.clone()), &[Builder::INPUT]).unwrap();
        let graph = builder.finish(id).unwrap();
        graph.place_on(&device);
        let node = &graph.nodes()[id];
        if breaks {
            let other = Filter::new(window, 1, 1, &weights[..window.taps()]).unwrap();
            node.placement().unwrap().weights(other.for_device(), &candle_core::Device::Cpu).unwrap();
        }
        let (layer, ranges) = (sparse_layer(&mut random), [Interval::new(-1.0, 1.0); SYMBOLS as usize]);
        let [(plain, _), (placed, load)] = [None, node.placement()].map(|placement| {
            convolve(
                &conv.filter,
                Aids { placement, screen: None },
                [INPUT, node.shape],
                layer.clone(),
                &ranges,
                Budget::UNLIMITED,
            )
            .unwrap()
        });
        let mut squares = 0.0;
        for (plain, placed) in plain.iter().zip(&placed) {
            assert_eq!(plain.as_ref().map(|forms| &forms.symbols), placed.as_ref().map(|forms| &forms.symbols));
            if let (Some(plain), Some(placed)) = (plain, placed) {
                let gap = PixelForms::combine(&[(plain, &[1.0; OUTPUTS]), (placed, &[-1.0; OUTPUTS])], OUTPUTS);
                squares += gap.spread(&ranges).squared_reach();
            }
        }
        let bound = conv.relative_error(load.depth) * graph.lipschitz(node).window_norm * load.reach;
        assert!(squares.sqrt() <= bound && bound < 1e-10, "{} against {bound}", squares.sqrt());
        device
    }

    #[test]
    fn the_device_agrees_with_the_cpu_kernel_within_the_rounding_bound() {
        let padded = Window::sliding([3, 3]).padded([1, 1]);
        for window in [
            padded,
            Window { stride: [2, 1], dilation: [1, 2], ..padded },
            Window::sliding([1, 1]),
            Window::sliding([INPUT.height, INPUT.width]),
        ] {
            let device = compare(window, 1, false);
            assert!(device.completed() >= 2 && device.warning().is_none(), "{window:?}: {device:?}");
        }
    }

    #[test]
    fn the_cpu_does_what_the_device_fails_at_or_declines() {
        let window = Window::sliding([3, 3]);
        assert!(compare(window, 1, true).warning().is_some());
        assert_eq!(compare(window, INPUT.channels, false).completed(), 0);
    }
}
