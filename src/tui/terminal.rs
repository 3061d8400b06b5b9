//! Takes the terminal, and gives it back however the program ends.

use std::{
    env,
    io::{self, IsTerminal},
    mem::ManuallyDrop,
    panic,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use crossterm::{
    cursor,
    event::{self, Event, KeyEvent},
    execute,
    style::Colored,
    terminal::{self, EnterAlternateScreen, LeaveAlternateScreen},
};
use ratatui::{DefaultTerminal, Frame, backend::CrosstermBackend};
use tokio::sync::mpsc;

use crate::runner;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether there is a terminal that can show the dashboard.
pub fn has_terminal() -> bool {
    // SAFETY: both calls only read the process's state, and take no pointers.
    #[cfg(unix)]
    if unsafe { libc::tcgetpgrp(libc::STDIN_FILENO) != libc::getpgrp() } {
        // The system would suspend a background job that took the terminal.
        return false;
    }
    io::stdin().is_terminal() && io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// False under `NO_COLOR`.
pub fn has_colour() -> bool {
    !Colored::ansi_color_disabled_memoized()
}

pub struct Session {
    /// Its own `drop` panics if the terminal has gone.
    terminal: ManuallyDrop<DefaultTerminal>,
    input: mpsc::UnboundedReceiver<io::Result<Event>>,
}

impl Session {
    pub fn open() -> io::Result<Self> {
        let earlier_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            // A worker's panic is caught, and shown as its job's error.
            if !runner::is_worker() {
                restore();
                earlier_hook(panic);
            }
        }));
        let terminal = ManuallyDrop::new(DefaultTerminal::new(CrosstermBackend::new(io::stdout()))?);
        let (sender, input) = mpsc::unbounded_channel();
        let session = Self { terminal, input };
        IS_TAKEN.store(true, SeqCst);
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
        // On a thread that nothing waits for, because reading never returns from a terminal that has gone.
        thread::spawn(move || {
            while !sender.is_closed() {
                if !matches!(event::poll(Duration::from_millis(250)), Ok(false)) && !sender.is_closed() {
                    sender.send(event::read()).ok();
                }
            }
        });
        Ok(session)
    }

    /// The next key, or none if the terminal reports something else, such as a new size.
    pub async fn next_key(&mut self) -> io::Result<Option<KeyEvent>> {
        Ok(self.input.recv().await.ok_or(io::ErrorKind::UnexpectedEof)??.as_key_press_event())
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(paint).map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        restore();
    }
}

/// If this fails the terminal has gone, and there is nobody to tell.
fn restore() {
    if IS_TAKEN.swap(false, SeqCst) {
        terminal::disable_raw_mode().ok();
        execute!(io::stdout(), LeaveAlternateScreen, cursor::Show).ok();
    }
}
