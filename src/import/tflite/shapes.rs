//! The operators that move values. Most only change a view.

use anyhow::{Context, Result, bail, ensure};

use super::{
    file::Operator,
    lowering::{Lowering, quantizer},
};
use crate::import::{
    lowering::{
        operators::Fill,
        signal::{Signal, axis, slice_indices},
    },
    tensor,
};

/// What a slice keeps of one axis.
pub struct Kept {
    pub indices: Vec<usize>,
    /// Whether it is one index, whose axis is dropped.
    is_index: bool,
}

impl Lowering<'_> {
    /// `RESHAPE`, `SQUEEZE` or `EXPAND_DIMS`. The operators that compute the new shape are needed only
    /// where the file leaves it open.
    pub fn reshape(&self, operator: &Operator) -> Result<Signal> {
        let (input, output) = (self.signal(operator, 0)?, self.output(operator));
        let (mut dims, count) = (input.dims().to_vec(), input.view.len());
        match &*operator.name {
            _ if output.has_known_shape() => dims = filled(output.dims.clone(), output.open_axes.first(), count)?,
            "RESHAPE" => {
                let sizes = self.integers(operator, 1)?;
                let open = sizes.iter().position(|&size| size == -1);
                dims = filled(sizes.into_iter().map(|size| size as usize).collect(), open.as_ref(), count)?;
            }
            "EXPAND_DIMS" => dims.insert(self.listed_axis(operator, 1, dims.len() + 1)?, 1),
            _ => {
                let listed = operator.options(30)?.list(0)?.into_iter().map(|listed| axis(listed.into(), dims.len()));
                let listed = listed.collect::<Result<Vec<_>>>()?;
                let goes = |axis: usize| if listed.is_empty() { dims[axis] == 1 } else { listed.contains(&axis) };
                dims = (0..dims.len()).filter(|&axis| !goes(axis)).map(|axis| dims[axis]).collect();
            }
        }
        input.reshaped(&dims)
    }

    fn listed_axis(&self, operator: &Operator, place: usize, rank: usize) -> Result<usize> {
        axis(*self.integers(operator, place)?.first().context("it names no axis")?, rank)
    }

    /// `TILE` or `BROADCAST_TO`, with which Keras upsamples.
    pub fn repeat(&self, operator: &Operator) -> Result<Signal> {
        let (input, counts) = (self.signal(operator, 0)?, self.counts(operator, 1)?);
        if operator.name == "BROADCAST_TO" {
            return input.broadcast(&counts);
        }
        ensure!(counts.len() == input.dims().len(), "it has not one count for each axis");
        counts.iter().enumerate().filter(|&(_, &count)| count != 1).try_fold(input, |signal, (axis, &count)| {
            let size = signal.dims()[axis];
            signal.resized(axis, size * count, |index| index % size)
        })
    }

    /// A list of sizes, counts or amounts.
    fn counts(&self, operator: &Operator, place: usize) -> Result<Vec<usize>> {
        let counts = self.integers(operator, place)?;
        ensure!(counts.iter().all(|count| (0..1 << 24).contains(count)), "a size or amount is negative or too large");
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    /// The size of a block on each axis between the batch and the channels, and two amounts for each.
    fn blocks(&self, operator: &Operator, input: &Signal) -> Result<(Vec<usize>, Vec<[usize; 2]>)> {
        let (blocks, amounts) = (self.counts(operator, 1)?, self.counts(operator, 2)?);
        let fits = input.dims().len() == blocks.len() + 2 && amounts.len() == 2 * blocks.len() && !blocks.contains(&0);
        ensure!(fits && blocks.len() <= 2, "its blocks do not fit its input of {:?}", input.dims());
        Ok((blocks, amounts.as_chunks().0.to_vec()))
    }

    /// A dilated convolution starts with this where the batch size is open. Each place within a block
    /// gives one image of the result.
    pub fn space_to_batch(&mut self, operator: &Operator) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let (blocks, amounts) = self.blocks(operator, &input)?;
        let amounts = [&[[0; 2]], &amounts[..], &[[0; 2]]].concat();
        let padded = self.network.pad_keeping_codes(&input, &amounts, Fill::Constant(0.0))?;
        let (dims, count) = (padded.dims(), blocks.len());
        let coarse: Vec<_> = blocks.iter().zip(&dims[1..]).map(|(block, size)| size / block).collect();
        let pairs: Vec<_> = coarse.iter().zip(&blocks).flat_map(|(&size, &block)| [size, block]).collect();
        let split = padded.reshaped(&[&dims[..1], &pairs, &dims[count + 1..]].concat())?;
        let batch = dims[0] * blocks.iter().product::<usize>();
        split.permuted(blocks_first(count))?.reshaped(&[&[batch], &coarse[..], &dims[count + 1..]].concat())
    }

    /// Undoes [`Self::space_to_batch`].
    pub fn batch_to_space(&self, operator: &Operator) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let (blocks, crops) = self.blocks(operator, &input)?;
        let (dims, count) = (input.dims(), blocks.len());
        let batch = dims[0] / blocks.iter().product::<usize>();
        let split = input.reshaped(&[&blocks[..], &[batch], &dims[1..]].concat())?;
        let mut order: Vec<_> = (0..split.dims().len()).collect();
        order.sort_by_key(|&axis| blocks_first(count)[axis]);
        let fine: Vec<_> = blocks.iter().zip(&dims[1..]).map(|(block, size)| size * block).collect();
        let whole = split.permuted(&order)?.reshaped(&[&[batch], &fine[..], &dims[count + 1..]].concat())?;
        (1..).zip(crops).try_fold(whole, |signal, (axis, [before, after])| {
            signal.resized(axis, fine[axis - 1].saturating_sub(before + after), |index| index + before)
        })
    }

    pub fn transpose(&self, operator: &Operator) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let order = self.integers(operator, 1)?.into_iter().map(|listed| axis(listed, input.dims().len()));
        input.permuted(&order.collect::<Result<Vec<_>>>()?)
    }

    /// `SLICE` or `STRIDED_SLICE`.
    pub fn slice(&self, operator: &Operator) -> Result<Signal> {
        let mut signal = self.signal(operator, 0)?;
        for (axis, kept) in self.sliced_indices(operator, signal.dims())?.iter().enumerate().rev() {
            signal = signal.selected(axis, &kept.indices)?;
            if kept.is_index {
                signal = signal.reshaped(&[&signal.dims()[..axis], &signal.dims()[axis + 1..]].concat())?;
            }
        }
        Ok(signal)
    }

    /// What a slice keeps of each of the first axes of a tensor with these sizes.
    pub fn sliced_indices(&self, operator: &Operator, dims: &[usize]) -> Result<Vec<Kept>> {
        let (rank, is_strided) = (dims.len(), operator.name == "STRIDED_SLICE");
        let (starts, ends) = (self.integers(operator, 1)?, self.integers(operator, 2)?);
        let steps = if is_strided { self.integers(operator, 3)? } else { vec![1; starts.len()] };
        let is_sound = starts.len() <= rank && [ends.len(), steps.len()] == [starts.len(); 2] && !steps.contains(&0);
        ensure!(is_sound, "its ranges are malformed");
        let mut masks = [0; 5];
        if is_strided {
            let options = operator.options(32)?;
            for (number, mask) in masks.iter_mut().enumerate() {
                *mask = options.get(number, 0i32)?;
            }
            let is_plain = masks[2..4] == [0; 2] && !options.get(5, false)?;
            ensure!(is_plain, "an ellipsis, a new axis or an offset is not supported");
        }
        let kept = |(axis, &step): (usize, &i64)| {
            let [from_start, to_end, _, _, is_index] = masks.map(|mask| mask >> axis & 1 == 1);
            let [first, last] = if step > 0 { [0, i64::MAX] } else { [i64::MAX, i64::MIN] };
            let start = if from_start { first } else { starts[axis] };
            let end = match (is_strided, ends[axis]) {
                (false, -1) => last,
                (false, size) => start.saturating_add(size),
                _ if to_end || is_index => last,
                (true, end) => end,
            };
            let mut indices = slice_indices(dims[axis], start, end, step);
            indices.truncate(if is_index { 1 } else { usize::MAX });
            Kept { indices, is_index }
        };
        Ok(steps.iter().enumerate().map(kept).collect())
    }

    /// `SPLIT` or `SPLIT_V`.
    pub fn split(&self, operator: &Operator) -> Result<Vec<Signal>> {
        let [input_place, axis_place] = if operator.name == "SPLIT" { [1, 0] } else { [0, 2] };
        let input = self.signal(operator, input_place)?;
        let along = self.listed_axis(operator, axis_place, input.dims().len())?;
        let size = |&output: &usize| self.file.tensors[output].dims.get(along).copied().unwrap_or(0);
        input.split(along, &operator.outputs.iter().map(size).collect::<Vec<_>>())
    }

    pub fn concat(&mut self, operator: &Operator) -> Result<Signal> {
        let options = operator.options(10)?;
        ensure!(options.get(1, 0u8)? == 0, "it has a fused activation, which LiteRT does not support");
        let parts = (0..operator.inputs.len()).map(|place| self.signal(operator, place)).collect::<Result<Vec<_>>>()?;
        let (output, rank) = (quantizer(self.output(operator))?, self.output(operator).dims.len());
        let grid = output.map(|output| (output.scale, output.zero));
        let is_alike = |part: &Signal| part.codes.map(|codes| (codes.scale, codes.zero)) == grid;
        ensure!(parts.iter().all(is_alike), "its inputs and output differ in scale or zero point");
        self.network.concat(&parts, axis(options.get(0, 0i32)?.into(), rank)?)
    }

    /// `PAD`, `PADV2` or `MIRROR_PAD`.
    pub fn pad(&mut self, operator: &Operator) -> Result<Signal> {
        let (input, amounts) = (self.signal(operator, 0)?, self.counts(operator, 1)?.as_chunks().0.to_vec());
        let fill = match (&*operator.name, operator.input(2)) {
            ("MIRROR_PAD", _) if operator.options(77)?.get(0, 0u8)? == 0 => Fill::Reflect,
            ("MIRROR_PAD", _) => bail!("the operator MIRROR_PAD is supported only in the mode REFLECT"),
            (_, None) => Fill::Constant(0.0),
            (_, Some(_)) => {
                self.computed_output(operator, 1)?;
                let stored = *self.constant(operator, 2)?.first().context("it lacks its constant")?;
                Fill::Constant(input.codes.map_or(stored, |codes| codes.value((stored as i8).into()).into()))
            }
        };
        self.network.pad_keeping_codes(&input, &amounts, fill)
    }

    pub fn resize(&self, operator: &Operator) -> Result<Signal> {
        let (mut signal, options) = (self.signal(operator, 0)?, operator.options(74)?);
        let (aligns_corners, offset) = (options.get(0, false)?, if options.get(1, false)? { 0.5 } else { 0.0 });
        let sizes = self.integers(operator, 1)?;
        ensure!(signal.dims().len() == 4 && sizes.len() == 2, "it needs one image and two sizes");
        for (axis, new) in [(1, sizes[0] as usize), (2, sizes[1] as usize)] {
            let inset = f32::from(aligns_corners && new > 1);
            let scale = (signal.dims()[axis] as f32 - inset) / (new as f32 - inset);
            let round = if aligns_corners { f32::round } else { f32::floor };
            signal = signal.resized(axis, new, |index| round((index as f32 + offset) * scale) as usize)?;
        }
        Ok(signal)
    }
}

/// These sizes, with the one of an open axis set so that they hold `count` values.
fn filled(mut dims: Vec<usize>, open: Option<&usize>, count: usize) -> Result<Vec<usize>> {
    if let Some(&open) = open {
        dims[open] = 1;
        dims[open] = count / tensor::count(&dims)?.max(1);
    }
    Ok(dims)
}

/// The order that brings the places within a block to the front of a tensor whose axes are the batch,
/// the block and the place within it for each of `count` axes, and the channels.
fn blocks_first(count: usize) -> &'static [usize] {
    match count {
        0 => &[0, 1],
        1 => &[2, 0, 1, 3],
        _ => &[2, 4, 0, 1, 3, 5],
    }
}
