//! One job under way.

use std::{
    cell::OnceCell,
    time::{Duration, Instant},
};

use super::{
    allowance::Allowances,
    best_points::{BestPoints, End},
    factor_curve::FactorCurve,
    model_runner::{ModelRunner, Reading, SIGNS, read_all},
    outcome::{Agreement, Obstacle},
    set_counts::SetCounts,
    task::Task,
};
use crate::{
    analysis::question::{ClassRule, Logits, Movers, Outputs, Point, Requirement, Stop},
    domain::{Budget, Halt, interval},
    graph::Quantizer,
    heuristics,
    numeric::{Interval, rounding::add_down},
};

/// Intervals are the bound of last resort, so they may run this far past a job's end.
const INTERVALS_GRACE: Duration = Duration::from_millis(300);

/// The least time between two checkpoints.
pub const SAVE_INTERVAL: Duration = Duration::from_secs(3);

/// A replayed point, and the discrepancy there.
#[derive(Clone)]
pub struct Replayed {
    pub point: Point,
    pub discrepancy: f64,
    /// Bounds the error of `discrepancy`.
    pub error: f64,
}

impl Replayed {
    /// The discrepancy that the point surely attains.
    pub fn proved(&self) -> f64 {
        add_down(self.discrepancy, -self.error).max(0.0)
    }
}

pub struct Job<'j, 'a> {
    pub task: Task<'j>,
    /// The original, then the variant if there is one.
    pub models: Vec<ModelRunner<'a>>,
    pub best_points: BestPoints,
    pub sets: SetCounts,
    pub agreement: Agreement,
    /// What `same_class` asks.
    pub rule: ClassRule,
    /// Whether the allowances keep `same_class` from being proved. The rule then goes on without
    /// them, since a breach may still be found.
    pub lacks_room: bool,
    /// Whether its proofs left room for a smaller allowance than it now has.
    pub(super) has_stale_proofs: bool,
    pub obstacle: Option<Obstacle>,
    pub unchecked_bound: Option<f64>,
    /// Holds the variant's outputs, once a method has bounded them.
    pub variant_range: Option<Vec<Interval>>,
    /// For a region of one factor.
    pub curve: Option<FactorCurve>,
    pub(super) on_image: Vec<Reading>,
    /// The point nearest to the image, and the readings there.
    pub(super) home: (Point, Vec<Reading>),
    pub(super) allowances: Allowances,
    /// The witness so far.
    pub(super) replayed: Replayed,
    pub(super) bisections_left: usize,
    pub(super) last_report: Option<Instant>,
    pub(super) next_save: Instant,
    /// What halted the job, as of its last outcome.
    pub(super) halt: Option<Halt>,
    /// Each model's outputs by interval arithmetic.
    coarse: [OnceCell<Vec<Interval>>; 2],
}

impl<'j, 'a> Job<'j, 'a> {
    /// `on_image` and `allowances` have each model's reading and allowance on the image itself.
    pub fn new(
        task: Task<'j>,
        mut models: Vec<ModelRunner<'a>>,
        on_image: Vec<Reading>,
        mut allowances: Allowances,
    ) -> Self {
        let start = task.space.snap(&task.space.whole, task.space.centre.iter().copied());
        if models.len() == 2 && task.space.is_wide && task.space.movers == Movers::All {
            allowances.widen_over_region(task, &mut models);
        }
        let is_image = start[..] == task.space.centre[..];
        models
            .iter_mut()
            .for_each(|model| if is_image { model.go_to_image() } else { model.go_to(task.space, &start) });
        // Elsewhere the start is only one witness among many, for which a deep model's costly run is wasted.
        let is_basis_of_proof = task.space.is_line_of_images() || task.settings.require.same_class;
        let at_start = match is_basis_of_proof {
            true => read_all(&mut models, task.budget),
            false => models.iter().map(ModelRunner::glance).collect(),
        };
        Self {
            best_points: BestPoints::new(&start, on_image[0].outputs.len()),
            sets: SetCounts::new(),
            agreement: Agreement::Unknown,
            rule: ClassRule {
                margin: task.settings.require.margin,
                allowances: allowances.0.map(|allowance| allowance.logits),
            },
            lacks_room: false,
            has_stale_proofs: false,
            obstacle: None,
            unchecked_bound: None,
            variant_range: None,
            home: (start.clone(), at_start),
            replayed: Replayed { point: start, discrepancy: 0.0, error: f64::INFINITY },
            coarse: Default::default(),
            bisections_left: heuristics::attack::CLASS_BISECTIONS,
            last_report: None,
            next_save: task.started + SAVE_INTERVAL,
            halt: None,
            curve: None,
            task,
            models,
            on_image,
            allowances,
        }
    }

    /// How far the runtimes' own rounding may move a difference.
    pub fn allowance(&self) -> f64 {
        self.allowances.on_difference(&self.models)
    }

    pub fn classes(&self) -> usize {
        self.on_image[0].outputs.len()
    }

    pub fn ends(&self) -> impl Iterator<Item = End> + Clone + use<> {
        End::all(self.classes())
    }

    /// Those of the models that are constant on cells.
    pub fn input_quantizers(&self) -> Vec<Quantizer> {
        self.models.iter().flat_map(|model| model.quantizers.clone()).flatten().collect()
    }

    pub fn compared(&self) -> Outputs {
        self.task.settings.require.outputs
    }

    /// Whether the job has yet to settle `same_class`.
    pub fn wants_agreement(&self) -> bool {
        self.task.settings.require.same_class && self.agreement == Agreement::Unknown
    }

    /// Takes in that the rule holds on the whole region.
    pub fn prove_agreement(&mut self) {
        if self.wants_agreement() && !self.lacks_room {
            self.agreement = Agreement::Proved;
        }
    }

    /// The rule as it was before any lack of room.
    pub fn rule_with_allowances(&self) -> ClassRule {
        ClassRule { allowances: self.allowances.0.map(|allowance| allowance.logits), ..self.rule }
    }

    /// Both models' readings nearest the image.
    pub fn home_readings(&self) -> &[Reading] {
        &self.home.1
    }

    /// Both models' logits nearest the image.
    pub fn home_logits(&self) -> [&Logits; 2] {
        [0, 1].map(|side| &self.home.1[side].logits)
    }

    /// Whether the job may stop because it has failed.
    pub fn has_failed_early(&self) -> bool {
        let require = self.task.settings.require;
        self.task.settings.stop == Stop::Verdict
            && (require.max_discrepancy.is_some_and(|limit| self.replayed.proved() > limit)
                || require.same_class && matches!(self.agreement, Agreement::Refuted { .. }))
    }

    /// The bound on an end that needs no more work. No bound gets nearer than `rounding_error` to the truth.
    pub fn target(&self, end: End, rounding_error: f64) -> f64 {
        let (witnessed, floor) = (self.best_points.values[end.0], heuristics::rounds::ROUNDING_FLOOR * rounding_error);
        let Requirement { max_discrepancy, same_class, .. } = self.task.settings.require;
        match (self.task.settings.stop, max_discrepancy) {
            (Stop::Verdict, Some(limit)) => {
                // Once the allowance rules a pass out, all that is left is to rule out a failure.
                let passing = add_down(limit, -self.allowance());
                // A wide region's allowance may yet rise when it is measured at the witness.
                let room = passing - self.best_points.largest();
                let spare = if self.task.space.is_wide { heuristics::rounds::SPARE_ROOM * room } else { 0.0 };
                (if room >= 0.0 { passing - spare } else { limit }).max(witnessed + floor + 1e-9)
            }
            (Stop::Verdict, None) if same_class => f64::MAX,
            _ => witnessed + (heuristics::rounds::TOLERANCE_SHARE * self.task.settings.tolerance).max(floor),
        }
    }

    /// One model's compared outputs over the whole region, by interval arithmetic.
    pub fn coarse(&self, side: usize) -> &[Interval] {
        self.coarse[side].get_or_init(|| {
            let logits = self.coarse_logits(side);
            if self.models[side].compared == Outputs::Logits { logits } else { interval::softmax(&logits) }
        })
    }

    pub fn coarse_logits(&self, side: usize) -> Vec<Interval> {
        let began = Instant::now();
        let is_over = || began.elapsed() > INTERVALS_GRACE && (self.task.budget.is_over)();
        let budget = Budget { is_over: &is_over, ..self.task.budget };
        interval::bound(self.models[side].graph(), &self.task.space.input_ranges(&self.task.space.whole), budget)
            .unwrap_or_else(|_| vec![Interval::ALL; self.classes()])
    }

    /// The part of each end that the chosen models make up, by interval arithmetic.
    pub fn coarse_ends(&self, is_chosen: impl Fn(&ModelRunner) -> bool) -> Vec<f64> {
        let sides: Vec<_> = (0..self.models.len()).filter(|&side| is_chosen(&self.models[side])).collect();
        let range = |class: usize| {
            sides.iter().fold(Interval::point(0.0), |sum, &side| sum + self.coarse(side)[class].times(SIGNS[side]))
        };
        let ranges: Vec<_> = (0..self.classes()).map(range).collect();
        self.ends().map(|end| end.of(&ranges)).collect()
    }
}
