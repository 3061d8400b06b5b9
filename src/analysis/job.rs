//! What every method shares while it works on one job: the models, the witnesses and the report.

use std::{cell::OnceCell, time::Instant};

use super::{
    Agreement, Monitor, Obstacle, Outcome, Outputs, Progress, Settings, Stop, Stopped, Verdict, Witness,
    findings::{End, Findings, Point, Sample, ranges_of},
    ledger::Ledger,
    probe::{Probe, Reading, SIGNS, differences},
    space::Space,
};
use crate::{
    domain::{Budget, Halt, interval},
    numeric::{
        Interval,
        rounding::{add_down, gamma},
    },
};

pub(super) struct Job<'j, 'a> {
    pub settings: &'j Settings,
    pub monitor: &'j dyn Monitor,
    pub budget: Budget<'j>,
    pub started: Instant,
    pub image: &'a [f32],
    pub space: &'j Space,
    /// The original, then the variant if there is one.
    pub probes: Vec<Probe<'a>>,
    pub findings: Findings,
    pub ledger: Ledger,
    pub agreement: Agreement,
    pub obstacle: Option<Obstacle>,
    pub unchecked_bound: Option<f64>,
    /// Holds the variant's outputs, once a method has bounded them.
    pub variant_range: Option<Vec<Interval>>,
    on_image: Vec<Reading>,
    /// The point nearest to the image, and the class that both models give there, if they agree.
    home: (Point, Option<usize>),
    /// The last point replayed as the witness, and the discrepancy that it proves.
    replayed: (Point, f64),
    /// Each model's outputs by interval arithmetic.
    coarse: [OnceCell<Vec<Interval>>; 2],
    bisections_left: usize,
    last_report: Option<Instant>,
}

impl<'j, 'a> Job<'j, 'a> {
    /// `on_image` has each model's reading on the image itself.
    pub fn new(setting: Setting<'j, 'a>, probes: Vec<Probe<'a>>, on_image: Vec<Reading>) -> Self {
        let Setting { settings, monitor, budget, started, image, space } = setting;
        let start = space.snap(&space.whole, space.centre.iter().copied());
        let mut job = Self {
            findings: Findings::new(&start, on_image[0].outputs.len()),
            ledger: Ledger::new(),
            agreement: Agreement::Unknown,
            obstacle: None,
            unchecked_bound: None,
            variant_range: None,
            home: (start.clone(), None),
            replayed: (start.clone(), 0.0),
            coarse: Default::default(),
            bisections_left: 8,
            last_report: None,
            settings,
            monitor,
            budget,
            started,
            image,
            space,
            probes,
            on_image,
        };
        let is_image = start.iter().map(|&value| f64::from(value)).eq(space.centre.iter().copied());
        let readings = if is_image { job.on_image.clone() } else { job.read(&start, Probe::read) };
        job.record(&start, &readings);
        job.home.1 = readings[0].class.filter(|_| readings.iter().all(|reading| reading.class == readings[0].class));
        job
    }

    pub fn classes(&self) -> usize {
        self.on_image[0].outputs.len()
    }

    pub fn ends(&self) -> impl Iterator<Item = End> + Clone + use<> {
        End::all(self.classes())
    }

    pub fn compared(&self) -> Outputs {
        self.settings.require.outputs
    }

    /// Whether the job has yet to settle `same_class`.
    pub fn wants_agreement(&self) -> bool {
        self.settings.require.same_class && self.agreement == Agreement::Unknown
    }

    /// The class that both models give nearest the image.
    pub fn home_class(&self) -> Option<usize> {
        self.home.1
    }

    fn read(&mut self, point: &[f32], how: fn(&Probe<'a>, Outputs) -> Reading) -> Vec<Reading> {
        let read = |probe: &mut Probe<'a>| {
            probe.go_to(&self.space.indices, point);
            how(probe, self.settings.require.outputs)
        };
        self.probes.iter_mut().map(read).collect()
    }

    /// Runs the models on a point, and keeps what that shows.
    pub fn replay(&mut self, point: &Point) -> Vec<Reading> {
        let readings = self.read(point, Probe::read);
        self.record(point, &readings);
        readings
    }

    /// The same for one of many points. Only the best of them will be read at the full precision.
    pub fn recall(&mut self, point: &Point) {
        let readings = self.read(point, Probe::glance);
        self.record(point, &readings);
    }

    /// Keeps what the models' own readings at a point show.
    pub fn record(&mut self, point: &Point, readings: &[Reading]) {
        let differences = differences(readings);
        let largest = differences.iter().fold(0.0f64, |largest, difference| difference.abs().max(largest));
        let error: f64 = readings.iter().map(|reading| reading.error).sum();
        // A code in doubt can put an output a whole step from any value that it really takes.
        let is_doubtful =
            error > self.settings.tolerance.max(1e-3) && self.probes.iter().any(|probe| probe.graph().has_quantizers());
        if !is_doubtful || self.findings.largest() == f64::NEG_INFINITY {
            self.findings.offer(point, &differences);
        }
        let lost = if error == 0.0 && readings.len() == 1 { 0.0 } else { error + gamma(2) * (largest + error) };
        let proved = add_down(largest, -lost);
        if proved > self.replayed.1 {
            self.replayed = (point.clone(), proved);
        }
        if let [Reading { class: Some(original), .. }, Reading { class: Some(variant), .. }] = *readings
            && original != variant
            && self.agreement == Agreement::Unknown
        {
            self.agreement = Agreement::Refuted { witness: self.witness(point), original, variant };
        }
    }

    /// Takes in a point that a skeleton evaluated.
    pub fn offer(&mut self, sample: Sample) {
        // A skeleton can put a value on the wrong side of a quantizer's step.
        if !self.probes.iter().any(|probe| !probe.is_stepped() && probe.graph().has_quantizers()) {
            self.findings.offer(&sample.point, &sample.differences);
        } else if self.findings.is_beaten_by(&sample.differences) {
            self.replay(&sample.point);
        }
        match sample.classes.filter(|_| self.wants_agreement()) {
            Some([original, variant]) if original != variant => _ = self.replay(&sample.point),
            Some([class, _]) if self.home.1.is_some_and(|home| home != class) => self.bisect_classes(sample.point),
            _ => {}
        }
    }

    /// Both models change class between the image and `far`, and seldom at the very same place.
    fn bisect_classes(&mut self, mut far: Point) {
        let Some(left) = self.bisections_left.checked_sub(1) else { return };
        self.bisections_left = left;
        let mut near = self.home.0.clone();
        for _ in 0..40 {
            let middle = self
                .space
                .snap(&self.space.whole, near.iter().zip(&*far).map(|(&a, &b)| f64::midpoint(a.into(), b.into())));
            if !self.wants_agreement() || middle == near || middle == far || self.budget.check_time().is_err() {
                break;
            }
            if self.replay(&middle)[0].class == self.home.1 { near = middle } else { far = middle }
        }
    }

    fn witness(&self, point: &[f32]) -> Witness {
        Witness { indices: self.space.indices.clone(), values: point.into(), coordinates: Vec::new() }
    }

    /// Replays the best point, unless it is the witness already.
    fn confirm(&mut self) {
        let best = self.findings.points[self.findings.best().0].clone();
        if best != self.replayed.0 {
            self.replay(&best);
        }
    }

    /// Whether the job may stop because it has failed.
    pub fn has_failed_early(&mut self) -> bool {
        let require = self.settings.require;
        if self.settings.stop != Stop::Verdict {
            return false;
        }
        let limit = require.max_discrepancy.unwrap_or(f64::MAX);
        if self.findings.largest() > limit && self.replayed.1 <= limit {
            self.confirm();
        }
        self.replayed.1 > limit || require.same_class && matches!(self.agreement, Agreement::Refuted { .. })
    }

    /// The bound on an end that needs no more work. No bound gets nearer than `slack` to the truth.
    pub fn target(&self, end: End, slack: f64) -> f64 {
        let (witnessed, floor) = (self.findings.values[end.0], 1.25 * slack);
        match self.settings.stop {
            Stop::Tolerance => witnessed + (0.999 * self.settings.tolerance).max(floor),
            Stop::Verdict => self.settings.require.max_discrepancy.unwrap_or(f64::MAX).max(witnessed + floor + 1e-9),
        }
    }

    /// One model's compared outputs over the whole region, by interval arithmetic.
    pub fn coarse(&self, side: usize) -> &[Interval] {
        self.coarse[side].get_or_init(|| {
            let logits = self.coarse_logits(side);
            if self.compared() == Outputs::Logits { logits } else { interval::softmax(&logits) }
        })
    }

    pub fn coarse_logits(&self, side: usize) -> Vec<Interval> {
        let mut input: Vec<_> = self.image.iter().map(|&value| Interval::point(value.into())).collect();
        self.space.indices.iter().zip(&self.space.whole).for_each(|(&index, &range)| input[index] = range);
        // This is the bound of last resort, so it may run a little past the job's end.
        let began = Instant::now();
        let is_over = || began.elapsed().as_millis() > 300 && (self.budget.is_over)();
        let budget = Budget { is_over: &is_over, ..self.budget };
        interval::bound(self.probes[side].graph(), &input, budget)
            .unwrap_or_else(|_| vec![Interval::ALL; self.classes()])
    }

    /// The part of each end that the chosen models make up, by interval arithmetic.
    pub fn coarse_ends(&self, is_chosen: impl Fn(&Probe) -> bool) -> Vec<f64> {
        let sides: Vec<_> = (0..self.probes.len()).filter(|&side| is_chosen(&self.probes[side])).collect();
        let range = |class: usize| {
            sides.iter().fold(Interval::point(0.0), |sum, &side| sum + self.coarse(side)[class].times(SIGNS[side]))
        };
        let ranges: Vec<_> = (0..self.classes()).map(range).collect();
        self.ends().map(|end| end.of(&ranges)).collect()
    }

    /// Shows the job before a first bound that may take long.
    pub fn announce(&mut self) {
        if self.last_report.is_none() {
            self.send_progress(f64::INFINITY);
        }
    }

    /// Tells the monitor how far the job is, if that is due. `proved` gives each end's bound.
    pub fn report(&mut self, proved: impl FnOnce(&Self) -> Vec<f64>) {
        if self.last_report.unwrap_or(self.started).elapsed().as_millis() >= 100 {
            self.send_progress(proved(self).into_iter().fold(0.0, f64::max));
        }
    }

    fn send_progress(&mut self, proved: f64) {
        self.last_report = Some(Instant::now());
        let (seconds, witnessed) = (self.started.elapsed().as_secs_f64(), self.findings.largest().max(0.0));
        let layers = self.ledger.layers.clone();
        self.monitor.progress(Progress {
            seconds,
            witnessed,
            proved: proved.max(witnessed),
            sets: self.ledger.sets(),
            layers,
        });
    }

    /// The job as it stands, given each end's bound, and what halted it if anything did.
    pub fn outcome(&mut self, proved: &[f64], halt: Option<Halt>) -> Outcome {
        self.confirm();
        let proved = ranges_of(proved);
        // With no finite evaluation at all, nothing is witnessed.
        let inside = |(seen, proved): (Interval, &Interval)| {
            let seen = if seen.is_empty() { Interval::point(0.0) } else { seen };
            Interval::new(proved.nearest(seen.low), proved.nearest(seen.high))
        };
        let variant = self.probes.len() - 1;
        let mut outcome = Outcome {
            original: self.on_image[0].outputs.clone(),
            variant: self.on_image[variant].outputs.clone(),
            variant_range: self.variant_range.clone().unwrap_or_else(|| self.coarse(variant).into()),
            witnessed: ranges_of(&self.findings.values).into_iter().zip(&proved).map(inside).collect(),
            proved,
            witness: self.witness(&self.replayed.0),
            witnessed_discrepancy: self.replayed.1,
            witness_error: 0.0,
            allowance: 0.0,
            curve: None,
            sampled: None,
            agreement: self.agreement.clone(),
            unchecked_bound: self.unchecked_bound,
            stopped: Stopped::Stalled,
            obstacle: self.obstacle,
            sets: self.ledger.sets(),
            layers: self.ledger.layers.clone(),
            seconds: self.started.elapsed().as_secs_f64(),
        };
        let is_decided = outcome.verdict(&self.settings.require) != Verdict::Undecided;
        (outcome.stopped, outcome.obstacle) = match (self.settings.stop, halt) {
            (Stop::Verdict, _) if is_decided => (Stopped::Verdict, None),
            (Stop::Tolerance, _) if outcome.gap() <= self.settings.tolerance && !self.wants_agreement() => {
                (Stopped::Tolerance, None)
            }
            (_, Some(Halt::Time)) => (Stopped::Time, self.obstacle),
            (_, Some(Halt::Memory)) => (Stopped::Memory, self.obstacle),
            (_, Some(Halt::Overflow)) => (Stopped::Stalled, Some(Obstacle::Rounding)),
            _ => (Stopped::Stalled, self.obstacle),
        };
        outcome
    }
}

/// What a job is given.
#[derive(Clone, Copy)]
pub(super) struct Setting<'j, 'a> {
    pub settings: &'j Settings,
    pub monitor: &'j dyn Monitor,
    pub budget: Budget<'j>,
    pub started: Instant,
    pub image: &'a [f32],
    pub space: &'j Space,
}
