//! `auditor repair`.

use std::{
    io::{self, Write},
    num::{NonZeroU16, NonZeroUsize},
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use jiff::ZonedDateTime;

use super::{CampaignArgs, Status, deadline, output::table, plain::variant_lines, workers};
use crate::{
    campaign::Accuracy,
    dataset::Indices,
    numeric::device,
    repair::{
        Changes, Comparison, Ending, Figures, ImageChoice, Machine, Progress, Remedy, Repair, Request, Round, repair,
    },
    text,
};

/// A step that takes longer than the first of these says how far it is, and then ever less often.
const PROGRESS_WAITS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(600)];
const NAMES_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
    /// The variant to repair, by its name in the campaign
    #[arg(long, value_name = "NAME")]
    variant: String,
    /// Where the repaired copy goes. Nothing is overwritten
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
    /// Images to calibrate and test on [default: those of the campaign's source that it does not audit]
    #[arg(long, value_name = "PATH")]
    source: Vec<PathBuf>,
    /// The most images to calibrate on
    #[arg(long, value_name = "N", default_value = "1000")]
    images: NonZeroUsize,
    /// Calibrate only on these images of the source, such as 0-999
    #[arg(long, value_name = "INDICES")]
    select: Option<Indices>,
    /// Test on these images of the source, which the repair never sees [default: up to 500, at random]
    #[arg(long, value_name = "INDICES")]
    hold_out: Option<Indices>,
    /// The most rounds of fitting and auditing
    #[arg(long, value_name = "N", default_value = "4")]
    rounds: NonZeroUsize,
    /// Stop fitting and auditing after this time, such as 10m, and keep the best round
    #[arg(long = "for", value_name = "DURATION", value_parser = |text: &str| deadline::after(text, &ZonedDateTime::now()))]
    within: Option<SystemTime>,
    /// The number of worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Where large matrix products run
    #[arg(long, value_enum, default_value_t)]
    device: device::Choice,
    /// Print lines, as it always does: for scripts that also call `run`
    #[arg(long = "plain", hide = true)]
    _plain: bool,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        let (runtime, control) = workers::stoppable_runtime()?;
        let campaign = self.campaign.read()?;
        let machine = Machine {
            pool: workers::pool(self.threads)?,
            runtime: runtime.handle().clone(),
            device: device::select(self.device, campaign.search.memory)?,
            deadline: self.within,
            control,
        };
        let images =
            ImageChoice { source: self.source, select: self.select, hold_out: self.hold_out, count: self.images.get() };
        let request = Request { variant: self.variant, to: self.to, images, rounds: self.rounds.get() };
        let mut lines = Lines { step_began: Instant::now(), next_progress: PROGRESS_WAITS[0] };
        // The repair matters more than its lines, so it goes on if they cannot be written.
        let Some(repair) = repair(campaign, &request, &machine, &mut |progress| _ = lines.show(progress, out))? else {
            writeln!(out, "Interrupted: nothing was written.").ok();
            return Ok(Status::Interrupted);
        };
        conclude(&repair, &request, out).ok();
        if let Some(warning) = machine.device.and_then(|device| device.warning()) {
            writeln!(out, "{warning}").ok();
        }
        Ok(repair.best.as_ref().map_or(&repair.before, |best| &best.audit).verdict().into())
    }
}

struct Lines {
    step_began: Instant,
    next_progress: Duration,
}

impl Lines {
    fn show(&mut self, progress: Progress, out: &mut dyn Write) -> io::Result<()> {
        let title = |round: usize| if round == 0 { "before".into() } else { format!("round {round}") };
        let (is_step_done, lines) = match progress {
            Progress::Fitting { round, done, layers } => {
                (false, vec![format!("{}: fitted {done} of {}", title(round), text::counted(layers, "layer"))])
            }
            Progress::Auditing { round, done, jobs } => (
                false,
                vec![format!("{}: audited {} of {}", title(round), text::count(done), text::counted(jobs, "job"))],
            ),
            Progress::Chosen { calibration, held_out } => {
                let [calibration, held_out] = [calibration, held_out].map(|count| text::counted(count, "image"));
                (true, vec![format!("Calibrating on {calibration}, with {held_out} held out")])
            }
            Progress::Fitted { round, changes, witnesses, time } => {
                (true, vec![format!("{}: {}", title(round), fitted(changes, witnesses, time))])
            }
            Progress::Audited { round, audit } => {
                (true, variant_lines(&audit.snapshot).iter().map(|line| format!("{}: {line}", title(round))).collect())
            }
        };
        match self.step_began.elapsed() {
            _ if is_step_done => (self.step_began, self.next_progress) = (Instant::now(), PROGRESS_WAITS[0]),
            elapsed if elapsed < self.next_progress => return Ok(()),
            elapsed => self.next_progress = elapsed + elapsed.min(PROGRESS_WAITS[1]),
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", text::printable(line)))
    }
}

fn fitted(changes: &Changes, witnesses: usize, time: Duration) -> String {
    let mut line = format!("fitted {}", text::counted(changes.fitted.len(), "layer"));
    if witnesses > 0 {
        line += &format!(", with {} {}", text::count(witnesses), if witnesses == 1 { "witness" } else { "witnesses" });
    }
    if !changes.widened.is_empty() {
        line += &format!(", and widened the range of {}", some_of(&changes.widened));
    }
    format!("{line} ({})", text::duration(time.as_secs_f64()))
}

fn some_of(names: &[String]) -> String {
    let rest = names.len().saturating_sub(NAMES_SHOWN);
    let more = if rest > 0 { format!(" and {} more", text::count(rest)) } else { String::new() };
    names[..names.len() - rest].join(", ") + &more
}

fn conclude(repair: &Repair, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    if let Some(best) = &repair.best {
        describe(repair, best, out)?;
    }
    if let Some(remedy) = &repair.remedy {
        writeln!(out, "\nRefitting is not enough. {}", remedy.introduction())?;
        let rows = [Remedy::HEADINGS.map(String::from)].into_iter().chain(remedy.rows());
        table(out, &rows.map(Vec::from).collect::<Vec<_>>(), 1)?;
        writeln!(out, "{}", remedy.conclusion(text::printable))?;
    }
    let why = match repair.ending {
        Ending::Passed => "It passed",
        Ending::NoGain => "It stopped gaining",
        Ending::Rounds => "It ran out of rounds",
        Ending::Deadline => "It ran out of time",
    };
    let Some(best) = &repair.best else {
        return writeln!(out, "\n{why}. No round beat the variant, so nothing was written.");
    };
    let (to, model) = (text::printable(&request.to.display().to_string()), &best.audit.plan.variants[0].model);
    writeln!(out, "\n{why}. Round {} is written to {to} (SHA-256 {}). Its audit:", best.number, model.sha256)?;
    variant_lines(&best.audit.snapshot).iter().try_for_each(|line| writeln!(out, "{line}"))
}

fn describe(repair: &Repair, best: &Round, out: &mut dyn Write) -> io::Result<()> {
    let headings = ["Images alone, measured", "Model", "Median discrepancy", "Worst", "Same class", "Accuracy"];
    let mut rows = vec![headings.map(String::from).into()];
    for (kind, comparison) in [("audited", repair.on_audited), ("held out", repair.on_held_out)] {
        rows.extend(comparison.iter().flat_map(|comparison| rows_of(kind, comparison)));
    }
    writeln!(out)?;
    table(out, &rows, 2)?;
    let (seen, audited) = (Vec::from_iter(best.seen.iter().map(usize::to_string)), best.audit.plan.images.len());
    match seen.len() {
        0 => writeln!(out, "The fit saw none of the audited images.")?,
        count => writeln!(
            out,
            "The fit saw {} of the {}, so their results say less about other images: {}.",
            text::count(count),
            text::counted(audited, "audited image"),
            seen.join(", ")
        )?,
    }
    for (names, reason) in [
        (&best.changes.unpaired, "they line up with no layer of the original"),
        (&best.changes.unwritable, "their numbers are shared, computed or compressed"),
    ] {
        if !names.is_empty() {
            writeln!(out, "These layers were left as they are, since {reason}: {}.", text::printable(&some_of(names)))?;
        }
    }
    Ok(())
}

fn rows_of(kind: &str, comparison: &Comparison) -> Vec<Vec<String>> {
    let share = |accuracy: Option<Accuracy>| accuracy.map_or(String::new(), |accuracy| text::percent(accuracy.share()));
    let row = |model: &str, Figures { median, worst, same_class, accuracy }| {
        vec![String::new(), model.into(), text::number(median), text::number(worst), share(same_class), share(accuracy)]
    };
    let original = [String::new(), "original".into(), String::new(), String::new(), String::new()];
    let original = comparison.original.map(|accuracy| [&original[..], &[share(Some(accuracy))]].concat());
    let mut rows: Vec<_> =
        original.into_iter().chain([row("before", comparison.before), row("after", comparison.after)]).collect();
    rows[0][0] = format!("{} {kind}", text::count(comparison.images));
    rows
}
