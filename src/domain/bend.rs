//! Takes a layer's forms through a function of one value.

use std::sync::Arc;

use super::{
    Curve, Form, Halt,
    doubled::shift,
    field::{self, Field},
    grow::{Candidate, Fate},
    pass::{Layer, Walk},
    patch::Patch,
};
use crate::{
    graph::{Activation, NodeId},
    numeric::{
        Interval,
        rounding::{gamma, inflate, sum_by},
    },
};

/// One pixel on its way through a curve.
pub(super) struct Site {
    pub pixel: usize,
    /// The argument on the image.
    pub before: Vec<f64>,
    /// The result on the image.
    pub after: Vec<f64>,
    pub patch: Patch,
    pub curve: Curve,
    /// After the curve: what is known of a ReLU's result.
    pub known: Vec<Interval>,
}

impl Site {
    pub fn new(pixel: usize, before: Vec<f64>, after: Vec<f64>, patch: Patch, curve: Curve) -> Self {
        Self { pixel, before, after, patch, curve, known: Vec::new() }
    }

    /// A site of a ReLU, whose result on the image follows from its argument.
    pub fn of_relu(pixel: usize, before: Vec<f64>, patch: Patch) -> Self {
        Self::new(pixel, before.clone(), before.into_iter().map(|value| value.max(0.0)).collect(), patch, Curve::Relu)
    }

    /// Gives nothing on an overflow.
    fn straighten(&mut self, ranges: &[Interval]) -> Option<Lines> {
        let spread = Some(self.patch.spread(ranges)).filter(|spread| spread.squared_reach().is_finite())?;
        let bounds = spread.around(&self.before);
        let (mut slopes, mut constants, mut open) = (vec![0.0; bounds.len()], vec![0.0; bounds.len()], Vec::new());
        for (channel, ((&bounds, slope), constant)) in bounds.iter().zip(&mut slopes).zip(&mut constants).enumerate() {
            match self.curve.as_line(bounds) {
                Some(line) => (*slope, *constant) = line,
                None => open.push(channel),
            }
        }
        if self.curve == Curve::Relu {
            self.known = bounds.into_iter().map(|z| Interval { low: z.low.max(0.0), high: z.high.max(0.0) }).collect();
        }
        Some(Lines { slopes, constants, open, reach: spread.reach })
    }

    /// Takes the patch through the curve, with one of `fates` for each open channel. Returns the
    /// squared length of the numbers that this rounds.
    fn settle(&mut self, Lines { mut slopes, mut constants, open, reach }: Lines, fates: Vec<Fate>) -> f64 {
        let (is_relu, mut units) = (self.curve == Curve::Relu, Vec::new());
        for (channel, fate) in open.into_iter().zip(fates) {
            (slopes[channel], constants[channel]) = (fate.slope, fate.constant);
            match fate.symbol {
                Some(symbol) => units.push((channel, symbol)),
                None if is_relu && fate.slope == 0.0 => self.known[channel] = Interval::point(0.0),
                None => {}
            }
        }
        self.patch.scale(&slopes);
        let lines = || slopes.iter().zip(&constants).zip(self.before.iter().zip(&self.after));
        for (sum, ((slope, constant), (before, after))) in self.patch.constants().iter_mut().zip(lines()) {
            *sum += slope * before + constant - after;
        }
        self.patch.add_symbols(&units);
        // A ReLU rounds only where it may switch, and there its base is within its reach.
        if is_relu {
            return sum_by(&reach, |reach| reach * reach);
        }
        let sizes = lines().zip(reach).map(|(((slope, constant), (before, after)), reach)| {
            slope * (reach + before.abs()) + constant.abs() + after.abs()
        });
        sizes.map(|size| size * size).sum()
    }
}

/// The line that a site's curve is on each channel.
struct Lines {
    slopes: Vec<f64>,
    constants: Vec<f64>,
    /// The channels where it may not be one.
    open: Vec<usize>,
    reach: Vec<f64>,
}

impl Walk<'_> {
    /// `source` is the node whose values on the image the field starts from.
    pub fn activate(
        &mut self,
        id: NodeId,
        source: NodeId,
        activation: Activation,
        field: Field,
    ) -> Result<Layer, Halt> {
        let channels = self.pass.trace.graph().nodes()[id].shape.channels;
        // The function is `straight · z + Σ weight · relu(z - knee)`, plus a constant.
        let (straight, knees) = match activation {
            Activation::Sigmoid => return self.follow(id, source, Curve::Sigmoid, field),
            Activation::Tanh => return self.follow(id, source, Curve::Tanh, field),
            Activation::RELU => return self.hinge(source, 0.0, field),
            Activation::LeakyRelu(slope) => (slope, vec![(0.0, 1.0 - slope)]),
            Activation::Clip { low, high } => (
                f64::from(low.is_infinite()),
                [(low, 1.0), (high, -1.0)].into_iter().filter(|(knee, _)| knee.is_finite()).collect(),
            ),
        };
        let scaled = |mut field: Field, factor: f64| {
            field.iter_mut().flatten().for_each(|patch| patch.scale(&vec![factor; channels]));
            field
        };
        let (reach, mut sum) =
            (self.reach(&field), Layer { field: scaled(field.clone(), straight), ..Layer::default() });
        // A leak's weight is itself rounded.
        let fineness = if matches!(activation, Activation::Clip { .. }) { self.fineness() } else { 1.0 };
        for (knee, weight) in knees {
            let bent = self.hinge(source, knee, field.clone())?;
            sum.noise += weight.abs() * bent.noise
                + fineness * gamma(4) * (weight.abs() * self.reach(&bent.field) + (1.0 + straight.abs()) * reach);
            sum.field = field::add(&sum.field, &scaled(bent.field, weight), channels);
            if let Activation::Clip { low, high } = activation
                && knee == low
            {
                let clipped = |range: &Interval| {
                    Interval::new(low, (range.times(1.0 + gamma(2)) + Interval::point(low)).high.min(high))
                };
                sum.known = bent.known.iter().map(|pixel| pixel.iter().map(clipped).collect()).collect();
            }
        }
        if let Activation::Clip { low, .. } = activation
            && low.is_finite()
            && self.pass.is_doubled
        {
            sum.noise += fineness
                * gamma(2)
                * (self.reach(&sum.field) + low.abs() * ((sum.field.len() * channels) as f64).sqrt());
            shift(&mut sum.field, low);
        }
        Ok(sum)
    }

    /// How `relu(z - knee)` moves.
    fn hinge(&mut self, source: NodeId, mut knee: f64, mut field: Field) -> Result<Layer, Halt> {
        let pass = self.pass;
        if pass.is_doubled {
            shift(&mut field, -std::mem::take(&mut knee));
        }
        let before = |pixel| pass.base(source, pixel).iter().map(|value| value - knee).collect();
        self.bend_field(field, |pixel, patch| Site::of_relu(pixel, before(pixel), patch))
    }

    /// How a curve that is the node's whole function moves.
    pub fn follow(&mut self, id: NodeId, source: NodeId, curve: Curve, field: Field) -> Result<Layer, Halt> {
        let pass = self.pass;
        self.bend_field(field, |pixel, patch| {
            Site::new(pixel, pass.base(source, pixel).into(), pass.base(id, pixel).into(), patch, curve)
        })
    }

    fn bend_field(&mut self, mut field: Field, site: impl Fn(usize, Patch) -> Site) -> Result<Layer, Halt> {
        let mut sites: Vec<_> =
            field.iter_mut().enumerate().filter_map(|(pixel, patch)| Some(site(pixel, patch.take()?))).collect();
        let noise = self.bend(&mut sites)?;
        let mut known = vec![Vec::new(); field.len()];
        sites.into_iter().for_each(|site| (field[site.pixel], known[site.pixel]) = (Some(site.patch), site.known));
        Ok(Layer { field, known, noise })
    }

    /// Takes each site's patch through its curve, and returns the rounding error of doing so.
    pub fn bend(&mut self, sites: &mut [Site]) -> Result<f64, Halt> {
        let size: usize = sites.iter().map(|site| site.patch.coefficients.len()).sum();
        let (budget, ranges) = (self.budget().less(8 * size), &self.skeleton.ranges);
        let all_lines = budget.map(&mut *sites, size, |site| site.straighten(ranges))?;
        let all_lines: Vec<Lines> = all_lines.into_iter().collect::<Option<_>>().ok_or(Halt::Overflow)?;
        let (mut candidates, mut numbers) = (Vec::new(), 0);
        for (site, lines) in sites.iter().zip(&all_lines).filter(|(_, lines)| !lines.open.is_empty()) {
            budget.check_time()?;
            // A form is held twice while it is stored, and it may add a row to the patch.
            numbers += lines.open.len() * (2 * site.patch.symbols.len() + site.before.len() + 32);
            budget.check_numbers(numbers)?;
            let symbols: Arc<[u32]> = site.patch.symbols[..].into();
            candidates.extend(lines.open.iter().map(|&channel| {
                let slop = if site.patch.is_doubled() { inflate(gamma(2) * lines.reach[channel]) } else { 0.0 };
                let mut form =
                    Form { symbols: symbols.clone(), coefficients: site.patch.column(channel).collect(), slop };
                form.coefficients[0] += site.before[channel];
                Candidate { form, curve: site.curve, bounds: Interval::ALL, partner: None }
            }));
        }
        if candidates.iter().filter(|candidate| candidate.curve.is_piecewise()).count() / 4
            > self.pass.effort.most_units
        {
            return Err(Halt::Crowded);
        }
        self.matcher.iter_mut().try_for_each(|matcher| matcher.propose(self.skeleton, &mut candidates, budget))?;
        let layer = self.skeleton.layers.len() - 1;
        let mut decided = self.skeleton.add_stage(candidates, layer, self.pass.effort, budget)?.into_iter();
        let fates: Vec<Vec<_>> =
            all_lines.iter().map(|lines| decided.by_ref().take(lines.open.len()).collect()).collect();
        let is_relu = sites.iter().all(|site| site.curve == Curve::Relu);
        let sites = sites.iter_mut().zip(all_lines).zip(fates);
        let squares: f64 = budget.map(sites, size, |((site, lines), fates)| site.settle(lines, fates))?.iter().sum();
        Ok(if is_relu { self.fineness() } else { 1.0 } * gamma(10) * squares.sqrt())
    }
}
