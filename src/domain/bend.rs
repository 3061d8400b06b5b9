//! Takes a layer's forms through a function of one value.

use std::sync::Arc;

use super::{
    Curve, Form, Halt,
    grow::{Candidate, Fate},
    pass::{Layer, Walk},
    patch::{self, Field, Patch},
};
use crate::{
    graph::{Activation, NodeId},
    numeric::{Interval, rounding::gamma},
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
        for (knee, weight) in knees {
            let bent = self.hinge(source, knee, field.clone())?;
            sum.noise += weight.abs() * bent.noise
                + gamma(4) * (weight.abs() * self.reach(&bent.field) + (1.0 + straight.abs()) * reach);
            sum.field = patch::add(&sum.field, &scaled(bent.field, weight), channels);
            if let Activation::Clip { low, high } = activation
                && knee == low
            {
                let clipped = |range: &Interval| {
                    Interval::new(low, (range.times(1.0 + gamma(2)) + Interval::point(low)).high.min(high))
                };
                sum.known = bent.known.iter().map(|pixel| pixel.iter().map(clipped).collect()).collect();
            }
        }
        Ok(sum)
    }

    /// How `relu(z - knee)` moves.
    fn hinge(&mut self, source: NodeId, knee: f64, field: Field) -> Result<Layer, Halt> {
        let pass = self.pass;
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
        let budget = self.budget().less(8 * sites.iter().map(|site| site.patch.coefficients.len()).sum::<usize>());
        let (mut candidates, mut lines, mut numbers) = (Vec::new(), Vec::with_capacity(sites.len()), 0);
        for site in sites.iter_mut() {
            budget.check_time()?;
            let (curve, spread) = (site.curve, site.patch.spread(&self.skeleton.ranges));
            if !spread.squared_reach().is_finite() {
                return Err(Halt::Overflow);
            }
            let mut symbols: Option<Arc<[u32]>> = None;
            let mut fates = Vec::with_capacity(site.before.len());
            for (channel, &before) in site.before.iter().enumerate() {
                let bounds = Interval::point(before) + spread.range(channel);
                let line = curve.as_line(bounds);
                if line.is_none() {
                    // Its form is held twice while it is stored, and it may add a row to the patch.
                    numbers += 2 * site.patch.symbols.len() + site.before.len() + 32;
                    budget.check_numbers(numbers)?;
                    let symbols = symbols.get_or_insert_with(|| site.patch.symbols[..].into()).clone();
                    let mut form = Form { symbols, coefficients: site.patch.column(channel).collect(), slop: 0.0 };
                    form.coefficients[0] += before;
                    candidates.push(Candidate { form, curve, bounds: Interval::ALL, partner: None });
                }
                if curve == Curve::Relu {
                    site.known.push(Interval::new(bounds.low.max(0.0), bounds.high.max(0.0)));
                }
                fates.push(line.map(Fate::line));
            }
            lines.push((fates, spread.reach));
        }
        if candidates.iter().filter(|candidate| candidate.curve.is_piecewise()).count() / 4
            > self.pass.effort.most_units
        {
            return Err(Halt::Crowded);
        }
        self.matcher.iter_mut().try_for_each(|matcher| matcher.propose(self.skeleton, &mut candidates, budget))?;
        let layer = self.skeleton.layers.len() - 1;
        let mut decided = self.skeleton.add_stage(candidates, layer, self.pass.effort, budget)?.into_iter();
        let mut squares = 0.0;
        for (site, (fates, reach)) in sites.iter_mut().zip(lines) {
            budget.check_time()?;
            let is_relu = site.curve == Curve::Relu;
            let fates: Vec<Fate> = fates.into_iter().filter_map(|line| line.or_else(|| decided.next())).collect();
            site.patch.scale(&fates.iter().map(|fate| fate.slope).collect::<Vec<_>>());
            for (channel, fate) in fates.iter().enumerate() {
                let (before, after) = (site.before[channel], site.after[channel]);
                site.patch.coefficients[channel] += fate.slope * before + fate.constant - after;
                // A ReLU rounds only where it may switch, and there its base is within its reach.
                squares += if is_relu {
                    reach[channel]
                } else {
                    fate.slope * (reach[channel] + before.abs()) + fate.constant.abs() + after.abs()
                }
                .powi(2);
                if let Some(symbol) = fate.symbol {
                    site.patch.symbols.push(symbol);
                    site.patch.coefficients.extend((0..fates.len()).map(|column| f64::from(column == channel)));
                } else if is_relu && fate.slope == 0.0 {
                    site.known[channel] = Interval::point(0.0);
                }
            }
        }
        Ok(gamma(10) * squares.sqrt())
    }
}
