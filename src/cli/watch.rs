//! `auditor watch`.

use std::io::Write;

use anyhow::{Result, bail};

use super::{
    CampaignArgs, Status, plain,
    report::{snapshot_with_warnings, with_results},
};
use crate::{
    campaign::Plan,
    runner::{self, Control, Ending},
    store::Reader,
    tui::{self, Seat},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        let mut status = Status::Success;
        with_results(&self.campaign, async |plan, reader| {
            if tui::has_terminal() {
                status = watch(plan, reader).await?;
                return Ok(());
            }
            let lines = plain::variant_lines(&snapshot_with_warnings(reader).await?);
            Ok(lines.iter().try_for_each(|line| writeln!(out, "{line}"))?)
        })?;
        Ok(status)
    }
}

async fn watch(plan: &Plan, reader: &mut Reader) -> Result<Status> {
    let control = Control::default();
    runner::stop_on_signals(&control)?;
    let mut events = runner::follow(Reader::open(&plan.campaign.output, Some(reader.listing().clone())).await?);
    match tui::show(plan, Seat::Watcher(reader), &control, &mut events, |_| {}).await? {
        Ending::Failed(message) => bail!(message),
        Ending::Interrupted => Ok(Status::Interrupted),
        Ending::Complete | Ending::Deadline => Ok(Status::Success),
    }
}
