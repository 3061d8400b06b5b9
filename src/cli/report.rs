//! `auditor report`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};

use super::{CampaignArgs, Status};
use crate::{
    campaign::Plan,
    report::{Changes, csv, json, junit, markdown::Report},
    runner,
    store::{Reader, Snapshot},
    text,
};

/// The stack of a main thread, whose work the pool takes over.
const MAIN_STACK: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    campaign: CampaignArgs,
    /// Markdown goes into the output folder, and the others to standard output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// List what got better and worse since the audit in this folder or database
    #[arg(long, value_name = "OTHER_OUTPUT")]
    against: Option<PathBuf>,
    /// Export the witnesses of up to this many failing jobs for each variant
    #[arg(long, value_name = "N", default_value_t = 32)]
    witnesses: usize,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "md")]
    Markdown,
    Json,
    Csv,
    Junit,
}

/// Loads a campaign, and has `work` read its database, on no more threads than its `memory` has room for.
pub(super) fn with_results(
    campaign: &CampaignArgs,
    work: impl AsyncFnOnce(&Plan, &mut Reader) -> Result<()> + Send,
) -> Result<Status> {
    let plan = Plan::load(campaign.read()?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(runner::threads_within_memory(&plan));
    pool.stack_size(MAIN_STACK).build()?.install(|| {
        runtime.block_on(async {
            let mut reader = Reader::of(&plan).await?;
            let worked = work(&plan, &mut reader).await;
            worked.and(reader.close().await).map(|()| Status::Success)
        })
    })
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        ensure!(self.against.is_none() || self.format == Format::Markdown, "--against needs the Markdown format");
        with_results(&self.campaign, async |plan, reader| match self.format {
            Format::Markdown => self.markdown(plan, reader, out).await,
            Format::Json => json::write(plan, &snapshot_with_warnings(reader).await?, reader, out).await,
            Format::Csv => csv::write(plan, &snapshot_with_warnings(reader).await?, out),
            Format::Junit => junit::write(plan, &snapshot_with_warnings(reader).await?, out),
        })
    }

    async fn markdown(&self, plan: &Plan, reader: &mut Reader, out: &mut dyn Write) -> Result<()> {
        let snapshot = reader.snapshot().await?;
        let mut changes = None;
        if let Some(path) = &self.against {
            let mut other = Reader::open(path, None).await.context("--against")?;
            changes = Some(Changes::new(path.display().to_string(), &other.snapshot().await?, &snapshot));
            other.close().await?;
        }
        let report = Report::new(plan, &snapshot)?;
        let path = report.write(reader, changes.as_ref(), self.witnesses).await?;
        let lines = changes.iter().flat_map(Changes::lines).chain(report.caveats());
        for line in lines.chain([report.conclusion(), format!("The report is {}", path.display())]) {
            writeln!(out, "{}", text::printable(&line))?;
        }
        Ok(())
    }
}

/// Says on standard error if stored results were left out.
pub(super) async fn snapshot_with_warnings(reader: &mut Reader) -> Result<Snapshot> {
    let snapshot = reader.snapshot().await?;
    for notice in snapshot.notices() {
        writeln!(io::stderr(), "warning: {}", text::printable(&notice)).ok();
    }
    Ok(snapshot)
}
