//! The entry points: a network on one input, and along a line of them.

use super::{
    pass::Pass,
    plan::Plan,
    spline::{Basis, Spline, SplineSum},
};
use crate::{
    domain::{Budget, Halt, exact::Polyline, forward::FreeInputs},
    eval::Trace,
    heuristics,
    numeric::{
        Big, Interval,
        multiword::{Multiword, Precision},
        rounding::{gamma, inflate, length},
        vectorised,
    },
};

/// The outputs on a trace's input, and a bound on their Euclidean distance from the true ones, which
/// should be under `error`.
pub fn evaluate(trace: &Trace, error: f64, budget: Budget) -> Result<(Vec<f64>, f64), Halt> {
    let pixels = || trace.values(0).chunks(trace.graph().input_shape().channels);
    let input = |precision| pixels().map(|values| Spline::constant(Multiword::new(values.into(), precision))).collect();
    let (outputs, error) = run(&Plan::new(trace), input, error, budget)?;
    let outputs = Rounded::of(&outputs);
    Ok((outputs.at(0.0), inflate(error + outputs.error)))
}

/// Runs a pass, and again more finely if its plan fell short.
fn run(
    plan: &Plan,
    input: impl Fn(Precision) -> Vec<Spline>,
    error: f64,
    budget: Budget,
) -> Result<(Spline, f64), Halt> {
    let pass = |error: f64| {
        let precisions = &plan.precisions(error);
        Pass { graph: plan.graph, precisions, budget }.run(input(precisions[0]))
    };
    match pass(error)? {
        (_, reached) if reached > error => pass(heuristics::multiword::SECOND_TRY_SHARE * error * error / reached),
        result => Ok(result),
    }
}

/// One network on the line of a region with one free input.
pub struct Line<'a> {
    pub plan: &'a Plan<'a>,
    pub image: &'a [f32],
    pub inputs: &'a FreeInputs,
    /// The error to aim for.
    pub error: f64,
    pub budget: Budget<'a>,
}

impl Line<'_> {
    /// Takes the range in spans, which are halved while they have too many knots or too long a series.
    pub fn follow(&self, range: Interval) -> Result<Polyline, Halt> {
        let (mut polyline, mut spans, mut done) = (Polyline::default(), 1, 0);
        while done < spans {
            let edge = |count: usize| match count == spans {
                true => range.high,
                false => range.nearest(range.low + range.width() * (count as f64 / spans as f64)),
            };
            let span = Interval::new(edge(done), edge(done + 1));
            // The polyline counts this error three times, beside that of its chords.
            match run(self.plan, |precision| self.input(span, precision), self.error / 6.0, self.budget) {
                Ok((outputs, error)) => {
                    self.append(span, &outputs, error, &mut polyline);
                    done += 1;
                }
                Err(Halt::Crowded | Halt::Memory) if spans < 1 << heuristics::exact::MOST_HALVINGS => {
                    (spans, done) = (2 * spans, 2 * done);
                }
                Err(halt) => return Err(halt),
            }
        }
        Ok(polyline)
    }

    /// The network's input as `t` goes over a span.
    fn input(&self, span: Interval, precision: Precision) -> Vec<Spline> {
        let (shape, generator) = (self.plan.graph.input_shape(), &self.inputs.generators[0]);
        let mut slopes = vec![0.0; shape.len()];
        generator.terms().for_each(|(index, slope)| slopes[shape.stored_index(index)] = slope);
        let [start, width] = [(span.low, generator.origin(self.image)), (span.high, span.low)]
            .map(|(to, from)| Multiword::constant(&(Big::from(to) - &Big::from(from))));
        let image = shape.stored(self.image.iter().map(|&value| f64::from(value)));
        let pixel = |(pixel, (values, slopes)): (usize, (&[f64], &[f64]))| {
            let values = Multiword::new(values.into(), precision);
            if slopes.iter().all(|&slope| slope == 0.0) {
                return Spline::constant(values);
            }
            let (slopes, mut sum) =
                (Multiword::new(slopes.into(), precision), SplineSum::new(shape.channels, precision));
            sum.at(Basis::CONSTANT).add(&values).add_product(&slopes, &start);
            sum.at(Basis::monomial(1)).add_product(&slopes, &width);
            let valid =
                (0..shape.channels).map(|channel| self.inputs.valid(channel * shape.pixels() + pixel, shape.len()));
            sum.finish().clipped(&valid.collect::<Vec<_>>(), 0, precision)
        };
        image.chunks(shape.channels).zip(slopes.chunks(shape.channels)).enumerate().map(pixel).collect()
    }

    /// Adds the outputs at each knot, and between them often enough that chords follow the curves.
    fn append(&self, span: Interval, outputs: &Spline, error: f64, polyline: &mut Polyline) {
        let rounded = Rounded::of(outputs);
        // A basis has a slope of at most its degree `d`, and between knots a second derivative of at most `2d(d - 1)`.
        let [slope, bend] = [|d: f64| d, |d: f64| 2.0 * d * (d - 1.0)].map(|bound| {
            rounded.terms.iter().map(|(basis, values)| bound(basis.degree() as f64) * length(values)).sum::<f64>()
        });
        let steps = ((bend / (4.0 * self.error)).sqrt().ceil() as usize).clamp(1, heuristics::exact::MOST_STEPS);
        let mut places: Vec<_> = (0..=steps).map(|step| step as f64 / steps as f64).collect();
        for knot in outputs.sections().filter_map(|section| section[0].basis.knot.as_ref()) {
            places.push(knot.rounded);
            *polyline.kinks.entry(knot.node).or_default() += 1;
        }
        places.sort_by(f64::total_cmp);
        for (index, &t) in places.iter().enumerate().skip(usize::from(!polyline.knots.is_empty())) {
            let coordinate =
                if index + 1 == places.len() { span.high } else { span.nearest(span.low + t * span.width()) };
            polyline.push(coordinate, &rounded.at(t));
        }
        // A coordinate is off by four roundings, which moves a value, and a kink beside it from a chord.
        let misplaced =
            if span.width() > 0.0 { 3.0 * gamma(4) * (1.0 + 2.0 * span.magnitude() / span.width()) } else { 0.0 };
        let chords = bend / (8 * steps * steps) as f64 + misplaced * slope;
        // The first value may be the last span's. It and this span's are each within their error of the truth.
        polyline.error = polyline.error.max(inflate(3.0 * (error + rounded.error) + chords));
    }
}

/// A spline in plain `f64`.
struct Rounded<'a> {
    terms: Vec<(&'a Basis, Vec<f64>)>,
    /// Bounds the Euclidean error of a value, also of one that is read between two others.
    error: f64,
}

impl<'a> Rounded<'a> {
    fn of(spline: &'a Spline) -> Self {
        let terms: Vec<_> = spline.terms.iter().map(|term| (&term.basis, term.coefficients.rounded())).collect();
        // A term meets three roundings of its own, those of its basis, one for each term, and six in a chord.
        let share = |basis: &Basis| gamma(basis.degree() + terms.len() + 11);
        let misread: f64 = spline.terms.iter().map(|term| term.coefficients.rounding_error()).sum();
        let error = terms.iter().map(|(basis, values)| share(basis) * length(values)).sum::<f64>();
        Self { error: inflate(error + misread * (spline.channels() as f64).sqrt()), terms }
    }

    fn at(&self, t: f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.terms[0].1.len()];
        let weighted = self.terms.iter().map(|(basis, values)| (basis.at(t), values));
        weighted.filter(|term| term.0 != 0.0).for_each(|(weight, values)| add_scaled(&mut sums, weight, values));
        sums
    }
}

vectorised!(
    fn add_scaled(sums: &mut [f64], weight: f64, values: &[f64]) {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = weight.mul_add(*value, *sum));
    }
);
