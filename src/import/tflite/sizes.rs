//! The short lists of integers that a file with an open batch size computes from its tensors' shapes.

use anyhow::{Context, Result, bail, ensure};

use super::{file::Operator, lowering::Lowering};
use crate::import::lowering::signal::axis;

/// The most numbers in a list. A shape has at most 8.
const LONGEST: usize = 64;

impl Lowering<'_> {
    pub fn gives_sizes(&self, operator: &Operator) -> bool {
        let reads_signal = (0..operator.inputs.len()).any(|place| self.variable(operator, place).is_some());
        operator.name == "SHAPE" || matches!(self.output(operator).kind, "int32" | "int64") && !reads_signal
    }

    pub fn compute_sizes(&mut self, operator: &Operator) -> Result<()> {
        let (sizes, output) = (self.sizes_from(operator)?, self.output(operator));
        ensure!(output.dims.len() <= 1 && sizes.len() <= LONGEST, "{output} is not a short list");
        self.sizes.insert(operator.outputs[0], sizes);
        Ok(())
    }

    fn sizes_from(&self, operator: &Operator) -> Result<Vec<i64>> {
        let list = |place: usize| {
            ensure!(self.input(operator, place)?.dims.len() <= 1, "it is supported only on lists of sizes");
            self.integers(operator, place)
        };
        Ok(match &*operator.name {
            "SHAPE" => self.signal(operator, 0)?.dims().iter().map(|&size| size as i64).collect(),
            "CAST" | "RESHAPE" | "EXPAND_DIMS" | "SQUEEZE" => list(0)?,
            "PACK" | "CONCATENATION" => (0..operator.inputs.len()).map(list).collect::<Result<Vec<_>>>()?.concat(),
            "REDUCE_PROD" => vec![list(0)?.into_iter().fold(1, i64::saturating_mul)],
            "SLICE" | "STRIDED_SLICE" => {
                let sizes = list(0)?;
                let [kept] = &self.sliced_indices(operator, &[sizes.len()])?[..] else { bail!("it has no range") };
                kept.indices.iter().map(|&index| sizes[index]).collect()
            }
            "GATHER" => {
                let sizes = list(0)?;
                list(1)?.into_iter().map(|index| Ok(sizes[axis(index, sizes.len())?])).collect::<Result<_>>()?
            }
            "MUL" => {
                let [first, second] = [list(0)?, list(1)?];
                let count = first.len().max(second.len());
                ensure!([&first, &second].iter().all(|list| [1, count].contains(&list.len())), "its lists differ");
                let pairs = first.iter().cycle().zip(second.iter().cycle()).take(count);
                pairs.map(|(a, b)| a.checked_mul(*b)).collect::<Option<_>>().context("a size is too large")?
            }
            name => bail!("the operator {name} is not supported on sizes"),
        })
    }
}
