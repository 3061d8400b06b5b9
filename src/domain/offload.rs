//! The products of a convolution of linear forms, on a device.
//!
//! The layer's input goes up once, as a row for each pixel and symbol. For each kernel position,
//! the device gathers the row that each output row reads, multiplies by that position's weights,
//! and adds. Zeros add no rounding, so in whatever order a product is summed, a term meets at most
//! one rounding for each channel that is not zero and one for each position. That is within
//! `Conv::relative_error`.

use candle_core::Tensor;

use super::{
    Budget, Halt,
    convolve::{Packed, Target},
    form::places,
};
use crate::graph::{Filter, Placement};

/// About how many numbers cross the bus at a time. Pieces of this size reuse their host memory.
const PIECE: usize = if cfg!(test) { 1 << 9 } else { 1 << 20 };
/// candle's kernels index with 32 bits.
const MOST_NUMBERS: usize = 1 << 31;
/// The index at which candle gathers a row of zeros.
const NO_ROW: u32 = u32::MAX;

/// One layer's convolution.
pub(super) struct Offload<'a> {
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
            first_rows
                .push(first_rows[first_rows.len() - 1] + source.as_ref().map_or(0, |source| source.symbols.len()));
        }
        let inputs = first_rows[self.sources.len()] * self.filter.inputs;
        let outputs: usize = targets.iter().map(|target| target.patch.coefficients.len()).sum();
        let largest_piece = PIECE + targets.iter().map(|target| self.size(target)).max().unwrap_or(0);
        // A grouped convolution is many thin products, which the CPU does as fast.
        let suits = self.filter.groups == 1 && work > 0 && inputs.max(largest_piece) < MOST_NUMBERS;
        if !(suits && device.takes(work, inputs + outputs)) {
            return Ok(targets);
        }
        budget.check_numbers(3 * largest_piece.min(inputs + outputs))?;
        let Some(input) = device.attempt(|backend| self.upload(backend)) else { return Ok(targets) };
        let mut rest = targets;
        while !rest.is_empty() {
            budget.check_time()?;
            let count = piece_length(rest.iter().map(|target| self.size(target)));
            let reads = self.reads(&rest[..count], &first_rows);
            let Some(sums) = device.attempt(|_| self.multiply(&input, reads)) else { break };
            let (filled, mut sums) = (rest.split_off_mut(..count).expect("a piece is part of the rest"), &sums[..]);
            for Target { patch, .. } in filled {
                let own = sums.split_off(..patch.coefficients.len()).expect("each symbol has a row of sums");
                patch.coefficients.copy_from_slice(own);
            }
        }
        Ok(rest)
    }

    /// Bounds the numbers in a target's rows at each step.
    fn size(&self, target: &Target) -> usize {
        target.patch.symbols.len() * self.filter.inputs.max(self.filter.outputs).max(self.filter.window.taps())
    }

    /// Every source's rows, over all the input channels.
    fn upload(&self, backend: &candle_core::Device) -> candle_core::Result<Tensor> {
        let sources: Vec<_> = self.sources.iter().flatten().filter(|source| !source.symbols.is_empty()).collect();
        let (width, mut rest, mut pieces, mut rows) = (self.filter.inputs, &sources[..], Vec::new(), Vec::new());
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(piece_length(rest.iter().map(|source| source.symbols.len() * width)));
            rows.clear();
            for source in piece {
                let start = rows.len();
                rows.resize(start + source.symbols.len() * width, 0.0);
                let packed_rows = source.coefficients.chunks(source.channels.len().max(1));
                for (row, values) in rows[start..].chunks_mut(width).zip(packed_rows) {
                    source.channels.iter().zip(values).for_each(|(&channel, &value)| row[channel as usize] = value);
                }
            }
            pieces.push(Tensor::from_slice(&rows, (rows.len() / width, width), backend)?);
        }
        Tensor::cat(&pieces, 0)
    }

    /// For each kernel position, the input row that each row of these targets reads.
    fn reads(&self, targets: &[Target], first_rows: &[usize]) -> Vec<u32> {
        let mut reads = Vec::new();
        for tap in 0..self.filter.window.taps() {
            for Target { sources, patch } in targets {
                let start = reads.len();
                reads.resize(start + patch.symbols.len(), NO_ROW);
                if let Some((pixel, source)) = sources[tap] {
                    for (row, place) in (first_rows[pixel]..).zip(places(&source.symbols, &patch.symbols)) {
                        reads[start + place as usize] = row as u32;
                    }
                }
            }
        }
        reads
    }

    fn multiply(&self, input: &Tensor, reads: Vec<u32>) -> candle_core::Result<Vec<f64>> {
        let (taps, backend) = (self.filter.window.taps(), input.device());
        let (weights, rows) = (self.placement.weights(self.filter, backend)?, reads.len() / taps);
        let reads = Tensor::from_vec(reads, (taps, rows), backend)?;
        let product = |tap| input.index_select(&reads.get(tap)?, 0)?.matmul(&weights.get(tap)?);
        (1..taps).try_fold(product(0)?, |sums, tap| sums + product(tap)?)?.flatten_all()?.to_vec1()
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
        super::{
            convolve::{Aids, convolve},
            field::Field,
            patch::Patch,
        },
        *,
    };
    use crate::{
        graph::{Builder, Conv, Op, Shape, Window},
        numeric::{Interval, device::Device},
    };

    const SYMBOLS: u32 = 12;
    const INPUT: Shape = Shape { channels: 7, height: 6, width: 5 };

    /// Some pixels have no patch, and some patches, rows and channels are all zero.
    fn sparse_field(random: &mut ChaCha8Rng) -> Field {
        let patch = |_| {
            let symbols = (0..SYMBOLS).filter(|&symbol| symbol == 0 || random.random_bool(0.5)).collect();
            let (mut patch, density) = (Patch::zeros(symbols, INPUT.channels), random.random_range(0..4));
            for coefficient in &mut patch.coefficients {
                *coefficient = if random.random_ratio(density, 4) { random.random_range(-1.0..1.0) } else { 0.0 };
            }
            random.random_bool(0.8).then_some(patch)
        };
        (0..INPUT.pixels()).map(patch).collect()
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
            node.placement().unwrap().weights(&other, &candle_core::Device::Cpu).unwrap();
        }
        let (field, ranges) = (sparse_field(&mut random), [Interval::new(-1.0, 1.0); SYMBOLS as usize]);
        let [(plain, _), (placed, load)] = [None, node.placement()].map(|placement| {
            convolve(
                &conv.filter,
                Aids { placement, screen: None },
                [INPUT, node.shape],
                field.clone(),
                &ranges,
                Budget::UNLIMITED,
            )
            .unwrap()
        });
        let mut squares = 0.0;
        for (plain, placed) in plain.iter().zip(&placed) {
            assert_eq!(plain.as_ref().map(|patch| &patch.symbols), placed.as_ref().map(|patch| &patch.symbols));
            if let (Some(plain), Some(placed)) = (plain, placed) {
                let gap = Patch::combine(&[(plain, &[1.0; OUTPUTS]), (placed, &[-1.0; OUTPUTS])], OUTPUTS);
                squares += gap.spread(&ranges).squared_reach();
            }
        }
        let bound = conv.relative_error(load.depth) * graph.gain(node).window_norm * load.reach;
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
