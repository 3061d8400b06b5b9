//! Where a search stands, but for its open subproblems.

use serde::{Deserialize, Serialize};

use crate::{analysis::job::End, domain::skeleton::Phase, numeric::Interval};

/// The unit and phase of each split on the way to a star. "On" is always explored first.
pub type Path = Vec<(usize, Phase)>;

/// How far the work on the current tile has come.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum TileStage {
    /// It has no bound of its own yet.
    Untouched,
    /// Its cells or stars are being listed. For each end, this bounds those still to come, without
    /// what integer models add to them.
    Listing(Vec<f64>),
    /// Each of its sets is settled, or is a subproblem.
    Listed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    /// The boxes not yet finished. The last is being worked on.
    pub tiles: Vec<Vec<Interval>>,
    pub stage: TileStage,
    /// For each end, the largest bound of any set that is done with.
    pub settled: Vec<f64>,
    /// The first cell of the current tile that is not done with.
    pub next_cell: u64,
    /// How far exact splitting has come in the current cell or tile.
    pub path: Path,
    /// Whether some set was given up without showing that the classes agree on it.
    pub doubts_class: bool,
    /// Holds the variant's outputs on all that has been seen.
    pub variant_range: Vec<Interval>,
    /// Bounds on each end and on the variant's outputs over the whole region, from another method.
    pub ceiling: Option<(Vec<f64>, Vec<Interval>)>,
    /// Tells whether saved splits refer to the units of a new skeleton.
    pub fingerprint: u64,
}

impl Position {
    pub fn start(region: &[Interval], classes: usize) -> Self {
        Self {
            tiles: vec![region.into()],
            stage: TileStage::Untouched,
            settled: vec![f64::NEG_INFINITY; 2 * classes],
            next_cell: 0,
            path: Path::new(),
            doubts_class: false,
            variant_range: vec![Interval::EMPTY; classes],
            ceiling: None,
            fingerprint: 0,
        }
    }

    pub fn settle(&mut self, end: End, bound: f64) {
        self.settled[end.0] = self.settled[end.0].max(bound);
    }

    pub fn cover_variant(&mut self, ranges: impl IntoIterator<Item = Interval>) {
        self.variant_range.iter_mut().zip(ranges).for_each(|(all, range)| *all = all.hull(range));
    }
}
