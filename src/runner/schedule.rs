//! The passes of a run, and how a deadline's time is shared among their jobs.

use std::time::Duration;

use crate::{
    analysis::{Stopped, Verdict},
    store::{Phase, Snapshot},
};

/// Picks a pass's jobs from those that still need work.
pub(super) type Filter = fn(&Snapshot, usize) -> bool;

pub(super) fn passes(has_deadline: bool) -> Vec<(Phase, Filter)> {
    /// A round gives the jobs that it cut the time that later ones left over.
    const ROUNDS: usize = 3;
    let alone = (Phase::Alone, outgrew_share as Filter);
    if !has_deadline {
        return vec![(Phase::Full, |_, _| true), alone];
    }
    let quick: Filter = |snapshot, job| matches!(snapshot.verdict(job), None | Some(Verdict::Error));
    let undecided: Filter = |snapshot, job| is_undecided(snapshot, job) && !outgrew_share(snapshot, job);
    let undecided_alone: Filter = |snapshot, job| is_undecided(snapshot, job) && outgrew_share(snapshot, job);
    let rest: Filter = |snapshot, job| !outgrew_share(snapshot, job);
    let mut passes = vec![(Phase::Quick, quick)];
    passes.extend([(Phase::Refining, undecided); ROUNDS]);
    passes.push((Phase::Alone, undecided_alone));
    passes.extend([(Phase::Refining, rest); ROUNDS]);
    passes.push(alone);
    passes
}

fn is_undecided(snapshot: &Snapshot, job: usize) -> bool {
    snapshot.verdict(job) == Some(Verdict::Undecided)
}

fn outgrew_share(snapshot: &Snapshot, job: usize) -> bool {
    let summary = snapshot.records[job].as_ref().and_then(|record| record.summary);
    summary.is_some_and(|summary| summary.stopped == Stopped::Memory)
}

/// The time for a job that starts with `left` to the deadline and `waiting` jobs after it.
pub(super) fn turn(phase: Phase, left: Duration, waiting: usize, workers: usize) -> Duration {
    /// Long enough for most jobs' first bounds.
    const SHORTEST_USEFUL: Duration = Duration::from_millis(100);
    let even_share = left.div_f64((waiting / workers + 1) as f64);
    match phase {
        Phase::Quick => (even_share / 5).max(SHORTEST_USEFUL.min(even_share.mul_f64(0.7))),
        _ => even_share,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_pass_reaches_every_job_even_if_each_uses_its_whole_turn() {
        for (jobs, seconds) in [(10, 28_800), (30_000, 28_800), (1000, 10)] {
            let mut left = Duration::from_secs(seconds);
            for waiting in (0..jobs).rev() {
                let turn = turn(Phase::Quick, left, waiting, 1);
                assert!(turn > Duration::from_secs(seconds) / jobs as u32 / 6);
                left -= turn;
            }
            assert!(!left.is_zero());
        }
    }
}
