//! Takes in points, and keeps those that show the most.

use super::{
    best_points::Sample,
    model_runner::{ModelRunner, Reading, differences, discrepancy, read_all},
    outcome::Agreement,
    state::{Job, Replayed},
};
use crate::{
    analysis::question::{Point, Stop},
    domain::Budget,
    heuristics,
    numeric::rounding::{add_down, gamma},
};

/// More halvings than a float32 has bits.
const MOST_BISECTION_STEPS: usize = 40;

impl Job<'_, '_> {
    /// Takes in the point nearest to the image, as every method must first.
    pub fn record_home(&mut self) {
        let (point, readings) = self.home.clone();
        self.record(&point, &readings);
    }

    /// Runs the models on a point, and keeps what that shows.
    pub fn replay(&mut self, point: &Point) -> Vec<Reading> {
        self.models.iter_mut().for_each(|model| model.go_to(self.task.space, point));
        let mut readings: Vec<_> = self.models.iter().map(ModelRunner::glance).collect();
        if self.has_deep_model() && self.may_fail_anew(&readings) {
            readings = read_all(&mut self.models, self.task.budget);
        }
        self.record(point, &readings);
        readings
    }

    pub fn has_deep_model(&self) -> bool {
        self.models.iter().any(ModelRunner::is_deep)
    }

    /// Whether these readings, taken as exact, break a requirement that no witness breaks yet.
    fn may_fail_anew(&self, readings: &[Reading]) -> bool {
        let [original, variant] = readings else { return false };
        let limit = self.task.settings.require.max_discrepancy.filter(|&limit| self.replayed.proved() <= limit);
        limit.is_some_and(|limit| discrepancy(readings) > limit)
            || self.wants_agreement() && self.rule.seems_broken([&original.logits, &variant.logits])
    }

    /// Keeps what the models' own readings at a point show.
    pub fn record(&mut self, point: &Point, readings: &[Reading]) {
        let (differences, largest) = (differences(readings), discrepancy(readings));
        let error: f64 = readings.iter().map(|reading| reading.error).sum();
        // The subtraction rounds once.
        let error = if error == 0.0 && readings.len() == 1 { 0.0 } else { error + gamma(2) * (largest + error) };
        let mut replayed = Replayed { point: point.clone(), discrepancy: largest, error };
        // A code in doubt can put an output a whole step from any value that it really takes. So such a
        // point counts only for what it surely attains, unless there is no other.
        let stepped = readings.iter().zip(&self.models).filter(|(_, model)| model.graph().has_quantizers());
        let is_doubtful = stepped.map(|(reading, _)| reading.error).sum::<f64>() > self.noticeable_error();
        if is_doubtful && self.best_points.largest() > f64::NEG_INFINITY {
            let sure = self.ends().map(|end| (end, add_down(end.sign() * differences[end.class()], -error)));
            let gains: Vec<_> = sure.filter(|&(end, value)| value > self.best_points.values[end.0]).collect();
            self.best_points.offer_ends(point, gains);
            replayed = Replayed { discrepancy: replayed.proved(), error: 0.0, ..replayed };
        } else {
            self.best_points.offer(point, &differences);
        }
        let strength = |replayed: &Replayed| (replayed.proved(), replayed.discrepancy, -replayed.error);
        if largest.is_finite() && strength(&replayed) > strength(&self.replayed) {
            self.replayed = replayed;
        }
        if let ([original, variant], Agreement::Unknown) = (readings, &self.agreement) {
            let logits = [&original.logits, &variant.logits];
            if let Some([original, variant]) = self.rule.breach(logits) {
                self.agreement = Agreement::Refuted { witness: self.task.space.witness(point), original, variant };
            } else if self.wants_agreement()
                && !self.rule.holds_at(logits)
                && self.rule.without_allowances().holds_at(logits)
            {
                (self.rule, self.lacks_room) = (self.rule.without_allowances(), true);
            }
        }
    }

    /// An error of evaluation above this would change the figures that a user sees.
    pub(super) fn noticeable_error(&self) -> f64 {
        self.task.settings.tolerance.max(1e-3)
    }

    /// Takes in a point that a skeleton evaluated.
    pub fn offer(&mut self, sample: Sample) {
        // A skeleton can put a value on the wrong side of a quantizer's step.
        if !self.models.iter().any(|model| !model.is_piecewise_constant() && model.graph().has_quantizers()) {
            self.best_points.offer(&sample.point, &sample.differences);
            self.confirm_failure();
        } else if self.best_points.is_beaten_by(&sample.differences) {
            self.replay(&sample.point);
        }
        let Some(logits) = sample.logits.filter(|_| self.wants_agreement()) else { return };
        if !self.rule.holds_at(logits.each_ref()) {
            self.replay(&sample.point);
        } else if self.rule.margin == 0.0 && logits[0].top_class() != self.home_logits()[0].top_class() {
            self.bisect_classes(sample.point);
        }
    }

    /// Both models change class between the image and `far`, and seldom at the very same place.
    fn bisect_classes(&mut self, mut far: Point) {
        let Some(left) = self.bisections_left.checked_sub(1) else { return };
        self.bisections_left = left;
        let (mut near, class) = (self.home.0.clone(), self.home_logits()[0].top_class());
        for _ in 0..MOST_BISECTION_STEPS {
            let middle = self
                .task
                .space
                .snap(&self.task.space.whole, near.iter().zip(&*far).map(|(&a, &b)| f64::midpoint(a, b)));
            if !self.wants_agreement() || middle == near || middle == far || self.task.budget.check_time().is_err() {
                break;
            }
            let readings = self.replay(&middle);
            if readings[0].logits.top_class() == class { near = middle } else { far = middle }
        }
    }

    /// Replays the best point, if that may let the job stop.
    pub fn confirm_failure(&mut self) {
        let limit = self.task.settings.require.max_discrepancy.filter(|_| self.task.settings.stop == Stop::Verdict);
        if limit.is_some_and(|limit| self.best_points.largest() > limit && self.replayed.proved() <= limit) {
            self.confirm();
        }
    }

    /// Replays the best point, unless it is the witness already.
    pub fn confirm(&mut self) {
        let best = self.best_points.point(self.best_points.best()).clone();
        if self.has_deep_model() {
            let task = self.task;
            let is_over = || task.is_past(heuristics::multiword::OVERTIME);
            self.models.iter_mut().for_each(|model| model.go_to(self.task.space, &best));
            let readings = read_all(&mut self.models, Budget { is_over: &is_over, ..self.task.budget });
            self.record(&best, &readings);
        } else if best != self.replayed.point {
            self.replay(&best);
        }
    }
}
