//! Judges one window of a line, piece by piece. On a piece both models' logits are straight.

use std::sync::Arc;

use super::survey::{ClassStatus, Survey};
use crate::{
    analysis::{
        job::{Reading, Segment},
        question::{ClassRule, Logits, Outputs, Requirement},
    },
    domain::{Budget, Halt, exact::Polyline},
    heuristics,
    numeric::{
        Interval,
        rounding::{add_up, inflate},
    },
};

/// Halvings that take any piece down to the spacing of `f64`.
const MOST_BISECTIONS: usize = 50;
/// `holds` ends where the requirement is proved with this many times the rounding error, so that an
/// audit of that range alone, which rounds otherwise, passes too.
const EDGE_ERRORS: f64 = 3.0;
/// It also stays this far, as a share of the coordinate, from a cell on which the requirement fails.
const EDGE_CLEARANCE: f64 = 1e-12;

/// One cell of the integer models, or the whole window if there are none.
pub struct Stretch {
    pub range: Interval,
    /// The coordinates that can be witnesses.
    pub inside: Interval,
    pub logits: [Option<Logits>; 2],
}

/// What a window is judged by.
#[derive(Clone, Copy)]
pub struct Criteria {
    pub require: Requirement,
    pub rule: ClassRule,
    pub allowance: f64,
    /// What is applied to each model's logits.
    pub compared: [Outputs; 2],
    pub tolerance: f64,
    pub classes: usize,
}

pub struct Window {
    /// The end nearer to the image, and the other.
    pub ends: [f64; 2],
    /// In rising order.
    pub stretches: Vec<Stretch>,
    /// Those of the models that are not constant on cells.
    pub lines: [Option<Arc<Polyline>>; 2],
    pub criteria: Criteria,
}

#[derive(Clone, Copy)]
struct Piece<'a> {
    range: Interval,
    stretch: &'a Stretch,
    /// Multiplies the error of the lines.
    caution: f64,
}

impl Window {
    /// One of its segments ends where the requirement first fails, seen from the image.
    pub fn survey(&self, budget: Budget) -> Result<Survey, Halt> {
        let ([inner, outer], count) = (self.ends, heuristics::exact::SEGMENTS_A_WINDOW);
        let mut edges: Vec<_> =
            (0..count).map(|step| inner + (outer - inner) * step as f64 / count as f64).chain([outer]).collect();
        edges.sort_by(f64::total_cmp);
        let survey = self.survey_between(&edges, budget)?;
        let passes = |segment: &Segment| segment.passes(&self.criteria.require, self.criteria.allowance);
        let Some(edge) = (!survey.proofs.segments.iter().all(passes)).then(|| self.last_holding()).flatten() else {
            return Ok(survey);
        };
        edges.insert(edges.partition_point(|&other| other < edge), edge);
        self.survey_between(&edges, budget)
    }

    fn survey_between(&self, edges: &[f64], budget: Budget) -> Result<Survey, Halt> {
        let mut survey = Survey::new(self.criteria.classes);
        for factors in edges.windows(2).map(|pair| Interval::new(pair[0], pair[1])) {
            let (mut segment, mut class, mut breach) =
                (Segment { factors, witnessed: 0.0, proved: 0.0, same_class: None }, ClassStatus::Proved, None);
            budget.check_time()?;
            for piece in self.pieces(factors) {
                let judged = self.judge(piece, &mut survey);
                (segment.witnessed, segment.proved) =
                    (segment.witnessed.max(judged.witnessed), segment.proved.max(judged.proved));
                if class != ClassStatus::Broken && judged.same_class.is_none() {
                    breach = self.breach(piece);
                    class = class.max(self.class_status(piece, breach));
                }
                survey.sets += 1;
            }
            survey.breaches.extend(breach);
            survey.proofs.class = survey.proofs.class.max(class);
            survey.proofs.segments.push(Segment { same_class: class.known(), ..segment });
        }
        Ok(survey)
    }

    /// The pieces that cover a range, in rising order but for the overlap of cells.
    fn pieces(&self, range: Interval) -> impl DoubleEndedIterator<Item = Piece<'_>> {
        self.stretches.iter().filter(move |stretch| !stretch.range.meet(range).is_empty()).flat_map(move |stretch| {
            let range = stretch.range.meet(range);
            let mut knots = vec![range.low, range.high];
            for line in self.lines.iter().flatten() {
                let first = line.knots.partition_point(|&knot| knot <= range.low);
                knots.extend(line.knots[first..].iter().take_while(|&&knot| knot < range.high));
            }
            knots.sort_by(f64::total_cmp);
            (1..knots.len()).map(move |next| Piece {
                range: Interval::new(knots[next - 1], knots[next]),
                stretch,
                caution: 1.0,
            })
        })
    }

    fn logits(&self, piece: Piece, coordinate: f64) -> [Logits; 2] {
        [0, 1].map(|side| match &self.lines[side] {
            Some(line) => Logits { values: line.at(coordinate), error: piece.caution * line.error },
            None => piece.stretch.logits[side].clone().expect("a model has a line or cells"),
        })
    }

    /// Takes a piece into a survey. The class of the result is proved or unknown.
    fn judge(&self, piece: Piece, survey: &mut Survey) -> Segment {
        let Criteria { compared, tolerance, rule, .. } = self.criteria;
        let ends = [piece.range.low, piece.range.high].map(|coordinate| self.logits(piece, coordinate));
        let same_class = self.keeps_class(rule, piece, &ends, MOST_BISECTIONS).then_some(true);
        // A probability's second derivative is at most the square of the spread of the logits' slopes,
        // so it is within an eighth of that from its chord. Steps keep this well inside the tolerance.
        let spreads = [0, 1].map(|side| {
            let moves = ends[0][side]
                .values
                .iter()
                .zip(&ends[1][side].values)
                .map(|(&a, &b)| Interval::point(b) - Interval::point(a));
            if compared[side] == Outputs::Logits { 0.0 } else { moves.fold(Interval::EMPTY, Interval::hull).width() }
        });
        let steps = ((2.0 * spreads[0].max(spreads[1]) / tolerance.sqrt()).ceil() as usize)
            .clamp(1, heuristics::exact::MOST_STEPS);
        let (mut segment, [first, last]) =
            (Segment { factors: piece.range, witnessed: 0.0, proved: 0.0, same_class }, ends);
        let between = (1..steps)
            .map(|step| piece.range.nearest(piece.range.low + piece.range.width() * step as f64 / steps as f64));
        let between = between.map(|coordinate| (coordinate, self.logits(piece, coordinate)));
        for (coordinate, [original, variant]) in
            [(piece.range.low, first), (piece.range.high, last)].into_iter().chain(between)
        {
            let readings = [(0, original), (1, variant)].map(|(side, logits)| {
                let reading = Reading::new(logits, compared[side]);
                Reading {
                    error: add_up(reading.error, inflate((spreads[side] / steps as f64).powi(2) / 8.0)),
                    ..reading
                }
            });
            let inside = Some(piece.stretch.inside).filter(|inside| !inside.is_empty());
            let [witnessed, proved] = survey.take(&readings, inside.map(|inside| inside.nearest(coordinate)));
            segment.proved = segment.proved.max(proved);
            segment.witnessed = segment.witnessed.max(inside.map_or(0.0, |_| witnessed));
        }
        segment
    }

    /// The class goals are linear, so those that hold at both ends of a piece hold all along it.
    fn keeps_class(&self, rule: ClassRule, piece: Piece, ends: &[[Logits; 2]; 2], bisections: usize) -> bool {
        let [low, high] = ends.each_ref().map(|logits| logits.each_ref());
        if rule.goals(low).into_iter().all(|goal| rule.holds(goal, low) && rule.holds(goal, high)) {
            return true;
        }
        let (middle, Interval { low: from, high: to }) = (piece.range.middle(), piece.range);
        let at_middle = self.logits(piece, middle);
        let half = |range: Interval, ends: [[Logits; 2]; 2]| {
            self.keeps_class(rule, Piece { range, ..piece }, &ends, bisections - 1)
        };
        bisections > 0
            && rule.holds_at(low)
            && rule.holds_at(high)
            && half(Interval::new(from, middle), [ends[0].clone(), at_middle.clone()])
            && half(Interval::new(middle, to), [at_middle, ends[1].clone()])
    }

    fn class_status(&self, piece: Piece, breach: Option<f64>) -> ClassStatus {
        let ends = [piece.range.low, piece.range.high].map(|coordinate| self.logits(piece, coordinate));
        match breach {
            Some(_) => ClassStatus::Broken,
            None if self.keeps_class(self.criteria.rule.without_allowances(), piece, &ends, MOST_BISECTIONS) => {
                ClassStatus::LacksRoom
            }
            None => ClassStatus::Unknown,
        }
    }

    /// A coordinate of the piece at which `same_class` breaks, as far inside such a range as can be.
    fn breach(&self, piece: Piece) -> Option<f64> {
        let range = Some(piece.range.meet(piece.stretch.inside)).filter(|range| !range.is_empty())?;
        let (ends, rule) =
            ([range.low, range.high].map(|coordinate| self.logits(piece, coordinate)), self.criteria.rule);
        // The shares of the way along the range at which one logit is above another by a margin.
        let leads = |side: usize, class: usize, rival: usize, margin: f64| {
            let [from, to] = [0, 1].map(|end| ends[end][side].values[class] - ends[end][side].values[rival] - margin);
            match (from >= 0.0, to >= 0.0) {
                (true, true) => Interval::new(0.0, 1.0),
                (true, false) => Interval::new(0.0, from / (from - to)),
                (false, true) => Interval::new(from / (from - to), 1.0),
                (false, false) => Interval::EMPTY,
            }
        };
        let mut candidates = Vec::new();
        for class in [0, 1].map(|end| ends[end][0].top_class()) {
            let rivals = || (0..self.criteria.classes).filter(move |&rival| rival != class);
            let sure =
                rivals().fold(Interval::new(0.0, 1.0), |sure, rival| sure.meet(leads(0, class, rival, rule.margin)));
            candidates.extend(
                rivals().map(|rival| sure.meet(leads(1, rival, class, 0.0))).filter(|shares| !shares.is_empty()),
            );
        }
        candidates.sort_by(|a, b| b.width().total_cmp(&a.width()));
        let mut coordinates =
            candidates.into_iter().map(|shares| range.nearest(range.low + shares.middle() * range.width()));
        coordinates.find(|&coordinate| rule.breach(self.logits(piece, coordinate).each_ref()).is_some())
    }

    /// The coordinate up to which the requirement is proved from the inner end on, if that is past it.
    fn last_holding(&self) -> Option<f64> {
        let ([inner, outer], mut scratch) = (self.ends, Survey::new(self.criteria.classes));
        let (whole, is_rising) = (Interval::point(inner).hull(Interval::point(outer)), inner <= outer);
        let mut passes = |piece: Piece| {
            self.judge(Piece { caution: EDGE_ERRORS, ..piece }, &mut scratch)
                .passes(&self.criteria.require, self.criteria.allowance)
        };
        let failing = if is_rising {
            self.pieces(whole).find(|&piece| !passes(piece))
        } else {
            self.pieces(whole).rfind(|&piece| !passes(piece))
        }?;
        let (start, mut bad) =
            if is_rising { (failing.range.low, failing.range.high) } else { (failing.range.high, failing.range.low) };
        let mut good = start;
        for _ in 0..MOST_BISECTIONS {
            let middle = f64::midpoint(good, bad);
            let range = Interval::point(start).hull(Interval::point(middle));
            *if passes(Piece { range, ..failing }) { &mut good } else { &mut bad } = middle;
        }
        let edge = good - (EDGE_CLEARANCE * (1.0 + good.abs())).copysign(outer - inner);
        (whole.low < edge && edge < whole.high).then_some(edge)
    }
}
