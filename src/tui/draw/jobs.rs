//! Tables of jobs.

use ratatui::widgets::{Block, Cell, Table};

use super::{theme::right, *};

impl Scene<'_> {
    pub(super) fn jobs(self, frame: &mut Frame, area: Rect) {
        let list = &self.view.jobs;
        let title = format!("Jobs, {}{}", list.order.name(), if list.is_reversed { ", reversed" } else { "" });
        let [shown, all] = [list.rows.len(), self.board.snapshot.records.len()].map(text::count);
        let filter = text::clipped(list.filter.trim(), 20);
        let count = if filter.is_empty() { all } else { format!("{shown} of {all} fit \"{filter}\"") };
        self.job_table(frame, area, theme::panel(&title).title(theme::aside(&count)), &list.rows, list.cursor);
    }

    /// A job's verdict, unless it is running.
    pub(super) fn job_badge(self, job: usize) -> Span<'static> {
        match self.board.activity(job) {
            Some(_) => "● running".fg(theme::ACCENT),
            None => theme::badge(self.case(job).verdict()),
        }
    }

    pub(super) fn job_table(self, frame: &mut Frame, area: Rect, panel: Block, jobs: &[usize], cursor: usize) {
        let inner = panel.inner(area);
        let mut widths =
            vec![Length(1), Length(11), Fill(3), Fill(5), Fill(3), Length(9), Length(9), Length(7), Length(9)];
        widths.truncate(match inner.width {
            ..72 => 7,
            72..96 => 8,
            _ => 9,
        });
        let columns = Layout::horizontal(&widths).spacing(1).split(inner);
        let row = |place: usize| {
            let case = self.case(jobs[place]);
            let names = [&case.variant().label, &case.image(), &case.patch().name];
            let names = (2..).zip(names).map(|(column, name)| text::clipped(name, columns[column].width.into()).into());
            let effort = case.summary().map(|summary| [text::duration(summary.seconds), text::count(summary.sets)]);
            let figures = case.bounds().into_iter().chain(effort.unwrap_or_default()).map(right);
            let cells: Vec<Cell> =
                [self.job_badge(jobs[place]).into()].into_iter().chain(names).chain(figures).collect();
            theme::cursor(cells.into_iter().take(widths.len() - 1), place == cursor)
        };
        let shown = self.view.list_scroll.around(cursor, jobs.len(), usize::from(inner.height).saturating_sub(1));
        let names = ["", "verdict", "variant", "image", "region", "witnessed", "proved", "time", "sets"];
        let table =
            Table::new(shown.map(row), &widths).header(theme::headings(names.into_iter().take(widths.len()), 5));
        frame.render_widget(table.block(panel), area);
    }
}
