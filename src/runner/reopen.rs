//! Which jobs a run must work on, given what is stored.

use crate::{
    analysis::{Obstacle, Requirement, Settings, Stop, Stopped, Verdict},
    store::{Effort, Record, Summary},
};

/// `settings` are the campaign's, so their `memory` is that of the whole process.
pub(super) fn effort(settings: &Settings) -> Effort {
    Effort {
        seconds: settings.time.as_secs_f64(),
        tolerance: settings.tolerance,
        memory: settings.memory as u64,
        stop: settings.stop,
        max_discrepancy: settings.require.max_discrepancy,
        same_class: settings.require.same_class,
    }
}

/// Whether running the job under these settings could tell more than its record does.
pub(super) fn needs_work(record: Option<&Record>, settings: &Settings) -> bool {
    let Some(record @ Record { summary: Some(summary), error: None, effort: tried, .. }) = record else { return true };
    if record.outdated {
        return true;
    }
    if is_answered(summary, settings) {
        return false;
    }
    let asked = effort(settings);
    let has_more_time = asked.seconds > tried.seconds;
    let has_more_room = match summary.stopped {
        Stopped::Tolerance | Stopped::Verdict => asked.tolerance < tried.tolerance && summary.gap > asked.tolerance,
        Stopped::Time => has_more_time,
        Stopped::Memory => asked.memory > tried.memory,
        Stopped::Stalled => false,
    };
    // How many cells are run, and not merely bounded, depends on the time.
    let may_fit_cells = has_more_time && matches!(summary.obstacle, Some(Obstacle::Cells { .. }));
    !record.finished || has_more_room || may_fit_cells || is_new_question(summary, tried, settings)
}

/// The seconds of earlier attempts that count toward the job's limit.
pub(super) fn seconds_spent(record: Option<&Record>, settings: &Settings, has_checkpoint: bool) -> f64 {
    let Some(record @ Record { summary: Some(summary), error: None, effort: tried, .. }) = record else { return 0.0 };
    let goes_on = match summary.stopped {
        Stopped::Time => has_checkpoint,
        Stopped::Memory => !record.finished,
        _ => false,
    };
    // A checkpoint lacks the sets that its search had no use for.
    let is_same_search = (tried.stop, tried.same_class) == (settings.stop, settings.require.same_class)
        && match settings.stop {
            Stop::Tolerance => tried.tolerance <= settings.tolerance,
            Stop::Verdict => tried.max_discrepancy == settings.require.max_discrepancy,
        };
    if goes_on && is_same_search { summary.seconds } else { 0.0 }
}

fn is_answered(summary: &Summary, settings: &Settings) -> bool {
    match settings.stop {
        Stop::Verdict => summary.verdict(&settings.require) != Verdict::Undecided,
        Stop::Tolerance => {
            let is_settled = match settings.require {
                Requirement { same_class: true, .. } => summary.same_class.is_some(),
                // With nothing required, only a search that has itself closed gives a pass.
                Requirement { max_discrepancy: None, .. } => summary.stopped == Stopped::Tolerance,
                _ => true,
            };
            summary.gap <= settings.tolerance && is_settled
        }
    }
}

/// Whether the search now has another aim than at its last attempt.
fn is_new_question(summary: &Summary, tried: &Effort, settings: &Settings) -> bool {
    let asks_class = settings.require.same_class && !tried.same_class && summary.same_class.is_none();
    let asks_other_range = match (tried.stop, settings.stop) {
        // It would close at once, where the looser tolerance or the lack of `same_class` is new.
        (Stop::Tolerance, Stop::Tolerance) => {
            summary.gap <= settings.tolerance
                && !settings.require.same_class
                && (tried.same_class || tried.tolerance < settings.tolerance)
        }
        (Stop::Verdict, Stop::Tolerance) => true,
        (_, Stop::Verdict) => {
            settings.require.max_discrepancy != tried.max_discrepancy
                || (tried.same_class && !settings.require.same_class && summary.stopped == Stopped::Verdict)
        }
    };
    asks_class || asks_other_range
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn settings(change: impl Fn(&mut Settings)) -> Settings {
        let require = Requirement { max_discrepancy: Some(1.0), ..Requirement::default() };
        let mut settings = Settings { require, ..Settings::default() };
        change(&mut settings);
        settings
    }

    fn record(witnessed: f64, gap: f64, stopped: Stopped, tried: &Settings) -> Record {
        Record { effort: effort(tried), ..Record::example(witnessed, witnessed + gap, stopped) }
    }

    /// Of a job that closed exactly, one that closed narrowly, and one each that time, memory and a
    /// stall left open.
    fn reopened(change: impl Fn(&mut Settings)) -> [bool; 5] {
        use Stopped::*;
        let (tried, asked) = (settings(|_| {}), settings(change));
        [(0.0, Tolerance), (9e-4, Tolerance), (1.0, Time), (1.0, Memory), (1.0, Stalled)]
            .map(|(gap, stopped)| needs_work(Some(&record(0.5, gap, stopped, &tried)), &asked))
    }

    #[test]
    fn each_setting_reopens_only_the_jobs_that_it_held_back() {
        assert_eq!(reopened(|_| {}), [false; 5]);
        assert_eq!(reopened(|s| s.require.max_discrepancy = Some(0.7)), [false; 5]);
        assert_eq!(reopened(|s| s.stop = Stop::Verdict), [false; 5]);
        assert_eq!(reopened(|s| (s.time, s.memory, s.tolerance) = (Duration::from_secs(1), 1, 0.1)), [false; 5]);
        assert_eq!(reopened(|s| s.tolerance = 1e-6), [false, true, false, false, false]);
        assert_eq!(reopened(|s| s.time *= 2), [false, false, true, false, false]);
        assert_eq!(reopened(|s| s.memory *= 2), [false, false, false, true, false]);
        assert_eq!(reopened(|s| s.require.same_class = true), [true; 5]);
    }

    #[test]
    fn a_job_that_stopped_at_its_verdict_reopens_when_that_no_longer_serves() {
        let tried = settings(|s| s.stop = Stop::Verdict);
        let record = record(0.5, 0.4, Stopped::Verdict, &tried);
        let reopens = |stop, limit| {
            needs_work(Some(&record), &settings(|s| (s.stop, s.require.max_discrepancy) = (stop, Some(limit))))
        };
        assert_eq!([1.0, 2.0, 0.7, 0.3].map(|limit| reopens(Stop::Verdict, limit)), [false, false, true, false]);
        assert!(reopens(Stop::Tolerance, 1.0));
    }

    #[test]
    fn with_nothing_required_a_job_reopens_once_it_can_close() {
        let nothing = |tolerance| settings(|s| (s.require.max_discrepancy, s.tolerance) = (None, tolerance));
        assert_eq!(reopened(|s| *s = nothing(1e-3)), [false; 5]);
        assert_eq!(reopened(|s| *s = nothing(2.0)), [false, false, true, true, true]);
        assert!(!needs_work(Some(&record(0.5, 1.0, Stopped::Time, &nothing(2.0))), &nothing(2.0)));
    }

    #[test]
    fn errors_and_interrupted_jobs_are_taken_up_again() {
        let settings = settings(|_| {});
        let ended = record(0.5, 1.0, Stopped::Time, &settings);
        assert!(needs_work(None, &settings));
        assert!(needs_work(Some(&Record { finished: false, ..ended.clone() }), &settings));
        assert!(needs_work(Some(&Record { error: Some("panic".into()), ..ended }), &settings));
    }

    #[test]
    fn time_counts_only_where_the_same_search_goes_on() {
        let tried = settings(|_| {});
        let record = record(0.5, 1.0, Stopped::Time, &tried);
        assert_eq!(seconds_spent(Some(&record), &tried, true), 60.0);
        assert_eq!(seconds_spent(Some(&record), &tried, false), 0.0);
        assert_eq!(seconds_spent(Some(&record), &settings(|s| s.require.same_class = true), true), 0.0);
        assert_eq!(seconds_spent(Some(&record), &settings(|s| s.tolerance /= 2.0), true), 0.0);
    }
}
