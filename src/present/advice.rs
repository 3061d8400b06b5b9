//! What stopped a job, and which setting would let it go further.

use crate::{
    analysis::{Obstacle, Requirement, Stopped, Verdict},
    store::{Record, Summary},
    text,
};

/// Neither part holds a user's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub cause: String,
    pub remedy: &'static str,
}

impl Advice {
    /// None unless the job is undecided.
    pub fn on(record: &Record, require: &Requirement) -> Option<Self> {
        let summary = record.summary.filter(|_| record.verdict(require) == Verdict::Undecided)?;
        let tried = &record.effort;
        let is_class_open = require.same_class && summary.proved <= require.max_discrepancy.unwrap_or(f64::MAX);
        let remedy = match (summary.stopped, summary.obstacle) {
            _ if !record.finished => "run again: it goes on from where it stopped",
            _ if require.same_class && !tried.same_class => "run again: `same_class` was not asked for last time",
            (Stopped::Verdict, _) => "run again: the requirement has changed since",
            (Stopped::Tolerance, _) => "lower `tolerance` under [search], or set `stop = \"verdict\"`",
            (_, Some(Obstacle::OnePass)) => "set `method = \"auto\"` under [search]",
            (Stopped::Memory, _) => "raise `memory` under [search], or shrink the region",
            (_, Some(Obstacle::Cells { log10_count: ..7.0 })) => "raise `seconds` under [search] until the cells fit",
            (_, Some(Obstacle::Cells { .. })) => "shrink the region's `size` or `radius`, or give it `levels = 1`",
            (Stopped::Time, _) => "raise `seconds` under [search], or shrink the region",
            (Stopped::Stalled, _) if is_class_open => "two classes nearly tie: shrink the region, or drop `same_class`",
            (Stopped::Stalled, _) => "shrink the region, or raise `max_discrepancy` to the proved bound",
        };
        Some(Self { cause: stop_reason(&summary, record.finished), remedy })
    }
}

/// Why a job stopped, and after how much work.
pub fn stop(summary: &Summary, is_finished: bool) -> String {
    let (sets, time) = (text::counted(summary.sets as usize, "set"), text::duration(summary.seconds));
    format!("{}, after {sets} and {time}", stop_reason(summary, is_finished))
}

fn stop_reason(summary: &Summary, is_finished: bool) -> String {
    let limit = match summary.stopped {
        _ if !is_finished => "it was cut off, or is still running",
        Stopped::Tolerance => "the ranges closed to within the tolerance",
        Stopped::Verdict => "its verdict was known",
        Stopped::Time => "it ran out of time",
        Stopped::Memory => "it ran out of memory",
        Stopped::Stalled => "more work cannot narrow the gap",
    };
    match summary.obstacle {
        None => limit.into(),
        Some(Obstacle::Cells { log10_count }) => {
            format!("{limit}; the input quantizer cuts the region into about 10^{log10_count:.0} cells")
        }
        Some(Obstacle::Rounding) => format!("{limit}; the bound on rounding error is too wide"),
        Some(Obstacle::OnePass) => format!("{limit}; the method makes one pass"),
        Some(Obstacle::Allowance) => format!("{limit}; the runtime's own rounding may break the requirement"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{analysis::Stop, store::Effort};

    fn remedy(stopped: Stopped, obstacle: Option<Obstacle>, finished: bool, limit: f64) -> Option<&'static str> {
        let (witnessed, proved, same_class, max_discrepancy) = (1.0, 2.0, None, Some(limit));
        let (gap, original_class, variant_class, sets, seconds) = (1.0, 0, 0, 1, 1.0);
        let summary = Summary {
            allowance: 0.0,
            witnessed,
            proved,
            gap,
            same_class,
            original_class,
            variant_class,
            stopped,
            obstacle,
            sets,
            seconds,
        };
        let effort =
            Effort { seconds, tolerance: 1.0, memory: 1, stop: Stop::Tolerance, max_discrepancy, same_class: false };
        let record = Record { summary: Some(summary), error: None, finished, effort };
        Advice::on(&record, &Requirement { max_discrepancy, ..Requirement::default() }).map(|advice| advice.remedy)
    }

    #[test]
    fn each_obstacle_names_its_own_setting() {
        let cells = |log10_count| Some(Obstacle::Cells { log10_count });
        for (stopped, obstacle, setting) in [
            (Stopped::Time, None, "`seconds`"),
            (Stopped::Memory, None, "`memory`"),
            (Stopped::Tolerance, None, "`tolerance`"),
            (Stopped::Stalled, Some(Obstacle::OnePass), "`method"),
            (Stopped::Stalled, Some(Obstacle::Rounding), "`max_discrepancy`"),
            (Stopped::Time, cells(5.0), "`seconds`"),
            (Stopped::Time, cells(10.0), "`levels"),
        ] {
            assert!(remedy(stopped, obstacle, true, 1.5).unwrap().contains(setting), "{stopped:?} {obstacle:?}");
            assert!(remedy(stopped, obstacle, false, 1.5).unwrap().starts_with("run again"));
            assert_eq!([0.5, 2.5].map(|limit| remedy(stopped, obstacle, true, limit)), [None; 2]);
        }
    }
}
