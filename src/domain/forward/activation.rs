//! Takes a layer's forms through a function of one value.

use std::sync::Arc;

use super::{
    layer::{self, LayerForms, scale_all},
    pixel::PixelForms,
    propagation::{NodeForms, Propagation},
};
use crate::{
    domain::{
        Halt,
        skeleton::Curve,
        tighten::{Candidate, Relaxation, merge_equal},
    },
    graph::{Activation, Hinges, NodeId},
    heuristics,
    numeric::{
        Interval,
        rounding::{add_up, gamma, sum_by},
    },
};

/// The roundings in replacing a neuron by its relaxation, each of at most the size that
/// [`Neurons::apply_relaxations`] returns: one in scaling the form, one in `slope · before`, two in adding
/// the constant and taking off `after`, two in adding that to the form, two in the constant of the unit's
/// argument, and two where a knee was taken off `before` and `after`.
const RELAXATION_ROUNDINGS: usize = 10;

/// A hinge's part of a sum meets a rounded weight, a product, and an addition for each of two knees.
const HINGE_ROUNDINGS: usize = 4;

/// The neurons of one pixel, on their way through a curve.
pub struct Neurons {
    pub pixel: usize,
    /// The bases of the arguments.
    pub before: Vec<f64>,
    /// The bases of the results.
    pub after: Vec<f64>,
    pub forms: PixelForms,
    pub curve: Curve,
    /// For each channel, or for none: a bound on its argument that the forms do not show.
    pub upper_bounds: Vec<f64>,
    /// After the curve: what is known of a ReLU's result.
    pub known: Vec<Interval>,
}

impl Neurons {
    pub fn new(pixel: usize, before: Vec<f64>, after: Vec<f64>, forms: PixelForms, curve: Curve) -> Self {
        Self { pixel, before, after, forms, curve, upper_bounds: Vec::new(), known: Vec::new() }
    }

    /// For a ReLU, the results' bases follow from the arguments'.
    pub fn of_relu(pixel: usize, before: Vec<f64>, forms: PixelForms) -> Self {
        Self::new(pixel, before.clone(), before.into_iter().map(|value| value.max(0.0)).collect(), forms, Curve::Relu)
    }

    /// Finds the neurons that are stable by their affine bounds. Gives nothing on an overflow.
    fn find_stable(&mut self, ranges: &[Interval]) -> Option<Lines> {
        let spread = Some(self.forms.spread(ranges)).filter(|spread| spread.squared_reach().is_finite())?;
        let bounds = spread.around(&self.before);
        let (mut slopes, mut constants, mut unstable) = (vec![0.0; bounds.len()], vec![0.0; bounds.len()], Vec::new());
        for (channel, ((&bounds, slope), constant)) in bounds.iter().zip(&mut slopes).zip(&mut constants).enumerate() {
            match self.curve.as_line(bounds) {
                Some(line) => (*slope, *constant) = line,
                None => unstable.push(channel),
            }
        }
        if self.curve == Curve::Relu {
            self.known = bounds.into_iter().map(|z| Interval { low: z.low.max(0.0), high: z.high.max(0.0) }).collect();
        }
        Some(Lines { slopes, constants, unstable, reach: spread.reach })
    }

    /// Takes the forms through the curve, with a relaxation for each unstable channel. Returns the
    /// squared length of the numbers that this rounds.
    fn apply_relaxations(
        &mut self,
        Lines { mut slopes, mut constants, unstable, reach }: Lines,
        relaxations: Vec<Relaxation>,
    ) -> f64 {
        let (is_relu, mut units) = (self.curve == Curve::Relu, Vec::new());
        for (channel, relaxation) in unstable.into_iter().zip(relaxations) {
            (slopes[channel], constants[channel]) = (relaxation.slope, relaxation.constant);
            match relaxation.symbol {
                Some(symbol) => units.push((channel, symbol)),
                None if is_relu && relaxation.slope == 0.0 => self.known[channel] = Interval::point(0.0),
                None => {}
            }
        }
        self.forms.scale(&slopes);
        let lines = || slopes.iter().zip(&constants).zip(self.before.iter().zip(&self.after));
        for (sum, ((slope, constant), (before, after))) in self.forms.constants().iter_mut().zip(lines()) {
            *sum += slope * before + constant - after;
        }
        self.forms.add_symbols(&mut units);
        // A ReLU rounds only where it may switch, and there its base is within its reach.
        if is_relu {
            return sum_by(&reach, |reach| reach * reach);
        }
        let sizes = lines().zip(reach).map(|(((slope, constant), (before, after)), reach)| {
            slope.abs() * (reach + before.abs()) + constant.abs() + after.abs()
        });
        sizes.map(|size| size * size).sum()
    }
}

/// The line that a curve is on each channel of a pixel.
struct Lines {
    slopes: Vec<f64>,
    constants: Vec<f64>,
    /// The channels where it may not be one.
    unstable: Vec<usize>,
    reach: Vec<f64>,
}

impl Propagation<'_> {
    /// `source` is the node whose bases the forms start from.
    pub fn activate(
        &mut self,
        id: NodeId,
        source: NodeId,
        activation: Activation,
        forms: LayerForms,
    ) -> Result<NodeForms, Halt> {
        if activation == Activation::RELU {
            return self.hinge(source, 0.0, forms);
        }
        let Some(Hinges { constant, slope, knees, is_exact }) = activation.hinges() else {
            return self.apply_curve(id, source, Curve::Smooth(activation), forms);
        };
        let channels = self.site(id).node().shape.channels;
        let scaled = |mut forms: LayerForms, factor: f64| {
            scale_all(&mut forms, &vec![factor; channels]);
            forms
        };
        let (reach, mut sum) = (self.reach(&forms), NodeForms::from((scaled(forms.clone(), slope), 0.0)));
        let rounding = if is_exact { self.pass.arithmetic.error_share() } else { 1.0 } * gamma(HINGE_ROUNDINGS);
        for (knee, weight) in knees {
            let hinge = self.hinge(source, knee, forms.clone())?;
            sum.local_error += weight.abs() * hinge.local_error
                + rounding * (weight.abs() * self.reach(&hinge.forms) + (1.0 + slope.abs()) * reach);
            sum.forms = layer::add(&sum.forms, &scaled(hinge.forms, weight), channels);
            if let Activation::Clip { low, high } = activation
                && knee == low
            {
                // Taking the knee off has rounded the hinge's bounds once.
                let clipped = |range: &Interval| {
                    Interval::new(low, (range.times(1.0 + gamma(2)) + Interval::point(low)).high.min(high))
                };
                sum.known = hinge.known.iter().map(|pixel| pixel.iter().map(clipped).collect()).collect();
            }
        }
        sum.local_error += self.pass.arithmetic.add_constant(&self.site(id), &mut sum.forms, constant);
        Ok(sum)
    }

    /// How `relu(z - knee)` moves.
    fn hinge(&mut self, source: NodeId, knee: f64, mut forms: LayerForms) -> Result<NodeForms, Halt> {
        let (pass, knee) = (self.pass, self.pass.arithmetic.take_knee(&mut forms, knee));
        let before = |pixel| pass.base(source, pixel).iter().map(|value| value - knee).collect();
        self.relax_layer(forms, |pixel, forms| Neurons::of_relu(pixel, before(pixel), forms))
    }

    /// How a curve that is the node's whole function moves.
    pub fn apply_curve(
        &mut self,
        id: NodeId,
        source: NodeId,
        curve: Curve,
        forms: LayerForms,
    ) -> Result<NodeForms, Halt> {
        let pass = self.pass;
        self.relax_layer(forms, |pixel, forms| {
            Neurons::new(pixel, pass.base(source, pixel).into(), pass.base(id, pixel).into(), forms, curve)
        })
    }

    fn relax_layer(
        &mut self,
        mut forms: LayerForms,
        neurons: impl Fn(usize, PixelForms) -> Neurons,
    ) -> Result<NodeForms, Halt> {
        let mut pixels: Vec<_> =
            forms.iter_mut().enumerate().filter_map(|(pixel, forms)| Some(neurons(pixel, forms.take()?))).collect();
        let local_error = self.relax(&mut pixels)?;
        let mut known = vec![Vec::new(); forms.len()];
        pixels
            .into_iter()
            .for_each(|neurons| (forms[neurons.pixel], known[neurons.pixel]) = (Some(neurons.forms), neurons.known));
        Ok(NodeForms { forms, known, local_error })
    }

    /// Takes each pixel's forms through its curve, and returns the local error.
    pub fn relax(&mut self, pixels: &mut [Neurons]) -> Result<f64, Halt> {
        let size: usize = pixels.iter().map(|neurons| neurons.forms.coefficients.len()).sum();
        let (budget, ranges) = (self.budget().less(size_of::<f64>() * size), &self.skeleton.ranges);
        let all_lines = budget.map(&mut *pixels, size, |neurons| neurons.find_stable(ranges))?;
        let all_lines: Vec<Lines> = all_lines.into_iter().collect::<Option<_>>().ok_or(Halt::Overflow)?;
        let (mut candidates, mut numbers) = (Vec::new(), 0);
        for (neurons, lines) in pixels.iter().zip(&all_lines).filter(|(_, lines)| !lines.unstable.is_empty()) {
            budget.check_time()?;
            // A form is held twice while it is stored, and it may add a row to its pixel's.
            numbers += lines.unstable.len() * (2 * neurons.forms.symbols.len() + neurons.before.len() + 32);
            budget.check_numbers(numbers)?;
            let symbols: Arc<[u32]> = neurons.forms.symbols[..].into();
            candidates.extend(lines.unstable.iter().map(|&channel| {
                let mut form = neurons.forms.form(&symbols, channel, lines.reach[channel]);
                form.coefficients[0] += neurons.before[channel];
                // Such a bound holds before the roundings that made this form of two others.
                let rounding = gamma(RELAXATION_ROUNDINGS) * (lines.reach[channel] + neurons.before[channel].abs());
                let top = neurons.upper_bounds.get(channel).map_or(f64::INFINITY, |&top| add_up(top, rounding));
                Candidate { form, curve: neurons.curve, bounds: Interval::at_most(top), partner: None }
            }));
        }
        // On a flat background, a generator image moves many neurons in the very same way.
        let places =
            if self.pass.inputs.is_box() { (0..candidates.len()).collect() } else { merge_equal(&mut candidates) };
        if candidates.iter().filter(|candidate| candidate.curve.is_piecewise()).count()
            / heuristics::forward::CANDIDATES_A_UNIT
            > self.pass.tightening.most_units
        {
            return Err(Halt::Crowded);
        }
        self.matcher.iter_mut().try_for_each(|matcher| matcher.propose(self.skeleton, &mut candidates, budget))?;
        let layer = self.skeleton.layers.len() - 1;
        let distinct = self.skeleton.add_stage(candidates, layer, self.pass.tightening, budget)?;
        let mut decided = places.into_iter().map(|place| distinct[place]);
        let relaxations: Vec<Vec<_>> =
            all_lines.iter().map(|lines| decided.by_ref().take(lines.unstable.len()).collect()).collect();
        let is_relu = pixels.iter().all(|neurons| neurons.curve == Curve::Relu);
        let pixels = pixels.iter_mut().zip(all_lines).zip(relaxations);
        let squares: f64 = budget
            .map(pixels, size, |((neurons, lines), relaxations)| neurons.apply_relaxations(lines, relaxations))?
            .iter()
            .sum();
        Ok(if is_relu { self.pass.arithmetic.error_share() } else { 1.0 }
            * gamma(RELAXATION_ROUNDINGS)
            * squares.sqrt())
    }
}
