//! `auditor report`.

use std::io::Write;

use anyhow::Result;

use super::{CampaignArgs, Status};
use crate::{campaign::Plan, report, store::Reader};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
    #[arg(long, value_enum)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        let plan = Plan::load(self.campaign.read()?)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut reader = Reader::of(&plan).await?;
            match self.format {
                Format::Json => report::json::write(&mut reader, out).await?,
            }
            reader.close().await
        })?;
        Ok(Status::Success)
    }
}
