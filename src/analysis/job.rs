//! What every method shares while it works on one job: the models, the witnesses and the report.

use std::{cell::OnceCell, time::Instant};

use super::{
    Agreement, Monitor, Obstacle, Outcome, Outputs, Progress, Requirement, Settings, Stop, Stopped, Verdict, Witness,
    agreement::{ClassRule, Logits},
    allowance::Allowance,
    findings::{End, Findings, Point, Sample, ranges_of},
    ledger::Ledger,
    probe::{Probe, Reading, SIGNS, differences},
    space::Space,
};
use crate::{
    domain::{Budget, Halt, interval},
    eval::{Tipping, gradient_at, top_class},
    graph::{Node, Precision},
    numeric::{
        Interval,
        rounding::{add_down, add_up, gamma},
    },
};

/// A replayed point, and the discrepancy there.
#[derive(Clone)]
struct Replayed {
    point: Point,
    discrepancy: f64,
    /// Bounds the error of `discrepancy`.
    error: f64,
}

impl Replayed {
    /// The discrepancy that the point surely attains.
    fn proved(&self) -> f64 {
        add_down(self.discrepancy, -self.error).max(0.0)
    }
}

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
    /// What `same_class` asks.
    pub rule: ClassRule,
    /// Whether the allowances keep `same_class` from being proved. The rule then goes on without
    /// them, since a breach may still be found.
    pub lacks_room: bool,
    pub obstacle: Option<Obstacle>,
    pub unchecked_bound: Option<f64>,
    /// Holds the variant's outputs, once a method has bounded them.
    pub variant_range: Option<Vec<Interval>>,
    on_image: Vec<Reading>,
    /// The point nearest to the image, and the readings there.
    home: (Point, Vec<Reading>),
    allowances: [Allowance; 2],
    /// The witness so far.
    replayed: Replayed,
    /// Each model's outputs by interval arithmetic.
    coarse: [OnceCell<Vec<Interval>>; 2],
    bisections_left: usize,
    last_report: Option<Instant>,
}

impl<'j, 'a> Job<'j, 'a> {
    /// `on_image` and `allowances` have each model's reading and allowance on the image itself.
    pub fn new(
        setting: Setting<'j, 'a>,
        probes: Vec<Probe<'a>>,
        on_image: Vec<Reading>,
        allowances: [Allowance; 2],
    ) -> Self {
        let Setting { settings, monitor, budget, started, image, space } = setting;
        let start = space.snap(&space.whole, space.centre.iter().copied());
        let mut job = Self {
            findings: Findings::new(&start, on_image[0].outputs.len()),
            ledger: Ledger::new(),
            agreement: Agreement::Unknown,
            rule: ClassRule { margin: settings.require.margin, allowances: [0.0; 2] },
            lacks_room: false,
            obstacle: None,
            unchecked_bound: None,
            variant_range: None,
            home: (start.clone(), on_image.clone()),
            allowances,
            replayed: Replayed { point: start.clone(), discrepancy: 0.0, error: f64::INFINITY },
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
        if job.probes.len() == 2 && space.is_wide {
            job.measure_far_allowances();
        }
        job.rule.allowances = job.allowances.map(|allowance| allowance.logits);
        if !start.iter().map(|&value| f64::from(value)).eq(space.centre.iter().copied()) {
            job.home.1 = job.read(&start);
        }
        job.record(&start, &job.home.1.clone());
        job
    }

    /// One model's allowance at a point.
    fn measure_allowance(&mut self, side: usize, point: &Point) -> Allowance {
        let (probe, input) = (&mut self.probes[side], self.space.input_at(self.image, point));
        probe.go_to(&self.space.indices, point);
        Allowance::measure(probe.graph(), &input, probe.trace.output(), Tipping::AlsoNearest)
    }

    /// Rounding grows with the values, so a wide region is also measured at its extremes.
    fn measure_far_allowances(&mut self) {
        let corner = |end: fn(&Interval) -> f64| self.space.snap(&self.space.whole, self.space.whole.iter().map(end));
        let corners = [corner(|range| range.low), corner(|range| range.high)];
        for side in (0..2).filter(|&side| !self.probes[side].is_bit_true()).collect::<Vec<_>>() {
            for point in corners.iter().cloned().chain(self.towards_overflow(side)) {
                if self.budget.check_time().is_ok() {
                    self.allowances[side] = self.allowances[side].max(self.measure_allowance(side, &point));
                }
            }
        }
    }

    /// The corner that most drives the first float16 neuron that intervals cannot keep from overflowing.
    fn towards_overflow(&self, side: usize) -> Option<Point> {
        let (probe, is_half) = (&self.probes[side], |node: &Node| node.precision == Precision::Float16);
        probe.graph().nodes().iter().find(|node| is_half(node))?;
        let overflows = |range: &Interval| Precision::Float16.round(range.magnitude()).is_infinite();
        let may_overflow = |node: &Node, ranges: &[Interval]| is_half(node) && ranges.iter().any(overflows);
        let (node, ranges) =
            interval::bound_until(probe.graph(), &self.input_ranges(), self.budget, may_overflow).ok()?;
        let (neuron, mut seed) = (top_class(ranges.iter().map(|range| range.magnitude())), vec![0.0; ranges.len()]);
        seed[neuron] = 1f64.copysign(ranges[neuron].middle());
        let slopes = gradient_at(&probe.trace, node, &seed);
        let slopes: Vec<_> = self.space.indices.iter().map(|&index| slopes[index]).collect();
        overflows(&ranges[neuron])
            .then(|| self.space.snap(&self.space.whole, super::frame::corner(&self.space.whole, &slopes)))
    }

    /// How far the runtimes' own rounding may move a difference.
    pub fn allowance(&self) -> f64 {
        let of_model = |(probe, allowance): (&Probe, Allowance)| match probe.compared {
            Outputs::Logits => allowance.logits,
            Outputs::Probabilities => allowance.on_probabilities(),
        };
        self.probes.iter().zip(self.allowances).map(of_model).sum()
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

    /// Takes in that the rule holds on the whole region.
    pub fn prove_agreement(&mut self) {
        if self.wants_agreement() && !self.lacks_room {
            self.agreement = Agreement::Proved;
        }
    }

    /// Both models' logits nearest the image.
    pub fn home_logits(&self) -> [&Logits; 2] {
        [0, 1].map(|side| &self.home.1[side].logits)
    }

    fn read(&mut self, point: &[f32]) -> Vec<Reading> {
        let read = |probe: &mut Probe<'a>| {
            probe.go_to(&self.space.indices, point);
            probe.read()
        };
        self.probes.iter_mut().map(read).collect()
    }

    /// Runs the models on a point, and keeps what that shows.
    pub fn replay(&mut self, point: &Point) -> Vec<Reading> {
        let readings = self.read(point);
        self.record(point, &readings);
        readings
    }

    /// Keeps what the models' own readings at a point show.
    pub fn record(&mut self, point: &Point, readings: &[Reading]) {
        let differences = differences(readings);
        let largest = differences.iter().fold(0.0f64, |largest, difference| difference.abs().max(largest));
        let error: f64 = readings.iter().map(|reading| reading.error).sum();
        // A code in doubt can put an output a whole step from any value that it really takes.
        let is_doubtful =
            error > self.noticeable_error() && self.probes.iter().any(|probe| probe.graph().has_quantizers());
        if !is_doubtful || self.findings.largest() == f64::NEG_INFINITY {
            self.findings.offer(point, &differences);
        }
        let error = if error == 0.0 && readings.len() == 1 { 0.0 } else { error + gamma(2) * (largest + error) };
        let replayed = Replayed { point: point.clone(), discrepancy: largest, error };
        let strength = |replayed: &Replayed| (replayed.proved(), replayed.discrepancy, -replayed.error);
        if largest.is_finite() && strength(&replayed) > strength(&self.replayed) {
            self.replayed = replayed;
        }
        if let ([original, variant], Agreement::Unknown) = (readings, &self.agreement) {
            let logits = [&original.logits, &variant.logits];
            if let Some([original, variant]) = self.rule.breach(logits) {
                self.agreement = Agreement::Refuted { witness: self.witness(point), original, variant };
            } else if self.wants_agreement()
                && !self.rule.holds_at(logits)
                && self.rule.without_allowances().holds_at(logits)
            {
                (self.rule, self.lacks_room) = (self.rule.without_allowances(), true);
            }
        }
    }

    /// An error of evaluation above this would change the figures that a user sees.
    fn noticeable_error(&self) -> f64 {
        self.settings.tolerance.max(1e-3)
    }

    /// Takes in a point that a skeleton evaluated.
    pub fn offer(&mut self, sample: Sample) {
        // A skeleton can put a value on the wrong side of a quantizer's step.
        if !self.probes.iter().any(|probe| !probe.is_stepped() && probe.graph().has_quantizers()) {
            self.findings.offer(&sample.point, &sample.differences);
        } else if self.findings.is_beaten_by(&sample.differences) {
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
        for _ in 0..40 {
            let middle = self
                .space
                .snap(&self.space.whole, near.iter().zip(&*far).map(|(&a, &b)| f64::midpoint(a.into(), b.into())));
            if !self.wants_agreement() || middle == near || middle == far || self.budget.check_time().is_err() {
                break;
            }
            let readings = self.replay(&middle);
            if readings[0].logits.top_class() == class { near = middle } else { far = middle }
        }
    }

    fn witness(&self, point: &[f32]) -> Witness {
        Witness { indices: self.space.indices.clone(), values: point.into(), coordinates: Vec::new() }
    }

    /// Replays the best point, unless it is the witness already.
    fn confirm(&mut self) {
        let best = self.findings.point(self.findings.best()).clone();
        if best != self.replayed.point {
            self.replay(&best);
        }
    }

    /// Measures the allowances at the witness too. One that is more than twice as large is no
    /// chance result, so it replaces the one that a proof of `same_class` left room for.
    fn check_allowances_at_witness(&mut self) {
        for side in (0..2).filter(|&side| !self.probes[side].is_bit_true()).collect::<Vec<_>>() {
            let allowance = self.measure_allowance(side, &self.replayed.point.clone());
            if allowance.logits > 2.0 * self.allowances[side].logits {
                self.allowances[side] = allowance;
                if self.agreement == Agreement::Proved && self.settings.require.same_class {
                    (self.agreement, self.lacks_room) = (Agreement::Unknown, true);
                }
            }
        }
    }

    /// Whether the job may stop because it has failed.
    pub fn has_failed_early(&mut self) -> bool {
        let require = self.settings.require;
        if self.settings.stop != Stop::Verdict {
            return false;
        }
        let limit = require.max_discrepancy.unwrap_or(f64::MAX);
        if self.findings.largest() > limit && self.replayed.proved() <= limit {
            self.confirm();
        }
        self.replayed.proved() > limit || require.same_class && matches!(self.agreement, Agreement::Refuted { .. })
    }

    /// The bound on an end that needs no more work. No bound gets nearer than `slack` to the truth.
    pub fn target(&self, end: End, slack: f64) -> f64 {
        let (witnessed, floor) = (self.findings.values[end.0], 1.25 * slack);
        let Requirement { max_discrepancy, same_class, .. } = self.settings.require;
        match (self.settings.stop, max_discrepancy) {
            (Stop::Verdict, Some(limit)) => {
                // Once the allowance rules a pass out, all that is left is to rule out a failure.
                let passing = add_down(limit, -self.allowance());
                (if self.findings.largest() <= passing { passing } else { limit }).max(witnessed + floor + 1e-9)
            }
            (Stop::Verdict, None) if same_class => f64::MAX,
            _ => witnessed + (0.999 * self.settings.tolerance).max(floor),
        }
    }

    /// One model's compared outputs over the whole region, by interval arithmetic.
    pub fn coarse(&self, side: usize) -> &[Interval] {
        self.coarse[side].get_or_init(|| {
            let logits = self.coarse_logits(side);
            if self.probes[side].compared == Outputs::Logits { logits } else { interval::softmax(&logits) }
        })
    }

    fn input_ranges(&self) -> Vec<Interval> {
        let mut input: Vec<_> = self.image.iter().map(|&value| Interval::point(value.into())).collect();
        self.space.indices.iter().zip(&self.space.whole).for_each(|(&index, &range)| input[index] = range);
        input
    }

    pub fn coarse_logits(&self, side: usize) -> Vec<Interval> {
        // This is the bound of last resort, so it may run a little past the job's end.
        let began = Instant::now();
        let is_over = || began.elapsed().as_millis() > 300 && (self.budget.is_over)();
        let budget = Budget { is_over: &is_over, ..self.budget };
        interval::bound(self.probes[side].graph(), &self.input_ranges(), budget)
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
        if self.probes.len() == 2 && self.space.is_wide && halt.is_none() {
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
        let variant = self.probes.len() - 1;
        let mut outcome = Outcome {
            original: self.on_image[0].outputs.clone(),
            variant: self.on_image[variant].outputs.clone(),
            variant_range: self.variant_range.clone().unwrap_or_else(|| self.coarse(variant).into()),
            witnessed: ranges_of(&self.findings.values).into_iter().zip(&proved).map(inside).collect(),
            proved,
            witness: self.witness(&self.replayed.point),
            witnessed_discrepancy,
            witness_error,
            allowance: self.allowance(),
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
        let require = self.settings.require;
        let is_decided = outcome.verdict(&require) != Verdict::Undecided;
        let is_closed = outcome.gap() <= self.settings.tolerance && !self.wants_agreement();
        let proved = outcome.proved_discrepancy();
        let lacks_room = require.max_discrepancy.map_or(outcome.allowance.is_infinite(), |limit| {
            proved <= limit && limit < add_up(proved, outcome.allowance)
        });
        let allowance = (lacks_room || self.lacks_room && self.wants_agreement()).then_some(Obstacle::Allowance);
        (outcome.stopped, outcome.obstacle) = match (self.settings.stop, halt) {
            (Stop::Verdict, _) if is_decided => (Stopped::Verdict, None),
            _ if is_closed => (Stopped::Tolerance, allowance),
            (_, Some(Halt::Time)) => (Stopped::Time, self.obstacle),
            (_, Some(Halt::Memory)) => (Stopped::Memory, self.obstacle),
            (_, Some(Halt::Overflow)) => (Stopped::Stalled, Some(Obstacle::Rounding)),
            _ => (Stopped::Stalled, allowance.or(self.obstacle)),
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
