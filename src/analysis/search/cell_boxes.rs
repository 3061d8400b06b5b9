//! Discards whole boxes of cells, where a model's only quantizers are those on its input.
//!
//! A bound with a unit for each rounding is then loose by about one cell, so it closes every box but
//! those near an extreme. Any later quantizer would make it too loose for that.

use super::state::Search;
use crate::{
    analysis::{
        cells::{Grid, Levels},
        job::ModelRunner,
        merged::{Goal, MergedProblem, Models, SharedPass},
        question::corner,
    },
    domain::Halt,
    graph::Op,
    heuristics,
    numeric::Interval,
};

impl Search<'_, '_, '_> {
    /// Whether a tile has enough cells, in such models, to be bounded before they are run.
    pub fn is_box_of_cells(&self, tile: &[Interval]) -> bool {
        let (space, quantizers) = (self.job.task.space, self.job.input_quantizers());
        let is_shallow = |model: &ModelRunner| {
            let ops = model.graph().nodes().iter().map(|node| &node.op);
            let steps = ops.filter(|op| matches!(op, Op::Quantize(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_)));
            steps.count() == model.quantizers.as_ref().map_or(0, Vec::len)
        };
        let count = || Grid::new(space, tile, &quantizers, Levels::ByCodes).count();
        !quantizers.is_empty()
            && space.inputs.is_box()
            && space.can_be_tiled()
            && !self.job.wants_agreement()
            && self.job.models.iter().all(is_shallow)
            && count().is_some_and(|count| heuristics::cells::BOUNDED_IN_BOXES.contains(&count))
    }

    /// Tries the tile's best corners, and settles it if its bounds then need no more work.
    pub fn discard_box(&mut self, tile: &[Interval]) -> Result<bool, Halt> {
        self.bound_with_roundings();
        let (merged, variant_range) =
            match MergedProblem::build(self.job, tile, self.tightening(), Models::All, &mut SharedPass::default()) {
                Err(Halt::Time) => return Err(Halt::Time),
                Err(_) => return Ok(false),
                Ok(built) => built,
            };
        let planes = merged.planes(self.job.ends().map(Goal::End), self.job.task.budget);
        for (end, plane) in self.job.ends().zip(&planes) {
            if plane.top > self.job.target(end, 0.0) {
                self.job.task.budget.check_time()?;
                self.job.replay(&self.job.task.space.snap(tile, corner(tile, &plane.slopes)));
            }
        }
        let is_closed = self.job.ends().zip(&planes).all(|(end, plane)| plane.top <= self.job.target(end, 0.0));
        if is_closed {
            self.job.ends().zip(&planes).for_each(|(end, plane)| self.state.position.settle(end, plane.top));
            self.state.position.cover_variant(variant_range.unwrap_or_default());
            self.state.position.doubts_class = true;
            self.job.sets.count_dropped(1);
        }
        Ok(is_closed)
    }
}
