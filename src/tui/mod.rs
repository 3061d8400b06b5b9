//! The dashboard of `run` and `watch`.
//!
//! [`board::Board`] folds the runner's events, [`view::View`] folds the user's keys, and [`draw`]
//! only reads the two.

mod board;
mod detail;
mod draw;
mod list;
mod terminal;
#[cfg(test)]
mod tests;
mod view;

use std::time::Duration;

use anyhow::{Context, Result};
pub use terminal::has_terminal;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use self::{
    board::Board,
    draw::Scene,
    terminal::Session,
    view::{Request, View},
};
use crate::{
    analysis::Outcome,
    campaign::Plan,
    runner::{Control, Ending, Event, Events},
    store::Reader,
};

/// The time between frames while no key is pressed.
const FRAME: Duration = Duration::from_millis(500);
/// The wait between recounts, for each job. It keeps their share of a core the same in any campaign.
const REST: Duration = Duration::from_micros(30);

/// Whose dashboard it is.
pub enum Seat<'a> {
    /// It steers the run, and closes when that ends.
    Runner,
    /// It only reads, and closes when the user leaves.
    Watcher(&'a mut Reader),
}

/// Shows the dashboard until the events end or a watcher leaves, and then restores the terminal.
/// `observe` sees each event but the last. An error leaves the run and its events as they were.
pub async fn show(
    plan: &Plan,
    mut seat: Seat<'_>,
    control: &Control,
    events: &mut Events,
    mut observe: impl FnMut(&Event),
) -> Result<Ending> {
    let is_watcher = matches!(seat, Seat::Watcher(_));
    let (mut board, mut view) = (Board::default(), View::new(is_watcher));
    let mut session = Session::open().context("cannot use the terminal")?;
    let (mut next_frame, mut next_count) = (Instant::now() + FRAME, Instant::now());
    let mut question: Option<(usize, oneshot::Receiver<Outcome>)> = None;
    loop {
        let mut is_urgent = true;
        tokio::select! {
            event = events.recv() => match event.context("the runner ended unexpectedly")? {
                Event::Ended(ending) => return Ok(ending),
                event => {
                    observe(&event);
                    is_urgent = board.absorb(event);
                }
            },
            key = session.next_key() => match key?.and_then(|key| view.press(key, &board)) {
                Some(Request::Quit) if is_watcher => return Ok(Ending::Complete),
                Some(Request::Quit | Request::Interrupt) => control.stop(),
                Some(Request::TogglePause) => control.set_paused(!control.is_paused()),
                Some(Request::Skip(job)) => control.skip(job),
                None => {}
            },
            Some((job, outcome)) = answer(&mut question) => board.outcome = Some((job, outcome)),
            () = sleep_until(next_frame) => {}
        }
        if is_watcher && control.stops() > 0 {
            return Ok(Ending::Interrupted);
        }
        let now = Instant::now();
        if !is_urgent && now < next_frame {
            continue;
        }
        if now >= next_count && board.recount() {
            view.refresh(&board);
            next_count = now + REST * board.snapshot.records.len() as u32;
        }
        if let Some(job) = view.job_in_detail(&board).filter(|&job| question.is_none() && board.lacks_outcome(job)) {
            match &mut seat {
                Seat::Runner => question = Some((job, control.outcome(job))),
                Seat::Watcher(reader) => board.outcome = Some((job, reader.outcome(job).await?)),
            }
        }
        if let Some(live) = board.live.as_mut().filter(|_| !is_watcher) {
            live.paused = control.is_paused();
        }
        view.prepare(&mut board, plan);
        let scene = Scene { plan, board: &board, view: &view, has_colour: terminal::has_colour() };
        session.draw(|frame| scene.draw(frame))?;
        next_frame = now + FRAME;
    }
}

/// The runner's reply about a job's outcome, if it has been asked.
async fn answer(question: &mut Option<(usize, oneshot::Receiver<Outcome>)>) -> Option<(usize, Option<Outcome>)> {
    let (job, reply) = question.as_mut()?;
    let answer = (*job, reply.await.ok());
    *question = None;
    Some(answer)
}
