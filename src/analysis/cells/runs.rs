//! Runs the integer models on cells, on several threads.

use std::sync::Arc;

use rayon::prelude::*;

use super::grid::Grid;
use crate::{
    analysis::{
        job::{Job, ModelRunner, Reading, SIGNS},
        merged::Cell,
        question::Point,
    },
    domain::Halt,
    heuristics,
    numeric::Interval,
};

/// One cell, with what the integer models do on it.
pub struct Visit {
    pub part: Arc<[Interval]>,
    pub cell: Arc<Cell>,
    /// A point with the cell's codes.
    pub point: Point,
    pub variant: Option<Reading>,
}

/// Copies of the integer models, each with its side, for every thread but the first.
pub struct CellRunner<'a> {
    copies: Vec<Vec<(usize, ModelRunner<'a>)>>,
}

impl<'a> CellRunner<'a> {
    pub fn new(job: &Job<'_, 'a>, cells: u64) -> Self {
        use heuristics::cells::{BATCH, SHORTEST_RUN};
        let threads = if cells < 2 * SHORTEST_RUN {
            1
        } else {
            rayon::current_num_threads().min((BATCH / SHORTEST_RUN) as usize)
        };
        let models = job.models.iter().enumerate().filter(|(_, model)| model.is_piecewise_constant());
        Self {
            copies: (1..threads).map(|_| models.clone().map(|(side, model)| (side, model.clone())).collect()).collect(),
        }
    }

    /// Runs a batch of cells from `first` on, a stretch of it on each thread.
    pub fn run(&mut self, job: &mut Job<'_, 'a>, grid: &Grid, first: u64) -> Result<Vec<Visit>, Halt> {
        let last = grid.count().unwrap_or(u64::MAX).min(first + heuristics::cells::BATCH);
        let (task, classes, sides) = (job.task, job.classes(), job.models.len());
        let own = job.models.iter_mut().enumerate().filter(|(_, model)| model.is_piecewise_constant()).collect();
        let copies =
            self.copies.iter_mut().map(|models| models.iter_mut().map(|(side, model)| (*side, model)).collect());
        let threads: Vec<Vec<(usize, &mut ModelRunner)>> = [own].into_iter().chain(copies).collect();
        let stretch = (last - first).div_ceil(threads.len() as u64);
        let stretches = threads.into_par_iter().enumerate().flat_map_iter(|(index, mut models)| {
            let start = first + index as u64 * stretch;
            (start..last.min(start + stretch)).map(move |number| {
                task.budget.check_time()?;
                let point: Point = grid.cell(number).map(|piece| piece.inside.into()).collect();
                let (mut cell, mut variant) =
                    (Cell { offsets: vec![Interval::point(0.0); classes], logits: [None, None] }, None);
                for (side, model) in &mut models {
                    model.go_to(task.space, &point);
                    let reading = model.glance();
                    cell.offsets
                        .iter_mut()
                        .zip(reading.ranges())
                        .for_each(|(offset, range)| *offset = *offset + range.times(SIGNS[*side]));
                    cell.logits[*side] = task.settings.require.same_class.then(|| reading.logits.clone());
                    variant = (*side + 1 == sides).then_some(reading);
                }
                Ok(Visit {
                    part: grid.cell(number).map(|piece| piece.range).collect(),
                    cell: Arc::new(cell),
                    point,
                    variant,
                })
            })
        });
        stretches.collect()
    }
}
