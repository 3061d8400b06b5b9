//! The arguments that name a campaign and its output folder.

use std::path::PathBuf;

use anyhow::Result;

use crate::campaign::Campaign;

/// What every command on a campaign takes.
#[derive(clap::Args)]
pub struct CampaignArgs {
    /// The campaign's TOML file
    pub campaign: PathBuf,
    /// The folder of the database and the report, in place of the campaign's own
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
}

impl CampaignArgs {
    pub fn read(&self) -> Result<Campaign> {
        let mut campaign = Campaign::read(&self.campaign)?;
        campaign.output = self.output.clone().unwrap_or(campaign.output);
        Ok(campaign)
    }
}
