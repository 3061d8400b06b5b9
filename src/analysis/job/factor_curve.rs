//! How the discrepancy runs along a region of one factor.

use serde::{Deserialize, Serialize};

use super::verdict::{Evidence, Verdict};
use crate::{analysis::question::Requirement, numeric::Interval};

/// What is known on one range of factors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub factors: Interval,
    /// The largest discrepancy that a factor of the range was seen to give.
    pub witnessed: f64,
    /// Bounds the discrepancy over the range. It is infinite where the job did not get to.
    pub proved: f64,
    /// Whether the models give the same class on the whole range, if that is known.
    pub same_class: Option<bool>,
}

impl Segment {
    pub fn passes(&self, require: &Requirement, allowance: f64) -> bool {
        let Self { witnessed, proved, same_class, .. } = *self;
        let evidence =
            Evidence { witnessed, witness_error: 0.0, proved, allowance, same_class, is_closed: proved.is_finite() };
        evidence.verdict(require) == Verdict::Pass
    }
}

/// Segments in rising order, which together cover the region. One of them ends where the job's
/// requirement first breaks on either side of `anchor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FactorCurve {
    /// The factor of the unchanged image, or the nearest one in the region.
    pub anchor: f64,
    pub segments: Vec<Segment>,
}

impl FactorCurve {
    pub(crate) fn new(anchor: f64, mut segments: Vec<Segment>) -> Self {
        segments
            .sort_by(|a, b| a.factors.low.total_cmp(&b.factors.low).then(a.factors.high.total_cmp(&b.factors.high)));
        Self { anchor, segments }
    }

    /// The length of the range on which there is no bound.
    pub(crate) fn unseen(&self) -> f64 {
        self.segments.iter().filter(|segment| segment.proved.is_infinite()).map(|segment| segment.factors.width()).sum()
    }

    /// The widest run of segments around the anchor on which a requirement is proved.
    pub fn holds(&self, require: &Requirement, allowance: f64) -> Option<Interval> {
        let passes = |segment: &&Segment| segment.passes(require, allowance);
        let home =
            self.segments.iter().position(|segment| segment.factors.contains(self.anchor) && passes(&segment))?;
        let (below, above) = self.segments.split_at(home);
        let run = below.iter().rev().take_while(passes).chain(above.iter().take_while(passes));
        Some(run.fold(Interval::EMPTY, |range, segment| range.hull(segment.factors)))
    }
}
