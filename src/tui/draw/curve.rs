//! The discrepancy along a job's one factor.

use ratatui::{
    Frame,
    prelude::*,
    symbols::Marker,
    widgets::{Axis, Chart, Dataset, GraphType},
};

use super::theme;
use crate::{
    analysis::{FactorCurve, Outcome, Segment},
    numeric::Interval,
    present::{Case, seen_runs},
    text,
};

pub fn draw(frame: &mut Frame, area: Rect, case: &Case, outcome: &Outcome, curve: &FactorCurve) {
    let Some((name, range)) = case.factor() else { return };
    let (limit, worst) = (case.variant().require.max_discrepancy, outcome.witnessed_discrepancy);
    // A bound or a threshold far above the rest would flatten the curve.
    let bounds = curve.segments.iter().map(|segment| segment.proved + outcome.allowance).chain(limit);
    let top = 1.05 * bounds.filter(|&bound| bound < 5.0 * worst).fold(worst.max(1e-12), f64::max);
    let level = |range: Interval, height: f64| [(range.low, height), (range.high, height)];
    let steps = |run: &[Segment], height: &dyn Fn(&Segment) -> f64| -> Vec<_> {
        run.iter().flat_map(|segment| level(segment.factors, height(segment))).collect()
    };
    let witnessed: Vec<_> = seen_runs(&curve.segments).map(|run| steps(run, &|segment| segment.witnessed)).collect();
    // A bound that is off the scale would pass for one at its top.
    let bound = |segment: &Segment| segment.proved + outcome.allowance;
    let proved: Vec<_> = curve.segments.split(|segment| bound(segment) > top).map(|run| steps(run, &bound)).collect();
    let threshold = limit.filter(|&limit| limit <= top).map(|limit| level(range, limit));
    let holds = case.holds().map(|range| level(range, 0.0));
    let changes = curve.segments.iter().filter(|segment| segment.same_class == Some(false));
    let changes: Vec<_> = changes.map(|segment| level(segment.factors, 0.0)).collect();

    let line =
        |data, marker, colour| Dataset::default().data(data).graph_type(GraphType::Line).marker(marker).fg(colour);
    let mut lines = Vec::from_iter(threshold.iter().map(|ends| line(ends, Marker::Custom('╌'), Color::Yellow)));
    lines.extend(proved.iter().map(|run| line(run, Marker::Braille, theme::PROVED)));
    lines.extend(witnessed.iter().map(|run| line(run, Marker::Braille, theme::WITNESSED)));
    lines.extend(holds.iter().map(|ends| line(ends, Marker::Custom('━'), Color::Green)));
    lines.extend(changes.iter().map(|ends| line(ends, Marker::Custom('×'), Color::Red)));
    let mut legend = vec![" proved ".fg(theme::PROVED), "witnessed ".fg(theme::WITNESSED)];
    legend.extend(threshold.map(|_| "╌ limit ".yellow()));
    legend.extend(holds.map(|_| "━ holds ".green()));
    legend.extend(changes.first().map(|_| "× class ".red()));
    let axis = |bounds: [f64; 2]| Axis::default().bounds(bounds).labels(bounds.map(text::short)).dim();
    let panel = theme::panel(&format!("Discrepancy along {name}"))
        .title_bottom(Line::from_iter(legend).not_dim().right_aligned());
    frame.render_widget(
        Chart::new(lines).x_axis(axis([range.low, range.high])).y_axis(axis([0.0, top])).block(panel),
        area,
    );
}
