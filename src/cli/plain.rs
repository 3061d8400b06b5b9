//! A run's events as lines, few enough to read after a night.

use std::{
    io::{self, Write},
    path::Path,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use unicode_width::UnicodeWidthStr;

use crate::{
    present::{self, Standing, word},
    runner::{Counts, Ending, Event, Tally},
    store::{Live, Phase, Record, Snapshot},
    text,
};

/// How many jobs of each verdict get a line of their own.
const JOBS_SHOWN: usize = 5;

/// The wait between progress lines doubles from the first of these to the second.
const PROGRESS_WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(600)];

pub struct Plain {
    title: String,
    output: String,
    snapshot: Snapshot,
    /// The jobs that this run has ended.
    ended: Counts,
    phase: Option<Phase>,
    next_progress: Duration,
    began: Instant,
}

impl Plain {
    pub fn new(title: String, output: &Path) -> Self {
        Self {
            title: text::printable(&title),
            output: text::printable(&output.display().to_string()),
            snapshot: Snapshot::default(),
            ended: Counts::default(),
            phase: None,
            next_progress: PROGRESS_WAITS[0],
            began: Instant::now(),
        }
    }

    /// It follows the events even where their lines cannot be written.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn show(&mut self, event: &Event, out: &mut dyn Write) -> io::Result<()> {
        let lines = match event {
            Event::Started(snapshot) => {
                self.snapshot = snapshot.clone();
                let (jobs, stored) = (snapshot.records.len(), snapshot.records.iter().flatten().count());
                vec![format!("{}: {}, {} stored", self.title, text::counted(jobs, "job"), text::count(stored))]
            }
            Event::Recorded(records) => records.iter().filter_map(|(job, record)| self.record(*job, record)).collect(),
            Event::Live(live) => live.iter().filter_map(|live| self.progress(live)).collect(),
            Event::Notice(notice) => vec![text::printable(notice)],
            Event::Ended(ending) => self.closing(ending),
        };
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    fn record(&mut self, job: usize, record: &Record) -> Option<String> {
        self.snapshot.records[job] = Some(record.clone());
        let verdict = self.snapshot.verdict(job).filter(|_| record.finished)?;
        let count = self.ended.of(Some(verdict));
        *count += 1;
        if *count > JOBS_SHOWN {
            return None;
        }
        let finding = record.error.clone().unwrap_or_else(|| present::findings(record));
        let more = if *count == JOBS_SHOWN { " (the next are only counted)" } else { "" };
        Some(text::printable(&format!(
            "{:<9} {}: {finding}{more}",
            word(Some(verdict)),
            self.snapshot.listing.title(job)
        )))
    }

    fn progress(&mut self, live: &Live) -> Option<String> {
        let jobs = text::counted(live.done + live.remaining, "job");
        if self.phase.replace(live.phase) != Some(live.phase) {
            return Some(match live.phase {
                Phase::Full => format!("running {jobs}"),
                Phase::Quick => format!("quick pass over {jobs}"),
                Phase::Refining => format!("refining {jobs}"),
                Phase::Alone => format!("giving all the memory in turn to {jobs}"),
                Phase::Stopping => "stopping".into(),
            });
        }
        if live.elapsed < self.next_progress {
            return None;
        }
        self.next_progress = live.elapsed + live.elapsed.min(PROGRESS_WAITS[1]);
        let counts = Tally::of_variants(&self.snapshot).iter().fold(Counts::default(), |sum, tally| sum + tally.jobs);
        let left = live.time_left.map(|left| format!(", {} left", text::duration(left.as_secs_f64())));
        Some(format!(
            "[{}] {} of {jobs}, {} a second{}, {}; {}",
            text::duration(live.elapsed.as_secs_f64()),
            text::count(live.done),
            text::number(live.jobs_per_second),
            left.unwrap_or_default(),
            ByteSize(live.memory),
            present::counts(counts),
        ))
    }

    fn closing(&self, ending: &Ending) -> Vec<String> {
        let state = match ending {
            Ending::Complete => "Done: ran",
            Ending::Deadline => "Stopped at the deadline: finished",
            Ending::Interrupted => "Interrupted: finished",
            Ending::Failed(_) => return Vec::new(),
        };
        let (jobs, time) =
            (text::counted(self.ended.total(), "job"), text::duration(self.began.elapsed().as_secs_f64()));
        let advice = if *ending == Ending::Complete { "" } else { " Run again to go on." };
        let mut lines = variant_lines(&self.snapshot);
        lines.push(format!("{state} {jobs} in {time}. The results are in {}.{advice}", self.output));
        lines
    }
}

/// Each variant's verdict, with its counts and its worst job.
pub fn variant_lines(snapshot: &Snapshot) -> Vec<String> {
    let listing = &snapshot.listing;
    let labels: Vec<String> = listing.variants.iter().map(|variant| text::printable(&variant.label)).collect();
    let width = labels.iter().map(|label| label.width()).max().unwrap_or(0);
    let line = |(label, standing): (&String, Standing)| {
        let (padding, verdict) = (" ".repeat(width - label.width()), word(Some(standing.tally.verdict())));
        let worst = (standing.measured > 0).then(|| {
            let [on_image, witnessed] = [standing.worst_on_image, standing.worst_witnessed].map(text::at_least);
            let [proved, allowance] = [standing.worst_proved, standing.worst_allowance].map(text::at_most);
            let doubt = if standing.doubtful > 0 { " (some evaluation errors could not be bounded)" } else { "" };
            format!(
                "; worst witnessed {witnessed}{doubt}, proved {proved}, measured allowance {allowance}, image alone \
                 {on_image}"
            )
        });
        format!("{label}{padding}  {verdict:<9}  {}{}", present::counts(standing.tally.jobs), worst.unwrap_or_default())
    };
    labels.iter().zip(Standing::of_variants(snapshot)).map(line).collect()
}
