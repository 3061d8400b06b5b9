//! The one stream of events that every reporter consumes.

use std::time::Duration;

use tokio::sync::mpsc;

use crate::store::{Live, Reader, Record, Snapshot};

/// How often the workers' state is published.
pub(super) const TICK: Duration = Duration::from_millis(250);

/// It closes when the run has ended. A run goes on if nobody listens.
pub type Events = mpsc::UnboundedReceiver<Event>;

#[derive(Clone, Debug)]
pub enum Event {
    /// Always first: the jobs, and what the database knew of them. A job is named in later events
    /// by its position in this listing, which under `--shard` holds only the shard's jobs.
    Started(Snapshot),
    /// These records are in the database, in place of any earlier ones of their jobs.
    Recorded(Vec<(usize, Record)>),
    /// Four times a second. `None` tells a follower that no run is at work.
    Live(Option<Live>),
    /// Something that the user should know, as a sentence.
    Notice(String),
    /// Always last. A follower gets it only if reading fails.
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// Every job has had its turn.
    Complete,
    /// `--until` or `--for` cut the run short.
    Deadline,
    /// By a signal, or by [`super::Control::stop`].
    Interrupted,
    /// With this message.
    Failed(String),
}

/// The events of whichever run writes to a database, now or later, until the receiver is dropped.
/// It must be called within a tokio runtime.
pub fn follow(mut reader: Reader) -> Events {
    let (sender, events) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        if let Err(error) = relay(&mut reader, &sender).await {
            let _ = sender.send(Event::Ended(Ending::Failed(format!("{error:#}"))));
        }
    });
    events
}

async fn relay(reader: &mut Reader, sender: &mpsc::UnboundedSender<Event>) -> anyhow::Result<()> {
    let snapshot = reader.snapshot().await?;
    let mut notices = snapshot.notices();
    if !reader.follows_runs() {
        notices.push("This is a copy, since the database cannot be shared here. Watch again for later results.".into());
    }
    sender.send(Event::Started(snapshot))?;
    notices.into_iter().try_for_each(|notice| sender.send(Event::Notice(notice)))?;
    loop {
        let changes = reader.changes().await?;
        if !changes.is_empty() {
            sender.send(Event::Recorded(changes))?;
        }
        sender.send(Event::Live(reader.live()))?;
        tokio::time::sleep(TICK).await;
    }
}
