//! The operators that move values. Most only change a view.

use anyhow::{Context, Result, bail, ensure};

use super::{
    file::Operator,
    lowering::{Lowering, quantizer},
};
use crate::import::lowering::{
    operators::Fill,
    signal::{Signal, axis, slice_indices},
};

impl Lowering<'_> {
    /// The file states each tensor's shape for a batch of one, so the operators that compute it are not needed.
    pub fn reshape(&self, operator: &Operator) -> Result<Signal> {
        self.signal(operator, 0)?.reshaped(&self.output(operator).dims)
    }

    pub fn transpose(&self, operator: &Operator) -> Result<Signal> {
        let input = self.signal(operator, 0)?;
        let order = self.integers(operator, 1)?.into_iter().map(|listed| axis(listed, input.dims().len()));
        input.permuted(&order.collect::<Result<Vec<_>>>()?)
    }

    /// `SLICE` or `STRIDED_SLICE`.
    pub fn slice(&self, operator: &Operator) -> Result<Signal> {
        let mut signal = self.signal(operator, 0)?;
        let (rank, is_strided) = (signal.dims().len(), operator.name == "STRIDED_SLICE");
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
        for (axis, &step) in steps.iter().enumerate() {
            let [from_start, to_end, _, _, is_index] = masks.map(|mask| mask >> axis & 1 == 1);
            let [first, last] = if step > 0 { [0, i64::MAX] } else { [i64::MAX, i64::MIN] };
            let start = if from_start { first } else { starts[axis] };
            let end = match (is_strided, ends[axis]) {
                (false, -1) => last,
                (false, size) => start.saturating_add(size),
                (true, end) => {
                    if to_end || is_index {
                        last
                    } else {
                        end
                    }
                }
            };
            let mut indices = slice_indices(signal.dims()[axis], start, end, step);
            indices.truncate(if is_index { 1 } else { usize::MAX });
            signal = signal.selected(axis, &indices)?;
        }
        signal.reshaped(&self.output(operator).dims)
    }

    /// `SPLIT` or `SPLIT_V`.
    pub fn split(&self, operator: &Operator) -> Result<Vec<Signal>> {
        let [input_place, axis_place] = if operator.name == "SPLIT" { [1, 0] } else { [0, 2] };
        let input = self.signal(operator, input_place)?;
        let along =
            axis(*self.integers(operator, axis_place)?.first().context("it names no axis")?, input.dims().len())?;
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
        let (input, amounts) = (self.signal(operator, 0)?, self.integers(operator, 1)?);
        ensure!(amounts.iter().all(|&amount| amount >= 0), "its padding is negative");
        let amounts: Vec<_> = amounts.as_chunks().0.iter().map(|pair| pair.map(|amount| amount as usize)).collect();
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
