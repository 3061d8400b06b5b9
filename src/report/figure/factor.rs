//! Figures along one factor.

use std::ops::Range;

use anyhow::Result;
use plotters::{prelude::*, style::text_anchor::HPos};

use super::canvas::{
    AMBER, Axis, BLUE, GREEN, GRID, INK, MUTED, Mark, NAMES, ROSE, SKY, card, chart, dashes, font, from_zero, middle,
    rows, shown, span,
};
use crate::{analysis::Segment, numeric::Interval, present, text};

pub struct FactorAxis<'a> {
    pub name: &'a str,
    pub range: Interval,
    /// The factor of the unchanged image, or the nearest one in the range.
    pub anchor: f64,
}

impl FactorAxis<'_> {
    fn range(&self) -> Range<f64> {
        if self.range.width() > 1e-9 { self.range.low..self.range.high } else { span([self.anchor]) }
    }
}

/// One job along its factor.
pub struct Curve<'a> {
    pub segments: &'a [Segment],
    pub allowance: f64,
    pub threshold: Option<f64>,
    pub holds: Option<Interval>,
    /// The factor and the discrepancy of the witness, and of the image if the range includes it.
    pub witness: (f64, f64),
    pub image: Option<(f64, f64)>,
}

pub fn curve(title: &str, axis: &FactorAxis, curve: &Curve) -> Result<String> {
    let Curve { segments, allowance, threshold, holds, witness, image } = *curve;
    let changes =
        || segments.chunk_by(|a, b| a.same_class == b.same_class).filter(|run| run[0].same_class == Some(false));
    let mut legend =
        vec![(Mark::Bar(BLUE), "witnessed"), (Mark::Bar(SKY), "proved"), (Mark::Bar(AMBER), "measured allowance")];
    legend.extend(changes().next().map(|_| (Mark::Bar(ROSE), "class changes")));
    legend.extend(holds.map(|_| (Mark::Bar(GREEN), "holds")));
    legend.extend(threshold.map(|_| (Mark::Threshold, "threshold")));
    card(title, &legend, 280, |area| {
        // A bound or a threshold far above the rest would flatten the curve.
        let bounds = segments.iter().map(|segment| segment.proved + allowance).chain(threshold);
        let near = bounds.filter(|&bound| bound < 5.0 * witness.1);
        let (x, y) = (axis.range(), from_zero(near.chain([witness.1]).map(|value| 1.05 * value)));
        let chart = chart(area, 70, Axis::new(axis.name, x.clone()), Axis::new("discrepancy", y.clone()))?;
        let plot = chart.plotting_area();
        let block = |low, high, top, colour: RGBAColor| {
            plot.draw(&Rectangle::new([(shown(low, &x), top), (shown(high, &x), 0.0)], colour.filled()))
        };
        let steps = |segments: &[Segment], height: &dyn Fn(&Segment) -> f64| -> Vec<_> {
            let ends = |segment: &Segment| {
                [segment.factors.low, segment.factors.high].map(|end| (shown(end, &x), shown(height(segment), &y)))
            };
            segments.iter().flat_map(ends).collect()
        };
        for run in changes() {
            let (low, high) = (run[0].factors.low, run[run.len() - 1].factors.high);
            // However narrow a change is, it must be seen.
            block(low, high.max(low + 0.003 * (x.end - x.start)), y.end, ROSE.mix(0.45))?;
        }
        let (proved, witnessed) =
            (steps(segments, &|segment| segment.proved), steps(segments, &|segment| segment.witnessed));
        let between = |upper: &[_], lower: &[_]| upper.iter().chain(lower.iter().rev()).copied().collect::<Vec<_>>();
        plot.draw(&Polygon::new(
            between(&steps(segments, &|segment| segment.proved + allowance), &proved),
            AMBER.mix(0.5),
        ))?;
        plot.draw(&Polygon::new(between(&proved, &witnessed), SKY.mix(0.6)))?;
        for run in present::seen_runs(segments) {
            plot.draw(&PathElement::new(steps(run, &|segment| segment.witnessed), BLUE.stroke_width(1)))?;
        }
        if let Some(range) = holds {
            block(range.low, range.high, 0.025 * y.end, GREEN.into())?;
        }
        if let Some(limit) = threshold.filter(|limit| y.contains(limit)) {
            plot.draw(&dashes([(x.start, limit), (x.end, limit)]))?;
        }
        let marks = [(image, "image", INK.stroke_width(2), 16), (Some(witness), "witness", INK.filled(), -12)];
        for (point, name, style, below) in marks {
            let Some((factor, discrepancy)) = point else { continue };
            let (side, aside) =
                if factor > f64::midpoint(x.start, x.end) { (HPos::Right, -7) } else { (HPos::Left, 7) };
            let mark = Circle::new((0, 0), 4, style);
            let at = EmptyElement::at((shown(factor, &x), shown(discrepancy, &y)));
            plot.draw(&(at + mark + Text::new(name, (aside, below), font(&INK, side))))?;
        }
        Ok(())
    })
}

/// A row for each name. `share` gives a row's share of images that pass from the anchor to a factor.
pub fn widening(title: &str, axis: &FactorAxis, names: &[&str], share: impl Fn(usize, f64) -> f64) -> Result<String> {
    const POINTS: u32 = 300;
    /// The part of a row that all the images fill.
    const FULL: f64 = 0.64;
    let legend =
        [(Mark::Bar(GREEN), "proved to pass all the way to this factor"), (Mark::Bar(GRID), "the other images")];
    card(title, &legend, 72 * names.len() as u32, |area| {
        let (x, Interval { low, high }) = (axis.range(), axis.range);
        let chart = rows(area, NAMES.0, Axis::new(axis.name, x.clone()), names)?;
        let plot = chart.plotting_area();
        let spread =
            (0..=POINTS).map(|point| axis.range.nearest(low + f64::from(point) / f64::from(POINTS) * (high - low)));
        let mut factors: Vec<_> = spread.chain([axis.anchor]).collect();
        factors.sort_by(f64::total_cmp);
        for row in 0..names.len() {
            let floor = middle(row) - 0.5;
            let outline = factors.iter().map(|&factor| (factor, floor + FULL * share(row, factor)));
            plot.draw(&Rectangle::new([(low, floor + FULL), (high, floor)], GRID.filled()))?;
            plot.draw(&Polygon::new(outline.chain([(high, floor), (low, floor)]).collect::<Vec<_>>(), GREEN))?;
            let is_clear = (axis.anchor - low).min(high - axis.anchor) > 0.12 * (high - low);
            let labels = [(low, HPos::Left), (high, HPos::Right)]
                .into_iter()
                .chain(is_clear.then_some((axis.anchor, HPos::Center)));
            for (factor, side) in labels {
                let label = Text::new(text::percent(share(row, factor)), (0, -9), font(&MUTED, side));
                plot.draw(&(EmptyElement::at((factor, floor + FULL)) + label))?;
            }
        }
        Ok(())
    })
}
