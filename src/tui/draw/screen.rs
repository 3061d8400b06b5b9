//! The header and the footer, around whichever screen is shown.

use ratatui::{
    Frame,
    layout::Constraint::{Fill, Length},
    prelude::*,
    widgets::{Paragraph, Wrap},
};

use super::{help, scene::Scene, theme};
use crate::{store::Phase, text, tui::view::Tab};

/// Below this size nothing useful fits.
const SMALLEST: Size = Size::new(60, 16);

impl<'a> Scene<'a> {
    pub fn draw(self, frame: &mut Frame) {
        let area = frame.area();
        if area.width < SMALLEST.width || area.height < SMALLEST.height {
            let plea = format!("The dashboard needs {}×{}. Enlarge the terminal.", SMALLEST.width, SMALLEST.height);
            return frame.render_widget(Paragraph::new(plea).wrap(Wrap { trim: true }), area);
        }
        let [header, body, footer] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
        self.header(frame, header);
        match (self.view.page, self.view.tab) {
            (Some(job), _) => self.page(frame, body, job),
            (None, Tab::Overview) => self.overview(frame, body),
            (None, Tab::Workers) => self.workers(frame, body),
            (None, Tab::Jobs) => self.jobs(frame, body),
            (None, Tab::Summary) => self.summary(frame, body),
        }
        frame.render_widget(self.footer(), footer);
        if self.view.shows_help {
            help::draw(frame, body);
        }
        if !self.has_colour {
            // The backend would drop the colours itself, but bold and reverse would go with them.
            frame.buffer_mut().set_style(area, Style::new().fg(Color::Reset).bg(Color::Reset));
        }
    }

    fn header(self, frame: &mut Frame, area: Rect) {
        let tab = |(tab, name): (Tab, &'static str)| match tab == self.view.tab {
            true => name.fg(theme::ACCENT).bold().reversed(),
            false => name.into(),
        };
        let tabs = Line::from_iter(
            Tab::ALL.into_iter().zip([" 1 Overview ", " 2 Workers ", " 3 Jobs ", " 4 Summary "]).map(tab),
        );
        let state = Line::from(self.state());
        let [left, name, right] =
            Layout::horizontal([Length(43), Fill(1), Length(state.width() as u16 + 1)]).areas(area);
        frame.render_widget(tabs, left);
        let campaign = text::clipped(&self.plan.campaign.name, usize::from(name.width).saturating_sub(2));
        frame.render_widget(Line::from(format!("{campaign}  ").bold()).right_aligned(), name);
        frame.render_widget(state, right);
    }

    fn state(self) -> Span<'static> {
        match &self.board.live {
            Some(live) if live.phase == Phase::Stopping => "■ stopping".yellow(),
            Some(live) if live.paused => "‖ paused".yellow().bold(),
            Some(live) if live.phase == Phase::Quick => "● quick pass".green(),
            Some(live) if live.phase == Phase::Refining => "● refining".green(),
            Some(live) if live.phase == Phase::Alone => "● one at a time".green(),
            Some(_) => "● running".green(),
            None if !self.view.is_watcher || self.board.standings.is_empty() => "○ starting".dim(),
            None if self.board.counts().pending == 0 => "○ finished".dim(),
            None => "○ not running".yellow(),
        }
    }

    fn footer(self) -> Line<'a> {
        let view = self.view;
        if view.is_typing {
            let filter = text::printable(&view.jobs.filter);
            return Line::from(vec![
                " /".fg(theme::ACCENT).bold(),
                filter.into(),
                " ".reversed(),
                "  enter keep  esc clear".dim(),
            ]);
        }
        if let Some(message) = view.message {
            return Line::from(format!(" {message}").yellow());
        }
        let own: &[_] = match (view.page, view.tab) {
            (Some(job), _) if !self.case(job).patch().is_box() => {
                &[("esc", "back"), ("←→", "jobs"), ("↑↓", "scroll"), ("v", "view")]
            }
            (Some(_), _) => &[("esc", "back"), ("←→", "other jobs"), ("↑↓", "scroll")],
            (None, Tab::Workers) => &[("↑↓", "worker"), ("enter", "open")],
            (None, Tab::Summary) => &[("↑↓", "scroll"), ("←→", "more regions")],
            (None, _) => &[("↑↓", "move"), ("enter", "open"), ("/", "filter"), ("s", "sort")],
        };
        let steering: &[_] =
            if view.is_watcher { &[("q", "quit")] } else { &[("p", "pause"), ("x", "skip"), ("q", "stop")] };
        let hints = own.iter().chain(steering).chain(&[("?", "help")]);
        hints
            .flat_map(|(key, action)| [format!(" {key} ").fg(theme::ACCENT).bold(), format!("{action} ").dim()])
            .collect()
    }
}
