//! What stopped a job, and which setting would let it go further.

use crate::{
    analysis::{Obstacle, Requirement, Stop, Stopped, Verdict},
    store::{Record, Summary},
    text,
};

/// Heuristic: up to this many quantizer cells, as a power of ten, can be run in a longer job.
const CELLS_WITHIN_REACH: f64 = 7.0;

/// Heuristic: more time is advised only if it would take at most this many times as many sets.
const MORE_SETS_WITHIN_REACH: f64 = 1e6;

/// Heuristic: over this few free values, splitting gets through even a huge first bound.
const FEW_FREE_VALUES: usize = 3;

/// Neither part holds a user's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub cause: String,
    pub remedy: &'static str,
}

impl Advice {
    /// None unless the job is undecided. `free_values` are those of its region.
    pub fn on(record: &Record, require: &Requirement, free_values: usize) -> Option<Self> {
        let summary = record.summary.filter(|_| record.verdict(require) == Verdict::Undecided)?;
        let (tried, limit) = (&record.effort, require.max_discrepancy.unwrap_or(f64::MAX));
        let is_bound_open = summary.proved_with_allowance() > limit;
        let is_bound_tight = tried.stop == Stop::Tolerance && summary.proved - summary.witnessed <= tried.tolerance;
        let remedy = match (summary.stopped, summary.obstacle) {
            _ if record.outdated => "run again: an earlier auditor stored it",
            _ if !record.finished => "run again: it goes on from where it stopped",
            _ if require.same_class && !tried.same_class => "run again: `same_class` was not asked for last time",
            _ if let Some(advice) = Self::on_allowance(&summary, require) => return Some(advice),
            _ if summary.witnessed > limit => {
                "replay the witness in the models' own runtime: its evaluation error has no useful bound here"
            }
            (Stopped::Verdict, _) => "run again: the requirement has changed since",
            (stopped, _) if stopped == Stopped::Tolerance || is_bound_open && is_bound_tight => {
                "lower `tolerance` under [search], or set `stop = \"verdict\"`"
            }
            (_, Some(Obstacle::OnePass)) => "set `method = \"auto\"` under [search]",
            (_, Some(Obstacle::Cells { log10_count: CELLS_WITHIN_REACH.. })) => {
                "shrink the region's `size` or `radius`, or give it `levels = 1`"
            }
            (_, Some(Obstacle::Rounding)) | (Stopped::Stalled, None) if is_bound_open => {
                "shrink the region, or raise `max_discrepancy` to the proved bound plus the allowance"
            }
            (Stopped::Time | Stopped::Memory, None) if is_out_of_reach(&summary, record, require, free_values) => {
                "shrink the region: no likely limit would close so wide a gap over so many free values"
            }
            (Stopped::Memory, _) => "raise `memory` under [search], or shrink the region",
            (_, Some(Obstacle::Cells { .. })) => "raise `seconds` under [search] until the cells fit",
            (Stopped::Time, None) => "raise `seconds` under [search], or shrink the region",
            _ if require.same_class => "two classes nearly tie: raise `margin` under [require], or shrink the region",
            _ => "raise `tolerance` under [search], or set a `max_discrepancy`",
        };
        Some(Self { cause: stop_reason(&summary, record.finished), remedy })
    }

    /// None unless the allowance alone keeps the job undecided, however far its search goes.
    fn on_allowance(summary: &Summary, require: &Requirement) -> Option<Self> {
        let limit = require.max_discrepancy.unwrap_or(f64::MAX);
        let is_class_open = require.same_class && summary.same_class.is_none();
        let (cause, remedy) = if summary.proved > limit {
            return None;
        } else if summary.allowance.is_infinite() {
            (
                "the allowance has no bound, since a layer may overflow in the precision that it ships in",
                "ship the model in a wider type, or set `engine = \"float32\"` if only its storage is narrow",
            )
        } else if summary.witnessed + summary.allowance > limit {
            (
                "the proof is within the threshold, but not with the measured allowance for the runtime's rounding",
                "raise `max_discrepancy` to the proved bound plus the allowance, or ship the float layers in a wider type",
            )
        } else if is_class_open && summary.obstacle == Some(Obstacle::Allowance) {
            (
                "the classes agree, but by less than the measured allowance for the runtime's rounding",
                "raise `margin` under [require], or ship the float layers in a wider type",
            )
        } else {
            return None;
        };
        Some(Self { cause: cause.into(), remedy })
    }
}

/// At best, halving every free value quarters the error of a relaxation. So narrowing a gap `k`
/// times over `n` free values takes `k^(n/2)` times as many sets.
fn is_out_of_reach(summary: &Summary, record: &Record, require: &Requirement, free_values: usize) -> bool {
    let narrowing = match require.max_discrepancy {
        Some(limit) => (summary.proved - summary.witnessed) / (limit - summary.witnessed),
        None if require.same_class => summary.gap / summary.witnessed.max(record.effort.tolerance),
        None => summary.gap / record.effort.tolerance,
    };
    free_values > FEW_FREE_VALUES && narrowing.powf(free_values as f64 / 2.0) > MORE_SETS_WITHIN_REACH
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
        Some(Obstacle::Allowance) => format!("{limit}; the proof leaves no room for the measured allowance"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a job with a witness at 1 and a proof of 2 before `change`.
    fn remedy(limit: f64, free_values: usize, change: impl Fn(&mut Summary)) -> &'static str {
        let mut record = Record::example(1.0, 2.0, Stopped::Time);
        record.summary.iter_mut().for_each(change);
        let require = Requirement { max_discrepancy: Some(limit), ..Requirement::default() };
        let cut_off = Advice::on(&Record { finished: false, ..record.clone() }, &require, free_values);
        assert!(cut_off.is_none_or(|advice| advice.remedy.starts_with("run again")));
        Advice::on(&record, &require, free_values).map_or("none", |advice| advice.remedy)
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
            let under = |limit| remedy(limit, 1, |summary| (summary.stopped, summary.obstacle) = (stopped, obstacle));
            assert!(under(1.5).contains(setting), "{stopped:?} {obstacle:?}");
            assert_eq!([0.5, 2.5].map(under), ["none"; 2]);
        }
    }

    #[test]
    fn more_time_is_advised_only_where_it_can_help() {
        assert!(remedy(1.5, 12, |_| {}).contains("`seconds`"));
        assert!(remedy(1.5, 1, |summary| summary.proved = 1e12).contains("`seconds`"));
        for (advice, setting) in [
            (remedy(1.5, 3072, |_| {}), "shrink the region"),
            (remedy(1.5, 12, |summary| summary.proved = 4e11), "shrink the region"),
            (remedy(1.5, 1, |summary| summary.obstacle = Some(Obstacle::Rounding)), "`max_discrepancy`"),
            (remedy(1.0001, 1, |summary| summary.proved = 1.0005), "`tolerance`"),
            (remedy(2.5, 1, |summary| summary.allowance = 2.0), "plus the allowance"),
            (remedy(2.5, 1, |summary| summary.allowance = f64::INFINITY), "wider type"),
            (remedy(0.5, 1, |summary| summary.witness_error = 9.0), "replay"),
        ] {
            assert!(advice.contains(setting) && !advice.contains("`seconds`"), "{advice}");
        }
    }
}
