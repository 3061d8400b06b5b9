//! The entry points.

use anyhow::Result;

use super::*;
use crate::{eval::Trace, graph::Graph, numeric::Interval};

/// The original on one image. It keeps the work that jobs on that image share, so audit all the
/// variants of one region in a row. Sharing changes no result.
pub struct Subject<'a> {
    original: &'a Graph,
    image: &'a [f32],
}

impl<'a> Subject<'a> {
    /// `image` is network input in channel, row, column order.
    pub fn new(original: &'a Graph, image: &'a [f32]) -> Self {
        Self { original, image }
    }

    /// Runs one job, on from `resume` if there is one. Its inner loops use rayon's current pool.
    pub fn audit(
        &mut self,
        variant: &'a Graph,
        _region: &Region,
        _settings: &Settings,
        _resume: Option<&Checkpoint>,
        _monitor: &dyn Monitor,
    ) -> Result<Outcome> {
        let (a, b) = (Trace::new(self.original, self.image), Trace::new(variant, self.image));
        let witnessed: Vec<_> = a.output().iter().zip(b.output()).map(|(a, b)| Interval::point(a - b)).collect();
        let all = vec![Interval::ALL; witnessed.len()];
        Ok(Outcome {
            original: a.output().into(),
            variant: b.output().into(),
            variant_range: all.clone(),
            proved: all,
            witnessed_discrepancy: witnessed.iter().fold(0.0, |m, w| w.magnitude().max(m)),
            witnessed,
            witness: Witness::default(),
            agreement: Agreement::Unknown,
            unchecked_bound: None,
            stopped: Stopped::Stalled,
            obstacle: None,
            sets: 1,
            layers: Vec::new(),
            seconds: 0.0,
        })
    }
}

/// Proved ranges of one model's outputs over a region.
pub fn output_ranges(model: &Graph, _image: &[f32], _region: &Region, _settings: &Settings) -> Result<Vec<Interval>> {
    Ok(vec![Interval::ALL; model.output_count()])
}
