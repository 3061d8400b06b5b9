//! Tables of jobs.

use ratatui::{
    Frame,
    layout::Constraint::{Fill, Length},
    prelude::*,
    widgets::{Block, Cell, Table},
};

use super::{
    scene::Scene,
    theme::{self, right},
};
use crate::{
    text,
    tui::{list::Order, view::Tab},
};

/// The headings of a job's figures: those of `Case::bounds`, and then its cost.
const FIGURES: [&str; 6] = ["on image", "witnessed", "proved", "allowance", "time", "sets"];
/// From this width on, a verdict has its word as well as its sign.
const WORDY: u16 = 96;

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
        let figures = self.figures_shown(inner.width);
        let mut widths = vec![Length(1), Length(if inner.width < WORDY { 1 } else { 11 }), Fill(3), Fill(4), Fill(3)];
        widths.extend(figures.iter().map(|_| Length(9)));
        let columns = Layout::horizontal(&widths).spacing(1).split(inner);
        let row = |place: usize| {
            let case = self.case(jobs[place]);
            let names = [&case.variant().label, &case.image_name(), &case.patch().name];
            let names = (2..).zip(names).map(|(column, name)| text::clipped(name, columns[column].width.into()).into());
            let cost = case.summary().map(|summary| [text::duration(summary.seconds), text::count(summary.sets)]);
            let all = [&case.bounds()[..], &cost.unwrap_or_default()].concat();
            let figures = figures.iter().map(|&figure| right(all[figure].clone()));
            let badge = Cell::from(self.job_badge(jobs[place]));
            theme::cursor([badge].into_iter().chain(names).chain(figures), place == cursor)
        };
        let shown = self.view.list_scroll.around(cursor, jobs.len(), usize::from(inner.height).saturating_sub(1));
        let names = ["", if inner.width < WORDY { "" } else { "verdict" }, "variant", "image", "region"];
        let headings = names.into_iter().chain(figures.iter().map(|&figure| FIGURES[figure]));
        frame
            .render_widget(Table::new(shown.map(row), &widths).header(theme::headings(headings, 5)).block(panel), area);
    }

    /// Places in [`FIGURES`]. A narrow list that is sorted by a cost shows that in place of the first.
    fn figures_shown(self, width: u16) -> &'static [usize] {
        match (width, self.view.tab, self.view.jobs.order) {
            (..72, ..) => &[1, 2, 3],
            (116.., ..) => &[0, 1, 2, 3, 4, 5],
            (_, Tab::Jobs, Order::Time) => &[1, 2, 3, 4],
            (_, Tab::Jobs, Order::Sets) => &[1, 2, 3, 5],
            _ => &[0, 1, 2, 3],
        }
    }
}
