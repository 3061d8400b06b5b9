//! Builds the narrower skeleton a stage at a time.
//!
//! A unit that stays nonlinear keeps its symbol and its slope. So only those that turn stable are
//! substituted, which costs a small part of what a restriction with new slopes does.

use std::sync::Arc;

use super::{
    arguments::{Argument, Arguments},
    cuboid::{Cuboid, Vector},
    guide::{Guide, Runs},
    sweep::{AT_ONCE, Sweeper},
};
use crate::{
    domain::{
        Budget, Halt,
        skeleton::{Block, Curve, Form, Pair, Phase, Skeleton, Substitution, Unit},
        tighten::Restricted,
    },
    eval::top_class,
    heuristics::{self, Shortcut},
    numeric::Interval,
};

pub struct Narrowed {
    pub skeleton: Skeleton,
    /// What became of each unit.
    pub restricted: Vec<Restricted>,
    /// One for each objective.
    pub peaks: Vec<Peak>,
}

/// Where a function is highest over a cuboid.
pub struct Peak {
    /// A bound on it.
    pub top: f64,
    /// The inputs at the corner that gave the bound.
    pub corner: Vec<f64>,
}

impl Skeleton {
    /// Whether [`Self::narrow`] applies.
    pub fn has_few_corners(&self) -> bool {
        (1..=heuristics::inputs::MOST_FOR_CORNERS).contains(&self.inputs())
            && self.units.iter().all(|unit| unit.curve == Curve::Relu)
            && self.shortcuts.allows(Shortcut::Corners)
    }

    /// The same skeleton over a cuboid within its set. `objectives` are forms in this one's symbols,
    /// each with a sign.
    pub fn narrow(&self, cuboid: &Cuboid, objectives: &[(&Form, f64)], budget: Budget) -> Result<Narrowed, Halt> {
        budget.check_numbers(2 * self.restriction_size())?;
        self.shortcuts.note(Shortcut::Corners);
        let mut child = Self { layers: self.layers.clone(), ..self.empty_over(&cuboid.part, cuboid.slabs()) };
        child.units.reserve(self.units.len());
        child.ranges.reserve(self.units.len());
        child.fitted_slopes.reserve(self.units.len() * self.inputs());
        let sweeper = Sweeper::new(cuboid, self.ranges.len());
        let mut narrowing = Narrowing {
            parent: self,
            substitution: Substitution::in_symbols(self, &child.ranges),
            guide: sweeper.guide(),
            sweeper,
            child,
            coordinates: cuboid.coordinates(),
            bounds: self.units.iter().map(|unit| unit.bounds).collect(),
            restricted: Vec::with_capacity(self.units.len()),
            stable: Vec::new(),
            swept: Swept::default(),
            budget,
        };
        for stage in &self.stages {
            narrowing.add_stage(&self.blocks[stage.clone()])?;
        }
        let peaks = narrowing.peaks(cuboid, objectives)?;
        let Narrowing { child: mut skeleton, substitution, restricted, .. } = narrowing;
        skeleton.outputs = substitution.rewrite_all(&self.outputs, skeleton.ranges.len());
        Ok(Narrowed { skeleton, restricted, peaks })
    }
}

struct Narrowing<'a> {
    parent: &'a Skeleton,
    child: Skeleton,
    substitution: Substitution,
    sweeper: Sweeper,
    guide: Guide,
    /// Those of the cuboid.
    coordinates: Vec<Vector>,
    /// These two are for each of the parent's units.
    bounds: Vec<Interval>,
    restricted: Vec<Restricted>,
    /// The parent's units that have turned stable, with their arguments and their sizes. They may still be partners.
    stable: Vec<(usize, Form, f64)>,
    swept: Swept,
    budget: Budget<'a>,
}

/// What the last sweeps at the corners found of some rows.
#[derive(Default)]
struct Swept {
    runs: Runs,
    ranges: Vec<Interval>,
    /// For each row, one for each corner.
    envelopes: Vec<[f64; 2]>,
}

fn is_unstable(bounds: Interval) -> bool {
    Curve::Relu.as_line(bounds).is_none()
}

impl Narrowing<'_> {
    fn add_stage(&mut self, blocks: &[Arc<Block>]) -> Result<(), Halt> {
        let first = self.restricted.len();
        let units = &self.parent.units[first..blocks[blocks.len() - 1].unit_range().end];
        let groups: Vec<_> = blocks.iter().map(|block| (&block.symbols[..], &block.coefficients[..])).collect();
        let errors = units.iter().map(|unit| unit.form_error).collect();
        let arguments = Arguments::new(&groups, errors, &self.substitution, &self.child.ranges);

        let pairs = self.bound_pairs(&arguments)?;
        let is_lone = |&row: &usize| pairs[row].is_none() && is_unstable(self.bounds[first + row]);
        let lone: Vec<_> = (0..units.len()).filter(is_lone).collect();
        self.sweep(&arguments, &lone)?;
        for (row, &range) in lone.iter().zip(&self.swept.ranges) {
            self.bounds[first + row] = self.bounds[first + row].meet(range);
        }

        let (first_new, mut kept) = (self.child.units.len(), Vec::with_capacity(units.len()));
        for (row, (unit, &pair)) in units.iter().zip(&pairs).enumerate() {
            let (bounds, Argument { error: form_error, size, .. }) = (self.bounds[first + row], arguments.row(row));
            if is_unstable(bounds) {
                self.restricted.push(Restricted::Unit(self.child.units.len()));
                self.child.push(Unit { bounds, form_error, size, pair, ..*unit });
                self.substitution.keep(&self.child.ranges);
                match pair {
                    Some(pair) => self.describe_paired(pair),
                    None => self.describe_lone(lone.partition_point(|&other| other < row)),
                }
                kept.push(row);
            } else {
                let (phase, argument) = (if bounds.high > 0.0 { Phase::On } else { Phase::Off }, arguments.form(row));
                self.substitution.push(phase.slope() - unit.slope, &argument, (0.0, None), 0.0, &self.child.ranges);
                self.restricted.push(Restricted::Stable(phase));
                self.stable.push((first + row, argument, size));
            }
        }
        if !kept.is_empty() {
            self.child.stages.push(self.child.blocks.len()..self.child.blocks.len() + 1);
            self.child.blocks.push(Arc::new(arguments.into_block(&kept, first_new)));
        }
        Ok(())
    }

    /// Bounds each paired unit of the next stage by its partner and their distance, and gives each row's
    /// pair if it still helps.
    fn bound_pairs(&mut self, arguments: &Arguments) -> Result<Vec<Option<Pair>>, Halt> {
        let Self { parent, child, sweeper, bounds, restricted, stable, budget, .. } = self;
        let (first, mut pairs) = (restricted.len(), vec![None; arguments.count()]);
        let mut follow = |row: usize, pair: &Pair, distance: Interval| {
            bounds[first + row] = bounds[first + row].meet(bounds[pair.unit].times(pair.scale) + distance);
            Some(bounds[first + row]).filter(|&bounds| is_unstable(bounds))
        };
        let argument_of = |old: usize| match restricted[old] {
            Restricted::Unit(unit) => {
                let ((symbols, coefficients), Unit { form_error, size, .. }) =
                    (child.argument(unit), &child.units[unit]);
                Argument { symbols, coefficients, error: *form_error, size: *size }
            }
            Restricted::Stable(_) => {
                let (_, form, size) = &stable[stable.partition_point(|other| other.0 < old)];
                Argument { symbols: &form.symbols, coefficients: &form.coefficients, error: form.error, size: *size }
            }
        };
        let units = &parent.units[first..][..pairs.len()];
        let paired = units.iter().enumerate().filter_map(|(row, unit)| Some((row, unit.pair.as_ref()?)));
        let open: Vec<_> = paired.filter(|&(row, pair)| follow(row, pair, pair.distance).is_some()).collect();
        for open in open.chunks(AT_ONCE) {
            budget.check_time()?;
            let sides = open.iter().map(|&(row, pair)| (arguments.row(row), pair.scale, argument_of(pair.unit)));
            for (&(row, old), distance) in open.iter().zip(sweeper.distances(child, &sides.collect::<Vec<_>>())?) {
                let distance = distance.meet(old.distance);
                if let (Some(bounds), Some(partner)) = (follow(row, old, distance), restricted[old.unit].unit()) {
                    let pair = Pair::new(partner, old.scale, Curve::Relu, units[row].slope, distance);
                    pairs[row] = pair.helps(Curve::Relu, bounds).then_some(pair);
                }
            }
        }
        Ok(pairs)
    }

    fn sweep(&mut self, arguments: &Arguments, rows: &[usize]) -> Result<(), Halt> {
        let Swept { runs, ranges, envelopes } = &mut self.swept;
        ranges.clear();
        envelopes.clear();
        self.guide.run(arguments, rows, runs);
        for (rows, moments) in rows.chunks(AT_ONCE).zip(runs.moments.chunks(AT_ONCE)) {
            self.budget.check_time()?;
            let queries: Vec<_> = rows.iter().map(|&row| arguments.row(row)).collect();
            let aims: Vec<_> = moments.iter().flat_map(|&[_, ends @ ..]| ends).collect();
            let found = self.sweeper.envelopes(&self.child, &queries, (&self.guide, &aims), envelopes)?;
            ranges.extend(&found[..rows.len()]);
        }
        Ok(())
    }

    fn peaks(&mut self, cuboid: &Cuboid, objectives: &[(&Form, f64)]) -> Result<Vec<Peak>, Halt> {
        let groups: Vec<_> = objectives.iter().map(|(form, _)| (&form.symbols[..], &form.coefficients[..])).collect();
        let errors = objectives.iter().map(|(form, _)| form.error).collect();
        let arguments = Arguments::new(&groups, errors, &self.substitution, &self.child.ranges);
        self.sweep(&arguments, &Vec::from_iter(0..objectives.len()))?;
        let Swept { ranges, envelopes, .. } = &self.swept;
        let swept = ranges.iter().zip(envelopes.chunks(cuboid.corners.len()));
        let peaks = swept.zip(objectives).map(|((range, envelopes), &(_, sign))| {
            let corner = cuboid.corners[top_class(envelopes.iter().map(|ends| ends[usize::from(sign < 0.0)]))];
            let corner = self.child.centre.iter().zip(corner).map(|(centre, offset)| centre + offset).collect();
            Peak { top: range.times(sign).high, corner }
        });
        Ok(peaks.collect())
    }

    /// Tells the sweeper, the guide and the branching of the child's newest unit.
    fn describe_paired(&mut self, pair: Pair) {
        let (child, inputs) = (&mut self.child, self.parent.inputs());
        self.sweeper.add_unit(child, &[]);
        self.guide.add_paired(pair, child.symbol_of(pair.unit));
        for place in pair.unit * inputs..(pair.unit + 1) * inputs {
            child.fitted_slopes.push(pair.scale * child.fitted_slopes[place]);
        }
    }

    /// The same for one that has this place among those swept.
    fn describe_lone(&mut self, place: usize) {
        let (child, swept, inputs) = (&mut self.child, &self.swept, self.parent.inputs());
        self.sweeper.add_unit(child, &swept.envelopes[place << inputs..][..1 << inputs]);
        self.guide.add_lone(&child.units[child.units.len() - 1], &swept.runs, place);
        let fit = swept.runs.moments[place][0][1..].iter().zip(&self.coordinates);
        let slope = |input: usize| fit.clone().map(|(moment, gradient)| moment * gradient[input]).sum::<f64>();
        child.fitted_slopes.extend((0..inputs).map(slope));
    }
}
