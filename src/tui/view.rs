//! Where the user is in the dashboard, folded from their keys.

use std::cell::Cell;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{board::Board, list::JobList};
use crate::campaign::Plan;

/// The rows that Page Up and Page Down move by.
const PAGE: isize = 15;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tab {
    #[default]
    Overview,
    Workers,
    Jobs,
    Summary,
}

impl Tab {
    pub const ALL: [Self; 4] = [Self::Overview, Self::Workers, Self::Jobs, Self::Summary];
}

/// What a job's page shows, where its region changes the whole image.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Side {
    /// With the curve along the factor, if there is one.
    #[default]
    Witness,
    /// With the classes.
    Image,
}

/// What a key asks of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Quit,
    Interrupt,
    TogglePause,
    Skip(usize),
}

/// The first row that a list shows. Only drawing knows how many rows fit, so it keeps this in range.
#[derive(Default)]
pub struct Scroll(Cell<usize>);

impl Scroll {
    /// The first row, such that no room is left empty.
    pub fn within(&self, rows: usize, room: usize) -> usize {
        self.0.update(|first| first.min(rows.saturating_sub(room)));
        self.0.get()
    }

    /// The rows to show, moved no further than keeps the cursor among them.
    pub fn around(&self, cursor: usize, rows: usize, room: usize) -> std::ops::Range<usize> {
        self.0.update(|first| first.max((cursor + 1).saturating_sub(room)).min(cursor));
        let first = self.within(rows, room);
        first..rows.min(first + room)
    }

    fn shift(&self, step: isize) {
        self.0.update(|first| first.saturating_add_signed(step));
    }
}

#[derive(Default)]
pub struct View {
    pub is_watcher: bool,
    pub tab: Tab,
    /// The job whose page covers the tab.
    pub page: Option<usize>,
    pub side: Side,
    pub shows_help: bool,
    /// Whether keys go into the filter.
    pub is_typing: bool,
    /// The answer to the last key.
    pub message: Option<&'static str>,
    pub jobs: JobList,
    pub worst_cursor: usize,
    pub worker_cursor: usize,
    pub list_scroll: Scroll,
    pub variant_scroll: Scroll,
    pub page_scroll: Scroll,
    pub summary_scroll: Scroll,
    pub region_scroll: Scroll,
}

impl View {
    pub fn new(is_watcher: bool) -> Self {
        Self { is_watcher, ..Self::default() }
    }

    /// Follows a change to the jobs. The list is kept up only while it is in use.
    pub fn refresh(&mut self, board: &Board) {
        if self.tab == Tab::Jobs {
            self.jobs.rebuild(&board.snapshot);
        }
    }

    /// The job whose whole outcome the screen needs.
    pub fn job_in_detail(&self, board: &Board) -> Option<usize> {
        self.page.or(board.latest.filter(|_| self.tab == Tab::Workers))
    }

    /// Has the board work out what only the open screen needs.
    pub fn prepare(&self, board: &mut Board, plan: &Plan) {
        match (self.page, self.tab) {
            (Some(job), _) => board.study(plan, job),
            (None, Tab::Summary) => board.summarise(plan),
            (None, _) => {}
        }
    }

    pub fn press(&mut self, key: KeyEvent, board: &Board) -> Option<Request> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Request::Interrupt);
        }
        if self.is_typing {
            self.type_filter(key.code, board);
            return None;
        }
        if std::mem::take(&mut self.shows_help) {
            return None;
        }
        let turned = |step: usize| Tab::ALL[(self.tab as usize + step) % Tab::ALL.len()];
        match key.code {
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('p' | ' ' | 'x') if self.is_watcher => {
                self.message = Some("Only `auditor run` can steer the run.")
            }
            KeyCode::Char('p' | ' ') => return Some(Request::TogglePause),
            KeyCode::Char('x') => return self.skip(board),
            KeyCode::Char('?') | KeyCode::F(1) => self.shows_help = true,
            KeyCode::Char(digit @ '1'..='4') => self.open(Tab::ALL[digit as usize - '1' as usize], board),
            KeyCode::Tab => self.open(turned(1), board),
            KeyCode::BackTab => self.open(turned(Tab::ALL.len() - 1), board),
            KeyCode::Char('/') => self.rearrange(board, |view| view.is_typing = true),
            KeyCode::Char('s') => self.rearrange(board, |view| view.jobs.order = view.jobs.order.next()),
            KeyCode::Char('r') => self.rearrange(board, |view| view.jobs.is_reversed ^= true),
            KeyCode::Char('v') => self.side = if self.side == Side::Witness { Side::Image } else { Side::Witness },
            KeyCode::Enter => self.turn_to(self.selected(board)),
            KeyCode::Esc | KeyCode::Backspace if self.page.is_some() => self.page = None,
            KeyCode::Esc if self.tab == Tab::Jobs => self.rearrange(board, |view| view.jobs.filter.clear()),
            KeyCode::Up | KeyCode::Char('k') => self.move_down(-1, board),
            KeyCode::Down | KeyCode::Char('j') => self.move_down(1, board),
            KeyCode::PageUp => self.move_down(-PAGE, board),
            KeyCode::PageDown => self.move_down(PAGE, board),
            KeyCode::Home | KeyCode::Char('g') => self.move_down(isize::MIN, board),
            KeyCode::End | KeyCode::Char('G') => self.move_down(isize::MAX, board),
            KeyCode::Left | KeyCode::Char('h') => self.move_right(-1, board),
            KeyCode::Right | KeyCode::Char('l') => self.move_right(1, board),
            _ => {}
        }
        None
    }

    fn selected(&self, board: &Board) -> Option<usize> {
        self.page.or_else(|| self.under_cursor(board))
    }

    fn under_cursor(&self, board: &Board) -> Option<usize> {
        match self.tab {
            Tab::Overview => board.worst.get(self.worst_cursor).copied(),
            Tab::Workers => Some(board.workers().get(self.worker_cursor)?.as_ref()?.job),
            Tab::Jobs => self.jobs.selected(),
            Tab::Summary => None,
        }
    }

    fn skip(&mut self, board: &Board) -> Option<Request> {
        let is_open = |&job: &usize| {
            board.activity(job).is_some() || board.snapshot.records[job].as_ref().is_none_or(|record| !record.finished)
        };
        let job = self.selected(board).filter(is_open);
        self.message = Some(match job {
            Some(_) => "Skipped. The next run takes the job up again.",
            None => "Select a running or waiting job to skip it.",
        });
        job.map(Request::Skip)
    }

    fn open(&mut self, tab: Tab, board: &Board) {
        (self.tab, self.page) = (tab, None);
        self.refresh(board);
    }

    fn turn_to(&mut self, job: Option<usize>) {
        (self.page, self.page_scroll) = (job.or(self.page), Scroll::default());
    }

    /// Shows the list of jobs from its top, after a change to its order or filter.
    fn rearrange(&mut self, board: &Board, change: impl FnOnce(&mut Self)) {
        change(self);
        self.jobs.cursor = 0;
        self.open(Tab::Jobs, board);
    }

    fn type_filter(&mut self, key: KeyCode, board: &Board) {
        self.rearrange(board, |view| match key {
            KeyCode::Char(character) => view.jobs.filter.push(character),
            KeyCode::Backspace => _ = view.jobs.filter.pop(),
            KeyCode::Esc => (view.jobs.filter, view.is_typing) = (String::new(), false),
            _ => view.is_typing = false,
        });
    }

    fn move_down(&mut self, step: isize, board: &Board) {
        if self.page.is_some() { self.page_scroll.shift(step) } else { self.move_cursor(step, board) }
    }

    fn move_right(&mut self, step: isize, board: &Board) {
        if self.page.is_none() {
            return if self.tab == Tab::Summary { &self.region_scroll } else { &self.variant_scroll }.shift(step);
        }
        self.move_cursor(step, board);
        self.turn_to(self.under_cursor(board));
    }

    fn move_cursor(&mut self, step: isize, board: &Board) {
        let (cursor, rows) = match self.tab {
            Tab::Overview => (&mut self.worst_cursor, board.worst.len()),
            Tab::Workers => (&mut self.worker_cursor, board.workers().len()),
            Tab::Jobs => (&mut self.jobs.cursor, self.jobs.rows.len()),
            Tab::Summary => return self.summary_scroll.shift(step),
        };
        *cursor = cursor.saturating_add_signed(step).min(rows.saturating_sub(1));
    }
}
