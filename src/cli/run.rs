//! `auditor run`.

use std::{
    env,
    io::{self, Write},
    num::NonZeroU16,
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use jiff::ZonedDateTime;
use rayon::ThreadPool;

use super::{CampaignArgs, Status, deadline, plain::Plain, workers};
use crate::{
    campaign::{Campaign, Plan},
    numeric::device,
    runner::{self, Control, Ending, Event, Options, Shard, Tally},
    text,
    tui::{self, Seat},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
    /// Print lines, even on a terminal
    #[arg(long)]
    plain: bool,
    /// The number of worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Where large matrix products run
    #[arg(long, value_enum, default_value_t)]
    device: device::Choice,
    /// Run only every Nth image, from the Ith (counted from 0) [default: from a Slurm array]
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// End by this local time, such as 07:00. Every job gets a quick pass first
    #[arg(long, value_name = "TIME", value_parser = |text: &str| deadline::until(text, &ZonedDateTime::now()))]
    until: Option<SystemTime>,
    /// End within this time, such as 8h or 1h30m. Every job gets a quick pass first
    #[arg(long = "for", value_name = "DURATION", value_parser = |text: &str| deadline::after(text, &ZonedDateTime::now()))]
    within: Option<SystemTime>,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        let (runtime, control) = workers::stoppable_runtime()?;
        let campaign = self.campaign.read()?;
        let of_array = || Shard::of_slurm_array(|name| env::var(name).ok(), &campaign.output);
        let shard = self.shard.map_or_else(of_array, |shard| Ok(Some(shard)))?;
        let device = device::select(self.device, campaign.search.memory)?;
        let pool = workers::pool(self.threads)?;
        let threads = pool.current_num_threads();
        let Some(plan) = load(campaign, &pool, &control)? else { return Ok(Status::Interrupted) };
        device.iter().for_each(|device| plan.place_on(device));

        let processors = device.as_ref().map_or("CPU".into(), ToString::to_string);
        let shard_note = shard.map(|shard| format!(", shard {shard}")).unwrap_or_default();
        let title =
            format!("{}{shard_note}, on {} ({processors})", plan.campaign.name, text::counted(threads, "thread"));
        let deadline = self.until.into_iter().chain(self.within).min();
        let options = Options { pool, shard, deadline, control: control.clone() };
        let mut events = runtime.block_on(runner::start(plan.clone(), options))?;

        let mut plain = Plain::new(title, &plan.campaign.output);
        let mut ending = None;
        if !self.plain && tui::has_terminal() {
            let mut notices = Vec::new();
            let observe = |event: &Event| {
                let _ = match event {
                    Event::Notice(_) => plain.show(event, &mut notices),
                    _ => plain.show(event, &mut io::sink()),
                };
            };
            // If the terminal fails, the run goes on with lines.
            ending = runtime.block_on(tui::show(&plan, Seat::Runner, &control, &mut events, observe)).ok();
            control.set_paused(false);
            let _ = out.write_all(&notices);
        }
        while let Some(event) = ending.take().map(Event::Ended).or_else(|| events.blocking_recv()) {
            // The audit matters more than its lines, so it goes on if they cannot be written.
            let _ = plain.show(&event, out);
            if let Event::Ended(ending) = event {
                if let Some(warning) = device.and_then(|device| device.warning()) {
                    let _ = writeln!(out, "{warning}");
                }
                return match ending {
                    Ending::Complete | Ending::Deadline => {
                        Ok(Tally::overall(&Tally::of_variants(plain.snapshot())).into())
                    }
                    Ending::Interrupted => Ok(Status::Interrupted),
                    Ending::Failed(message) => bail!(message),
                };
            }
        }
        bail!("the runner ended unexpectedly; the results stored so far are intact")
    }
}

/// Loads and tests the plan, unless a signal comes first.
fn load(campaign: Campaign, pool: &Arc<ThreadPool>, control: &Control) -> Result<Option<Arc<Plan>>> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let pool = pool.clone();
    thread::spawn(move || {
        let _ = sender.send(pool.install(|| Plan::load(campaign).and_then(|plan| plan.verify().map(|()| plan))));
    });
    while control.stops() == 0 {
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Err(std::sync::mpsc::RecvTimeoutError::Timeout) => {}
            loaded => return Ok(Some(Arc::new(loaded.context("the campaign could not be loaded")??))),
        }
    }
    Ok(None)
}
