//! The overlay that lists the keys, and what the words mean.

use ratatui::{
    Frame,
    layout::Constraint::{Fill, Length},
    prelude::*,
    widgets::{Clear, Row, Table},
};

use super::theme;

const ENTRIES: [(&str, &str); 20] = [
    ("1 to 4, tab", "overview, workers, jobs, summary"),
    ("↑↓, j k", "move; also page up and down, g and G"),
    ("←→, h l", "more variants, or the next job's page"),
    ("enter, esc", "open a job's page, go back"),
    ("v", "a page's witness and curve, or image and classes"),
    ("/", "filter by variant, region, class, verdict, image"),
    ("s, r", "change the order, reverse it"),
    ("p", "pause or go on (in run)"),
    ("x", "skip the selected job (in run)"),
    ("q, ctrl-c", "leave; a run saves its jobs and stops"),
    ("", ""),
    ("on image", "the discrepancy on the unchanged image"),
    ("witnessed", "a discrepancy that a real input attains"),
    ("proved", "no input of the region exceeds this"),
    ("allowance", "the runtime's own rounding: measured, not proved"),
    ("✓ pass", "proved, with the allowance, within the threshold"),
    ("✗ fail", "witnessed beyond it, or the class changes"),
    ("? undecided", "neither yet; the job's page says why"),
    ("! error", "the job could not run"),
    ("set", "a piece of the region, split off at a layer"),
];

pub fn draw(frame: &mut Frame, area: Rect) {
    let area = area.centered(Length(66), Length(ENTRIES.len() as u16 + 2));
    let rows = ENTRIES.map(|(key, meaning)| Row::new([key.fg(theme::ACCENT).bold(), meaning.into()]));
    let panel = theme::panel("Help").border_style(Style::new().fg(theme::ACCENT).not_dim());
    frame.render_widget(Clear, area);
    frame.render_widget(
        Table::new(rows, [Length(12), Fill(1)]).block(panel.title_bottom(theme::aside("any key closes"))),
        area,
    );
}
