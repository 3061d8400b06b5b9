//! Looks for witnesses by projected gradient ascent through the models themselves, for where there is no
//! skeleton. The ends compete by successive halving: after each round the lower half drops out.

use rayon::prelude::*;

use crate::{
    analysis::{
        cells::{Grid, Levels},
        job::{End, Job, SIGNS, Task, differences},
    },
    domain::Halt,
    heuristics::{self, attack::Tournament},
};

/// One end on its way up.
struct Climber {
    end: End,
    /// Anywhere in the box. The models run on the nearest point of the region.
    position: Vec<f64>,
    /// For each axis, the running means of the real models' slope and of the integer models'.
    slopes: Vec<[f64; 2]>,
    steps: usize,
    best: f64,
}

impl Climber {
    /// Runs the models where it stands, and moves on from there. `cells` are those of any integer models.
    fn step(&mut self, job: &mut Job, cells: Option<&Grid>) {
        let (space, end) = (job.task.space, self.end);
        let point = space.snap(&space.whole, self.position.iter().copied());
        self.best = self.best.max(end.sign() * differences(&job.replay(&point))[end.class()]);
        self.steps += 1;
        let blend = (self.steps as f64).recip().max(heuristics::attack::LEAST_BLEND[usize::from(cells.is_some())]);
        self.slopes.as_flattened_mut().iter_mut().for_each(|mean| *mean *= 1.0 - blend);
        let by_model: Vec<_> = job.models.par_iter().map(|model| model.slopes(end.class(), space, &point)).collect();
        for ((slopes, model), sign) in by_model.into_iter().zip(&job.models).zip(SIGNS) {
            let kind = usize::from(model.is_piecewise_constant());
            self.slopes
                .iter_mut()
                .zip(slopes)
                .for_each(|(means, slope)| means[kind] += blend * sign * end.sign() * slope);
        }
        let stride = heuristics::attack::CLIMB.0 / (self.steps as f64).sqrt();
        for (axis, ((value, &[real, integer]), range)) in
            self.position.iter_mut().zip(&self.slopes).zip(&space.whole).enumerate()
        {
            *value = match cells {
                // Within a cell only the real model moves, and that gains far more than the slopes' difference does.
                Some(cells) => {
                    let (digit, edge) = cells.summit(axis, [real, integer]);
                    space.axes[axis].snap(cells.axes[axis][digit].range, edge)
                }
                None if real + integer == 0.0 => *value,
                None => range.nearest(*value + (stride * range.width()).copysign(real + integer)),
            };
        }
    }
}

/// Ends early if it gains nothing, once the job has failed and may stop, or after its share of the job's time.
pub fn hold(job: &mut Job, Tournament { ends, first_steps, rounds, time_share }: Tournament) -> Result<(), Halt> {
    let (Task { space, settings, started, budget, .. }, quantizers) = (job.task, job.input_quantizers());
    let has_cells = !quantizers.is_empty() && space.inputs.is_box();
    let cells = has_cells.then(|| Grid::new(space, &space.whole, &quantizers, Levels::ByCodes));
    let home = differences(job.home_readings());
    let start = |end: End| end.sign() * home[end.class()];
    let largest_rise = |job: &Job| job.ends().map(|end| job.best_points.values[end.0] - start(end)).fold(0.0, f64::max);
    let reach = heuristics::attack::RISE_FACTOR * largest_rise(job);
    let can_win = |&end: &End| reach == 0.0 || start(end) + reach >= job.best_points.largest();
    let climber = |end: End| {
        let (position, slopes) = (job.best_points.point(end).to_vec(), vec![[0.0; 2]; space.axes.len()]);
        Climber { end, position, slopes, steps: 0, best: f64::NEG_INFINITY }
    };
    let entrants =
        job.best_points.ranking().into_iter().filter(can_win).take(if space.axes.is_empty() { 0 } else { ends });
    let mut climbers: Vec<_> = entrants.map(climber).collect();
    for round in 0..rounds {
        for turn in 0..climbers.len() * (first_steps << round) {
            budget.check_time()?;
            if job.has_failed_early() || started.elapsed().as_secs_f64() > time_share * settings.time.as_secs_f64() {
                return Ok(());
            }
            let count = climbers.len();
            climbers[turn % count].step(job, cells.as_ref());
            job.report(|job| vec![f64::INFINITY; 2 * job.classes()]);
        }
        if largest_rise(job) < settings.tolerance {
            break;
        }
        climbers.sort_by(|a, b| b.best.total_cmp(&a.best));
        climbers.truncate(climbers.len().div_ceil(2).max(heuristics::attack::FINALISTS));
    }
    Ok(())
}

/// Whether so many neurons switch between the image and the best point that no bound will close.
pub fn is_hopeless(job: &mut Job) -> bool {
    let (space, best) = (job.task.space, job.best_points.point(job.best_points.best()).clone());
    job.models[0].kinks_between(space, [&space.centre, &best]) > heuristics::attack::HOPELESS_KINKS
}
