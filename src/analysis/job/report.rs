//! What a job tells of itself: its progress, and its outcome.

use std::time::{Duration, Instant};

use super::{
    best_points::ranges_of,
    monitor::Progress,
    outcome::{Agreement, Obstacle, Outcome, Stopped},
    state::Job,
    verdict::Verdict,
};
use crate::{
    analysis::question::{Settings, Stop},
    domain::Halt,
    numeric::{Interval, rounding::add_up},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

impl Job<'_, '_> {
    /// Shows the job before a first bound that may take long.
    pub fn announce(&mut self) {
        if self.last_report.is_none() {
            self.send_progress(f64::INFINITY);
        }
    }

    /// Tells the monitor how far the job is, if that is due. `proved` gives each end's bound.
    pub fn report(&mut self, proved: impl FnOnce(&Self) -> Vec<f64>) {
        if self.last_report.unwrap_or(self.task.started).elapsed() >= PROGRESS_INTERVAL {
            self.send_progress(proved(self).into_iter().fold(0.0, f64::max));
        }
    }

    fn send_progress(&mut self, proved: f64) {
        self.last_report = Some(Instant::now());
        let (seconds, witnessed) = (self.task.started.elapsed().as_secs_f64(), self.best_points.largest().max(0.0));
        let layers = self.sets.layers.clone();
        self.task.monitor.progress(Progress {
            seconds,
            witnessed,
            proved: proved.max(witnessed),
            sets: self.sets.sets(),
            layers,
        });
    }

    /// The job as it stands, given each end's bound, and what halted it if anything did.
    pub fn outcome(&mut self, proved: &[f64], halt: Option<Halt>) -> Outcome {
        self.halt = halt;
        self.confirm();
        if self.models.len() == 2 && self.task.space.is_wide && halt.is_none() {
            self.check_allowances_at_witness();
        }
        let (witnessed_discrepancy, witness_error) = match &self.replayed {
            replayed if replayed.error <= self.noticeable_error() => (replayed.proved(), 0.0),
            replayed => (replayed.discrepancy, replayed.error),
        };
        let proved = ranges_of(proved);
        // With no finite evaluation at all, nothing is witnessed.
        let inside = |(seen, proved): (Interval, &Interval)| {
            let seen = if seen.is_empty() { Interval::point(0.0) } else { seen };
            Interval::new(proved.nearest(seen.low), proved.nearest(seen.high))
        };
        let variant = self.models.len() - 1;
        let mut outcome = Outcome {
            original: self.on_image[0].outputs.clone(),
            variant: self.on_image[variant].outputs.clone(),
            variant_range: self.variant_range.clone().unwrap_or_else(|| self.coarse(variant).into()),
            witnessed: ranges_of(&self.best_points.values).into_iter().zip(&proved).map(inside).collect(),
            proved,
            witness: self.task.space.witness(&self.replayed.point),
            witnessed_discrepancy,
            witness_error,
            allowance: self.allowance(),
            curve: self.curve.clone(),
            sampled: None,
            agreement: self.agreement.clone(),
            unchecked_bound: self.unchecked_bound,
            stopped: Stopped::Stalled,
            obstacle: self.obstacle,
            sets: self.sets.sets(),
            layers: self.sets.layers.clone(),
            seconds: self.task.started.elapsed().as_secs_f64(),
        };
        (outcome.stopped, outcome.obstacle) = self.reason_to_stop(&outcome, halt);
        outcome
    }

    /// The job's last outcome, with what points offered since have shown.
    pub fn amend(&mut self, outcome: &Outcome) -> Outcome {
        self.outcome(&self.ends().map(|end| end.of(&outcome.proved)).collect::<Vec<_>>(), self.halt)
    }

    /// A larger allowance at the witness replaces the one that a proof of `same_class` left room for.
    fn check_allowances_at_witness(&mut self) {
        let Some(allowances) = self.allowances.exceeded_at(self.task, &mut self.models, &self.replayed.point) else {
            return;
        };
        self.allowances = allowances;
        self.has_stale_proofs = true;
        if self.task.settings.require.same_class {
            if self.agreement == Agreement::Proved {
                (self.agreement, self.lacks_room) = (Agreement::Unknown, true);
            }
            let segments = self.curve.iter_mut().flat_map(|curve| &mut curve.segments);
            segments.for_each(|segment| _ = segment.same_class.take_if(|is_same| *is_same));
        }
    }

    /// Whether to prove the job again, with room for an allowance that has risen since. If so, it is ready for that.
    pub fn takes_another_pass(&mut self, outcome: &Outcome) -> bool {
        let Settings { require, stop, .. } = *self.task.settings;
        let may_gain = match stop {
            Stop::Verdict => outcome.verdict(&require) == Verdict::Undecided,
            Stop::Tolerance => require.same_class && (self.wants_agreement() || self.curve.is_some()),
        };
        let is_due = std::mem::take(&mut self.has_stale_proofs)
            && may_gain
            && self.task.time_left() > self.task.started.elapsed();
        if is_due {
            (self.rule, self.lacks_room) = (self.rule_with_allowances(), false);
        }
        is_due
    }

    fn reason_to_stop(&self, outcome: &Outcome, halt: Option<Halt>) -> (Stopped, Option<Obstacle>) {
        let require = self.task.settings.require;
        let is_decided = outcome.verdict(&require) != Verdict::Undecided;
        let is_closed = outcome.gap() <= self.task.settings.tolerance && !self.wants_agreement();
        let proved = outcome.proved_discrepancy();
        let lacks_room = require.max_discrepancy.map_or(outcome.allowance.is_infinite(), |limit| {
            proved <= limit && limit < add_up(proved, outcome.allowance)
        });
        let allowance = (lacks_room || self.lacks_room && self.wants_agreement()).then_some(Obstacle::Allowance);
        match (self.task.settings.stop, halt) {
            (Stop::Verdict, _) if is_decided => (Stopped::Verdict, None),
            _ if is_closed => (Stopped::Tolerance, allowance),
            (_, Some(Halt::Time)) => (Stopped::Time, self.obstacle),
            (_, Some(Halt::Memory)) => (Stopped::Memory, self.obstacle),
            (_, Some(Halt::Overflow)) => (Stopped::Stalled, Some(Obstacle::Rounding)),
            _ => (Stopped::Stalled, allowance.or(self.obstacle)),
        }
    }
}
