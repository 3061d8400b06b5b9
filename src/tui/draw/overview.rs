//! The first screen: is the audit healthy, and how do the variants stand?

use std::ops::Range;

use bytesize::ByteSize;
use unicode_width::UnicodeWidthStr;

use ratatui::{
    Frame,
    layout::Constraint::{Fill, Length},
    prelude::*,
    widgets::{LineGauge, Paragraph, Row, Table, Wrap},
};

use super::{
    scene::Scene,
    theme::{self, right},
};
use crate::{present, store::Live, text};

impl Scene<'_> {
    pub(super) fn overview(self, frame: &mut Frame, area: Rect) {
        let notice = text::printable(&self.board.notices.join(" "));
        let notice_rows =
            notice.width().div_ceil(usize::from(area.width) - 10).min(usize::from(area.height / 4)) as u16;
        let all = self.board.standings.len();
        let room = all.min(usize::from(area.height.saturating_sub(12 + notice_rows) / 2).max(1));
        let first = self.view.variant_scroll.within(all, room);
        let (variants, rows) = (first..first + room, room as u16);
        // The grid takes more lines for each variant while the worst jobs keep theirs.
        let spare = area.height.saturating_sub(2 * rows + 19) / rows.max(1);
        let lines = self.grid_lines(area.width).min(1 + spare);
        let heights = [Length(2), Length(notice_rows), Length(rows + 3), Length(rows * lines + 2), Fill(1)];
        let [gauges, remark, table, grid, worst] = Layout::vertical(heights).areas(area);

        self.gauges(frame, gauges.inner(Margin::new(1, 0)));
        let notice = Paragraph::new(notice).yellow().wrap(Wrap { trim: true });
        frame.render_widget(notice, remark.inner(Margin::new(1, 0)));
        self.variants(frame, table, variants.clone());
        self.grid(frame, grid, variants, lines);
        self.job_table(frame, worst, theme::panel("Worst jobs"), &self.board.worst, self.view.worst_cursor);
    }

    fn gauges(self, frame: &mut Frame, area: Rect) {
        let (counts, live) = (self.board.counts(), self.board.live.as_ref());
        let total = self.board.snapshot.records.len();
        let done = total.saturating_sub(live.map_or(counts.pending, |live| live.remaining));
        let jobs = format!("{} of {}", text::count(done), text::count(total));
        let mut gauges =
            vec![("Jobs  ", done as f64 / total as f64, theme::ACCENT, jobs, live.map(pace).unwrap_or_default())];
        if let Some(live) = live {
            let share = live.memory as f64 / live.memory_limit as f64;
            let memory = format!("{} of {}", ByteSize(live.memory), ByteSize(live.memory_limit));
            let elapsed = format!("running for {}", text::duration(live.elapsed.as_secs_f64()));
            gauges.push(("Memory", share, if share > 0.9 { Color::Red } else { Color::Blue }, memory, elapsed));
        }
        for ((name, share, colour, amount, remark), row) in gauges.into_iter().zip(area.rows()) {
            let [line, figures, aside] = Layout::horizontal([Fill(1), Length(21), Length(26)]).spacing(1).areas(row);
            let gauge = LineGauge::default().label(name.bold()).ratio(if share > 0.0 { share.min(1.0) } else { 0.0 });
            let gauge = gauge.filled_symbol("━").filled_style(colour).unfilled_style(Style::new().dim());
            frame.render_widget(gauge, line);
            frame.render_widget(amount, figures);
            frame.render_widget(Line::from(remark).right_aligned(), aside);
        }
    }

    fn variants(self, frame: &mut Frame, area: Rect, shown: Range<usize>) {
        let count_width = text::count(self.board.verdicts.first().map_or(0, Vec::len)).len().max(5) as u16;
        let mut widths = vec![Length(11), Fill(1)];
        widths.extend([count_width, count_width, count_width.max(7), count_width, 9, 10].map(Length));
        let name_width = Layout::horizontal(&widths).spacing(1).split(area.inner(Margin::new(2, 0)))[1].width;
        let row = |variant: usize| {
            let (standing, entry) = (&self.board.standings[variant], &self.plan.variants[variant]);
            let mut counts = standing.tally.jobs;
            let count = |&verdict| match *counts.of(verdict) {
                0 => right("0".dim()),
                count => right(Span::styled(text::count(count), theme::sign(verdict).1)),
            };
            let verdict = theme::badge(Some(standing.tally.verdict())).into();
            let mut cells = vec![verdict, text::clipped(&entry.label, name_width.into()).into()];
            cells.extend(present::VERDICTS[..4].iter().map(count));
            let worst = if standing.measured > 0 { text::at_least(standing.worst_witnessed) } else { String::new() };
            Row::new(cells.into_iter().chain([right(worst), right(present::threshold(entry.require.max_discrepancy))]))
        };
        let all = self.board.standings.len();
        let place = if shown.len() < all {
            format!("{}-{} of {all}, ←→", shown.start + 1, shown.end)
        } else {
            String::new()
        };
        let headings =
            theme::headings(["verdict", "variant", "pass", "fail", "undec.", "error", "worst", "threshold"], 2);
        let table = Table::new(shown.map(row), widths).header(headings);
        frame.render_widget(table.block(theme::panel("Variants").title(theme::aside(&place))), area);
    }
}

fn pace(live: &Live) -> String {
    let decimals = if live.jobs_per_second >= 100.0 { 0 } else { 1 + usize::from(live.jobs_per_second < 1.0) };
    let left = live.time_left.map(|left| format!(", {} left", text::duration(left.as_secs_f64())));
    format!("{:.decimals$} jobs/s{}", live.jobs_per_second, left.unwrap_or_default())
}
