//! What each worker is doing: its sets, and its bounds as they close in.

use ratatui::{
    Frame,
    layout::Constraint::{Fill, Length},
    prelude::*,
    symbols::Marker,
    widgets::{Axis, Chart, Dataset, GraphType, Paragraph, Table},
};

use super::{
    scene::Scene,
    sets,
    theme::{self, right},
};
use crate::{present, store::Activity, text};

/// The least height of one worker's detail. A tall terminal shows several.
const DETAIL: u16 = 16;

impl Scene<'_> {
    pub(super) fn workers(self, frame: &mut Frame, area: Rect) {
        let workers = self.board.workers();
        if workers.is_empty() {
            return self.latest_sets(frame, area, "No run is at work. These are the sets of");
        }
        let cursor = self.view.worker_cursor.min(workers.len() - 1);
        let rows = workers.len().min(usize::from(area.height / 4));
        let [list, rest] = Layout::vertical([Length(rows as u16 + 3), Fill(1)]).areas(area);
        self.worker_table(frame, list, cursor, rows);
        let has_bounds = |worker: usize| !self.board.histories[worker].points.is_empty();
        if !has_bounds(cursor) {
            return self.latest_sets(frame, rest, "Last ended:");
        }
        let from_cursor = (cursor..workers.len()).chain(0..cursor).filter(|&worker| has_bounds(worker));
        let shown: Vec<_> = from_cursor.take(usize::from(rest.height / DETAIL).max(1)).collect();
        for (&worker, &area) in shown.iter().zip(Layout::vertical(vec![Fill(1); shown.len()]).split(rest).iter()) {
            let Some(activity) = &workers[worker] else { continue };
            let [left, right] = Layout::horizontal([Fill(3), Fill(2)]).areas(area);
            sets::draw(frame, left, &format!("Worker {}: sets", worker + 1), &activity.progress.layers);
            self.curves(frame, right, activity, &self.board.histories[worker].points);
        }
    }

    /// Quick jobs end before they report, so the last to end stands in for them.
    fn latest_sets(self, frame: &mut Frame, area: Rect, lead: &str) {
        let Some(job) = self.board.latest else {
            return frame.render_widget(
                Paragraph::new("No job has its first bounds yet.").dim().block(theme::panel("Sets")),
                area,
            );
        };
        let layers = self.board.outcome_of(job).map_or(&[][..], |outcome| &outcome.layers);
        sets::draw(frame, area, &format!("{lead} {}", self.case(job).title()), layers);
    }

    fn worker_table(self, frame: &mut Frame, area: Rect, cursor: usize, rows: usize) {
        let workers = self.board.workers();
        let title = |job| text::clipped(&self.case(job).title(), usize::from(area.width) - 48).into();
        let row = |worker: usize| {
            let mut cells = vec![(worker + 1).to_string().into()];
            match &workers[worker] {
                None => cells.push("idle".dim().into()),
                Some(Activity { job, .. }) if self.board.histories[worker].points.is_empty() => cells.push(title(*job)),
                Some(Activity { job, progress, .. }) => cells.extend([
                    title(*job),
                    right(text::duration(progress.seconds)),
                    right(text::at_least(progress.witnessed).fg(theme::WITNESSED)),
                    right(text::at_most(progress.proved).fg(theme::PROVED)),
                    right(text::count(progress.sets)),
                ]),
            }
            theme::cursor(cells, worker == cursor)
        };
        let widths = [Length(1), Length(3), Fill(1), Length(7), Length(9), Length(9), Length(9)];
        let table = Table::new(self.view.list_scroll.around(cursor, workers.len(), rows).map(row), widths)
            .header(theme::headings(["", "#", "job", "time", "witnessed", "proved", "sets"], 3))
            .block(theme::panel("Workers").title(theme::aside(&workers.len().to_string())));
        frame.render_widget(table, area);
    }

    /// The proved bound falls and the witnessed one rises, until one of them crosses the threshold.
    fn curves(self, frame: &mut Frame, area: Rect, activity: &Activity, points: &[[f64; 3]]) {
        let limit = self.case(activity.job).variant().require.max_discrepancy;
        let ([start, lowest, highest], [end, witnessed, _]) = (points[0], points[points.len() - 1]);
        let (end, anchor) = (end.max(start + 0.5), limit.unwrap_or(0.0).max(witnessed).max(1e-12));
        // A bound far above the rest runs along the top, so that it does not flatten them.
        let top = 1.05 * highest.clamp(anchor, 4.0 * anchor);
        let bottom = (limit.unwrap_or(lowest).min(lowest) - 0.1 * top).max(0.0);
        let curve = |column: usize| points.iter().map(|point| (point[0], point[column].min(top))).collect::<Vec<_>>();
        let (witnessed, proved) = (curve(1), curve(2));
        let threshold: Vec<_> = limit.into_iter().flat_map(|limit| [(start, limit), (end, limit)]).collect();
        let line =
            |data, colour| Dataset::default().data(data).graph_type(GraphType::Line).marker(Marker::Braille).fg(colour);
        let dashes = line(&threshold, Color::Yellow).marker(Marker::Custom('╌'));
        let axis =
            |bounds: [f64; 2], label: fn(f64) -> String| Axis::default().bounds(bounds).labels(bounds.map(label)).dim();
        let threshold_key = format!("╌ {} ", present::threshold(limit));
        let legend = [" proved ".fg(theme::PROVED), "witnessed ".fg(theme::WITNESSED), threshold_key.yellow()];
        let chart = Chart::new(vec![dashes, line(&witnessed, theme::WITNESSED), line(&proved, theme::PROVED)])
            .x_axis(axis([start, end], text::duration))
            .y_axis(axis([bottom, top], text::short))
            .block(
                theme::panel("Bounds and threshold").title_bottom(Line::from_iter(legend).not_dim().right_aligned()),
            );
        frame.render_widget(chart, area);
    }
}
